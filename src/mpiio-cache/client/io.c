/* Reads and writes: cutting a request by owner, and sending few messages for it. */
#include "core/ending.h"
#include "core/error.h"
#include "mpiio-cache/client/handle.h"
#include "mpiio-cache/format/extent.h"
#include "mpiio-cache/log/redo.h"
#include "mpiio-cache/rpc/protocol.h"

#include <stdlib.h>
#include <string.h>

/* A request has at most PARCELS messages under way, which bounds its memory at about 20 MiB. */
enum { PARCELS = 16, PARCEL_RUNS = 2048, LOCAL_RUNS = 256 };

/* Runs for one owner, of up to a chunk's worth of bytes. */
struct parcel {
    struct core_call call;
    bool sent;
    size_t count;
    int64_t bytes;
    bool adjacent; /* in the user's buffer, which then serves as the message */
    char *copy;    /* else this does */
    int64_t at[PARCEL_RUNS];
    struct cache_order order;
    struct cache_run runs[PARCEL_RUNS];
};

struct transfer {
    struct cache *cache;
    bool writing;
    char *data;
    int error;
    char *message;  /* of the error */
    int64_t remote; /* bytes */
    struct parcel *parcels[PARCELS];
    bool holding; /* parcels wait at their owners until the write is in a lane */

    /* Runs for this store's part that follow one another in the buffer. */
    size_t count;
    int64_t start, end;
    struct cache_run runs[LOCAL_RUNS];
};

static uint32_t owner_of(const struct cache *cache, int64_t offset)
{
    return cache->parts == 1 ? 0 : (uint64_t)offset / CACHE_CHUNK % cache->parts;
}

static bool is_in_one_chunk(const struct cache_run *run)
{
    return (run->offset ^ (cache_run_end(run) - 1)) < CACHE_CHUNK;
}

static void start_call(struct cache *cache, struct core_call *call, int rank)
{
    const struct core_request *request = &call->request;
    if (rank != core_job.rank) {
        cache_count(cache, CACHE_MESSAGES, 1);
        cache_count(cache, CACHE_MESSAGE_BYTES,
                    (int64_t)(request->head_size + request->out_size + request->in_size));
    }
    core_call_start(call, rank, CORE_SERVICE_CACHE);
}

/* ---- Level 2 ---- */

static int route_to_journal(const struct cache *cache, struct cache_label label)
{
    for (size_t i = 0; i < cache->journal_count; i++) {
        struct cache_label own = cache->journals[i]->part.piece.label;
        if (own.index == label.index && own.copy == label.copy)
            return core_job.rank;
    }
    return cache_route(cache->part, label);
}

/* Copies a write that its owner has answered to that one's journals. `order` heads the request. */
static int log_write(struct cache *cache, struct cache_order *order,
                     const struct core_request *written)
{
    if (!cache->copies || !written->result[0])
        return 0;
    struct core_call calls[CORE_COPIES_MAX];
    order->verb = CACHE_APPEND;
    order->value = written->result[0];
    for (uint32_t i = 0; i < cache->copies; i++) {
        order->label.copy = i + 1;
        calls[i].request = *written;
        start_call(cache, &calls[i], route_to_journal(cache, order->label));
    }
    int error = 0;
    bool full = false;
    for (uint32_t i = 0; i < cache->copies; i++) {
        order->label.copy = i + 1; /* A call to this rank reads its head only now. */
        int failed = core_call_finish(&calls[i]);
        error = error ? error : failed;
        full |= !failed && calls[i].request.result[0];
    }
    if (error || !full)
        return error;
    return cache_tell_write_back(cache->part, order->label.index, 1,
                                 (struct cache_order){.verb = CACHE_WRITE_BACK});
}

/* ---- Parcels ---- */

static void note_error(struct transfer *transfer, int error)
{
    if (error && !transfer->error) {
        transfer->error = error;
        transfer->message = strdup(core_message());
    }
}

/* Copies between the user's buffer and the parcel's own. */
static void repack(const struct transfer *transfer, const struct parcel *parcel)
{
    char *packed = parcel->copy;
    for (size_t i = 0; i < parcel->count && !parcel->adjacent; i++) {
        char *user = transfer->data + parcel->at[i];
        int64_t bytes = cache_run_bytes(&parcel->runs[i]);
        memcpy(transfer->writing ? packed : user, transfer->writing ? user : packed, bytes);
        packed += bytes;
    }
}

static void send_parcel(struct transfer *transfer, struct parcel *parcel)
{
    if (parcel->sent || !parcel->count || transfer->error)
        return;
    if (!parcel->adjacent && !parcel->copy && !(parcel->copy = malloc(CACHE_CHUNK))) {
        note_error(transfer, core_fail_memory());
        return;
    }
    char *data = parcel->adjacent ? transfer->data + parcel->at[0] : parcel->copy;
    struct core_request *request = &parcel->call.request;
    *request = (struct core_request){
        .head = &parcel->order,
        .head_size = sizeof parcel->order + parcel->count * sizeof *parcel->runs,
    };
    if (transfer->writing) {
        repack(transfer, parcel);
        request->out = data;
        request->out_size = parcel->bytes;
        request->held = transfer->holding;
    } else {
        request->in = data;
        request->in_size = parcel->bytes;
        parcel->order.value = parcel->count == 1 && parcel->runs->count == 1;
    }
    start_call(transfer->cache, &parcel->call,
               cache_route(transfer->cache->part, parcel->order.label));
    parcel->sent = true;
}

/* An owner that lends a run gives it a stretch at a time, and none that went stale on the way. */
static int read_rest(struct cache *cache, struct parcel *parcel)
{
    struct core_request *request = &parcel->call.request;
    struct cache_run *run = parcel->runs, whole = *run;
    int error = 0;
    while (!error && parcel->order.value && (int64_t)request->in_size < run->length) {
        parcel->order.value = request->in_size > 0;
        run->offset += (int64_t)request->in_size;
        run->length -= (int64_t)request->in_size;
        request->in = (char *)request->in + request->in_size;
        request->in_size = run->length;
        start_call(cache, &parcel->call, parcel->call.rank);
        error = core_call_finish(&parcel->call);
    }
    *run = whole;
    return error;
}

static void finish_parcel(struct transfer *transfer, struct parcel *parcel)
{
    send_parcel(transfer, parcel);
    if (parcel->sent) {
        int error = core_call_finish(&parcel->call);
        if (!error && !transfer->writing)
            error = read_rest(transfer->cache, parcel);
        if (!error && transfer->writing)
            error = log_write(transfer->cache, &parcel->order, &parcel->call.request);
        else if (!error)
            repack(transfer, parcel);
        note_error(transfer, error);
    }
    parcel->sent = false;
    parcel->count = 0;
}

static void add_to_parcel(struct transfer *transfer, uint32_t owner, const struct cache_run *run,
                          int64_t at)
{
    /* Two parcels take turns for each owner, so that one is packed while the other travels. */
    uint32_t parts = transfer->cache->parts;
    size_t turn = parts <= PARCELS / 2 ? (size_t)(at / CACHE_CHUNK / parts % 2) * parts : 0;
    struct parcel **place = &transfer->parcels[(owner + turn) % PARCELS], *parcel = *place;
    if (!parcel) {
        if (!(parcel = *place = malloc(sizeof *parcel))) {
            note_error(transfer, core_fail_memory());
            return;
        }
        memset(parcel, 0, offsetof(struct parcel, at));
    }
    int64_t bytes = cache_run_bytes(run);
    if (parcel->count &&
        (parcel->sent || parcel->order.label.index != owner || parcel->bytes + bytes > CACHE_CHUNK))
        finish_parcel(transfer, parcel);
    if (!parcel->count) {
        parcel->order = (struct cache_order){
            .verb = transfer->writing ? CACHE_WRITE : CACHE_READ,
            .label = {transfer->cache->part->piece.label.id, owner, 0},
        };
        parcel->bytes = 0;
        parcel->adjacent = true;
    }
    parcel->at[parcel->count] = at;
    parcel->runs[parcel->count++] = *run;
    parcel->adjacent &= at == parcel->at[0] + parcel->bytes;
    parcel->bytes += bytes;
    if (parcel->count == PARCEL_RUNS || parcel->bytes > CACHE_CHUNK / 2)
        send_parcel(transfer, parcel);
}

/* ---- This store's part ---- */

static void finish_local(struct transfer *transfer)
{
    struct cache_part *part = transfer->cache->part;
    char *data = transfer->data + transfer->start;
    if (transfer->count && !transfer->error)
        note_error(transfer, transfer->writing
                                 ? cache_part_write(part, transfer->runs, transfer->count, data)
                                 : cache_part_read(part, transfer->runs, transfer->count, data));
    transfer->count = 0;
}

static void add_local(struct transfer *transfer, const struct cache_run *run, int64_t at)
{
    if (transfer->count == LOCAL_RUNS || (transfer->count && at != transfer->end))
        finish_local(transfer);
    if (!transfer->count)
        transfer->start = at;
    transfer->runs[transfer->count++] = *run;
    transfer->end = at + cache_run_bytes(run);
}

/* ---- Requests ---- */

static void begin(struct transfer *transfer, struct cache *cache, bool writing, char *data)
{
    memset(transfer, 0, offsetof(struct transfer, runs));
    transfer->cache = cache;
    transfer->writing = writing;
    transfer->data = data;
}

/* Sets the first `limit` bytes of the runs on their way. */
static void dispatch(struct transfer *transfer, const struct cache_run *runs, size_t count,
                     int64_t limit)
{
    const struct cache *cache = transfer->cache;
    struct cache_cutter cutter = cache_cutter(runs, count);
    cutter.limit = limit;
    struct cache_run run;
    int64_t at;
    while (!transfer->error && cache_cut(&cutter, CACHE_CHUNK_SHIFT, &run, &at)) {
        uint32_t owner = owner_of(cache, run.offset);
        transfer->remote += owner == cache->index ? 0 : cache_run_bytes(&run);
        if (owner == cache->index && !(transfer->writing && cache->copies))
            add_local(transfer, &run, at);
        else
            add_to_parcel(transfer, owner, &run, at);
    }
    for (int i = 0; i < PARCELS; i++) {
        if (transfer->parcels[i])
            send_parcel(transfer, transfer->parcels[i]);
    }
}

static int conclude(struct transfer *transfer)
{
    finish_local(transfer);
    for (int i = 0; i < PARCELS; i++) {
        if (transfer->parcels[i]) {
            finish_parcel(transfer, transfer->parcels[i]);
            free(transfer->parcels[i]->copy);
            free(transfer->parcels[i]);
        }
    }
    if (transfer->error) {
        core_describe("%s", transfer->message ? transfer->message : "out of memory");
        free(transfer->message);
        return transfer->error;
    }
    if (transfer->remote)
        cache_count(transfer->cache, CACHE_BYTES_REMOTE, transfer->remote);
    return 0;
}

static int move(struct cache *cache, bool writing, const struct cache_run *runs, size_t count,
                char *data, int64_t limit)
{
    struct transfer transfer;
    begin(&transfer, cache, writing, data);
    dispatch(&transfer, runs, count, limit);
    return conclude(&transfer);
}

static int write_small(struct cache *cache, struct cache_run run, const void *data, bool *done)
{
    uint32_t owner = owner_of(cache, run.offset);
    if (owner == cache->index && !cache->copies)
        return cache_part_write_small(cache->part, run.offset, run.length, data, done);

    struct {
        struct cache_order order;
        struct cache_run run;
    } head = {{.verb = CACHE_WRITE_SMALL, .label = {cache->part->piece.label.id, owner, 0}}, run};
    struct core_call call;
    call.request = (struct core_request){
        .head = &head, .head_size = sizeof head, .out = data, .out_size = run.length};
    start_call(cache, &call, cache_route(cache->part, head.order.label));
    int error = core_call_finish(&call);
    if (error || !(*done = call.request.result[1]))
        return error;
    if (owner != cache->index)
        cache_count(cache, CACHE_BYTES_REMOTE, run.length);
    return log_write(cache, &head.order, &call.request);
}

/* A large write within one chunk travels to its owner while the lane is being filled. */
static int write_by_lane(struct cache *cache, struct cache_run run, const void *data, int lane)
{
    struct transfer transfer;
    begin(&transfer, cache, true, (char *)data);
    transfer.holding = run.length >= CACHE_BLOCK && is_in_one_chunk(&run);
    if (transfer.holding)
        dispatch(&transfer, &run, 1, run.length);
    note_error(&transfer, cache_lane_write(cache->part, lane, run.offset, run.length, data));
    if (!transfer.holding)
        dispatch(&transfer, &run, 1, run.length);
    for (int i = 0; i < PARCELS && transfer.holding; i++) {
        if (transfer.parcels[i] && transfer.parcels[i]->sent)
            core_call_release(&transfer.parcels[i]->call, !transfer.error);
    }
    return conclude(&transfer);
}

/* Writes one piece so that a crash leaves all of it or none. */
static int write_whole(struct cache *cache, struct cache_run run, const void *data)
{
    bool done = false;
    int error = 0;
    if (run.length <= CACHE_NOTE_MAX && run.offset % CACHE_BLOCK + run.length <= CACHE_BLOCK)
        error = write_small(cache, run, data, &done);
    if (error || done)
        return error;

    int lane;
    for (int64_t since = 0; (lane = cache_lane_take(cache->part)) < 0;)
        core_pause(since = since ? since : core_now());
    error = write_by_lane(cache, run, data, lane);
    int cleared = cache_lane_clear(cache->part, lane);
    return error ? error : cleared;
}

int cache_write(struct cache *cache, const struct cache_run *runs, size_t count, const void *data)
{
    int64_t bytes = 0, end = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += cache_run_bytes(&runs[i]);
        end = CORE_MAX(end, cache_run_end(&runs[i]));
    }
    if (!bytes)
        return 0;
    core_ending_enter();
    bool whole = count == 1 && cache_run_is_contiguous(runs) && bytes <= CACHE_ATOMIC_MAX &&
                 cache->part->levels & CORE_LEVEL_NODE;
    int error = whole ? write_whole(cache, (struct cache_run){runs->offset, bytes, 0, 1}, data)
                      : move(cache, true, runs, count, (char *)data, bytes);
    core_ending_leave();
    if (error)
        return error;
    cache_raise(&cache->part->control->size, end);
    cache_count(cache, CACHE_BYTES_WRITTEN, bytes);
    return 0;
}

/* How many of the runs' bytes come before the first one at or beyond `size`. */
static int64_t bytes_within(const struct cache_run *runs, size_t count, int64_t size, bool *all)
{
    int64_t bytes = 0;
    const struct cache_run *run = runs;
    for (; run < runs + count && cache_run_end(run) <= size; run++)
        bytes += cache_run_bytes(run);
    if ((*all = run == runs + count) || run->offset >= size)
        return bytes;
    int64_t reach = size - run->offset, whole = run->count > 1 ? reach / run->stride : 0;
    return bytes + whole * run->length + CORE_MIN(reach - whole * run->stride, run->length);
}

int cache_read(struct cache *cache, const struct cache_run *runs, size_t count, void *data,
               int64_t *got)
{
    struct cache_control *control = cache->part->control;
    int64_t size = control->bypassed ? 0 : control->size;
    bool all;
    int error = 0;
    /* Only a read beyond what this store knows of the file has to ask the others. */
    *got = bytes_within(runs, count, size, &all);
    if (!all && !(error = cache_get_size(cache, &size)))
        *got = bytes_within(runs, count, size, &all);

    bool simple =
        all && count == 1 && is_in_one_chunk(runs) && owner_of(cache, runs->offset) == cache->index;
    if (!error && *got)
        error = simple ? cache_part_read(cache->part, runs, 1, data)
                       : move(cache, false, runs, count, data, *got);
    if (error)
        *got = 0;
    cache_count(cache, CACHE_BYTES_READ, *got);
    return error;
}
