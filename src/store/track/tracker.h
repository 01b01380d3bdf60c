/* The dirty tracker: which bytes of a buffer differ from its last version?
 *
 * It never reports too little. Pages are watched by the kernel while that pays and is safe;
 * every other page is compared with the last version. */
#ifndef STORE_TRACK_TRACKER_H
#define STORE_TRACK_TRACKER_H

#include "core/hints/hints.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* CORE_TRACK_AUTO watches by userfaultfd where that works and no device can write unseen, and
 * compares elsewhere. Under CORE_TRACK_MPROTECT, system calls and MPI must not write the buffer. */
struct store_track_options {
    enum core_track method;
    bool huge_pages;     /* merge chunks that stay hot into huge pages */
    bool foreign_stores; /* other processes store into the buffer unannounced: always compare */
    bool starts_open;    /* the first collection will report everything: watch nothing till then */
};

struct store_track_counters {
    uint64_t faulted;  /* pages whose first write was caught */
    uint64_t compared; /* pages compared with the last version */
    uint64_t reported; /* pages reported as changed */
    uint64_t merged;   /* huge pages made of hot chunks */
};

struct store_tracker;

/* Receives one changed range, as an offset from the start of the buffer. */
typedef void store_track_visitor(void *context, size_t offset, size_t bytes);

/* Starts to track `bytes` (maybe 0) at `base`: any writable memory, at any alignment, which stays
 * mapped until the tracker is closed. Open it after restoring the buffer: changes count from now.
 * A buffer that cannot be watched (it is tiny, or another tracker has it) is compared instead.
 * Fails without memory, or if CORE_TRACK_UFFD was asked of a kernel that fails the test. */
int store_tracker_open(void *base, size_t bytes, const struct store_track_options *options,
                       struct store_tracker **tracker);

/* Leaves the buffer as ordinary memory. Accepts NULL. */
void store_tracker_close(struct store_tracker *tracker);

/* Announces a finished write that this process's page tables did not see, such as RMA by a NIC or
 * through a peer's mapping. The range is clipped to the buffer. Safe from any thread at any time.
 */
void store_tracker_mark(struct store_tracker *tracker, size_t offset, size_t bytes);

/* Reports, in ascending order, ranges that cover every change since the previous collection, and
 * starts a new interval. Copy the ranges in the visitor or after the call. One caller at a time.
 *
 * `last` is the buffer's last version: the one before it plus the ranges reported then. With NULL,
 * everything is reported. If a commit fails, keep its ranges for the next one.
 *
 * Other threads may write meanwhile; what this collection misses, the next reports. In that case,
 * bring an older slot up to date from `last` and read only the reported ranges from the buffer:
 * a write that slipped into `last` unreported would compare as no change. */
void store_tracker_collect(struct store_tracker *tracker, const void *last,
                           store_track_visitor *visit, void *context);

/* The method in effect, never CORE_TRACK_AUTO. */
enum core_track store_tracker_method(const struct store_tracker *tracker);

/* Totals since the tracker was opened. */
struct store_track_counters store_tracker_counters(const struct store_tracker *tracker);

/* Zeroed, resident, private memory that is cheap to track: with `huge_pages`, a collection skips
 * 2 MiB of unwritten memory in one step. Returns NULL if there is none; 0 bytes is allowed. */
void *store_tracker_alloc(size_t bytes, bool huge_pages);

/* Its two steps. Memory that is watched before its first touch gets no huge pages. */
void *store_tracker_reserve(size_t bytes, bool huge_pages);
void store_tracker_touch(void *memory, size_t bytes);

/* Frees it, given the same size. Close its tracker first. Accepts NULL. */
void store_tracker_free(void *memory, size_t bytes);

#endif
