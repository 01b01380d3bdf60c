/*
 * Reading a lost rank's version out of the parity, for a set that is not open.
 *
 * The shards that are left may be spread over any number of processes. One of those reads, a piece
 * at a time, and each of the others sends it the weighted sum of its shares. No store is written.
 */
#ifndef STORE_SET_PARITY_EXTRACT_H
#define STORE_SET_PARITY_EXTRACT_H

#include "store/set/contents.h"
#include "store/set/parity/survey.h"

/* What is left of a set. */
struct store_parity_remains {
    MPI_Comm comm; /* as for core/rpc/collective.h */
    int self;      /* this process in it */
    int ranks;     /* of the set */
    struct store_parity_place {
        int holder;                    /* the process that has a sound shard, or -1 */
        const struct store *directory; /* the set's, in which it has that */
        int64_t checked;               /* as for store_parity_survey_add */
    } * places;                        /* by rank */
    struct store_parity_sighting *sightings;
    size_t sighting_count;
    struct store_parity_survey survey;
};

/* Collective, once all but the survey is filled in. Sets *lacking to the lowest lost rank of which
 * the parity has no version with this stamp, or to -1. */
int store_parity_remains_survey(struct store_parity_remains *remains, int64_t stamp, int *lacking);

/* Collective, in place of that. Sets *doubtful to a lost rank whose group has lost too many stores,
 * although its newest parity can be solved; or to -1. */
int store_parity_remains_find_doubtful(struct store_parity_remains *remains, int *doubtful);

/* Frees all that it points to. */
void store_parity_remains_free(struct store_parity_remains *remains);

struct store_parity_extraction;

/* Collective, if no rank was lacking. Only the process `reader` may make the next two calls. */
int store_parity_extraction_open(const struct store_parity_remains *remains, int rank,
                                 int64_t stamp, int reader,
                                 struct store_parity_extraction **extraction);

/* They have no shard. */
const struct store_contents *
store_parity_extraction_contents(const struct store_parity_extraction *extraction);

/* Reads from a page's start in one entry of those. Nothing is checked against its checksum. */
int store_parity_extraction_read(struct store_parity_extraction *extraction, size_t entry,
                                 uint64_t offset, size_t bytes, void *data);

/* Collective. The other processes serve the reader until it has come here too. */
int store_parity_extraction_close(struct store_parity_extraction *extraction);

#endif
