/* `mpipmem versions`, `restore`, and the part of `verify` and `prune` that is about a file. */
#include "core/base/error.h"
#include "snapshot/snapshot.h"
#include "tools/progress.h"
#include "tools/tool.h"

#include <inttypes.h>
#include <stdlib.h>

/* A file's series, and the versions in it. */
struct subject {
    const struct tool_options *options;
    struct snapshot_series *series;
    int64_t *versions;
    size_t count;
};

static int open_subject(const struct tool_options *options, const char *verb,
                        struct subject *subject)
{
    *subject = (struct subject){.options = options};
    tool_progress_title(NULL);
    int error = snapshot_open(MPI_COMM_NULL, options->target, &options->hints, &subject->series);
    if (error)
        return error;
    snapshot_watch(subject->series, tool_progress_share, (void *)verb);
    return snapshot_list(subject->series, &subject->versions, &subject->count);
}

static void close_subject(struct subject *subject)
{
    free(subject->versions);
    snapshot_close(subject->series);
}

static int fail_no_versions(const struct subject *subject)
{
    return core_fail(MPI_ERR_NO_SUCH_FILE, "%s has no versions in %s", subject->options->target,
                     snapshot_directory(subject->series));
}

/* Starts a line of output with the file's name. */
static void print_subject(const struct subject *subject)
{
    core_print_name(stdout, subject->options->target);
    fputs(": ", stdout);
}

bool tool_file_has_versions(const struct tool_options *options)
{
    struct subject subject;
    bool exists = open_subject(options, "", &subject) == 0 && subject.count > 0;
    close_subject(&subject);
    return exists;
}

static enum tool_exit print_versions(const struct subject *subject)
{
    struct tool_table table = {0};
    enum tool_exit status =
        subject->count ? TOOL_DONE : tool_list_set_versions(subject->options, &table);
    for (size_t i = 0; i < subject->count; i++) {
        struct snapshot_version found;
        int error = snapshot_describe(subject->series, subject->versions[i], &found);
        if (error)
            status = tool_report(error);
        tool_print_version(&table, subject->options, subject->versions[i], error ? NULL : &found,
                           0);
    }
    tool_end_table(&table, subject->options);
    if (!subject->options->json && !table.rows && status == TOOL_DONE)
        (void)tool_report(fail_no_versions(subject)); /* an empty list is no failure */
    return status;
}

enum tool_exit tool_versions(const struct tool_options *options)
{
    struct subject subject;
    int error = open_subject(options, "", &subject);
    enum tool_exit status = error ? tool_report(error) : print_versions(&subject);
    close_subject(&subject);
    return status;
}

enum tool_exit tool_restore(const struct tool_options *options)
{
    struct subject subject;
    int error = open_subject(options, "restoring", &subject);
    if (!error)
        error = snapshot_restore(subject.series, options->version, options->to);
    if (!error) {
        print_subject(&subject);
        printf("restored version %" PRId64,
               options->version == CORE_VERSION_LATEST && subject.count > 0
                   ? subject.versions[subject.count - 1]
                   : options->version);
        if (options->to) {
            fputs(" to ", stdout);
            core_print_name(stdout, options->to);
        }
        putchar('\n');
    }
    close_subject(&subject);
    return tool_report(error);
}

static enum tool_exit verify_version(const struct subject *subject, int64_t version)
{
    int error = snapshot_verify(subject->series, version);
    if (!error) {
        print_subject(subject);
        printf("version %" PRId64 " is sound\n", version);
        fflush(stdout);
    }
    return tool_report(error);
}

enum tool_exit tool_verify_versions(const struct tool_options *options)
{
    struct subject subject;
    int error = open_subject(options, "verifying", &subject);
    enum tool_exit status =
        tool_report(error || subject.count > 0 ? error : fail_no_versions(&subject));
    bool all = options->version == CORE_VERSION_LATEST;
    if (status == TOOL_DONE && !all)
        status = verify_version(&subject, options->version);
    for (size_t i = 0; all && i < subject.count; i++)
        if (verify_version(&subject, subject.versions[i]) != TOOL_DONE)
            status = TOOL_FAILED;
    close_subject(&subject);
    return status;
}

enum tool_exit tool_prune_versions(const struct tool_options *options)
{
    struct subject subject;
    int64_t keep = options->keep > 0 ? options->keep : options->age ? 1 : options->hints.keep;
    int error = open_subject(options, "", &subject);
    for (size_t i = 0; !error && options->age && i < subject.count; i++) {
        struct snapshot_version found;
        if (!snapshot_describe(subject.series, subject.versions[i], &found) &&
            !tool_is_old(options, found.time_ns))
            keep = CORE_MAX(keep, (int64_t)(subject.count - i));
    }
    if (!error)
        error = snapshot_prune(subject.series, keep);
    if (!error) {
        size_t kept = CORE_MIN(subject.count, (size_t)keep);
        for (size_t i = 0; i < subject.count - kept; i++) {
            print_subject(&subject);
            printf("removed version %" PRId64 "\n", subject.versions[i]);
        }
        print_subject(&subject);
        printf("kept %zu of %zu versions\n", kept, subject.count);
    }
    close_subject(&subject);
    return tool_report(error);
}
