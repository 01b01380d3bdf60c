/*
 * Each store writes one data file of a snapshot, and then an empty mark that also says how many
 * files there are. A snapshot is whole when all its marks exist. So no rank has to hear from
 * another, which a job that is being killed could not count on.
 */
#include "snapshot/set/series.h"

#include "snapshot/directory.h"
#include "store/media/map.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define OWNER_MAGIC "mpmSETOW"
#define OWNER "owner"
#define LOCK "lock"
#define BEHIND "behind"
#define PATIENCE (2 * CORE_SECOND) /* a killed job's ranks can outlive its launcher */
enum { FORMAT = 1, ENTRY_MAX = 72, BELOW_ROOT = 160 };

_Static_assert(sizeof(struct snapshot_owner) == 8528, "stored as it is");

/* snapshot_name_root has left room for all that lies below. */
static const char *join(const char *directory, const char *entry, char path[BACKEND_NAME_MAX])
{
    if (backend_join(directory, entry, path))
        path[0] = '\0';
    return path;
}

/* ---- Series ---- */

void snapshot_owner_seal(struct snapshot_owner *owner)
{
    store_record_seal(&owner->record, OWNER_MAGIC, FORMAT, sizeof *owner);
}

bool snapshot_owner_is_sound(const struct snapshot_owner *owner)
{
    return store_record_check(&owner->record, OWNER_MAGIC, FORMAT, sizeof *owner, sizeof *owner) ==
               STORE_RECORD_GOOD &&
           !owner->set.name[sizeof owner->set.name - 1] &&
           !owner->set.namespace_[sizeof owner->set.namespace_ - 1] &&
           !owner->directory[sizeof owner->directory - 1];
}

static int refuse_directory(int result, const char *directory)
{
    int error = backend_check(result, "keep versions in", directory);
    if (!error)
        return 0;
    return core_fail(error, "%s; pmem_checkpoint_dir takes a directory that all hosts can write",
                     core_message());
}

int snapshot_name_root(const char *parent, const char *name, char root[BACKEND_NAME_MAX])
{
    char above[BACKEND_NAME_MAX], entry[SNAPSHOT_ENTRY_SIZE];
    snapshot_name_versions(name, entry);
    int result = backend_canonical(*parent ? parent : ".", above);
    /* Naming that very directory works too. */
    if (!result && *parent && strcmp(strrchr(above, '/') + 1, entry) == 0)
        memcpy(root, above, sizeof above);
    else if (!result)
        result = backend_join(strcmp(above, "/") == 0 ? "" : above, entry, root);
    if (!result && strlen(root) >= BACKEND_NAME_MAX - BELOW_ROOT)
        result = -ENAMETOOLONG;
    return refuse_directory(result, *parent ? parent : "the working directory");
}

static bool read_owner(const char *directory, struct snapshot_owner *owner)
{
    char path[BACKEND_NAME_MAX];
    struct backend_file *file;
    size_t got = 0;
    if (backend_open(join(directory, OWNER, path), BACKEND_READ, 0, &file))
        return false;
    int result = backend_read(file, owner, sizeof *owner, 0, &got);
    backend_close(file);
    return !result && got == sizeof *owner && snapshot_owner_is_sound(owner);
}

struct owner_walk {
    const char *root;
    snapshot_owner_visitor *visit;
    void *context;
    int error;
};

static int visit_series(const char *entry, void *context)
{
    struct owner_walk *walk = context;
    struct snapshot_owner owner;
    char directory[BACKEND_NAME_MAX] = "";
    if (!strchr(entry, '-') || !read_owner(join(walk->root, entry, directory), &owner))
        return 0;
    memcpy(owner.directory, directory, sizeof directory);
    walk->error = walk->visit(&owner, walk->context);
    return walk->error != 0;
}

int snapshot_each_owner(const char *root, snapshot_owner_visitor *visit, void *context)
{
    struct owner_walk walk = {root, visit, context, 0};
    int result = backend_list(root, visit_series, &walk);
    if (walk.error || result == -ENOENT || result == -ENOTDIR)
        return walk.error;
    return backend_check(result, "list", root);
}

int snapshot_series_create(const struct snapshot_owner *owner)
{
    char path[BACKEND_NAME_MAX];
    struct snapshot_owner found;
    if (read_owner(owner->directory, &found) && found.record.checksum == owner->record.checksum)
        return 0;
    struct backend_file *file = NULL;
    int result = snapshot_make_directory(owner->directory);
    if (!result)
        result = backend_open(join(owner->directory, OWNER, path), BACKEND_WRITE | BACKEND_CREATE,
                              0600, &file);
    if (!result)
        result = backend_write(file, owner, sizeof *owner, 0);
    if (!result)
        result = backend_flush(file);
    backend_close(file);
    return refuse_directory(result, owner->directory);
}

int snapshot_series_lock(const char *directory, struct backend_file **lock)
{
    char path[BACKEND_NAME_MAX];
    *lock = NULL;
    /* Where nothing can be written, or no lock reaches other hosts, there is none to take. */
    if (backend_open(join(directory, LOCK, path), BACKEND_WRITE | BACKEND_CREATE, 0600, lock) ||
        backend_hold(*lock))
        return 0;
    for (int64_t start = core_now(); backend_held(*lock) == 1; core_sleep(10 * CORE_MILLISECOND)) {
        if (core_now() - start > PATIENCE) {
            backend_close(*lock);
            *lock = NULL;
            return core_fail(MPI_ERR_FILE_IN_USE,
                             "the name is in use, by this job or another, in %s: free it, or set "
                             "pmem_namespace",
                             directory);
        }
    }
    return 0;
}

void snapshot_series_set_behind(const char *directory, bool behind)
{
    char path[BACKEND_NAME_MAX];
    struct backend_file *file = NULL;
    join(directory, BEHIND, path);
    if (!behind)
        (void)backend_remove(path);
    else if (backend_open(path, BACKEND_WRITE | BACKEND_CREATE, 0600, &file) == 0)
        backend_close(file);
}

bool snapshot_series_is_behind(const char *directory)
{
    char path[BACKEND_NAME_MAX];
    struct backend_stat found;
    return backend_stat(join(directory, BEHIND, path), &found) == 0;
}

static int find_other(const char *entry, void *unused)
{
    (void)unused;
    return strcmp(entry, OWNER) != 0 && strcmp(entry, LOCK) != 0 && strcmp(entry, BEHIND) != 0;
}

void snapshot_series_remove_if_empty(const char *directory)
{
    char path[BACKEND_NAME_MAX];
    if (backend_list(directory, find_other, NULL) != 0)
        return;
    (void)backend_remove(join(directory, OWNER, path));
    (void)backend_remove(join(directory, LOCK, path));
    snapshot_series_set_behind(directory, false);
    (void)backend_rmdir(directory);
    snprintf(path, sizeof path, "%s", directory);
    *strrchr(path, '/') = '\0';
    (void)backend_rmdir(path);
}

/* ---- Names ---- */

int snapshot_id_compare(const struct snapshot_id *a, const struct snapshot_id *b)
{
    if (a->opened != b->opened)
        return a->opened < b->opened ? -1 : 1;
    if (a->commits != b->commits)
        return a->commits < b->commits ? -1 : 1;
    return (a->round > b->round) - (a->round < b->round);
}

static const char *name_id(const struct snapshot_id *id, char entry[ENTRY_MAX])
{
    snprintf(entry, ENTRY_MAX, "%" PRId64 ".%" PRId64 ".%" PRId64, id->opened, id->commits,
             id->round);
    return entry;
}

static const char *name_mark(int file, int files, char entry[ENTRY_MAX])
{
    snprintf(entry, ENTRY_MAX, "%d.%d.ok", file, files);
    return entry;
}

/* Reads numbers that are joined by dots. The caller sees that they spell the name. */
static void parse_numbers(const char *text, int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char *end;
        numbers[i] = strtoll(text, &end, 10);
        text = end + (*end == '.');
    }
}

const char *snapshot_id_path(const char *directory, const struct snapshot_id *id,
                             char path[BACKEND_NAME_MAX])
{
    char entry[ENTRY_MAX];
    return join(directory, name_id(id, entry), path);
}

const char *snapshot_data_path(const char *directory, const struct snapshot_id *id, int file,
                               char path[BACKEND_NAME_MAX])
{
    char snapshot[BACKEND_NAME_MAX], entry[ENTRY_MAX];
    snprintf(entry, sizeof entry, "%d.data", file);
    return join(snapshot_id_path(directory, id, snapshot), entry, path);
}

/* ---- Listing ---- */

/* The number of files that a mark speaks of, or 0 if `entry` is no mark. */
static int parse_mark(const char *entry)
{
    char spelt[ENTRY_MAX];
    int64_t numbers[2];
    parse_numbers(entry, numbers, 2);
    if (numbers[0] < 0 || numbers[0] >= numbers[1] || numbers[1] > INT_MAX)
        return 0;
    return strcmp(entry, name_mark((int)numbers[0], (int)numbers[1], spelt)) ? 0 : (int)numbers[1];
}

struct marks {
    int count, files;
};

static int count_mark(const char *entry, void *context)
{
    struct marks *marks = context;
    int files = parse_mark(entry);
    marks->count += files > 0;
    marks->files = CORE_MAX(marks->files, files);
    return 0;
}

static int add_snapshot(const char *entry, void *context)
{
    struct snapshot_listing *listing = context;
    char spelt[ENTRY_MAX];
    int64_t numbers[3];
    parse_numbers(entry, numbers, 3);
    struct snapshot_id id = {numbers[0], numbers[1], numbers[2]};
    if (strchr(entry, '-') || id.opened >= STORE_INDEX_MAX_COUNT ||
        strcmp(entry, name_id(&id, spelt)) != 0)
        return 0;
    struct snapshot_listed *items = core_grow(listing->items, listing->count, sizeof *items);
    if (!items)
        return -ENOMEM;
    listing->items = items;
    items[listing->count++] = (struct snapshot_listed){.id = id};
    return 0;
}

static int by_id(const void *left, const void *right)
{
    return snapshot_id_compare(left, right);
}

int snapshot_series_list(const char *directory, struct snapshot_listing *listing)
{
    *listing = (struct snapshot_listing){0};
    int result = backend_list(directory, add_snapshot, listing);
    if (result == -ENOENT || result == -ENOTDIR)
        return 0;
    if (listing->count > 0)
        qsort(listing->items, listing->count, sizeof *listing->items, by_id);
    for (size_t i = 0; i < listing->count && !result; i++) {
        char path[BACKEND_NAME_MAX];
        struct snapshot_listed *item = &listing->items[i];
        struct marks marks = {0};
        result = backend_list(snapshot_id_path(directory, &item->id, path), count_mark, &marks);
        item->files = marks.count == marks.files ? marks.files : 0;
        result = result == -ENOENT ? 0 : result; /* a running job has just removed it */
    }
    return backend_check(result, "list", directory);
}

bool snapshot_series_has(const char *directory, const struct snapshot_listed *listed)
{
    char path[BACKEND_NAME_MAX];
    struct marks marks = {0};
    (void)backend_list(snapshot_id_path(directory, &listed->id, path), count_mark, &marks);
    return marks.count > 0 && marks.count == marks.files;
}

/* ---- Removing ---- */

struct removal {
    const char *snapshot;
    bool only_marks;
};

static int remove_entry(const char *entry, void *context)
{
    const struct removal *removal = context;
    char path[BACKEND_NAME_MAX];
    if (removal->only_marks && !parse_mark(entry))
        return 0;
    int result = backend_remove(join(removal->snapshot, entry, path));
    return result == -ENOENT ? 0 : result;
}

int snapshot_series_remove(const char *directory, const struct snapshot_id *id)
{
    char path[BACKEND_NAME_MAX];
    snapshot_id_path(directory, id, path);
    int result = backend_list(path, remove_entry, &(struct removal){path, true});
    /* No mark outlives its data: the marks are gone for good before any data goes. */
    if (!result)
        result = backend_flush_directory(path);
    store_persist_point();
    if (!result)
        result = backend_list(path, remove_entry, &(struct removal){path, false});
    if (!result)
        result = backend_rmdir(path);
    /* Another store may be removing it too, and NFS keeps a file that someone still reads. */
    return backend_check(result == -ENOENT || result == -ENOTEMPTY ? 0 : result, "remove", path);
}

int snapshot_series_prune(const char *directory, int64_t keep, bool unfinished)
{
    struct snapshot_listing listing;
    int error = snapshot_series_list(directory, &listing);
    size_t oldest = listing.count, newest_whole = 0;
    for (size_t i = listing.count; i-- > 0 && keep > 0;) {
        oldest = i;
        keep -= listing.items[i].files > 0;
        newest_whole = listing.items[i].files > 0 ? CORE_MAX(newest_whole, i) : newest_whole;
    }
    /* Oldest first, so that a crash never makes an old snapshot the newest. */
    for (size_t i = 0; i < listing.count && !error; i++)
        if (i < oldest || (!listing.items[i].files && (unfinished || i < newest_whole)))
            error = snapshot_series_remove(directory, &listing.items[i].id);
    free(listing.items);
    return error;
}

int snapshot_series_mark(const char *directory, const struct snapshot_id *id, int file, int files,
                         int64_t keep)
{
    char snapshot[BACKEND_NAME_MAX], path[BACKEND_NAME_MAX], entry[ENTRY_MAX];
    struct backend_file *mark = NULL;
    join(snapshot_id_path(directory, id, snapshot), name_mark(file, files, entry), path);
    /* The way to the data file is durable before its mark exists. */
    int result = backend_flush_directory(directory);
    if (!result)
        result = backend_flush_directory(snapshot);
    store_persist_point();
    if (!result)
        result = backend_open(path, BACKEND_WRITE | BACKEND_CREATE, 0600, &mark);
    backend_close(mark);
    if (result)
        return backend_check(result, "create", path);

    /* Most stores stop at once, at a mark that is still missing. */
    bool whole = true;
    struct backend_stat found;
    for (int i = 1; i < files && whole; i++)
        whole = !backend_stat(join(snapshot, name_mark((file + i) % files, files, entry), path),
                              &found);
    /* The marks are durable before any older snapshot goes. Whoever saw it whole may have pruned
     * this one already, if a later one has overtaken it. */
    result = backend_flush_directory(snapshot);
    store_persist_point();
    if (!result && whole && keep != CORE_KEEP_ALL && snapshot_series_prune(directory, keep, false))
        core_warn_once("%s", core_message()); /* the snapshot stands; the next will try again */
    return backend_check(result == -ENOENT ? 0 : result, "flush", snapshot);
}
