#include "store/set/dir.h"

#include "core/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SETS "sets"
#define LOCK "lock"

int store_home_identify(uint32_t kind, const char *name, const char *namespace_,
                        struct store_part_id *id)
{
    *id = (struct store_part_id){.kind = kind};
    if (!name || !*name || strlen(name) >= sizeof id->name || strchr(name, '/'))
        return core_fail(MPI_ERR_INFO_VALUE,
                         "a %s's name has 1 to 255 bytes and no slash, so it cannot be \"%s\"",
                         store_home_kind(id), name ? name : "");
    snprintf(id->name, sizeof id->name, "%s", name);
    snprintf(id->namespace_, sizeof id->namespace_, "%s", namespace_);
    return 0;
}

uint64_t store_home_key(const struct store_part_id *id)
{
    return core_hash_text(id->name, core_hash_text(id->namespace_, id->kind));
}

const char *store_home_kind(const struct store_part_id *id)
{
    static const char *const names[] = {"set", "window", "state", "solver", "image"};
    return names[id->kind < CORE_COUNT(names) ? id->kind : 0];
}

/* ---- The directory ---- */

static void let_go(struct store_home *home)
{
    store_lock_release(home->lock);
    store_close(home->directory);
    store_close(home->sets);
    *home = (struct store_home){0};
}

static int try_open(const struct store *store, uint64_t key, int flags, struct store_home *home)
{
    bool create = flags & STORE_LOCK_CREATE;
    *home = (struct store_home){0};
    snprintf(home->name, sizeof home->name, "%016" PRIx64, key);
    int error = store_open_child(store, SETS, create, &home->sets);
    if (!error)
        error = store_open_child(home->sets, home->name, create, &home->directory);
    if (!error)
        error = store_lock_take(home->directory, LOCK,
                                flags | STORE_LOCK_CREATE, &home->lock);
    if (error)
        let_go(home);
    return error;
}

int store_home_open(const struct store *store, uint64_t key, int flags, struct store_home *home)
{
    /* The last user removes an empty directory, perhaps between our making it and our lock. */
    int error, attempts = flags & STORE_LOCK_CREATE ? 100 : 1;
    do
        error = try_open(store, key, flags, home);
    while (error == MPI_ERR_NO_SUCH_FILE && --attempts);
    return error;
}

static int count_other(const struct store *directory, const char *name, void *count)
{
    (void)directory;
    *(int *)count += strcmp(name, LOCK) != 0;
    return 0;
}

void store_home_close(struct store_home *home)
{
    int others = 0;
    if (home->lock && !store_list(home->directory, count_other, &others) && others == 0 &&
        store_lock_change(home->lock, STORE_LOCK_EXCLUSIVE)) {
        store_remove(home->directory, LOCK);
        store_remove(home->sets, home->name);
    }
    let_go(home);
}

/* ---- All its parts ---- */

struct walk {
    store_home_visitor *visit;
    void *context;
};

static int visit_name(const struct store *directory, const char *name, void *context)
{
    const struct walk *walk = context;
    int rank = store_part_rank(name);
    return rank < 0 ? 0 : walk->visit(directory, rank, walk->context);
}

int store_home_each(const struct store *directory, store_home_visitor *visit, void *context)
{
    return store_list(directory, visit_name, &(struct walk){visit, context});
}

static int condemn_part(const struct store *directory, int rank, void *unused)
{
    (void)unused;
    struct store_part *part;
    /* A part that cannot be read cannot come back either. */
    int error = store_part_open(directory, rank, &part) ? 0 : store_part_condemn(part);
    store_part_close(part);
    return error;
}

int store_home_condemn(const struct store_home *home)
{
    return store_home_each(home->directory, condemn_part, NULL);
}

static int remove_entry(const struct store *directory, const char *name, void *unused)
{
    (void)unused;
    int rank = store_part_rank(name);
    return rank < 0 ? store_part_remove_leftover(directory, name)
                    : store_part_remove(directory, rank);
}

int store_home_clear(const struct store_home *home)
{
    return store_list(home->directory, remove_entry, NULL);
}

static int sweep_entry(const struct store *directory, const char *name, void *unused)
{
    (void)unused;
    int rank = store_part_rank(name);
    if (rank < 0)
        return store_part_remove_leftover(directory, name);
    struct store_part *part;
    int error = store_part_open(directory, rank, &part) ? 0 : store_part_sweep(part);
    store_part_close(part);
    return error;
}

int store_home_sweep(const struct store_home *home)
{
    return store_list(home->directory, sweep_entry, NULL);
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

static int trim_part(const struct store *directory, int rank, void *context)
{
    struct trim *trim = context;
    struct store_part *part;
    struct store_index index = {0};
    int error = store_part_open(directory, rank, &part);
    if (!error && !(error = store_index_copy(&index, &part->index, 0))) {
        store_index_forget(&index, trim->version, trim->version);
        store_index_retain(&index, trim->keep);
        int gone = count_versions(&part->index) - count_versions(&index);
        if (index.head.versions == 0)
            index.versions[index.head.versions++] = (struct store_version){0};
        index.head.generation++;
        if (gone > 0 && !(error = store_part_publish(part, &index)))
            error = store_part_sweep(part);
        trim->count += error ? 0 : gone;
    }
    store_index_free(&index);
    store_part_close(part);
    return error;
}

static int trim_parts(const struct store_home *home, struct trim trim, int *count)
{
    int error = store_home_each(home->directory, trim_part, &trim);
    *count += trim.count;
    return error;
}

int store_home_forget(const struct store_home *home, int64_t version, int *count)
{
    return trim_parts(home, (struct trim){.version = version, .keep = CORE_KEEP_ALL}, count);
}

int store_home_retain(const struct store_home *home, int64_t keep, int *count)
{
    return trim_parts(home, (struct trim){.version = -1, .keep = keep}, count);
}

/* ---- All sets of a store ---- */

struct catalogue {
    const struct store *store;
    store_listing_visitor *visit;
    void *context;
};

struct glance {
    struct store_part_id id;
    bool unreadable;
    struct store_index_head latest; /* of the part that was settled last */
};

static int glance_at(const struct store *directory, int rank, void *context)
{
    struct glance *glance = context;
    struct store_part *part;
    int error = store_part_open(directory, rank, &part);
    glance->unreadable |= error && error != MPI_ERR_NO_SUCH_FILE;
    if (!error && part->index.head.settled >= glance->latest.settled) {
        glance->id = part->id;
        glance->latest = part->index.head;
    }
    store_part_close(part);
    return 0;
}

static int list_set(const struct store *sets, const char *name, void *context)
{
    const struct catalogue *catalogue = context;
    struct store *directory;
    if (strlen(name) != 16 || strspn(name, "0123456789abcdef") != 16 ||
        store_open_child(sets, name, false, &directory))
        return 0;
    struct glance glance = {0};
    int error = store_home_each(directory, glance_at, &glance);
    struct store_listing listing = {
        .store = catalogue->store,
        .directory = directory,
        .key = strtoull(name, NULL, 16),
        .id = glance.id.ranks ? &glance.id : NULL,
        .in_use = store_lock_is_held(directory, LOCK),
        .deleted =
            glance.latest.flags & STORE_INDEX_DROPPED || (!glance.id.ranks && !glance.unreadable),
    };
    if (!error)
        error = catalogue->visit(&listing, catalogue->context);
    store_close(directory);
    return error;
}

int store_home_list(const struct store *store, store_listing_visitor *visit, void *context)
{
    struct store *sets;
    int error = store_open_child(store, SETS, false, &sets);
    if (error)
        return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
    error = store_list(sets, list_set, &(struct catalogue){store, visit, context});
    store_close(sets);
    return error;
}
