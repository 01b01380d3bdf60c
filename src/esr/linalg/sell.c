#include "esr/linalg/sell.h"

#include "esr/linalg/simd.h"

#include <mpi.h>
#include <stdlib.h>

enum {
    LANES = 8,
    NEIGHBOURS = 256, /* rows are sorted among this many, so that q is written close by */
    AHEAD = 256       /* entries that are prefetched; the arrays have that many to spare */
};

enum kind { BAND, NARROW, WIDE };

struct esr_slice {
    int32_t width;  /* entries in each row, with the padding */
    int32_t origin; /* a band's first row; otherwise the lowest column */
    uint8_t kind, lanes;
};

static int32_t row_length(const struct esr_csr *csr, int32_t row)
{
    return (int32_t)(csr->start[row + 1] - csr->start[row]);
}

/* Merges the eight rows from `first` by diagonals. Returns how many there are, or -1 if that needs
 * too much padding or reads outside the vector. Stores them too, if `starts` is given. */
static int32_t merge_band(const struct esr_csr *csr, int32_t first, int32_t *starts, double *values)
{
    const int64_t *end = csr->start + first + 1;
    int64_t most = (end[LANES - 1] - csr->start[first]) * 3 / 2 / LANES;
    int64_t next[LANES];
    for (int lane = 0; lane < LANES; lane++)
        next[lane] = csr->start[first + lane];

    for (int32_t width = 0;; width++) {
        int32_t start = INT32_MAX;
        for (int lane = 0; lane < LANES; lane++)
            if (next[lane] < end[lane] && csr->column[next[lane]] - lane < start)
                start = csr->column[next[lane]] - lane;
        if (start == INT32_MAX)
            return width;
        if (width == most || start < 0 || start > csr->rows - LANES)
            return -1;
        if (starts)
            starts[width] = start;
        for (int lane = 0; lane < LANES; lane++) {
            if (next[lane] == end[lane] || csr->column[next[lane]] - lane != start)
                continue;
            if (starts)
                values[(size_t)width * LANES + lane] = csr->value[next[lane]];
            next[lane]++;
        }
    }
}

static struct esr_slice plan_scattered(const struct esr_csr *csr, const int32_t *rows, int lanes)
{
    int32_t lowest = csr->rows - 1;
    int32_t highest = 0;
    for (int lane = 0; lane < lanes && row_length(csr, rows[lane]) > 0; lane++) {
        int32_t low = csr->column[csr->start[rows[lane]]];
        int32_t high = csr->column[csr->start[rows[lane] + 1] - 1];
        lowest = CORE_MIN(lowest, low);
        highest = CORE_MAX(highest, high);
    }
    return (struct esr_slice){.width = row_length(csr, rows[0]),
                              .origin = lowest,
                              .kind = highest - lowest <= UINT16_MAX ? NARROW : WIDE,
                              .lanes = (uint8_t)lanes};
}

/* Adds `row` to `count` rows that are sorted longest first. */
static void insert_by_length(const struct esr_csr *csr, int32_t *rows, int count, int32_t row)
{
    int at = count;
    for (; at > 0 && row_length(csr, rows[at - 1]) < row_length(csr, row); at--)
        rows[at] = rows[at - 1];
    rows[at] = row;
}

/* Cuts rows `first` to `end - 1` into slices. Returns how many it has listed in `rows`. */
static int plan_neighbours(struct esr_sell *matrix, const struct esr_csr *csr, int32_t first,
                           int32_t end, int32_t *rows)
{
    int count = 0;
    for (int32_t row = first; row < end;) {
        int lanes = CORE_MIN(end - row, LANES);
        int32_t width = lanes == LANES ? merge_band(csr, row, NULL, NULL) : -1;
        if (width >= 0)
            matrix->slice[matrix->slices++] = (struct esr_slice){width, row, BAND, LANES};
        else
            for (int lane = 0; lane < lanes; lane++)
                insert_by_length(csr, rows, count++, row + lane);
        row += lanes;
    }
    for (int at = 0; at < count; at += LANES)
        matrix->slice[matrix->slices++] =
            plan_scattered(csr, rows + at, CORE_MIN(count - at, LANES));
    return count;
}

static int allocate_entries(struct esr_sell *matrix)
{
    size_t columns[] = {[BAND] = 0, [NARROW] = 0, [WIDE] = 0};
    for (size_t s = 0; s < matrix->slices; s++)
        columns[matrix->slice[s].kind] += (size_t)matrix->slice[s].width;
    size_t all = columns[BAND] + columns[NARROW] + columns[WIDE];
    matrix->values = all * LANES;
    matrix->value = esr_alloc(matrix->values + AHEAD, sizeof(double));
    matrix->wide = esr_alloc(columns[BAND] + columns[WIDE] * LANES + AHEAD, sizeof(int32_t));
    matrix->narrow = esr_alloc(columns[NARROW] * LANES + AHEAD, sizeof(uint16_t));
    return matrix->value && matrix->wide && matrix->narrow ? MPI_SUCCESS : core_fail_memory();
}

/* Padding keeps its zero value and index, so it reads the slice's lowest column. */
static void fill_scattered(const struct esr_sell *at, const struct esr_csr *csr)
{
    const struct esr_slice *slice = at->slice;
    for (int lane = 0; lane < slice->lanes; lane++) {
        int32_t row = at->row[lane];
        size_t to = (size_t)lane;
        for (int64_t e = csr->start[row]; e < csr->start[row + 1]; e++, to += LANES) {
            at->value[to] = csr->value[e];
            if (slice->kind == NARROW)
                at->narrow[to] = (uint16_t)(csr->column[e] - slice->origin);
            else
                at->wide[to] = csr->column[e] - slice->origin;
        }
    }
}

/* Moves a copy of the matrix's pointers on to its next slice. */
ESR_INLINE void next_slice(struct esr_sell *at)
{
    size_t width = (size_t)at->slice->width;
    at->value += width * LANES;
    if (at->slice->kind == BAND) {
        at->wide += width;
    } else {
        at->row += at->slice->lanes;
        if (at->slice->kind == NARROW)
            at->narrow += width * LANES;
        else
            at->wide += width * LANES;
    }
    at->slice++;
    at->slices--;
}

int esr_sell_create(struct esr_sell *matrix, const struct esr_csr *csr)
{
    *matrix = (struct esr_sell){0};
    matrix->slice = esr_alloc((size_t)csr->rows / LANES + 1, sizeof *matrix->slice);
    matrix->row = esr_alloc((size_t)csr->rows, sizeof *matrix->row);
    if (!matrix->slice || !matrix->row)
        return core_fail_memory();

    int32_t *rows = matrix->row;
    for (int32_t first = 0, end; first < csr->rows; first = end) {
        end = first + CORE_MIN(csr->rows - first, NEIGHBOURS);
        rows += plan_neighbours(matrix, csr, first, end, rows);
    }
    ESR_TRY(allocate_entries(matrix));
    for (struct esr_sell at = *matrix; at.slices > 0; next_slice(&at)) {
        if (at.slice->kind == BAND)
            merge_band(csr, at.slice->origin, at.wide, at.value);
        else
            fill_scattered(&at, csr);
    }
    return MPI_SUCCESS;
}

void esr_sell_free(struct esr_sell *matrix)
{
    free(matrix->slice);
    free(matrix->value);
    free(matrix->row);
    free(matrix->wide);
    free(matrix->narrow);
    *matrix = (struct esr_sell){0};
}

ESR_INLINE void band_product(const struct esr_sell *at, const double *p, double *q, esr_quad *dot)
{
    esr_quad low = {0};
    esr_quad high = {0};
    const double *value = at->value;
    for (int32_t d = 0; d < at->slice->width; d++, value += LANES) {
        const double *run = p + at->wide[d];
        low += ESR_LOAD(value) * ESR_LOAD(run);
        high += ESR_LOAD(value + 4) * ESR_LOAD(run + 4);
    }
    int32_t row = at->slice->origin;
    *dot += low * ESR_LOAD(p + row) + high * ESR_LOAD(p + row + 4);
    ESR_STORE(q + row, low);
    ESR_STORE(q + row + 4, high);
}

/* The processor's own prefetching falls behind while gathers miss the caches. */
ESR_INLINE double scattered_product(const struct esr_sell *at, const double *p, double *q)
{
    esr_quad low = {0};
    esr_quad high = {0};
    const double *near = p + at->slice->origin;
    size_t entries = (size_t)at->slice->width * LANES;
    if (at->slice->kind == NARROW) {
        for (size_t e = 0; e < entries; e += LANES) {
            __builtin_prefetch(at->value + e + AHEAD);
            __builtin_prefetch(at->narrow + e + AHEAD);
            low += ESR_LOAD(at->value + e) * ESR_GATHER(near, at->narrow + e);
            high += ESR_LOAD(at->value + e + 4) * ESR_GATHER(near, at->narrow + e + 4);
        }
    } else {
        for (size_t e = 0; e < entries; e += LANES) {
            __builtin_prefetch(at->value + e + AHEAD);
            __builtin_prefetch(at->wide + e + AHEAD);
            low += ESR_LOAD(at->value + e) * ESR_GATHER(near, at->wide + e);
            high += ESR_LOAD(at->value + e + 4) * ESR_GATHER(near, at->wide + e + 4);
        }
    }
    double sums[LANES];
    ESR_STORE(sums, low);
    ESR_STORE(sums + 4, high);
    double dot = 0;
    for (int lane = 0; lane < at->slice->lanes; lane++) {
        q[at->row[lane]] = sums[lane];
        dot += sums[lane] * p[at->row[lane]];
    }
    return dot;
}

ESR_SIMD static double product(struct esr_sell at, const double *p, double *q)
{
    esr_quad bands = {0};
    double others = 0;
    for (; at.slices > 0; next_slice(&at)) {
        if (at.slice->kind == BAND)
            band_product(&at, p, q, &bands);
        else
            others += scattered_product(&at, p, q);
    }
    return ESR_TOTAL(bands) + others;
}

double esr_sell_product(const struct esr_sell *matrix, const double *p, double *q)
{
    return product(*matrix, p, q);
}
