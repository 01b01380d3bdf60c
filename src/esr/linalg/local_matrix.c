#include "esr/linalg/local_matrix.h"

#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

struct entry {
    int64_t column;
    double value;
};

/* The state of one pass over the user's rows. */
struct split {
    struct esr_matrix *matrix;
    const struct esr_rows *rows;
    struct esr_csr block;
    struct entry *row; /* room for the longest row */
    int64_t *outside;  /* the global column of each entry of the offdiag */
    long double skew;
};

static bool is_own(const struct esr_rows *rows, int64_t column)
{
    return column >= rows->first && column - rows->first < rows->count;
}

static int check_row(const struct esr_rows *rows, int64_t i, const double *b, const double *x0)
{
    int64_t row = rows->first + i;
    if (rows->start[i] < 0 || rows->start[i + 1] < rows->start[i])
        return core_fail(MPI_ERR_ARG, "row %" PRId64 " ends before it starts", row);
    if (!isfinite(b[i]) || (x0 && !isfinite(x0[i])))
        return core_fail(MPI_ERR_ARG, "b or x0 is not finite in row %" PRId64, row);
    for (int64_t e = rows->start[i]; e < rows->start[i + 1]; e++) {
        if (rows->column[e] < 0)
            return core_fail(MPI_ERR_ARG, "row %" PRId64 " has a negative column", row);
        if (!isfinite(rows->value[e]))
            return core_fail(MPI_ERR_ARG, "row %" PRId64 " has an entry that is not finite", row);
    }
    return MPI_SUCCESS;
}

static int allocate(struct split *split)
{
    const struct esr_rows *rows = split->rows;
    struct esr_matrix *matrix = split->matrix;
    int64_t own = 0;
    int64_t others = 0;
    int64_t longest = 0;
    for (int64_t i = 0; i < rows->count; i++) {
        longest = CORE_MAX(longest, rows->start[i + 1] - rows->start[i]);
        for (int64_t e = rows->start[i]; e < rows->start[i + 1]; e++)
            ++*(is_own(rows, rows->column[e]) ? &own : &others);
    }
    ESR_TRY(esr_csr_create(&split->block, (int32_t)rows->count, own));
    matrix->offdiag = esr_alloc((size_t)others, sizeof *matrix->offdiag);
    split->row = esr_alloc((size_t)longest, sizeof *split->row);
    split->outside = esr_alloc((size_t)others, sizeof *split->outside);
    return matrix->offdiag && split->row && split->outside ? MPI_SUCCESS : core_fail_memory();
}

/* Orders columns, and entries by their columns. */
static int by_column(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left;
    int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* Copies row i with ascending columns, no repeats and no zeros. Returns its length. */
static size_t tidy_row(const struct esr_rows *rows, int64_t i, struct entry *row)
{
    size_t length = 0;
    bool sorted = true;
    for (int64_t e = rows->start[i]; e < rows->start[i + 1]; e++) {
        sorted &= length == 0 || row[length - 1].column <= rows->column[e];
        row[length++] = (struct entry){rows->column[e], rows->value[e]};
    }
    if (!sorted)
        qsort(row, length, sizeof *row, by_column);
    size_t kept = 0;
    for (size_t e = 0; e < length; e++) {
        if (e + 1 < length && row[e + 1].column == row[e].column)
            row[e + 1].value += row[e].value;
        else if (row[e].value != 0)
            row[kept++] = row[e];
    }
    return kept;
}

/* Weighs entry (i, j) by a number that entry (j, i) gets with the opposite sign. */
static void weigh(struct split *split, int64_t i, struct entry entry)
{
    struct esr_summary *summary = &split->matrix->summary;
    int64_t j = entry.column;
    summary->last_column = CORE_MAX(summary->last_column, j);
    if (i == j)
        return;
    uint64_t low = (uint64_t)CORE_MIN(i, j);
    uint64_t pair = core_random(&low) + (uint64_t)CORE_MAX(i, j);
    uint64_t hash = core_random(&pair);
    double weight = 1 + (double)(hash >> 32) / UINT32_MAX;
    split->skew += entry.value * (i < j ? weight : -weight);
    summary->mass += fabs(entry.value);
    if (!is_own(split->rows, j))
        summary->unmatched += i < j ? hash : -hash;
}

static void split_row(struct split *split, int32_t i)
{
    struct esr_matrix *matrix = split->matrix;
    struct esr_csr *block = &split->block;
    size_t length = tidy_row(split->rows, i, split->row);
    matrix->summary.digest =
        core_hash(split->row, length * sizeof *split->row, matrix->summary.digest);

    int64_t own = block->start[i];
    for (const struct entry *entry = split->row; entry < split->row + length; entry++) {
        weigh(split, split->rows->first + i, *entry);
        if (is_own(split->rows, entry->column)) {
            block->column[own] = (int32_t)(entry->column - split->rows->first);
            block->value[own++] = entry->value;
        } else {
            split->outside[matrix->offdiags] = entry->column;
            matrix->offdiag[matrix->offdiags++] = (struct esr_offdiag){i, 0, entry->value};
        }
    }
    block->start[i + 1] = own;
}

static int number_ghosts(struct esr_matrix *matrix, const int64_t *outside)
{
    size_t entries = matrix->offdiags;
    int64_t *ghost = matrix->ghost = esr_alloc(entries, sizeof *ghost);
    if (!ghost)
        return core_fail_memory();
    memcpy(ghost, outside, entries * sizeof *ghost);
    qsort(ghost, entries, sizeof *ghost, by_column);
    size_t ghosts = 0;
    for (size_t e = 0; e < entries; e++)
        if (ghosts == 0 || ghost[ghosts - 1] != ghost[e])
            ghost[ghosts++] = ghost[e];
    if (ghosts > INT32_MAX)
        return core_fail(MPI_ERR_ARG, "one rank's rows use over 2^31 columns of other ranks");
    matrix->ghosts = (int32_t)ghosts;
    for (size_t e = 0; e < entries; e++) {
        const int64_t *found = bsearch(&outside[e], ghost, ghosts, sizeof *ghost, by_column);
        matrix->offdiag[e].ghost = (int32_t)(found - ghost);
    }
    return MPI_SUCCESS;
}

static int copy_matrix(struct split *split, enum esr_precond_kind precond)
{
    struct esr_matrix *matrix = split->matrix;
    ESR_TRY(allocate(split));
    for (int32_t i = 0; i < split->rows->count; i++)
        split_row(split, i);
    matrix->summary.skew = (double)split->skew;
    ESR_TRY(number_ghosts(matrix, split->outside));
    ESR_TRY(esr_sell_create(&matrix->block, &split->block));
    ESR_TRY(esr_precond_create(&matrix->precond, precond, &split->block));
    matrix->summary.indefinite = matrix->precond.indefinite;
    return MPI_SUCCESS;
}

static int copy_vector(struct esr_matrix *matrix, const double *from, double **to)
{
    *to = esr_alloc(matrix->rows, sizeof **to);
    if (!*to)
        return core_fail_memory();
    if (matrix->rows > 0)
        memcpy(*to, from, matrix->rows * sizeof **to);
    matrix->summary.digest = core_hash(*to, matrix->rows * sizeof **to, matrix->summary.digest);
    return MPI_SUCCESS;
}

int esr_matrix_create(struct esr_matrix *matrix, const struct esr_rows *rows, const double *b,
                      const double *x0, enum esr_precond_kind precond)
{
    *matrix = (struct esr_matrix){0};
    if (rows->first < 0 || rows->count < 0 || rows->count >= INT32_MAX ||
        rows->first > INT64_MAX - rows->count)
        return core_fail(MPI_ERR_ARG,
                         "%" PRId64 " rows from row %" PRId64 ": a rank takes 0 to 2^31 - 2 rows",
                         rows->count, rows->first);
    matrix->rows = (size_t)rows->count;
    struct esr_summary *summary = &matrix->summary;
    *summary = (struct esr_summary){.first = rows->first, .rows = rows->count, .last_column = -1};
    for (int64_t i = 0; i < rows->count; i++) {
        ESR_TRY(check_row(rows, i, b, x0));
        summary->bb += b[i] * b[i];
        summary->b_most = fmax(summary->b_most, fabs(b[i]));
    }

    struct split split = {.matrix = matrix, .rows = rows};
    int error = copy_matrix(&split, precond);
    esr_csr_free(&split.block);
    free(split.row);
    free(split.outside);
    ESR_TRY(error);
    ESR_TRY(copy_vector(matrix, b, &matrix->b));
    return x0 ? copy_vector(matrix, x0, &matrix->x0) : MPI_SUCCESS;
}

void esr_matrix_free(struct esr_matrix *matrix)
{
    esr_sell_free(&matrix->block);
    esr_precond_free(&matrix->precond);
    free(matrix->offdiag);
    free(matrix->ghost);
    free(matrix->b);
    free(matrix->x0);
    *matrix = (struct esr_matrix){0};
}

double esr_matrix_add_offdiag(const struct esr_matrix *matrix, const double *ghosts,
                              const double *p, double *q)
{
    double dot = 0;
    for (size_t e = 0; e < matrix->offdiags; e++) {
        const struct esr_offdiag *entry = &matrix->offdiag[e];
        double term = entry->value * ghosts[entry->ghost];
        q[entry->row] += term;
        dot += p[entry->row] * term;
    }
    return dot;
}
