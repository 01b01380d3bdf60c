#include "report/summary.h"

#include "core/base/error.h"
#include "core/base/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct listing {
    struct report_summary *summary;
    int error;
};

static void list_tally(const struct report_tally *tally, void *context)
{
    struct listing *listing = context;
    struct report_summary *summary = listing->summary;
    if (tally->kind == REPORT_JOB) {
        summary->job = tally;
        return;
    }
    if (tally->kind != REPORT_STORE && !tally->figures[REPORT_OPENS]) /* they have all failed */
        return;
    struct report_list *list = &summary->of[tally->kind];
    void *more = core_grow((void *)list->items, list->count, sizeof(struct report_tally *));
    if (!more) {
        listing->error = core_fail_memory();
        return;
    }
    list->items = (const struct report_tally **)more;
    list->items[list->count++] = tally;
    summary->cached_files += tally->figures[REPORT_CACHED_OPENS] > 0;
}

int report_summarize(int64_t date, struct report_summary *summary)
{
    struct listing listing = {summary, 0};
    *summary = (struct report_summary){.date = date};
    report_each(list_tally, &listing);
    if (!listing.error)
        report_advise(summary);
    return listing.error;
}

void report_summary_free(struct report_summary *summary)
{
    for (size_t kind = 0; kind < CORE_COUNT(summary->of); kind++)
        free((void *)summary->of[kind].items);
}

/* ---- Words ---- */

const char *report_kind_name(enum report_kind kind)
{
    static const char *const names[] = {"file", "window", "state", "solver", "store", "job"};
    return names[kind];
}

const char *report_short_name(const struct report_tally *tally)
{
    size_t length = strlen(core_job.directory);
    bool inside = tally->kind == REPORT_FILE && length > 1 &&
                  strncmp(tally->name, core_job.directory, length) == 0 &&
                  tally->name[length] == '/';
    return inside ? tally->name + length + 1 : tally->name;
}

/* These avoid %f, which follows the program's locale. */
struct report_word report_size(int64_t bytes)
{
    struct report_word word;
    int power = 0;
    while (power < 6 && bytes >> 10 * (power + 1))
        power++;
    int64_t tenths = (int64_t)((double)bytes * 10 / (double)((int64_t)1 << 10 * power) + 0.5);
    if (power == 0)
        snprintf(word.text, sizeof word.text, "%" PRId64 " B", bytes);
    else
        snprintf(word.text, sizeof word.text, "%" PRId64 ".%d %ciB", tenths / 10,
                 (int)(tenths % 10), " KMGTPE"[power]);
    return word;
}

struct report_word report_time(int64_t time)
{
    struct report_word word;
    int64_t milliseconds = (time + CORE_MILLISECOND / 2) / CORE_MILLISECOND;
    snprintf(word.text, sizeof word.text, "%" PRId64 ".%03d s", milliseconds / 1000,
             (int)(milliseconds % 1000));
    return word;
}
