#include "esr/report.h"

#include "esr/protect/redundancy.h"

#include <stdlib.h>

static int append_recovery(struct esr_report *report, struct esr_recovery recovery,
                           const bool *lost, int parts)
{
    struct esr_recovery *grown =
        core_grow(report->recovery, (size_t)report->recoveries, sizeof *grown);
    if (!grown)
        return core_fail_memory();
    report->recovery = grown;
    for (int part = 0; part < parts; part++)
        recovery.count += lost[part];
    recovery.parts = esr_alloc((size_t)recovery.count, sizeof *recovery.parts);
    if (!recovery.parts)
        return core_fail_memory();
    for (int part = 0, i = 0; part < parts; part++)
        if (lost[part])
            recovery.parts[i++] = part;
    grown[report->recoveries++] = recovery;
    return MPI_SUCCESS;
}

int esr_report_recovery(struct esr_report *report, struct esr_protection *protection,
                        const bool *lost, double deviation)
{
    int64_t took = report->failed_at ? core_now() - report->failed_at : 0;
    ESR_TRY(esr_max(protection->comm, &took, 1));
    struct esr_recovery recovery = {.iteration = protection->reached,
                                    .resumed_at = protection->iteration,
                                    .seconds = (double)took / CORE_SECOND,
                                    .deviation = deviation};
    esr_defer(protection->comm, append_recovery(report, recovery, lost, protection->comm->parts));
    return MPI_SUCCESS;
}

int esr_report_share(struct esr_report *report, struct esr_protection *protection)
{
    struct esr_held held = esr_held(protection);
    const struct esr_storage *storage = &protection->ring.storage;
    bool leads = protection->comm->part == 0;
    double sums[] = {leads ? (double)report->reason : 0,
                     leads ? (double)report->iterations : 0,
                     leads ? report->residual : 0,
                     (double)report->loop_time / CORE_SECOND,
                     (double)report->timed_iterations,
                     (double)(storage->ram_bytes + held.ram_bytes),
                     (double)(storage->persistent_bytes + held.persistent_bytes)};
    ESR_TRY(esr_sum(protection->comm, &protection->comm->living, sums, CORE_COUNT(sums)));
    report->reason = (int64_t)sums[0];
    report->iterations = (int64_t)sums[1];
    report->residual = sums[2];
    report->seconds_per_iteration = sums[4] > 0 ? sums[3] / sums[4] : 0;
    report->ram_bytes = sums[5];
    report->persistent_bytes = sums[6];
    return MPI_SUCCESS;
}

void esr_report_clear(struct esr_report *report)
{
    for (int i = 0; i < report->recoveries; i++)
        free(report->recovery[i].parts);
    free(report->recovery);
    *report = (struct esr_report){0};
}
