/* Monte Carlo sampling that flushes only its tallies and an index.
 *
 * The two must reach the medium together, or samples would be lost or counted twice. So they form
 * one checksummed record, written to two places in turn: a crash can tear only the newer one. */
#include "state/direct.h"

#include "core/rpc/collective.h"

#include <string.h>

#define MAGIC "MPMTALLY"
enum { FORMAT = 1, FLUSHES = 10000, MAX_TALLY_BYTES = 1 << 30 };

struct tally_record {
    struct store_record record;
    uint64_t problem;
    int64_t index; /* the samples that the tallies hold */
    char tallies[];
};

struct sampling {
    struct state_direct direct;
    uint64_t problem;
    int64_t samples;
    size_t record_bytes;
};

static size_t place_bytes(const struct sampling *job)
{
    return (size_t)core_round_up((int64_t)job->record_bytes, STORE_LINE);
}

static struct tally_record *record_at(const struct sampling *job, int place)
{
    return (struct tally_record *)(job->direct.body + place * place_bytes(job));
}

/* The samples in a place's record; 0 if it is torn, or another problem's. */
static int64_t index_at(const struct sampling *job, int place)
{
    const struct tally_record *record = record_at(job, place);
    bool is_ours = store_record_check(&record->record, MAGIC, FORMAT, job->record_bytes,
                                      job->record_bytes) == STORE_RECORD_GOOD &&
                   record->problem == job->problem;
    return is_ours && record->index > 0 && record->index <= job->samples ? record->index : 0;
}

static int save(const struct sampling *job, int place, int64_t index, const void *tallies)
{
    struct tally_record *record = record_at(job, place);
    record->problem = job->problem;
    record->index = index;
    memcpy(record->tallies, tallies, job->record_bytes - sizeof *record);
    store_record_seal(&record->record, MAGIC, FORMAT, job->record_bytes);
    return state_direct_persist(&job->direct, record, job->record_bytes);
}

int mpipmem_monte_carlo(mpipmem_state *state, mpipmem_monte_carlo_sampler *sampler, void *context,
                        uint64_t seed, int64_t samples, int64_t period, void *tallies, size_t bytes,
                        mpipmem_progress *progress)
{
    int error = state_check(state);
    if (error)
        return state_raise(state, error);
    if (!sampler || !tallies || bytes == 0 || bytes > MAX_TALLY_BYTES)
        error = core_fail(MPI_ERR_ARG,
                          "mpipmem_monte_carlo needs a sampler, and 1 byte to 1 GiB of tallies");
    else if (samples < 0 || period < 0)
        error =
            core_fail(MPI_ERR_ARG, "mpipmem_monte_carlo cannot take a negative count or period");
    if ((error = core_agree(store_set_comm(state->set), error)))
        return state_raise(state, error);

    struct sampling job = {.samples = samples, .record_bytes = sizeof(struct tally_record) + bytes};
    mpipmem_progress found = {0};
    error = state_direct_open(state, "monte_carlo", "MPMMONTE", (uint64_t[4]){bytes},
                              2 * place_bytes(&job), &job.direct);
    if (error)
        return state_direct_finish(state, error, &found, progress);

    double start = PMPI_Wtime();
    job.problem = core_hash(tallies, bytes, core_hash(&samples, sizeof samples, seed));
    int place = index_at(&job, 1) > index_at(&job, 0);
    found.done = found.kept = found.reached = index_at(&job, place);
    if (found.kept > 0) {
        memcpy(tallies, record_at(&job, place)->tallies, bytes);
        /* A killed run may not have flushed this record, and the other is about to be written. */
        error = state_direct_persist(&job.direct, record_at(&job, place), job.record_bytes);
    }
    found.search_seconds = PMPI_Wtime() - start;

    if (period == 0)
        period = CORE_MAX(samples / FLUSHES, 1);
    while (found.done < samples && !error) {
        int64_t count = CORE_MIN(period, samples - found.done);
        sampler(context, seed, found.done, count, tallies);
        found.done += count;
        place = !place;
        error = save(&job, place, found.done, tallies);
    }
    found.is_complete = !error;
    return state_direct_finish(state, error, &found, progress);
}
