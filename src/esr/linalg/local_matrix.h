/* One rank's part of A x = b: the static data, which a spare can load again. Nothing here
 * communicates. */
#ifndef ESR_LINALG_LOCAL_MATRIX_H
#define ESR_LINALG_LOCAL_MATRIX_H

#include "esr/linalg/precond.h"
#include "esr/linalg/sell.h"

/* What the ranks tell each other about their parts. */
struct esr_summary {
    int64_t first, rows;
    int64_t last_column;
    uint64_t digest;    /* of the entries, b and x0 */
    uint64_t unmatched; /* sums to 0 if each entry between two parts has its mirror image */
    double skew, mass;  /* a signed sum that is 0 for a symmetric A, and the sum of magnitudes */
    double bb, b_most;  /* b . b and the largest magnitude in b */
    int64_t indefinite;
};

/* An entry in another part's column. A row has few, so a loop over each row would be mispredicted.
 */
struct esr_offdiag {
    int32_t row, ghost; /* indices of a local row, and in `ghost` */
    double value;
};

struct esr_matrix {
    struct esr_summary summary;
    size_t rows;
    struct esr_sell block; /* the entries in this part's own columns */
    size_t offdiags;
    struct esr_offdiag *offdiag; /* the others, by row and then by column */
    int32_t ghosts;
    int64_t *ghost; /* the other parts' columns that occur here, ascending */
    struct esr_precond precond;
    double *b;
    double *x0; /* NULL for zero */
};

/* Checks and copies the user's rows. Columns may come in any order; repeated ones are summed. */
int esr_matrix_create(struct esr_matrix *matrix, const struct esr_rows *rows, const double *b,
                      const double *x0, enum esr_precond_kind precond);
void esr_matrix_free(struct esr_matrix *matrix);

/* q += (the offdiag) ghosts. Returns what that adds to p . q. */
double esr_matrix_add_offdiag(const struct esr_matrix *matrix, const double *ghosts,
                              const double *p, double *q);

#endif
