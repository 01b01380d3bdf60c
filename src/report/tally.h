/*
 * Tallies: what this process has done with each file, window, state, solver and store.
 *
 * They exist only if MPIPMEM_REPORT asks for a report (docs/report.md). Otherwise report_find gives
 * NULL, which every other call here accepts at the cost of one test. Any thread may make them.
 */
#ifndef REPORT_TALLY_H
#define REPORT_TALLY_H

#include <stdbool.h>
#include <stdint.h>

/* The export list hides no name that starts with r: see HIDDEN in scripts/wrap.py. */
#pragma GCC visibility push(hidden)

enum report_kind {
    REPORT_FILE,
    REPORT_WINDOW,
    REPORT_STATE,
    REPORT_SOLVER,
    REPORT_STORE,
    REPORT_JOB
};

/* Sizes are in bytes and times in nanoseconds. The three groups differ in how ranks are combined.
 */
enum report_figure {
    /* The sum over the ranks */
    REPORT_WRITTEN,
    REPORT_READ,
    REPORT_DIRECT,        /* of what was written, that which went straight to the real file */
    REPORT_FETCHED,       /* from the real file */
    REPORT_FULL_JOURNALS, /* drains that a full journal forced */
    REPORT_SETS_PEAK,     /* of a store: what windows, states and solvers took */
    REPORT_EVICTIONS,
    REPORT_WAITS, /* for room in a store */

    /* The greatest that any rank has */
    REPORT_OPENS,
    REPORT_CACHED_OPENS,
    REPORT_COMMITS, /* syncs of a file */
    REPORT_BLOCKED,
    REPORT_SYNCING, /* of that, in syncs and closes that waited for a drain */
    REPORT_BACKGROUND,
    REPORT_REACH,  /* the end of the last byte that was fetched */
    REPORT_STORES, /* that share a file */
    REPORT_CACHE_PEAK,
    REPORT_CACHE_LIMIT,
    REPORT_IS_PRIVATE, /* the store is likely to end with the job */
    REPORT_IS_KEPT,    /* report_survival has been called */
    REPORT_AS_OF,      /* enum core_commit */
    REPORT_ELAPSED,

    /* The least */
    REPORT_SURVIVES_CRASH,
    REPORT_SURVIVES_POWER_LOSS,
    REPORT_SURVIVES_STORES,
    REPORT_SURVIVES_ALL_STORES,
    REPORT_FINALIZING, /* the last rank to come waits for no other */

    REPORT_FIGURES,
    REPORT_FIRST_GREATEST = REPORT_OPENS,
    REPORT_FIRST_LEAST = REPORT_SURVIVES_CRASH
};

struct report_tally {
    enum report_kind kind;
    const char *name;
    char *note; /* why a file bypassed the cache, or a store's medium; may be NULL */
    _Atomic int64_t figures[REPORT_FIGURES];

    int callers;   /* that it is blocking now... */
    int64_t since; /* ...and since when */
    int64_t held;  /* in its store */
};

extern bool report_is_wanted;

/* Finds or makes a tally, which lasts until MPI_Finalize. NULL also if memory is short. */
struct report_tally *report_find(enum report_kind kind, const char *name);

/* ---- Counting ---- */

static inline void report_add(struct report_tally *tally, enum report_figure figure, int64_t amount)
{
    if (tally)
        tally->figures[figure] += amount;
}

/* Takes in a value as it would another rank's. */
void report_combine(struct report_tally *tally, enum report_figure figure, int64_t value);

static inline void report_peak(struct report_tally *tally, enum report_figure figure, int64_t value)
{
    if (tally)
        report_combine(tally, figure, value);
}

/* The first note stands. Returns whether this is it. */
bool report_note(struct report_tally *tally, const char *note);

/* The weakest of all opens and ranks stands. `levels` is a set of enum core_level. */
void report_survival(struct report_tally *tally, int64_t levels, int64_t copies, bool durable);

/* A window, state or solver now takes `bytes` of a store. */
void report_hold(struct report_tally *tally, struct report_tally *store, int64_t bytes);

/* ---- Timing. The clocks stop as MPI_Finalize begins. ---- */

void report_change_callers(struct report_tally *tally, int change);

/* The program is blocked from the first of these to the second. They may nest. */
static inline void report_enter(struct report_tally *tally)
{
    if (tally)
        report_change_callers(tally, +1);
}

static inline void report_leave(struct report_tally *tally)
{
    if (tally)
        report_change_callers(tally, -1);
}

/* Says of some blocked time that pmem_drain=background would have spared it. */
void report_add_syncing(struct report_tally *file, int64_t time);

/* A clock that stands still while the tally blocks the program. */
int64_t report_unblocked_time(struct report_tally *tally);

/* Around work for the file system, on any thread. What the program does not wait for is counted. */
static inline int64_t report_work_begins(struct report_tally *tally)
{
    return tally ? report_unblocked_time(tally) : 0;
}

static inline void report_work_ends(struct report_tally *tally, int64_t began)
{
    if (tally)
        report_add(tally, REPORT_BACKGROUND, report_unblocked_time(tally) - began);
}

/* ---- For this folder ---- */

/* The job's own tally. It is blocked whenever another is, but for a store's. */
struct report_tally *report_tallies_start(void);
void report_stop_clocks(void);

/* Visits all, by kind and then by name. `visit` may not make or find one. */
void report_each(void (*visit)(const struct report_tally *tally, void *context), void *context);

#pragma GCC visibility pop

#endif
