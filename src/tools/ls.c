/* `mpipmem ls`: what the stores of all hosts hold, as one table or one JSON array. */
#include "tools/ls.h"

#include "core/base/job.h"
#include "tools/walk.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define JSON_SEPARATOR ",\n "

struct tool_listing {
    struct tool_text text;
    bool json, ages;
    int64_t now;
};

static double age_of(const struct tool_listing *listing, const struct tool_row *row)
{
    return (double)CORE_MAX(listing->now - row->time, 0) / CORE_SECOND;
}

/* In the units that --older-than takes. */
static void print_age(FILE *out, int64_t seconds)
{
    static const struct unit {
        int64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    const struct unit *unit = units;
    while (unit->seconds > 1 && seconds < 2 * unit->seconds)
        unit++;
    fprintf(out, "%4" PRId64 "%c  ", seconds / unit->seconds, unit->letter);
}

static void print_line(const struct tool_listing *listing, const struct tool_row *row)
{
    FILE *out = listing->text.out;
    fprintf(out, "%-7s  %12" PRId64 "  %-9s  ", row->kind, row->unsynced, row->state);
    if (listing->ages && row->time)
        print_age(out, (int64_t)age_of(listing, row));
    else if (listing->ages)
        fputs("    -  ", out);
    if (core_job.size > 1)
        fprintf(out, "%s:", core_host_name());
    core_print_name(out, row->store->path);
    fputs("  ", out);
    core_print_name(out, row->name);
    if (row->remark) {
        putc(' ', out);
        core_print_name(out, row->remark);
    }
    putc('\n', out);
}

static void print_member(FILE *out, const char *key, const char *text)
{
    fprintf(out, ", \"%s\": ", key);
    core_print_json(out, text);
}

static void print_object(const struct tool_listing *listing, const struct tool_row *row)
{
    FILE *out = listing->text.out;
    fprintf(out, JSON_SEPARATOR "{\"kind\": \"%s\"", row->kind);
    print_member(out, "name", row->name);
    print_member(out, "state", row->state);
    print_member(out, "host", core_host_name());
    print_member(out, "store", row->store->path);
    fprintf(out, ", \"open\": %s, \"unsynced\": %" PRId64, row->open ? "true" : "false",
            row->unsynced);
    if (row->time)
        fprintf(out, ", \"time\": %.3f, \"age\": %.3f", (double)row->time / CORE_SECOND,
                age_of(listing, row));
    else
        fputs(", \"time\": null, \"age\": null", out);
    if (row->remark)
        fprintf(out, ", \"bytes\": %" PRId64, row->bytes);
    if (row->namespace_) {
        print_member(out, "namespace", row->namespace_);
        fprintf(out, ", \"version\": %" PRId64 ", \"ranks\": %d, \"ranks_here\": %d", row->version,
                row->ranks, row->ranks_here);
    }
    putc('}', out);
}

void tool_list_row(struct tool_listing *listing, const struct tool_row *row)
{
    (listing->json ? print_object : print_line)(listing, row);
}

static int list_store(const struct store *store, struct tool_walk *walk)
{
    int error = tool_list_files(store, walk->context);
    if (!error)
        error = tool_list_pools(store, walk->context);
    return error ? error : tool_list_sets(store, walk->context);
}

static void print_listing(const struct tool_listing *listing)
{
    const struct tool_text *text = &listing->text;
    size_t skipped = listing->json && text->bytes ? strlen(JSON_SEPARATOR) : 0;
    if (listing->json)
        putchar('[');
    else if (text->bytes)
        printf("%-7s  %12s  %-9s  %sSTORE  NAME\n", "KIND", "UNSYNCED", "STATE",
               listing->ages ? "  AGE  " : "");
    fwrite(text->data + skipped, 1, text->bytes - skipped, stdout);
    if (listing->json)
        puts("]");
}

enum tool_exit tool_ls(const struct tool_options *options)
{
    /* Scripts count on the columns that they know, so a pipe gets ages only if it asks. */
    bool ages = options->ages || (core_job.size == 1 && isatty(STDOUT_FILENO));
    struct tool_listing listing = {.json = options->json, .ages = ages, .now = core_date()};
    int error = tool_text_open(&listing.text);
    if (error)
        return tool_report_once(error);
    enum tool_exit status =
        tool_walk_stores(&(struct tool_walk){options, list_store, .context = &listing});
    if (!(error = tool_text_join(&listing.text)) && core_job.rank == 0)
        print_listing(&listing);
    free(listing.text.data);
    return error ? tool_report_once(error) : status;
}
