/* Sets: buffers that are committed together as a numbered version.
 *
 * Windows, states and the solver all keep their data here. A set has a name and a communicator,
 * and each rank holds its own shard of it: objects, added by key. A commit never writes where a
 * kept version lies, so one whole version always exists. docs/formats/sets.md has the format.
 *
 * Functions that can fail return an MPI error class (core/base/error.h). Collective ones
 * fail on all ranks or on none. On a communicator of one rank nothing talks to another process or
 * needs the manager thread. A set has one caller at a time, on any thread. */
#ifndef STORE_SET_SET_H
#define STORE_SET_SET_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/hints/hints.h"
#include "report/tally.h"
#include "store/track/tracker.h"

/* What `mpipmem ls` calls a set. Sets of different kinds may share a name. */
enum store_set_kind { STORE_SET_WINDOW = 1, STORE_SET_STATE, STORE_SET_SOLVER, STORE_SET_IMAGE };

struct store_set_options {
    enum store_set_kind kind;
    const char *name; /* 1 to 255 bytes, without a slash */
    /* pmem_path, _flush, _namespace, _keep, _version, _failsafe and _copies apply. */
    const struct core_hints *hints;
    uint64_t declared; /* the size that listings show until there is a version */
    bool empty;        /* this rank will add no bytes, so the loss of its store loses nothing */
    bool existing;     /* fail with MPI_ERR_NO_SUCH_FILE rather than make a new set */
    bool append;       /* after a rollback, keep the later versions and number on from the newest */
    bool has_snapshots; /* the caller sees to level 3 */
    int64_t after;      /* a stamp that this open's must exceed, whatever the clocks say */
};

enum store_object_kind {
    STORE_OBJECT_COPIED,  /* the caller's memory, copied whole by each commit */
    STORE_OBJECT_TRACKED, /* the caller's memory; a commit copies what changed */
    STORE_OBJECT_PAIR, /* in the store: the caller writes the next version, a commit flushes it */
    STORE_OBJECT_FIXED /* in the store, in one place for all versions. The caller flushes it,
                        * and keeps it consistent; no earlier contents are kept. */
};

/* A key that starts with this need not be added again, and is never called unclaimed. */
#define STORE_KEY_CARRIED "\001"

struct store_object_options {
    enum store_object_kind kind;
    const char *key; /* any text */
    size_t bytes;    /* may be 0 */
    void *memory;    /* COPIED and TRACKED: stays valid until the object is removed */
    struct store_track_options track; /* TRACKED */
    bool untouched;                   /* TRACKED: `memory` is fresh from store_tracker_reserve */
};

struct store_set;
struct store_object;

/* ---- Opening and closing ---- */

/* Collective. Locks the name, fetches each rank's shard from whichever store has it, checks
 * it, and agrees on the version that pmem_version asks for; a new set is at version 0. Versions
 * after that one stay until the next commit. Fails, harming no version, if the name is in use, the
 * rank count differs, or a shard is missing or damaged. The set works on a duplicate of `comm`. */
int store_set_open(MPI_Comm comm, const struct store_set_options *options, struct store_set **set);

/* Frees the set and its objects, and keeps its versions. It waits for no other rank; with ring
 * copies, call it only once no rank is still committing (any collective call ensures that). */
void store_set_close(struct store_set *set);

/* Collective. Deletes the set from every store, all or nothing, and closes it. */
int store_set_drop(struct store_set *set);

/* Collective. Closes a set that its caller could not start to use, and deletes it if it is new.
 * Returns `error`, with its message intact. */
int store_set_abandon(struct store_set *set, int error);

/* Local, for when other ranks may be dead: deletes this rank's shard, and makes later commits fail.
 * The set must still be closed. */
int store_set_discard(struct store_set *set);

/* Collective. Deletes a set that is not open, or if `version` is not negative only that version of
 * it, from the stores of `comm`. If none of them has it, the error is MPI_ERR_NO_SUCH_FILE. */
int store_set_delete(MPI_Comm comm, const struct store_set_options *options, int64_t version);

/* The set's own communicator (errors return), for the caller's collective agreements. */
MPI_Comm store_set_comm(const struct store_set *set);

/* The version that was opened, or last committed. */
int64_t store_set_version(const struct store_set *set);

/* The highest version that this rank keeps; above store_set_version after a rollback. */
int64_t store_set_newest(const struct store_set *set);

/* The bytes that this rank's shard takes in its store. */
uint64_t store_set_footprint(const struct store_set *set);

/* The hints in effect, with pmem_flush resolved. */
const struct core_hints *store_set_hints(const struct store_set *set);

/* From now on, counts the set's commits, bytes and room in `tally`, unless that is NULL. */
void store_set_start_tally(struct store_set *set, struct report_tally *tally);

/* How the hints ask for memory to be tracked. */
struct store_track_options store_set_tracking(const struct store_set *set);

/* ---- Objects: local calls, at any time but between a freeze and its commit ---- */

/* Adds an object and reserves its room. If the current version holds the key, the object is
 * restored; otherwise the caller's memory is left as it is, and memory in the store is zeroed.
 * Fails if the key was added already, was committed with another size (MPI_ERR_SIZE), or the
 * store is full.
 * Keys that are not added again pass into later versions unchanged. */
int store_set_add(struct store_set *set, const struct store_object_options *options,
                  struct store_object **object);

/* Frees the object and leaves its key out of later versions. */
void store_set_remove(struct store_set *set, struct store_object *object);

/* Undoes store_set_add, as when it failed on another rank. A restored key stays in the set. */
void store_set_release(struct store_set *set, struct store_object *object);

/* A key of the current version that has not been added (its first 63 bytes), or NULL. */
const char *store_set_unclaimed(const struct store_set *set);

/* Whether store_set_add found the object in the current version. */
bool store_object_restored(const struct store_object *object);

/* With `log` a pair lies in memory, and a commit copies it to the store. */

/* PAIR: the last frozen version, and where to write the next. Both change with each freeze and each
 * commit that succeeds. FIXED: store_object_last is its one place. Both are page-aligned. */
void *store_object_last(const struct store_object *object);
void *store_object_next(const struct store_object *object);

/* PAIR: the next commit takes the last version again, and moves neither pointer. It flushes
 * nothing, so pass any range that has changed there to store_object_flush. */
void store_object_hold(struct store_object *object);

/* Starts to flush a range of store_object_last. This thread's next commit or store_set_fence
 * completes it. The object outlives the job once a commit has followed its addition. */
void store_object_flush(struct store_object *object, size_t offset, size_t bytes);

/* Returns once this thread's store_object_flush calls are durable. */
int store_set_fence(struct store_set *set);

/* TRACKED: its tracker, for counters and marks. */
struct store_tracker *store_object_tracker(const struct store_object *object);

/* ---- Commits ---- */

enum store_commit_scope {
    STORE_COMMIT_OWN, /* this rank's shard alone; no other rank takes part */
    STORE_COMMIT_ALL  /* collective: one version on all ranks, or on none */
};

/* Makes the next version, with ring copies if pmem_failsafe has `log`. It does whatever of the two
 * steps below has not been done. After a failure the last version stands, nothing that changed is
 * forgotten, and the commit may be tried again. */
int store_set_commit(struct store_set *set, enum store_commit_scope scope);

/* Optional first step of a commit, with no MPI call: fixes the contents of the next version. It
 * copies the caller's memory and moves pairs on to a third place, so the program may go on at once.
 * After a failure no pair has moved. A failure here or in store_set_flush is also kept, and
 * store_set_commit must follow, to report it on all ranks. */
int store_set_freeze(struct store_set *set);

/* Optional second step, with no MPI call, meant for a helper thread: flushes and fences the frozen
 * pairs. Meanwhile the program may use its objects' memory, and the accessors above. */
void store_set_flush(struct store_set *set);

/* Deletes one of this rank's versions, other than the current one. */
int store_set_forget(struct store_set *set, int64_t version);

/* Runs task(context, i) for each i below `count`, maybe at once, and returns when all are done. */
typedef void store_set_runner(void *pool, void (*task)(void *context, size_t i), void *context,
                              size_t count);

/* Lets large copies and flushes be split into at most `ways` tasks. */
void store_set_parallelize(struct store_set *set, store_set_runner *run, void *pool, size_t ways);

#endif
