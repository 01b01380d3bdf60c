/* The report for a reader. */
#include "report/summary.h"

#include "core/base/job.h"
#include "core/base/util.h"
#include "core/hints/hints.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A job may have a file for each rank, and a store for each node. */
enum { MOST_ROWS = 20 };

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

/* ---- Tables. The name comes last, as it may have any length. ---- */

static int compare_cost(const void *one, const void *other)
{
    static const enum report_figure order[] = {REPORT_BLOCKED, REPORT_CACHE_PEAK, REPORT_SETS_PEAK};
    const struct report_tally *a = *(const struct report_tally *const *)one;
    const struct report_tally *b = *(const struct report_tally *const *)other;
    for (size_t i = 0; i < CORE_COUNT(order); i++) {
        if (a->figures[order[i]] != b->figures[order[i]])
            return a->figures[order[i]] > b->figures[order[i]] ? -1 : 1;
    }
    return strcmp(a->name, b->name);
}

/* Prints all rows or, if they are too many, the costliest. */
static void print_rows(const struct report_list *list, FILE *out,
                       void (*print_row)(const struct report_tally *tally, FILE *out))
{
    if (list->count > MOST_ROWS)
        qsort((void *)list->items, list->count, sizeof(struct report_tally *), compare_cost);
    for (size_t i = 0; i < CORE_MIN(list->count, MOST_ROWS); i++)
        print_row(list->items[i], out);
    if (list->count > MOST_ROWS)
        fprintf(out, "  and %zu more %s%s, which MPIPMEM_REPORT=PATH would list\n",
                list->count - MOST_ROWS, report_kind_name(list->items[0]->kind),
                plural((int64_t)(list->count - MOST_ROWS)));
}

static void print_survival(const struct report_tally *tally, FILE *out)
{
    const _Atomic int64_t *figures = tally->figures;
    int64_t stores = figures[REPORT_SURVIVES_STORES];
    bool crash = figures[REPORT_SURVIVES_CRASH], all = figures[REPORT_SURVIVES_ALL_STORES];
    if (!figures[REPORT_IS_KEPT]) {
        fputs("was only read", out);
        return;
    }
    fputs(crash ? "survives a crash" : all ? "survives" : "survives no crash", out);
    if (figures[REPORT_SURVIVES_POWER_LOSS])
        fputs(", power loss", out);
    if (stores)
        fprintf(out, ", %" PRId64 " lost store%s", stores, plural(stores));
    if (crash && figures[REPORT_AS_OF] != CORE_COMMIT_WRITE)
        fprintf(out, ", as of its last %s",
                figures[REPORT_AS_OF] == CORE_COMMIT_SYNC ? "sync" : "close");
    if (all)
        fprintf(out, "%s the loss of all stores, as a version", crash ? "; and" : "");
}

#define OBJECT_ROW "  %10s %10s %11s %11s  "

static void print_object(const struct report_tally *tally, FILE *out)
{
    const _Atomic int64_t *figures = tally->figures;
    if (tally->kind == REPORT_FILE && !figures[REPORT_CACHED_OPENS])
        return;
    fprintf(out, OBJECT_ROW "%s ", report_size(figures[REPORT_WRITTEN]).text,
            report_size(figures[REPORT_READ]).text, report_time(figures[REPORT_BLOCKED]).text,
            report_time(figures[REPORT_BACKGROUND]).text, report_kind_name(tally->kind));
    core_print_name(out, report_short_name(tally));
    fputs(": ", out);
    if (tally->kind != REPORT_FILE)
        fprintf(out, "%" PRId64 " commit%s; ", figures[REPORT_COMMITS],
                plural(figures[REPORT_COMMITS]));
    if (figures[REPORT_DIRECT])
        fprintf(out, "%s went straight to it; ", report_size(figures[REPORT_DIRECT]).text);
    print_survival(tally, out);
    fputc('\n', out);
}

#define STORE_ROW "  %10s %10s %11s %11s %8s %11s  "

static void print_store(const struct report_tally *store, FILE *out)
{
    const _Atomic int64_t *figures = store->figures;
    char evictions[24], waits[24];
    snprintf(evictions, sizeof evictions, "%" PRId64, figures[REPORT_EVICTIONS]);
    snprintf(waits, sizeof waits, "%" PRId64, figures[REPORT_WAITS]);
    fprintf(out, STORE_ROW "store ", report_size(figures[REPORT_CACHE_PEAK]).text,
            figures[REPORT_CACHE_LIMIT] ? report_size(figures[REPORT_CACHE_LIMIT]).text : "-",
            report_size(figures[REPORT_SETS_PEAK]).text, evictions, waits,
            report_time(figures[REPORT_BLOCKED]).text);
    core_print_name(out, store->name);
    fprintf(out, " (%s%s)\n", store->note ? store->note : "",
            figures[REPORT_IS_PRIVATE] ? ", may end with the job" : "");
}

/* ---- The whole ---- */

static void print_heading(const struct report_summary *summary, FILE *out)
{
    const _Atomic int64_t *figures = summary->job->figures;
    fputs("mpipmem: report on ", out);
    core_print_name(out, core_job_program());
    fprintf(out, ": %d rank%s, %s, of which %s blocked; then %s in MPI_Finalize\n", core_job.size,
            plural(core_job.size), report_time(figures[REPORT_ELAPSED]).text,
            report_time(figures[REPORT_BLOCKED]).text,
            report_time(figures[REPORT_FINALIZING]).text);
}

static void print_bypasses(const struct report_summary *summary, FILE *out)
{
    const struct report_list *files = &summary->of[REPORT_FILE];
    for (size_t i = 0; i < files->count; i++) {
        if (!files->items[i]->note)
            continue;
        fputs("  ", out);
        core_print_name(out, report_short_name(files->items[i]));
        fputs(" bypassed the cache: ", out);
        core_print_name(out, files->items[i]->note);
        fputc('\n', out);
    }
    if (!summary->cached_files)
        fprintf(out, "  No file was cached%s.\n",
                files->count ? "" : ": none was opened by MPI-IO, and POSIX calls are not cached");
}

void report_print_text(const struct report_summary *summary, FILE *out)
{
    size_t rows = summary->cached_files;
    for (int kind = REPORT_WINDOW; kind <= REPORT_SOLVER; kind++)
        rows += summary->of[kind].count;
    print_heading(summary, out);
    if (rows)
        fprintf(out, OBJECT_ROW "what\n", "written", "read", "blocked", "background");
    for (int kind = REPORT_FILE; rows && kind <= REPORT_SOLVER; kind++)
        print_rows(&summary->of[kind], out, print_object);
    if (summary->of[REPORT_STORE].count)
        fprintf(out, STORE_ROW "where\n", "peak cache", "its limit", "peak states", "evictions",
                "waits", "for room");
    print_rows(&summary->of[REPORT_STORE], out, print_store);
    print_bypasses(summary, out);
    for (size_t i = 0; i < summary->advice_count; i++) {
        fputs("  Hint: ", out);
        core_print_name(out, summary->advice[i].text);
        fputs(".\n", out);
    }
}
