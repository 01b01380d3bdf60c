/* Parity for the version that an open takes: the kept one if it still serves, or else a new one. */
#include "store/set/parity/layers.h"

#include "core/rpc/collective.h"

static bool fits_layer(const struct store_parity *parity, const struct store_parity_layer *layer)
{
    const struct store_parity_header *header = layer->header;
    bool fits = (int)header->members == parity->members &&
                (int)header->parities == parity->parities &&
                header->member[parity->self].is_owner == layer->is_owner;
    for (int i = 0; i < parity->members && fits; i++)
        fits = (int)header->member[i].rank == layer->ranks[i];
    return fits;
}

/* Takes up a kept slot as the layer's last parity, if it is sound and of the same members. */
static bool adopt(struct store_set *set, struct store_parity_layer *layer,
                  const struct store_entry *entry)
{
    struct store_object *parity = &layer->parity;
    store_parity_forget_header(layer);
    if (entry->flags & STORE_ENTRY_UNCONFIRMED ||
        store_parity_header_read(set->shard, entry, &layer->header) ||
        !fits_layer(set->parity, layer) || store_parity_reset_object(set, parity, entry) ||
        store_object_own_slot(set, parity, false, &parity->current))
        return false;
    return store_pages_checksum(parity->current->map.base, entry->bytes, parity->sums) ==
           entry->checksum;
}

/* The stamp of the opened version's parity, if that serves for all layers; otherwise 0. */
static int64_t adopt_all(struct store_set *set)
{
    const struct store_index *index = &set->shard->index;
    struct store_parity *parity = set->parity;
    int64_t stamp = 0;
    int adopted = 0;
    for (const struct store_entry *entry = index->entries;
         entry < index->entries + index->head.entries; entry++) {
        if (!(entry->flags & STORE_ENTRY_PARITY) || !store_entry_in(entry, set->version))
            continue;
        int i = 0;
        while (i < parity->layer_count && (uint64_t)parity->layers[i].number != entry->key[1])
            i++;
        if (i == parity->layer_count || (stamp && stamp != (int64_t)entry->key[0]) ||
            !adopt(set, &parity->layers[i], entry))
            return 0;
        stamp = (int64_t)entry->key[0];
        adopted++;
    }
    return adopted == parity->layer_count ? stamp : 0;
}

int store_parity_cover(struct store_set *set)
{
    int64_t stamp = adopt_all(set), range[] = {stamp, -stamp};
    int error = store_topology_min(&set->topo, range, 2);
    if (error || (range[0] && range[0] == -range[1]))
        return error;
    for (int i = 0; i < set->parity->layer_count; i++)
        store_parity_forget_header(&set->parity->layers[i]);

    /* The old parity stays until all ranks have the new, or a crash would leave neither whole. */
    struct store_index index = {0};
    error = store_index_copy(&index, &set->shard->index, 0);
    error = store_parity_encode(set, store_index_find(&set->shard->index, set->version),
                                set->opened, STORE_ENTRY_UNCONFIRMED, &index, error);
    index.head.generation = ++set->generation;
    if (!error)
        error = store_shard_publish(set->shard, &index);
    store_index_free(&index);
    return core_agree(set->topo.comm, error);
}

static bool still_counts(const struct store_set *set, const struct store_entry *entry)
{
    if (!set->parity)
        return false;
    if (store_entry_in(entry, set->version))
        return (int64_t)entry->key[0] == set->parity->layers[0].header->stamp;
    return !(entry->flags & STORE_ENTRY_UNCONFIRMED);
}

void store_parity_confirm(const struct store_set *set, struct store_index *index)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < index->head.entries; i++) {
        struct store_entry entry = index->entries[i];
        if (entry.flags & STORE_ENTRY_PARITY && !still_counts(set, &entry))
            continue;
        entry.flags &= ~STORE_ENTRY_UNCONFIRMED;
        index->entries[kept++] = entry;
    }
    index->head.entries = kept;
}
