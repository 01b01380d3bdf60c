/* Which ranks form which store, and the ring that says where a store's copies go. */
#ifndef CORE_STORES_H
#define CORE_STORES_H

#include "core/base/job.h"

#include <limits.h>
#include <mpi.h>

/* Stores are numbered by their lowest rank, which is their leader. */
struct core_stores {
    int count;
    int ranks;
    int *of_rank;
    struct core_store {
        struct core_place place;
        int leader;
        int members;
        int position; /* in the ring */
    } * store;
    int *ring; /* the stores, going round the nodes */
};

/* Expands %r, %h and %% in a pmem_path for this process, and makes it absolute. */
int core_path_expand(const char *pattern, char path[PATH_MAX]);

/* The same as if this process had another rank. */
int core_path_expand_as(const char *pattern, int rank, char path[PATH_MAX]);

/* The same for a glob that matches every rank's store on this host. */
int core_path_glob(const char *pattern, char glob[PATH_MAX]);

/* Whether a pmem_path gives each rank a store of its own. */
bool core_path_is_per_rank(const char *pattern);

/*
 * Tells the mount that holds a pmem_path, up to its first %. It is equal in containers that share
 * that directory of their node, and does not change when the store is created.
 */
uint64_t core_path_mount(const char *pattern);

/* Where this process is under a pmem_path. */
struct core_place core_place_of(const char *pattern);

/* The stores of `ranks` ranks, from their places. */
int core_stores_make(const struct core_place *places, int ranks, struct core_stores *stores);

/* Collective: the stores of a communicator, from each rank's own place. */
int core_stores_of_places(MPI_Comm comm, struct core_place here, struct core_stores *stores);

/* The stores of the whole job, had all ranks this `pattern`; if NULL, their environment's. */
int core_stores_of_job(const char *pattern, struct core_stores *stores);

/*
 * Finds the `copies` stores that keep the copies of `store`: the next in the ring, with a node
 * not yet used preferred, then any other node. With too few stores, the error says how to go on.
 */
int core_stores_neighbours(const struct core_stores *stores, int store, int copies,
                           int neighbours[]);

void core_stores_free(struct core_stores *stores);

/* Translates all ranks of `comm` to MPI_COMM_WORLD; one of another job gives MPI_UNDEFINED. */
int core_world_ranks(MPI_Comm comm, int **world);

#endif
