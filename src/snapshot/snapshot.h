/*
 * Fail-safe level 3: numbered versions of a file, kept on the file system
 * (docs/formats/versions.md).
 *
 * A version is made from the backing file, so the cache must have written everything back first.
 * The collective calls take a communicator with one rank per store, on which they make only
 * collective calls, and share the copying among its ranks. They fail on all ranks or on none.
 * Every function that returns an int gives 0 or an MPI error class (core/base/error.h).
 */
#ifndef SNAPSHOT_SNAPSHOT_H
#define SNAPSHOT_SNAPSHOT_H

#include "backend/vfs.h"
#include "core/hints/hints.h"

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct snapshot_series;

/*
 * Local, and creates nothing: the file need not exist. `comm` is borrowed until the close, and may
 * be MPI_COMM_NULL to work alone without MPI. Call this before the cache first writes to the file:
 * a file found just as its last version left it need not be read through to make a delta.
 */
int snapshot_open(MPI_Comm comm, const char *file, const struct core_hints *hints,
                  struct snapshot_series **series);

/* Local. Makes no version. NULL is accepted. */
void snapshot_close(struct snapshot_series *series);

/* Told now and then, on rank 0, how far a restore or a verify is; last with done == total. */
typedef void snapshot_progress(void *context, uint64_t done, uint64_t total);
void snapshot_watch(struct snapshot_series *series, snapshot_progress *progress, void *context);

/* The directory that holds this file's versions, or will. Fit for MPI_File_get_info. */
const char *snapshot_directory(const struct snapshot_series *series);

/* The same for a canonical name, under this pmem_checkpoint_dir or "". Gives a negative errno. */
int snapshot_locate(const char *file, const char *given, char directory[BACKEND_NAME_MAX]);

/* Whether that directory is there, for any name. */
bool snapshot_exists_in(const char *file, const char *given);

/* ---- Renamed files ---- */

/*
 * Local. Gives the series those versions of `former` that were made of the file which it names now.
 * They take its next numbers, share their data by links, and stay under the former name too.
 */
int snapshot_adopt(struct snapshot_series *series, const struct snapshot_series *former);

/* Collective. Makes it the series of the file's new name, with the versions that it has so far. */
int snapshot_follow(struct snapshot_series *series, const char *file,
                    const struct core_hints *hints);

/* Fails with MPI_ERR_NO_SUCH_FILE, and says where else the file's versions may lie. */
int snapshot_fail_empty(const struct snapshot_series *series);

/* ---- Making versions ---- */

/*
 * These three are local, may be called by any thread at any time, and cannot fail. Between them the
 * ranks must report every change that reaches the backing file, in any order and as often as they
 * like. Growth needs no report but that of a write, or snapshot_resized.
 */

/* This range was written. Cheap enough to call for each range of a write-back. */
void snapshot_wrote(struct snapshot_series *series, uint64_t offset, uint64_t length);

/* The file was cut or extended to `size`, or was created (size 0). */
void snapshot_resized(struct snapshot_series *series, uint64_t size);

/* Anything may have changed: after a recovery, or if another open may have written the file. */
void snapshot_changed(struct snapshot_series *series);

/*
 * Collective. Call it at every sync and at the close, once the backing file is complete. If no rank
 * has reported a change, it costs one MPI_Allreduce. Otherwise a sync makes a version if
 * pmem_checkpoint_every says so, and a close always. After a failure, the changes are still
 * pending. It gives MPI_ERR_NO_SUCH_FILE if the name has passed from the file `id` to another.
 */
int snapshot_sync(struct snapshot_series *series, const struct backend_id *id, bool closing);

/* The version that this handle last made or restored, or 0. */
int64_t snapshot_current(const struct snapshot_series *series);

/* ---- Using versions ---- */

/*
 * Collective. Replaces `target` (NULL: the file itself, which may be missing) with a version, or
 * with CORE_VERSION_LATEST. The copy is checked as it is made and renamed into place when whole,
 * so a failure leaves the target as it was. The target gets a new inode: call this before opening
 * it. Later versions stay. Gives MPI_ERR_NO_SUCH_FILE if there is no such version, and MPI_ERR_IO
 * if it is damaged.
 */
int snapshot_restore(struct snapshot_series *series, int64_t version, const char *target);

/* Collective. Reads all that a version needs, with the same errors as a restore. */
int snapshot_verify(struct snapshot_series *series, int64_t version);

/* Local. The numbers of the whole versions, oldest first, in an array for the caller to free. */
int snapshot_list(const struct snapshot_series *series, int64_t **versions, size_t *count);

struct snapshot_version {
    uint64_t bytes;  /* the file's size */
    uint64_t stored; /* of them, those that this version added to the directory */
    int64_t time_ns; /* when it was made, since the epoch */
    bool delta;
};

/* Local. Reads only the head of the version's manifest. */
int snapshot_describe(const struct snapshot_series *series, int64_t version,
                      struct snapshot_version *description);

/*
 * Local. Removes all but the newest `keep` versions, and what interrupted saves left behind. Data
 * that a kept delta stands on stays.
 */
int snapshot_prune(struct snapshot_series *series, int64_t keep);

/* Local. Removes all versions, and their directory unless it holds something else. */
int snapshot_remove(struct snapshot_series *series);

#endif
