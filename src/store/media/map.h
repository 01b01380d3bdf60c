/*
 * A mapped file in a store, and the only way in which data becomes durable.
 *
 * Bytes are durable once the thread that flushed them has passed a fence. Until then any of their
 * cache lines may or may not have reached the medium. Only an aligned 8-byte store is atomic.
 */
#ifndef STORE_MEDIA_MAP_H
#define STORE_MEDIA_MAP_H

#include "store/media/store.h"

#include <stddef.h>

enum { STORE_LINE = 64, STORE_PAGE = 4096 };

struct store_map {
    char *base;
    size_t size;   /* of the mapping, which may reach beyond the file's end */
    size_t offset; /* of the mapping in the file */
    bool is_view;  /* its descriptor and its path belong to another map */
    int fd;
    enum core_flush flush;
    bool on_dax;
    char *path;                  /* for messages */
    struct store_shadow *shadow; /* in the power-loss mode */
};

/*
 * Creates the file `name`, which must not exist, and maps `size` bytes of it. The file starts
 * empty: store_map_allocate makes bytes usable. Its name is durable on return.
 */
int store_map_create(const struct store *store, const char *name, size_t size,
                     struct store_map *map);

/* Maps an existing file: `size` bytes of it, or its whole length if that is 0. */
int store_map_open(const struct store *store, const char *name, size_t size, struct store_map *map);

/*
 * Maps `bytes` more of an open map's file, from a multiple of the page size, and takes no
 * descriptor. Close the view before `file`. Offsets that are given with a view count from its
 * base, and a fence on any map or view waits for the thread's flushes to all that share its `file`.
 */
int store_map_view(const struct store_map *file, size_t offset, size_t bytes,
                   struct store_map *view);

/* Maps `size` bytes instead. The base may move. Not with flushes that await a fence. */
int store_map_resize(struct store_map *map, size_t size);

/* The file's length now. Touching the mapping beyond it is SIGBUS. */
int64_t store_map_length(const struct store_map *map);

/*
 * Gives a range its space, and lengthens the file to cover it, both durably. New bytes are zero.
 * Touching a hole in a full file system is SIGBUS, so this comes before any first access.
 */
int store_map_allocate(const struct store_map *map, size_t offset, size_t bytes);

/* Gives a range's space back. It reads as zeros, and must be allocated before it is touched. */
void store_map_deallocate(const struct store_map *map, size_t offset, size_t bytes);

/* Whether the file has not been deleted. */
bool store_map_is_named(const struct store_map *map);

/* Maps the pages of an allocated range ahead of use, which is cheaper than faults. A hint. */
void store_map_populate(const struct store_map *map, size_t offset, size_t bytes);

/* The same for a whole file that has been written, at a third of the cost. A hint. */
void store_map_prefetch(const struct store_map *map);

/*
 * For a file on a disk: starts to read it into the page cache in single pages. A store makes its
 * whole folio dirty, so with large ones a few scattered changes write most of the file. A hint.
 */
void store_map_use_small_pages(const struct store_map *map);

/*
 * Allocates a range and fills it, by a system call, and flushes nothing. On tmpfs that takes half
 * as long as allocating, populating and copying, since no page is zeroed or mapped.
 */
int store_map_write(const struct store_map *map, size_t offset, const void *from, size_t bytes);

/* Accepts a zeroed map, and leaves one. No later fence completes the flushes that await one. */
void store_map_close(struct store_map *map);

/* Starts the range on its way to the medium. */
void store_flush(const struct store_map *map, const void *at, size_t bytes);

/* memcpy and memset with a flush; large ones bypass the CPU's caches. */
void store_copy(const struct store_map *map, void *to, const void *from, size_t bytes);
void store_fill(const struct store_map *map, void *to, int value, size_t bytes);

/* store_copy of whole, aligned lines that nobody will read soon: it always bypasses the caches. */
void store_stream(const struct store_map *map, void *to, const void *from, size_t bytes);

/* A persist point: waits for this thread's flushes to `map`. It fails only where msync does. */
int store_fence(const struct store_map *map);

static inline int store_persist(const struct store_map *map, const void *at, size_t bytes)
{
    store_flush(map, at, bytes);
    return store_fence(map);
}

/* A persist point that is no fence: call it before any other step that changes what is durable. */
void store_persist_point(void);

#endif
