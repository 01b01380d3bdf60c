#include "store/set/dir.h"

#include "core/base/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SETS "sets"
#define LOCK "lock"

int store_dir_identify(uint32_t kind, const char *name, const char *namespace_,
                       struct store_shard_id *id)
{
    *id = (struct store_shard_id){.kind = kind};
    if (!name || !*name || strlen(name) >= sizeof id->name || strchr(name, '/'))
        return core_fail(MPI_ERR_INFO_VALUE,
                         "a %s's name has 1 to 255 bytes and no slash, so it cannot be \"%s\"",
                         store_dir_kind(id), name ? name : "");
    snprintf(id->name, sizeof id->name, "%s", name);
    snprintf(id->namespace_, sizeof id->namespace_, "%s", namespace_);
    return 0;
}

uint64_t store_dir_key(const struct store_shard_id *id)
{
    return core_hash_text(id->name, core_hash_text(id->namespace_, id->kind));
}

const char *store_dir_kind(const struct store_shard_id *id)
{
    static const char *const names[] = {"set", "window", "state", "solver", "image"};
    return names[id->kind < CORE_COUNT(names) ? id->kind : 0];
}

/* ---- The directory ---- */

static void release(struct store_dir *dir)
{
    store_lock_release(dir->lock);
    store_close(dir->directory);
    store_close(dir->sets);
    *dir = (struct store_dir){0};
}

static int try_open(const struct store *store, uint64_t key, int flags, struct store_dir *dir)
{
    bool create = flags & STORE_LOCK_CREATE;
    *dir = (struct store_dir){0};
    snprintf(dir->name, sizeof dir->name, "%016" PRIx64, key);
    int error = store_open_child(store, SETS, create, &dir->sets);
    if (!error)
        error = store_open_child(dir->sets, dir->name, create, &dir->directory);
    if (!error)
        error = store_lock_take(dir->directory, LOCK, flags | STORE_LOCK_CREATE, &dir->lock);
    if (error)
        release(dir);
    return error;
}

int store_dir_open(const struct store *store, uint64_t key, int flags, struct store_dir *dir)
{
    /* The last user removes an empty directory, perhaps between our making it and our lock. */
    int error, attempts = flags & STORE_LOCK_CREATE ? 100 : 1;
    do
        error = try_open(store, key, flags, dir);
    while (error == MPI_ERR_NO_SUCH_FILE && --attempts);
    return error;
}

static int count_other(const struct store *directory, const char *name, void *count)
{
    (void)directory;
    *(int *)count += strcmp(name, LOCK) != 0;
    return 0;
}

void store_dir_close(struct store_dir *dir)
{
    int others = 0;
    if (dir->lock && !store_list(dir->directory, count_other, &others) && others == 0 &&
        store_lock_change(dir->lock, STORE_LOCK_EXCLUSIVE)) {
        store_remove(dir->directory, LOCK);
        store_remove(dir->sets, dir->name);
    }
    release(dir);
}

/* ---- All its shards ---- */

struct walk {
    store_dir_visitor *visit;
    void *context;
};

static int visit_name(const struct store *directory, const char *name, void *context)
{
    const struct walk *walk = context;
    int rank = store_shard_rank(name);
    return rank < 0 ? 0 : walk->visit(directory, rank, walk->context);
}

int store_dir_each_shard(const struct store *directory, store_dir_visitor *visit, void *context)
{
    return store_list(directory, visit_name, &(struct walk){visit, context});
}

static int mark_shard_deleted(const struct store *directory, int rank, void *unused)
{
    (void)unused;
    struct store_shard *shard;
    /* A shard that cannot be read cannot come back either. */
    int error = store_shard_open(directory, rank, &shard) ? 0 : store_shard_mark_deleted(shard);
    store_shard_close(shard);
    return error;
}

int store_dir_mark_deleted(const struct store_dir *dir)
{
    return store_dir_each_shard(dir->directory, mark_shard_deleted, NULL);
}

static int remove_name(const struct store *directory, const char *name, void *unused)
{
    (void)unused;
    int rank = store_shard_rank(name);
    return rank < 0 ? store_shard_remove_leftover(directory, name)
                    : store_shard_remove(directory, rank);
}

int store_dir_clear(const struct store_dir *dir)
{
    return store_list(dir->directory, remove_name, NULL);
}

static int sweep_name(const struct store *directory, const char *name, void *unused)
{
    (void)unused;
    int rank = store_shard_rank(name);
    if (rank < 0)
        return store_shard_remove_leftover(directory, name);
    struct store_shard *shard;
    int error = store_shard_open(directory, rank, &shard) ? 0 : store_shard_sweep(shard);
    store_shard_close(shard);
    return error;
}

int store_dir_sweep(const struct store_dir *dir)
{
    return store_list(dir->directory, sweep_name, NULL);
}

struct trim {
    int64_t version; /* or -1 */
    int64_t keep;
    int count;
};

/* Version 0, the empty start, does not count. */
static int count_versions(const struct store_index *index)
{
    return (int)index->head.versions - (store_index_find(index, 0) != NULL);
}

static int trim_shard(const struct store *directory, int rank, void *context)
{
    struct trim *trim = context;
    struct store_shard *shard;
    struct store_index index = {0};
    int error = store_shard_open(directory, rank, &shard);
    if (!error && !(error = store_index_copy(&index, &shard->index, 0))) {
        store_index_forget(&index, trim->version, trim->version);
        store_index_retain(&index, trim->keep);
        int gone = count_versions(&shard->index) - count_versions(&index);
        if (index.head.versions == 0)
            index.versions[index.head.versions++] = (struct store_version){0};
        index.head.generation++;
        if (gone > 0 && !(error = store_shard_publish(shard, &index)))
            error = store_shard_sweep(shard);
        trim->count += error ? 0 : gone;
    }
    store_index_free(&index);
    store_shard_close(shard);
    return error;
}

static int trim_shards(const struct store_dir *dir, struct trim trim, int *count)
{
    int error = store_dir_each_shard(dir->directory, trim_shard, &trim);
    *count += trim.count;
    return error;
}

int store_dir_forget(const struct store_dir *dir, int64_t version, int *count)
{
    return trim_shards(dir, (struct trim){.version = version, .keep = CORE_KEEP_ALL}, count);
}

int store_dir_retain(const struct store_dir *dir, int64_t keep, int *count)
{
    return trim_shards(dir, (struct trim){.version = -1, .keep = keep}, count);
}

/* ---- All sets of a store ---- */

struct catalogue {
    const struct store *store;
    store_listing_visitor *visit;
    void *context;
};

struct summary {
    struct store_shard_id id;
    bool unreadable;
    struct store_index_head latest; /* of the shard that was confirmed last */
};

static int summarize(const struct store *directory, int rank, void *context)
{
    struct summary *summary = context;
    struct store_shard *shard;
    int error = store_shard_open(directory, rank, &shard);
    summary->unreadable |= error && error != MPI_ERR_NO_SUCH_FILE;
    if (!error && shard->index.head.confirmed >= summary->latest.confirmed) {
        summary->id = shard->id;
        summary->latest = shard->index.head;
    }
    store_shard_close(shard);
    return 0;
}

static int list_set(const struct store *sets, const char *name, void *context)
{
    const struct catalogue *catalogue = context;
    struct store *directory;
    if (strlen(name) != 16 || strspn(name, "0123456789abcdef") != 16 ||
        store_open_child(sets, name, false, &directory))
        return 0;
    struct summary summary = {0};
    int error = store_dir_each_shard(directory, summarize, &summary);
    struct store_listing listing = {
        .store = catalogue->store,
        .directory = directory,
        .key = strtoull(name, NULL, 16),
        .id = summary.id.ranks ? &summary.id : NULL,
        .in_use = store_lock_is_held(directory, LOCK),
        .deleted = summary.latest.flags & STORE_INDEX_DROPPED ||
                   (!summary.id.ranks && !summary.unreadable),
    };
    if (!error)
        error = catalogue->visit(&listing, catalogue->context);
    store_close(directory);
    return error;
}

int store_dir_list(const struct store *store, store_listing_visitor *visit, void *context)
{
    struct store *sets;
    int error = store_open_child(store, SETS, false, &sets);
    if (error)
        return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
    error = store_list(sets, list_set, &(struct catalogue){store, visit, context});
    store_close(sets);
    return error;
}
