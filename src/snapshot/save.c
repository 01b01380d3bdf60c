/*
 * Makes a version. Rank 0 claims a number and plans; all ranks copy and flush their shares; rank 0
 * seals the manifest and lists the version.
 *
 * With the delta format there are three ways to go, the cheapest of which is taken:
 *  - the changes since the newest version are known: store those, on top of it;
 *  - they are not, or the chain is at its longest: find what differs from the chain's full version
 *    by that one's checksums, and store it on top of that;
 *  - there is no sound chain, or it would outweigh the file: make a full version.
 */
#include "snapshot/internal.h"
#include "store/media/map.h"

#include <errno.h>
#include <stdlib.h>

/* What rank 0 decides, for all to know. */
struct plan {
    struct snapshot_head head;
    bool compare; /* find the changes by comparing with `base` */
    struct snapshot_head base;
};

struct save {
    struct snapshot_series *series;
    struct snapshot_changes *changes;
    struct plan plan;
    struct snapshot_claim claim; /* rank 0's */
    struct backend_file *file;
    struct snapshot_writer data;
    struct snapshot_extents extents; /* this rank's */
    bool write_failed;
};

static void plan_full(struct snapshot_head *head)
{
    head->base = head->first = head->version;
    head->parent_token = head->floor = head->chain_bytes = 0;
}

/* Whether a version's data has the size and time stamp that it was left with. */
static bool looks_untouched(const struct snapshot_series *series, const struct snapshot_head *head)
{
    char name[BACKEND_NAME_MAX];
    struct backend_stat found;
    return backend_stat(snapshot_data_name(series, head, name), &found) == 0 &&
           found.size == snapshot_data_size(head) && found.mtime_ns == head->data_mtime_ns;
}

/* Checks all of a chain that another run made, short of reading its data. */
static bool inherited_chain_is_sound(const struct snapshot_series *series, int64_t version)
{
    struct snapshot_chain *chain = malloc(sizeof *chain);
    bool sound = chain && snapshot_read_chain(series, version, 0, chain) == 0;
    for (size_t i = 0; sound && i < chain->count; i++)
        sound = looks_untouched(series, &chain->heads[i]) &&
                snapshot_check_table(series, &chain->heads[i]) == 0;
    free(chain);
    return sound;
}

/*
 * Whether the open found the file as version `head` left it. Equal time stamps show that only if
 * the clock had moved on before the version was listed: else a later write might have the same.
 */
static bool was_unchanged_at_open(const struct snapshot_series *series,
                                  const struct snapshot_head *head)
{
    char name[BACKEND_NAME_MAX];
    struct backend_stat mark;
    const struct backend_stat *file = &series->at_open;
    return backend_id_matches(&file->id, &head->id) && file->size == head->size &&
           file->mtime_ns == head->mtime_ns && file->ctime_ns == head->ctime_ns &&
           backend_stat(snapshot_name(series, head->version, SNAPSHOT_MARK, name), &mark) == 0 &&
           mark.mtime_ns > head->ctime_ns;
}

/* Turns the plan for a full version into one for a delta, if there is something to build on. */
static void plan_delta(struct save *save)
{
    const struct snapshot_series *series = save->series;
    struct snapshot_head *head = &save->plan.head;
    struct snapshot_head *base = &save->plan.base;
    struct snapshot_head newest;
    if (snapshot_read_head(series, save->claim.newest, &newest) != 0 ||
        snapshot_read_head(series, newest.base, base) != 0)
        return;
    bool own = series->current != 0 && newest.token == series->current_token;
    if (own ? !looks_untouched(series, &newest) || !looks_untouched(series, base)
            : !inherited_chain_is_sound(series, newest.version))
        return;

    bool known = !save->changes->unknown &&
                 (own || (series->current == 0 && was_unchanged_at_open(series, &newest)));
    int64_t first = snapshot_is_full(&newest) ? head->version : newest.first;
    save->plan.compare = !known || head->version != newest.version + 1 ||
                         head->version - first >= SNAPSHOT_DELTAS_MAX;
    const struct snapshot_head *parent = save->plan.compare ? base : &newest;
    head->base = base->version;
    head->first = save->plan.compare ? head->version : first;
    head->parent_token = parent->token;
    head->chain_bytes = parent->chain_bytes;
    head->floor = CORE_MIN(parent->size, head->size);
    if (!save->plan.compare)
        head->floor = CORE_MIN(head->floor, save->changes->floor);
}

/*
 * The name may have passed to another file while the claim was awaited. A version of this one would
 * then stand as the newest, above those of its successor.
 */
static int check_name(const struct snapshot_series *series, const struct backend_stat *file)
{
    struct backend_stat named;
    int result = backend_peek(series->file, &named);
    if (!result && backend_id_differs(&named.id, &file->id))
        result = -ENOENT;
    return backend_check(result, "make a version of", series->file);
}

static int make_plan(struct save *save)
{
    struct snapshot_series *series = save->series;
    struct backend_stat file;
    int error = snapshot_claim(series, &save->claim);
    if (!error)
        error = backend_check(backend_fstat(save->file, &file), "stat", series->file);
    if (error || (error = check_name(series, &file)))
        return error;
    store_persist_point();
    struct snapshot_head *head = &save->plan.head;
    *head = (struct snapshot_head){
        .version = save->claim.version,
        .time_ns = core_date(),
        .token = core_unique(),
        .size = file.size,
        .id = file.id,
        .mtime_ns = file.mtime_ns,
        .ctime_ns = file.ctime_ns,
        .mode = file.mode & 0777,
        .owner = file.owner,
        .group = file.group,
    };
    plan_full(head);
    if (series->delta && save->claim.newest != 0)
        plan_delta(save);
    return 0;
}

/* ---- Finding what a delta holds ---- */

static int add_changes(struct snapshot_extent *extents, size_t count, const char *data,
                       void *context)
{
    struct save *save = context;
    (void)data;
    for (size_t i = 0; i < count; i++)
        snapshot_changes_add(save->changes, extents[i].offset,
                             extents[i].offset + extents[i].length);
    return 0;
}

static int add_if_different(struct snapshot_extent *extents, size_t count, const char *data,
                            void *context)
{
    for (size_t i = 0; i < count; data += extents[i++].length)
        if (snapshot_checksum(&extents[i], data) != extents[i].checksum)
            add_changes(&extents[i], 1, data, context);
    return 0;
}

/* Collective. Replaces the changes with what differs from the base; unknown if that fails. */
static void compare_with_base(struct save *save)
{
    struct snapshot_series *series = save->series;
    struct snapshot_share share;
    save->changes->count = 0;
    save->changes->unknown = false;
    bool failed = snapshot_read_share(series, &save->plan.base, &share) != 0;
    if (series->rank == series->ranks - 1)
        share.to = save->plan.head.size;
    if (failed ||
        snapshot_read_extents(series, save->file, &share.extents, SNAPSHOT_BY_OFFSET,
                              add_if_different, save) != 0 ||
        snapshot_scan_gaps(series, save->file, &share, add_changes, save) != 0)
        save->changes->unknown = true;
    free(share.extents.items);
}

/* Cuts the changes into extents, packed from position 0. Returns their bytes, or -1. */
static int64_t list_extents(struct save *save)
{
    struct snapshot_changes *changes = save->changes;
    uint64_t position = 0;
    if (changes->unknown)
        return -1;
    snapshot_changes_merge(changes);
    for (size_t i = 0; i < changes->count; i++) {
        uint64_t to = CORE_MIN(changes->ranges[i].to, save->plan.head.size);
        for (uint64_t at = changes->ranges[i].from; at < to;) {
            struct snapshot_extent extent = {at, position, CORE_MIN(to - at, SNAPSHOT_EXTENT_MAX),
                                             0};
            if (snapshot_extents_add(&save->extents, extent) != 0)
                return -1;
            at += extent.length;
            position += extent.length;
        }
    }
    return (int64_t)position;
}

/* Collective. Gives each rank's extents their place in the delta, or settles for a full version. */
static void lay_out_delta(struct save *save)
{
    struct snapshot_head *head = &save->plan.head;
    if (save->plan.compare)
        compare_with_base(save);
    int64_t bytes = list_extents(save);
    bool lost = snapshot_sum(save->series, bytes < 0, NULL) != 0;
    uint64_t before = 0;
    if (!lost)
        head->stored = snapshot_sum(save->series, (uint64_t)bytes, &before);
    head->chain_bytes += head->stored;
    if (lost || head->chain_bytes >= head->size) {
        plan_full(head);
        save->extents.count = 0;
    }
    for (size_t i = 0; i < save->extents.count; i++)
        save->extents.items[i].position += before;
}

/* ---- Copying ---- */

static int store_extents(struct snapshot_extent *extents, size_t count, const char *data,
                         void *context)
{
    struct save *save = context;
    const char *bytes = data;
    for (size_t i = 0; i < count; bytes += extents[i++].length)
        extents[i].checksum = snapshot_checksum(&extents[i], bytes);
    int result = snapshot_write_extents(&save->data, extents, count, data);
    save->write_failed = result != 0;
    return result;
}

static int store_new_extents(struct snapshot_extent *extents, size_t count, const char *data,
                             void *context)
{
    struct save *save = context;
    int result = store_extents(extents, count, data, context);
    for (size_t i = 0; result == 0 && i < count; i++)
        result = snapshot_extents_add(&save->extents, extents[i]);
    return result;
}

/* Shares of a full version are whole buffers, so that no two hosts write the same page. */
static uint64_t full_share_start(const struct save *save, int rank)
{
    uint64_t size = save->plan.head.size;
    uint64_t buffers = (size + SNAPSHOT_BUFFER_SIZE - 1) / SNAPSHOT_BUFFER_SIZE;
    return CORE_MIN(snapshot_share_start(save->series, buffers, rank) * SNAPSHOT_BUFFER_SIZE, size);
}

static int copy_share(struct save *save, const char *name)
{
    struct snapshot_series *series = save->series;
    int result = save->data.file ? 0 : backend_open(name, BACKEND_WRITE, 0, &save->data.file);
    if (result)
        return backend_check(result, "open", name);
    if (snapshot_is_full(&save->plan.head))
        result = snapshot_scan(series, save->file, full_share_start(save, series->rank),
                               full_share_start(save, series->rank + 1), store_new_extents, save);
    else
        result = snapshot_read_extents(series, save->file, &save->extents, SNAPSHOT_BY_OFFSET,
                                       store_extents, save);
    if (result && !save->write_failed)
        return backend_check(result, "read", series->file);
    store_persist_point();
    /* This host's share of the data is durable before rank 0 lists the version. */
    if (!result && (save->extents.count > 0 || series->rank == 0))
        result = backend_flush(save->data.file);
    int closed = backend_close(save->data.file);
    save->data.file = NULL;
    return backend_check(result ? result : closed, "write", name);
}

static int copy_data(struct save *save)
{
    char name[BACKEND_NAME_MAX];
    const struct snapshot_series *series = save->series;
    int result = 0;
    snapshot_data_name(series, &save->plan.head, name);
    if (series->rank == 0) {
        result = backend_open(name, SNAPSHOT_CREATE_NEW, 0600, &save->data.file);
        if (!result)
            result = backend_truncate(save->data.file, snapshot_data_size(&save->plan.head));
    }
    int error = snapshot_agree(series, backend_check(result, "create", name));
    if (error)
        return error;
    return snapshot_agree(series, copy_share(save, name));
}

/* Completes the manifest and lists the version. */
static int finish(struct save *save)
{
    char name[BACKEND_NAME_MAX];
    struct snapshot_series *series = save->series;
    struct snapshot_head *head = &save->plan.head;
    struct backend_stat data;
    int result = backend_stat(snapshot_data_name(series, head, name), &data);
    if (result)
        return backend_check(result, "stat", name);
    head->data_mtime_ns = data.mtime_ns;
    store_persist_point();
    result = snapshot_write_head(save->claim.manifest, head);
    if (result)
        return backend_check(result, "write",
                             snapshot_name(series, head->version, SNAPSHOT_MANIFEST, name));
    store_persist_point();
    return snapshot_commit(series, head);
}

/* The name may have passed to a new file that is still being written, as c.tmp does. */
static int open_file(struct save *save, const struct backend_id *id)
{
    const char *name = save->series->file;
    struct backend_stat file;
    int result = backend_open(name, BACKEND_READ, 0, &save->file);
    if (!result && !(result = backend_fstat(save->file, &file)) && backend_id_differs(&file.id, id))
        result = -ENOENT;
    return backend_check(result, "make a version of", name);
}

int snapshot_save(struct snapshot_series *series, const struct backend_id *id,
                  struct snapshot_changes *changes)
{
    struct save save = {.series = series, .changes = changes};
    struct snapshot_head *head = &save.plan.head;
    save.data.address = SNAPSHOT_BY_POSITION;
    int error = open_file(&save, id);
    if (!error && series->rank == 0)
        error = make_plan(&save);
    error = snapshot_agree(series, error);

    if (!error) {
        snapshot_broadcast(series, &save.plan, sizeof save.plan);
        if (!snapshot_is_full(head))
            lay_out_delta(&save);
        error = copy_data(&save);
    }
    if (!error)
        error = snapshot_write_table(series, &save.extents, head);
    if (!error)
        error = snapshot_agree(series, series->rank == 0 ? finish(&save) : error);
    if (!error) {
        series->current = head->version;
        series->current_token = head->token;
    }
    free(save.extents.items);
    backend_close(save.data.file);
    backend_close(save.file);
    snapshot_release(series, &save.claim, !error);
    return error;
}
