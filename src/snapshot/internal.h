/* What the history*.c files share. docs/formats/history.md describes the files they keep. */
#ifndef CACHE_HISTORY_INTERNAL_H
#define CACHE_HISTORY_INTERNAL_H

#include "core/error.h"
#include "mpiio-cache/disk.h"
#include "mpiio-cache/history.h"
#include "store/record.h"

#include <pthread.h>

#define HISTORY_EXTENT_MAX ((size_t)64 << 10) /* the most that one checksum covers */
#define HISTORY_BUFFER_SIZE ((size_t)1 << 20)
#define HISTORY_DELTAS_MAX 256 /* the most deltas that stand on one another */
#define HISTORY_CREATE_NEW (CACHE_DISK_WRITE | CACHE_DISK_CREATE | CACHE_DISK_EXCLUSIVE)

/* ---- The manifest: a head, then a table of extents (history_manifest.c) ---- */

struct history_head {
    struct store_record record;
    int64_t version;
    int64_t time_ns;
    uint64_t size;  /* of the file */
    uint64_t token; /* tells this version from any other that has had its number */

    /* A delta is read by applying deltas `first` to `version` to the full version `base`. */
    int64_t base; /* `version` if this one is full */
    int64_t first;
    uint64_t parent_token; /* of the version that this one is applied to */
    uint64_t floor;        /* that version's bytes from here on are dropped */
    uint64_t chain_bytes;  /* `stored`, summed over those deltas */

    uint64_t extents;
    uint64_t table_checksum;
    uint64_t stored; /* the extents' lengths, summed */
    int64_t data_mtime_ns;

    /* The file when the version was made. */
    struct cache_disk_id id;
    int64_t mtime_ns;
    int64_t ctime_ns;
    uint32_t mode;
    uint32_t owner;
    uint32_t group;
    uint32_t reserved;
};

_Static_assert(sizeof(struct history_head) == 184, "the head is part of the format");

struct history_extent {
    uint64_t offset;   /* in the file */
    uint64_t position; /* in the version's data */
    uint64_t length;
    uint64_t checksum;
};

struct history_extents {
    struct history_extent *items;
    size_t count;
};

/* One rank's part of a version's table. */
struct history_share {
    struct history_extents extents;
    uint64_t from; /* of a full version, the shares' ranges [from, to) tile the file */
    uint64_t to;
};

/* ---- What changed since the last version (history_changes.c) ---- */

struct history_range {
    uint64_t from;
    uint64_t to;
};

struct history_changes {
    bool any;
    bool unknown;
    uint64_t floor; /* the least size that the file has had, or UINT64_MAX */
    struct history_range *ranges;
    size_t count;
    size_t capacity;
};

#define HISTORY_NO_CHANGES ((struct history_changes){.floor = UINT64_MAX})

/* Adds a range. If there are too many to remember, the changes become unknown. */
void cache_history_changes_add(struct history_changes *changes, uint64_t from, uint64_t to);

/* Sorts the ranges, and joins those that touch. */
void cache_history_changes_merge(struct history_changes *changes);

/* ---- The handle (history.c) ---- */

struct cache_history {
    MPI_Comm comm;
    int rank;
    int ranks;
    int64_t every;
    int64_t keep;
    bool delta;
    char file[CACHE_DISK_NAME_MAX];
    char directory[CACHE_DISK_NAME_MAX];
    char *buffer; /* HISTORY_BUFFER_SIZE bytes */

    pthread_mutex_t mutex; /* guards `changes` and `fresh` */
    struct history_changes changes;
    bool fresh;    /* something changed since the last sync */
    int64_t syncs; /* those that followed a change, since the last version */

    /* What `changes` is relative to: this version if there is one, or else the file at the open. */
    int64_t current;
    uint64_t current_token;
    struct cache_disk_stat at_open;

    pthread_t reaper; /* frees the space of a version that has gone, if `reaping` */
    bool reaping;

    uint64_t verified_token; /* the last version found sound, with all that it stands on */
    cache_history_progress *progress;
    void *progress_context;
    uint64_t done;
    uint64_t total;
};

/* Collectives over the handle's ranks. `error` is this rank's; the result is everybody's. */
int cache_history_agree(const struct cache_history *history, int error);
void cache_history_broadcast(const struct cache_history *history, void *data, size_t bytes);
/* Returns the sum of `value` over all ranks, and stores that over lower ranks in *before. */
uint64_t cache_history_sum(const struct cache_history *history, uint64_t value, uint64_t *before);

/* Where rank `rank` starts when `count` things are shared out evenly. */
uint64_t cache_history_share_start(const struct cache_history *history, uint64_t count, int rank);

void cache_history_start_progress(struct cache_history *history, uint64_t total);
/* This rank has done `bytes` more, and takes the others to have done the same. */
void cache_history_advance(struct cache_history *history, uint64_t bytes);
void cache_history_end_progress(struct cache_history *history);

/* Fails with MPI_ERR_IO and "NAME is damaged: it PROBLEM". */
int cache_history_damaged(const char *name, const char *problem);

/* Collective. Makes a version of the file (history_save.c). `changes` may be added to. */
int cache_history_save(struct cache_history *history, struct history_changes *changes);

/* ---- The directory of versions (history_directory.c) ---- */

enum history_part { HISTORY_MARK, HISTORY_MANIFEST, HISTORY_FULL, HISTORY_DELTA, HISTORY_PARTS };

/* Returns `name`. The open made sure that it fits. */
const char *cache_history_name(const struct cache_history *history, int64_t version,
                               enum history_part part, char name[CACHE_DISK_NAME_MAX]);
const char *cache_history_data_name(const struct cache_history *history,
                                    const struct history_head *head,
                                    char name[CACHE_DISK_NAME_MAX]);

/* Keeps other writers out until the result is closed. NULL where there are no such locks. */
struct cache_disk *cache_history_lock(const struct cache_history *history);

/* A number that is being made into a version. */
struct history_claim {
    int64_t version;
    int64_t newest; /* the newest whole version, or 0 */
    struct cache_disk *lock;
    struct cache_disk *manifest;
};

/* Takes the next number by creating its manifest. cache_history_release must always follow. */
int cache_history_claim(struct cache_history *history, struct history_claim *claim);

/* Lists a version whose data and manifest are durable, then drops those beyond `keep`. */
int cache_history_commit(struct cache_history *history, const struct history_head *head);

/* Returns once the space of removed versions is free. */
void cache_history_await_reaper(struct cache_history *history);

void cache_history_release(const struct cache_history *history, struct history_claim *claim,
                           bool committed);

/* ---- Manifests (history_manifest.c) ---- */

static inline bool history_is_full(const struct history_head *head)
{
    return head->base == head->version;
}

static inline uint64_t history_data_size(const struct history_head *head)
{
    return history_is_full(head) ? head->size : head->stored;
}

/* Reads a head, and checks it against itself and the manifest's length. */
int cache_history_read_head(const struct cache_history *history, int64_t version,
                            struct history_head *head);

/* The heads that a version is made of: its own first, and that of a full version last. */
struct history_chain {
    size_t count;
    struct history_head heads[HISTORY_DELTAS_MAX + 1];
};

/* Stops short of a version whose token is `stop`, unless that is 0. */
int cache_history_read_chain(const struct cache_history *history, int64_t version, uint64_t stop,
                             struct history_chain *chain);

/* Collective. Reads and checks this rank's part of a table. The caller frees the items. */
int cache_history_read_share(const struct cache_history *history, const struct history_head *head,
                             struct history_share *share);

/* Reads and checks a whole table, alone, and keeps none of it. */
int cache_history_check_table(const struct cache_history *history, const struct history_head *head);

/* Collective. Writes each rank's extents, and enters the table in `head`. Rank 0 does not flush. */
int cache_history_write_table(const struct cache_history *history,
                              const struct history_extents *extents, struct history_head *head);

/* Seals and writes the head, and flushes the manifest. Returns as the disk layer does. */
int cache_history_write_head(struct cache_disk *manifest, struct history_head *head);

/* ---- Moving extents (history_extents.c). These return as the disk layer does. ---- */

int cache_history_extents_add(struct history_extents *extents, struct history_extent extent);

enum history_address { HISTORY_BY_OFFSET, HISTORY_BY_POSITION };

/* Told of `count` extents, whose bytes lie one after another at `data`. */
typedef int history_visitor(struct history_extent *extents, size_t count, const char *data,
                            void *context);

/* Reads all the extents from `disk` in few requests. Each batch ascends, with no overlap. */
int cache_history_read_extents(struct cache_history *history, struct cache_disk *disk,
                               const struct history_extents *extents, enum history_address address,
                               history_visitor *visit, void *context);

/* Cuts what is not zero in [from, to) into extents whose position is their offset. */
int cache_history_scan(struct cache_history *history, struct cache_disk *disk, uint64_t from,
                       uint64_t to, history_visitor *visit, void *context);

/* The same for the parts of a full version's share that lie between its extents. */
int cache_history_scan_gaps(struct cache_history *history, struct cache_disk *disk,
                            const struct history_share *share, history_visitor *visit,
                            void *context);

/* A file that batches are written to, and sent on to the medium while the next are read. */
struct history_writer {
    struct cache_disk *disk;
    enum history_address address;
    struct history_range unsent;
};

int cache_history_write_extents(struct history_writer *writer, const struct history_extent *extents,
                                size_t count, const char *data);

/* Covers the offset too, so that right bytes in a wrong place are wrong. */
uint64_t cache_history_checksum(const struct history_extent *extent, const char *data);

#endif
