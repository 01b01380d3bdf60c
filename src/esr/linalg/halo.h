/* The product with the distributed matrix, and the exchange of p that it needs. */
#ifndef ESR_LINALG_HALO_H
#define ESR_LINALG_HALO_H

#include "esr/comm/comm.h"
#include "esr/linalg/local_matrix.h"

/* Another part with which this one shares entries. */
struct esr_link {
    int part;
    int64_t first;    /* that part's first row */
    int32_t ghost;    /* where its entries begin among the ghosts */
    int32_t ghosts;   /* and how many there are */
    size_t row, rows; /* the same for the rows that it needs, in `row` and `outgoing` */
    /* For the next product only. In-memory ESR sends some parts all of p, and then their entries
     * are not sent again. */
    bool gets_all;
    const double *gives_all; /* where that part's whole p arrives */
};

struct esr_halo {
    struct esr_comm *comm;
    const struct esr_matrix *matrix;
    int links;
    struct esr_link *link;
    int32_t *row;
    double *outgoing, *ghosts;
};

/* Needs no communication: in a symmetric matrix, a part needs the rows that need it. */
int esr_halo_create(struct esr_halo *halo, struct esr_comm *comm, const struct esr_matrix *matrix,
                    const struct esr_summary *parts);
void esr_halo_free(struct esr_halo *halo);

/* The link to a part, or NULL. */
struct esr_link *esr_halo_find(struct esr_halo *halo, int part);

/* q = A p, and `*dot` is this part's share of p . q. With `among`, a flag for each part, only those
 * parts take part and the rest of p counts as zero. Completes all other transfers too. */
int esr_halo_product(struct esr_halo *halo, const bool *among, const double *p, double *q,
                     double *dot);

#endif
