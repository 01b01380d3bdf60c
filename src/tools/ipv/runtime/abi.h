/* The calls that mpipmem-ipv puts into a program. Private to the compiler and its runtime, which
 * are installed together.
 *
 * The program's pointers always hold an array's own address, that of the original. Before each
 * kernel (a loop nest, or one access) the program describes what the kernel will touch, and gets
 * the distance from the original to the version that it must use. */
#ifndef IPV_ABI_H
#define IPV_ABI_H

#include <stdint.h>

enum { IPV_MAX_DEPTH = 4 };

enum ipv_access_flag {
    IPV_WRITE = 1,
    IPV_MAYBE = 2,     /* some of the addresses may be left alone */
    IPV_UNBOUNDED = 4, /* anywhere in the object that holds `base` */
    IPV_REPEATED = 8,  /* in a further inner loop, which does not move the address */
};

/* One load or store over a whole kernel: `bytes` at address + sum of i[d] * stride[d], for
 * 0 <= i[d] < count[d], innermost loop first. A kernel lists its accesses in program order.
 * Every member is 64 bits wide, so that the compiler can fill them in as words. */
struct ipv_access {
    uintptr_t base;
    uintptr_t address;
    int64_t bytes;
    int64_t flags;
    int64_t slot; /* accesses with one slot get one shift */
    int64_t loop; /* identifies the innermost loop that moves the address */
    int64_t stride[IPV_MAX_DEPTH];
    int64_t count[IPV_MAX_DEPTH];
};

/* An effect is something that an iteration may do to memory. The compiler knows memory by access
 * paths, such as grid->rows[], and numbers them; the runtime finds the addresses of each. */
enum ipv_effect_flag {
    IPV_READS = 1 << 0,
    IPV_WRITES = 1 << 1,
    IPV_FOLLOWS = 1 << 2,  /* the pointers found here are addresses of the path `target` */
    IPV_POINTERS = 1 << 3, /* what it writes is pointers */
    IPV_MIXED = 1 << 4,    /* pointers may lie among the numbers */
    IPV_CONSTANT = 1 << 5, /* the compiler has relied on these bytes not changing */
    IPV_CALLS = 1 << 6,    /* the address is that of a function */
    IPV_PRINTS = 1 << 7,   /* the address is that of a std::ostream */
    IPV_SCRATCH = 1 << 8,  /* each iteration writes the same bytes, before it reads any */
    IPV_NAMED = 1 << 9,    /* the pragma names a section that starts from this path */
    IPV_TRUSTED = 1 << 10, /* the pragma's `trust` clause names the path */
};

/* `bytes` at `offset` from each address of a path. With a stride, also at every multiple of it from
 * there, between the offsets `from` and `to` or, if those are equal, all over the object. */
struct ipv_effect {
    const char *name;
    int64_t path, target;
    int64_t offset, bytes, stride, from, to;
    int64_t flags;
};

enum ipv_loop_flag {
    IPV_ALONE = 1,   /* it makes no MPI communication */
    IPV_KEEP = 2,    /* the clause `keep` */
    IPV_AUTO = 4,    /* the clause `every(auto)` */
    IPV_THREADS = 8, /* it has parallel regions */
    IPV_LATE = 16,   /* mpipmem_ipv_commit comes as each iteration begins, and not as it ends */
    IPV_SHARES = 32, /* it uses windows or persistent requests */
};

/* What the compiler knows of a loop. */
struct ipv_description {
    const char *location; /* FILE:LINE */
    const char *name;     /* FILE-FUNCTION, which does not change when lines are added */
    const char *doubt;    /* why a resumed run could go wrong; "" if it cannot */
    const struct ipv_effect *effects; /* in the order of their paths */
    int64_t effect_count;
    uint64_t code_hash;
    int64_t flags;
};

enum ipv_array_flag {
    IPV_COPY = 1,    /* the compiler chose copying */
    IPV_IMPLIED = 2, /* format 1. Not named: the whole object that holds the address */
};

enum ipv_extent_flag {
    IPV_POINTER = 1,
    IPV_GUESSED = 2, /* format 1. The address may not be valid */
    IPV_CHECKED = 4, /* its first value is among the inputs already, or is a time */
};

enum ipv_message_use { IPV_SENDS, IPV_RECEIVES, IPV_UPDATES };

enum ipv_object_kind {
    IPV_SCALAR,    /* a variable whose accesses are not described to the runtime */
    IPV_AGGREGATE, /* any other variable, or an allocation */
    IPV_READ_ONLY, /* a constant, a function, or the command line */
};

struct ipv_global {
    char *start;
    int64_t bytes, kind, name_hash;
};

enum ipv_format1_input {
    IPV_VALUE,   /* the word itself */
    IPV_NUMBERS, /* the object that it points into */
    IPV_LINKED,  /* that, and the objects which that one points into */
};

#ifndef __cplusplus
#include <mpi.h>

struct ipv_loop;

/* Nonzero while some array is versioned in place. Kernels are described only then. */
extern int mpipmem_ipv_active;

/* Before the loop, in this order. `comm` is NULL for the default. */
struct ipv_loop *mpipmem_ipv_create(const struct ipv_description *description, const MPI_Comm *comm,
                                    int64_t every);
void mpipmem_ipv_array(struct ipv_loop *loop, const char *name, char *original, int64_t bytes,
                       int64_t flags);
void mpipmem_ipv_scratch(struct ipv_loop *loop, const char *address, int64_t bytes);
void mpipmem_ipv_extent(struct ipv_loop *loop, const char *name, char *address, int64_t bytes,
                        int64_t flags);
/* An address of a path that starts from a variable, or from a pointer that predates the loop. */
void mpipmem_ipv_root(struct ipv_loop *loop, const char *name, int64_t path, char *address);
void mpipmem_ipv_input(struct ipv_loop *loop, const char *name, int64_t word);
/* An input that does nothing but end the loop, and later if it is higher. It is a double. */
void mpipmem_ipv_bound(struct ipv_loop *loop, const char *name, int64_t bits);
/* Restores what the loop saves, if a commit of this same problem exists. If all its accesses are
 * described, arrays that the pragma does not name can be versioned in place too. */
void mpipmem_ipv_start(struct ipv_loop *loop, int64_t describes_all);

/* After the named arrays: describes the loop again as it was laid out in a state of format 1. */
struct ipv_loop *mpipmem_ipv_format1(struct ipv_loop *loop, int64_t source_hash);
void mpipmem_ipv_format1_extent(struct ipv_loop *old, char *address, int64_t bytes, int64_t flags);
void mpipmem_ipv_format1_input(struct ipv_loop *old, int64_t word, int64_t kind);
/* The pointer stored at `address`, or NULL if that cannot be read. */
char *mpipmem_ipv_format1_peek(char *const *address);

/* At the end of each iteration. */
void mpipmem_ipv_commit(struct ipv_loop *loop);
/* On leaving the loop for the code after it: updates the originals and drops the state. */
void mpipmem_ipv_end(struct ipv_loop *loop);
/* On leaving it by an exception, which other ranks know nothing of. The state stays. */
void mpipmem_ipv_unwind(struct ipv_loop *loop);

/* Sets shifts[slot] for each access. */
void mpipmem_ipv_kernel(const struct ipv_access *accesses, int64_t count, int64_t *shifts);
/* The address that an MPI call must use for a buffer. */
char *mpipmem_ipv_message(char *buffer, int64_t count, const MPI_Datatype *type, int64_t use);
/* MPI_Irecv, and the brackets around each call that may complete one. */
int mpipmem_ipv_irecv(void *buffer, int count, MPI_Datatype type, int source, int tag,
                      MPI_Comm comm, MPI_Request *request);
void mpipmem_ipv_before_wait(int64_t count, const MPI_Request *requests);
void mpipmem_ipv_after_wait(void);
/* Updates the original of the array that `pointer` reaches, before `callee` gets it. */
void mpipmem_ipv_escape(const char *pointer, const char *callee);
/* Updates all originals, before the program exits from inside the loop. */
void mpipmem_ipv_abandon(void);

/* Tell the runtime where a variable lies. Those that are no locals have a hash of their name. */
void mpipmem_ipv_object(char *start, int64_t bytes, int64_t kind, int64_t name_hash);
void mpipmem_ipv_globals(const struct ipv_global *globals, int64_t count);
void mpipmem_ipv_forget(const char *start);
/* The program gives MPI this buffer for a window or a persistent request. */
void mpipmem_ipv_share(char *buffer);
/* The program has just stored a time here. */
void mpipmem_ipv_clock(char *address, int64_t bytes);
#endif

#endif
