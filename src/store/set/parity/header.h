/*
 * The start of a parity slot, which says what the parity covers. It is the same on all members, so
 * any survivor can tell a lost one what it held. Nothing here needs MPI.
 */
#ifndef STORE_SET_PARITY_HEADER_H
#define STORE_SET_PARITY_HEADER_H

#include "store/media/record.h"
#include "store/set/parity/galois.h"
#include "store/set/shard.h"

/* Stored as it is. */
struct store_parity_member {
    uint32_t rank;
    uint32_t is_owner; /* if not, it only holds parity here, and its data is in another layer */
    uint32_t entries;
    uint32_t zero;
    uint64_t pages; /* of its entries, each of which starts a page */
    uint64_t declared;
    struct store_version version;
};

/* Stored as it is. The entries of each member follow, and the parity starts on the next page. */
struct store_parity_header {
    struct store_record record;
    int64_t stamp; /* of the commit or the open that computed it */
    uint32_t layer;
    uint32_t members;
    uint32_t parities;
    uint32_t zero;
    uint64_t rows; /* the pages of a lane */
    struct store_parity_member member[];
};

/* Allocates a header of whole pages for the members of `shape`, with room for their entries. */
int store_parity_header_make(const struct store_parity_header *shape,
                             const struct store_parity_member members[],
                             struct store_parity_header **header);

/* Once the entries are filled in. */
void store_parity_header_seal(struct store_parity_header *header);

/* Allocates a copy of the header of a parity entry, if that is sound. */
int store_parity_header_read(const struct store_shard *shard, const struct store_entry *entry,
                             struct store_parity_header **header);

struct store_entry *store_parity_header_entries(const struct store_parity_header *header,
                                                int member);

/* The member that `rank` is, or -1. */
int store_parity_header_find(const struct store_parity_header *header, int rank);

/* The bytes before the parity. */
size_t store_parity_header_size(const struct store_parity_header *header);

/* The entry of its slot on `member`, but for the slot's number, `written` and the checksum. */
struct store_entry store_parity_header_entry(const struct store_parity_header *header, int member);

#endif
