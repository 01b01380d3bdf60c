/* New values for the rows that the user gave.
 *
 * Most handles never get any, so at first only the pattern is kept, in about two bytes an entry.
 * The first new values make the matrix again, and a map from its entries to the user's. Later ones
 * go through that map, as long as the same entries are zero. */
#ifndef ESR_LINALG_PATTERN_H
#define ESR_LINALG_PATTERN_H

#include "esr/linalg/local_matrix.h"

struct esr_refill;

struct esr_pattern {
    int64_t first, rows;
    int64_t base, entries; /* the user's values are base to base + entries - 1 */
    unsigned char *packed; /* each row's length, and its columns' distances from the diagonal */
    struct esr_refill *refill;
};

/* Keeps the pattern of rows that have been checked. */
int esr_pattern_create(struct esr_pattern *pattern, const struct esr_rows *rows);
void esr_pattern_free(struct esr_pattern *pattern);

/* Leaves `matrix` as esr_matrix_create would. Sets `*moved` if its entries may lie elsewhere now.
 */
int esr_pattern_fill(struct esr_pattern *pattern, const double *values,
                     enum esr_precond_kind precond, struct esr_matrix *matrix, bool *moved);

#endif
