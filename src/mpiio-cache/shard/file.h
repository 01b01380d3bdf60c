/* A shard's dealings with the real file, its own header and its marker. */
#ifndef CACHE_SHARD_FILE_H
#define CACHE_SHARD_FILE_H

#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/shard/shard.h"

/* ---- The header ---- */

/* These bracket a change. The second writes it unless `header` is NULL, and tells no replica. */
int cache_shard_edit(struct cache_shard *shard, struct cache_header *header);
int cache_shard_save(struct cache_shard *shard, struct cache_header *header);

/* The same, and then it tells the replicas. It waits for other ranks. */
int cache_shard_publish(struct cache_shard *shard, struct cache_header *header);

/* Forgets the fingerprints that reach into [start, end), and returns whether there were any. */
bool cache_fingerprints_drop(struct cache_header *header, int64_t start, int64_t end);

/* A fingerprint of the last bytes of a write, and keeping it in place of the oldest. */
struct cache_fingerprint cache_fingerprint_of(const struct backend_iovec *write);
void cache_fingerprints_add(struct cache_header *header, struct cache_fingerprint fingerprint);

/* ---- Names ---- */

/* The name under which the shard was last marked, or opened. It stays until the thread asks again.
 */
const char *cache_shard_name(const struct cache_shard *shard);

/* The name that the file has now. If it has none, it returns false and gives the one above. */
bool cache_shard_present_name(const struct cache_shard *shard, char name[BACKEND_NAME_MAX]);

/* Where markers that were made beside the name `former` are now: their directory may have moved. */
void cache_shard_marker_place(const struct cache_shard *shard, const char *former,
                              char beside[BACKEND_NAME_MAX]);

/* Turns a result of the back end into an error that names the file. */
int cache_shard_check(const struct cache_shard *shard, int result, const char *verb);

/* ---- Markers ---- */

struct cache_marker_id cache_shard_marker_id(const struct cache_shard *shard,
                                             enum cache_marker_kind kind);

/* What it takes to make one of the shard's markers beside `name`. */
struct cache_marking cache_shard_marking(const struct cache_shard *shard,
                                         enum cache_marker_kind kind, const char *name);

/* Makes the shard's marker, unless it has one (I5). */
int cache_shard_mark(struct cache_shard *shard);

/* Removes it if no record counts. */
int cache_shard_unmark(struct cache_shard *shard);

/* These make and remove a marker of the whole cache. The first gives a negative errno. */
int cache_shard_hold_marker(struct cache_shard *shard, enum cache_marker_kind kind,
                            struct cache_held_marker *held);
void cache_shard_drop_marker(struct cache_shard *shard, enum cache_marker_kind kind,
                             struct cache_held_marker *held);

/* Lets go of the lock on a marker that another process has removed. */
void cache_shard_release_marker(struct cache_shard *shard);

/* Whether no record counts. Only a pause of the writers keeps that so. */
bool cache_shard_is_clean(const struct cache_shard *shard);

/* ---- The file's bytes ---- */

/* Reads them, with zeros beyond the end. Holes are not read. */
int cache_file_fetch(struct cache_shard *shard, char *data, size_t bytes, int64_t offset);

/* Writes ascending runs, and accounts for them. Gives a negative errno. */
int cache_file_put(struct cache_shard *shard, const struct backend_iovec *runs, size_t count);

/* Flushes it, if it has been written since it last was. */
int cache_file_flush(struct cache_shard *shard);

/* Cuts it to `cut` bytes, and then makes it `size` long. With `reserve`, it allocates those. */
int cache_file_resize_real(struct cache_shard *shard, int64_t cut, int64_t size, bool reserve);

#endif
