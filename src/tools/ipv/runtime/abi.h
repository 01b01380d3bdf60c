/* The calls that mpipmem-ipv puts into a program. Private to the compiler and its runtime, which
 * are installed together.
 *
 * The program's pointers always hold an array's own address, its "home". Before each kernel (a loop
 * nest, or one access) the program describes what the kernel will touch, and gets the distance from
 * home to the version that it must use. */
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

enum ipv_array_flag {
    IPV_COPY = 1,    /* the compiler chose copying */
    IPV_IMPLIED = 2, /* not named: the whole object that holds the address */
};

enum ipv_cell_flag {
    IPV_POINTER = 1,
    IPV_GUESSED = 2, /* the address may not be valid */
};

enum ipv_message_use { IPV_SENDS, IPV_RECEIVES, IPV_UPDATES };

enum ipv_input_kind {
    IPV_VALUE,   /* the word itself */
    IPV_NUMBERS, /* the object that it points into */
    IPV_LINKED,  /* that, and the objects which that one points into */
};

#ifndef __cplusplus
#include <mpi.h>

struct ipv_loop;

/* Nonzero while some array is versioned in place. Kernels are described only then. */
extern int mpipmem_ipv_active;

/* Before the loop, in this order. `comm` is NULL for the default, which `alone` chooses. */
struct ipv_loop *mpipmem_ipv_open(const char *place, int64_t code_hash, const MPI_Comm *comm,
                                  int64_t alone);
void mpipmem_ipv_array(struct ipv_loop *loop, const char *name, char *home, int64_t bytes,
                       int64_t flags);
void mpipmem_ipv_cell(struct ipv_loop *loop, char *address, int64_t bytes, int64_t flags);
void mpipmem_ipv_input(struct ipv_loop *loop, int64_t word, int64_t kind);
/* Restores the arrays and cells, if a commit of this same problem exists. */
void mpipmem_ipv_start(struct ipv_loop *loop);

/* At the end of each iteration. */
void mpipmem_ipv_commit(struct ipv_loop *loop);
/* On leaving the loop for the code after it: brings the arrays home and drops the state. */
void mpipmem_ipv_end(struct ipv_loop *loop);

/* Sets shifts[slot] for each access. */
void mpipmem_ipv_kernel(const struct ipv_access *accesses, int64_t count, int64_t *shifts);
/* The address that an MPI call must use for a buffer. */
char *mpipmem_ipv_message(char *buffer, int64_t count, const MPI_Datatype *type, int64_t use);
/* MPI_Irecv, and the brackets around each call that may complete one. */
int mpipmem_ipv_irecv(void *buffer, int count, MPI_Datatype type, int source, int tag,
                      MPI_Comm comm, MPI_Request *request);
void mpipmem_ipv_before_wait(int64_t count, const MPI_Request *requests);
void mpipmem_ipv_after_wait(void);
/* Brings home the array that `pointer` reaches, before `callee` gets it. */
void mpipmem_ipv_escape(const char *pointer, const char *callee);
/* Brings every array home, before the program exits from inside the loop. */
void mpipmem_ipv_abandon(void);

/* Tell the runtime where a global or local variable lies. */
void mpipmem_ipv_object(char *start, int64_t bytes, int64_t is_aggregate);
void mpipmem_ipv_forget(const char *start);
/* The pointer stored at `address`, or NULL if that cannot be read. */
char *mpipmem_ipv_peek(char *const *address);
#endif

#endif
