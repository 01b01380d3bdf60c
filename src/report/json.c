/* The report for a program. docs/report.md lists its keys. */
#include "report/summary.h"

#include "core/base/job.h"
#include "core/base/util.h"

#include <inttypes.h>

enum unit { COUNT, SECONDS, FLAG };

/* A list of these ends with an empty one. */
struct field {
    const char *key;
    enum report_figure figure;
    enum unit unit;
};

static const struct field job_fields[] = {
    {"seconds", REPORT_ELAPSED, SECONDS},
    {"seconds_blocked", REPORT_BLOCKED, SECONDS},
    {"seconds_in_finalize", REPORT_FINALIZING, SECONDS},
    {0},
};

static const struct field object_fields[] = {
    {"bytes_written", REPORT_WRITTEN, COUNT},
    {"bytes_read", REPORT_READ, COUNT},
    {"seconds_blocked", REPORT_BLOCKED, SECONDS},
    {"seconds_in_background", REPORT_BACKGROUND, SECONDS},
    {0},
};

static const struct field file_fields[] = {
    {"syncs", REPORT_COMMITS, COUNT},
    {"bytes_direct", REPORT_DIRECT, COUNT},
    {"bytes_fetched", REPORT_FETCHED, COUNT},
    {0},
};

static const struct field set_fields[] = {{"commits", REPORT_COMMITS, COUNT}, {0}};

static const struct field survival_fields[] = {
    {"crash", REPORT_SURVIVES_CRASH, FLAG},
    {"power_loss", REPORT_SURVIVES_POWER_LOSS, FLAG},
    {"lost_stores", REPORT_SURVIVES_STORES, COUNT},
    {"all_stores_lost", REPORT_SURVIVES_ALL_STORES, FLAG},
    {0},
};

static const struct field store_fields[] = {
    {"private_to_job", REPORT_IS_PRIVATE, FLAG},  {"cache_peak_bytes", REPORT_CACHE_PEAK, COUNT},
    {"cache_size", REPORT_CACHE_LIMIT, COUNT},    {"states_peak_bytes", REPORT_SETS_PEAK, COUNT},
    {"evictions", REPORT_EVICTIONS, COUNT},       {"waits_for_room", REPORT_WAITS, COUNT},
    {"seconds_waiting", REPORT_BLOCKED, SECONDS}, {0},
};

/* Each follows a comma. With a NULL tally, they are null. */
static void print_fields(const struct report_tally *tally, const struct field *field, FILE *out)
{
    for (; field->key; field++) {
        int64_t value = tally ? tally->figures[field->figure] : 0;
        fprintf(out, ", \"%s\": ", field->key);
        if (!tally)
            fputs("null", out);
        else if (field->unit == FLAG)
            fputs(value ? "true" : "false", out);
        else if (field->unit == SECONDS) /* %f would follow the program's locale */
            fprintf(out, "%" PRId64 ".%09" PRId64, value / CORE_SECOND, value % CORE_SECOND);
        else
            fprintf(out, "%" PRId64, value);
    }
}

static void print_note(const struct report_tally *tally, const char *key, FILE *out)
{
    fprintf(out, ", \"%s\": ", key);
    if (tally->note)
        core_print_json(out, tally->note);
    else
        fputs("null", out);
}

static void print_survival(const struct report_tally *tally, FILE *out)
{
    static const char *const commits[] = {"write", "sync", "close"};
    if (!tally->figures[REPORT_IS_KEPT]) {
        fputs(", \"survives\": null", out);
        return;
    }
    fprintf(out, ", \"survives\": {\"as_of\": \"%s\"",
            tally->kind == REPORT_FILE ? commits[tally->figures[REPORT_AS_OF]] : "commit");
    print_fields(tally, survival_fields, out);
    fputc('}', out);
}

static void print_tally(const struct report_tally *tally, FILE *out)
{
    fputs("{\"name\": ", out);
    core_print_json(out, tally->name);
    if (tally->kind == REPORT_STORE) {
        print_note(tally, "medium", out);
        print_fields(tally, store_fields, out);
    } else {
        /* Calls on a file that was never cached have gone to MPI unseen. */
        bool is_file = tally->kind == REPORT_FILE;
        const struct report_tally *seen =
            !is_file || tally->figures[REPORT_CACHED_OPENS] ? tally : NULL;
        print_fields(seen, object_fields, out);
        print_fields(seen, is_file ? file_fields : set_fields, out);
        print_survival(tally, out);
        if (is_file)
            print_note(tally, "bypassed", out);
    }
    fputc('}', out);
}

void report_print_json(const struct report_summary *summary, FILE *out)
{
    fputs("{\"program\": ", out);
    core_print_json(out, core_job_program());
    fprintf(out, ", \"ranks\": %d, \"started\": %" PRId64, core_job.size,
            summary->date / CORE_SECOND);
    print_fields(summary->job, job_fields, out);
    fprintf(out, ", \"cached_files\": %zu", summary->cached_files);
    for (int kind = 0; kind < REPORT_JOB; kind++) {
        fprintf(out, ",\n \"%ss\": [", report_kind_name(kind));
        for (size_t i = 0; i < summary->of[kind].count; i++) {
            fputs(i ? ",\n  " : "\n  ", out);
            print_tally(summary->of[kind].items[i], out);
        }
        fputc(']', out);
    }
    fputs(",\n \"hints\": [", out);
    for (size_t i = 0; i < summary->advice_count; i++) {
        fprintf(out, "%s\n  {\"hint\": \"%s\", \"text\": ", i ? "," : "", summary->advice[i].hint);
        core_print_json(out, summary->advice[i].text);
        fputc('}', out);
    }
    fputs("]}\n", out);
}
