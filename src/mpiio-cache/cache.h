/*
 * The cache's engine: a file as bytes, spread over stores and kept through crashes.
 * docs/architecture.md explains it. Views, pointers and the rest of MPI-IO are built on this.
 *
 * Functions return 0 or an MPI error class (core/error.h). Collective ones fail on all ranks or on
 * none. Any thread may call any of them, within MPI's rules for collective calls.
 */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include "core/hints.h"

#include <stddef.h>

/* One rank's share in one open of a file. */
struct cache;

/* `count` pieces of `length` bytes. Both are positive; with several pieces, stride >= length. */
struct cache_run {
    int64_t offset, length, stride, count;
};

/* A single piece up to this long, written by itself, is whole or absent after a crash. */
#define CACHE_ATOMIC_MAX ((int64_t)1 << 20)

/* Call these on every rank: before MPI is initialised, and after it is finalised. */
void cache_start(void);
void cache_stop(void);

/*
 * Collective, before the MPI underneath opens the file, and also with pmem_cache=disable: recovers
 * what a dead job left of it, or sets that aside, and rolls it back to hints->version.
 */
int cache_prepare(MPI_Comm comm, const char *name, int amode, struct core_hints *hints);

/* Whether this rank or its store holds the file for a live open of this job. It changes nothing. */
bool cache_is_live(const char *name, const struct core_hints *hints);

/*
 * Collective: starts to cache the file, which exists by now. `comm` is an intracommunicator that
 * the caller keeps for the engine until cache_close. Sets `hints` to what is in effect.
 *
 * Where the cache cannot serve the file and the user did not insist (a default store that cannot
 * be used, several stores but no manager, a device), this warns once, sets hints->cache to false
 * and succeeds with *cache NULL.
 */
int cache_open(MPI_Comm comm, const char *name, int amode, struct core_hints *hints,
               struct cache **cache);

/*
 * Collective: completes the real file, and frees `cache` whatever the result. What cannot be
 * written back stays in the stores, for the next open or `mpipmem recover`.
 */
int cache_close(struct cache *cache);

/* Collective: completes and flushes the real file, and forgets what others may have changed. */
int cache_sync(struct cache *cache);

/* Collective. With `only_grow`, as MPI_File_preallocate. */
int cache_resize(struct cache *cache, int64_t size, bool only_grow);

int cache_get_size(struct cache *cache, int64_t *size);

/*
 * Moves the runs' bytes, in order, from or to one packed buffer of any size. The runs of a read may
 * overlap. A read stops at the first byte beyond the file's end, gives the number of bytes before
 * it in *got, and leaves the rest of the buffer as it was.
 */
int cache_write(struct cache *cache, const struct cache_run *runs, size_t count, const void *data);
int cache_read(struct cache *cache, const struct cache_run *runs, size_t count, void *data,
               int64_t *got);

/* The open's counter, which starts at 0: adds to it, giving its value before, or sets it. */
int cache_counter_add(struct cache *cache, int64_t amount, int64_t *before);
int cache_counter_set(struct cache *cache, int64_t value);

/* A lock among all ranks and threads that share the file's cache, for atomic mode. */
int cache_lock(struct cache *cache);
int cache_unlock(struct cache *cache);

/*
 * Not collective: writes everything back and, until the file's last handle is closed, sends each
 * access straight to the real file. Access through the MPI underneath is then coherent with it.
 */
int cache_bypass(struct cache *cache);

/* Whether that has happened, through this handle or because two caches of the file met. */
bool cache_is_bypassed(const struct cache *cache);

/* Sets this rank's counters in `info`, as keys that start with "mpipmem_". */
void cache_report(const struct cache *cache, MPI_Info info);

/* Not collective: drops what dead jobs left of a file that the program has deleted. */
int cache_forget(const char *name, const struct core_hints *hints);

#endif
