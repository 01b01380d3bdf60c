#include "mpiio-cache/shard/intent.h"

#include "core/error.h"
#include "core/job.h"
#include "mpiio-cache/format/marker.h"
#include "snapshot/snapshot.h"

#include <string.h>

/* An intent vouches for a minute (verdict.c), so a long write-back renews it. */
#define RENEWAL (10 * CORE_SECOND)

int cache_ledger_stamp(struct cache_part *part, struct cache_stamp *stamp)
{
    struct backend_stat status = {0};
    int error = backend_fstat(part->disk, &status);
    *stamp = (struct cache_stamp){status.ctime_ns, status.size, 0};
    return backend_check(error, "examine", part->piece.plan->name);
}

int cache_ledger_restamp(struct cache_part *part, struct cache_stamp stamp)
{
    struct cache_piece *piece = &part->piece;
    pthread_mutex_lock(&part->control->ledger);
    int error = part->control->writers ? 0 : cache_piece_set_stamp(piece, stamp);
    if (!error && cache_piece_get(&piece->status->stranger))
        error = cache_piece_set(piece, &piece->status->stranger, false);
    pthread_mutex_unlock(&part->control->ledger);
    return error;
}

void cache_ledger_found_size(struct cache_part *part, int64_t size)
{
    struct cache_control *control = part->control;
    control->disk_size = control->found_size = size;
    for (size_t i = 0; i < CORE_COUNT(control->traces); i++)
        atomic_store_explicit(&control->traces[i], 0, memory_order_relaxed);
}

/* Chunks far apart share a trace, which only hides some holes. */
static size_t trace_of(const struct cache_part *part, uint64_t offset)
{
    return offset / CACHE_CHUNK / part->piece.plan->parts % CACHE_TRACES;
}

bool cache_ledger_is_hole(const struct cache_part *part, uint64_t block)
{
    const struct cache_control *control = part->control;
    int64_t offset = (int64_t)block * CACHE_BLOCK;
    size_t trace = trace_of(part, offset);
    return offset >= control->disk_size ||
           (offset >= control->found_size && !(control->traces[trace / 8] >> trace % 8 & 1));
}

/*
 * Only the marker's maker keeps it open, and closes it before it goes: NFS and FUSE cannot remove
 * the directory of a file that someone has open.
 */
static int borrow_marker(const struct cache_part *part, struct backend_file **marker)
{
    return (*marker = part->marker) ? 0 : cache_marker_open(part->piece.plan, marker);
}

static void return_marker(const struct cache_part *part, struct backend_file *marker)
{
    if (marker != part->marker)
        backend_close(marker);
}

void cache_ledger_close_marker(struct cache_part *part)
{
    pthread_mutex_lock(&part->control->ledger);
    backend_close(part->marker);
    part->marker = NULL;
    pthread_mutex_unlock(&part->control->ledger);
}

static bool is_explained(const struct cache_part *part, int64_t ctime)
{
    const struct cache_plan *plan = part->piece.plan;
    struct backend_file *marker;
    if (plan->parts == 1 || !(plan->flags & CACHE_MARKED) || borrow_marker(part, &marker))
        return false;
    bool explained = cache_marker_explains(marker, plan->parts, ctime);
    return_marker(part, marker);
    return explained;
}

/*
 * Takes a new stamp. That would hide a change which this cache did not make, and which may have
 * left clean blocks stale, so such a change is recorded first. The caller holds `ledger`.
 */
static int look_again(struct cache_part *part, struct cache_stamp *stamp)
{
    struct cache_piece *piece = &part->piece;
    int error = cache_ledger_stamp(part, stamp);
    stamp->intent = piece->status->stamp.intent;
    if (error || !part->usage || part->control->writers ||
        stamp->ctime == piece->status->stamp.ctime || cache_piece_get(&piece->status->stranger))
        return error;
    if (is_explained(part, stamp->ctime))
        return 0;
    return cache_piece_set(piece, &piece->status->stranger, true);
}

/* Records the stamp in the part and in the marker. The caller holds `ledger`. */
static int record(struct cache_part *part, struct cache_stamp stamp, bool unsynced, bool flush)
{
    const struct cache_piece *piece = &part->piece;
    if (!cache_part_is_kept(part))
        return 0;
    int error = cache_piece_set_stamp(piece, stamp);
    /* A revived part has no usage, and leaves the marker to whoever leads the recovery. */
    if (error || !(piece->plan->flags & CACHE_MARKED) || !part->usage)
        return error;

    struct cache_marker_entry entry = {.unsynced = unsynced, .stamp = stamp};
    if (stamp.intent)
        entry.probe = part->control->probe;
    char store[PATH_MAX];
    cache_piece_store_path(piece, store);
    snprintf(entry.where, sizeof entry.where, "%.48s:%.126s", core_host_name(), store);
    struct backend_file *marker;
    /* A marker that the user has deleted, with the directory perhaps, has no reader left. */
    if ((error = borrow_marker(part, &marker)))
        return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
    if (flush && !part->control->marker_named)
        part->control->marker_named = !(error = cache_marker_flush_name(piece->plan));
    if (!error || error == MPI_ERR_NO_SUCH_FILE)
        error = cache_marker_write(marker, piece->plan->name, piece->plan->index, &entry, flush);
    return_marker(part, marker);
    return error;
}

static bool is_unsynced(const struct cache_part *part)
{
    return cache_piece_get(&part->piece.status->phase) == CACHE_UNSYNCED;
}

/*
 * A synced part may be swept away, so the marker must never count on one. It still warns before
 * there is data, as writers wait for `ledger`, which the caller holds.
 */
static int change_phase(struct cache_part *part, enum cache_phase phase, bool flush)
{
    struct cache_piece *piece = &part->piece;
    enum cache_phase before = cache_piece_get(&piece->status->phase);
    bool unsynced = phase == CACHE_UNSYNCED;
    struct cache_stamp stamp;
    int error = look_again(part, &stamp);
    if (!error && unsynced)
        error = cache_piece_set(piece, &piece->status->phase, phase);
    if (!error)
        error = record(part, stamp, unsynced, flush);
    if (!error && !unsynced)
        return cache_piece_set(piece, &piece->status->phase, phase);
    if (error && unsynced)
        CORE_KEEPING_MESSAGE(cache_piece_set(piece, &piece->status->phase, before));
    return error;
}

int cache_ledger_set_phase(struct cache_part *part, enum cache_phase phase, bool flush)
{
    pthread_mutex_lock(&part->control->ledger);
    bool changes = cache_piece_get(&part->piece.status->phase) != phase;
    int error = changes ? change_phase(part, phase, flush) : 0;
    pthread_mutex_unlock(&part->control->ledger);
    return error;
}

/*
 * Comes before a change to the real file: a write, or with NULL one of size. With level 2 this node
 * may be lost, and its unflushed writes to the marker with it. The caller holds `ledger`.
 */
static int intend(struct cache_part *part, const struct backend_iovec *write)
{
    struct cache_stamp stamp = part->piece.status->stamp;
    int64_t now = core_date();
    if (stamp.intent && now - stamp.intent < RENEWAL)
        return 0;
    if (!stamp.intent)
        part->control->probe = write ? cache_probe_of(write) : (struct cache_probe){0};
    stamp.intent = now;
    return record(part, stamp, is_unsynced(part), part->levels & CORE_LEVEL_LOG);
}

int cache_ledger_begin(struct cache_part *part, bool resizing)
{
    pthread_mutex_lock(&part->control->ledger);
    int error = look_again(part, &(struct cache_stamp){0});
    if (!error && resizing)
        error = intend(part, NULL);
    part->control->writers += !error;
    pthread_mutex_unlock(&part->control->ledger);
    return error;
}

static int write_pieces(struct cache_part *part, const struct backend_iovec *pieces, size_t count)
{
    struct cache_control *control = part->control;
    if (!count)
        return 0;
    int64_t bytes = 0;
    pthread_mutex_lock(&control->ledger);
    int error = intend(part, pieces);
    for (size_t i = 0; i < count; i++) {
        bytes += (int64_t)pieces[i].length;
        if (part->history)
            snapshot_wrote(part->history, pieces[i].offset, pieces[i].length);
    }
    control->unreported |= !part->history;
    control->changed = true;
    pthread_mutex_unlock(&control->ledger);
    if (error)
        return error;

    store_persist_point();
    size_t trace = trace_of(part, pieces->offset);
    control->traces[trace / 8] |= 1U << trace % 8;
    cache_raise(&control->disk_size,
                (int64_t)(pieces[count - 1].offset + pieces[count - 1].length));
    error = backend_write_list(part->disk, pieces, count);
    if (error)
        return backend_check(error, "write", part->piece.plan->name);
    control->written_back += bytes;
    return 0;
}

int cache_ledger_end(struct cache_part *part, bool flush)
{
    /* The intent lasts until the flush is over, as a power cut may undo any write before it. */
    int flushed = flush ? backend_flush(part->disk) : 0, error = 0;
    struct cache_stamp stamp;
    pthread_mutex_lock(&part->control->ledger);
    if (--part->control->writers == 0 && !(error = cache_ledger_stamp(part, &stamp)))
        error = record(part, stamp, is_unsynced(part), false);
    pthread_mutex_unlock(&part->control->ledger);
    return flushed ? backend_check(flushed, "flush", part->piece.plan->name) : error;
}

void cache_batch_start(struct cache_batch *batch, struct cache_part *part)
{
    batch->part = part;
    batch->error = 0;
    batch->count = 0;
}

int cache_batch_finish(struct cache_batch *batch)
{
    if (!batch->error)
        batch->error = write_pieces(batch->part, batch->pieces, batch->count);
    batch->count = 0;
    return batch->error;
}

void cache_batch_add(struct cache_batch *batch, int64_t offset, const void *data, size_t length)
{
    /* A request's pieces ascend. */
    const struct backend_iovec *last = batch->count ? &batch->pieces[batch->count - 1] : NULL;
    if (batch->count == CORE_COUNT(batch->pieces) ||
        (last && (uint64_t)offset < last->offset + last->length))
        cache_batch_finish(batch);
    batch->pieces[batch->count++] =
        (struct backend_iovec){.offset = offset, .data = data, .length = length};
}
