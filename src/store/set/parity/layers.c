#include "store/set/parity/layers.h"

#include "core/rpc/collective.h"
#include "store/set/parity/groups.h"

#include <stdlib.h>

static int make_parity(struct store_set *set)
{
    const struct store_topology *topo = &set->topo;
    int here = topo->stores.of_rank[topo->rank], step = topo->stores.store[here].members;
    struct store_parity_group group;
    int error = store_parity_check_support();
    if (error || (error = store_parity_find_group(&topo->stores, here, (int)topo->hints.group,
                                                  (int)topo->hints.copies, &group)))
        return error;
    int count = (group.layers - topo->local_rank + step - 1) / step;
    struct store_parity *parity = calloc(1, sizeof *parity + count * sizeof *parity->layers);
    if (!(set->parity = parity))
        return core_fail_memory();
    parity->members = group.count;
    parity->parities = (int)topo->hints.copies;
    while (group.stores[parity->self] != here)
        parity->self++;
    for (; parity->layer_count < count; parity->layer_count++) {
        struct store_parity_layer *layer = &parity->layers[parity->layer_count];
        layer->number = topo->local_rank + parity->layer_count * step;
        layer->is_owner = parity->layer_count == 0;
        layer->comm = MPI_COMM_NULL;
        for (int i = 0; i < group.count; i++)
            layer->ranks[i] = store_topology_rank(topo, group.stores[i], layer->number);
    }

    if (!(parity->sums = calloc((size_t)group.count * parity->parities, sizeof *parity->sums)))
        return core_fail_memory();
    for (int i = 0; i < group.count * parity->parities; i++) {
        parity->sums[i].stripe = i / parity->parities;
        parity->sums[i].target = (parity->sums[i].stripe + i % parity->parities) % group.count;
        store_parity_weigh(group.count, parity->parities, &parity->sums[i]);
    }
    /* Within the group, a rank cannot lose all its copies while its parity still seems to serve. */
    for (int i = 0; i < parity->parities; i++)
        set->partners[i] = parity->layers[0].ranks[(parity->self + 1 + i) % group.count];
    return 0;
}

int store_parity_open(struct store_set *set)
{
    int error = core_agree(set->topo.comm, make_parity(set));
    if (error)
        return error;
    struct store_parity *parity = set->parity;
    /* All ranks take their layers in ascending order, so none waits for one that waits for it. */
    for (struct store_parity_layer *layer = parity->layers;
         layer < parity->layers + parity->layer_count; layer++) {
        int failed =
            store_parity_connect(set->topo.comm, layer->ranks, parity->members, &layer->comm);
        error = error ? error : failed;
    }
    set->topo.hints.group = CORE_MIN(set->topo.hints.group, set->topo.stores.count);
    return core_agree(set->topo.comm, error);
}

void store_parity_warn_of_copies(const struct store_set *set)
{
    core_warn_once("%s \"%s\": parity covers neither a persist by one rank nor direct memory, so "
                   "it gets ring copies; pmem_redundancy=copy takes the least room for those",
                   store_dir_kind(&set->topo.id), set->topo.id.name);
}

void store_parity_forget_header(struct store_parity_layer *layer)
{
    free(layer->header);
    layer->header = NULL;
}

int store_parity_reset_object(struct store_set *set, struct store_object *parity,
                              const struct store_entry *entry)
{
    store_object_unclaim(set, parity);
    parity->entry = *entry;
    parity->sums = calloc(store_page_count(entry->bytes), sizeof *parity->sums);
    int error =
        parity->sums ? store_pages_make(&parity->changed, entry->bytes) : core_fail_memory();
    if (error)
        parity->entry.bytes = 0;
    return error;
}

void store_parity_close(struct store_set *set)
{
    struct store_parity *parity = set->parity;
    if (!parity)
        return;
    for (int i = 0; i < parity->layer_count; i++) {
        struct store_parity_layer *layer = &parity->layers[i];
        store_object_unclaim(set, &layer->parity);
        store_parity_forget_header(layer);
        if (layer->comm != MPI_COMM_NULL)
            PMPI_Comm_free(&layer->comm);
    }
    store_parity_exchange_free(&parity->exchange);
    free(parity->sums);
    free(parity);
    set->parity = NULL;
}
