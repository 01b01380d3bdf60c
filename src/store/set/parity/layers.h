/* What an open set keeps for its parity: the layers that this rank is in, and the last of each. */
#ifndef STORE_SET_PARITY_LAYERS_H
#define STORE_SET_PARITY_LAYERS_H

#include "store/set/parity/exchange.h"
#include "store/set/parity/parity.h"

/* This rank's part in one layer of its group. */
struct store_parity_layer {
    int number;
    bool is_owner; /* its data is in this layer */
    int ranks[STORE_PARITY_MEMBERS_MAX];
    MPI_Comm comm;
    struct store_object parity;         /* in no list of objects; it owns the slots */
    struct store_parity_header *header; /* of parity.current; NULL if that is worthless */
};

struct store_parity {
    int members, parities, self;
    struct store_parity_sum *sums;
    struct store_parity_exchange exchange;
    int layer_count;
    struct store_parity_layer layers[];
};

void store_parity_forget_header(struct store_parity_layer *layer);

/* Lets go of the slots of a layer's object, and readies it for those of `entry`. */
int store_parity_reset_object(struct store_set *set, struct store_object *parity,
                              const struct store_entry *entry);

#endif
