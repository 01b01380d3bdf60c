#include "store/set/index.h"

#include "core/base/error.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(struct store_index_head) == 48, "stored as it is");
_Static_assert(sizeof(struct store_version) == 32, "stored as it is");
_Static_assert(sizeof(struct store_entry) == 128, "stored as it is");

void store_index_free(struct store_index *index)
{
    free(index->versions);
    free(index->entries);
    memset(index, 0, sizeof *index);
}

static size_t version_bytes(const struct store_index_head *head)
{
    return head->versions * sizeof(struct store_version);
}

static size_t entry_bytes(const struct store_index_head *head)
{
    return head->entries * sizeof(struct store_entry);
}

static int fill(struct store_index *index, const struct store_index_head *head,
                const void *versions, const void *entries, size_t extra)
{
    store_index_free(index);
    index->versions = calloc((size_t)head->versions + 1, sizeof *index->versions);
    index->entries = calloc(head->entries + extra + 1, sizeof *index->entries);
    if (!index->versions || !index->entries)
        return core_fail_memory();
    index->head = *head;
    if (head->versions > 0)
        memcpy(index->versions, versions, version_bytes(head));
    if (head->entries > 0)
        memcpy(index->entries, entries, entry_bytes(head));
    return 0;
}

int store_index_copy(struct store_index *to, const struct store_index *from, size_t extra)
{
    return fill(to, &from->head, from->versions, from->entries, extra);
}

int store_index_add(struct store_index *index, const struct store_entry *entry)
{
    if (index->head.entries >= STORE_INDEX_MAX_ENTRIES)
        return core_fail(MPI_ERR_NO_SPACE,
                         "a rank can keep no more than %d copies of objects: lower pmem_keep",
                         STORE_INDEX_MAX_ENTRIES);
    struct store_entry *more = realloc(index->entries, entry_bytes(&index->head) + sizeof *more);
    if (!more)
        return core_fail_memory();
    index->entries = more;
    more[index->head.entries++] = *entry;
    return 0;
}

int store_index_insert_version(struct store_index *index, const struct store_version *version)
{
    struct store_version *more =
        realloc(index->versions, version_bytes(&index->head) + sizeof *more);
    if (!more)
        return core_fail_memory();
    index->versions = more;
    size_t at = index->head.versions++;
    for (; at > 0 && more[at - 1].number > version->number; at--)
        more[at] = more[at - 1];
    more[at] = *version;
    return 0;
}

size_t store_index_size(const struct store_index *index)
{
    return sizeof index->head + version_bytes(&index->head) + entry_bytes(&index->head);
}

void store_index_encode(const struct store_index *index, void *bytes)
{
    const struct store_index_head *head = &index->head;
    char *versions = (char *)bytes + sizeof *head;
    memcpy(bytes, head, sizeof *head);
    if (head->versions > 0)
        memcpy(versions, index->versions, version_bytes(head));
    if (head->entries > 0)
        memcpy(versions + version_bytes(head), index->entries, entry_bytes(head));
}

static bool countable(int64_t value)
{
    return value >= 0 && value < STORE_INDEX_MAX_COUNT;
}

static bool makes_sense(const struct store_index *index)
{
    int64_t before = -1;
    for (size_t i = 0; i < index->head.versions; i++) {
        const struct store_version *version = &index->versions[i];
        if (version->number <= before || !countable(version->number) || !countable(version->stamp))
            return false;
        before = version->number;
    }
    for (size_t i = 0; i < index->head.entries; i++) {
        const struct store_entry *entry = &index->entries[i];
        if (entry->slot >= STORE_INDEX_MAX_SLOTS || entry->bytes > STORE_INDEX_MAX_BYTES ||
            entry->first > entry->last || !store_index_find(index, entry->last) ||
            entry->label[STORE_LABEL_SIZE - 1] != '\0')
            return false;
    }
    return countable((int64_t)index->head.generation) && countable(index->head.opened) &&
           countable(index->head.confirmed);
}

static int nonsense(const char *source)
{
    return core_fail(MPI_ERR_IO, "%s is damaged: its index contradicts itself", source);
}

int store_index_decode(struct store_index *index, const void *bytes, size_t size,
                       const char *source)
{
    struct store_index_head head;
    if (size < sizeof head)
        return nonsense(source);
    memcpy(&head, bytes, sizeof head);
    if (head.versions > STORE_INDEX_MAX_VERSIONS || head.entries > STORE_INDEX_MAX_ENTRIES ||
        size != sizeof head + version_bytes(&head) + entry_bytes(&head))
        return nonsense(source);

    const char *versions = (const char *)bytes + sizeof head;
    int error = fill(index, &head, versions, versions + version_bytes(&head), 0);
    if (!error && !makes_sense(index)) {
        store_index_free(index);
        error = nonsense(source);
    }
    return error;
}

const struct store_version *store_index_at_most(const struct store_index *index, int64_t number)
{
    size_t low = 0;
    size_t high = index->head.versions;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (index->versions[middle].number <= number)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 ? &index->versions[low - 1] : NULL;
}

const struct store_version *store_index_find(const struct store_index *index, int64_t number)
{
    const struct store_version *version = store_index_at_most(index, number);
    return version && version->number == number ? version : NULL;
}

struct store_entry *store_index_find_contents(const struct store_index *index,
                                              const struct store_entry *entry)
{
    struct store_entry moved = *entry;
    for (size_t i = 0; i < index->head.entries; i++) {
        moved.slot = index->entries[i].slot;
        if (store_entry_same(&index->entries[i], &moved))
            return &index->entries[i];
    }
    return NULL;
}

struct store_entry *store_index_find_parity(const struct store_index *index, int64_t stamp,
                                            uint32_t layer)
{
    for (size_t i = 0; i < index->head.entries; i++) {
        struct store_entry *entry = &index->entries[i];
        if (entry->flags & STORE_ENTRY_PARITY && entry->key[0] == (uint64_t)stamp &&
            entry->key[1] == layer)
            return entry;
    }
    return NULL;
}

int64_t store_index_newest_with_parity(const struct store_index *index)
{
    int64_t newest = -1;
    for (size_t i = 0; i < index->head.entries; i++) {
        const struct store_entry *entry = &index->entries[i];
        if (entry->flags & STORE_ENTRY_PARITY && !store_index_find(index, entry->last)->flags)
            newest = CORE_MAX(newest, entry->last);
    }
    return newest;
}

void store_index_forget(struct store_index *index, int64_t first, int64_t last)
{
    uint32_t kept = 0;
    for (size_t i = 0; i < index->head.versions; i++)
        if (index->versions[i].number < first || index->versions[i].number > last)
            index->versions[kept++] = index->versions[i];
    index->head.versions = kept;

    kept = 0;
    for (size_t i = 0; i < index->head.entries; i++) {
        struct store_entry entry = index->entries[i];
        const struct store_version *newest = store_index_at_most(index, entry.last);
        if (newest && newest->number >= entry.first) {
            entry.last = newest->number;
            index->entries[kept++] = entry;
        }
    }
    index->head.entries = kept;
}

void store_index_retain(struct store_index *index, int64_t keep)
{
    size_t oldest = index->head.versions;
    while (oldest > 0 && keep > 0)
        keep -= index->versions[--oldest].flags == 0;
    if (oldest == 0)
        return;
    int64_t last = index->versions[oldest - 1].number;
    int64_t spared = store_index_newest_with_parity(index);
    store_index_forget(index, spared + 1, last);
    store_index_forget(index, 0, CORE_MIN(spared - 1, last));
}

uint64_t store_index_bytes(const struct store_index *index, int64_t version)
{
    uint64_t bytes = version > 0 ? 0 : index->head.declared;
    for (size_t i = 0; i < index->head.entries; i++)
        if (store_entry_in(&index->entries[i], version) &&
            store_entry_is_object(&index->entries[i]))
            bytes += index->entries[i].bytes;
    return bytes;
}

bool store_index_has_bytes(const struct store_index *index)
{
    for (size_t i = 0; i < index->head.entries; i++)
        if (index->entries[i].bytes > 0 && store_entry_is_object(&index->entries[i]))
            return true;
    return false;
}

bool store_index_has_fixed(const struct store_index *index)
{
    for (size_t i = 0; i < index->head.entries; i++)
        if (index->entries[i].flags & STORE_ENTRY_FIXED)
            return true;
    return false;
}

bool store_index_has_parity(const struct store_index *index)
{
    for (size_t i = 0; i < index->head.entries; i++)
        if (!store_entry_is_object(&index->entries[i]))
            return true;
    return false;
}

bool store_index_is_ahead_of_parity(const struct store_index *index)
{
    int64_t covered = -1;
    for (size_t i = 0; i < index->head.entries; i++)
        if (!store_entry_is_object(&index->entries[i]))
            covered = CORE_MAX(covered, index->entries[i].last);
    return covered >= 0 && (covered < store_index_newest(index) || store_index_has_fixed(index));
}
