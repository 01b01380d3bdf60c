#include "mpiio-cache/shard/file.h"

#include "core/base/job.h"
#include "core/ending.h"
#include "mpiio-cache/log/header.h"
#include "mpiio-cache/shard/versions.h"

#include <errno.h>
#include <stdlib.h>

enum { FINGERPRINT_MAX = 64 };

/* ---- The header ---- */

int cache_shard_edit(struct cache_shard *shard, struct cache_header *header)
{
    int error = cache_mutex_lock(shard->pool, &shard->control->header);
    if (error || cache_header_read(shard->pool, shard->ref, header))
        return error;
    cache_mutex_unlock(&shard->control->header);
    return core_fail(MPI_ERR_IO, "%s is damaged in a file's header", shard->pool->file.path);
}

static int write_header(struct cache_shard *shard, struct cache_header *header)
{
    header->sequence++;
    return cache_header_write(shard->pool, shard->ref, header);
}

int cache_shard_save(struct cache_shard *shard, struct cache_header *header)
{
    int error = header ? write_header(shard, header) : 0;
    cache_mutex_unlock(&shard->control->header);
    return error;
}

int cache_shard_publish(struct cache_shard *shard, struct cache_header *header)
{
    int error = cache_shard_save(shard, header);
    if (error || !shard->policy.copies)
        return error;
    struct cache_replicas replicas = cache_replicas_of(shard, shard->policy.index);
    error = cache_replicas_update(&replicas, header);
    /* Then no block will change owner any more, and a replica that lags does no harm (I7). */
    return core_is_ending() ? 0 : error;
}

bool cache_fingerprints_drop(struct cache_header *header, int64_t start, int64_t end)
{
    bool any = false;
    for (int i = 0; i < CACHE_FINGERPRINTS; i++) {
        struct cache_fingerprint *fingerprint = &header->fingerprints[i];
        if (fingerprint->length && fingerprint->offset < end &&
            fingerprint->offset + fingerprint->length > start) {
            *fingerprint = (struct cache_fingerprint){0};
            any = true;
        }
    }
    return any;
}

struct cache_fingerprint cache_fingerprint_of(const struct backend_iovec *write)
{
    size_t length = CORE_MIN(write->length, FINGERPRINT_MAX), skipped = write->length - length;
    return (struct cache_fingerprint){
        (int64_t)(write->offset + skipped), length,
        (uint32_t)core_hash((const char *)write->data + skipped, length, 0)};
}

void cache_fingerprints_add(struct cache_header *header, struct cache_fingerprint fingerprint)
{
    size_t last = 0;
    while (last < CACHE_FINGERPRINTS - 1 && header->fingerprints[last].length)
        last++;
    memmove(header->fingerprints + 1, header->fingerprints, last * sizeof fingerprint);
    header->fingerprints[0] = fingerprint;
}

/* ---- Names ---- */

const char *cache_shard_name(const struct cache_shard *shard)
{
    static _Thread_local struct cache_header header;
    cache_header_read(shard->pool, shard->ref, &header);
    return header.name;
}

bool cache_shard_present_name(const struct cache_shard *shard, char name[BACKEND_NAME_MAX])
{
    int error = backend_name(shard->file, name);
    if (error)
        snprintf(name, BACKEND_NAME_MAX, "%s", cache_shard_name(shard));
    return error != -ENOENT;
}

void cache_shard_marker_place(const struct cache_shard *shard, const char *former,
                              char beside[BACKEND_NAME_MAX])
{
    if (cache_markers_exist(former) || !cache_shard_present_name(shard, beside))
        snprintf(beside, BACKEND_NAME_MAX, "%s", former);
    else
        backend_sibling(beside, former);
}

int cache_shard_check(const struct cache_shard *shard, int result, const char *verb)
{
    return result ? backend_check(result, verb, cache_shard_name(shard)) : 0;
}

/* ---- Markers ---- */

struct cache_marker_id cache_shard_marker_id(const struct cache_shard *shard,
                                             enum cache_marker_kind kind)
{
    return (struct cache_marker_id){core_job.id, shard->policy.cache, shard->policy.index, kind};
}

struct cache_marking cache_shard_marking(const struct cache_shard *shard,
                                         enum cache_marker_kind kind, const char *name)
{
    return (struct cache_marking){.id = cache_shard_marker_id(shard, kind),
                                  .file = name,
                                  .named = name,
                                  .identity = shard->control->identity.id,
                                  .shards = shard->policy.shards,
                                  .mode = shard->control->mode,
                                  .store = shard->pool->store->path,
                                  .flush = shard->policy.careful};
}

/* Gives the process a new lock to hold, or none, and returns the one that it had. */
static struct backend_file *swap_lock(struct cache_shard *shard, struct backend_file *lock)
{
    pthread_mutex_lock(&shard->mutex);
    struct backend_file *had = shard->marker;
    shard->marker = lock;
    shard->marking = shard->control->markings;
    pthread_mutex_unlock(&shard->mutex);
    return had;
}

static int mark(struct cache_shard *shard, struct cache_header *header)
{
    struct cache_control *control = shard->control;
    char name[BACKEND_NAME_MAX];
    bool named = cache_shard_present_name(shard, name);
    if (strcmp(name, header->name) != 0) {
        memcpy(header->name, name, strlen(name) + 1);
        /* Recovery finds the marker by the name in the header. */
        int error = write_header(shard, header);
        if (error)
            return error;
    }
    if (!named || header->flags & CACHE_UNMARKED)
        return 0;
    struct cache_marking marking = cache_shard_marking(shard, CACHE_MARKER_DIRTY, name);
    int failed = cache_marker_create(&marking);
    control->markings++;
    backend_close(swap_lock(shard, marking.lock));
    if (marking.date)
        control->skew = marking.date - core_date();
    /* Other shards may have theirs, so this one would seem clean if lost, and tear a commit. */
    bool tears = (failed == -ENOSPC || failed == -EDQUOT) && cache_is_transactional(shard) &&
                 shard->policy.shards > 1 && !shard->policy.copies;
    if (!failed || tears)
        return backend_check(failed, "create a marker beside", name);
    core_warn_once("cannot create a marker beside %s (%s): after a crash, only a job that reaches "
                   "this one's stores will know of unsynced data",
                   name, backend_strerror(failed));
    header->flags |= CACHE_UNMARKED;
    control->unmarkable = true;
    return write_header(shard, header);
}

/* What the records say of the file must allow for what others have done to it meanwhile. */
static int check_size(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    struct backend_stat status;
    int error = cache_shard_check(shard, backend_fstat(shard->file, &status), "examine");
    if (error)
        return error;
    cache_lower(&control->floor, (int64_t)status.size);
    if ((int64_t)status.size > control->size)
        cache_raise(&control->data_end, (int64_t)status.size);
    return 0;
}

int cache_shard_mark(struct cache_shard *shard)
{
    struct cache_header header;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    if (!shard->control->marked && !(error = check_size(shard)) && !(error = mark(shard, &header)))
        shard->control->marked = true;
    cache_shard_save(shard, NULL);
    return error;
}

bool cache_shard_is_clean(const struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    uint32_t current = control->current;
    const struct cache_generation *generation = cache_generation(control, current);
    return control->oldest == current && !generation->segments && !generation->layers &&
           generation->cut == CACHE_UNCUT;
}

static int remove_marker(struct cache_shard *shard, const struct cache_header *header)
{
    struct cache_marker_id id = cache_shard_marker_id(shard, CACHE_MARKER_DIRTY);
    struct backend_file *lock = swap_lock(shard, NULL);
    char beside[BACKEND_NAME_MAX];
    shard->control->markings++;
    snprintf(beside, sizeof beside, "%s", header->name);
    int failed = cache_marker_remove(beside, id, &lock);
    if (failed == -ENOENT) {
        cache_shard_marker_place(shard, header->name, beside);
        failed = cache_marker_remove(beside, id, NULL);
    }
    /* A marker that came back after a power cut would claim that a lost store had data. */
    if (!failed && shard->policy.durable)
        failed = cache_marker_flush_removal(beside);
    return failed == -ENOENT ? 0 : cache_shard_check(shard, failed, "remove the marker of");
}

int cache_shard_unmark(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    struct cache_header header;
    struct cache_pause pause;
    if (!control->marked)
        return 0;
    int error = cache_shard_edit(shard, &header);
    if (error)
        return error;
    bool clean = false;
    if (!(error = cache_writers_pause(shard->pool, &pause))) {
        clean = control->marked && cache_shard_is_clean(shard) && !control->intents;
        control->marked = control->marked && !clean;
        cache_writers_resume(shard->pool, &pause);
    }
    if (clean && !(header.flags & CACHE_UNMARKED))
        error = remove_marker(shard, &header);
    cache_shard_save(shard, NULL);
    return error;
}

int cache_shard_hold_marker(struct cache_shard *shard, enum cache_marker_kind kind,
                            struct cache_held_marker *held)
{
    char name[BACKEND_NAME_MAX];
    cache_shard_present_name(shard, name);
    struct cache_marking marking = cache_shard_marking(shard, kind, name);
    marking.flush = false; /* it speaks only to those who come while the job lives */
    int error = cache_marker_create(&marking);
    backend_close(held->lock);
    free(held->beside);
    *held = (struct cache_held_marker){marking.lock, strdup(name)};
    return error;
}

void cache_shard_drop_marker(struct cache_shard *shard, enum cache_marker_kind kind,
                             struct cache_held_marker *held)
{
    char beside[BACKEND_NAME_MAX];
    cache_shard_marker_place(shard, held->beside ? held->beside : cache_shard_name(shard), beside);
    cache_marker_remove(beside, cache_shard_marker_id(shard, kind), &held->lock);
    free(held->beside);
    held->beside = NULL;
}

void cache_shard_release_marker(struct cache_shard *shard)
{
    char directory[BACKEND_NAME_MAX];
    pthread_mutex_lock(&shard->mutex);
    if (shard->marker && shard->marking != shard->control->markings) {
        backend_close(shard->marker);
        shard->marker = NULL;
        /* On NFS, a file that is in use keeps its directory. */
        if (!shard->control->marked && !cache_marker_directory(cache_shard_name(shard), directory))
            backend_rmdir(directory);
    }
    pthread_mutex_unlock(&shard->mutex);
}

/* ---- The file's bytes ---- */

/* Finds the first range at or after `offset` that may hold data. */
static int find_data(struct cache_shard *shard, int64_t offset, int64_t *start, int64_t *stop)
{
    pthread_mutex_lock(&shard->mutex);
    *start = shard->data_start;
    *stop = shard->data_stop;
    pthread_mutex_unlock(&shard->mutex);
    if (offset >= *start && offset < *stop)
        return 0;
    uint64_t from, to;
    int error = backend_next_data(shard->file, offset, &from, &to);
    if (error)
        return error;
    *start = (int64_t)CORE_MIN(from, INT64_MAX);
    *stop = (int64_t)CORE_MIN(to, INT64_MAX);
    pthread_mutex_lock(&shard->mutex);
    shard->data_start = *start;
    shard->data_stop = *stop;
    pthread_mutex_unlock(&shard->mutex);
    return 0;
}

int cache_file_fetch(struct cache_shard *shard, char *data, size_t bytes, int64_t offset)
{
    int64_t start, stop;
    size_t got = 0;
    int error = find_data(shard, offset, &start, &stop);
    size_t hole = error || start <= offset ? 0 : CORE_MIN((size_t)(start - offset), bytes);
    if (!error && hole < bytes)
        error = backend_read(shard->file, data + hole, bytes - hole, offset + hole, &got);
    memset(data, 0, hole);
    memset(data + hole + got, 0, bytes - hole - got);
    shard->control->fetched += (int64_t)got;
    report_add(shard->tally, REPORT_FETCHED, (int64_t)got);
    report_peak(shard->tally, REPORT_REACH, offset + (int64_t)(hole + got));
    return cache_shard_check(shard, error, "read");
}

static void count_change(struct cache_control *control)
{
    if (!control->touched)
        control->touched = true;
    if (!control->unflushed)
        control->unflushed = true;
}

int cache_file_put(struct cache_shard *shard, const struct backend_iovec *runs, size_t count)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += (int64_t)runs[i].length;
    count_change(shard->control);
    cache_versions_wrote(shard, runs, count);
    store_persist_point();
    int error = count == 1 ? backend_write(shard->file, runs->data, runs->length, runs->offset)
                           : backend_write_list(shard->file, runs, count);
    /* A flush or a stamp that came in between does not cover these bytes. */
    count_change(shard->control);
    shard->control->written_back += error ? 0 : bytes;
    core_ending_extend();
    return error;
}

int cache_file_flush(struct cache_shard *shard)
{
    struct cache_control *control = shard->control;
    if (control->damaged)
        return core_fail(MPI_ERR_IO, "earlier writes to %s may be lost: a flush of them has failed",
                         cache_shard_name(shard));
    if (!atomic_exchange(&control->unflushed, false))
        return 0;
    bool exposed = atomic_exchange(&control->exposed, false);
    int error = backend_flush(shard->file);
    if (error) {
        /* The kernel reports a lost write once. Only what the log still has can be written again.
         */
        control->unflushed = true;
        control->damaged = exposed;
    }
    return cache_shard_check(shard, error, "flush");
}

int cache_file_resize_real(struct cache_shard *shard, int64_t cut, int64_t size, bool reserve)
{
    struct backend_stat status;
    int error = backend_fstat(shard->file, &status);
    if (error)
        return cache_shard_check(shard, error, "examine");
    int64_t before = (int64_t)status.size, least = CORE_MIN(before, cut);
    if (least == before && size <= before && !reserve)
        return 0;
    count_change(shard->control);
    store_persist_point();
    if (least < before && !(error = backend_truncate(shard->file, least)))
        cache_versions_resized(shard, least);
    if (!error && (reserve || size > least))
        error = reserve ? backend_allocate(shard->file, size) : backend_truncate(shard->file, size);
    if (!error && size > least)
        cache_versions_resized(shard, size);
    count_change(shard->control);
    /* No record could bring the change back, and later ones count on it (I10). */
    if (!error && shard->policy.careful)
        error = backend_flush(shard->file);
    return cache_shard_check(shard, error, "resize");
}
