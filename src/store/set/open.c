/* Opening a set at a version that all ranks agree on, and closing it. */
#include "store/set/internal.h"

#include "core/rpc/collective.h"
#include "core/rpc/manager.h"
#include "store/set/parity/parity.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- Redundancy ---- */

/* Names the partners by their ranks in the set. */
static int find_ring_partners(struct store_set *set)
{
    const struct store_topology *topo = &set->topo;
    int copies = (int)topo->hints.copies, stores[CORE_COPIES_MAX];
    if (!topo->one_name)
        return core_fail(MPI_ERR_INFO_VALUE, "pmem_failsafe=log needs the same name on all ranks");
    int error =
        core_stores_neighbours(&topo->stores, topo->stores.of_rank[topo->rank], copies, stores);
    if (!error && !core_rpc_is_open() && topo->hints.redundancy == CORE_REDUNDANCY_COPY)
        error = core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                          "pmem_failsafe=log needs the manager thread (pmem_threads)");
    for (int i = 0; i < copies && !error; i++)
        set->partners[i] = store_topology_rank(topo, stores[i], topo->local_rank);
    return error;
}

static int translate_partners(struct store_set *set)
{
    int *world, error = core_world_ranks(set->topo.comm, &world);
    for (int i = 0; i < set->topo.hints.copies && !error; i++) {
        set->partners[i] = world[set->partners[i]];
        if (set->partners[i] == MPI_UNDEFINED)
            error = core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                              "pmem_failsafe=log needs all ranks in one MPI_COMM_WORLD");
    }
    free(world);
    return error;
}

/* Collective. */
static int start_redundancy(struct store_set *set)
{
    const struct store_topology *topo = &set->topo;
    bool parity = topo->hints.redundancy == CORE_REDUNDANCY_PARITY;
    if (!(topo->hints.failsafe & CORE_LEVEL_LOG)) {
        if (parity && topo->rank == 0)
            core_warn_once("pmem_redundancy=parity protects nothing without pmem_failsafe=log");
        return 0;
    }
    int error = core_agree(topo->comm, find_ring_partners(set));
    if (!error && parity)
        error = store_parity_open(set);
    if (!error)
        error = core_agree(topo->comm, translate_partners(set));
    if (!error && !parity)
        store_copies_enable(set);
    return error;
}

/* Collective. Parity cannot cover what the program changes in place, so such a set gets copies. */
static int give_up_parity_if_fixed(struct store_set *set, const struct store_index *index)
{
    int64_t none = !store_index_has_fixed(index);
    int error = store_topology_min(&set->topo, &none, 1);
    if (error || none)
        return error;
    if (set->topo.rank == 0)
        store_parity_warn_of_copies(set);
    store_parity_close(set);
    set->topo.hints.redundancy = CORE_REDUNDANCY_COPY;
    return start_redundancy(set);
}

/* Removes a shard that is neither in its rank's store nor a ring copy: after a move, or with fewer
 * copies. */
static int remove_stray(const struct store *directory, int rank, void *context)
{
    const struct store_set *set = context;
    const struct core_stores *stores = &set->topo.stores;
    int here = stores->of_rank[set->topo.rank], partners[CORE_COPIES_MAX];
    bool wanted = rank < stores->ranks && stores->of_rank[rank] == here;
    if (rank < stores->ranks && set->partner_count &&
        !core_stores_neighbours(stores, stores->of_rank[rank], set->partner_count, partners))
        for (int i = 0; i < set->partner_count; i++)
            wanted |= partners[i] == here;
    return wanted ? 0 : store_shard_remove(directory, rank);
}

/* ---- Choosing the version ---- */

/* `latest` compares the stamps of collective commits, and `common` compares numbers. */
static int64_t measure(const struct store_version *version, int64_t wanted)
{
    return wanted == CORE_VERSION_LATEST ? version->stamp : version->number;
}

static const struct store_version *newest_up_to(const struct store_index *index, int64_t wanted,
                                                int64_t limit)
{
    for (size_t i = index->head.versions; i-- > 0;) {
        const struct store_version *version = &index->versions[i];
        if (measure(version, wanted) <= limit &&
            !(wanted == CORE_VERSION_COMMON && version->flags & STORE_VERSION_ABANDONED))
            return version;
    }
    return NULL;
}

/* Collective: the newest version whose measure all voters have; NULL on a rank without it. */
static int find_shared(const struct store_topology *topo, const struct store_index *index,
                       bool votes, const struct store_version **found)
{
    int64_t wanted = topo->hints.version;
    for (int64_t limit = INT64_MAX;;) {
        const struct store_version *version = newest_up_to(index, wanted, limit);
        int64_t least = !votes ? limit : version ? measure(version, wanted) : -1;
        int error = store_topology_min(topo, &least, 1);
        if (!error && least < 0)
            error = core_fail(MPI_ERR_INFO_VALUE,
                              "its ranks keep no %s in common: give pmem_version a number, or none",
                              wanted == CORE_VERSION_LATEST ? "collective version" : "version");
        if (error || least == limit) {
            *found = version && measure(version, wanted) == limit ? version : NULL;
            return error;
        }
        limit = least;
    }
}

static int find_numbered(const struct store_topology *topo, const struct store_index *index,
                         bool votes, const struct store_version **found)
{
    int error = 0;
    *found = store_index_find(index, topo->hints.version);
    if (!*found && votes)
        error = core_fail(MPI_ERR_INFO_VALUE,
                          "pmem_version is %" PRId64
                          ", which rank %d does not keep; its newest is %" PRId64,
                          topo->hints.version, topo->rank, store_index_newest(index));
    return core_agree(topo->comm, error);
}

/* Collective: sets set->version and set->stamp, and makes `index` hold that version. A rank with
 * no bytes has no vote, and follows the others. */
static int choose(struct store_set *set, struct store_index *index, bool votes)
{
    const struct store_topology *topo = &set->topo;
    const struct store_version *found = NULL;
    int error = topo->hints.version >= 0 ? find_numbered(topo, index, votes, &found)
                                         : find_shared(topo, index, votes, &found);
    enum { NUMBER, STAMP, IS_NEWEST };
    int64_t least[] = {INT64_MAX, INT64_MAX, true};
    if (found && votes) {
        least[NUMBER] = found->number;
        least[STAMP] = found->stamp;
        least[IS_NEWEST] = found->number == store_index_newest(index);
    }
    if (error || (error = store_topology_min(topo, least, CORE_COUNT(least))))
        return error;

    set->version = found ? found->number : least[NUMBER];
    set->stamp = least[STAMP];
    set->rolled_back = !least[IS_NEWEST] && !set->append;
    if (!found) {
        store_index_forget(index, 0, INT64_MAX);
        index->versions[index->head.versions++] =
            (struct store_version){.number = set->version, .stamp = set->stamp};
    }
    for (size_t i = 0; i < index->head.versions; i++) {
        bool later = index->versions[i].number > set->version && !set->append;
        index->versions[i].flags = later ? STORE_VERSION_ABANDONED : 0;
    }
    return 0;
}

/* ---- Opening ---- */

static int check_request(struct store_set *set, const struct store_set_options *options)
{
    struct store_topology *topo = &set->topo;
    if (topo->hints.failsafe & CORE_LEVEL_CHECKPOINT && !options->has_snapshots) {
        topo->hints.failsafe &= ~CORE_LEVEL_CHECKPOINT;
        if (topo->rank == 0)
            core_warn_once(
                "\"%s\" stays in the stores: pmem_failsafe=checkpoint does not apply to it",
                topo->id.name);
    }
    topo->hints.failsafe |= CORE_LEVEL_NODE;
    int64_t way = CORE_MIN(topo->hints.version, 0), ways[] = {way, -way};
    int error = store_topology_min(topo, ways, 2);
    if (!error && ways[0] != -ways[1])
        error = core_fail(MPI_ERR_INFO_VALUE,
                          "pmem_version must be the same word on all ranks, or a number on all");
    return error ? error : start_redundancy(set);
}

static int load_index(struct store_set *set, struct store_index *index)
{
    int error =
        store_index_copy(index, set->shard ? &set->shard->index : &(struct store_index){0}, 0);
    if (!error && set->is_new)
        index->versions[index->head.versions++] = (struct store_version){0};
    return core_agree(set->topo.comm, error);
}

/* Stamps this rank's shard, unless it is provisional, and makes its ring copies. */
static int stamp_shard(struct store_set *set, struct store_index *index)
{
    int error = set->shard
                    ? store_slots_sweep(set)
                    : store_shard_create(set->topo.dir.directory, &set->topo.id, &set->shard);
    if (!store_index_is_provisional(&index->head))
        index->head.opened = set->opened;
    index->head.generation = set->generation = set->next_stamp = set->opened;
    if (!error)
        error = store_shard_publish(set->shard, index);
    for (int i = 0; i < set->partner_count && !error; i++)
        error = store_copies_push(set, set->shard, set->partners[i]);
    return error ? error : store_objects_load(set);
}

/* Once all ranks have their new protection: stamps this rank's shard and copies, provisional or
 * not, and lets go of the old parity. */
static int publish_protected(struct store_set *set, struct store_index *index, bool confirmed)
{
    int error = store_index_copy(index, &set->shard->index, 0);
    set->provisional = 0;
    index->head.opened = set->opened;
    if (confirmed)
        index->head.confirmed = set->opened;
    store_parity_confirm(set, index);
    return error ? error : store_set_publish(set, index);
}

/* From now on, a shard without this open's stamp is known to be out of date. */
static int confirm_open(struct store_set *set, struct store_index *index)
{
    int error = publish_protected(set, index, true);
    if (!error && set->topo.local_rank == 0)
        error = store_dir_each_shard(set->topo.dir.directory, remove_stray, set);
    if (!error)
        store_slots_collect(set);
    return error;
}

static int start(struct store_set *set, const struct store_set_options *options)
{
    MPI_Comm comm = set->topo.comm;
    struct store_index index = {0};
    uint32_t nonempty = 0;
    int64_t checked = 0;
    int error = check_request(set, options);
    if (!error)
        error = store_discover(set, options, &nonempty, &checked);
    if (set->topo.hints.version == CORE_VERSION_NONE)
        set->topo.hints.version = CORE_VERSION_LATEST;
    if (!error)
        error = load_index(set, &index);
    if (!error) {
        bool is_lost = !set->shard && !set->is_new;
        error = choose(set, &index,
                       !is_lost && (!options->empty || !nonempty || store_index_has_bytes(&index)));
    }
    if (!error) {
        bool unchecked = set->shard && set->version < checked;
        error = core_agree(
            comm, unchecked ? store_shard_load(set->shard, set->version, set->version) : 0);
    }
    if (!error && set->parity)
        error = give_up_parity_if_fixed(set, &index);
    index.head.nonempty = nonempty;
    if (!set->shard)
        index.head.declared = options->declared;
    /* Every shard and copy has the stamp before any says so. */
    if (!error)
        error = core_agree(comm, stamp_shard(set, &index));
    if (!error && set->parity)
        error = store_parity_cover(set);
    if (!error && set->provisional)
        error = core_agree(comm, publish_protected(set, &index, false));
    if (!error)
        error = core_agree(comm, confirm_open(set, &index));
    store_index_free(&index);
    return error;
}

int store_set_open(MPI_Comm comm, const struct store_set_options *options, struct store_set **set)
{
    struct store_set *opened = calloc(1, sizeof *opened);
    int error = core_agree(comm, opened ? 0 : core_fail_memory());
    *set = NULL;
    if (error) {
        free(opened);
        return error;
    }
    TAILQ_INIT(&opened->objects);
    opened->append = options->append;
    error = store_topology_open(comm, options, true, &opened->topo);
    if (!error)
        error = store_topology_error(&opened->topo, start(opened, options));
    if (error)
        return store_set_abandon(opened, error);
    if (opened->topo.rank == 0)
        core_hints_log(&opened->topo.hints, opened->topo.id.name);
    *set = opened;
    return 0;
}

/* ---- Closing ---- */

static void close_shards(struct store_set *set)
{
    store_copies_stop_hosting(set);
    store_parity_close(set);
    store_objects_free(set);
    if (set->shard && !set->discarded)
        store_shard_sweep(set->shard);
    store_shard_close(set->shard);
    set->shard = NULL;
}

void store_set_close(struct store_set *set)
{
    if (!set)
        return;
    store_set_end_tally(set, set->discarded);
    close_shards(set);
    if (set->partner_count)
        core_manager_expect(-1);
    store_topology_close(&set->topo);
    free(set);
}

/* Collective: closes the set so that each store's leader is the last to let go of it. */
static int close_together(struct store_set *set, bool clear)
{
    struct store_topology *topo = &set->topo;
    /* No rank is still sending to a copy; then no rank still has a shard open. */
    int error = core_agree(topo->comm, 0);
    store_set_end_tally(set, clear);
    close_shards(set);
    if (topo->local_rank > 0)
        store_dir_close(&topo->dir);
    error = core_agree(topo->comm, error);
    if (!error && clear)
        error = store_topology_error(topo, store_topology_clear(topo));
    store_set_close(set);
    return error;
}

int store_set_drop(struct store_set *set)
{
    return close_together(set, true);
}

int store_set_abandon(struct store_set *set, int error)
{
    if (set->topo.comm == MPI_COMM_NULL)
        CORE_KEEPING_MESSAGE(store_set_close(set));
    else
        CORE_KEEPING_MESSAGE(close_together(set, set->is_new));
    return error;
}

int store_set_discard(struct store_set *set)
{
    if (set->discarded)
        return 0;
    set->discarded = true;
    return store_topology_error(&set->topo,
                                store_shard_remove(set->topo.dir.directory, set->topo.rank));
}

/* ---- Asking ---- */

MPI_Comm store_set_comm(const struct store_set *set)
{
    return set->topo.comm;
}

int64_t store_set_version(const struct store_set *set)
{
    return set->version;
}

int64_t store_set_newest(const struct store_set *set)
{
    return store_index_newest(&set->shard->index);
}

uint64_t store_set_footprint(const struct store_set *set)
{
    return store_shard_footprint(set->shard);
}

const struct core_hints *store_set_hints(const struct store_set *set)
{
    return &set->topo.hints;
}

struct store_track_options store_set_tracking(const struct store_set *set)
{
    return (struct store_track_options){
        .method = (enum core_track)set->topo.hints.track,
        .huge_pages = set->topo.hints.huge_pages,
    };
}
