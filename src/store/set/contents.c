#include "store/set/contents.h"

#include "store/set/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define DRAFT "draft."
#define EMPTY "empty"
#define TAG "tag"
enum { NAME_SIZE = STORE_SHARD_NAME_SIZE };

/* ---- Reading a version ---- */

int store_contents_take(const struct store_shard *shard, int64_t version,
                        struct store_contents *contents)
{
    const struct store_index *index = &shard->index;
    store_contents_free(contents);
    contents->entries = malloc(((size_t)index->head.entries + 1) * sizeof *contents->entries);
    if (!contents->entries)
        return core_fail_memory();
    contents->shard = shard;
    contents->version = *store_index_find(index, version);
    for (size_t i = 0; i < index->head.entries; i++)
        if (store_entry_in(&index->entries[i], version) &&
            store_entry_is_object(&index->entries[i]))
            contents->entries[contents->count++] = index->entries[i];
    return 0;
}

void store_contents_free(struct store_contents *contents)
{
    free(contents->entries);
    *contents = (struct store_contents){0};
}

uint64_t store_contents_fingerprint(const struct store_contents *contents)
{
    uint64_t sum = (uint64_t)contents->version.number;
    for (size_t i = 0; i < contents->count; i++) {
        const struct store_entry *entry = &contents->entries[i];
        sum += core_hash(entry->key, sizeof entry->key, entry->written);
    }
    return sum;
}

bool store_contents_has_fixed(const struct store_contents *contents)
{
    for (size_t i = 0; i < contents->count; i++)
        if (contents->entries[i].flags & STORE_ENTRY_FIXED)
            return true;
    return false;
}

struct store_entry store_entry_named(const char *key)
{
    struct store_entry entry = {.key = {core_hash_text(key, 0), core_hash_text(key, 1)}};
    snprintf(entry.label, sizeof entry.label, "%s", key);
    return entry;
}

const struct store_entry *store_shard_find(const struct store_shard *shard, int64_t version,
                                           const char *key)
{
    struct store_entry named = store_entry_named(key);
    for (size_t i = 0; i < shard->index.head.entries; i++) {
        const struct store_entry *entry = &shard->index.entries[i];
        if (store_entry_in(entry, version) && !memcmp(entry->key, named.key, sizeof named.key))
            return entry;
    }
    return NULL;
}

struct store_placement store_set_placement(const struct store_set *set)
{
    const struct store_topology *topo = &set->topo;
    int store = topo->stores.of_rank[topo->rank];
    return (struct store_placement){.shard = set->shard,
                                    .directory = topo->dir.directory,
                                    .store = store,
                                    .stores = topo->stores.count,
                                    .local_rank = topo->local_rank,
                                    .local_ranks = topo->stores.store[store].members,
                                    .opened = set->opened};
}

void store_set_pin(struct store_set *set)
{
    const struct store_index *index = &set->shard->index;
    for (size_t i = 0; i < index->head.entries; i++)
        if (store_entry_in(&index->entries[i], set->version) &&
            store_entry_is_object(&index->entries[i]))
            set->uses[index->entries[i].slot] |= STORE_SLOT_PINNED;
}

void store_set_unpin(struct store_set *set)
{
    for (size_t number = 0; number < set->use_count; number++)
        set->uses[number] &= ~STORE_SLOT_PINNED;
    store_slots_mark(set, &set->shard->index, STORE_SLOT_LISTED);
}

int store_object_prepare_pin(struct store_set *set, struct store_object *object)
{
    struct store_slot *slot;
    if (object->kind == STORE_OBJECT_FIXED || !object->entry.bytes)
        return 0;
    int error = store_object_spare(set, object, STORE_SLOT_OWNED, &slot);
    if (error || !object->tracker)
        return store_topology_error(&set->topo, error);
    return store_slot_copy(slot, object->current);
}

/* ---- Putting in objects that never change ---- */

/* It is added as a fixed object under this key, which no commit copies, and then renamed. */
static const struct store_object_options putting = {.kind = STORE_OBJECT_FIXED,
                                                    .key = STORE_KEY_CARRIED "put"};

static int add_unnamed(struct store_set *set, size_t bytes, struct store_object **object)
{
    struct store_object_options options = putting;
    options.bytes = bytes;
    return store_set_add(set, &options, object);
}

static void name_object(struct store_set *set, struct store_object *object,
                        const struct store_entry *entry)
{
    struct store_object *replaced = store_object_find(set, entry->key);
    if (replaced)
        store_set_remove(set, replaced);
    object->entry = *entry;
    object->entry.slot = object->current->number;
    object->is_put = true;
    store_object_flush(object, 0, entry->bytes);
}

int store_set_put(struct store_set *set, const struct store_entry *entry, store_filler *fill,
                  void *context)
{
    struct store_object *object;
    int error = add_unnamed(set, entry->bytes, &object);
    if (error)
        return error;
    if ((error = fill(context, store_object_last(object)))) {
        store_set_remove(set, object);
        return error;
    }
    name_object(set, object, entry);
    return store_set_fence(set);
}

static const char *name_draft(uint64_t number, char name[NAME_SIZE])
{
    snprintf(name, NAME_SIZE, DRAFT "%" PRIu64, number);
    return name;
}

static int path_of(const struct store_set *set, const char *name, char path[PATH_MAX])
{
    const char *directory = set->shard->directory->path;
    if (snprintf(path, PATH_MAX, "%s/%s", directory, name) < PATH_MAX)
        return 0;
    return core_fail(MPI_ERR_BAD_FILE, "the path of the store is too long: %s", directory);
}

int store_set_draft_path(const struct store_set *set, uint64_t number, char path[PATH_MAX])
{
    char name[NAME_SIZE];
    return path_of(set, name_draft(number, name), path);
}

/* The program wrote it through the page cache, which no flush of a mapping need reach. */
static int sync_draft(const struct store *directory, const char *name, uint64_t *bytes)
{
    struct stat status = {0};
    int fd, error = store_open_file(directory, name, O_RDONLY, &fd);
    if (error)
        return error;
    if (fchmod(fd, S_IRUSR | S_IWUSR) || fstat(fd, &status) ||
        (directory->flush != CORE_FLUSH_NONE && fsync(fd)))
        error = core_fail_errno(errno, "cannot flush %s/%s", directory->path, name);
    close(fd);
    *bytes = (uint64_t)status.st_size;
    return error;
}

/* Makes the file `name` the slot of a new object. If that fails, it keeps its name. */
static int adopt(struct store_set *set, const char *name, uint64_t bytes,
                 struct store_object **object)
{
    struct store_entry entry = store_entry_named(putting.key);
    entry.bytes = bytes;
    entry.flags = STORE_ENTRY_FIXED;
    entry.slot = store_slots_unused(set);
    struct store_object *found = store_object_new(set, &entry);
    if (!found)
        return core_fail_memory();

    const struct store *directory = set->shard->directory;
    char slot[NAME_SIZE];
    int error = store_rename(directory, name, store_shard_name_slot(entry.slot, slot));
    if (error)
        store_set_remove(set, found);
    else if ((error = add_unnamed(set, bytes, object)))
        CORE_KEEPING_MESSAGE(store_rename(directory, slot, name));
    return error;
}

int store_set_put_draft(struct store_set *set, const char *key, uint64_t number)
{
    char name[NAME_SIZE];
    struct store_entry entry = store_entry_named(key);
    struct store_object *object;
    int error = sync_draft(set->shard->directory, name_draft(number, name), &entry.bytes);
    if (error || (error = adopt(set, name, entry.bytes, &object)))
        return error;
    report_add(set->tally, REPORT_WRITTEN, (int64_t)entry.bytes);
    entry.flags = STORE_ENTRY_SUMMED;
    entry.checksum = store_pages_checksum(store_object_last(object), entry.bytes, NULL);
    name_object(set, object, &entry);
    return store_set_fence(set);
}

int store_set_remove_draft(const struct store_set *set, uint64_t number)
{
    char name[NAME_SIZE];
    return store_remove(set->shard->directory, name_draft(number, name));
}

static int remove_if_draft(const struct store *directory, const char *name, void *unused)
{
    (void)unused;
    return strncmp(name, DRAFT, strlen(DRAFT)) == 0 ? store_remove(directory, name) : 0;
}

int store_set_remove_drafts(const struct store_set *set)
{
    return store_list(set->shard->directory, remove_if_draft, NULL);
}

int store_set_entry_path(const struct store_set *set, const struct store_entry *entry,
                         char path[PATH_MAX])
{
    char name[NAME_SIZE] = EMPTY;
    int fd, error = 0;
    if (entry->bytes)
        store_shard_name_slot(entry->slot, name);
    else if (!(error = store_open_file(set->shard->directory, name, O_RDWR | O_CREAT, &fd)))
        close(fd);
    return error ? error : path_of(set, name, path);
}

bool store_set_withdraw(struct store_set *set, const char *key)
{
    struct store_entry named = store_entry_named(key);
    struct store_object *object = store_object_find(set, named.key);
    if (!object || (object->claimed && !object->is_put))
        return false;
    store_set_remove(set, object);
    return true;
}

void store_set_renumber(struct store_set *set, int64_t number)
{
    set->renumbered = true;
    set->next_number = number;
}

void store_set_end_puts(struct store_set *set)
{
    struct store_object *object;
    set->renumbered = false;
    TAILQ_FOREACH(object, &set->objects, link)
    {
        if (object->is_put) {
            object->restored = true; /* the current version lists it, so it stays */
            store_set_release(set, object);
        }
    }
}

/* ---- The tag ---- */

static bool read_tag(const struct store *directory, void *record, size_t bytes)
{
    struct store_map map;
    if (!store_has(directory, TAG) || store_map_open(directory, TAG, 0, &map))
        return false;
    bool whole = (size_t)store_map_length(&map) >= bytes && map.size >= bytes;
    if (whole)
        memcpy(record, map.base, bytes);
    store_map_close(&map);
    return whole;
}

int store_shard_set_tag(const struct store_shard *shard, const struct store_record *record)
{
    const struct store *directory = shard->directory;
    void *old = record ? malloc(record->bytes) : NULL;
    bool same =
        old && read_tag(directory, old, record->bytes) && !memcmp(old, record, record->bytes);
    free(old);
    int error = !same && store_has(directory, TAG) ? store_remove(directory, TAG) : 0;
    if (error || same || !record)
        return error;
    struct store_map map;
    if ((error = store_map_create(directory, TAG, record->bytes, &map)))
        return error;
    if (!(error = store_map_allocate(&map, 0, record->bytes))) {
        store_copy(&map, map.base, record, record->bytes);
        /* The tag is durable before any version that it speaks for. */
        error = store_fence(&map);
    }
    store_map_close(&map);
    return error;
}

bool store_shard_get_tag(const struct store *dir, int rank, void *record, size_t bytes)
{
    char name[NAME_SIZE];
    struct store *directory;
    snprintf(name, sizeof name, "%d", rank);
    if (store_open_child(dir, name, false, &directory))
        return false;
    bool found = read_tag(directory, record, bytes);
    store_close(directory);
    return found;
}

void store_directory_exclude(const struct store *directory, bool exclude)
{
    while (flock(directory->fd, exclude ? LOCK_EX : LOCK_UN) && errno == EINTR)
        continue;
}
