/* Tells one problem from another. Addresses change from run to run, so they are never hashed. */
#include "loop.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Of what a loop keeps in its state. A commit in another format counts as another problem. */
enum { FORMAT = 1 };

struct walk {
    XXH3_state_t hash;
    struct ipv_ranges visited; /* addresses */
    uintptr_t *queue;          /* addresses found in linked objects */
    size_t queued, capacity;
};

static void hash_word(struct walk *walk, uint64_t word)
{
    XXH3_64bits_update(&walk->hash, &word, sizeof word);
}

static void enqueue(struct walk *walk, uintptr_t address)
{
    walk->queue = ipv_reserve(walk->queue, &walk->capacity, walk->queued + 1, sizeof *walk->queue);
    walk->queue[walk->queued++] = address;
}

/* Hashes the bytes between the words that may be addresses, and queues those words. */
static void hash_linked(struct walk *walk, const char *from, const char *to)
{
    const char *at = from + -(uintptr_t)from % sizeof(uint64_t);
    for (uint64_t word; to - at >= (ptrdiff_t)sizeof word; at += sizeof word) {
        memcpy(&word, at, sizeof word);
        if (!ipv_looks_like_address(word))
            continue;
        XXH3_64bits_update(&walk->hash, from, (size_t)(at - from));
        from = at + sizeof word;
        enqueue(walk, word);
    }
    XXH3_64bits_update(&walk->hash, from, (size_t)(to - from));
}

static void hash_object(struct walk *walk, uintptr_t address, bool is_linked)
{
    struct ipv_object object;
    if (!ipv_object_find(address, &object))
        return;
    int64_t start = (int64_t)(uintptr_t)object.start;
    const struct ipv_ranges extent = {&(struct ipv_comb){start, object.bytes, 0, 1}, 1, 0};
    hash_word(walk, (uint64_t)((int64_t)address - start));
    if (ipv_ranges_meet(&walk->visited, &extent))
        return;
    ipv_ranges_add(&walk->visited, &extent);
    if (is_linked)
        hash_linked(walk, object.start, object.start + object.bytes);
    else
        XXH3_64bits_update(&walk->hash, object.start, (size_t)object.bytes);
}

uint64_t ipv_identity(const struct ipv_loop *loop)
{
    struct walk walk = {0};
    XXH3_64bits_reset(&walk.hash);
    hash_word(&walk, FORMAT);
    hash_word(&walk, loop->code_hash);
    for (size_t i = 0; i < loop->array_count; i++) {
        const struct ipv_array *array = &loop->arrays[i];
        hash_word(&walk, (uint64_t)array->bytes * 2 + array->is_copied);
        XXH3_64bits_update(&walk.hash, array->home, (size_t)array->bytes);
    }
    for (size_t i = 0; i < loop->cell_count; i++)
        hash_word(&walk, (uint64_t)loop->cells[i].bytes);
    for (size_t i = 0; i < loop->input_count; i++) {
        struct ipv_input input = loop->inputs[i];
        if (input.kind == IPV_VALUE)
            hash_word(&walk, (uint64_t)input.word);
        else
            hash_object(&walk, (uintptr_t)input.word, input.kind == IPV_LINKED);
    }
    for (size_t i = 0; i < walk.queued; i++)
        hash_object(&walk, walk.queue[i], true);
    ipv_ranges_free(&walk.visited);
    free(walk.queue);
    return XXH3_64bits_digest(&walk.hash);
}

void mpipmem_ipv_input(struct ipv_loop *loop, int64_t word, int64_t kind)
{
    loop->inputs = ipv_reserve(loop->inputs, &loop->input_capacity, loop->input_count + 1,
                               sizeof *loop->inputs);
    loop->inputs[loop->input_count++] = (struct ipv_input){word, kind};
}
