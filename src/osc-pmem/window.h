/* A persistent window: an ordinary MPI window whose memory is the tracked objects of a set.
 *
 * No RMA call is intercepted. The tracker finds what has changed, whoever changed it. */
#ifndef OSC_WINDOW_H
#define OSC_WINDOW_H

#include "snapshot/set/set.h"

#include <pthread.h>

/* Memory in the window. Its position among the window's regions is its key in the set. */
struct osc_region {
    const void *base;
    struct store_object *object; /* NULL if the position is free */
};

struct osc_window {
    MPI_Win win;
    int flavor;
    uint64_t id; /* the same on all its ranks */
    int rank;
    int *world; /* its ranks in MPI_COMM_WORLD */
    void *allocated;
    size_t size;

    pthread_mutex_t mutex; /* of what follows: other ranks may ask for a persist at any time */
    struct snapshot_set *kept;
    struct store_set *set; /* that of `kept` */
    struct osc_region *regions;
    size_t region_count;
};

/* The persistent window with this handle, or with this id; otherwise NULL. */
struct osc_window *osc_window_find(MPI_Win win);
struct osc_window *osc_window_with_id(uint64_t id);

/* Enters a window under its handle and its id, and takes it out. */
int osc_window_register(struct osc_window *window);
void osc_window_unregister(const struct osc_window *window);

/* Adds memory to the window's set, and restores it if the set holds its position. */
int osc_window_add_region(struct osc_window *window, void *base, size_t size);

/* The set of a persistent window. */
struct store_set *osc_window_set(MPI_Win win);

/* Makes a version. Returns an MPI error class. */
int osc_window_persist(struct osc_window *window, enum store_commit_scope scope);

#endif
