/* The hints that a job's figures call for. docs/report.md lists these rules. */
#include "report/summary.h"

#include "core/base/util.h"

#include <inttypes.h>
#include <stdarg.h>

static CORE_PRINTF(3, 4) void advise(struct report_summary *summary, const char *hint,
                                     const char *format, ...)
{
    struct report_advice *advice = &summary->advice[summary->advice_count++];
    va_list arguments;
    va_start(arguments, format);
    advice->hint = hint;
    vsnprintf(advice->text, sizeof advice->text, format, arguments);
    va_end(arguments);
}

/* The tally that has the most of a figure, or NULL if none has any. */
static const struct report_tally *find_most(const struct report_list *list,
                                            enum report_figure figure)
{
    const struct report_tally *most = NULL;
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i]->figures[figure] > (most ? most->figures[figure] : 0))
            most = list->items[i];
    }
    return most;
}

/* A tenth of the job, unless that is too short for anybody to care. */
static bool is_costly(const struct report_summary *summary, int64_t time)
{
    return time >= summary->job->figures[REPORT_ELAPSED] / 10 && time >= 10 * CORE_MILLISECOND;
}

/* ---- Room ---- */

static const struct report_tally *find_refetched(const struct report_list *files)
{
    for (size_t i = 0; i < files->count; i++) {
        const _Atomic int64_t *figures = files->items[i]->figures;
        double once = (double)figures[REPORT_REACH] * (double)figures[REPORT_STORES];
        if ((double)figures[REPORT_FETCHED] > 1.5 * once)
            return files->items[i];
    }
    return NULL;
}

static void advise_more_room(struct report_summary *summary, const struct report_tally *store,
                             const char *symptom)
{
    int64_t peak = store->figures[REPORT_CACHE_PEAK], limit = store->figures[REPORT_CACHE_LIMIT];
    /* A write of up to 1 MiB waits as soon as it does not fit whole. */
    if (peak + 2 * CORE_MIB >= limit - limit / 10)
        advise(summary, "pmem_cache_size",
               "%s: a larger cache would help. Raise pmem_cache_size from %s", symptom,
               report_size(limit).text);
    else
        advise(summary, "pmem_path",
               "%s, with only %s cached: its medium is full, or other jobs use it. Give pmem_path "
               "more room",
               symptom, report_size(peak).text);
}

static void advise_on_room(struct report_summary *summary)
{
    const struct report_list *stores = &summary->of[REPORT_STORE];
    const struct report_tally *store, *file;
    char symptom[REPORT_ADVICE_SIZE / 2];
    if ((store = find_most(stores, REPORT_WAITS))) {
        snprintf(symptom, sizeof symptom, "Writes waited %s for room in %s",
                 report_time(store->figures[REPORT_BLOCKED]).text, store->name);
        advise_more_room(summary, store, symptom);
    } else if ((store = find_most(stores, REPORT_EVICTIONS)) &&
               (file = find_refetched(&summary->of[REPORT_FILE]))) {
        snprintf(symptom, sizeof symptom, "Blocks of %s were evicted from %s and fetched again",
                 report_short_name(file), store->name);
        advise_more_room(summary, store, symptom);
    }
    if ((file = find_most(&summary->of[REPORT_FILE], REPORT_FULL_JOURNALS)))
        advise(summary, "pmem_log_size",
               "Writes to %s waited for a drain because a journal was full. Raise pmem_log_size",
               report_short_name(file));
}

/* ---- Time ---- */

static void advise_on_drains(struct report_summary *summary)
{
    int64_t time = summary->job->figures[REPORT_SYNCING];
    const struct report_tally *file = find_most(&summary->of[REPORT_FILE], REPORT_SYNCING);
    if (file && is_costly(summary, time))
        advise(summary, "pmem_drain",
               "Syncs and closes waited %s for the file system, most of all on %s. With "
               "pmem_drain=background the program would go on meanwhile",
               report_time(time).text, report_short_name(file));
}

static void advise_on_commits(struct report_summary *summary)
{
    const struct report_tally *state = find_most(&summary->of[REPORT_STATE], REPORT_BLOCKED);
    if (state && state->figures[REPORT_COMMITS] >= 10 &&
        is_costly(summary, state->figures[REPORT_BLOCKED]))
        advise(summary, "pmem_interval",
               "The %" PRId64 " commits of \"%s\" took %s. Commit less often: "
               "mpipmem_state_advise says when, by pmem_interval",
               state->figures[REPORT_COMMITS], state->name,
               report_time(state->figures[REPORT_BLOCKED]).text);
}

/* ---- Safety ---- */

static void advise_on_wiping(struct report_summary *summary)
{
    const struct report_tally *store = find_most(&summary->of[REPORT_STORE], REPORT_IS_PRIVATE);
    for (int kind = REPORT_WINDOW; store && kind <= REPORT_SOLVER; kind++) {
        for (size_t i = 0; i < summary->of[kind].count; i++) {
            const struct report_tally *tally = summary->of[kind].items[i];
            if (!tally->figures[REPORT_COMMITS] || tally->figures[REPORT_SURVIVES_ALL_STORES])
                continue;
            advise(summary, "pmem_failsafe",
                   "%s looks private to the job, so the %s \"%s\" may end with it. Add checkpoint "
                   "to pmem_failsafe",
                   store->name, report_kind_name(tally->kind), tally->name);
            return;
        }
    }
}

void report_advise(struct report_summary *summary)
{
    advise_on_wiping(summary);
    advise_on_room(summary);
    advise_on_drains(summary);
    advise_on_commits(summary);
}
