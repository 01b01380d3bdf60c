/*
 * Who computes parity with whom. The stores are divided into groups. A layer of a group is one rank
 * from each of its stores: the first of each, the second of each, and so on. A store with fewer
 * ranks than others sends one of them again, to hold parity only.
 */
#ifndef STORE_SET_PARITY_GROUPS_H
#define STORE_SET_PARITY_GROUPS_H

#include "core/rpc/stores.h"
#include "store/set/parity/galois.h"

struct store_parity_group {
    int count;
    int layers;
    int stores[STORE_PARITY_MEMBERS_MAX];
};

/* Finds the group of `store`, given pmem_group and pmem_copies. Fails if it is too small. */
int store_parity_find_group(const struct core_stores *stores, int store, int size, int parities,
                            struct store_parity_group *group);

#endif
