#include "report/tally.h"

#include "core/base/util.h"
#include "core/hints/hints.h"

#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

bool report_is_wanted;

/* Of the tree, and of all in a tally but its figures. Threads that outlive MPI_Finalize may still
 * count, so no tally is ever freed. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *tree;
static struct report_tally *job;
static int64_t started, stopped = INT64_MAX;

/* ---- Finding ---- */

static int compare(const void *one, const void *other)
{
    const struct report_tally *a = one, *b = other;
    return a->kind == b->kind ? strcmp(a->name, b->name) : (int)a->kind - (int)b->kind;
}

static struct report_tally *insert(enum report_kind kind, const char *name)
{
    size_t bytes = strlen(name) + 1;
    struct report_tally *tally = calloc(1, sizeof *tally + bytes);
    if (!tally)
        return NULL;
    tally->kind = kind;
    tally->name = memcpy(tally + 1, name, bytes);
    for (int figure = REPORT_FIRST_LEAST; figure < REPORT_FIGURES; figure++)
        tally->figures[figure] = INT64_MAX;
    if (tsearch(tally, &tree, compare))
        return tally;
    free(tally);
    return NULL;
}

struct report_tally *report_find(enum report_kind kind, const char *name)
{
    if (!report_is_wanted || !name)
        return NULL;
    pthread_mutex_lock(&mutex);
    void *node = tfind(&(struct report_tally){.kind = kind, .name = name}, &tree, compare);
    struct report_tally *tally = node ? *(struct report_tally **)node : insert(kind, name);
    pthread_mutex_unlock(&mutex);
    return tally;
}

static struct {
    void (*visit)(const struct report_tally *tally, void *context);
    void *context;
} walk;

static void visit_node(const void *node, VISIT order, int depth)
{
    (void)depth;
    if (order == postorder || order == leaf)
        walk.visit(*(struct report_tally *const *)node, walk.context);
}

void report_each(void (*visit)(const struct report_tally *tally, void *context), void *context)
{
    pthread_mutex_lock(&mutex);
    walk.visit = visit;
    walk.context = context;
    twalk(tree, visit_node);
    pthread_mutex_unlock(&mutex);
}

/* ---- Counting ---- */

void report_combine(struct report_tally *tally, enum report_figure figure, int64_t value)
{
    _Atomic int64_t *kept = &tally->figures[figure];
    if (figure < REPORT_FIRST_GREATEST) {
        *kept += value;
        return;
    }
    for (int64_t seen = *kept; figure < REPORT_FIRST_LEAST ? value > seen : value < seen;) {
        if (atomic_compare_exchange_weak(kept, &seen, value))
            break;
    }
}

bool report_note(struct report_tally *tally, const char *note)
{
    if (!tally)
        return false;
    pthread_mutex_lock(&mutex);
    bool is_first = !tally->note;
    if (is_first)
        tally->note = strdup(note);
    pthread_mutex_unlock(&mutex);
    return is_first;
}

void report_survival(struct report_tally *tally, int64_t levels, int64_t copies, bool durable)
{
    if (!tally)
        return;
    bool in_stores = levels & (CORE_LEVEL_NODE | CORE_LEVEL_LOG);
    report_combine(tally, REPORT_IS_KEPT, true);
    report_combine(tally, REPORT_SURVIVES_CRASH, in_stores);
    report_combine(tally, REPORT_SURVIVES_POWER_LOSS, in_stores && durable);
    report_combine(tally, REPORT_SURVIVES_STORES, levels & CORE_LEVEL_LOG ? copies : 0);
    report_combine(tally, REPORT_SURVIVES_ALL_STORES, (levels & CORE_LEVEL_CHECKPOINT) != 0);
}

void report_hold(struct report_tally *tally, struct report_tally *store, int64_t bytes)
{
    if (!tally || !store)
        return;
    pthread_mutex_lock(&mutex);
    store->held += bytes - tally->held;
    tally->held = bytes;
    if (store->held > store->figures[REPORT_SETS_PEAK])
        store->figures[REPORT_SETS_PEAK] = store->held;
    pthread_mutex_unlock(&mutex);
}

/* ---- Timing ---- */

static int64_t read_clock(void)
{
    int64_t now = core_now();
    return CORE_MIN(now, stopped);
}

static void change_callers(struct report_tally *tally, int change, int64_t now)
{
    if (tally->callers > 0)
        tally->figures[REPORT_BLOCKED] += now - tally->since;
    tally->since = now;
    tally->callers += change;
}

void report_change_callers(struct report_tally *tally, int change)
{
    pthread_mutex_lock(&mutex);
    int64_t now = read_clock();
    change_callers(tally, change, now);
    if (job && tally->kind != REPORT_STORE)
        change_callers(job, change, now);
    pthread_mutex_unlock(&mutex);
}

void report_add_syncing(struct report_tally *file, int64_t time)
{
    report_add(file, REPORT_SYNCING, time);
    report_add(job, REPORT_SYNCING, time);
}

int64_t report_unblocked_time(struct report_tally *tally)
{
    pthread_mutex_lock(&mutex);
    int64_t time = (tally->callers ? tally->since : read_clock()) - tally->figures[REPORT_BLOCKED];
    pthread_mutex_unlock(&mutex);
    return time;
}

struct report_tally *report_tallies_start(void)
{
    report_is_wanted = true;
    started = core_now();
    return job = report_find(REPORT_JOB, "");
}

void report_stop_clocks(void)
{
    pthread_mutex_lock(&mutex);
    stopped = read_clock();
    report_peak(job, REPORT_ELAPSED, stopped - started);
    pthread_mutex_unlock(&mutex);
}
