#include "esr/protect/restart_point.h"

#include "esr/protect/redundancy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The facts come first in the table, and then whether each part is lost. */
enum { REACHED, STARTED, FINISHED, NEWEST, FACTS };

/* In the table of one state, a part's own ring outbids the rank + 1 of any holder of a copy. */
#define OWN INT64_MAX

int esr_restart_point_create(struct esr_restart_point *point, int parts)
{
    *point = (struct esr_restart_point){.iteration = ESR_NO_STATE};
    point->source = esr_alloc((size_t)parts, sizeof *point->source);
    point->missing = esr_alloc((size_t)parts, sizeof *point->missing);
    point->lost = esr_alloc((size_t)parts, sizeof *point->lost);
    point->table = esr_alloc(2 * (size_t)parts + FACTS, sizeof *point->table);
    bool all = point->source && point->missing && point->lost && point->table;
    return all ? MPI_SUCCESS : core_fail_memory();
}

void esr_restart_point_free(struct esr_restart_point *point)
{
    free(point->source);
    free(point->missing);
    free(point->lost);
    free(point->table);
}

static const struct esr_records *records_of(const struct esr_header *header, bool full)
{
    static const struct esr_records none;
    if (!header)
        return &none;
    return full ? &header->full : &header->recent;
}

static const struct esr_records *own_records(const struct esr_protection *protection, bool full)
{
    return records_of(&protection->ring.storage.header, full);
}

static const struct esr_records *held_records(const struct esr_protection *protection, bool full)
{
    return records_of(esr_held(protection).header, full);
}

/* The newest state before `bound` of which this rank has anything. */
static int64_t newest_here(const struct esr_protection *protection, bool full, int64_t bound)
{
    const struct esr_record *own = esr_records_before(own_records(protection, full), bound);
    const struct esr_record *held = esr_records_before(held_records(protection, full), bound);
    return CORE_MAX(own ? own->iteration : ESR_NO_STATE, held ? held->iteration : ESR_NO_STATE);
}

/* Fills in the restart point for one state. `*known` is how many parts have their x; 0 if any lacks
 * p. */
static int locate(struct esr_protection *protection, int64_t iteration,
                  struct esr_restart_point *point, int *known)
{
    int parts = protection->comm->parts;
    int64_t *has_p = point->table;
    int64_t *has_x = has_p + parts;
    int64_t *beta = has_x + parts; /* its bits, which are ordered as it is */
    memset(point->table, 0, (2 * (size_t)parts + 1) * sizeof *point->table);

    const struct esr_record *held =
        esr_records_find(held_records(protection, point->full), iteration);
    struct esr_held replicas = esr_held(protection);
    for (int i = 0; held && i < replicas.clients; i++) {
        has_p[replicas.client[i]] = protection->comm->rank + 1;
        has_x[replicas.client[i]] = point->full;
    }
    const struct esr_record *own =
        esr_records_find(own_records(protection, point->full), iteration);
    if (own) {
        has_p[protection->comm->part] = protection->ring.keeps_p ? OWN : 0;
        has_x[protection->comm->part] = true;
    }
    if (own || held)
        memcpy(beta, own ? &own->beta : &held->beta, sizeof *beta);
    ESR_TRY(esr_max(protection->comm, point->table, 2 * (size_t)parts + 1));

    memcpy(&point->beta, beta, sizeof *beta);
    bool complete = true;
    *known = 0;
    for (int part = 0; part < parts; part++) {
        point->source[part] =
            has_p[part] == OWN ? protection->comm->compute.rank[part] : (int)has_p[part] - 1;
        point->missing[part] = !has_x[part];
        complete &= has_p[part] > 0;
        *known += (int)has_x[part];
    }
    *known = complete ? *known : 0;
    return MPI_SUCCESS;
}

/* Of the states that can be rebuilt, takes the one with most of its x, and of those the newest. */
static int choose(struct esr_protection *protection, bool full, struct esr_restart_point *point)
{
    point->full = full;
    int most = 0;
    for (int64_t candidate = INT64_MAX; most < protection->comm->parts;) {
        candidate = newest_here(protection, full, candidate);
        ESR_TRY(esr_max(protection->comm, &candidate, 1));
        if (candidate == ESR_NO_STATE)
            return most > 0 ? locate(protection, point->iteration, point, &most) : MPI_SUCCESS;
        int known = 0;
        ESR_TRY(locate(protection, candidate, point, &known));
        if (known > most) {
            most = known;
            point->iteration = candidate;
        }
    }
    return MPI_SUCCESS;
}

static int gather_facts(struct esr_protection *protection, struct esr_restart_point *point,
                        int64_t facts[FACTS])
{
    int parts = protection->comm->parts;
    const struct esr_header *held = esr_held(protection).header;
    int64_t *table = memset(point->table, 0, (FACTS + (size_t)parts) * sizeof *table);
    table[REACHED] = protection->reached;
    table[STARTED] = protection->started;
    table[FINISHED] = CORE_MAX(protection->ring.storage.header.finished, held ? held->finished : 0);
    table[NEWEST] = CORE_MAX(newest_here(protection, false, INT64_MAX),
                             newest_here(protection, true, INT64_MAX));
    if (protection->comm->part >= 0)
        table[FACTS + protection->comm->part] = protection->lost;
    ESR_TRY(esr_max(protection->comm, table, FACTS + (size_t)parts));
    memcpy(facts, table, FACTS * sizeof *table);
    for (int part = 0; part < parts; part++)
        point->lost[part] = table[FACTS + part];
    protection->reached = facts[REACHED];
    protection->started = facts[STARTED];
    return MPI_SUCCESS;
}

static int refuse(struct esr_protection *protection, struct esr_restart_point *point,
                  int64_t newest)
{
    static const char *const CAUSE[] = {
        [ESR_PROTECT_NONE] = "nothing protects it",
        [ESR_PROTECT_MEMORY] = "the ranks that had its copies failed too",
        [ESR_PROTECT_LOCAL] = "its store is gone or out of reach",
        [ESR_PROTECT_PRD] = "the store of its PRD rank is gone or out of reach",
    };
    int known = 0;
    int part = 0;
    point->full = false;
    ESR_TRY(locate(protection, newest, point, &known));
    while (part < protection->comm->parts - 1 &&
           (newest == ESR_NO_STATE ? !point->lost[part] : point->source[part] >= 0))
        part++;
    const char *cause = protection->logged
                            ? "its store and those of its copies are gone or out of reach"
                            : CAUSE[protection->options->protect];
    if (protection->started)
        return core_fail(MPI_ERR_OTHER,
                         "more failures than the protection covers: cannot recover the state of "
                         "rank %d, as %s%s",
                         part, cause,
                         protection->options->protect >= ESR_PROTECT_LOCAL
                             ? "; if the store is intact, running the same command again resumes"
                             : "");
    return core_fail(MPI_ERR_IO,
                     "cannot resume from iteration %" PRId64 ": the state of rank %d is lost, as "
                     "%s. Bring it back, or start afresh with --fresh (pmem_version=none)",
                     newest, part, cause);
}

int esr_restart_point_choose(struct esr_protection *protection, struct esr_restart_point *point)
{
    int64_t facts[FACTS];
    ESR_TRY(gather_facts(protection, point, facts));
    if (protection->reached == 0 && facts[FINISHED] > protection->options->max_iter)
        return MPI_SUCCESS;
    if (facts[NEWEST] != ESR_NO_STATE) {
        ESR_TRY(choose(protection, false, point));
        if (point->iteration == ESR_NO_STATE)
            ESR_TRY(choose(protection, true, point));
    }
    /* State 0 is protected within the first iteration, so only that one may be incomplete by right.
     * A PRD rank's answer is awaited only once the rings have state 1. */
    int64_t excused = protection->options->protect != ESR_PROTECT_NONE;
    int64_t ahead = protection->options->protect == ESR_PROTECT_PRD;
    if (point->iteration == ESR_NO_STATE &&
        (protection->reached > excused || facts[NEWEST] > ahead))
        return refuse(protection, point, facts[NEWEST]);
    return MPI_SUCCESS;
}
