/* Matrix Market files. Each rank parses a share of a plain file, and sends the entries to their
 * owners. If that is impossible or meets a fault, it reads the whole file and keeps its own rows,
 * which also finds the line to blame. Memory grows with the entries that are really there, never
 * with what the header claims. */
#include "core/rpc/collective.h"
#include "esr/io/entries.h"
#include "esr/io/mtx_text.h"
#include "esr/io/problem.h"

#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <strings.h>

/* The two triangles of a general matrix may differ by this much of the row's largest entry. The
 * second allows for single precision that was printed with six digits. */
static const double DOUBLE_ROUNDING = 1e-12, SINGLE_ROUNDING = 2e-5;

struct file {
    struct esr_text text;
    bool array, integer, symmetric;
    bool single; /* see esr_mtx_matrix */
    int64_t rows, columns, entries;
    int64_t size_line;
    int64_t row, column; /* of the last entry, from 0 */
    double value;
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

/* Takes the entry on the line that has been read. An array goes down its columns. */
static int parse_entry(struct file *file)
{
    struct esr_text *text = &file->text;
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

/* Reads the entry that follows `done` others. */
static int read_entry(struct file *file, int64_t done)
{
    struct esr_text *text = &file->text;
    ESR_TRY(esr_text_read(text, false));
    if (text->words == 0)
        return esr_text_refuse(text,
                               "the file ends after %" PRId64 " entries, but line %" PRId64
                               " announces %" PRId64,
                               done, file->size_line, file->entries);
    return parse_entry(file);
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

static int collect(struct file *file, const struct esr_block *block, struct esr_entries *entries)
{
    for (int64_t done = 0; done < file->entries; done++) {
        ESR_TRY(read_entry(file, done));
        int64_t i = file->row;
        int64_t j = file->column;
        if (file->value != 0 && is_own(block, i))
            ESR_TRY(esr_entries_add(entries,
                                    (struct esr_entry){i, j, file->text.line, file->value, false}));
        if (file->value != 0 && is_own(block, j) && i != j)
            ESR_TRY(esr_entries_add(entries,
                                    (struct esr_entry){j, i, file->text.line, file->value, true}));
    }
    return read_end(file);
}

/* ---- Shares ---- */

/* Parses this rank's share, and counts its entries. A vector's go in column 0. */
static int parse_share(struct file *file, int rank, int ranks, bool vector,
                       struct esr_entries *entries, int64_t *count)
{
    ESR_TRY(esr_text_take_share(&file->text, rank, ranks));
    for (;; ++*count) {
        ESR_TRY(esr_text_read(&file->text, false));
        if (file->text.words == 0)
            return MPI_SUCCESS;
        ESR_TRY(parse_entry(file));
        int64_t i = !vector ? file->row : file->array ? *count : file->row + file->column;
        int64_t j = vector ? 0 : file->column;
        int64_t order = ((int64_t)rank << 40) + *count;
        if (file->value != 0)
            ESR_TRY(esr_entries_add(entries, (struct esr_entry){i, j, order, file->value, false}));
        if (file->value != 0 && !vector && i != j)
            ESR_TRY(esr_entries_add(entries, (struct esr_entry){j, i, order, file->value, true}));
    }
}

/* Collective, also where opening the file gave an `error`: gets the entries of this rank's share of
 * `n` rows. Returns false, on all ranks, if each must read the whole file instead. */
static bool collect_shared(struct file *file, int error, MPI_Comm comm, int64_t n, bool vector,
                           struct esr_entries *entries)
{
    int rank = 0;
    int ranks = 0;
    PMPI_Comm_rank(comm, &rank);
    PMPI_Comm_size(comm, &ranks);
    bool suitable = !error && esr_text_is_plain(&file->text) && (vector || !file->array);
    const int64_t identity[] = {suitable, n, file->entries, file->text.most_bytes};
    if (!core_all_equal(comm, core_hash(identity, sizeof identity, 0)) || !suitable)
        return false;

    int64_t count = 0;
    int64_t through = 0;
    error = parse_share(file, rank, ranks, vector, entries, &count);
    PMPI_Scan(&count, &through, 1, MPI_INT64_T, MPI_SUM, comm);
    if (core_agree(comm, error || (rank == ranks - 1 && through != file->entries)))
        return false;
    for (size_t e = 0; file->array && e < entries->count; e++)
        entries->at[e].row += through - count;
    return esr_entries_deliver(entries, n, comm) == MPI_SUCCESS;
}

/* ---- A matrix ---- */

/* Puts the entries in the order of their rows, in place. Row i then ends at ends[i]. */
static int group_by_row(struct esr_entries *entries, const struct esr_block *block, int64_t *ends)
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
            struct esr_entry moved = entries->at[next[i]];
            struct esr_entry *place = &entries->at[next[moved.row - block->first]++];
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
    const struct esr_entry *a = left;
    const struct esr_entry *b = right;
    if (a->column != b->column)
        return a->column < b->column ? -1 : 1;
    return (a->line > b->line) - (a->line < b->line);
}

/* The value at a position, from the sum given for it and the sum given for its mirror image. */
static int combine(struct file *file, const struct esr_entry *last, const double sum[2],
                   double largest, double *value)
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
    if (twice &&
        fabs(sum[0] - sum[1]) > (file->single ? SINGLE_ROUNDING : DOUBLE_ROUNDING) * largest)
        return esr_text_refuse(
            &file->text,
            "the matrix is not symmetric: (%" PRId64 ",%" PRId64 ") is %.15g "
            "but (%" PRId64 ",%" PRId64 ") is %.15g%s",
            i, j, sum[0], j, i, sum[1],
            fabs(sum[0] - sum[1]) > SINGLE_ROUNDING * largest
                ? ""
                : "; if that is rounding, --symmetrize (symmetrize=yes) takes their mean");
    return MPI_SUCCESS;
}

/* Appends one row to the block, which has `*filled` entries. */
static int merge_row(struct file *file, struct esr_entry *row, size_t length,
                     struct esr_block *block, int64_t *filled)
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

static int open_matrix(struct file *file, const char *path)
{
    ESR_TRY(open_file(file, path));
    if (file->rows != file->columns)
        return esr_text_refuse(&file->text, "the matrix is not square");
    if (file->entries < file->rows)
        return esr_text_refuse(&file->text, "the size has more rows than entries, so the matrix "
                                            "lacks a diagonal and is not positive definite");
    return MPI_SUCCESS;
}

static int assemble(struct file *file, struct esr_entries *entries, struct esr_block *block)
{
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

static int read_matrix(const char *path, MPI_Comm comm, bool single, int part, int parts,
                       struct esr_block *block)
{
    struct esr_entries entries = {0};
    struct file file;
    int error = open_matrix(&file, path);
    file.single = single;
    *block = (struct esr_block){0};
    esr_block_place(block, file.rows, part, parts);
    if (comm != MPI_COMM_NULL)
        error = collect_shared(&file, error, comm, file.rows, false, &entries) ? 0 : MPI_ERR_OTHER;
    else if (error == MPI_SUCCESS)
        error = collect(&file, block, &entries);
    if (error == MPI_SUCCESS)
        error = assemble(&file, &entries, block);
    free(entries.at);
    esr_text_close(&file.text);
    return error;
}

int esr_mtx_matrix(const char *path, MPI_Comm comm, bool single, int part, int parts,
                   struct esr_block *block)
{
    int error = read_matrix(path, comm, single, part, parts, block);
    if (error == MPI_SUCCESS || comm == MPI_COMM_NULL)
        return error;
    esr_block_free(block);
    return read_matrix(path, MPI_COMM_NULL, single, part, parts, block);
}

/* ---- A vector ---- */

static int open_vector(struct file *file, const char *path, int64_t n)
{
    ESR_TRY(open_file(file, path));
    if ((file->rows == n && file->columns == 1) || (file->rows == 1 && file->columns == n))
        return MPI_SUCCESS;
    return esr_text_refuse(&file->text,
                           "the size is %" PRId64 " by %" PRId64 ", but the matrix needs a "
                           "right-hand side of %" PRId64 " by 1",
                           file->rows, file->columns, n);
}

static bool add_shared(const char *path, MPI_Comm comm, const struct esr_block *block,
                       double *vector)
{
    struct esr_entries entries = {0};
    struct file file;
    bool done =
        collect_shared(&file, open_vector(&file, path, block->n), comm, block->n, true, &entries);
    for (size_t e = 0; done && e < entries.count; e++)
        vector[entries.at[e].row - block->first] += entries.at[e].value;
    free(entries.at);
    esr_text_close(&file.text);
    return done;
}

static int add_own(struct file *file, const struct esr_block *block, double *vector)
{
    for (int64_t done = 0; done < file->entries; done++) {
        ESR_TRY(read_entry(file, done));
        int64_t row = file->row + file->column; /* one of them is 0 */
        if (is_own(block, row))
            vector[row - block->first] += file->value;
    }
    return read_end(file);
}

int esr_mtx_vector(const char *path, MPI_Comm comm, const struct esr_block *block, double *vector)
{
    if (comm != MPI_COMM_NULL && add_shared(path, comm, block, vector))
        return MPI_SUCCESS;
    struct file file;
    int error = open_vector(&file, path, block->n);
    if (error == MPI_SUCCESS)
        error = add_own(&file, block, vector);
    esr_text_close(&file.text);
    return error;
}
