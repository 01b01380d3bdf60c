/* One rank's rows of A. Nothing here communicates. */
#ifndef ESR_LINALG_LOCAL_MATRIX_H
#define ESR_LINALG_LOCAL_MATRIX_H

#include "esr/linalg/precond.h"
#include "esr/linalg/sell.h"

enum esr_flag {
    ESR_NOT_DEFINITE = 1,   /* the diagonal block has shown that */
    ESR_OPERATOR = 2,       /* A is the user's callback */
    ESR_PRECONDITIONER = 4, /* and so is P */
    ESR_REUSED = 8,         /* the handle is meant for many solves */
    ESR_GUESSED = 16        /* there is an x0 */
};

/* What tells one vector from another, however it is divided or rounded. */
struct esr_sketch {
    double norm;
    double projection; /* on a fixed random vector */
};

/* What the ranks tell each other about their parts. */
struct esr_summary {
    int64_t first, rows;
    int64_t last_column;
    uint64_t unmatched; /* sums to 0 if each entry between two parts has its mirror image */
    double skew, mass;  /* a signed sum that is 0 for a symmetric A, and the sum of magnitudes */
    struct esr_sketch b, x0;
    uint64_t flags;   /* enum esr_flag */
    uint64_t problem; /* a digest of the entries, b and x0 */
    uint64_t name;    /* another, which names the state of a handle's only solve */
};

/* An entry in another part's column. A row has few, so a loop over each row would be mispredicted.
 */
struct esr_offdiag {
    int32_t row, ghost; /* indices of a local row, and in `ghost` */
    double value;
};

struct esr_matrix {
    struct esr_summary summary; /* as far as the entries decide it */
    uint64_t structure;         /* a digest of where the entries are */
    size_t rows;
    struct esr_sell block; /* the entries in this part's own columns */
    size_t offdiags;
    struct esr_offdiag *offdiag; /* the others, by row and then by column */
    int32_t ghosts;
    int64_t *ghost; /* the other parts' columns that occur here, ascending */
    struct esr_precond precond;
};

/* Checks and copies the user's rows. Columns may come in any order; repeated ones are summed, and
 * zeros are left out. With `block`, also gives the entries in the part's own columns. Free both
 * whether or not this succeeds. */
int esr_matrix_create(struct esr_matrix *matrix, const struct esr_rows *rows,
                      enum esr_precond_kind precond, struct esr_csr *block);
void esr_matrix_free(struct esr_matrix *matrix);

/* q += (the offdiag) ghosts. Returns what that adds to p . q. */
double esr_matrix_add_offdiag(const struct esr_matrix *matrix, const double *ghosts,
                              const double *p, double *q);

/* Brings the preconditioner and the summary's digest up to the values that are stored. */
int esr_matrix_finish(struct esr_matrix *matrix, enum esr_precond_kind precond,
                      const struct esr_csr *block);

/* What entry (i, j) counts for in the skew: entry (j, i) gets the opposite, and the diagonal 0. */
int16_t esr_skew_weight(int64_t i, int64_t j);

#endif
