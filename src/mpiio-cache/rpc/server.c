/* Carrying out orders about live pieces. */
#include "mpiio-cache/rpc/protocol.h"

#include "core/error.h"
#include "core/stores.h"
#include "mpiio-cache/log/replica.h"
#include "mpiio-cache/recovery/agent.h"
#include "mpiio-cache/shard/intent.h"

#include <string.h>

/* ---- Parts ---- */

/* A write to a part that is bypassed and empty is in the real file already. */
static int64_t epoch_of_write(const struct cache_part *part)
{
    bool through =
        part->control->bypassed && cache_piece_get(&part->piece.status->phase) != CACHE_UNSYNCED;
    return through ? 0 : (int64_t)part->control->epoch;
}

static int tell_size(struct cache_part *part, int64_t *size)
{
    struct cache_control *control = part->control;
    *size = control->size;
    if (!control->bypassed)
        return 0;
    bool empty = !control->dirty_slots;
    struct cache_stamp stamp;
    int error = cache_ledger_stamp(part, &stamp);
    *size = empty ? (int64_t)stamp.size : CORE_MAX(*size, (int64_t)stamp.size);
    return error;
}

static int64_t join(struct cache_part *part)
{
    struct cache_control *control = part->control;
    if (control->closing || cache_piece_get(&part->piece.status->phase) == CACHE_IDLE)
        return CACHE_NOT_NOW;
    bool *vacant = memchr(control->is_open, false, sizeof control->is_open);
    if (!vacant)
        return CACHE_TOO_MANY;
    *vacant = true;
    control->counters[vacant - control->is_open] = 0;
    return vacant - control->is_open;
}

static int64_t keep_books(struct cache_part *part, const struct cache_order *order)
{
    struct cache_control *control = part->control;
    int64_t result = 0;
    switch (order->verb) {
    case CACHE_COUNT:
        return atomic_fetch_add(&control->counters[order->number], order->value);
    case CACHE_SET_COUNT:
        return atomic_exchange(&control->counters[order->number], order->value);
    case CACHE_LOCK:
        return atomic_exchange(&control->locked, order->value);
    default:
        pthread_mutex_lock(&control->ledger);
        if (order->verb == CACHE_JOIN) {
            result = join(part);
        } else {
            control->is_open[order->number] = false;
            result = control->closing = !memchr(control->is_open, true, sizeof control->is_open);
        }
        pthread_mutex_unlock(&control->ledger);
        return result;
    }
}

/* Sends the start of a large run without copying it. */
static bool lend(struct cache_part *part, const struct cache_run *run, struct core_request *request)
{
    struct cache_loan loan;
    if (run->length < 4 * CACHE_BLOCK || !cache_part_lend(part, run, &loan) ||
        !core_reply_in_place(request, loan.data, loan.bytes))
        return false;
    if (!cache_loan_has_held(part, &loan))
        request->in_size = 0;
    return true;
}

static int serve_part(struct cache_part *part, const struct cache_order *order, size_t count,
                      struct core_request *request)
{
    const struct cache_run *runs = (const struct cache_run *)(order + 1);
    int64_t *result = request->result;
    bool done = true;
    int error = 0;
    switch (order->verb) {
    case CACHE_READ:
        if (order->value && lend(part, runs, request))
            return 0;
        return cache_part_read(part, runs, count, request->in);
    case CACHE_WRITE:
    case CACHE_WRITE_SMALL:
        error = order->verb == CACHE_WRITE
                    ? cache_part_write(part, runs, count, request->out)
                    : cache_part_write_small(part, runs->offset, runs->length, request->out, &done);
        result[0] = epoch_of_write(part);
        result[1] = done;
        return error;
    case CACHE_SIZE:
        return tell_size(part, result);
    case CACHE_WRITE_BACK:
        return cache_part_write_back(part, (int)order->value, (uint64_t *)result);
    case CACHE_BYPASS:
        return cache_part_bypass(part, (uint64_t *)result);
    case CACHE_REFRESH:
        return cache_part_refresh(part, order->value);
    case CACHE_CHANGES:
        result[0] = atomic_exchange(&part->control->changed, false);
        result[1] = atomic_exchange(&part->control->unreported, false);
        return 0;
    default:
        result[0] = keep_books(part, order);
        return 0;
    }
}

/* ---- Any piece ---- */

static int end_piece(struct cache_held *held, bool remove)
{
    struct cache_part *part = &held->part;
    int error = remove ? cache_part_remove(part) : 0;
    if (!error && remove)
        cache_piece_remove_folder(&part->piece);
    /* Without managers the host may be another process, which will see this. */
    if (part->control)
        part->control->closed = true;
    cache_held_dismiss(held);
    return error;
}

static int serve_held(struct cache_held *held, const struct cache_order *order,
                      struct core_request *request)
{
    struct cache_piece *piece = &held->part.piece;
    size_t count = (request->head_size - sizeof *order) / sizeof(struct cache_run);
    bool full;
    int error;
    switch (order->verb) {
    case CACHE_APPEND:
        error = cache_journal_append(piece, order->value, (const struct cache_run *)(order + 1),
                                     count, request->out, &full);
        request->result[0] = full;
        return error;
    case CACHE_TRIM:
        return cache_journal_trim(piece, order->value);
    case CACHE_SET_PHASE:
        if (order->value == CACHE_IDLE && held->part.marker)
            cache_ledger_close_marker(&held->part);
        return cache_piece_set(piece, &piece->status->phase, order->value);
    case CACHE_END:
        return end_piece(held, order->value);
    default:
        return serve_part(&held->part, order, count, request);
    }
}

/* ---- New journals ---- */

struct search {
    uint64_t id;
    char path[PATH_MAX];
};

static int find_own_store(struct cache_held *held, void *context)
{
    struct search *search = context;
    if (held->part.piece.plan->id == search->id)
        cache_piece_store_path(&held->part.piece, search->path);
    return 0;
}

/* The store of this rank's own part of the cache, if it has one; else as the commission says. */
static int open_journals_store(const struct cache_commission *commission, struct store **store)
{
    struct search search = {.id = commission->plan.id};
    char own[PATH_MAX];
    core_hints_job_path(own);
    int error = cache_held_each(commission->plan.name, find_own_store, &search);
    if (!error && !*search.path)
        error = core_path_expand(*commission->pattern ? commission->pattern : own, search.path);
    if (error || (error = store_open(search.path, commission->flush, true, store)))
        return error;
    if (store_identity(*store) == commission->owner)
        return core_fail(MPI_ERR_INFO_VALUE,
                         "pmem_failsafe=log needs separate stores, but two hosts share %s: put %%r "
                         "or %%h in pmem_path",
                         search.path);
    return 0;
}

static int make_journal(const struct cache_commission *commission, int64_t *busy)
{
    struct store *store = NULL;
    struct cache_gate gate = {0};
    struct cache_part made = {0};
    struct cache_held *held = NULL;
    struct cache_plan plan = commission->plan;
    char folder[CACHE_PIECE_NAME_MAX];
    cache_folder_name(plan.name, folder);
    int error = open_journals_store(commission, &store);
    if (!error)
        *busy = (error = cache_gate_enter(store, folder, &gate)) == MPI_ERR_FILE_IN_USE;
    if (!error) {
        int64_t bound = plan.capacity ? (int64_t)plan.capacity : cache_journal_share(store);
        plan.capacity = CORE_MIN(bound, CORE_MIN(store_medium_size(store->fd), 1024 * CORE_GIB));
        error = cache_journal_create(gate.folder, &plan, &made.piece);
    }
    if (error || (error = cache_held_host(&made, store, &held)))
        cache_part_remove(&made);
    cache_held_release(held);
    cache_part_close(&made);
    cache_gate_leave(&gate);
    store_close(store);
    return *busy ? 0 : error;
}

int cache_serve(struct core_request *request, int source)
{
    const struct cache_order *order = request->head;
    (void)source;
    if (order->verb >= CACHE_VISIT_VERBS)
        return cache_visit_serve(request);
    if (order->verb == CACHE_MAKE_JOURNAL) {
        struct cache_commission commission;
        memcpy(&commission, request->out, sizeof commission);
        return make_journal(&commission, request->result);
    }
    struct cache_held *held = cache_held_find(order->label);
    if (!held)
        return core_fail(MPI_ERR_NO_SUCH_FILE, "the file's cache is closed");
    int error = serve_held(held, order, request);
    cache_held_release(held);
    return error;
}
