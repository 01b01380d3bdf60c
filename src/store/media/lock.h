/*
 * Locks on a store's files, which tell a live user from a dead one: the kernel frees a lock when
 * its process ends, and a forked child does not keep it. Two locks exclude each other even within
 * one process.
 */
#ifndef STORE_MEDIA_LOCK_H
#define STORE_MEDIA_LOCK_H

#include "store/media/store.h"

struct store_lock;

enum store_lock_flags {
    STORE_LOCK_EXCLUSIVE = 0,
    STORE_LOCK_SHARED = 1,
    STORE_LOCK_CREATE = 2, /* an empty file, if there is none */
    STORE_LOCK_WAIT = 4,   /* for as long as it takes */
    STORE_LOCK_RETRY = 8,  /* for two seconds: a killed job's ranks can outlive its launcher */
};

/* Locks the file that now has this name. A lock that stays held elsewhere is MPI_ERR_FILE_IN_USE.
 */
int store_lock_take(const struct store *store, const char *name, int flags,
                    struct store_lock **lock);

/* Makes a lock shared, or exclusive if nobody else has one, with no gap. Returns whether it did. */
bool store_lock_change(struct store_lock *lock, enum store_lock_flags kind);

/* NULL is accepted. To remove the file, do so before this. */
void store_lock_release(struct store_lock *lock);

/* Whether anyone has a lock on the file. It takes none. */
bool store_lock_is_held(const struct store *store, const char *name);

#endif
