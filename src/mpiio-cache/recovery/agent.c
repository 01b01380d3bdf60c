#include "mpiio-cache/recovery/agent.h"

#include "core/error.h"
#include "mpiio-cache/log/redo.h"
#include "mpiio-cache/log/replica.h"
#include "mpiio-cache/shard/quota.h"

#include <stdlib.h>
#include <string.h>

struct visit {
    int64_t recovery;
    int number;
    struct cache_gate gate;
    LIST_ENTRY(visit) link;
};

static LIST_HEAD(, visit) visits;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Only its recovery uses a visit, and one order at a time ends it. */
static struct visit *find_visit(const struct cache_order *order, bool ending)
{
    pthread_mutex_lock(&mutex);
    struct visit *visit = LIST_FIRST(&visits);
    while (visit && (visit->recovery != order->value || visit->number != order->number))
        visit = LIST_NEXT(visit, link);
    if (visit && ending)
        LIST_REMOVE(visit, link);
    pthread_mutex_unlock(&mutex);
    return visit;
}

/* Appends to the request's `in`, whose room is `room`. */
struct answer {
    struct core_request *request;
    size_t room;
    const char *folder;
};

static void append(struct answer *answer, const void *item, size_t bytes)
{
    struct core_request *request = answer->request;
    if (request->in_size + bytes > answer->room) {
        request->result[1] = true;
        return;
    }
    memcpy((char *)request->in + request->in_size, item, bytes);
    request->in_size += bytes;
}

static int add_site(const struct store *store, void *context)
{
    struct answer *answer = context;
    struct cache_site site = {.identity = store_identity(store)};
    snprintf(site.path, sizeof site.path, "%s", store->path);
    if (store_has(store, answer->folder))
        append(answer, &site, sizeof site);
    else
        cache_usage_forget(store, 0);
    return 0;
}

static int find(const struct cache_errand *errand, struct answer *answer)
{
    char own[PATH_MAX];
    core_hints_job_path(own);
    if (errand->unless_same && strcmp(own, errand->path) == 0)
        return 0;
    int error =
        store_each(errand->unless_same ? own : errand->path, errand->flush, add_site, answer);
    /* A store that is not the user's holds nothing of theirs. */
    return error == MPI_ERR_ACCESS ? 0 : error;
}

static int add_finding(const struct cache_finding *finding, struct cache_part *part, void *answer)
{
    if (finding->shelf == CACHE_NEW)
        return finding->condition == CACHE_LIVE ? 0 : cache_piece_remove(&part->piece);
    append(answer, finding, sizeof *finding);
    return 0;
}

static int enter(const struct cache_order *order, const struct cache_errand *errand,
                 struct answer *answer)
{
    struct visit *visit = calloc(1, sizeof *visit);
    struct store *store = NULL;
    int error = visit ? store_open(errand->path, errand->flush, false, &store) : core_fail_memory();
    if (!error)
        error = cache_gate_enter(store, answer->folder, &visit->gate);
    store_close(store);
    if (error) {
        free(visit);
        answer->request->result[0] = error == MPI_ERR_FILE_IN_USE;
        return error == MPI_ERR_FILE_IN_USE ? 0 : error;
    }
    visit->recovery = order->value;
    visit->number = order->number;
    pthread_mutex_lock(&mutex);
    LIST_INSERT_HEAD(&visits, visit, link);
    pthread_mutex_unlock(&mutex);
    return cache_survey_folder(visit->gate.folder, true, add_finding, answer);
}

/* ---- Pieces ---- */

struct work {
    const struct cache_order *order;
    struct cache_task task;
    struct core_request *request;
    const struct store *store;
};

static int get_lane(const struct cache_part *part, int lane, struct core_request *request)
{
    struct cache_buffered head;
    const char *data = cache_lane_get(part, lane, &head);
    if (!data)
        return cache_piece_damaged(&part->piece, "its write buffer");
    memcpy(request->in, data, head.length);
    request->in_size = head.length;
    request->result[0] = (int64_t)head.offset;
    return 0;
}

static int finish(struct cache_part *part, struct cache_stamp stamp)
{
    struct cache_piece *piece = &part->piece;
    /* A later open takes over an idle part whose stamp fits, and must find its lanes empty. */
    struct cache_stamp blurred = cache_piece_stamp(piece);
    blurred.intent = CORE_MAX(blurred.intent, 1);
    int error = cache_piece_set_stamp(piece, blurred);
    if (!error)
        error = cache_piece_set(piece, &piece->status->phase, CACHE_IDLE);
    if (error || piece->label.copy || !stamp.ctime)
        return error;
    cache_lanes_wipe(part);
    /* The lanes are empty before the stamp fits. */
    error = store_fence(&piece->map);
    return error ? error : cache_piece_set_stamp(piece, stamp);
}

static int work_on_part(const struct work *work, struct cache_part *part)
{
    struct core_request *request = work->request;
    int verb = work->order->verb;
    int error = cache_part_revive(part);
    if (error ||
        (error = cache_part_reach(part, verb == CACHE_EXAMINE ? BACKEND_READ : BACKEND_WRITE)))
        return error;
    if (verb == CACHE_EXAMINE)
        return cache_part_examine(part, request->in);
    if (verb == CACHE_APPLY)
        return cache_part_write_back(part, CACHE_PASS_FLUSH, &(uint64_t){0});
    struct cache_run run = {work->task.offset, (int64_t)(request->out_size - sizeof work->task), 0,
                            1};
    return cache_part_write(part, &run, 1, (const char *)request->out + sizeof work->task);
}

static int work_on(const struct cache_finding *finding, struct cache_part *part, void *context)
{
    const struct work *work = context;
    int error;
    work->request->result[2] = true;
    switch (work->order->verb) {
    case CACHE_REMOVE:
        if (!(error = cache_piece_remove(&part->piece)))
            cache_usage_forget(work->store, finding->slots);
        return error;
    case CACHE_SET_ASIDE:
        return cache_piece_shelve(&part->piece, CACHE_ASIDE);
    case CACHE_FINISH:
        return finding->planned ? finish(part, work->task.stamp) : 0;
    default:
        if (finding->condition != CACHE_DEAD && finding->condition != CACHE_UNSOUND)
            return core_fail(MPI_ERR_IO, "%s changed during its recovery", part->piece.map.path);
        if (!finding->label.copy && (error = cache_part_settle(part)))
            return error;
        if (work->order->verb == CACHE_GET_LANE)
            return get_lane(part, work->task.lane, work->request);
        if (!finding->label.copy)
            return work_on_part(work, part);
        return work->order->verb == CACHE_EXAMINE
                   ? cache_journal_examine(&part->piece, work->request->in)
                   : cache_journal_replay(&part->piece);
    }
}

static int serve_task(const struct cache_order *order, struct core_request *request)
{
    struct visit *visit = find_visit(order, false);
    if (!visit)
        return core_fail(MPI_ERR_INTERN, "a recovery has lost its way");
    struct work work = {.order = order, .request = request, .store = visit->gate.store};
    memcpy(&work.task, request->out, sizeof work.task);
    char name[CACHE_PIECE_NAME_MAX];
    cache_piece_name(order->label, work.task.shelf, name);
    int error =
        cache_survey_piece(visit->gate.folder, name, order->verb <= CACHE_APPLY, work_on, &work);
    if (!error && !request->result[2] && order->verb <= CACHE_APPLY)
        error = core_fail(MPI_ERR_IO, "%s/%s vanished during its recovery",
                          visit->gate.folder->path, name);
    return error;
}

int cache_visit_serve(struct core_request *request)
{
    const struct cache_order *order = request->head;
    if (order->verb > CACHE_EXIT)
        return serve_task(order, request);
    if (order->verb == CACHE_EXIT) {
        struct visit *visit = find_visit(order, true);
        if (visit) {
            cache_usage_forget(visit->gate.store, 0);
            cache_gate_leave(&visit->gate);
        }
        free(visit);
        return 0;
    }
    const struct cache_errand *errand = request->out;
    char folder[CACHE_PIECE_NAME_MAX];
    cache_folder_name(errand->file, folder);
    struct answer answer = {request, request->in_size, folder};
    request->in_size = 0;
    return order->verb == CACHE_FIND ? find(errand, &answer) : enter(order, errand, &answer);
}
