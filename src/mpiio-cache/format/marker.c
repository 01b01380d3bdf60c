#include "mpiio-cache/format/marker.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "mpiio-cache/format/v1.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define SUFFIX ".mpipmem"
enum { ENTRY_MAX = 64 };

/* ---- Names ---- */

int cache_marker_directory(const char *file, char directory[BACKEND_NAME_MAX])
{
    const char *slash = strrchr(file, '/'), *base = slash ? slash + 1 : file;
    char shortened[NAME_MAX];
    if (strlen(base) > 200) {
        snprintf(shortened, sizeof shortened, "%.180s-%016" PRIx64, base, core_hash_text(base, 0));
        base = shortened;
    }
    int length = snprintf(directory, BACKEND_NAME_MAX, "%.*s.%s" SUFFIX,
                          slash ? (int)(slash + 1 - file) : 0, file, base);
    return length < BACKEND_NAME_MAX ? 0 : -ENAMETOOLONG;
}

static void name_entry(struct cache_marker_id id, int format, char entry[ENTRY_MAX])
{
    static const char *const kinds[] = {"dirty", "draining", "creating", "moved",
                                        "left",  "spill",    "kept"};
    int length = snprintf(entry, ENTRY_MAX, "%016" PRIx64 "-%016" PRIx64, id.job, id.cache);
    if (format > 1)
        snprintf(entry + length, ENTRY_MAX - length, "-%" PRIu32 ".%s", id.index, kinds[id.kind]);
}

/* Returns the format, or 0 for a name that is no marker's. */
static int parse_entry(const char *entry, struct cache_marker_id *id)
{
    char *end, expected[ENTRY_MAX];
    id->job = strtoull(entry, &end, 16);
    id->cache = *end ? strtoull(end + 1, &end, 16) : 0;
    int format = *end ? CACHE_FORMAT : 1;
    id->index = *end ? strtoul(end + 1, &end, 10) : 0;
    for (id->kind = CACHE_MARKER_DIRTY; id->kind <= CACHE_MARKER_KEPT; id->kind++) {
        name_entry(*id, format, expected);
        if (strcmp(entry, expected) == 0)
            return format;
    }
    return 0;
}

struct place {
    char directory[BACKEND_NAME_MAX], path[BACKEND_NAME_MAX];
};

static int locate(const char *file, struct cache_marker_id id, int format, struct place *place)
{
    char entry[ENTRY_MAX];
    name_entry(id, format, entry);
    int error = cache_marker_directory(file, place->directory);
    return error ? error : backend_join(place->directory, entry, place->path);
}

int cache_marker_path(const char *file, struct cache_marker_id id, char path[BACKEND_NAME_MAX])
{
    struct place place;
    int error = locate(file, id, CACHE_FORMAT, &place);
    if (!error)
        memcpy(path, place.path, strlen(place.path) + 1);
    return error;
}

/* ---- Making and removing ---- */

static unsigned directory_mode(unsigned mode)
{
    return mode | (mode & 0444) >> 2;
}

static int create_empty(const struct place *place, unsigned mode, struct backend_file **file)
{
    int error = -ENOENT;
    store_persist_point();
    /* Whoever removes the last marker removes the directory, perhaps between these two steps. */
    for (int tries = 0; (error == -ENOENT || error == -ESTALE) && tries < 100; tries++) {
        error = backend_mkdir(place->directory, directory_mode(mode));
        if (error && error != -EEXIST)
            break;
        error = backend_open(place->path, BACKEND_WRITE | BACKEND_CREATE, mode, file);
    }
    return error;
}

/* Whoever may use the file may use its markers, whatever the umask of their writer. */
static void open_up(const struct place *place, unsigned mode, const struct backend_stat *status)
{
    if ((status->mode & mode) == mode)
        return;
    backend_set_mode(place->path, mode);
    backend_set_mode(place->directory, directory_mode(mode));
}

static int write_body(const struct cache_marking *marking)
{
    struct cache_marker_body body;
    memset(&body, 0, offsetof(struct cache_marker_body, name));
    body.file = marking->identity;
    body.shards = marking->shards;
    snprintf(body.store, sizeof body.store, "%s:%s", core_host_name(), marking->store);
    size_t bytes = offsetof(struct cache_marker_body, name) + 1 +
                   snprintf(body.name, sizeof body.name, "%s", marking->named);
    store_record_seal(&body.head, CACHE_MARKER_MAGIC, CACHE_FORMAT, bytes);
    store_persist_point();
    return backend_write(marking->lock, &body, bytes, 0);
}

/* The marker outlasts a power cut before any record does (I5). */
static int flush(struct backend_file *marker, const struct place *place)
{
    int error = backend_flush(marker);
    if (!error)
        error = backend_flush_directory(place->directory);
    return error ? error : backend_flush_parent(place->directory);
}

int cache_marker_create(struct cache_marking *marking)
{
    struct place place;
    struct backend_stat status;
    unsigned mode = 0600 | (marking->mode & 0066);
    marking->lock = NULL;
    int error = locate(marking->file, marking->id, CACHE_FORMAT, &place);
    if (!error)
        error = create_empty(&place, mode, &marking->lock);
    if (!error) {
        /* It is held before it is whole, so one that is whole and not held is dead. */
        backend_hold(marking->lock);
        error = write_body(marking);
    }
    if (!error && marking->flush)
        error = flush(marking->lock, &place);
    if (error || (error = backend_fstat(marking->lock, &status))) {
        cache_marker_remove(marking->file, marking->id, &marking->lock);
        return error;
    }
    /* A file that is yet to be created will itself be under the umask. */
    if (marking->id.kind != CACHE_MARKER_CREATING)
        open_up(&place, mode, &status);
    marking->date = marking->flush ? status.ctime_ns : 0;
    backend_keep_only_hold(&marking->lock);
    return 0;
}

int cache_marker_flush(const struct cache_marker *marker)
{
    struct place place;
    struct backend_file *file = NULL;
    int error = locate(marker->beside, marker->id, marker->format, &place);
    if (!error && !(error = backend_open(place.path, BACKEND_READ, 0, &file)))
        error = flush(file, &place);
    backend_close(file);
    return error;
}

static int remove_entry(const struct place *place, struct backend_file **lock)
{
    store_persist_point();
    int error = backend_remove(place->path);
    if (lock) {
        backend_close(*lock);
        *lock = NULL;
    }
    backend_rmdir(place->directory);
    return error;
}

int cache_marker_remove(const char *file, struct cache_marker_id id, struct backend_file **lock)
{
    struct place place;
    int error = locate(file, id, CACHE_FORMAT, &place);
    return error ? error : remove_entry(&place, lock);
}

int cache_marker_flush_removal(const char *file)
{
    char directory[BACKEND_NAME_MAX];
    int error = cache_marker_directory(file, directory);
    if (!error)
        error = backend_flush_directory(directory);
    return error == -ENOENT ? backend_flush_parent(directory) : error;
}

/* Format 1 left empty files there, by which the caches of one file knew of each other. */
static int remove_v1_leftover(const char *entry, void *directory)
{
    char path[BACKEND_NAME_MAX];
    if (strncmp(entry, "closed-", 7) == 0 && !backend_join(directory, entry, path))
        backend_remove(path);
    return 0;
}

int cache_marker_discard(const struct cache_marker *marker)
{
    struct place place;
    int error = locate(marker->beside, marker->id, marker->format, &place);
    if (!error && marker->format == 1)
        backend_list(place.directory, remove_v1_leftover, place.directory);
    if (!error)
        error = remove_entry(&place, NULL);
    return error == -ENOENT ? 0 : backend_check(error, "remove", place.path);
}

/* ---- Reading ---- */

struct reading {
    const char *file, *directory;
    struct cache_markers *markers;
    uint64_t only, except; /* caches, or 0 */
};

static int add(const struct reading *reading, const struct cache_marker *marker)
{
    struct cache_markers *markers = reading->markers;
    struct cache_marker *list = core_grow(markers->list, markers->count, sizeof *list);
    if (!list)
        return -ENOMEM;
    markers->list = list;
    list[markers->count] = *marker;
    return (list[markers->count++].beside = strdup(reading->file)) ? 0 : -ENOMEM;
}

static int read_body(const struct reading *reading, struct backend_file *file,
                     struct cache_marker *marker)
{
    struct cache_marker_body *body = &marker->body;
    size_t got;
    int error = backend_read(file, body, sizeof *body, 0, &got);
    struct backend_stat status;
    marker->blank = !got;
    marker->is_new = !got && !backend_fstat(file, &status) &&
                     llabs(core_date() - status.mtime_ns) < 10 * CORE_SECOND;
    marker->whole =
        store_record_check(&body->head, CACHE_MARKER_MAGIC, CACHE_FORMAT,
                           offsetof(struct cache_marker_body, name) + 1, got) == STORE_RECORD_GOOD;
    if (!marker->whole)
        memset(body, 0, sizeof *body);
    body->store[sizeof body->store - 1] = body->name[sizeof body->name - 1] = '\0';
    return error ? error : add(reading, marker);
}

/*
 * A marker of format 1 speaks for all shards. It is read as one that says nothing, and one more
 * for each shard that was dirty.
 */
static int read_v1(const struct reading *reading, struct backend_file *file,
                   struct cache_marker *marker)
{
    struct cache_v1_marker_head head;
    struct cache_v1_marker_entry entry;
    size_t got;
    int error = backend_read(file, &head, sizeof head, 0, &got);
    marker->whole = store_record_check(&head.head, CACHE_V1_MARKER_MAGIC, 1, sizeof head, got) ==
                        STORE_RECORD_GOOD &&
                    head.parts <= CACHE_V1_PARTS_MAX;
    marker->blank = marker->whole || !got;
    if (marker->whole) {
        bool same = head.name_hash == (uint32_t)core_hash_text(reading->file, 0);
        snprintf(marker->body.name, sizeof marker->body.name, "%.*s",
                 same ? BACKEND_NAME_MAX - 1 : (int)sizeof head.name,
                 same ? reading->file : head.name);
        marker->body.file = head.file;
        marker->body.shards = head.parts;
    }
    error = error ? error : add(reading, marker);
    marker->blank = false;
    for (uint32_t i = 0; i < marker->body.shards && !error; i++) {
        error = backend_read(file, &entry, sizeof entry, (i + 1) * sizeof entry, &got);
        bool whole = store_record_check(&entry.head, CACHE_V1_ENTRY_MAGIC, 1, sizeof entry, got) ==
                     STORE_RECORD_GOOD;
        marker->id.index = i;
        snprintf(marker->body.store, sizeof marker->body.store, "%.175s", whole ? entry.where : "");
        if (!error && (!whole || entry.unsynced))
            error = add(reading, marker);
    }
    return error;
}

static int read_entry(const char *entry, void *context)
{
    const struct reading *reading = context;
    struct cache_marker marker = {0};
    struct backend_file *file;
    char path[BACKEND_NAME_MAX];
    if (!(marker.format = parse_entry(entry, &marker.id)) ||
        (reading->only && marker.id.cache != reading->only) ||
        (reading->except && marker.id.cache == reading->except))
        return 0;
    if (marker.id.kind >= CACHE_MARKER_SPILL)
        return add(reading, &marker);
    int error = backend_join(reading->directory, entry, path);
    if (error || (error = backend_open(path, BACKEND_READ, 0, &file)))
        return error == -ENOENT || error == -ESTALE ? 0 : error;

    /* The body is written after the lock is taken, and the name goes before the lock does. */
    size_t first = reading->markers->count;
    error =
        marker.format == 1 ? read_v1(reading, file, &marker) : read_body(reading, file, &marker);
    int held = core_job.started && marker.id.job == core_job.id ? 1 : backend_held(file);
    if (held != 1 && backend_stat(path, &(struct backend_stat){0}) == -ENOENT)
        held = 1;
    for (size_t i = first; i < reading->markers->count; i++)
        reading->markers->list[i].holder = held < 0 ? CACHE_HOLDER_UNKNOWN : held;
    /* Its rename has not begun, so it says nothing of this file. Its writer may yet lock it. */
    if (!error && marker.id.kind == CACHE_MARKER_MOVED && marker.is_new && held != 1)
        free(reading->markers->list[--reading->markers->count].beside);
    backend_close(file);
    return error == -ESTALE ? 0 : error;
}

static int read_all(const char *file, uint64_t only, uint64_t except, struct cache_markers *markers)
{
    char directory[BACKEND_NAME_MAX];
    if (cache_marker_directory(file, directory))
        return 0;
    int error = backend_list(directory, read_entry,
                             &(struct reading){file, directory, markers, only, except});
    if (error == -EACCES && !backend_peek(directory, &(struct backend_stat){0}))
        core_warn_once("%s may lack another user's unsynced writes: there is no telling, as %s "
                       "may not be read",
                       file, directory);
    return error == -ENOENT || error == -ENOTDIR || error == -ESTALE || error == -EACCES
               ? 0
               : backend_check(error, "read", directory);
}

int cache_markers_read(const char *file, struct cache_markers *markers)
{
    return read_all(file, 0, 0, markers);
}

int cache_markers_add(const char *name, uint64_t cache, struct cache_markers *markers)
{
    for (size_t i = 0; i < markers->count; i++) {
        if (markers->list[i].id.cache == cache && strcmp(markers->list[i].beside, name) == 0)
            return 0;
    }
    return read_all(name, cache, 0, markers);
}

/* ---- Under other names ---- */

/* Bounds on a search, which an open has to wait for. */
enum { SEARCH_ENTRIES = 4096, SEARCH_DIRECTORIES = 64, SMALL_DIRECTORY = 16384 };

struct search {
    const char *file;
    const struct backend_id *id;
    struct cache_markers *markers;
    int entries, directories;
    bool any_dead;
};

static int search_entry(const char *entry, void *context)
{
    struct search *search = context;
    struct cache_markers found = {0};
    char base[NAME_MAX + 1], other[BACKEND_NAME_MAX], directory[BACKEND_NAME_MAX];
    int length = (int)strlen(entry) - (int)strlen(SUFFIX), error = 0;
    if (++search->entries > SEARCH_ENTRIES || search->directories == SEARCH_DIRECTORIES)
        return -E2BIG;
    if (*entry != '.' || length < 2 || strcmp(entry + length, SUFFIX) != 0)
        return 0;
    search->directories++;
    snprintf(base, sizeof base, "%.*s", length - 1, entry + 1);
    snprintf(other, sizeof other, "%s", search->file);
    backend_sibling(other, base);
    /* Those that cannot be read are most likely another file's, and not worth a word. */
    if (!cache_marker_directory(other, directory))
        backend_list(directory, read_entry, &(struct reading){other, directory, &found, 0, 0});
    for (const struct cache_marker *at = found.list; at < found.list + found.count && !error;
         at++) {
        search->any_dead |= at->holder != CACHE_HOLDER_LIVE;
        if (at->whole && backend_id_matches(&at->body.file, search->id))
            error = cache_markers_add(other, at->id.cache, search->markers);
    }
    cache_markers_free(&found);
    return error;
}

/*
 * Another process may have renamed or linked the file. Its markers then lie beside another name,
 * and no store may be left to tell which. A large directory is searched only on a sign of that: a
 * rename moves the ctime and not the mtime.
 */
static int search_directory(const char *file, const struct backend_stat *status,
                            struct cache_markers *markers)
{
    static _Atomic uint64_t cleared; /* the last directory in which no dead job had left any */
    struct search search = {file, &status->id, markers, .entries = 0};
    struct backend_stat parent;
    char directory[BACKEND_NAME_MAX];
    snprintf(directory, sizeof directory, "%s", file);
    backend_sibling(directory, ".");
    uint64_t hash = core_hash_text(directory, 0);
    bool suspect = status->ctime_ns != status->mtime_ns || status->links > 1;
    /* A directory with two links has no others in it. */
    if (hash == cleared || backend_peek(directory, &parent) || parent.links == 2 ||
        (!suspect && parent.size > SMALL_DIRECTORY))
        return 0;
    int error = backend_list(directory, search_entry, &search);
    if (!search.any_dead)
        cleared = hash;
    return CORE_MAX(error, 0);
}

static bool lie_beside(const struct cache_markers *markers, const char *name, uint64_t cache)
{
    for (const struct cache_marker *at = markers->list; at < markers->list + markers->count; at++) {
        if (at->id.cache == cache && at->id.kind != CACHE_MARKER_MOVED &&
            strcmp(at->beside, name) == 0)
            return true;
    }
    return false;
}

int cache_markers_follow(const char *file, const struct backend_stat *status, uint64_t own,
                         struct cache_markers *markers)
{
    char former[BACKEND_NAME_MAX], sibling[BACKEND_NAME_MAX];
    backend_revalidate_parent(file);
    int error = read_all(file, 0, own, markers);
    if (!error && status)
        error = search_directory(file, status, markers);
    for (size_t i = 0, count = markers->count; i < count && !error; i++) {
        const struct cache_marker *marker = &markers->list[i];
        uint64_t cache = marker->id.cache;
        if (marker->id.kind != CACHE_MARKER_MOVED || !marker->whole)
            continue;
        /* The directory may have moved, or be a copy. Then it is its own markers that count. */
        snprintf(former, sizeof former, "%s", marker->body.name);
        snprintf(sibling, sizeof sibling, "%s", file);
        backend_sibling(sibling, former);
        error = cache_markers_add(sibling, cache, markers);
        if (!error && !lie_beside(markers, sibling, cache))
            error = cache_markers_add(former, cache, markers);
    }
    return error;
}

void cache_markers_free(struct cache_markers *markers)
{
    for (size_t i = 0; i < markers->count; i++)
        free(markers->list[i].beside);
    free(markers->list);
    memset(markers, 0, sizeof *markers);
}

bool cache_marker_is_near(const struct cache_marker *marker)
{
    size_t length = strlen(core_host_name());
    return strncmp(marker->body.store, core_host_name(), length) == 0 &&
           marker->body.store[length] == ':';
}

bool cache_markers_exist(const char *file)
{
    char directory[BACKEND_NAME_MAX];
    return !cache_marker_directory(file, directory) &&
           backend_stat(directory, &(struct backend_stat){0}) != -ENOENT;
}
