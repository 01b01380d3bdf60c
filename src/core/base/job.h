/* The MPI job that this process belongs to. */
#ifndef CORE_JOB_H
#define CORE_JOB_H

#include <limits.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Where a rank is. Containers that have stores of their own are hosts of their own. */
struct core_place {
    uint64_t host;  /* equal on ranks that share a node and see the same stores there */
    uint64_t store; /* equal on ranks that share a store */
};

enum { CORE_HOST_BITS = 24 };

/* Equal for the hosts that fail together: those on one node. */
static inline uint64_t core_node_of(uint64_t host)
{
    return host >> CORE_HOST_BITS;
}

/* Until core_job_start, as in the tool when it runs alone, this is a job of one rank. */
extern struct core_job {
    atomic_bool started;
    atomic_bool finishing; /* no thread but the one in MPI_Finalize may call MPI */
    bool forked;           /* this is a child of a rank, and must touch neither MPI nor a store */
    int rank, size;
    uint64_t id;               /* the same on all ranks, and different in every job */
    char directory[PATH_MAX];  /* in which it started; "" if that is not known */
    char script[NAME_MAX + 1]; /* that this process, a Python interpreter, runs; or "" */
    struct core_place *places; /* of each rank, by the environment's pmem_path; NULL if unstarted */
} core_job;

/* The name of the script, or else of the executable. */
const char *core_job_program(void);

/* This process's core_place.host. */
uint64_t core_job_host(void);

/*
 * Collective: finds the host. MPI says which ranks share a node, whatever their names and
 * namespaces. Of those, the ones with an equal `mount` for their stores share a host.
 */
void core_job_find_host(uint64_t mount);

/* Whether this is the lowest rank of its host. */
static inline bool core_is_first_of_host(void)
{
    int rank = 0;
    while (rank < core_job.rank &&
           core_job.places[rank].host != core_job.places[core_job.rank].host)
        rank++;
    return rank == core_job.rank;
}

/* Equal in processes that run on one kernel, between two of its boots. */
uint64_t core_boot_id(void);

const char *core_host_name(void);

#endif
