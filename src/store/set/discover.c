/*
 * Finds each rank's part. It may lie on another store than the rank's, as a ring copy or because
 * the ranks have moved, and on several, some of them damaged or left by earlier runs. All ranks
 * learn of all that the stores hold, and draw the same conclusions.
 */
#include "store/set/internal.h"

#include "core/collective.h"

#include <stdlib.h>

enum condition { UNREADABLE, DAMAGED, SOUND };

/* One part in one store. */
struct sighting {
    int rank, ranks;
    int seen_by;
    int condition;
    int64_t checked; /* the oldest version that was checked */
    bool has_bytes;
    struct store_index_head head;
};

struct survey {
    const struct store_site *site;
    struct sighting *all;
    int count;
    struct store_index_head latest; /* of the part that was settled last */
    const struct sighting **best;   /* for each rank, or NULL */
};

/* ---- Looking ---- */

static int store_of(const struct store_site *site, int rank)
{
    return rank < site->stores.ranks ? site->stores.of_rank[rank] : -1;
}

/* Each rank looks at its own part, and the ranks of a store share out the others. */
static bool is_mine_to_see(const struct store_site *site, int rank)
{
    int here = store_of(site, site->rank);
    if (store_of(site, rank) == here)
        return rank == site->rank;
    return rank % site->stores.store[here].members == site->seat;
}

static void describe(const struct store_part *part, struct sighting *sighting)
{
    /* `latest` means one of the two newest versions. Checking all could take long. */
    const struct store_index *index = &part->index;
    uint32_t versions = index->head.versions;
    sighting->checked = versions > 2 ? index->versions[versions - 2].number : 0;
    sighting->condition = store_part_check(part, sighting->checked, INT64_MAX) ? DAMAGED : SOUND;
    sighting->ranks = (int)part->id.ranks;
    sighting->head = index->head;
    sighting->has_bytes = store_index_has_bytes(index);
}

static int look_at(const struct store *directory, int rank, void *context)
{
    struct survey *survey = context;
    if (!is_mine_to_see(survey->site, rank))
        return 0;
    struct sighting *more = core_grow(survey->all, (size_t)survey->count, sizeof *more);
    if (!more)
        return core_fail_memory();
    survey->all = more;
    struct sighting *sighting = &more[survey->count++];
    *sighting = (struct sighting){.rank = rank, .seen_by = survey->site->rank};
    struct store_part *part;
    if (!store_part_open(directory, rank, &part))
        describe(part, sighting);
    store_part_close(part);
    return 0;
}

static int gather(struct survey *survey, int *sizes, int *starts)
{
    MPI_Comm comm = survey->site->comm;
    int mine = survey->count * (int)sizeof *survey->all, total = 0;
    int error = core_from_mpi(PMPI_Allgather(&mine, 1, MPI_INT, sizes, 1, MPI_INT, comm));
    for (int rank = 0; rank < survey->site->stores.ranks; rank++) {
        starts[rank] = total;
        total += sizes[rank];
    }
    struct sighting *all = calloc(total / sizeof *all + 1, sizeof *all);
    if (!error)
        error = core_agree(comm, all ? 0 : core_fail_memory());
    if (!error)
        error = core_from_mpi(
            PMPI_Allgatherv(survey->all, mine, MPI_BYTE, all, sizes, starts, MPI_BYTE, comm));
    free(survey->all);
    survey->all = all;
    survey->count = total / (int)sizeof *all;
    return error;
}

static int look(struct survey *survey)
{
    const struct store_site *site = survey->site;
    size_t ranks = site->stores.ranks;
    int *sizes = calloc(2 * ranks, sizeof *sizes);
    survey->best = calloc(ranks, sizeof(const struct sighting *));
    int error = sizes && survey->best ? store_home_each(site->home.directory, look_at, survey)
                                      : core_fail_memory();
    error = core_agree(site->comm, error);
    if (!error)
        error = gather(survey, sizes, sizes + ranks);
    free(sizes);
    return error;
}

/* ---- Judging ---- */

/* A part that missed a run's open is from before that run, whatever versions it has. */
static bool is_current(const struct survey *survey, const struct sighting *sighting)
{
    return sighting->condition != UNREADABLE && sighting->head.opened >= survey->latest.settled;
}

static bool is_better(const struct sighting *a, const struct sighting *b)
{
    if (a->condition != b->condition)
        return a->condition > b->condition;
    if (a->head.generation != b->head.generation)
        return a->head.generation > b->head.generation;
    return a->seen_by == a->rank;
}

/* Returns a stamp above all that were seen. */
static int64_t find_latest(struct survey *survey)
{
    int64_t stamp = core_date();
    for (int i = 0; i < survey->count; i++) {
        const struct store_index_head *head = &survey->all[i].head;
        if (head->settled > survey->latest.settled)
            survey->latest = *head;
        stamp = CORE_MAX(stamp, (int64_t)head->generation + 1);
    }
    return stamp;
}

static int elect(struct survey *survey)
{
    int ranks = survey->site->stores.ranks;
    for (const struct sighting *s = survey->all; s < survey->all + survey->count; s++) {
        if (!is_current(survey, s))
            continue;
        if (s->ranks != ranks)
            return core_fail(MPI_ERR_SIZE,
                             "its rank count is %d, not %d: use as many ranks as before, or "
                             "pmem_version=none to start afresh",
                             s->ranks, ranks);
        if (!survey->best[s->rank] || is_better(s, survey->best[s->rank]))
            survey->best[s->rank] = s;
    }
    return 0;
}

/* Fails on the rank that saw an unreadable part, of a rank that has no other, and says why. */
static int blame_unreadable(const struct survey *survey)
{
    const struct store_site *site = survey->site;
    int error = 0;
    for (const struct sighting *s = survey->all; s < survey->all + survey->count && !error; s++) {
        if (s->condition == UNREADABLE && s->seen_by == site->rank &&
            (s->rank >= site->stores.ranks || !survey->best[s->rank])) {
            struct store_part *part;
            error = store_part_open(site->home.directory, s->rank, &part);
            store_part_close(part);
        }
    }
    return core_agree(site->comm, error);
}

/* Collective. A part may be missing only if its rank holds no bytes, and held none. */
static int check_complete(const struct survey *survey, bool empty, uint32_t bearers)
{
    const struct store_site *site = survey->site;
    bool lost = !survey->best[site->rank] && (!empty || bearers != survey->latest.bearers);
    int64_t fine = !lost;
    int error = store_site_least(site, &fine, 1);
    if (error || fine || (error = blame_unreadable(survey)))
        return error;
    if (lost)
        error = core_fail(MPI_ERR_IO,
                          "the versions of rank %d are missing from %s and all other stores: "
                          "bring its store back, or use pmem_version=none to start afresh",
                          site->rank, site->store->path);
    return core_agree(site->comm, error);
}

/* ---- Acting ---- */

static int send_home(struct store_set *set, const struct survey *survey)
{
    const struct store_site *site = &set->site;
    int *world;
    int error = core_world_ranks(site->comm, &world);
    for (int rank = 0; rank < site->stores.ranks && !error; rank++) {
        const struct sighting *best = survey->best[rank];
        if (!best || best->seen_by != site->rank || rank == site->rank)
            continue;
        struct store_part *part;
        error = store_part_open(site->home.directory, rank, &part);
        if (!error)
            error = store_copies_push(set, part, world[rank]);
        store_part_close(part);
    }
    free(world);
    return error;
}

static int take_part(struct store_set *set, struct survey *survey, bool empty, uint32_t *bearers,
                     int64_t *checked)
{
    struct store_site *site = &set->site;
    int error = set->is_new ? 0 : elect(survey);
    const struct sighting *best = survey->best[site->rank];
    *bearers = !empty || (best && best->has_bytes);
    *checked = best && best->condition == SOUND ? best->checked : INT64_MAX;
    if (!error)
        error = core_from_mpi(
            PMPI_Allreduce(MPI_IN_PLACE, bearers, 1, MPI_UINT32_T, MPI_SUM, site->comm));
    if (error || set->is_new || (error = check_complete(survey, empty, *bearers)))
        return error;

    /* Every part is home before its rank opens it. */
    error = core_agree(site->comm, send_home(set, survey));
    store_copies_close(set);
    if (!error && best)
        error = store_part_open(site->home.directory, site->rank, &set->part);
    return core_agree(site->comm, error);
}

/* Collective: decides whether there is a set to go on with. */
static int decide(struct store_set *set, const struct survey *survey, bool must_exist)
{
    bool afresh = set->site.hints.version == CORE_VERSION_NONE;
    bool dropped = survey->latest.flags & STORE_INDEX_DROPPED;
    set->is_new = afresh || dropped || survey->latest.settled == 0;
    if (!set->is_new)
        return 0;
    int error = afresh || dropped ? 0 : blame_unreadable(survey);
    if (!error && must_exist)
        error = core_fail(MPI_ERR_NO_SUCH_FILE, "no store has it");
    if (!error && survey->count > 0)
        error = store_site_clear(&set->site);
    set->is_new = !error;
    return error;
}

int store_survey(struct store_set *set, const struct store_set_options *options, uint32_t *bearers,
                 int64_t *checked)
{
    struct survey survey = {.site = &set->site};
    int error = look(&survey);
    if (!error) {
        set->opened = find_latest(&survey);
        error = core_allreduce_max(set->site.comm, &set->opened, 1);
    }
    if (!error) {
        /* The agreements that follow come before any rank sends a part. */
        store_copies_host(set);
        error = decide(set, &survey, options->existing);
    }
    if (!error)
        error = take_part(set, &survey, options->empty, bearers, checked);
    free(survey.all);
    free((void *)survey.best);
    return error;
}
