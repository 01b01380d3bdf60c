/* The list that `mpipmem versions` prints, as a table or as JSON. */
#include "core/base/util.h"
#include "tools/tool.h"

#include <inttypes.h>
#include <time.h>

static const char *format_of(const struct snapshot_version *found)
{
    return found->delta ? "delta" : "full";
}

/* `found` is NULL for a version whose manifest can't be read. */
static void print_json(int64_t version, const struct snapshot_version *found, int ranks)
{
    printf("{\"version\": %" PRId64, version);
    if (ranks)
        printf(", \"ranks\": %d", ranks);
    if (found)
        printf(", \"bytes\": %" PRIu64 ", \"time\": %.3f, \"format\": \"%s\", \"stored\": %" PRIu64
               "}",
               found->bytes, (double)found->time_ns / CORE_SECOND, format_of(found), found->stored);
    else
        fputs(", \"bytes\": null, \"time\": null, \"damaged\": true}", stdout);
}

static void print_row(int64_t version, const struct snapshot_version *found)
{
    if (!found) {
        printf("%7" PRId64 "  damaged\n", version);
        return;
    }
    time_t seconds = found->time_ns / CORE_SECOND;
    struct tm local;
    char date[64] = "";
    if (localtime_r(&seconds, &local))
        strftime(date, sizeof date, "%F %T", &local);
    printf("%7" PRId64 "  %-19s  %15" PRIu64 "  %-6s  %15" PRIu64 "\n", version, date, found->bytes,
           format_of(found), found->stored);
}

void tool_print_version(struct tool_table *table, const struct tool_options *options,
                        int64_t version, const struct snapshot_version *found, int ranks)
{
    if (options->json) {
        fputs(table->rows++ ? ",\n " : "[", stdout);
        print_json(version, found, ranks);
        return;
    }
    if (table->rows++ == 0)
        printf("VERSION  %-19s  %15s  FORMAT  %15s\n", "TIME", "BYTES", "STORED");
    print_row(version, found);
}

void tool_end_table(const struct tool_table *table, const struct tool_options *options)
{
    if (options->json)
        puts(table->rows ? "]" : "[]");
}
