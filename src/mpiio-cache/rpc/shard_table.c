#include "mpiio-cache/rpc/shard_table.h"

#include "core/error.h"
#include "core/handles.h"
#include "core/manager.h"
#include "mpiio-cache/log/replica.h"

#include <stdlib.h>
#include <string.h>

static struct {
    pthread_mutex_t mutex;
    struct core_handles by_label;
    LIST_HEAD(, cache_held) list;
    size_t count;
} table = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static uintptr_t key_of(struct cache_label label)
{
    return label.id + ((uint64_t)label.index << 8 | label.copy);
}

/* Whether other stores will call on the piece. */
static bool is_called(const struct cache_held *held)
{
    const struct cache_plan *plan = held->part.piece.plan;
    return plan->copy || plan->parts > 1;
}

static int add(const struct cache_part *part, const struct store *store, struct cache_held **added)
{
    struct cache_held *held = malloc(sizeof *held);
    if (!held)
        return core_fail_memory();
    *held = (struct cache_held){.part = *part, .store = store_identity(store), .users = 1};
    int error = core_handles_add(&table.by_label, key_of(part->piece.label), held);
    if (error) {
        free(held);
        return error;
    }
    LIST_INSERT_HEAD(&table.list, held, link);
    table.count++;
    *added = held;
    return 0;
}

static struct cache_held *find(struct cache_label label)
{
    struct cache_held *held = core_handles_find(&table.by_label, key_of(label));
    if (held)
        held->users++;
    return held;
}

int cache_held_host(struct cache_part *part, const struct store *store, struct cache_held **held)
{
    pthread_mutex_lock(&table.mutex);
    int error = add(part, store, held);
    if (!error) {
        (*held)->hosted = true;
        (*held)->users++;
        core_manager_expect(is_called(*held));
        memset(part, 0, sizeof *part);
    }
    pthread_mutex_unlock(&table.mutex);
    return error;
}

static int attach(const struct store *store, const char *file, struct cache_label label,
                  struct cache_held **held)
{
    char name[CACHE_PIECE_NAME_MAX];
    struct store *folder;
    struct cache_part part = {0};
    cache_folder_name(file, name);
    int error = store_open_child(store, name, false, &folder);
    if (!error)
        error = label.copy ? cache_journal_attach(folder, label, &part.piece)
                           : cache_part_attach(store, folder, label, &part);
    if (error || (error = add(&part, store, held)))
        cache_part_close(&part);
    store_close(folder);
    return error;
}

int cache_held_attach(const struct store *store, const char *file, struct cache_label label,
                      struct cache_held **held)
{
    pthread_mutex_lock(&table.mutex);
    int error = (*held = find(label)) ? 0 : attach(store, file, label, held);
    pthread_mutex_unlock(&table.mutex);
    return error;
}

struct cache_held *cache_held_find(struct cache_label label)
{
    pthread_mutex_lock(&table.mutex);
    struct cache_held *held = find(label);
    pthread_mutex_unlock(&table.mutex);
    return held;
}

void cache_held_release(struct cache_held *held)
{
    if (!held)
        return;
    pthread_mutex_lock(&table.mutex);
    bool last = --held->users == 0;
    if (last) {
        core_handles_remove(&table.by_label, key_of(held->part.piece.label));
        LIST_REMOVE(held, link);
        table.count--;
    }
    pthread_mutex_unlock(&table.mutex);
    if (last) {
        cache_part_close(&held->part);
        free(held);
    }
}

void cache_held_dismiss(struct cache_held *held)
{
    pthread_mutex_lock(&table.mutex);
    if (held->hosted) {
        held->hosted = false;
        held->users--;
        core_manager_expect(-is_called(held));
    }
    pthread_mutex_unlock(&table.mutex);
}

int cache_held_each(const char *file, cache_held_visitor *visit, void *context)
{
    size_t count = 0;
    pthread_mutex_lock(&table.mutex);
    struct cache_held **chosen = calloc(table.count + 1, sizeof(struct cache_held *));
    for (struct cache_held *held = LIST_FIRST(&table.list); held && chosen;
         held = LIST_NEXT(held, link)) {
        const struct cache_plan *plan = held->part.piece.plan;
        if (!plan->copy && (!file || strcmp(plan->name, file) == 0)) {
            held->users++;
            chosen[count++] = held;
        }
    }
    pthread_mutex_unlock(&table.mutex);

    int error = chosen ? 0 : core_fail_memory();
    for (size_t i = 0; i < count; i++) {
        int failed = visit(chosen[i], context);
        error = error ? error : failed;
        cache_held_release(chosen[i]);
    }
    free(chosen);
    return error;
}
