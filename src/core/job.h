/* The MPI job that this process belongs to, and the library's start and end within it. */
#ifndef CORE_JOB_H
#define CORE_JOB_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Where a rank is. */
struct core_place {
    uint64_t host;  /* equal on ranks that share a host */
    uint64_t store; /* equal on ranks that share a store */
};

/* Until core_job_start, as in the tool when it runs alone, this is a job of one rank. */
extern struct core_job {
    atomic_bool started;
    atomic_bool finishing; /* no thread but the one in MPI_Finalize may call MPI */
    bool forked;           /* this is a child of a rank, and must touch neither MPI nor a store */
    int rank, size;
    uint64_t id;               /* the same on all ranks, and different in every job */
    struct core_place *places; /* of each rank, by the environment's pmem_path; NULL if unstarted */
} core_job;

/* MPI_Init_thread, then the job's census and the manager. `provided` may be NULL. */
int core_job_start(int *argc, char ***argv, int required, int *provided);

/* MPI_Finalize. */
int core_job_finish(void);

/* The library's share of that, for a job that must end without it. */
void core_job_leave(void);

/*
 * Has `finish` run within MPI_Finalize: after the program's own MPI_COMM_SELF callbacks, in which
 * HDF5 closes files, and while MPI and calls between ranks still work. The last one given runs
 * first, and one that is given twice runs once.
 */
void core_job_at_finish(void (*finish)(void));

/* This process's core_place.host. */
uint64_t core_job_host(void);

/* Equal in processes that run on one kernel, between two of its boots. */
uint64_t core_boot_id(void);

const char *core_host_name(void);

#endif
