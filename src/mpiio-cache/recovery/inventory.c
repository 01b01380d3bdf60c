#include "mpiio-cache/recovery/inventory.h"

#include "core/error.h"
#include "core/stores.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Bounds on one answer: stores on a host, and pieces of one file in a store. */
enum { SITES_MAX = 1024, FINDINGS_MAX = 4096 };

/* Calls that bring back lists, each with an errand of its own. */
struct search {
    struct cache_scene *scene;
    struct errand_for {
        int rank;
        bool unless_same;
        const char *path;
    } * errands;
    size_t count;
    int verb;
    size_t room;
    bool busy;
};

static int start_errand(void *context, size_t i, void *head, struct core_request *request)
{
    struct cache_order *order = head;
    *request = (struct core_request){.head = order, .head_size = sizeof *order};
    const struct search *search = context;
    const struct cache_recovery *recovery = search->scene->recovery;
    struct cache_errand *errand = malloc(sizeof *errand + search->room);
    /* With no memory, leaving is all that can be asked; finish_errand then fails. */
    *order = (struct cache_order){errand ? search->verb : CACHE_EXIT, (int)i,
                                  .value = search->scene->token};
    if (errand) {
        *errand =
            (struct cache_errand){recovery->hints->flush, search->errands[i].unless_same, "", ""};
        snprintf(errand->file, sizeof errand->file, "%s", recovery->file);
        snprintf(errand->path, sizeof errand->path, "%s", search->errands[i].path);
        request->out = errand;
        request->out_size = sizeof *errand;
        request->in = errand + 1;
        request->in_size = search->room;
    }
    return search->errands[i].rank;
}

static int add_place(struct cache_scene *scene, const struct cache_site *site, int rank)
{
    for (size_t i = 0; i < scene->place_count; i++) {
        if (scene->places[i].site.identity == site->identity)
            return 0;
    }
    struct cache_place *places = core_grow(scene->places, scene->place_count, sizeof *places);
    if (!places)
        return core_fail_memory();
    scene->places = places;
    places[scene->place_count++] = (struct cache_place){*site, rank};
    return 0;
}

static int add_items(struct cache_scene *scene, const struct cache_finding *findings, size_t count,
                     int place)
{
    for (size_t i = 0; i < count; i++) {
        struct cache_item *items = core_grow(scene->items, scene->item_count, sizeof *items);
        if (!items)
            return core_fail_memory();
        scene->items = items;
        items[scene->item_count++] = (struct cache_item){findings[i], place, false};
    }
    return 0;
}

static int finish_errand(void *context, size_t i, struct core_request *request, int error)
{
    struct search *search = context;
    if (!request->out)
        return core_fail_memory();
    if (!error && request->result[1])
        error = core_fail(MPI_ERR_IO, "%s holds too much of one file to recover",
                          search->errands[i].path);
    if (!error && search->verb == CACHE_ENTER)
        error = add_items(search->scene, request->in,
                          request->in_size / sizeof(struct cache_finding), (int)i);
    const struct cache_site *sites = request->in;
    for (size_t k = 0; !error && search->verb == CACHE_FIND && k < request->in_size / sizeof *sites;
         k++)
        error = add_place(search->scene, &sites[k], search->errands[i].rank);
    search->busy |= request->result[0];
    free((void *)request->out);
    return error;
}

static int run_errands(struct search *search, int verb, size_t room)
{
    search->verb = verb;
    search->room = room;
    return core_fan_out(&(struct core_fan_out){CORE_SERVICE_CACHE, search->count, start_errand,
                                               finish_errand, .context = search});
}

static uint64_t host_of(int rank)
{
    return core_job.places ? core_job.places[rank].host : core_job_host();
}

/* We search our own host ourselves. Another is out of reach without managers. */
static void plan_search(struct search *search, int rank, const char *pattern, bool unless_same)
{
    if (!unless_same && host_of(rank) == core_job_host())
        rank = core_job.rank;
    if (rank == core_job.rank || core_rpc_is_open())
        search->errands[search->count++] = (struct errand_for){rank, unless_same, pattern};
}

/* Asks each host for the leader's pmem_path, and each rank that has another for its own. */
static int find_places(struct cache_scene *scene)
{
    const struct cache_recovery *recovery = scene->recovery;
    const char *pattern = recovery->hints->path;
    char own[PATH_MAX];
    core_hints_job_path(own);
    struct core_stores hosts = {0}, stores = {0};
    struct search search = {.scene = scene};
    int error = core_stores_of_job("", &hosts);
    if (!error && strcmp(own, pattern) == 0)
        error = core_stores_of_job(NULL, &stores);
    size_t most = hosts.count + stores.count + recovery->guest_count;
    if (!error && !(search.errands = calloc(most, sizeof *search.errands)))
        error = core_fail_memory();
    if (!error) {
        for (int i = 0; i < hosts.count; i++)
            plan_search(&search, hosts.store[i].leader, pattern, false);
        for (int i = 0; i < stores.count; i++)
            plan_search(&search, stores.store[i].leader, pattern, true);
        for (size_t i = 0; i < recovery->guest_count; i++) {
            if (recovery->guests[i].pattern)
                plan_search(&search, recovery->guests[i].rank, recovery->guests[i].pattern, false);
        }
        error = run_errands(&search, CACHE_FIND, SITES_MAX * sizeof(struct cache_site));
    }
    free(search.errands);
    core_stores_free(&hosts);
    core_stores_free(&stores);
    return error;
}

static int start_exit(void *context, size_t i, void *head, struct core_request *request)
{
    struct cache_order *order = head;
    *request = (struct core_request){.head = order, .head_size = sizeof *order};
    const struct cache_scene *scene = context;
    *order = (struct cache_order){CACHE_EXIT, (int)i, .value = scene->token};
    return scene->places[i].rank;
}

static void exit_places(struct cache_scene *scene)
{
    core_fan_out(&(struct core_fan_out){CORE_SERVICE_CACHE, scene->place_count, start_exit, NULL,
                                        .context = scene});
    scene->item_count = 0;
}

/* Takes all gates or none, so that two recoveries never wait for each other. */
static int enter_places(struct cache_scene *scene)
{
    struct search search = {scene, calloc(scene->place_count + 1, sizeof *search.errands),
                            .count = scene->place_count};
    if (!search.errands)
        return core_fail_memory();
    for (size_t i = 0; i < scene->place_count; i++)
        search.errands[i] =
            (struct errand_for){scene->places[i].rank, false, scene->places[i].site.path};
    uint64_t random = core_unique();
    int error;
    for (int round = 0; !(error = run_errands(&search, CACHE_ENTER,
                                              FINDINGS_MAX * sizeof(struct cache_finding))) &&
                        search.busy;
         round++) {
        exit_places(scene);
        search.busy = false;
        cache_back_off(round, &random);
    }
    free(search.errands);
    return error;
}

int cache_scene_enter(struct cache_scene *scene, struct cache_recovery *recovery)
{
    *scene = (struct cache_scene){.recovery = recovery, .token = (int64_t)core_unique()};
    int error = find_places(scene);
    if (!error)
        error = enter_places(scene);
    /* Markers go before pieces do, so one that is read now has not outlived what it speaks of. */
    if (!error)
        error = cache_markers_read(recovery->file, &scene->markers);
    if (error)
        return error;
    int failed = backend_stat(recovery->file, &scene->file);
    scene->exists = !failed;
    return failed && failed != -ENOENT && failed != -ENOTDIR
               ? backend_check(failed, "examine", recovery->file)
               : 0;
}

void cache_scene_leave(struct cache_scene *scene)
{
    exit_places(scene);
    cache_markers_free(&scene->markers);
    free(scene->places);
    free(scene->items);
    free(scene->wrecks);
}

/* ---- Orders to pieces ---- */

static struct cache_order order_for(const struct cache_scene *scene, const struct cache_item *item,
                                    int verb)
{
    return (struct cache_order){verb, item->place, item->finding.label, scene->token};
}

int cache_scene_ask(const struct cache_scene *scene, const struct cache_item *item, int verb,
                    struct cache_task *task, size_t data_bytes, struct core_request *request)
{
    struct cache_order order = order_for(scene, item, verb);
    task->shelf = item->finding.shelf;
    request->head = &order;
    request->head_size = sizeof order;
    request->out = task;
    request->out_size = sizeof *task + data_bytes;
    int error = core_call(scene->places[item->place].rank, CORE_SERVICE_CACHE, request);
    request->head = NULL;
    return error;
}

struct telling {
    const struct cache_scene *scene;
    const struct cache_wreck *wreck;
    struct cache_bidding *bidding;
    struct cache_task tasks[CACHE_ASIDE + 1];
    struct cache_evidence *evidence;
};

static int start_telling(void *context, size_t i, void *head, struct core_request *request)
{
    struct cache_order *order = head;
    *request = (struct core_request){.head = order, .head_size = sizeof *order};
    const struct telling *telling = context;
    const struct cache_item *item = &telling->wreck->items[i];
    if (telling->bidding->wanted && !telling->bidding->wanted(telling->scene, item))
        return -1;
    *order = order_for(telling->scene, item, telling->bidding->verb);
    request->out = &telling->tasks[item->finding.shelf];
    request->out_size = sizeof(struct cache_task);
    if (order->verb == CACHE_EXAMINE) {
        request->in = &telling->evidence[i];
        request->in_size = sizeof(struct cache_evidence);
    }
    return telling->scene->places[item->place].rank;
}

int cache_scene_tell(const struct cache_scene *scene, const struct cache_wreck *wreck,
                     struct cache_bidding *bidding)
{
    struct telling telling = {scene, wreck, bidding,
                              .evidence = calloc(wreck->count + 1, sizeof *telling.evidence)};
    if (!telling.evidence)
        return core_fail_memory();
    for (enum cache_shelf shelf = CACHE_IN_USE; shelf <= CACHE_ASIDE; shelf++)
        telling.tasks[shelf] = (struct cache_task){.shelf = shelf, .stamp = bidding->stamp};
    int error = core_fan_out(&(struct core_fan_out){CORE_SERVICE_CACHE, wreck->count, start_telling,
                                                    NULL, .context = &telling});
    for (size_t i = 0; i < wreck->count; i++) {
        bidding->evidence.contrary += telling.evidence[i].contrary;
        bidding->evidence.landed += telling.evidence[i].landed;
        bidding->evidence.torn += telling.evidence[i].torn;
        bidding->evidence.unknown += telling.evidence[i].unknown;
    }
    free(telling.evidence);
    return error;
}
