/* What every part of the solver shares: outcomes, memory, agreement and sparse rows. */
#ifndef ESR_BASE_ESR_H
#define ESR_BASE_ESR_H

#include "core/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Functions return MPI_SUCCESS, an MPI error class or, if they communicate, one of these. */
enum {
    ESR_LOST = -1,   /* ranks failed; the living have regrouped and must recover */
    ESR_BROKEN = -2, /* communication itself failed, so nothing more can be agreed */
    ESR_FOREIGN = -3 /* the stored state has turned out to be of other callbacks */
};

/* Returns from the calling function unless `call` succeeds. */
#define ESR_TRY(call)                                                                              \
    do {                                                                                           \
        int esr_outcome = (call);                                                                  \
        if (esr_outcome != 0)                                                                      \
            return esr_outcome;                                                                    \
    } while (0)

/* For a public call of the library's, which has raised its code and left the message. */
static inline int esr_class_of(int code)
{
    int class = MPI_SUCCESS;
    PMPI_Error_class(code, &class);
    return class;
}

/* Zeroed memory for free(); NULL only if there is none. It starts on a page (see
 * store/media/nt_store.h), and a large array lies in huge pages if the kernel has them. */
void *esr_alloc(size_t count, size_t size);

/* Rows `first` to `first + count - 1` of a matrix, as the user gives them. */
struct esr_rows {
    int64_t first, count;
    const int64_t *start; /* row i is entries start[i] to start[i + 1] - 1 */
    const int64_t *column;
    const double *value;
};

/* Local rows with local, ascending columns. */
struct esr_csr {
    int32_t rows;
    int64_t *start;
    int32_t *column;
    double *value;
};

int esr_csr_create(struct esr_csr *csr, int32_t rows, int64_t entries);
void esr_csr_free(struct esr_csr *csr);

#endif
