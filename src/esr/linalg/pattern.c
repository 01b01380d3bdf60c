#include "esr/linalg/pattern.h"

#include "esr/linalg/simd.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Packing ---- */

/* Seven bits to a byte, with the sign in the lowest. Only counts the bytes if `to` is NULL. */
static size_t put_number(unsigned char *to, size_t at, int64_t number)
{
    uint64_t bits = number < 0 ? ~((uint64_t)number << 1) : (uint64_t)number << 1;
    do {
        if (to)
            to[at] = (unsigned char)((bits & 127) | (bits > 127) << 7);
        at++;
    } while (bits >>= 7);
    return at;
}

static int64_t take_number(const unsigned char **from)
{
    uint64_t bits = 0;
    for (int shift = 0, more = 1; more; shift += 7) {
        more = **from >> 7;
        bits |= (uint64_t)(*(*from)++ & 127) << shift;
    }
    return (int64_t)(bits & 1 ? ~(bits >> 1) : bits >> 1);
}

static size_t pack(const struct esr_rows *rows, unsigned char *to)
{
    size_t at = 0;
    for (int64_t i = 0; i < rows->count; i++) {
        at = put_number(to, at, rows->start[i + 1] - rows->start[i]);
        for (int64_t e = rows->start[i]; e < rows->start[i + 1]; e++)
            at = put_number(to, at, rows->column[e] - (rows->first + i));
    }
    return at;
}

static void unpack(const struct esr_pattern *pattern, int64_t *start, int64_t *column)
{
    const unsigned char *from = pattern->packed;
    for (int64_t i = 0; i < pattern->rows; i++) {
        start[i + 1] = start[i] + take_number(&from);
        for (int64_t e = start[i]; e < start[i + 1]; e++)
            column[e] = pattern->first + i + take_number(&from);
    }
}

int esr_pattern_create(struct esr_pattern *pattern, const struct esr_rows *rows)
{
    *pattern = (struct esr_pattern){.first = rows->first, .rows = rows->count};
    if (rows->count > 0) {
        pattern->base = rows->start[0];
        pattern->entries = rows->start[rows->count] - pattern->base;
    }
    pattern->packed = esr_alloc(pack(rows, NULL), 1);
    if (!pattern->packed)
        return core_fail_memory();
    pack(rows, pattern->packed);
    return MPI_SUCCESS;
}

/* ---- The map ---- */

/* A source is 1 + the index of one of the user's values, or 0 for padding. */
struct esr_refill {
    uint32_t *of_block, *of_offdiag, *of_precond; /* the source of each stored value */
    struct esr_csr precond;                       /* the entries that the preconditioner reads */
    int16_t *weight;                              /* of each of the user's values, in the skew */
    int64_t nonzeros;
    uint32_t *repeats; /* NULL, or for each value the source of an earlier one in the same place */
    double *merged;    /* with repeats: the values, each summed into the first of its place */
};

static void free_refill(struct esr_pattern *pattern)
{
    struct esr_refill *refill = pattern->refill;
    if (!refill)
        return;
    esr_csr_free(&refill->precond);
    void *const owned[] = {refill->of_block,
                           refill->of_offdiag,
                           refill->of_precond,
                           refill->weight,
                           refill->repeats,
                           refill->merged,
                           refill};
    for (size_t i = 0; i < CORE_COUNT(owned); i++)
        free(owned[i]);
    pattern->refill = NULL;
}

void esr_pattern_free(struct esr_pattern *pattern)
{
    free_refill(pattern);
    free(pattern->packed);
    *pattern = (struct esr_pattern){0};
}

static int by_column_and_index(const void *left, const void *right, void *columns)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    const int64_t *column = columns;
    if (column[a] != column[b])
        return column[a] < column[b] ? -1 : 1;
    return (a > b) - (a < b);
}

static int find_repeats(struct esr_refill *refill, const struct esr_rows *rows, size_t entries)
{
    uint32_t *order = esr_alloc(entries, sizeof *order);
    refill->repeats = esr_alloc(entries, sizeof *refill->repeats);
    if (!order || !refill->repeats) {
        free(order);
        return core_fail_memory();
    }
    bool any = false;
    for (int64_t i = 0; i < rows->count; i++) {
        size_t length = (size_t)(rows->start[i + 1] - rows->start[i]);
        for (size_t k = 0; k < length; k++)
            order[k] = (uint32_t)((size_t)rows->start[i] + k);
        qsort_r(order, length, sizeof *order, by_column_and_index, (void *)rows->column);
        for (size_t k = 1, first = 0; k < length; k++) {
            if (rows->column[order[k]] != rows->column[order[first]])
                first = k;
            else
                any = (refill->repeats[order[k]] = order[first] + 1);
        }
    }
    free(order);
    if (any)
        return (refill->merged = esr_alloc(entries, sizeof(double))) ? MPI_SUCCESS
                                                                     : core_fail_memory();
    free(refill->repeats);
    refill->repeats = NULL;
    return MPI_SUCCESS;
}

static const double *merge(const struct esr_refill *refill, const double *values, size_t entries)
{
    if (!refill->repeats)
        return values;
    for (size_t e = 0; e < entries; e++) {
        refill->merged[e] = refill->repeats[e] ? 0 : values[e];
        if (refill->repeats[e])
            refill->merged[refill->repeats[e] - 1] += values[e];
    }
    return refill->merged;
}

static void keep_only_diagonal(struct esr_csr *csr)
{
    int64_t kept = 0;
    for (int64_t row = 0, e = 0; row < csr->rows; row++) {
        for (; e < csr->start[row + 1]; e++) {
            if (csr->column[e] == row) {
                csr->column[kept] = (int32_t)row;
                csr->value[kept++] = csr->value[e];
            }
        }
        csr->start[row + 1] = kept;
    }
}

/* Reads the map off a matrix whose values are their own sources. */
static int read_map(struct esr_refill *refill, const struct esr_matrix *labels)
{
    size_t for_precond = (size_t)refill->precond.start[refill->precond.rows];
    refill->of_block = esr_alloc(labels->block.values, sizeof(uint32_t));
    refill->of_offdiag = esr_alloc(labels->offdiags, sizeof(uint32_t));
    refill->of_precond = esr_alloc(for_precond, sizeof(uint32_t));
    if (!refill->of_block || !refill->of_offdiag || !refill->of_precond)
        return core_fail_memory();
    for (size_t i = 0; i < labels->block.values; i++)
        refill->of_block[i] = (uint32_t)labels->block.value[i];
    for (size_t i = 0; i < labels->offdiags; i++)
        refill->of_offdiag[i] = (uint32_t)labels->offdiag[i].value;
    for (size_t i = 0; i < for_precond; i++)
        refill->of_precond[i] = (uint32_t)refill->precond.value[i];
    return MPI_SUCCESS;
}

static int make_refill(struct esr_pattern *pattern, struct esr_rows rows,
                       enum esr_precond_kind precond)
{
    size_t entries = (size_t)pattern->entries;
    struct esr_refill *refill = pattern->refill = calloc(1, sizeof *refill);
    if (!refill || !(refill->weight = esr_alloc(entries, sizeof *refill->weight)))
        return core_fail_memory();
    ESR_TRY(find_repeats(refill, &rows, entries));
    double *label = esr_alloc(entries, sizeof *label);
    if (!label)
        return core_fail_memory();
    const double *value = merge(refill, rows.value, entries);
    for (int64_t i = 0; i < rows.count; i++) {
        for (int64_t e = rows.start[i]; e < rows.start[i + 1]; e++) {
            refill->weight[e] = esr_skew_weight(rows.first + i, rows.column[e]);
            refill->nonzeros += value[e] != 0;
            label[e] = value[e] != 0 ? (double)(e + 1) : 0;
        }
    }
    rows.value = label;
    struct esr_matrix labels;
    int error = esr_matrix_create(&labels, &rows, ESR_PRECOND_NONE, &refill->precond);
    if (error == MPI_SUCCESS && precond != ESR_PRECOND_IC0)
        keep_only_diagonal(&refill->precond);
    if (error == MPI_SUCCESS)
        error = read_map(refill, &labels);
    esr_matrix_free(&labels);
    free(label);
    return error;
}

/* ---- Filling ---- */

/* Sets the skew and the mass, and returns how many values are not zero. */
ESR_SIMD static int64_t weigh(size_t n, const double *value, const int16_t *weight,
                              struct esr_summary *summary)
{
    typedef int64_t mask __attribute__((vector_size(32)));
    typedef int32_t weights __attribute__((vector_size(16)));
    esr_quad skew = {0};
    esr_quad mass = {0};
    mask minus_nonzeros = {0};
    size_t e = 0;
    for (; e + 4 <= n; e += 4) {
        weights four = {weight[e], weight[e + 1], weight[e + 2], weight[e + 3]};
        esr_quad term = ESR_LOAD(value + e) * __builtin_convertvector(four, esr_quad);
        skew += term;
        mass += (esr_quad)((mask)term & INT64_MAX);
        minus_nonzeros += ESR_LOAD(value + e) != 0;
    }
    summary->skew = ESR_TOTAL(skew);
    summary->mass = ESR_TOTAL(mass);
    int64_t nonzeros = -ESR_TOTAL(minus_nonzeros);
    for (; e < n; e++) {
        summary->skew += value[e] * weight[e];
        summary->mass += fabs(value[e] * weight[e]);
        nonzeros += value[e] != 0;
    }
    return nonzeros;
}

/* Returns how many of the values are not zero. */
static int64_t gather(size_t n, const uint32_t *source, const double *values, double *to)
{
    int64_t nonzeros = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t bits = 0; /* integers are the faster to test */
        if (source[i])
            memcpy(&bits, &values[source[i] - 1], sizeof bits);
        memcpy(&to[i], &bits, sizeof bits);
        nonzeros += bits << 1 != 0;
    }
    return nonzeros;
}

/* Returns false if other entries are zero than the map knows, or one is not finite. */
static bool follow_map(const struct esr_pattern *pattern, const double *values,
                       struct esr_matrix *matrix)
{
    const struct esr_refill *refill = pattern->refill;
    values = merge(refill, values, (size_t)pattern->entries);
    int64_t given = weigh((size_t)pattern->entries, values, refill->weight, &matrix->summary);
    int64_t stored = gather(matrix->block.values, refill->of_block, values, matrix->block.value);
    for (size_t i = 0; i < matrix->offdiags; i++)
        stored += gather(1, refill->of_offdiag + i, values, &matrix->offdiag[i].value);
    gather((size_t)refill->precond.start[matrix->rows], refill->of_precond, values,
           refill->precond.value);
    return given == refill->nonzeros && stored == given && isfinite(matrix->summary.mass);
}

int esr_pattern_fill(struct esr_pattern *pattern, const double *values,
                     enum esr_precond_kind precond, struct esr_matrix *matrix, bool *moved)
{
    if (pattern->entries > 0)
        values += pattern->base;
    *moved = !pattern->refill || !follow_map(pattern, values, matrix);
    if (!*moved)
        return esr_matrix_finish(matrix, precond, &pattern->refill->precond);

    free_refill(pattern);
    esr_matrix_free(matrix);
    int64_t *start = esr_alloc((size_t)(pattern->rows + 1 + pattern->entries), sizeof *start);
    if (!start)
        return core_fail_memory();
    unpack(pattern, start, start + pattern->rows + 1);
    struct esr_rows rows = {pattern->first, pattern->rows, start, start + pattern->rows + 1,
                            values};
    int error = esr_matrix_create(matrix, &rows, precond, NULL);
    if (error == MPI_SUCCESS && pattern->entries < UINT32_MAX &&
        make_refill(pattern, rows, precond))
        free_refill(pattern); /* it only saves time */
    free(start);
    return error;
}
