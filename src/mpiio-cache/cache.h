/*
 * The cache's engine: a file as bytes, spread over stores and kept through crashes.
 * docs/cache.md explains it. Views, pointers and the rest of MPI-IO are built on this.
 *
 * Functions return 0 or an MPI error class (core/base/error.h). Collective ones fail on all ranks
 * or on none. Any thread may call any of them, within MPI's rules for collective calls.
 */
#ifndef CACHE_CACHE_H
#define CACHE_CACHE_H

#include "backend/vfs.h"
#include "core/hints/hints.h"
#include "core/rpc/context.h"
#include "mpiio-cache/format/extent.h"
#include "report/tally.h"

/* One rank's share in one open of a file. */
struct cache;

/* A single run up to this long, written by itself, is whole or absent after a crash. */
#define CACHE_ATOMIC_MAX ((int64_t)1 << 20)

/* ---- The job ---- */

/* Before MPI is initialised, and after it is finalised. */
void cache_start(void);
void cache_stop(void);

/* Collective, in MPI_Init: recovers what dead jobs of this directory left, where that is plain. */
void cache_recover_at_start(void);

/* Collective, once all files are closed: waits for their drains, and fails if one does. */
int cache_finish(void);

/* ---- Opening ---- */

/* An open on its way. The caller sets the first six, and keeps `context` until cache_close. */
struct cache_opening {
    MPI_Comm comm;
    struct core_context *context;
    const char *name;
    int amode;
    struct core_hints *hints;
    struct report_tally *tally; /* NULL without a report */

    char file[BACKEND_NAME_MAX]; /* the canonical name; "" if there is none */
    uint64_t id;                 /* for a new cache */
    bool recovered;              /* rank 0 has changed the file */
    bool unmarkable;             /* rank 0 cannot write to its directory */
    bool creating; /* rank 0 has made a marker that says so, which it holds by this: */
    struct backend_file *creating_lock;
};

/*
 * Collective, before the MPI underneath opens the file, and also with pmem_cache=disable: recovers
 * what a dead job left of it, or sets that aside, and rolls it back to hints->version.
 */
int cache_prepare(struct cache_opening *opening);

/* Whether this rank or its store holds the file for a live open of this job. It changes nothing. */
bool cache_is_live(const char *name, const struct core_hints *hints);

/*
 * Collective: starts to cache the file, which exists by now. Sets the hints to what is in effect.
 *
 * Where the cache cannot serve the file and the user did not insist (a default store that cannot
 * be used, several stores but no manager, a device), this warns once, sets hints->cache to false
 * and succeeds with *cache NULL.
 */
int cache_open(struct cache_opening *opening, struct cache **cache);

/* After cache_prepare, whatever has come of the open. */
void cache_opening_end(struct cache_opening *opening);

/* ---- An open file ---- */

/*
 * Collective: completes the real file, or has that done in the background, and frees `cache`
 * whatever the result. What cannot be drained stays in the stores.
 */
int cache_close(struct cache *cache);

/* Collective: the same with a flush, and it forgets what others may have changed. */
int cache_sync(struct cache *cache);

/* Collective. With `only_grow`, as MPI_File_preallocate. */
int cache_resize(struct cache *cache, int64_t size, bool only_grow);

int cache_get_size(struct cache *cache, int64_t *size);

/*
 * Moves the extents' bytes, in order, from or to one packed buffer of any size. The extents of a
 * read may overlap. A read stops at the first byte beyond the file's end, gives the number of bytes
 * before it in *got, and leaves the rest of the buffer as it was.
 */
int cache_write(struct cache *cache, const struct cache_extent *extents, size_t count,
                const void *data);
int cache_read(struct cache *cache, const struct cache_extent *extents, size_t count, void *data,
               int64_t *got);

/* The open's counter, which starts at 0: adds to it, giving its value before, or sets it. */
int cache_counter_add(struct cache *cache, int64_t amount, int64_t *before);
int cache_counter_set(struct cache *cache, int64_t value);

/* A lock among all ranks and threads that share the file's cache, for atomic mode. */
int cache_lock(struct cache *cache);
int cache_unlock(struct cache *cache);

/*
 * Not collective: drains everything and, until the file's last handle is closed, sends each access
 * straight to the real file. Access through the MPI underneath is then coherent with it.
 */
int cache_bypass(struct cache *cache);

/* Whether that has happened, through this handle or because two caches of the file met. */
bool cache_is_bypassed(const struct cache *cache);

/* Sets this rank's counters in `info`, as keys that start with "mpipmem_". */
void cache_report(const struct cache *cache, MPI_Info info);

/* ---- Names. These are not collective. ---- */

/*
 * Drops what dead jobs left of a file that the program has deleted. If `deleted` tells which file
 * that was, the data of others that once had the name is set aside.
 */
int cache_forget(const char *name, const struct backend_stat *deleted,
                 const struct core_hints *hints);

/* Whether those below have anything to do. It costs next to nothing. */
bool cache_watches_names(void);

/*
 * Before the program deletes or replaces a file: keeps it until what is being drained in the
 * background is in the file system, or else waits for that. If it fails, the file must stay.
 */
int cache_before_removal(const char *name);

/* Before it renames one: does that for `to`, and lets the file's markers be found from there. */
int cache_before_rename(const char *from, const char *to);

/* After it has renamed a file or a directory: gives the new names the versions of the old. */
void cache_after_rename(const char *from, const char *to);

#endif
