#include "inputs.h"

#include "clocks.h"
#include "mappings.h"
#include "objects.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t ipv_hash(const void *data, size_t bytes, uint64_t seed)
{
    return XXH3_64bits_withSeed(data, bytes, seed);
}

uint64_t *ipv_inputs_digest(struct ipv_inputs *inputs, const char *name)
{
    struct ipv_problem *problem = &inputs->problem;
    uint64_t hash = ipv_hash(name, strlen(name), 0);
    size_t i = 0;
    while (i < problem->input_count && problem->inputs[i].name != hash)
        i++;
    if (i == IPV_MAX_INPUTS) {
        inputs->names[--i] = "some variable";
    } else if (i == problem->input_count) {
        inputs->names[i] = name;
        problem->inputs[problem->input_count++].name = hash;
    }
    return &problem->inputs[i].value;
}

void ipv_digest_word(uint64_t *digest, uint64_t word)
{
    *digest = ipv_hash(&word, sizeof word, *digest);
}

void ipv_digest_pointer(uint64_t *digest, const char *pointer, const struct ipv_object *object)
{
    uint64_t words[2] = {pointer != NULL, 0};
    if (object) {
        words[0] = object->name_hash ? object->name_hash : object->number + 1;
        words[1] = (uint64_t)(pointer - object->start);
    }
    *digest = ipv_hash(words, sizeof words, *digest);
}

/* Hashes memory as if the words that are left out were zero. A run may store a clock reading of 0
 * where another stores none. */
struct stream {
    XXH3_state_t hash;
    const char *at;
    bool is_mixed;
};

static void hash_up_to(struct stream *stream, const char *to)
{
    const char *word_at = stream->at + -(uintptr_t)stream->at % sizeof(uint64_t);
    for (uint64_t word; stream->is_mixed && to - word_at >= 8; word_at += sizeof word) {
        memcpy(&word, word_at, sizeof word);
        if (!ipv_is_address(word))
            continue;
        struct ipv_object object;
        word = ipv_object_find(word, &object) ? object.name_hash : 0;
        XXH3_64bits_update(&stream->hash, stream->at, (size_t)(word_at - stream->at));
        XXH3_64bits_update(&stream->hash, &word, sizeof word);
        stream->at = word_at + sizeof word;
    }
    XXH3_64bits_update(&stream->hash, stream->at, (size_t)(to - stream->at));
    stream->at = to;
}

static void skip_clock(char *address, size_t bytes, void *context)
{
    struct stream *stream = context;
    hash_up_to(stream, address);
    XXH3_64bits_update(&stream->hash, &(uint64_t){0}, bytes);
    stream->at += bytes;
}

void ipv_digest_memory(uint64_t *digest, const char *from, const char *to, bool is_mixed)
{
    struct stream stream;
    stream.at = from;
    stream.is_mixed = is_mixed;
    XXH3_INITSTATE(&stream.hash);
    XXH3_64bits_reset(&stream.hash);
    ipv_clocks_each(from, to, skip_clock, &stream);
    hash_up_to(&stream, to);
    ipv_digest_word(digest, XXH3_64bits_digest(&stream.hash));
}

void ipv_inputs_combine(struct ipv_inputs *inputs, MPI_Comm comm)
{
    struct ipv_problem *problem = &inputs->problem;
    uint64_t values[IPV_MAX_INPUTS + 1] = {[IPV_MAX_INPUTS] = problem->layout};
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    for (size_t i = 0; i < IPV_MAX_INPUTS; i++)
        values[i] = problem->inputs[i].value;
    for (size_t i = 0; i <= IPV_MAX_INPUTS; i++)
        ipv_digest_word(&values[i], (uint64_t)rank);
    MPI_Allreduce(MPI_IN_PLACE, values, IPV_MAX_INPUTS + 1, MPI_UINT64_T, MPI_BXOR, comm);
    for (size_t i = 0; i < problem->input_count; i++)
        problem->inputs[i].value = values[i];
    problem->layout = values[IPV_MAX_INPUTS];
    problem->ranks = (uint64_t)ranks;
}

uint64_t ipv_inputs_hash(const struct ipv_inputs *inputs)
{
    const struct ipv_problem *problem = &inputs->problem;
    uint64_t hash = ipv_hash(problem->inputs, sizeof problem->inputs, problem->code);
    ipv_digest_word(&hash, problem->layout);
    return hash;
}

struct differences {
    int count;
    char *first;
    size_t room;
};

__attribute__((format(printf, 2, 3))) static void differ(struct differences *found,
                                                         const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (found->count++ == 0)
        vsnprintf(found->first, found->room, format, arguments);
    va_end(arguments);
}

/* Several inputs often change together, and the one that the user has set may be any of them. */
static void compare_digests(const struct ipv_inputs *inputs, const struct ipv_problem *stored,
                            struct differences *found)
{
    enum { SHOWN = 6 };
    char names[200] = "";
    int count = 0;
    for (size_t i = 0; i < inputs->problem.input_count; i++) {
        struct ipv_digest ours = inputs->problem.inputs[i];
        for (size_t j = 0; j < stored->input_count && j < IPV_MAX_INPUTS; j++) {
            size_t used = strlen(names);
            if (stored->inputs[j].name == ours.name && stored->inputs[j].value != ours.value &&
                count++ <= SHOWN)
                snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "",
                         count > SHOWN ? "..." : inputs->names[i]);
        }
    }
    for (int i = 0; i < count; i++)
        differ(found, "it started from other values of %s", names);
}

int ipv_inputs_compare(const struct ipv_inputs *inputs, const struct ipv_problem *stored,
                       enum ipv_tolerance tolerance, char *reason, size_t room)
{
    const struct ipv_problem *ours = &inputs->problem;
    struct differences found = {0, reason, room};
    *reason = '\0';
    if (stored->ranks != ours->ranks)
        differ(&found, "it ran on %" PRIu64 " ranks, not %" PRIu64, stored->ranks, ours->ranks);
    if (tolerance != IPV_ANY_DATA) {
        compare_digests(inputs, stored, &found);
        for (size_t i = 0; i < ours->bound_count && i < stored->bound_count; i++)
            if (!(ours->bounds[i] >= stored->bounds[i]))
                differ(&found, "its %s was %g, and is now only %g", inputs->bound_names[i],
                       stored->bounds[i], ours->bounds[i]);
    }
    if (stored->layout != ours->layout)
        differ(&found, "it saved other variables, or other sizes");
    if (tolerance == IPV_EXACT && stored->code != ours->code)
        differ(&found, "the loop's code has changed (if harmlessly, set MPIPMEM_RESUME=force)");
    if (!stored->is_resumable)
        differ(&found, "its last commit was incomplete, as that run warned");
    return found.count;
}
