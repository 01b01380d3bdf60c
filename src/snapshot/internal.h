/* What the files behind snapshot.h share. docs/formats/versions.md describes the files they keep.
 */
#ifndef SNAPSHOT_INTERNAL_H
#define SNAPSHOT_INTERNAL_H

#include "backend/vfs.h"
#include "core/base/error.h"
#include "snapshot/directory.h"
#include "snapshot/snapshot.h"
#include "store/media/record.h"

#include <pthread.h>

#define SNAPSHOT_EXTENT_MAX ((size_t)64 << 10) /* the most that one checksum covers */
#define SNAPSHOT_BUFFER_SIZE ((size_t)1 << 20)
#define SNAPSHOT_DELTAS_MAX 256 /* the most deltas that stand on one another */
#define SNAPSHOT_CREATE_NEW (BACKEND_WRITE | BACKEND_CREATE | BACKEND_EXCLUSIVE)

/* ---- The manifest: a head, then a table of extents (manifest.c) ---- */

struct snapshot_head {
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
    struct backend_id id;
    int64_t mtime_ns;
    int64_t ctime_ns;
    uint32_t mode;
    uint32_t owner;
    uint32_t group;
    uint32_t reserved;
};

_Static_assert(sizeof(struct snapshot_head) == 184, "the head is part of the format");

struct snapshot_extent {
    uint64_t offset;   /* in the file */
    uint64_t position; /* in the version's data */
    uint64_t length;
    uint64_t checksum;
};

struct snapshot_extents {
    struct snapshot_extent *items;
    size_t count;
};

/* One rank's share of a version's table. */
struct snapshot_share {
    struct snapshot_extents extents;
    uint64_t from; /* of a full version, the shares' ranges [from, to) tile the file */
    uint64_t to;
};

/* ---- What changed since the last version (changes.c) ---- */

struct snapshot_range {
    uint64_t from;
    uint64_t to;
};

struct snapshot_changes {
    bool any;
    bool unknown;
    uint64_t floor; /* the least size that the file has had, or UINT64_MAX */
    struct snapshot_range *ranges;
    size_t count;
    size_t capacity;
};

#define SNAPSHOT_NO_CHANGES ((struct snapshot_changes){.floor = UINT64_MAX})

/* Adds a range. If there are too many to remember, the changes become unknown. */
void snapshot_changes_add(struct snapshot_changes *changes, uint64_t from, uint64_t to);

/* Sorts the ranges, and joins those that touch. */
void snapshot_changes_merge(struct snapshot_changes *changes);

/* ---- The handle (snapshot.c) ---- */

struct snapshot_series {
    MPI_Comm comm;
    int rank;
    int ranks;
    int64_t every; /* as in struct core_hints */
    int64_t keep;
    bool delta;
    char file[BACKEND_NAME_MAX];
    char directory[BACKEND_NAME_MAX];
    char *buffer; /* SNAPSHOT_BUFFER_SIZE bytes */

    pthread_mutex_t mutex; /* guards `changes` and `fresh` */
    struct snapshot_changes changes;
    bool fresh;       /* something changed since the last sync */
    int64_t saved_at; /* when the last version was made, or the file opened */
    int64_t syncs;    /* those that followed a change, since the last version */

    /* What `changes` is relative to: this version if there is one, or else the file at the open. */
    int64_t current;
    uint64_t current_token;
    struct backend_stat at_open;

    pthread_t reaper; /* frees the space of a version that has gone, if `reaping` */
    bool reaping;

    uint64_t verified_token; /* the last version found sound, with all that it stands on */
    snapshot_progress *progress;
    void *progress_context;
    uint64_t done;
    uint64_t total;
};

/* The name of a file's directory within a pmem_checkpoint_dir. */
void snapshot_name_apart(const char *file, char entry[SNAPSHOT_ENTRY_SIZE]);

/* Collectives over the handle's ranks. `error` is this rank's; the result is everybody's. */
int snapshot_agree(const struct snapshot_series *series, int error);
void snapshot_broadcast(const struct snapshot_series *series, void *data, size_t bytes);
/* Returns the sum of `value` over all ranks, and stores that over lower ranks in *before. */
uint64_t snapshot_sum(const struct snapshot_series *series, uint64_t value, uint64_t *before);

/* Where rank `rank` starts when `count` things are shared out evenly. */
uint64_t snapshot_share_start(const struct snapshot_series *series, uint64_t count, int rank);

void snapshot_start_progress(struct snapshot_series *series, uint64_t total);
/* This rank has done `bytes` more, and takes the others to have done the same. */
void snapshot_advance(struct snapshot_series *series, uint64_t bytes);
void snapshot_end_progress(struct snapshot_series *series);

/* Fails with MPI_ERR_IO and "NAME is damaged: it PROBLEM". */
int snapshot_damaged(const char *name, const char *problem);

/* Collective. Makes a version of the file (save.c). `changes` may be added to. */
int snapshot_save(struct snapshot_series *series, const struct backend_id *id,
                  struct snapshot_changes *changes);

/* ---- The directory of versions (catalog.c) ---- */

enum snapshot_entry_kind {
    SNAPSHOT_MARK,
    SNAPSHOT_MANIFEST,
    SNAPSHOT_FULL,
    SNAPSHOT_DELTA,
    SNAPSHOT_ENTRY_KINDS
};

/* Returns `name`. The open made sure that it fits. */
const char *snapshot_name(const struct snapshot_series *series, int64_t version,
                          enum snapshot_entry_kind kind, char name[BACKEND_NAME_MAX]);
const char *snapshot_data_name(const struct snapshot_series *series,
                               const struct snapshot_head *head, char name[BACKEND_NAME_MAX]);

/* Keeps other writers out until the result is closed. NULL where there are no such locks. */
struct backend_file *snapshot_lock(const struct snapshot_series *series);

/* A number that is being made into a version. */
struct snapshot_claim {
    int64_t version;
    int64_t newest; /* the newest whole version, or 0 */
    struct backend_file *lock;
    struct backend_file *manifest;
};

/* Takes the next number by creating its manifest. snapshot_release must always follow. */
int snapshot_claim(struct snapshot_series *series, struct snapshot_claim *claim);

/* Lists a version whose data and manifest are durable, then drops those beyond `keep`. */
int snapshot_commit(struct snapshot_series *series, const struct snapshot_head *head);

/* Returns once the space of removed versions is free. */
void snapshot_await_reaper(struct snapshot_series *series);

void snapshot_release(const struct snapshot_series *series, struct snapshot_claim *claim,
                      bool committed);

/* ---- Manifests (manifest.c) ---- */

static inline bool snapshot_is_full(const struct snapshot_head *head)
{
    return head->base == head->version;
}

static inline uint64_t snapshot_data_size(const struct snapshot_head *head)
{
    return snapshot_is_full(head) ? head->size : head->stored;
}

/* Reads a head, and checks it against itself and the manifest's length. */
int snapshot_read_head(const struct snapshot_series *series, int64_t version,
                       struct snapshot_head *head);

/* The heads that a version is made of: its own first, and that of a full version last. */
struct snapshot_chain {
    size_t count;
    struct snapshot_head heads[SNAPSHOT_DELTAS_MAX + 1];
};

/* Stops short of a version whose token is `stop`, unless that is 0. */
int snapshot_read_chain(const struct snapshot_series *series, int64_t version, uint64_t stop,
                        struct snapshot_chain *chain);

/* Collective. Reads and checks this rank's share of a table. The caller frees the items. */
int snapshot_read_share(const struct snapshot_series *series, const struct snapshot_head *head,
                        struct snapshot_share *share);

/* Reads and checks a whole table, alone, and keeps none of it. */
int snapshot_check_table(const struct snapshot_series *series, const struct snapshot_head *head);

/* Collective. Writes each rank's extents, and enters the table in `head`. Rank 0 does not flush. */
int snapshot_write_table(const struct snapshot_series *series,
                         const struct snapshot_extents *extents, struct snapshot_head *head);

/* Copies the table of a version of `from` to another manifest. */
int snapshot_copy_table(const struct snapshot_series *from, const struct snapshot_head *head,
                        struct backend_file *manifest);

/* Seals and writes the head, and flushes the manifest. Returns as the backend does. */
int snapshot_write_head(struct backend_file *manifest, struct snapshot_head *head);

/* ---- Moving extents (extents.c). These return as the backend does. ---- */

int snapshot_extents_add(struct snapshot_extents *extents, struct snapshot_extent extent);

enum snapshot_address { SNAPSHOT_BY_OFFSET, SNAPSHOT_BY_POSITION };

/* Told of `count` extents, whose bytes lie one after another at `data`. */
typedef int snapshot_visitor(struct snapshot_extent *extents, size_t count, const char *data,
                             void *context);

/* Reads all the extents from `file` in few requests. Each batch ascends, with no overlap. */
int snapshot_read_extents(struct snapshot_series *series, struct backend_file *file,
                          const struct snapshot_extents *extents, enum snapshot_address address,
                          snapshot_visitor *visit, void *context);

/* Cuts what is not zero in [from, to) into extents whose position is their offset. */
int snapshot_scan(struct snapshot_series *series, struct backend_file *file, uint64_t from,
                  uint64_t to, snapshot_visitor *visit, void *context);

/* The same for the ranges of a full version's share that lie between its extents. */
int snapshot_scan_gaps(struct snapshot_series *series, struct backend_file *file,
                       const struct snapshot_share *share, snapshot_visitor *visit, void *context);

/* A file that batches are written to, and sent on to the medium while the next are read. */
struct snapshot_writer {
    struct backend_file *file;
    enum snapshot_address address;
    struct snapshot_range unsent;
};

int snapshot_write_extents(struct snapshot_writer *writer, const struct snapshot_extent *extents,
                           size_t count, const char *data);

/* Covers the offset too, so that right bytes in a wrong place are wrong. */
uint64_t snapshot_checksum(const struct snapshot_extent *extent, const char *data);

#endif
