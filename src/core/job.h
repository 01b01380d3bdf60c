/* The MPI job that this process belongs to. */
#ifndef CORE_JOB_H
#define CORE_JOB_H

#include <mpi.h>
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

/* This process's core_place.host. */
uint64_t core_job_host(void);

/* Collective: ranks that MPI puts on different nodes get different hosts, whatever their names. */
void core_job_refine_host(void);

/* Equal in processes that run on one kernel, between two of its boots. */
uint64_t core_boot_id(void);

const char *core_host_name(void);

#endif
