/* Matrix Market files. Every rank reads the whole file and keeps its own rows. Memory grows with
 * the entries that are really there, never with what the header claims. */
#include "esr/io/mtx_text.h"
#include "esr/io/problem.h"

#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <strings.h>

/* The two triangles of a general matrix may differ by this much of the row's largest entry. */
static const double ROUNDING = 1e-12;

struct file {
    struct esr_text text;
    bool array, integer, symmetric;
    int64_t rows, columns, entries;
    int64_t size_line;
    int64_t row, column; /* of the last entry, from 0 */
    double value;
};

/* An entry of one of this rank's rows: as the file gives it, or the mirror image of one. */
struct entry {
    int64_t row, column, line;
    double value;
    bool mirrored;
};

struct entries {
    struct entry *at;
    size_t count;
};

static bool is(const char *word, const char *keyword)
{
    return strcasecmp(word, keyword) == 0;
}

static int read_banner(struct file *file)
{
    struct esr_text *text = &file->text;
    char **word = text->word;
    do {
        ESR_TRY(esr_text_read(text, true));
        if (text->words == 0 || word[0][0] != '%')
            return esr_text_refuse(text, "the banner is missing; the file must begin like "
                                         "'%%%%MatrixMarket matrix coordinate real symmetric'");
    } while (!is(word[0], "%%MatrixMarket") && !is(word[0], "%MatrixMarket"));

    if (text->words < 5 || !is(word[1], "matrix"))
        return esr_text_refuse(text, "the banner must go on with 'matrix FORMAT FIELD SYMMETRY'");
    file->array = is(word[2], "array");
    file->integer = is(word[3], "integer");
    file->symmetric = is(word[4], "symmetric") || is(word[4], "hermitian");
    if (!file->array && !is(word[2], "coordinate"))
        return esr_text_refuse(text, "the format '%.40s' is neither coordinate nor array", word[2]);
    if (is(word[3], "pattern"))
        return esr_text_refuse(text, "a pattern matrix has no values to solve with");
    if (!file->integer && !is(word[3], "real") && !is(word[3], "double"))
        return esr_text_refuse(text, "the field '%.40s' is neither real nor integer", word[3]);
    if (!file->symmetric && !is(word[4], "general"))
        return esr_text_refuse(text, "the symmetry '%.40s' is neither symmetric nor general",
                               word[4]);
    return MPI_SUCCESS;
}

static int read_size(struct file *file)
{
    struct esr_text *text = &file->text;
    ESR_TRY(esr_text_read(text, false));
    if (text->words != (file->array ? 2 : 3))
        return esr_text_refuse(text, "expected the size, as 'ROWS COLUMNS%s'",
                               file->array ? "" : " ENTRIES");
    file->size_line = text->line;
    ESR_TRY(esr_text_whole(text, 0, &file->rows));
    ESR_TRY(esr_text_whole(text, 1, &file->columns));
    if (file->rows == 0 || file->columns == 0)
        return esr_text_refuse(text, "the size is zero");
    if (file->symmetric && file->rows != file->columns)
        return esr_text_refuse(text, "a symmetric matrix must be square");
    if (!file->array)
        ESR_TRY(esr_text_whole(text, 2, &file->entries));
    else if (__builtin_mul_overflow(file->rows, file->columns, &file->entries))
        return esr_text_refuse(text, "the size is too large");
    else if (file->symmetric)
        file->entries -= (file->entries - file->rows) / 2;

    int shortest_entry = file->array ? sizeof "1" : sizeof "1 1 1";
    if (file->entries > text->most_bytes / shortest_entry)
        return esr_text_refuse(text,
                               "the size is too large: this file cannot hold %" PRId64 " entries",
                               file->entries);
    file->row = -1;
    return MPI_SUCCESS;
}

static int open_file(struct file *file, const char *path)
{
    *file = (struct file){0};
    ESR_TRY(esr_text_open(&file->text, path));
    ESR_TRY(read_banner(file));
    return read_size(file);
}

static int read_index(struct file *file, int word, int64_t size, int64_t *index)
{
    ESR_TRY(esr_text_whole(&file->text, word, index));
    if (*index < 1 || *index > size)
        return esr_text_refuse(
            &file->text, "%s index %" PRId64 " is out of range: indices run from 1 to %" PRId64,
            word == 0 ? "row" : "column", *index, size);
    --*index;
    return MPI_SUCCESS;
}

/* Reads the entry that follows `done` others. An array goes down its columns. */
static int read_entry(struct file *file, int64_t done)
{
    struct esr_text *text = &file->text;
    ESR_TRY(esr_text_read(text, false));
    if (text->words == 0)
        return esr_text_refuse(text,
                               "the file ends after %" PRId64 " entries, but line %" PRId64
                               " announces %" PRId64,
                               done, file->size_line, file->entries);
    if (text->words != (file->array ? 1 : 3))
        return esr_text_refuse(text, "expected %s, separated by blanks",
                               file->array ? "one value on each line" : "'ROW COLUMN VALUE'");
    if (!file->array) {
        ESR_TRY(read_index(file, 0, file->rows, &file->row));
        ESR_TRY(read_index(file, 1, file->columns, &file->column));
    } else if (++file->row == file->rows) {
        file->column++;
        file->row = file->symmetric ? file->column : 0;
    }
    ESR_TRY(esr_text_real(text, text->words - 1, &file->value));
    if (file->integer && file->value != floor(file->value))
        return esr_text_refuse(text, "%g is no integer, as the banner says it is", file->value);
    return MPI_SUCCESS;
}

static int read_end(struct file *file)
{
    ESR_TRY(esr_text_read(&file->text, false));
    if (file->text.words > 0)
        return esr_text_refuse(&file->text,
                               "more entries than the %" PRId64 " that line %" PRId64 " announces",
                               file->entries, file->size_line);
    return MPI_SUCCESS;
}

static bool is_own(const struct esr_block *block, int64_t row)
{
    return row >= block->first && row - block->first < block->count;
}

static int keep(struct entries *entries, struct entry entry)
{
    struct entry *grown = core_grow(entries->at, entries->count, sizeof *grown);
    if (!grown)
        return core_fail_memory();
    entries->at = grown;
    entries->at[entries->count++] = entry;
    return MPI_SUCCESS;
}

static int collect(struct file *file, const struct esr_block *block, struct entries *entries)
{
    for (int64_t done = 0; done < file->entries; done++) {
        ESR_TRY(read_entry(file, done));
        int64_t i = file->row;
        int64_t j = file->column;
        if (file->value != 0 && is_own(block, i))
            ESR_TRY(keep(entries, (struct entry){i, j, file->text.line, file->value, false}));
        if (file->value != 0 && is_own(block, j) && i != j)
            ESR_TRY(keep(entries, (struct entry){j, i, file->text.line, file->value, true}));
    }
    return read_end(file);
}

/* Puts the entries in the order of their rows, in place. Row i then ends at ends[i]. */
static int group_by_row(struct entries *entries, const struct esr_block *block, int64_t *ends)
{
    int64_t *next = esr_alloc((size_t)block->count, sizeof *next);
    if (!next)
        return core_fail_memory();
    for (size_t e = 0; e < entries->count; e++)
        ends[entries->at[e].row - block->first]++;
    for (int64_t i = 1; i < block->count; i++) {
        next[i] = ends[i - 1];
        ends[i] += next[i];
    }
    for (int64_t i = 0; i < block->count; i++) {
        while (next[i] < ends[i]) {
            struct entry moved = entries->at[next[i]];
            struct entry *place = &entries->at[next[moved.row - block->first]++];
            if (moved.row - block->first != i) {
                entries->at[next[i]] = *place;
                *place = moved;
            }
        }
    }
    free(next);
    return MPI_SUCCESS;
}

static int by_column_and_line(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    if (a->column != b->column)
        return a->column < b->column ? -1 : 1;
    return (a->line > b->line) - (a->line < b->line);
}

/* The value at a position, from the sum given for it and the sum given for its mirror image. */
static int combine(struct file *file, const struct entry *last, const double sum[2], double largest,
                   double *value)
{
    file->text.line = last->line;
    int64_t i = last->row + 1;
    int64_t j = last->column + 1;
    bool twice = !file->symmetric && i != j;
    *value = twice ? sum[0] / 2 + sum[1] / 2 : sum[0] + sum[1];
    if (!isfinite(*value))
        return esr_text_refuse(&file->text, "the repeats of this entry sum to infinity");
    if (file->symmetric && sum[0] != 0 && sum[1] != 0)
        return esr_text_refuse(&file->text,
                               "(%" PRId64 ",%" PRId64 ") is given in both triangles; a symmetric "
                               "file lists one, so write 'general' in the banner",
                               i, j);
    if (twice && fabs(sum[0] - sum[1]) > ROUNDING * largest)
        return esr_text_refuse(&file->text,
                               "the matrix is not symmetric: (%" PRId64 ",%" PRId64 ") is %.15g "
                               "but (%" PRId64 ",%" PRId64 ") is %.15g",
                               i, j, sum[0], j, i, sum[1]);
    return MPI_SUCCESS;
}

/* Appends one row to the block, which has `*filled` entries. */
static int merge_row(struct file *file, struct entry *row, size_t length, struct esr_block *block,
                     int64_t *filled)
{
    qsort(row, length, sizeof *row, by_column_and_line);
    double largest = 0;
    for (size_t e = 0; e < length; e++)
        largest = fmax(largest, fabs(row[e].value));
    double sum[2] = {0, 0};
    for (size_t e = 0; e < length; e++) {
        sum[row[e].mirrored] += row[e].value;
        if (e + 1 < length && row[e + 1].column == row[e].column)
            continue;
        ESR_TRY(combine(file, &row[e], sum, largest, &block->value[*filled]));
        block->column[(*filled)++] = row[e].column;
        sum[0] = sum[1] = 0;
    }
    return MPI_SUCCESS;
}

static int read_matrix(struct file *file, int part, int parts, struct esr_block *block,
                       struct entries *entries)
{
    if (file->rows != file->columns)
        return esr_text_refuse(&file->text, "the matrix is not square");
    if (file->entries < file->rows)
        return esr_text_refuse(&file->text, "the size has more rows than entries, so the matrix "
                                            "lacks a diagonal and is not positive definite");
    esr_block_place(block, file->rows, part, parts);
    ESR_TRY(collect(file, block, entries));
    ESR_TRY(esr_block_allocate(block, entries->count));
    if (entries->count == 0)
        return MPI_SUCCESS;
    ESR_TRY(group_by_row(entries, block, block->start + 1));
    int64_t filled = 0;
    for (int64_t i = 0, begin = 0; i < block->count; i++) {
        int64_t end = block->start[i + 1];
        ESR_TRY(merge_row(file, entries->at + begin, (size_t)(end - begin), block, &filled));
        block->start[i + 1] = filled;
        begin = end;
    }
    return MPI_SUCCESS;
}

int esr_mtx_matrix(const char *path, int part, int parts, struct esr_block *block)
{
    *block = (struct esr_block){0};
    struct entries entries = {0};
    struct file file;
    int error = open_file(&file, path);
    if (error == MPI_SUCCESS)
        error = read_matrix(&file, part, parts, block, &entries);
    free(entries.at);
    esr_text_close(&file.text);
    return error;
}

static int read_vector(struct file *file, const struct esr_block *block, double *vector)
{
    bool fits = (file->rows == block->n && file->columns == 1) ||
                (file->rows == 1 && file->columns == block->n);
    if (!fits)
        return esr_text_refuse(&file->text,
                               "the size is %" PRId64 " by %" PRId64 ", but the matrix needs a "
                               "right-hand side of %" PRId64 " by 1",
                               file->rows, file->columns, block->n);
    for (int64_t done = 0; done < file->entries; done++) {
        ESR_TRY(read_entry(file, done));
        int64_t row = file->row + file->column; /* one of them is 0 */
        if (is_own(block, row))
            vector[row - block->first] += file->value;
    }
    return read_end(file);
}

int esr_mtx_vector(const char *path, const struct esr_block *block, double *vector)
{
    struct file file;
    int error = open_file(&file, path);
    if (error == MPI_SUCCESS)
        error = read_vector(&file, block, vector);
    esr_text_close(&file.text);
    return error;
}
