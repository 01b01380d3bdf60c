/* How ranks learn of deaths: from ULFM, or from the watchdogs that `mpipmem run --survive` starts.
 * Neither uses a timeout, so a rank that is only slow is never reported. */
#ifndef FT_DETECTOR_H
#define FT_DETECTOR_H

#include <mpi.h>
#include <stdbool.h>

struct ft_detector;

struct ft_detector_ops {
    /* Returns how many ranks are known to be dead. Never blocks. */
    int (*poll)(struct ft_detector *detector);

    /* Called by every living rank, and returns the same `dead` on all of them. A rank calls it
     * when it has polled a new death, or with `*done` set when it has nothing left to do.
     * `*done` stays set if all had set it. Deaths are survived from the first call that leaves
     * `*done` clear until one that leaves it set. Returns false if communication has failed. */
    bool (*agree)(struct ft_detector *detector, bool *done);
};

struct ft_detector {
    const struct ft_detector_ops *ops;
    MPI_Comm comm;
    int rank, size;
    int deaths;
    bool *dead; /* by rank, as of the last poll or agreement */
};

/* Each sets detector->ops if this launch offers that way. They are collective. */
void ft_detect_by_ulfm(struct ft_detector *detector);
int ft_detect_by_watchdog(struct ft_detector *detector);

/* For MPI_Finalize: they wait until all living ranks have come there, and return true. They return
 * false at once if no watchdog was ever asked, or if ULFM has reported no death. */
bool ft_leave_by_watchdog(void);
bool ft_leave_by_ulfm(void);

/* Whether the living ranks have ever agreed on a death. */
bool ft_watchdog_saw_death(void);
bool ft_ulfm_saw_death(void);

#endif
