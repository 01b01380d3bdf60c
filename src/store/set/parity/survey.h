/*
 * Which codewords can be solved. A codeword is what one layer computed at one commit or open: the
 * data and the parity of all its members. Each shard gets a report for every codeword whose share
 * it holds, sound. All processes see all reports, and so draw the same conclusions.
 */
#ifndef STORE_SET_PARITY_SURVEY_H
#define STORE_SET_PARITY_SURVEY_H

#include "store/set/parity/header.h"

#include <mpi.h>

struct store_parity_report {
    int64_t stamp;
    int64_t version_stamp;
    uint64_t version_flags;
    uint32_t entry_flags;
    uint32_t header_bytes;
    uint32_t layer;
    int members, parities;
    int from; /* the member whose share it is */
    int ranks[STORE_PARITY_MEMBERS_MAX];
    bool is_owner[STORE_PARITY_MEMBERS_MAX];
};

/* It starts zeroed, and the caller frees its reports. */
struct store_parity_survey {
    struct store_parity_report *reports;
    size_t count;
    int64_t newest; /* the stamp of the newest parity that all ranks are known to have had */
};

/* All reports of one codeword. */
struct store_parity_codeword {
    const struct store_parity_report *report; /* the first */
    int count;
};

/* Local. Reports on a shard's codewords that have a member whose rank is not 0 in `needs`. Its
 * objects' versions from `checked` on are known to be sound. */
int store_parity_survey_add(struct store_parity_survey *survey, const struct store_shard *shard,
                            const unsigned char needs[], int64_t checked);

/* Collective, even with an `error`. Gives every process all reports. */
int store_parity_survey_share(struct store_parity_survey *survey, MPI_Comm comm, int error);

/* Steps on from a zeroed codeword to each that has enough reports to be solved, the newest first.
 */
bool store_parity_next_codeword(const struct store_parity_survey *survey,
                                struct store_parity_codeword *word);

/* A shard of the last run that is a witness (index.h), and a number that tells its store from
 * others. */
struct store_parity_sighting {
    int rank;
    int64_t store;
};

/*
 * Whether the codeword's group has lost no more stores than it has parities. Ring copies can leave
 * it solvable beyond that. But a lost member's own ring copies may then all be gone, and with them
 * any sign that it had more than the parity gives back. The parity of an open that did not finish
 * has no such limit, since no commit has followed it.
 */
bool store_parity_is_within_limit(struct store_parity_codeword word,
                                  const struct store_parity_sighting sightings[], size_t count);

/* Collective. Allocates the header of a report's codeword. The process `root` gives that report's
 * shard, and the others NULL. */
int store_parity_share_header(MPI_Comm comm, int root, const struct store_parity_report *report,
                              const struct store_shard *shard, struct store_parity_header **header);

#endif
