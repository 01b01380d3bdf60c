/* Inside the tracker: the kernel mechanisms that watch pages for writes. */
#ifndef STORE_TRACK_WATCH_H
#define STORE_TRACK_WATCH_H

#include "store/media/bits.h"
#include "store/media/huge_pages.h"

/* The constants of ACCK (Shi et al., NPC 2016). */
enum {
    STORE_CHUNKS = 64,        /* a buffer is cut into at least this many chunks */
    STORE_PROBE_SHARE = 10,   /* one page in ten stands for its chunk */
    STORE_PROBE_PERCENT = 80, /* which is predicted hot if this many of them are written */
    STORE_MAX_PACE = 8        /* chunks are released 1, 2, 4, then 8 at a time */
};

/* The whole pages of one buffer. */
struct store_watch {
    char *start;
    size_t page_bytes, pages, chunk_pages;
    uint64_t faults; /* first writes caught so far; up to date after a harvest */
    void *mechanism; /* the watcher's own data */
};

/* A mechanism. After any failure the tracker detaches it and compares instead. */
struct store_watcher {
    bool (*attach)(struct store_watch *watch);
    /* Leaves every page writable. */
    void (*detach)(struct store_watch *watch);
    /* Starts or stops watching the pages [first, end). */
    bool (*protect)(struct store_watch *watch, size_t first, size_t end, bool on);
    /* Adds the written pages among the watched [first, end) to `written`, and watches them again.
     */
    bool (*harvest)(struct store_watch *watch, size_t first, size_t end, uint64_t *written);
};

extern const struct store_watcher store_uffd_watcher, store_mprotect_watcher;

/* Whether userfaultfd tracking passed its test, which runs once. */
bool store_uffd_works(void);

/* Whether a device or another process can hold this process's pages and write them without a
 * fault. Ask after protecting pages: a later pin is itself a write fault. */
bool store_memory_may_be_pinned(void);

#endif
