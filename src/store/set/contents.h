/* How whole versions leave and enter a set: for level 3, and for a program's own files. */
#ifndef STORE_SET_CONTENTS_H
#define STORE_SET_CONTENTS_H

#include "store/media/record.h"
#include "store/set/set.h"
#include "store/set/shard.h"

/* ---- Reading a version ---- */

/* The entries of one version of a shard, as a copy that later commits leave alone. */
struct store_contents {
    const struct store_shard *shard;
    struct store_version version;
    struct store_entry *entries;
    size_t count;
};

/* Replaces `contents`, which may be zeroed. The shard must keep the version. */
int store_contents_take(const struct store_shard *shard, int64_t version,
                        struct store_contents *contents);
void store_contents_free(struct store_contents *contents);

/* Equal for all copies of a version, and different for another that has had its number. */
uint64_t store_contents_fingerprint(const struct store_contents *contents);

/* Whether the program changes any of it in place. */
bool store_contents_has_fixed(const struct store_contents *contents);

/* An entry with only its key and label. */
struct store_entry store_entry_named(const char *key);

/* The entry of a key in a version, or NULL. */
const struct store_entry *store_shard_find(const struct store_shard *shard, int64_t version,
                                           const char *key);

/* Where this rank's shard of an open set lies. */
struct store_placement {
    const struct store_shard *shard;
    const struct store *directory; /* the set's, which the ranks of the store share */
    int store, stores;
    int local_rank, local_ranks;
    int64_t opened; /* this open's stamp */
};

struct store_placement store_set_placement(const struct store_set *set);

/* Keeps the slots of the current version from being written or removed, until they are unpinned. */
void store_set_pin(struct store_set *set);
void store_set_unpin(struct store_set *set);

/* Gives a new object one more slot now, so that no commit has to make one while a pin lasts. */
int store_object_prepare_pin(struct store_set *set, struct store_object *object);

/* ---- Putting in objects that never change ---- */

/* Writes the `entry->bytes` bytes of an object. */
typedef int store_filler(void *context, void *memory);

/* The next commit gives the key of `entry` these contents, with the entry's flags and checksum. */
int store_set_put(struct store_set *set, const struct store_entry *entry, store_filler *fill,
                  void *context);

/* The path of draft `number`: a file that the program may make in the shard's directory. */
int store_set_draft_path(const struct store_set *set, uint64_t number, char path[PATH_MAX]);

/* As store_set_put, but the draft itself becomes the slot, and is not copied. */
int store_set_put_draft(struct store_set *set, const char *key, uint64_t number);

/* Removes one draft, or all. */
int store_set_remove_draft(const struct store_set *set, uint64_t number);
int store_set_remove_drafts(const struct store_set *set);

/* The path of the file that holds an entry. It is made, if the entry has no bytes. */
int store_set_entry_path(const struct store_set *set, const struct store_entry *entry,
                         char path[PATH_MAX]);

/* Leaves a key that was put, or has not been added, out of later versions. False if none is. */
bool store_set_withdraw(struct store_set *set, const char *key);

/* Gives the next version this number. For a set that has had no commit. */
void store_set_renumber(struct store_set *set, int64_t number);

/* Call this after a commit that succeeded. What was put is from then on only carried along. */
void store_set_end_puts(struct store_set *set);

/* ---- The tag: a record beside a shard, for the layer above ---- */

/* Replaces it by a sealed record, or removes it if that is NULL. A crash may leave none. */
int store_shard_set_tag(const struct store_shard *shard, const struct store_record *record);

/* Copies the first `bytes` of it, unchecked, from a set's directory. False if there are none. */
bool store_shard_get_tag(const struct store *dir, int rank, void *record, size_t bytes);

/* Shuts out, or lets in again, the other processes that do the same with a set's directory. */
void store_directory_exclude(const struct store *directory, bool exclude);

#endif
