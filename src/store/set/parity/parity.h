/*
 * pmem_redundancy=parity. A rank's share of the parity is one more entry of its shard, in the
 * version that it covers. So it is committed, kept, rolled back and deleted with that version, and
 * there is no moment at which data and parity disagree.
 *
 * Only a collective commit can compute parity. A rank that commits alone, or has fixed objects,
 * starts ring copies within its group, and keeps its last version with parity for the others' sake.
 */
#ifndef STORE_SET_PARITY_PARITY_H
#define STORE_SET_PARITY_PARITY_H

#include "store/set/internal.h"

/* ---- layers.c ---- */

/* Collective. Makes set->parity, and sets set->partners to ranks of the set in this rank's
 * group. There must be more stores than pmem_copies. */
int store_parity_open(struct store_set *set);

/* Leaves set->parity NULL, as it may be already. Call it before the objects are freed. */
void store_parity_close(struct store_set *set);

/* Says, once, that the set gets ring copies for what parity cannot cover. */
void store_parity_warn_of_copies(const struct store_set *set);

/* ---- cover.c ---- */

/* Collective, once the objects are loaded. If the opened version has no sound parity for today's
 * groups, computes it and publishes it, unconfirmed. */
int store_parity_cover(struct store_set *set);

/* Once all ranks have done so: takes the parity that no longer counts out of `index`. */
void store_parity_confirm(const struct store_set *set, struct store_index *index);

/* ---- encode.c ---- */

/* Collective over the groups, even with an `error`. Computes the parity of the objects as they are
 * now, and lists it in `index` for `version`, under `stamp` and with these enum store_entry_flags.
 */
int store_parity_encode(struct store_set *set, const struct store_version *version, int64_t stamp,
                        uint32_t flags, struct store_index *index, int error);

/* ---- rebuild.c ---- */

enum store_parity_need {
    STORE_PARITY_NOTHING,
    STORE_PARITY_REPAIR, /* its shard has damaged slots */
    STORE_PARITY_SHARD,  /* it has none */
};

/*
 * Collective. Gives each rank what it `needs`, if the others' parity has it. Every shard that there
 * is must be open as its rank's set->shard, and a new one becomes that. This rank's versions from
 * `checked` on are known to be sound. `latest` is the head of the shard that was confirmed last.
 */
int store_parity_rebuild(struct store_set *set, const unsigned char needs[], int64_t checked,
                         const struct store_index_head *latest);

#endif
