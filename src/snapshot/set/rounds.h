/*
 * Rounds: how ranks that commit on their own come to make one snapshot. Any rank may ask rank 0 for
 * a round. If no rank's copier is busy, rank 0 then tells all to copy their last versions.
 *
 * `world` has the set's ranks in MPI_COMM_WORLD. Both calls wait for other ranks.
 */
#ifndef SNAPSHOT_SET_ROUNDS_H
#define SNAPSHOT_SET_ROUNDS_H

#include "snapshot/set/request.h"
#include "snapshot/set/series.h"

/* The first result of its answer says whether the copier is busy. */
struct snapshot_round_request {
    struct snapshot_request request;
    struct snapshot_id id;
};

void snapshot_round_ask(const int world[], struct snapshot_id id);

/* On rank 0. */
void snapshot_round_start(const int world[], int ranks, struct snapshot_id id);

#endif
