#include "mpiio-cache/recovery/inventory.h"

#include "core/base/job.h"
#include "core/rpc/fan_out.h"
#include "core/rpc/stores.h"

#include <errno.h>
#include <stdlib.h>

/* Bounds on one response: stores on a host, and sources of one file in a store. */
enum { SITES_MAX = 1024, FINDINGS_MAX = 512 };

_Static_assert(sizeof(struct cache_agent_head) <= CORE_FAN_OUT_HEAD, "");

/* Requests that bring back lists. */
struct survey {
    struct cache_inventory *inventory;
    enum cache_agent_operation operation;
    size_t room;
    struct target {
        int rank;
        const char *path;
        bool own_only, by_environment;
        uint64_t token;
    } * targets;
    size_t count;
    bool busy, short_of_memory;
};

static int start_survey(void *context, size_t i, void *room, struct core_request *request)
{
    struct survey *survey = context;
    const struct cache_inventory *inventory = survey->inventory;
    const struct target *target = &survey->targets[i];
    struct cache_search *search = malloc(sizeof *search + survey->room);
    if (!search) {
        survey->short_of_memory = true;
        return -1;
    }
    *search = (struct cache_search){inventory->recovery->hints->flush,
                                    target->own_only,
                                    target->by_environment,
                                    inventory->exists,
                                    inventory->file.id,
                                    "",
                                    ""};
    snprintf(search->file, sizeof search->file, "%s", inventory->recovery->file);
    snprintf(search->path, sizeof search->path, "%s", target->path);
    *(struct cache_agent_head *)room =
        (struct cache_agent_head){survey->operation, .token = target->token};
    *request = (struct core_request){.head = room,
                                     .head_size = sizeof(struct cache_agent_head),
                                     .out = search,
                                     .out_size = sizeof *search,
                                     .in = search + 1,
                                     .in_size = survey->room};
    return target->rank;
}

/* A store is best left to a rank whose own it is, which can take over its frames. */
static int add_location(struct cache_inventory *inventory, const struct cache_site *site, int rank)
{
    struct cache_location location = {*site, rank, core_unique()};
    for (size_t i = 0; i < inventory->location_count; i++) {
        if (inventory->locations[i].site.identity != site->identity)
            continue;
        if (site->own && !inventory->locations[i].site.own)
            inventory->locations[i] = location;
        return 0;
    }
    struct cache_location *locations =
        core_grow(inventory->locations, inventory->location_count, sizeof location);
    if (!locations)
        return core_fail_memory();
    inventory->locations = locations;
    locations[inventory->location_count++] = location;
    return 0;
}

static int add_found(struct cache_inventory *inventory, const struct cache_finding *finding,
                     size_t location, size_t source)
{
    struct cache_found *found = core_grow(inventory->found, inventory->count, sizeof *found);
    if (!found)
        return core_fail_memory();
    inventory->found = found;
    found[inventory->count++] = (struct cache_found){*finding, location, source, false};
    return 0;
}

static int finish_survey(void *context, size_t i, struct core_request *request, int error)
{
    struct survey *survey = context;
    const struct cache_site *sites = request->in;
    const struct cache_finding *findings = request->in;
    bool locking = survey->operation == CACHE_AGENT_LOCK;
    if (!error && request->result[1])
        error = core_fail(MPI_ERR_IO, "%s holds too much of one file to recover",
                          survey->targets[i].path);
    for (size_t k = 0;
         !error && k < request->in_size / (locking ? sizeof *findings : sizeof *sites); k++)
        error = locking ? add_found(survey->inventory, &findings[k], i, k)
                        : add_location(survey->inventory, &sites[k], survey->targets[i].rank);
    survey->busy |= request->result[0];
    free((void *)request->out);
    return error;
}

static int run_survey(struct survey *survey)
{
    int error = core_fan_out(&(struct core_fan_out){
        CORE_SERVICE_RECOVERY, survey->count, start_survey, finish_survey, .context = survey});
    return error || !survey->short_of_memory ? error : core_fail_memory();
}

/* ---- Finding the stores ---- */

/* We search our own host ourselves. Another is out of reach without managers. */
static void aim_at(struct survey *survey, struct target target)
{
    if (!target.own_only &&
        (!core_job.places || core_job.places[target.rank].host == core_job_host()))
        target.rank = core_job.rank;
    if (target.rank == core_job.rank || core_rpc_is_open())
        survey->targets[survey->count++] = target;
}

/* Asks each host for the leader's pmem_path, and each store of the job for itself. */
static int find_locations(struct cache_inventory *inventory, bool near)
{
    const struct cache_recovery *recovery = inventory->recovery;
    const char *pattern = recovery->hints->path;
    char own[PATH_MAX];
    core_hints_job_path(own);
    bool by_environment = strcmp(own, pattern) == 0;
    struct core_stores hosts = {0}, stores = {0};
    struct survey survey = {inventory, CACHE_AGENT_FIND, SITES_MAX * sizeof(struct cache_site),
                            .count = 0};
    int error = near ? 0 : core_stores_of_job("", &hosts);
    if (!error && !near)
        error = core_stores_of_job(by_environment ? NULL : pattern, &stores);
    size_t most = 1 + hosts.count + stores.count + recovery->other_count;
    if (!error && !(survey.targets = calloc(most, sizeof *survey.targets)))
        error = core_fail_memory();
    if (!error) {
        if (near)
            aim_at(&survey, (struct target){.rank = core_job.rank, .path = pattern});
        for (int i = 0; i < hosts.count; i++)
            aim_at(&survey, (struct target){.rank = hosts.store[i].leader, .path = pattern});
        for (int i = 0; i < stores.count; i++)
            aim_at(&survey,
                   (struct target){stores.store[i].leader, pattern, true, by_environment, 0});
        for (size_t i = 0; i < recovery->other_count; i++)
            aim_at(&survey, (struct target){.rank = recovery->others[i].rank,
                                            .path = recovery->others[i].pattern});
        error = run_survey(&survey);
    }
    free(survey.targets);
    core_stores_free(&hosts);
    core_stores_free(&stores);
    return error;
}

/* ---- Locking them ---- */

static int start_unlock(void *context, size_t i, void *room, struct core_request *request)
{
    const struct cache_location *location = &((struct cache_inventory *)context)->locations[i];
    *(struct cache_agent_head *)room =
        (struct cache_agent_head){CACHE_AGENT_UNLOCK, .token = location->token};
    *request = (struct core_request){.head = room, .head_size = sizeof(struct cache_agent_head)};
    return location->rank;
}

static void unlock_all(struct cache_inventory *inventory)
{
    core_fan_out(&(struct core_fan_out){CORE_SERVICE_RECOVERY, inventory->location_count,
                                        start_unlock, .context = inventory});
    free(inventory->found);
    inventory->found = NULL;
    inventory->count = 0;
}

/* Takes all locks or none, so that two recoveries never wait for each other. */
static int lock_all(struct cache_inventory *inventory)
{
    size_t count = inventory->location_count;
    struct survey survey = {inventory, CACHE_AGENT_LOCK,
                            FINDINGS_MAX * sizeof(struct cache_finding),
                            calloc(count + 1, sizeof *survey.targets), .count = count};
    if (!survey.targets)
        return core_fail_memory();
    for (size_t i = 0; i < count; i++) {
        const struct cache_location *location = &inventory->locations[i];
        survey.targets[i] =
            (struct target){location->rank, location->site.path, .token = location->token};
    }
    uint64_t random = core_unique();
    int error;
    for (int round = 0; !(error = run_survey(&survey)) && survey.busy; round++) {
        unlock_all(inventory);
        survey.busy = false;
        core_back_off(round, &random);
    }
    free(survey.targets);
    return error;
}

/* ---- The whole ---- */

static int compare_found(const void *left, const void *right)
{
    const struct cache_finding *a = left, *b = right;
    if (a->cache != b->cache)
        return a->cache < b->cache ? -1 : 1;
    if (a->index != b->index)
        return a->index < b->index ? -1 : 1;
    return (a->copy > b->copy) - (a->copy < b->copy);
}

static int look_at_file(struct cache_inventory *inventory)
{
    const char *file = inventory->recovery->file;
    int failed = backend_stat(file, &inventory->file);
    inventory->exists = !failed;
    return failed == -ENOENT || failed == -ENOTDIR ? 0 : backend_check(failed, "examine", file);
}

/* Markers lie beside the name that the file had, in the directory that it had or that it has now.
 */
static int read_markers(struct cache_inventory *inventory)
{
    const char *file = inventory->recovery->file;
    char sibling[BACKEND_NAME_MAX];
    int error = cache_markers_follow(file, inventory->exists ? &inventory->file : NULL, 0,
                                     &inventory->markers);
    for (size_t i = 0; i < inventory->count && !error; i++) {
        const struct cache_finding *finding = &inventory->found[i].finding;
        if (!finding->described || strcmp(finding->name, file) == 0)
            continue;
        snprintf(sibling, sizeof sibling, "%s", file);
        backend_sibling(sibling, finding->name);
        if (!(error = cache_markers_add(finding->name, finding->cache, &inventory->markers)))
            error = cache_markers_add(sibling, finding->cache, &inventory->markers);
    }
    return error;
}

int cache_inventory_take(struct cache_inventory *inventory, struct cache_recovery *recovery,
                         bool near)
{
    *inventory = (struct cache_inventory){.recovery = recovery};
    int error = look_at_file(inventory);
    if (error || (error = find_locations(inventory, near)) || (error = lock_all(inventory)))
        return error;
    if (inventory->count)
        qsort(inventory->found, inventory->count, sizeof *inventory->found, compare_found);
    /* Markers go before sources do, so one that is read now has not outlived what it speaks of. */
    error = read_markers(inventory);
    return error ? error : look_at_file(inventory);
}

void cache_inventory_leave(struct cache_inventory *inventory)
{
    unlock_all(inventory);
    cache_markers_free(&inventory->markers);
    free(inventory->locations);
}

/* ---- Requests to sources ---- */

struct asking {
    const struct cache_inventory *inventory;
    struct cache_round *round;
};

static int start_asking(void *context, size_t i, void *room, struct core_request *request)
{
    const struct asking *asking = context;
    const struct cache_round *round = asking->round;
    const struct cache_found *found = &round->found[i];
    const struct cache_location *location = &asking->inventory->locations[found->location];
    if (round->wanted && !round->wanted(asking->inventory, found))
        return -1;
    struct cache_agent_head *head = memcpy(room, &round->head, sizeof *head);
    head->token = location->token;
    head->source = found->source;
    *request = (struct core_request){.head = head, .head_size = sizeof *head};
    if (round->evidence) {
        request->in = &round->evidence[i];
        request->in_size = sizeof *round->evidence;
    }
    return location->rank;
}

static int finish_asking(void *context, size_t i, struct core_request *request, int error)
{
    (void)i;
    ((struct asking *)context)->round->bytes += request->result[0];
    return error;
}

int cache_inventory_ask(const struct cache_inventory *inventory, struct cache_round *round)
{
    return core_fan_out(&(struct core_fan_out){CORE_SERVICE_RECOVERY, round->count, start_asking,
                                               finish_asking,
                                               .context = &(struct asking){inventory, round}});
}
