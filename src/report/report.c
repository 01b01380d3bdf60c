#include "report/report.h"

#include "core/base/job.h"
#include "core/init.h"
#include "core/rpc/context.h"
#include "report/summary.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct {
    char *destination; /* on `root` alone, until the report is made */
    int root;
    struct report_tally *job;
    int64_t date, finalizing;
} report;

/* ---- Bringing the tallies together ---- */

/* A tally as it travels. Its name and its note follow, each with its zero. */
struct packed {
    int64_t kind;
    int64_t figures[REPORT_FIGURES];
};

static void pack(const struct report_tally *tally, void *out)
{
    struct packed packed = {.kind = tally->kind};
    for (int figure = 0; figure < REPORT_FIGURES; figure++)
        packed.figures[figure] = tally->figures[figure];
    fwrite(&packed, sizeof packed, 1, out);
    fprintf(out, "%s%c%s%c", tally->name, 0, tally->note ? tally->note : "", 0);
}

static int unpack(const char *at, const char *end)
{
    while (at < end) {
        struct packed packed;
        memcpy(&packed, at, sizeof packed);
        const char *name = at + sizeof packed, *note = strchr(name, 0) + 1;
        struct report_tally *tally = report_find((enum report_kind)packed.kind, name);
        if (!tally)
            return core_fail_memory();
        for (int figure = 0; figure < REPORT_FIGURES; figure++)
            report_combine(tally, figure, packed.figures[figure]);
        if (*note)
            report_note(tally, note);
        at = strchr(note, 0) + 1;
    }
    return 0;
}

/* A message is sent, and received, whatever else has failed. */
static int send_tallies(const struct core_context *job, int to)
{
    char *data = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&data, &bytes);
    if (out)
        report_each(pack, out);
    int error = !out || fclose(out) || bytes > INT_MAX ? core_fail_memory() : 0;
    int code = PMPI_Send(data, error ? 0 : (int)bytes, MPI_BYTE, to, job->tag, job->comm);
    free(data);
    return error ? error : core_from_mpi(code);
}

static int receive_tallies(const struct core_context *job, int from)
{
    MPI_Status status;
    int bytes = 0, code = PMPI_Probe(from, job->tag, job->comm, &status);
    if (code)
        return core_from_mpi(code);
    PMPI_Get_count(&status, MPI_BYTE, &bytes);
    char *data = malloc((size_t)bytes + 1);
    code = PMPI_Recv(data, data ? bytes : 0, MPI_BYTE, from, job->tag, job->comm, &status);
    int error = !data  ? core_fail_memory()
                : code ? core_from_mpi(code)
                       : unpack(data, data + bytes);
    free(data);
    return error;
}

/* Collective. Up a binomial tree, so that no rank hears of one file more than log(ranks) times. */
static int reduce(const struct core_context *job)
{
    int64_t place = (job->rank - report.root + job->size) % job->size, step = 1;
    int error = 0;
    for (; step < job->size && !(place & step); step *= 2) {
        int failure = place + step < job->size
                          ? receive_tallies(job, (int)((job->rank + step) % job->size))
                          : 0;
        error = error ? error : failure;
    }
    int failure = place ? send_tallies(job, (int)((job->rank - step + job->size) % job->size)) : 0;
    return core_context_agree(job, error ? error : failure, NULL, 0);
}

/* ---- Delivering ---- */

/* In one write, so that no other rank's line comes between. */
static int print_text(const struct report_summary *summary)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (out)
        report_print_text(summary, out);
    int error = !out || fclose(out) ? core_fail_memory() : 0;
    if (!error)
        fwrite(text, 1, bytes, stderr);
    free(text);
    return error;
}

static int write_json(const struct report_summary *summary, const char *path)
{
    FILE *out = fopen(path, "we");
    if (out)
        report_print_json(summary, out);
    bool failed = out && ferror(out);
    if (out && !fclose(out) && !failed)
        return 0;
    core_describe_errno(errno, "MPIPMEM_REPORT: cannot write %s", path);
    core_warn("%s", core_message());
    return print_text(summary);
}

static int deliver(void)
{
    struct report_summary summary;
    int error = report_summarize(report.date, &summary);
    if (!error)
        error =
            *report.destination ? write_json(&summary, report.destination) : print_text(&summary);
    report_summary_free(&summary);
    return error;
}

/* ---- The job's life ---- */

static void make_report(void)
{
    const struct core_context *job = core_context_of_job();
    /* What any rank still had to copy or drain is over. */
    int error = core_context_agree(job, report.job ? 0 : core_fail_memory(), NULL, 0);
    report_peak(report.job, REPORT_FINALIZING, core_now() - report.finalizing);
    if (!error)
        error = reduce(job);
    if (report.destination && (error || deliver()))
        core_warn("there is no report: %s", core_message());
    free(report.destination);
    report.destination = NULL;
}

/* "" for standard error. A path counts from where the job starts, as the program may move. */
static char *find_destination(void)
{
    const char *value = getenv("MPIPMEM_REPORT");
    char *path;
    if (!value || !*value || strcmp(value, "0") == 0)
        return NULL;
    if (strcmp(value, "1") == 0)
        return strdup("");
    if (*value == '/' || !*core_job.directory)
        return strdup(value);
    return asprintf(&path, "%s/%s", core_job.directory, value) < 0 ? NULL : path;
}

void report_start(void)
{
    /* A launcher may give the variable to some ranks only. The first of them delivers. */
    char *destination = find_destination();
    int64_t first = destination ? core_job.size - core_job.rank : 0;
    core_context_agree(core_context_of_job(), 0, &first, 1);
    report.root = (int)(core_job.size - first);
    if (report.root == core_job.rank)
        report.destination = destination;
    else
        free(destination);
    if (!first)
        return;
    report.date = core_date();
    report.job = report_tallies_start();
    core_job_at_finish(make_report);
}

void report_finalizing(void)
{
    report.finalizing = core_now();
    report_stop_clocks();
}

void report_end(void)
{
    if (report.destination && !core_job.forked)
        core_warn("there is no report, as ranks have died");
}
