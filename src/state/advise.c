/* When to commit, and when to stop. */
#include "state/state.h"

#include "core/rpc/collective.h"
#include "state/time_limit.h"

#include <math.h>

#define MARGIN (2 * CORE_SECOND) /* the limit is in whole seconds, and the job has yet to end */
#define ASSUMED_RATE 1           /* bytes a nanosecond, until a commit has been timed */

/* J. T. Daly's estimate of the optimum, which refines J. W. Young's sqrt(2 cost mtbf). */
static int64_t best_interval(int64_t cost, int64_t mtbf)
{
    double ratio = (double)cost / (2.0 * (double)mtbf);
    if (ratio >= 1)
        return mtbf;
    return (int64_t)(sqrt(2.0 * (double)cost * (double)mtbf) * (1 + sqrt(ratio) / 3 + ratio / 9)) -
           cost;
}

/* One more step, then a commit and its copy, with the last two taken twice for safety. */
static int64_t time_needed(const mpipmem_state *state)
{
    const struct state_timing *timing = &state->timing;
    uint64_t bytes = 0;
    for (const struct state_entry *entry = state->entries; entry; entry = entry->next)
        bytes += entry->bytes;
    int64_t commit = timing->cost ? timing->cost : (int64_t)bytes / ASSUMED_RATE;
    return timing->longest_step + 2 * commit + snapshot_set_time_needed(state->kept, bytes) +
           MARGIN;
}

static int advise(mpipmem_state *state, int *commit, int *stop)
{
    struct state_timing *timing = &state->timing;
    const struct core_hints *hints = store_set_hints(state->set);
    int64_t limit = state->rank == 0 ? state_time_limit() : INT64_MAX;
    int64_t now = core_now();
    if (timing->advised)
        timing->longest_step = CORE_MAX(timing->longest_step, now - timing->advised);
    timing->advised = now;

    enum { WRONG, ELAPSED, COST, NEEDED, OVERDUE };
    int64_t most[] = {!commit || !stop, now - timing->committed, timing->cost, time_needed(state),
                      limit == INT64_MAX ? -INT64_MAX : now - limit};
    int error = state->ranks > 1
                    ? core_allreduce_max(store_set_comm(state->set), most, CORE_COUNT(most))
                    : 0;
    if (error)
        return error;
    if (most[WRONG] || !commit || !stop)
        return core_fail(MPI_ERR_ARG, "mpipmem_state_advise needs both of its pointers");
    /* With no cost measured yet, the best interval is 0, and the first commit measures it. */
    int64_t interval = hints->interval ? hints->interval : best_interval(most[COST], hints->mtbf);
    *stop = -most[OVERDUE] < most[NEEDED];
    *commit = *stop || most[ELAPSED] >= interval;
    return 0;
}

int mpipmem_state_advise(mpipmem_state *state, int *commit, int *stop)
{
    int error = state_check(state);
    return state_raise(state, error ? error : advise(state, commit, stop));
}
