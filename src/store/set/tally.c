/* A set's share in the job's report. */
#include "store/set/internal.h"

static int add_shard(const struct store *directory, int rank, void *total)
{
    struct store_shard shard = {0};
    char name[16];
    snprintf(name, sizeof name, "%d", rank);
    if (!store_open_child(directory, name, false, &shard.directory))
        *(uint64_t *)total += store_shard_footprint(&shard);
    store_close(shard.directory);
    return 0;
}

/* One rank measures for its whole store, with the copies that this keeps for others. */
static void measure(struct store_set *set, bool deleted)
{
    uint64_t total = 0;
    if (set->topo.local_rank > 0)
        return;
    if (!deleted)
        CORE_KEEPING_MESSAGE(store_dir_each_shard(set->topo.dir.directory, add_shard, &total));
    report_hold(set->tally, set->store_tally, (int64_t)total);
    set->measured = core_now();
}

void store_set_start_tally(struct store_set *set, struct report_tally *tally)
{
    const struct store_topology *topo = &set->topo;
    if (!(set->tally = tally))
        return;
    set->store_tally = store_tally(topo->store);
    report_add(tally, REPORT_OPENS, 1);
    report_survival(tally, topo->hints.failsafe, topo->hints.copies,
                    store_survives_power_loss(topo->store));
}

void store_set_tally_commit(struct store_set *set)
{
    /* A set makes its slots in its first few commits, unless it keeps many versions. */
    enum { GROWING = 4 };
    if (!set->tally)
        return;
    report_add(set->tally, REPORT_COMMITS, 1);
    if (set->tally->figures[REPORT_COMMITS] <= GROWING || core_now() - set->measured > CORE_SECOND)
        measure(set, false);
}

void store_set_end_tally(struct store_set *set, bool deleted)
{
    if (!set->tally)
        return;
    measure(set, false);
    if (deleted)
        measure(set, true);
    set->tally = NULL;
}
