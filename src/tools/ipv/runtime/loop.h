/* One execution of a persisted loop. */
#ifndef IPV_LOOP_H
#define IPV_LOOP_H

#include "array.h"
#include "fail.h"
#include "inputs.h"

#include <mpipmem.h>

enum {
    IPV_SMALL = 4096, /* an object of up to this many bytes is neither an array nor scratch */
    IPV_MESSAGE_SIZE = 256,
    IPV_NAME_SIZE = 200
};

/* Bytes that are saved by copying, and are no array: scalars, small tables, the rows of a grid. */
struct ipv_extent {
    const char *name;
    char *address;
    int64_t bytes;
    int64_t flags;
    char *first; /* a pointer's value on entry */
};

/* An object that the loop can reach, and what it may do there. Ranges hold addresses. */
struct ipv_reached {
    struct ipv_object object;
    const char *name;  /* of the first effect that writes it */
    int64_t path;      /* the only one by which it is read or written; else -1 */
    int64_t all_flags; /* those that all its writes have */
    bool is_used, is_mixed;
    bool is_hashed; /* all of it */
    struct ipv_ranges written, assumed_constant;
};

struct ipv_root {
    const char *name;
    int64_t path;
    char *address;
};

/* Memory that is not saved, since the pragma's section says that the loop does not change it. */
struct ipv_remainder {
    const char *name;
    struct ipv_range range;
    uint64_t digest;
};

struct ipv_loop {
    const struct ipv_description *description;
    const char *location;
    MPI_Comm comm; /* MPI_COMM_NULL until the start, for the default */
    int64_t every;
    bool describes_all;
    struct ipv_format1 *format1;

    /* What it starts from, and what it saves */
    struct ipv_inputs inputs;
    char doubt[IPV_MESSAGE_SIZE]; /* why a resumed run could go wrong */
    IPV_LIST(struct ipv_root) roots;
    IPV_LIST(struct ipv_reached) reached;
    IPV_LIST(struct ipv_extent) pointer_slots; /* where it may store pointers */
    IPV_LIST(void *) streams;                  /* the std::ostreams that it prints to */
    struct ipv_ranges declared_scratch;
    IPV_LIST(const char *) grids; /* names that stand for many objects */
    IPV_LIST(struct ipv_array) arrays;
    IPV_LIST(struct ipv_extent) extents;
    IPV_LIST(struct ipv_remainder) remainders;

    /* Its state */
    mpipmem_state *state;      /* NULL: the loop runs unprotected */
    int64_t execution, leader; /* how often it has started before; the first rank of `comm` */
    struct ipv_problem committed;
    char *old_extents, *new_extents; /* packed: a pair in the state */
    size_t extent_bytes;
    const char *changed_remainder;
    bool splits_commits, has_warned;
    int64_t resumed_at, migrated_at, commits, iterations;
    int64_t kernels, kernel_limit; /* described in this iteration */
};

/* report.c */

/* Prints a line about the loop on stderr. */
void ipv_say(const struct ipv_loop *loop, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Collective: prints `text` on the lowest rank on which it is not empty. False if there is none. */
bool ipv_say_once(const struct ipv_loop *loop, const char *text);
/* Aborts the job unless `error` is MPI_SUCCESS. */
void ipv_check(const struct ipv_loop *loop, int error);
/* With MPIPMEM_VERBOSE, prints what has been committed and copied. */
void ipv_report(const struct ipv_loop *loop);

/* kernel.c */

/* Directs the kernels that follow to this loop's arrays; NULL for none. */
void ipv_kernels_attach(struct ipv_loop *loop);
/* Waits for the receives into arrays that the program has left pending, since their buffers are
 * about to change roles. False if there were any. */
bool ipv_kernels_wait_receives(void);

/* reach.c */

/* Finds the memory of each effect: hashes what is read, and lists what is written. */
void ipv_reach(struct ipv_loop *loop);

/* layout.c */

/* The array that overlaps these bytes, or NULL. */
struct ipv_array *ipv_array_at(const struct ipv_loop *loop, const char *address, int64_t bytes);
/* Makes each section that leaves out only ghost cells or padding cover its whole object. */
void ipv_layout_widen(struct ipv_loop *loop);
/* Divides what the loop writes into arrays and extents, and hashes their sizes and contents. */
void ipv_layout(struct ipv_loop *loop);
/* The name of a remainder that has changed, or NULL. */
const char *ipv_layout_changed_remainder(const struct ipv_loop *loop);
/* The distance of an array from the start of its versions in the state. */
size_t ipv_array_skew(const struct ipv_array *array);
/* Releases all that a loop's lists hold. */
void ipv_layout_free(struct ipv_loop *loop);

/* extents.c */

size_t ipv_extents_size(const struct ipv_loop *loop);
/* Returns the name of a pointer whose value means nothing to another run, or NULL. */
const char *ipv_extents_pack(const struct ipv_loop *loop, char *packed);
void ipv_extents_unpack(const struct ipv_loop *loop, const char *packed);

/* resume.c */

/* Collective. Opens the state that this problem has left, or else a new one. Sets `resumed_at`. */
void ipv_open_state(struct ipv_loop *loop);

/* format1.c */

/* Collective. If a state of format 1 holds this problem, restores the
 * program's memory from it and returns its version; else 0. */
int64_t ipv_format1_restore(struct ipv_loop *loop);
/* Collective. Drops that state, if one was restored. */
void ipv_format1_drop(struct ipv_loop *loop);
void ipv_format1_free(struct ipv_loop *loop);

#endif
