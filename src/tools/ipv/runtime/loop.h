/* One execution of a persisted loop. */
#ifndef IPV_LOOP_H
#define IPV_LOOP_H

#include "array.h"
#include "fail.h"

#include <mpipmem.h>

/* A scalar, or a small run of them, that the loop carries. */
struct ipv_cell {
    char *address;
    int64_t bytes;
    int64_t flags;
    char *first; /* a pointer's value on entry */
};

struct ipv_input {
    int64_t word;
    int64_t kind;
};

/* What each commit holds under the key "loop". The cells follow under the key "cells". */
struct ipv_header {
    uint64_t identity;
    uint64_t is_resumable;
};

struct ipv_loop {
    const char *place;
    uint64_t code_hash;
    MPI_Comm comm;
    mpipmem_state *state; /* NULL: the loop runs unprotected */
    struct ipv_header header;
    char *packed_cells;
    int64_t resumed_at, commits;
    int64_t kernels, kernel_limit; /* described in this iteration */
    bool has_warned;

    struct ipv_array *arrays;
    size_t array_count, array_capacity;
    struct ipv_cell *cells;
    size_t cell_count, cell_capacity;
    struct ipv_input *inputs;
    size_t input_count, input_capacity;
};

/* kernel.c */

/* Directs the kernels that follow to this loop's arrays; NULL for none. */
void ipv_kernels_serve(struct ipv_loop *loop);
/* Waits for the receives into arrays that the program has left pending, since their buffers are
 * about to change roles. False if there were any. */
bool ipv_kernels_settle(void);

/* layout.c */

/* The array that overlaps these bytes, or NULL. */
struct ipv_array *ipv_array_at(const struct ipv_loop *loop, const char *address, int64_t bytes);
/* Settles which bytes are arrays and which are cells, and makes room to pack the cells. Returns
 * the packed size. */
size_t ipv_layout(struct ipv_loop *loop);
/* False if a pointer has a value that means nothing to another run. */
bool ipv_cells_pack(struct ipv_loop *loop);
void ipv_cells_unpack(const struct ipv_loop *loop);

/* identity.c */

/* A hash of the code, and of the data that it starts from. */
uint64_t ipv_identity(const struct ipv_loop *loop);

#endif
