/*
 * Finds each rank's shard. It may lie on another store than the rank's, as a ring copy or because
 * the ranks have moved, and on several, some of them damaged or left by earlier runs. All ranks
 * learn of all that the stores hold, and draw the same conclusions.
 */
#include "store/set/internal.h"

#include "core/rpc/collective.h"
#include "store/set/parity/extract.h"
#include "store/set/parity/parity.h"

#include <stdlib.h>

enum condition { UNREADABLE, UNCHECKED, DAMAGED, SOUND };

/* One shard in one store. */
struct replica {
    int rank, ranks;
    int found_by;
    int condition;
    int64_t checked; /* the oldest version that a check covers */
    bool is_witness, is_ahead_of_parity;
    struct store_index_head head;
};

struct discovery {
    const struct store_topology *topo;
    struct replica *all;
    int count;
    struct store_index_head latest; /* of the shard that was confirmed last */
    struct replica **best;          /* for each rank, or NULL */
};

/* ---- Scanning ---- */

static int store_of(const struct store_topology *topo, int rank)
{
    return rank < topo->stores.ranks ? topo->stores.of_rank[rank] : -1;
}

/* Each rank looks at its own shard, and the ranks of a store share out the others. */
static bool is_mine_to_scan(const struct store_topology *topo, int rank)
{
    int here = store_of(topo, topo->rank);
    if (store_of(topo, rank) == here)
        return rank == topo->rank;
    return rank % topo->stores.store[here].members == topo->local_rank;
}

static void describe(const struct store_shard *shard, struct replica *replica)
{
    /* `latest` means one of the two newest versions. Checking all could take long. */
    const struct store_index *index = &shard->index;
    uint32_t versions = index->head.versions;
    replica->checked = versions > 2 ? index->versions[versions - 2].number : 0;
    replica->condition = UNCHECKED;
    replica->ranks = (int)shard->id.ranks;
    replica->is_witness = store_index_is_witness(index);
    replica->is_ahead_of_parity = store_index_is_ahead_of_parity(index);
    replica->head = index->head;
}

static int scan_shard(const struct store *directory, int rank, void *context)
{
    struct discovery *discovery = context;
    if (!is_mine_to_scan(discovery->topo, rank))
        return 0;
    struct replica *more = core_grow(discovery->all, (size_t)discovery->count, sizeof *more);
    if (!more)
        return core_fail_memory();
    discovery->all = more;
    struct replica *replica = &more[discovery->count++];
    *replica = (struct replica){.rank = rank, .found_by = discovery->topo->rank};
    struct store_shard *shard;
    if (!store_shard_open(directory, rank, &shard))
        describe(shard, replica);
    store_shard_close(shard);
    return 0;
}

static int scan(struct discovery *discovery)
{
    const struct store_topology *topo = discovery->topo;
    discovery->best = calloc(topo->stores.ranks, sizeof(struct replica *));
    int error = discovery->best ? store_dir_each_shard(topo->dir.directory, scan_shard, discovery)
                                : core_fail_memory();
    if ((error = core_agree(topo->comm, error)))
        return error;
    void *all;
    size_t bytes = (size_t)discovery->count * sizeof *discovery->all;
    error = core_gather_all(topo->comm, discovery->all, bytes, &all, &bytes);
    free(discovery->all);
    discovery->all = all;
    discovery->count = (int)(bytes / sizeof *discovery->all);
    return error;
}

/* ---- Choosing ---- */

static bool is_current(const struct discovery *discovery, const struct replica *replica)
{
    return replica->condition != UNREADABLE &&
           store_index_is_current(&replica->head, discovery->latest.confirmed);
}

static bool is_better(const struct replica *a, const struct replica *b)
{
    if ((a->condition == DAMAGED) != (b->condition == DAMAGED))
        return b->condition == DAMAGED;
    if (a->head.generation != b->head.generation)
        return a->head.generation > b->head.generation;
    return a->found_by == a->rank;
}

/* Returns a stamp above all that were seen. */
static int64_t find_latest(struct discovery *discovery)
{
    int64_t stamp = core_date();
    for (int i = 0; i < discovery->count; i++) {
        const struct store_index_head *head = &discovery->all[i].head;
        if (head->confirmed > discovery->latest.confirmed)
            discovery->latest = *head;
        stamp = CORE_MAX(stamp, (int64_t)head->generation + 1);
    }
    return stamp;
}

static int elect(struct discovery *discovery)
{
    int ranks = discovery->topo->stores.ranks;
    for (int rank = 0; rank < ranks; rank++)
        discovery->best[rank] = NULL;
    for (struct replica *s = discovery->all; s < discovery->all + discovery->count; s++) {
        if (!is_current(discovery, s))
            continue;
        if (s->ranks != ranks)
            return core_fail(MPI_ERR_SIZE,
                             "its rank count is %d, not %d: use as many ranks as before, or "
                             "pmem_version=none to start afresh",
                             s->ranks, ranks);
        if (!discovery->best[s->rank] || is_better(s, discovery->best[s->rank]))
            discovery->best[s->rank] = s;
    }
    return 0;
}

/* A rank's own shard stays open if it is sound, with what the check has mapped. */
static enum condition check_replica(struct store_set *set, const struct replica *replica)
{
    bool own = replica->rank == set->topo.rank;
    struct store_shard *shard;
    int error = store_shard_open(set->topo.dir.directory, replica->rank, &shard);
    if (!error)
        error = own ? store_shard_load(shard, replica->checked, INT64_MAX)
                    : store_shard_check(shard, replica->checked, INT64_MAX);
    if (!error && own)
        set->shard = shard;
    else
        store_shard_close(shard);
    return error ? DAMAGED : SOUND;
}

/* Collective. A check reads all the data, so a replica gets one only when it is the best left. */
static int elect_and_check(struct store_set *set, struct discovery *discovery)
{
    const struct store_topology *topo = &set->topo;
    int64_t *found = calloc(topo->stores.ranks, sizeof *found);
    int error = core_agree(topo->comm, found ? 0 : core_fail_memory());
    for (bool again = true; again && !error && !(error = elect(discovery));) {
        for (int rank = 0; rank < topo->stores.ranks; rank++) {
            const struct replica *best = discovery->best[rank];
            bool mine = best && best->condition == UNCHECKED && best->found_by == topo->rank;
            found[rank] = mine ? check_replica(set, best) : UNCHECKED;
        }
        error = core_allreduce_max(topo->comm, found, topo->stores.ranks);
        again = false;
        for (int rank = 0; rank < topo->stores.ranks && !error; rank++) {
            if (discovery->best[rank] && found[rank] != UNCHECKED)
                discovery->best[rank]->condition = (int)found[rank];
            again |= found[rank] == DAMAGED;
        }
    }
    free(found);
    return error;
}

/* Fails on the rank that saw an unreadable shard, of a rank that has no other, and says why. */
static int report_unreadable(const struct discovery *discovery)
{
    const struct store_topology *topo = discovery->topo;
    int error = 0;
    for (const struct replica *s = discovery->all; s < discovery->all + discovery->count && !error;
         s++) {
        if (s->condition == UNREADABLE && s->found_by == topo->rank &&
            (s->rank >= topo->stores.ranks || !discovery->best[s->rank])) {
            struct store_shard *shard;
            error = store_shard_open(topo->dir.directory, s->rank, &shard);
            store_shard_close(shard);
        }
    }
    return core_agree(topo->comm, error);
}

/* Collective. A shard may be missing only if its rank holds no bytes, and held none. */
static int check_complete(const struct discovery *discovery, bool has_shard, bool empty,
                          uint32_t nonempty)
{
    const struct store_topology *topo = discovery->topo;
    bool lost = !has_shard && (!empty || nonempty != discovery->latest.nonempty);
    int64_t fine = !lost;
    int error = store_topology_min(topo, &fine, 1);
    if (error || fine || (error = report_unreadable(discovery)))
        return error;
    if (lost)
        error = core_fail(MPI_ERR_IO,
                          "the versions of rank %d are missing from %s and all other stores: "
                          "bring its store back, or use pmem_version=none to start afresh",
                          topo->rank, topo->store->path);
    return core_agree(topo->comm, error);
}

/* ---- Fetching ---- */

static int send_to_owners(struct store_set *set, const struct discovery *discovery)
{
    const struct store_topology *topo = &set->topo;
    int *world;
    int error = core_world_ranks(topo->comm, &world);
    for (int rank = 0; rank < topo->stores.ranks && !error; rank++) {
        const struct replica *best = discovery->best[rank];
        if (!best || best->found_by != topo->rank || rank == topo->rank)
            continue;
        struct store_shard *shard;
        error = store_shard_open(topo->dir.directory, rank, &shard);
        if (!error)
            error = store_copies_push(set, shard, world[rank]);
        store_shard_close(shard);
    }
    free(world);
    return error;
}

/* Collective: asks the parity, if there is any, for what no store has in sound condition. */
static int rebuild(struct store_set *set, const struct discovery *discovery, int64_t checked)
{
    const struct store_topology *topo = &set->topo;
    bool any = false;
    for (int rank = 0; rank < topo->stores.ranks; rank++)
        any |= !discovery->best[rank] || discovery->best[rank]->condition == DAMAGED;
    if (!any)
        return 0;
    unsigned char *needs = calloc(topo->stores.ranks, 1);
    int error = core_agree(topo->comm, needs ? 0 : core_fail_memory());
    for (int rank = 0; rank < topo->stores.ranks && !error; rank++) {
        const struct replica *best = discovery->best[rank];
        if (!best || best->condition == DAMAGED)
            needs[rank] = best ? STORE_PARITY_REPAIR : STORE_PARITY_SHARD;
    }
    /* A ring copy that cannot be read may have held later versions than the parity does. */
    for (int i = 0; i < discovery->count && !error; i++) {
        const struct replica *replica = &discovery->all[i];
        if (replica->condition == UNREADABLE && replica->found_by != replica->rank &&
            replica->rank < topo->stores.ranks && !discovery->best[replica->rank])
            needs[replica->rank] = STORE_PARITY_NOTHING;
    }
    if (!error)
        error = store_parity_rebuild(set, needs, checked, &discovery->latest);
    free(needs);
    return error;
}

static int describe_remains(const struct discovery *discovery, struct store_parity_remains *remains)
{
    const struct store_topology *topo = discovery->topo;
    *remains = (struct store_parity_remains){
        .comm = topo->comm,
        .self = topo->rank,
        .ranks = topo->stores.ranks,
        .places = calloc(topo->stores.ranks, sizeof *remains->places),
        .sightings = calloc(discovery->count, sizeof *remains->sightings)};
    if (!remains->places || !remains->sightings)
        return core_fail_memory();
    for (int rank = 0; rank < remains->ranks; rank++) {
        const struct replica *best = discovery->best[rank];
        remains->places[rank] = (struct store_parity_place){
            best ? best->found_by : -1, topo->dir.directory,
            best && best->condition == SOUND ? best->checked : INT64_MAX};
    }
    for (const struct replica *s = discovery->all; s < discovery->all + discovery->count; s++)
        if (is_current(discovery, s) && s->is_witness)
            remains->sightings[remains->sighting_count++] =
                (struct store_parity_sighting){s->rank, store_of(topo, s->found_by)};
    return 0;
}

/* Whether any rank may have more than the parity would give back. */
static bool depends_on_copies(const struct discovery *discovery)
{
    for (const struct replica *s = discovery->all; s < discovery->all + discovery->count; s++)
        if (is_current(discovery, s) &&
            (s->is_ahead_of_parity || store_index_is_provisional(&s->head)))
            return true;
    return false;
}

/* Collective. Fails if the parity could be solved, but might take a rank back. */
static int check_losses(const struct discovery *discovery)
{
    const struct store_topology *topo = discovery->topo;
    bool missing = false, elsewhere = false;
    for (int rank = 0; rank < topo->stores.ranks; rank++) {
        missing |= !discovery->best[rank];
        elsewhere |= discovery->best[rank] && discovery->best[rank]->found_by != rank;
    }
    if (!missing || !(elsewhere || depends_on_copies(discovery)))
        return 0;
    struct store_parity_remains remains;
    int doubtful = -1, error = core_agree(topo->comm, describe_remains(discovery, &remains));
    if (!error)
        error = store_parity_remains_find_doubtful(&remains, &doubtful);
    store_parity_remains_free(&remains);
    if (error || doubtful < 0)
        return error;
    return core_fail(MPI_ERR_IO,
                     "the versions of rank %d are missing, and its group has lost more stores than "
                     "pmem_copies: bring one back, or use pmem_version=none to start afresh",
                     doubtful);
}

static int fetch_shard(struct store_set *set, struct discovery *discovery, int64_t *checked)
{
    struct store_topology *topo = &set->topo;
    int error = elect_and_check(set, discovery);
    if (error || (error = check_losses(discovery)))
        return error;
    const struct replica *best = discovery->best[topo->rank];
    if (best && best->condition == SOUND)
        *checked = best->checked;
    set->provisional = depends_on_copies(discovery) ? discovery->latest.confirmed : 0;

    /* Every shard is in its rank's store before that rank opens it. */
    error = core_agree(topo->comm, send_to_owners(set, discovery));
    store_copies_close(set);
    if (!error && best && !set->shard)
        error = store_shard_open(topo->dir.directory, topo->rank, &set->shard);
    error = core_agree(topo->comm, error);
    return error ? error : rebuild(set, discovery, *checked);
}

/* Collective: decides whether there is a set to go on with. */
static int decide(struct store_set *set, const struct discovery *discovery, bool must_exist)
{
    bool afresh = set->topo.hints.version == CORE_VERSION_NONE;
    bool dropped = discovery->latest.flags & STORE_INDEX_DROPPED;
    set->is_new = afresh || dropped || discovery->latest.confirmed == 0;
    if (!set->is_new)
        return 0;
    int error = afresh || dropped ? 0 : report_unreadable(discovery);
    if (!error && must_exist)
        error = core_fail(MPI_ERR_NO_SUCH_FILE, "no store has it");
    if (!error && discovery->count > 0)
        error = store_topology_clear(&set->topo);
    set->is_new = !error;
    return error;
}

int store_discover(struct store_set *set, const struct store_set_options *options,
                   uint32_t *nonempty, int64_t *checked)
{
    struct discovery discovery = {.topo = &set->topo};
    int error = scan(&discovery);
    if (!error) {
        int64_t above_all = find_latest(&discovery);
        set->opened = CORE_MAX(above_all, options->after + 1);
        error = core_allreduce_max(set->topo.comm, &set->opened, 1);
    }
    if (!error) {
        /* The agreements that follow come before any rank sends a shard. */
        store_copies_start_hosting(set);
        error = decide(set, &discovery, options->existing);
    }
    *checked = INT64_MAX;
    if (!error && !set->is_new)
        error = fetch_shard(set, &discovery, checked);
    *nonempty = !options->empty || (set->shard && store_index_has_bytes(&set->shard->index));
    if (!error)
        error = core_from_mpi(
            PMPI_Allreduce(MPI_IN_PLACE, nonempty, 1, MPI_UINT32_T, MPI_SUM, set->topo.comm));
    if (!error && !set->is_new)
        error = check_complete(&discovery, set->shard != NULL, options->empty, *nonempty);
    free(discovery.all);
    free((void *)discovery.best);
    return error;
}
