/* What the files behind set.h share. */
#ifndef STORE_SET_INTERNAL_H
#define STORE_SET_INTERNAL_H

#include "core/base/error.h"
#include "core/rpc/stores.h"
#include "store/set/dir.h"
#include "store/set/pages.h"
#include "store/set/set.h"

#include <sys/queue.h>

/* A slot that an object has mapped. */
struct store_slot {
    struct store_slot *older;
    uint32_t number;
    struct store_map map;
    bool empty;    /* it has no bytes yet, and the mapping must not be touched */
    bool unmapped; /* it was filled by store_map_write, and its pages are not mapped yet */
    struct store_pages stale;  /* where it differs from the object's current slot */
    struct store_pages unsent; /* where the ring copies may differ from it */
};

struct store_object {
    TAILQ_ENTRY(store_object) link;
    struct store_entry entry; /* its contents now; `written` is 0 until an index has listed them */
    bool claimed;             /* if not, it is only carried from version to version */
    bool restored;
    bool is_put;   /* by contents.c, and claimed only until a commit has listed it */
    bool unfenced; /* its current slot was written in place, and awaits a fence */
    enum store_object_kind kind;
    struct store_slot *slots;   /* the youngest first */
    struct store_slot *current; /* holds `entry` */

    /* A pair */
    struct store_slot *next;
    bool held;                 /* it sits out the next swap */
    bool unflushed;            /* the last freeze left its current slot to be flushed */
    struct store_slot *before; /* what was current, until the commit is over */
    struct store_entry entry_before;

    /* A pair that other stores protect, which the program has in memory */
    char *back;   /* where it writes the next version; `memory` holds the last */
    bool swapped; /* until the commit is over */

    /* The caller's memory */
    char *memory;
    bool allocates_late; /* its slots are made when a commit needs them, and start empty */
    struct store_tracker *tracker;
    struct store_pages changed;
    uint64_t *sums; /* of each page of the current slot */
};

/* Why a slot's number is taken. */
enum store_slot_use {
    STORE_SLOT_EXISTS = 1,
    STORE_SLOT_OWNED = 2,   /* by an object */
    STORE_SLOT_LISTED = 4,  /* by the index, so it must not be written */
    STORE_SLOT_STAYS = 8,   /* listed once the commit under way is over */
    STORE_SLOT_PINNED = 16, /* read by a copy to level 3, and so as good as listed */
    STORE_SLOT_LEFT = 32,   /* by a job that died, and kept until the first commit for a pair */
};

/* This rank's place among the stores of a set's communicator. */
struct store_topology {
    MPI_Comm comm;
    int rank;
    struct store_shard_id id;
    struct core_hints hints;
    struct store *store;
    struct core_stores stores;
    int local_rank; /* among the ranks of its store; 0 leads */
    bool one_name;  /* all ranks gave the same name */
    struct store_dir dir;
};

enum store_set_stage { STORE_SET_IDLE, STORE_SET_FROZEN, STORE_SET_FLUSHED };

struct store_set {
    struct store_topology topo;
    struct store_shard *shard;
    bool is_new;
    bool append;
    bool discarded;
    bool rolled_back; /* some rank keeps versions after the one that it opened */
    bool renumbered;  /* the next version is `next_number` */
    int64_t next_number;
    int64_t version;
    int64_t opened;     /* this open's stamp */
    int64_t stamp;      /* of the last collective commit in this version */
    int64_t next_stamp; /* the same on all ranks */
    uint64_t generation;
    /* The last run's stamp while this open adds only provisional shards (index.h); otherwise 0. */
    int64_t provisional;

    TAILQ_HEAD(, store_object) objects;
    size_t object_count;
    unsigned char *uses; /* enum store_slot_use, by number */
    size_t use_count;
    bool has_left_slots;

    enum store_set_stage stage;
    int deferred_error; /* of a freeze or a flush */
    char deferred_message[CORE_MESSAGE_MAX];
    store_set_runner *run;
    void *pool;
    size_t ways;

    int partners[CORE_COPIES_MAX]; /* the ranks in MPI_COMM_WORLD that keep copies of this shard */
    int partner_count;
    bool partners_behind; /* one of them may have another index */
    struct store_hosted *hosted;
    struct store_parity *parity; /* NULL without it */
    bool needs_copies;           /* parity no longer covers all of this rank's commits */
    LIST_ENTRY(store_set) link;

    struct report_tally *tally, *store_tally; /* NULL without a report */
    int64_t measured;                         /* when its room in the store last was */
};

/* ---- topology.c: all collective, but the last three ---- */

/* Opens the stores and locks the set's directory in each. Without `create`, one may have none. */
int store_topology_open(MPI_Comm comm, const struct store_set_options *options, bool create,
                        struct store_topology *topo);

/* Deletes all shards. */
int store_topology_clear(struct store_topology *topo);

/* Replaces each value by the least that any rank has. */
int store_topology_min(const struct store_topology *topo, int64_t *values, int count);

/* A store's rank with this local rank, counting round if it has fewer. */
int store_topology_rank(const struct store_topology *topo, int store, int local_rank);

void store_topology_close(struct store_topology *topo);

/* Puts the set's kind and name before the message of `error`, if there is one. */
int store_topology_error(const struct store_topology *topo, int error);

/* ---- tally.c: after a commit, and before the set is closed ---- */

void store_set_tally_commit(struct store_set *set);
void store_set_end_tally(struct store_set *set, bool deleted);

/* ---- discover.c ---- */

/* Collective. Finds the best copy of each shard and gives it to its rank. Sets set->opened,
 * set->is_new, set->provisional, *nonempty, and set->shard unless this rank starts with none.
 * Versions from *checked on are sound.
 */
int store_discover(struct store_set *set, const struct store_set_options *options,
                   uint32_t *nonempty, int64_t *checked);

/* ---- object.c ---- */

/* Makes an unclaimed object of each entry of the current version. */
int store_objects_load(struct store_set *set);
void store_objects_free(struct store_set *set);

/* Adds an unclaimed object to the list. NULL without memory. */
struct store_object *store_object_new(struct store_set *set, const struct store_entry *entry);

/* The object with this key, or NULL. */
struct store_object *store_object_find(const struct store_set *set, const uint64_t key[2]);

/* Leaves an object that is only its entry. */
void store_object_unclaim(struct store_set *set, struct store_object *object);

/* ---- slots.c ---- */

/* Makes set->uses reach this slot number. */
int store_slots_cover(struct store_set *set, size_t number);

/* The lowest number that has no use. */
uint32_t store_slots_unused(const struct store_set *set);

/* At an open: removes the unlisted slots, but for those that a pair may take over. */
int store_slots_sweep(struct store_set *set);

/* Removes the rest of those. */
void store_slots_remove_left(struct store_set *set);

/* Makes one slot of an object hold, durably, what another does. */
int store_slot_copy(struct store_slot *to, const struct store_slot *from);

/* What the open's check has left of the object's entry, or NULL. */
struct store_loaded *store_object_loaded(const struct store_set *set,
                                         const struct store_object *object);

/* Gives the object the slot of its entry or, if `fresh`, a new and zeroed one. */
int store_object_own_slot(struct store_set *set, struct store_object *object, bool fresh,
                          struct store_slot **owned);

/* Unmaps all of the object's slots. */
void store_slots_free(struct store_set *set, struct store_object *object);

/* With many versions kept, lets go of the object's slots that will not be written soon. */
void store_object_unmap_old_slots(struct store_set *set, struct store_object *object);

/* A slot of the object, other than its current one, that has no use in `avoid`; maybe a new one. */
int store_object_spare(struct store_set *set, struct store_object *object,
                       enum store_slot_use avoid, struct store_slot **slot);

/* Gives `use` to the slots that `index` lists, and takes it from the others. */
void store_slots_mark(struct store_set *set, const struct store_index *index,
                      enum store_slot_use use);

/* After the index has changed: unmaps old slots, and removes the slots that have no use. */
void store_slots_collect(struct store_set *set);

/* ---- write.c ---- */

/* The steps before and after writing a slot: object->changed makes all slots stale, and then the
 * written one becomes current. */
void store_object_mark_changes(struct store_object *object);
void store_object_make_current(struct store_object *object, struct store_slot *slot);

/* Brings `slot` up to date, with object->changed from the caller's memory; makes it current. */
int store_object_write(struct store_set *set, struct store_object *object, struct store_slot *slot);

/* Copies the caller's memory, makes each pair's next slot its current one, and flushes those. */
int store_objects_freeze(struct store_set *set);
int store_objects_flush(struct store_set *set);

/* Gives each pair that has swapped a next slot, which has no use in `avoid`. */
int store_objects_reserve(struct store_set *set, enum store_slot_use avoid);

/* One of these follows each freeze: the pairs stay swapped, or swap back. */
void store_objects_keep_swapped(struct store_set *set);
void store_objects_thaw(struct store_set *set);

/* ---- commit.c ---- */

/* Publishes `index` here, where it is exchanged for the old one, and then on the ring. */
int store_set_publish(struct store_set *set, struct store_index *index);

/* ---- partner.c ---- */

/* Lets other ranks write their shards into this rank's store, and ends that. */
void store_copies_start_hosting(struct store_set *set);
void store_copies_stop_hosting(struct store_set *set);

/* Closes the shards that were written so far. */
void store_copies_close(struct store_set *set);

/* Makes the store of the rank `world` of MPI_COMM_WORLD hold what `shard` does. */
int store_copies_push(const struct store_set *set, const struct store_shard *shard, int world);

/* From now on, set->partners get each change. Closing the set ends that. */
void store_copies_enable(struct store_set *set);

/* These act on all ring copies of this rank's shard. */
int store_copies_write(struct store_set *set, struct store_slot *slot);
int store_copies_publish(struct store_set *set);
void store_copies_release(struct store_set *set, uint32_t slot, bool remove);

#endif
