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

static int check_row(const struct esr_rows *rows, int64_t i)
{
    int64_t row = rows->first + i;
    if (rows->start[i] < 0 || rows->start[i + 1] < rows->start[i])
        return core_fail(MPI_ERR_ARG, "row %" PRId64 " ends before it starts", row);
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

static uint64_t hash_of_pair(int64_t i, int64_t j)
{
    uint64_t low = (uint64_t)CORE_MIN(i, j);
    uint64_t pair = core_random(&low) + (uint64_t)CORE_MAX(i, j);
    return core_random(&pair);
}

int16_t esr_skew_weight(int64_t i, int64_t j)
{
    int weight = (int)(hash_of_pair(i, j) >> 50 | 1 << 14);
    return (int16_t)(((i < j) - (i > j)) * weight);
}

static void weigh(struct split *split, int64_t i, struct entry entry)
{
    struct esr_summary *summary = &split->matrix->summary;
    int64_t j = entry.column;
    double term = entry.value * esr_skew_weight(i, j);
    summary->last_column = CORE_MAX(summary->last_column, j);
    split->skew += term;
    summary->mass += fabs(term);
    if (!is_own(split->rows, j))
        summary->unmatched += i < j ? hash_of_pair(i, j) : -hash_of_pair(i, j);
}

static void split_row(struct split *split, int32_t i)
{
    struct esr_matrix *matrix = split->matrix;
    struct esr_csr *block = &split->block;
    size_t length = tidy_row(split->rows, i, split->row);
    matrix->summary.name = core_hash(split->row, length * sizeof *split->row, matrix->summary.name);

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

int esr_matrix_finish(struct esr_matrix *matrix, enum esr_precond_kind precond,
                      const struct esr_csr *block)
{
    ESR_TRY(esr_precond_make(&matrix->precond, precond, block));
    matrix->summary.flags = matrix->precond.indefinite ? ESR_NOT_DEFINITE : 0;
    uint64_t digest =
        core_hash(matrix->block.value, matrix->block.values * sizeof(double), matrix->structure);
    matrix->summary.problem =
        core_hash(matrix->offdiag, matrix->offdiags * sizeof *matrix->offdiag, digest);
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
    const struct esr_csr *block = &split->block;
    uint64_t digest = core_hash(block->start, (matrix->rows + 1) * sizeof *block->start, 0);
    digest =
        core_hash(block->column, (size_t)block->start[block->rows] * sizeof *block->column, digest);
    matrix->structure =
        core_hash(matrix->ghost, (size_t)matrix->ghosts * sizeof *matrix->ghost, digest);
    return esr_matrix_finish(matrix, precond, block);
}

int esr_matrix_create(struct esr_matrix *matrix, const struct esr_rows *rows,
                      enum esr_precond_kind precond, struct esr_csr *block)
{
    *matrix = (struct esr_matrix){.summary.last_column = -1, .rows = (size_t)rows->count};
    for (int64_t i = 0; i < rows->count; i++)
        ESR_TRY(check_row(rows, i));
    struct split split = {.matrix = matrix, .rows = rows};
    int error = copy_matrix(&split, precond);
    if (block)
        *block = split.block;
    else
        esr_csr_free(&split.block);
    free(split.row);
    free(split.outside);
    return error;
}

void esr_matrix_free(struct esr_matrix *matrix)
{
    esr_sell_free(&matrix->block);
    esr_precond_free(&matrix->precond);
    free(matrix->offdiag);
    free(matrix->ghost);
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
