/* The solver's options: MPI_Info keys for the library, and flags for mpipmem-pcg. */
#ifndef ESR_BASE_OPTIONS_H
#define ESR_BASE_OPTIONS_H

#include "esr/base/esr.h"

enum esr_protect { ESR_PROTECT_NONE, ESR_PROTECT_MEMORY, ESR_PROTECT_LOCAL, ESR_PROTECT_PRD };
/* These numbers are part of the names of stored states. */
enum esr_backend_kind {
    ESR_BACKEND_FILE,
    ESR_BACKEND_PMEMOBJ,
    ESR_BACKEND_WINDOW,
    ESR_BACKEND_PMEMBLK
};
enum esr_transport { ESR_TRANSPORT_AUTO, ESR_TRANSPORT_PUT, ESR_TRANSPORT_MESSAGE };

enum { ESR_NAME_MAX = 200, ESR_MOST_FAULTS = 512 };

/* Failures to bring about. */
struct esr_faults {
    int count;
    struct {
        int rank;
        int64_t iteration;
    } at[ESR_MOST_FAULTS];
};

/* All bytes are set, so the ranks can compare their options by a hash. */
struct esr_options {
    int64_t precond; /* enum esr_precond_kind */
    double rtol;
    int64_t max_iter;   /* -1: by the size of the problem */
    int64_t protect;    /* enum esr_protect */
    int64_t backend;    /* enum esr_backend_kind */
    int64_t transport;  /* enum esr_transport */
    int64_t symmetrize; /* bool */
    int64_t period, copies, prd_ranks, x_period, spares;
    char name[ESR_NAME_MAX + 1];
    struct esr_faults simulated, kills;
};

/* Reads the options for a job of `ranks`. A wrong one is MPI_ERR_INFO_VALUE. With `warn`, says
 * which have no effect. */
int esr_options_read(struct esr_options *options, MPI_Info info, int ranks, bool warn);

#endif
