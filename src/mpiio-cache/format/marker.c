#include "mpiio-cache/format/marker.h"

#include "core/error.h"
#include "core/job.h"
#include "store/media/map.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LEFT_PREFIX "closed-"

/* ---- Names ---- */

static int name_directory(const char *file, char directory[BACKEND_NAME_MAX])
{
    const char *slash = strrchr(file, '/'), *base = slash ? slash + 1 : file;
    char shortened[NAME_MAX];
    if (strlen(base) > 200) {
        snprintf(shortened, sizeof shortened, "%.180s-%016" PRIx64, base, core_hash_text(base, 0));
        base = shortened;
    }
    int length = snprintf(directory, BACKEND_NAME_MAX, "%.*s.%s.mpipmem",
                          slash ? (int)(slash + 1 - file) : 0, file, base);
    return length < BACKEND_NAME_MAX ? 0 : -ENAMETOOLONG;
}

static void name_entry(uint64_t job, uint64_t id, char entry[64])
{
    snprintf(entry, 64, "%016" PRIx64 "-%016" PRIx64, job, id);
}

static bool parse_entry(const char *entry, uint64_t *job, uint64_t *id)
{
    char *end, expected[64];
    *job = strtoull(entry, &end, 16);
    *id = *end ? strtoull(end + 1, NULL, 16) : 0;
    name_entry(*job, *id, expected);
    return strcmp(entry, expected) == 0;
}

static int64_t parse_left(const char *entry)
{
    size_t prefix = strlen(LEFT_PREFIX);
    return strncmp(entry, LEFT_PREFIX, prefix) == 0 ? strtoll(entry + prefix, NULL, 10) : 0;
}

struct place {
    char directory[BACKEND_NAME_MAX], path[BACKEND_NAME_MAX];
};

static int locate(const struct cache_plan *plan, struct place *place)
{
    char entry[64];
    name_entry(plan->job, plan->id, entry);
    int error = name_directory(plan->name, place->directory);
    return error ? error : backend_join(place->directory, entry, place->path);
}

/* ---- One's own marker ---- */

static int write_blank(struct backend_file *marker, const struct cache_plan *plan,
                       const struct backend_stat *file)
{
    struct cache_marker_entry *entries = calloc(plan->parts + 2, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    struct cache_marker_head head = {.id = plan->id, .file = plan->file, .parts = plan->parts};
    size_t length = strlen(plan->name);
    head.name_hash = (uint32_t)core_hash_text(plan->name, 0);
    snprintf(head.name, sizeof head.name, "%.191s",
             plan->name + length - CORE_MIN(length, sizeof head.name - 1));
    store_record_seal(&head.head, CACHE_MARKER_MAGIC, CACHE_FORMAT, sizeof head);
    memcpy(entries, &head, sizeof head);
    for (uint32_t i = 1; i < plan->parts + 2; i++) {
        entries[i].stamp = (struct cache_stamp){file->ctime_ns, file->size, 0};
        store_record_seal(&entries[i].head, CACHE_ENTRY_MAGIC, CACHE_FORMAT, sizeof *entries);
    }
    int error = backend_write(marker, entries, (plan->parts + 2) * sizeof *entries, 0);
    free(entries);
    return error;
}

int cache_marker_create(const struct cache_plan *plan, const struct backend_stat *file,
                        struct backend_file **marker)
{
    struct place place;
    unsigned mode = 0600 | (file->mode & 0066);
    int error = locate(plan, &place);
    *marker = NULL;
    store_persist_point();
    /* The last cache to end removes the directory, perhaps between these two steps. */
    for (int tries = 0; !error || (error == -ENOENT && tries < 100); tries++) {
        error = backend_mkdir(place.directory, mode | (mode & 0444) >> 2);
        if (!error || error == -EEXIST)
            error = backend_open(place.path, BACKEND_WRITE | BACKEND_CREATE | BACKEND_EXCLUSIVE,
                                 mode, marker);
        if (!error)
            break;
    }
    if (error == -EACCES || error == -EPERM || error == -EROFS || error == -ENAMETOOLONG) {
        core_warn_once("cannot create %s (%s): after a crash, only a job that reaches this one's "
                       "stores will know of unsynced data",
                       place.directory, backend_strerror(error));
        return 0;
    }
    if (!error) {
        /* It is held before it is whole, so one that is whole and not held is dead. */
        backend_hold(*marker);
        error = write_blank(*marker, plan, file);
    }
    if (error) {
        backend_close(*marker);
        *marker = NULL;
        cache_marker_remove(plan, false);
    }
    return backend_check(error, "create", place.path);
}

int cache_marker_open(const struct cache_plan *plan, struct backend_file **marker)
{
    struct place place;
    int error = locate(plan, &place);
    if (!error)
        error = backend_open(place.path, BACKEND_WRITE, 0, marker);
    return backend_check(error, "open", place.path);
}

int cache_marker_write(struct backend_file *marker, const char *file, uint32_t index,
                       struct cache_marker_entry *entry, bool flush)
{
    store_record_seal(&entry->head, CACHE_ENTRY_MAGIC, CACHE_FORMAT, sizeof *entry);
    store_persist_point();
    int error = backend_write(marker, entry, sizeof *entry, (index + 1) * sizeof *entry);
    if (!error && flush)
        error = backend_flush(marker);
    return backend_check(error, "write the marker of", file);
}

int cache_marker_flush_name(const struct cache_plan *plan)
{
    struct place place;
    int error = locate(plan, &place);
    if (!error)
        error = backend_flush_directory(place.directory);
    if (!error)
        error = backend_flush_parent(place.directory);
    return backend_check(error, "flush the marker of", plan->name);
}

struct tally {
    const struct place *place;
    int markers, left;
    int64_t older_than; /* remove what friends left, if it is */
};

static int count_entry(const char *entry, void *context)
{
    struct tally *tally = context;
    uint64_t job, id;
    char path[BACKEND_NAME_MAX];
    int64_t ctime = parse_left(entry);
    tally->markers += parse_entry(entry, &job, &id);
    tally->left += ctime != 0;
    if (ctime && ctime < tally->older_than && !backend_join(tally->place->directory, entry, path))
        backend_remove(path);
    return 0;
}

static struct tally count_entries(const struct place *place, int64_t older_than)
{
    struct tally tally = {.place = place, .older_than = older_than};
    backend_list(place->directory, count_entry, &tally);
    return tally;
}

/* Leaves the file's ctime for the friends, and returns it. */
static int64_t leave_ctime(const struct place *place, const char *file)
{
    struct backend_stat status;
    struct backend_file *left = NULL;
    char entry[64], path[BACKEND_NAME_MAX];
    if (backend_stat(file, &status))
        return 0;
    snprintf(entry, sizeof entry, LEFT_PREFIX "%" PRId64, status.ctime_ns);
    if (!backend_join(place->directory, entry, path))
        backend_open(path, BACKEND_CREATE | BACKEND_EXCLUSIVE | BACKEND_WRITE, 0600, &left);
    backend_close(left);
    return status.ctime_ns;
}

int cache_marker_remove(const struct cache_plan *plan, bool vouch)
{
    struct place place;
    if (locate(plan, &place))
        return 0;
    int64_t left =
        vouch && count_entries(&place, 0).markers > 1 ? leave_ctime(&place, plan->name) : 0;
    store_persist_point();
    int error = backend_remove(place.path);
    if (backend_rmdir(place.directory) && !count_entries(&place, left).markers) {
        count_entries(&place, INT64_MAX);
        backend_rmdir(place.directory);
    }
    return error && error != -ENOENT ? backend_check(error, "remove", place.path) : 0;
}

bool cache_marker_has_friends(const struct cache_plan *plan)
{
    struct place place;
    if (locate(plan, &place))
        return false;
    struct tally tally = count_entries(&place, 0);
    return tally.markers + tally.left > 1;
}

/* ---- Others' markers ---- */

static int open_entry(const char *directory, const char *entry, struct backend_file **marker)
{
    char path[BACKEND_NAME_MAX];
    int error = backend_join(directory, entry, path);
    return error ? error : backend_open(path, BACKEND_READ, 0, marker);
}

static int is_suspect(const char *entry, void *directory)
{
    uint64_t job, id;
    struct backend_file *marker;
    if (!parse_entry(entry, &job, &id) || job == core_job.id ||
        open_entry(directory, entry, &marker))
        return false;
    bool held = backend_held(marker) == 1;
    backend_close(marker);
    return !held;
}

bool cache_marker_calls_for_recovery(const char *file)
{
    char directory[BACKEND_NAME_MAX];
    if (name_directory(file, directory))
        return true;
    int found = backend_list(directory, is_suspect, directory);
    if (found != -ENOENT)
        return found;
    strrchr(directory, '/')[1] = '\0';
    return access(file, W_OK) == 0 && access(directory, W_OK) != 0;
}

static int read_entries(struct backend_file *disk, struct cache_marker *marker)
{
    size_t count = marker->parts + 1, got;
    if (!(marker->entries = calloc(count, sizeof *marker->entries)))
        return -ENOMEM;
    int error = backend_read(disk, marker->entries, count * sizeof *marker->entries,
                             sizeof(struct cache_marker_head), &got);
    for (struct cache_marker_entry *entry = marker->entries; entry < marker->entries + count;
         entry++) {
        if (store_record_check(&entry->head, CACHE_ENTRY_MAGIC, CACHE_FORMAT, sizeof *entry,
                               sizeof *entry) != STORE_RECORD_GOOD)
            *entry = (struct cache_marker_entry){.unsynced = true};
        entry->where[sizeof entry->where - 1] = '\0';
    }
    return error;
}

static int read_marker(struct backend_file *disk, const char *file, struct cache_marker *marker)
{
    struct cache_marker_head head;
    struct backend_stat status;
    size_t got;
    int error = backend_read(disk, &head, sizeof head, 0, &got);
    if (error || (error = backend_fstat(disk, &status)))
        return error;
    int held = backend_held(disk);
    marker->live = held == 1;
    marker->unsure = held < 0;
    marker->blank = got == 0;
    /* Its maker may be between creating and holding it. */
    marker->live |= marker->blank && core_date() - status.mtime_ns < 10 * CORE_SECOND;
    enum store_record_status verdict =
        store_record_check(&head.head, CACHE_MARKER_MAGIC, CACHE_FORMAT, sizeof head, got);
    if (verdict != STORE_RECORD_GOOD || head.id != marker->id || head.parts > CACHE_PARTS_MAX)
        return 0;
    marker->parts = head.parts;
    marker->file = head.file;
    if (head.name_hash != (uint32_t)core_hash_text(file, 0))
        snprintf(marker->old_name, sizeof marker->old_name, "%.191s", head.name);
    return read_entries(disk, marker);
}

bool cache_marker_explains(struct backend_file *disk, uint32_t parts, int64_t ctime)
{
    struct cache_marker marker = {.parts = parts};
    bool explained = false;
    for (uint32_t i = read_entries(disk, &marker) ? parts : 0; i < parts; i++)
        explained |= marker.entries[i].stamp.ctime == ctime || marker.entries[i].stamp.intent;
    free(marker.entries);
    return explained;
}

struct reading {
    const char *file, *directory;
    struct cache_markers *markers;
};

static int add_marker(const char *entry, void *context)
{
    struct reading *reading = context;
    struct cache_markers *markers = reading->markers;
    struct cache_marker marker = {0};
    markers->left_ctime = CORE_MAX(markers->left_ctime, parse_left(entry));
    if (!parse_entry(entry, &marker.job, &marker.id))
        return 0;
    struct cache_marker *list = core_grow(markers->list, markers->count, sizeof marker);
    if (!list)
        return -ENOMEM;
    markers->list = list;
    struct backend_file *disk;
    int error = open_entry(reading->directory, entry, &disk);
    if (error)
        return error == -ENOENT ? 0 : error;
    error = read_marker(disk, reading->file, &marker);
    list[markers->count++] = marker;
    backend_close(disk);
    return error;
}

int cache_markers_read(const char *file, struct cache_markers *markers)
{
    char directory[BACKEND_NAME_MAX];
    memset(markers, 0, sizeof *markers);
    if (name_directory(file, directory))
        return 0;
    int error = backend_list(directory, add_marker, &(struct reading){file, directory, markers});
    return error && error != -ENOENT && error != -ENOTDIR ? backend_check(error, "read", directory)
                                                          : 0;
}

void cache_markers_free(struct cache_markers *markers)
{
    for (size_t i = 0; i < markers->count; i++)
        free(markers->list[i].entries);
    free(markers->list);
    memset(markers, 0, sizeof *markers);
}
