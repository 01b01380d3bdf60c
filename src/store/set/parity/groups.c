#include "store/set/parity/groups.h"

#include "core/base/error.h"

#include <stdlib.h>

/* Sorts the stores by host, and gives the most that one host has. A host goes by its first store
 * and not by its name, so that the groups stay as they were when a node is replaced. */
static int sort_by_host(const struct core_stores *stores, struct core_keyed *places)
{
    for (int i = 0; i < stores->count; i++)
        places[i] = (struct core_keyed){core_node_of(stores->store[i].place.host), i};
    core_sort_keyed(places, stores->count);
    int most = 0;
    for (int first = 0, end = 0; first < stores->count; first = end) {
        for (uint64_t host = places[first].key; end < stores->count && places[end].key == host;)
            places[end++].key = places[first].index;
        most = CORE_MAX(most, end - first);
    }
    core_sort_keyed(places, stores->count);
    return most;
}

int store_parity_find_group(const struct core_stores *stores, int store, int size, int parities,
                            struct store_parity_group *group)
{
    if (parities >= size)
        return core_fail(MPI_ERR_INFO_VALUE,
                         "parity with pmem_copies=%d needs a pmem_group of at least %d, not %d",
                         parities, parities + 1, size);
    struct core_keyed *places = calloc(stores->count, sizeof *places);
    if (!places)
        return core_fail_memory();
    int on_one_host = sort_by_host(stores, places), groups = CORE_MAX(stores->count / size, 1);
    /* Stores that are left over join the groups, unless one more group keeps the hosts apart. */
    if (on_one_host == groups + 1 && stores->count > groups * size &&
        stores->count / (groups + 1) > parities)
        groups++;

    /* They are dealt out like cards, so a host's stores go to different groups. */
    int position = 0;
    while (places[position].index != store)
        position++;
    *group = (struct store_parity_group){0};
    for (int i = position % groups; i < stores->count; i += groups) {
        group->stores[group->count++] = places[i].index;
        group->layers = CORE_MAX(group->layers, stores->store[places[i].index].members);
    }
    free(places);
    return 0;
}
