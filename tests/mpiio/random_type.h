/* Seeded random datatypes of every constructor, and what MPI_Pack says about them. */
#ifndef RANDOM_TYPE_H
#define RANDOM_TYPE_H

#include <mpi.h>
#include <stdint.h>

/* A committed type and its type map, byte by byte. */
struct mapped_type {
    MPI_Datatype type;
    int64_t size, extent;
    int64_t *offsets;
};

enum type_demand {
    ANY_TYPE,
    DISJOINT_TYPE, /* may receive data */
    ASCENDING_TYPE /* may be a filetype */
};

void random_seed(uint64_t seed);

/* A number in [0, limit). */
int random_below(int limit);

/* A type built on `element` or, with MPI_BYTE, on a mix of predefined types. */
struct mapped_type random_type(MPI_Datatype element, enum type_demand demand);

void free_mapped_type(struct mapped_type *mapped);

/* Where byte `position` of a sequence of such types lies. */
static inline int64_t offset_of(const struct mapped_type *mapped, int64_t position)
{
    return position / mapped->size * mapped->extent + mapped->offsets[position % mapped->size];
}

#endif
