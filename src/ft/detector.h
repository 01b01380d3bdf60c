/* How ranks learn of deaths: from ULFM, or from the wardens that `mpipmem run --survive` starts.
 * Neither uses a timeout, so a rank that is only slow is never reported. */
#ifndef FT_DETECTOR_H
#define FT_DETECTOR_H

#include "esr/esr.h"

#include <mpi.h>

struct esr_watch;

struct esr_watch_ops {
    /* Returns how many ranks are known to be dead. Never blocks. */
    int (*poll)(struct esr_watch *watch);

    /* Called by every living rank, and returns the same `dead` on all of them. A rank calls it
     * when it has polled a new death, or with `*done` set when it has nothing left to do.
     * `*done` stays set if all had set it. Deaths are survived from the first call that leaves
     * `*done` clear until one that leaves it set. Returns MPI_SUCCESS or ESR_BROKEN. */
    int (*agree)(struct esr_watch *watch, bool *done);
};

struct esr_watch {
    const struct esr_watch_ops *ops;
    MPI_Comm comm;
    int rank, size;
    int deaths;
    bool *dead; /* by rank, as of the last poll or agreement */
};

/* Each sets watch->ops if this launch offers that way. They are collective. */
void esr_watch_by_ulfm(struct esr_watch *watch);
int esr_watch_by_warden(struct esr_watch *watch);

/* For MPI_Finalize: they wait until all living ranks have come there. The first returns false if no
 * warden watched a solve. */
bool esr_leave_by_warden(void);
void esr_leave_by_ulfm(void);

#endif
