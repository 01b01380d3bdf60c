#include "esr/linalg/precond.h"

#include <mpi.h>
#include <stdlib.h>

/* IC(0) can break down on a positive definite matrix. Then it is tried again on A + shift diag(A),
 * with the shift doubled each time (Manteuffel). */
static const double FIRST_SHIFT = 1e-3;
static const double LEAST_PIVOT = 1e-8; /* of the diagonal entry; less is mostly rounding */
enum { MOST_SHIFTS = 48 };

/* Where the entries of `row` below the diagonal end. */
static int64_t lower_end(const struct esr_csr *block, int32_t row)
{
    int64_t e = block->start[row];
    while (e < block->start[row + 1] && block->column[e] < row)
        e++;
    return e;
}

static double diagonal(const struct esr_csr *block, int32_t row)
{
    int64_t e = lower_end(block, row);
    return e < block->start[row + 1] && block->column[e] == row ? block->value[e] : 0;
}

static void invert_diagonal(struct esr_precond *precond, const struct esr_csr *block)
{
    for (int32_t row = 0; row < block->rows; row++) {
        double entry = diagonal(block, row);
        precond->indefinite |= entry <= 0;
        precond->pivots[row] = entry > 0 ? 1 / entry : 1;
    }
}

/* Row i of L and D. `scaled` is zero before and after; in between it holds row i of L D. */
static bool factor_row(struct esr_precond *precond, const struct esr_csr *block, int32_t i,
                       double shift, double *scaled)
{
    struct esr_csr *l = &precond->lower;
    const double *a = block->value + block->start[i];
    double entry = diagonal(block, i);
    double pivot = entry * (1 + shift);
    for (int64_t e = l->start[i]; e < l->start[i + 1]; e++) {
        int32_t k = l->column[e];
        double sum = *a++;
        for (int64_t f = l->start[k]; f < l->start[k + 1]; f++)
            sum -= scaled[l->column[f]] * l->value[f];
        scaled[k] = sum;
        l->value[e] = sum * precond->pivots[k];
        pivot -= sum * l->value[e];
    }
    for (int64_t e = l->start[i]; e < l->start[i + 1]; e++)
        scaled[l->column[e]] = 0;
    precond->pivots[i] = 1 / pivot;
    return pivot > LEAST_PIVOT * entry;
}

static int copy_lower_pattern(struct esr_csr *lower, const struct esr_csr *block)
{
    int64_t entries = 0;
    for (int32_t row = 0; row < block->rows; row++)
        entries += lower_end(block, row) - block->start[row];
    ESR_TRY(esr_csr_create(lower, block->rows, entries));
    entries = 0;
    for (int32_t row = 0; row < block->rows; row++) {
        for (int64_t e = block->start[row], end = lower_end(block, row); e < end; e++)
            lower->column[entries++] = block->column[e];
        lower->start[row + 1] = entries;
    }
    return MPI_SUCCESS;
}

static int factor(struct esr_precond *precond, const struct esr_csr *block)
{
    ESR_TRY(copy_lower_pattern(&precond->lower, block));
    double *scaled = esr_alloc((size_t)block->rows, sizeof *scaled);
    if (!scaled)
        return core_fail_memory();
    double shift = 0;
    int32_t row = 0;
    for (int tries = 0; tries < MOST_SHIFTS && row < block->rows; tries++) {
        for (row = 0; row < block->rows && factor_row(precond, block, row, shift, scaled);)
            row++;
        shift = tries == 0 ? FIRST_SHIFT : 2 * shift;
    }
    free(scaled);
    /* No entry of a positive definite matrix is so much larger than its diagonal. */
    precond->indefinite = row < block->rows;
    return MPI_SUCCESS;
}

int esr_precond_make(struct esr_precond *precond, enum esr_precond_kind kind,
                     const struct esr_csr *block)
{
    esr_csr_free(&precond->lower);
    *precond = (struct esr_precond){.kind = kind, .rows = block->rows, .pivots = precond->pivots};
    if (!precond->pivots)
        precond->pivots = esr_alloc((size_t)block->rows, sizeof *precond->pivots);
    if (!precond->pivots)
        return core_fail_memory();
    invert_diagonal(precond, block);
    if (kind == ESR_PRECOND_IC0 && !precond->indefinite)
        ESR_TRY(factor(precond, block));
    if (precond->indefinite)
        precond->kind = ESR_PRECOND_NONE;
    return MPI_SUCCESS;
}

void esr_precond_free(struct esr_precond *precond)
{
    free(precond->pivots);
    esr_csr_free(&precond->lower);
    *precond = (struct esr_precond){0};
}

void esr_precond_solve(const struct esr_precond *precond, const double *r, double *z)
{
    const struct esr_csr *l = &precond->lower;
    for (int32_t i = 0; i < l->rows; i++) { /* z = L^-1 r */
        double sum = r[i];
        for (int64_t e = l->start[i]; e < l->start[i + 1]; e++)
            sum -= l->value[e] * z[l->column[e]];
        z[i] = sum;
    }
    for (int32_t i = 0; i < l->rows; i++) /* z = D^-1 z */
        z[i] *= precond->pivots[i];
    for (int32_t i = l->rows - 1; i >= 0; i--) { /* z = L'^-1 z */
        double known = z[i];
        for (int64_t e = l->start[i]; e < l->start[i + 1]; e++)
            z[l->column[e]] -= l->value[e] * known;
    }
}

void esr_precond_undo(const struct esr_precond *precond, double *z)
{
    if (precond->kind == ESR_PRECOND_NONE)
        return;
    const struct esr_csr *l = &precond->lower; /* has no rows for Jacobi */
    for (int32_t i = 0; i < l->rows; i++)      /* z = L' z */
        for (int64_t e = l->start[i]; e < l->start[i + 1]; e++)
            z[l->column[e]] += l->value[e] * z[i];
    for (int32_t i = 0; i < precond->rows; i++) /* z = D z */
        z[i] /= precond->pivots[i];
    for (int32_t i = l->rows - 1; i >= 0; i--) /* z = L z */
        for (int64_t e = l->start[i]; e < l->start[i + 1]; e++)
            z[i] += l->value[e] * z[l->column[e]];
}
