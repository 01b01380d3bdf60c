/* Tells one problem from another, input by input. Addresses change from run to run, so they are
 * never hashed. */
#ifndef IPV_INPUTS_H
#define IPV_INPUTS_H

#include "objects.h"

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Further inputs share the last digest, and further bounds count as inputs. */
enum { IPV_MAX_INPUTS = 248, IPV_MAX_BOUNDS = 6 };

struct ipv_digest {
    uint64_t name, value;
};

/* What each commit holds under the key "problem". Stored as it is, in format 2. */
struct ipv_problem {
    uint64_t ranks;
    uint64_t code;
    uint64_t layout;
    uint64_t is_resumable;
    uint64_t input_count, bound_count;
    double bounds[IPV_MAX_BOUNDS];
    struct ipv_digest inputs[IPV_MAX_INPUTS];
};

struct ipv_inputs {
    struct ipv_problem problem;
    const char *names[IPV_MAX_INPUTS];
    const char *bound_names[IPV_MAX_BOUNDS];
};

uint64_t ipv_hash(const void *data, size_t bytes, uint64_t seed);

/* The digest of the input with this name. All ranks must first ask for the same names, in the same
 * order. */
uint64_t *ipv_inputs_digest(struct ipv_inputs *inputs, const char *name);
void ipv_digest_word(uint64_t *digest, uint64_t word);
/* Adds as much of a pointer as another run would have too. Its object is NULL if unknown. */
void ipv_digest_pointer(uint64_t *digest, const char *pointer, const struct ipv_object *object);
/* Leaves out clock readings and, if the bytes are `mixed`, the addresses among them. */
void ipv_digest_memory(uint64_t *digest, const char *from, const char *to, bool is_mixed);

/* Collective: makes each digest stand for all ranks. */
void ipv_inputs_combine(struct ipv_inputs *inputs, MPI_Comm comm);
/* A hash of all but the bounds. */
uint64_t ipv_inputs_hash(const struct ipv_inputs *inputs);

/* What a comparison overlooks. */
enum ipv_tolerance {
    IPV_EXACT,
    IPV_ANY_CODE, /* with the inputs that only one of the two has */
    IPV_ANY_DATA, /* all but the layout */
};

/* The number of reasons not to resume from a stored problem. Describes the first in `reason`. */
int ipv_inputs_compare(const struct ipv_inputs *inputs, const struct ipv_problem *stored,
                       enum ipv_tolerance tolerance, char *reason, size_t room);

#endif
