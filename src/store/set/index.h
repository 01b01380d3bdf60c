/* The index of one rank's shard of a set: which versions it keeps, and in which slots they lie.
 *
 * This is arithmetic on memory only. The three structures are stored as they are. */
#ifndef STORE_SET_INDEX_H
#define STORE_SET_INDEX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    STORE_INDEX_MAX_VERSIONS = 1 << 20,
    STORE_INDEX_MAX_ENTRIES = 1 << 20,
    STORE_INDEX_MAX_SLOTS = 1 << 20,
    STORE_LABEL_SIZE = 64,
};

/* Version numbers and stamps stay below this, so that counting on from them cannot overflow. */
#define STORE_INDEX_MAX_COUNT (INT64_MAX - ((int64_t)1 << 48))
#define STORE_INDEX_MAX_BYTES ((uint64_t)1 << 48)

enum store_index_flags { STORE_INDEX_DROPPED = 1 };

/* Stamps are times in nanoseconds that all ranks agree on, raised where needed so that they grow.
 */
struct store_index_head {
    uint64_t generation; /* grows with each change; tells the newer of two copies of a shard */
    int64_t opened;      /* stamp of the last open that reached this shard */
    int64_t confirmed;   /* stamp of the last open that is known to have reached every shard */
    uint64_t declared;   /* the size that its maker gave, for listings */
    uint32_t flags;
    uint32_t nonempty; /* how many ranks of the set hold any bytes */
    uint32_t versions;
    uint32_t entries;
};

enum store_version_flags {
    STORE_VERSION_ABANDONED = 1, /* a later run opened an earlier one, and may reuse its number */
    STORE_VERSION_PENDING = 2,   /* of a collective commit that other ranks may not have made */
};

struct store_version {
    int64_t number;
    int64_t stamp; /* of the last collective commit that it includes */
    int64_t time;  /* seconds since 1970 */
    uint64_t flags;
};

enum store_entry_flags {
    STORE_ENTRY_SUMMED = 1,
    STORE_ENTRY_FIXED = 2,
    STORE_ENTRY_PARITY = 4,      /* no object's: its key is the parity's stamp and layer */
    STORE_ENTRY_UNCONFIRMED = 8, /* parity from an open that other ranks may not have got through */
};

/* The contents that one object has in the versions from `first` to `last`. */
struct store_entry {
    uint64_t key[2]; /* hash of the object's key */
    uint64_t bytes;
    uint64_t written;  /* the generation that first listed these contents */
    uint64_t checksum; /* if STORE_ENTRY_SUMMED */
    int64_t first;
    int64_t last;
    uint32_t slot; /* the file that holds them, unless `bytes` is 0 */
    uint32_t flags;
    char label[STORE_LABEL_SIZE]; /* the start of the key, for messages */
};

struct store_index {
    struct store_index_head head;
    struct store_version *versions; /* ascending */
    struct store_entry *entries;
};

/* Frees the arrays and leaves an empty index. */
void store_index_free(struct store_index *index);

/* Replaces `to` by a copy of `from` with room for one more version and `extra` more entries.
 * Like store_index_decode, it returns an MPI error class. */
int store_index_copy(struct store_index *to, const struct store_index *from, size_t extra);

/* These make room as they need it. */
int store_index_add(struct store_index *index, const struct store_entry *entry);
int store_index_insert_version(struct store_index *index, const struct store_version *version);

/* The stored form: the head, the versions, then the entries. */
size_t store_index_size(const struct store_index *index);
void store_index_encode(const struct store_index *index, void *bytes);

/* Replaces `index` by what `bytes` holds, if that makes sense. `source` is for the message. */
int store_index_decode(struct store_index *index, const void *bytes, size_t size,
                       const char *source);

/* The newest version whose number is at most `number`, or NULL. */
const struct store_version *store_index_at_most(const struct store_index *index, int64_t number);

/* The version with this number, or NULL. */
const struct store_version *store_index_find(const struct store_index *index, int64_t number);

/* The entry with the same key and contents, in whatever slot; or NULL. */
struct store_entry *store_index_find_contents(const struct store_index *index,
                                              const struct store_entry *entry);

/* The parity that was computed at `stamp` for a layer, or NULL. */
struct store_entry *store_index_find_parity(const struct store_index *index, int64_t stamp,
                                            uint32_t layer);

/* The number of the newest version that has parity, or -1. */
int64_t store_index_newest_with_parity(const struct store_index *index);

/* Forgets the versions from `first` to `last`, and the entries that only they had. */
void store_index_forget(struct store_index *index, int64_t first, int64_t last);

/* Forgets what is older than the `keep` newest versions, not counting those that have flags. The
 * newest version with parity stays in any case, since other ranks depend on it. */
void store_index_retain(struct store_index *index, int64_t keep);

/* The bytes of all objects in a version; for version 0, the declared size. */
uint64_t store_index_bytes(const struct store_index *index, int64_t version);

/* Whether any version has any. */
bool store_index_has_bytes(const struct store_index *index);

bool store_index_has_fixed(const struct store_index *index);
bool store_index_has_parity(const struct store_index *index);

/* Whether it has parity, and also data that only a ring copy could give back. */
bool store_index_is_ahead_of_parity(const struct store_index *index);

/*
 * Parity knows nothing of what a rank has committed alone. So it may stand in for a lost rank only
 * while too few stores are lost for all of that rank's ring copies to be gone. A store that an open
 * has refilled lacks those copies, and must count as lost until the open has protected the ranks
 * anew. Until then, a shard that the open has added is provisional: it keeps an `opened` from
 * before the last run. Its data serves like any other's.
 */
static inline bool store_index_is_provisional(const struct store_index_head *head)
{
    return head->opened < head->confirmed;
}

/* Whether a shard is of the run that was `confirmed` last. If it missed that run's open, it is from
 * before the run, whatever versions it has. */
static inline bool store_index_is_current(const struct store_index_head *head, int64_t confirmed)
{
    return head->opened >= confirmed || head->confirmed == confirmed;
}

/* Whether a current shard shows that its store has not been lost since the parity was made. */
static inline bool store_index_is_witness(const struct store_index *index)
{
    return !store_index_is_provisional(&index->head) && store_index_has_parity(index);
}

static inline int64_t store_index_newest(const struct store_index *index)
{
    return index->head.versions ? index->versions[index->head.versions - 1].number : 0;
}

static inline bool store_entry_is_object(const struct store_entry *entry)
{
    return !(entry->flags & STORE_ENTRY_PARITY);
}

static inline bool store_entry_in(const struct store_entry *entry, int64_t version)
{
    return entry->first <= version && version <= entry->last;
}

/* Whether two entries, maybe in two copies of a shard, are the same bytes in the same slot. */
static inline bool store_entry_same(const struct store_entry *a, const struct store_entry *b)
{
    return a->slot == b->slot && a->written == b->written && a->bytes == b->bytes &&
           a->key[0] == b->key[0] && a->key[1] == b->key[1];
}

#endif
