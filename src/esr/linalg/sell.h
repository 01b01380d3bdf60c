/* A square sparse matrix in slices of eight rows, laid out for the product.
 *
 * A slice is stored column by column, so one step of the product serves eight rows. Eight
 * consecutive rows whose entries lie on few diagonals form a band, which needs one index for each
 * diagonal and reads the vector in runs. Other rows are sorted by length among their neighbours
 * and keep an index for each entry, of 16 bits where the slice's columns lie close enough. */
#ifndef ESR_LINALG_SELL_H
#define ESR_LINALG_SELL_H

#include "esr/base/esr.h"

struct esr_slice;

/* The product reads each array once, from front to back. */
struct esr_sell {
    size_t slices, values;
    struct esr_slice *slice;
    double *value;
    int32_t *row;     /* the rows of the slices that are no bands */
    int32_t *wide;    /* where a band's diagonals start, and 32-bit columns */
    uint16_t *narrow; /* columns counted from the slice's lowest */
};

int esr_sell_create(struct esr_sell *matrix, const struct esr_csr *csr);
void esr_sell_free(struct esr_sell *matrix);

/* q = A p. Returns p . q. */
double esr_sell_product(const struct esr_sell *matrix, const double *p, double *q);

#endif
