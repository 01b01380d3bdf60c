/*
 * Algorithm-directed consistency: memory that a program writes directly, of which it flushes only a
 * little, and three routines that use what they know of their data to find what survived a crash.
 *
 * Each call returns MPI_SUCCESS or an MPI error code, through the state's error handler.
 *
 * Each of the three routines keeps its data under its own key, and commits the state once if that
 * key is new. Called again after a crash, it goes on from what it can prove intact. Called for
 * another problem of the same sizes, it starts afresh. The manual is docs/algorithms.md.
 */
#ifndef MPIPMEM_ALGORITHMS_H
#define MPIPMEM_ALGORITHMS_H

#include <mpipmem/state.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * mpipmem_state_alloc_direct - allocate memory in the store itself
 *
 * Local. The memory is page-aligned, and zeroed if new. It has no versions and no copies, and
 * commits neither copy nor flush it. One commit must follow before it outlives the job.
 *
 * After a crash, each aligned 8-byte word holds what was last persisted there, or something written
 * since.
 *
 * Parameters:
 *   state    in   an open state
 *   key      in   the object's name
 *   bytes    in   its size
 *   dataptr  out  the address of the program's pointer: a T **, as in MPI_Alloc_mem
 *
 * Errors:
 *   MPI_ERR_ARG  the key has a shape
 *   others       as for mpipmem_state_add
 *
 * See also: mpipmem_state_persist, mpipmem_state_add
 */
int mpipmem_state_alloc_direct(mpipmem_state *state, const char *key, size_t bytes, void *dataptr);

/**
 * mpipmem_state_persist - make one range of direct memory durable
 *
 * Local. It flushes the range's cache lines, or its pages with pmem_flush=msync, and nothing else.
 *
 * Parameters:
 *   state    in  an open state
 *   address  in  in direct memory, or in the *oldptr of a pair that is about to be held
 *   bytes    in  the range's length
 *
 * Errors:
 *   MPI_ERR_ARG      the range is not inside one such object
 *   MPI_ERR_PENDING  a commit has begun and not ended
 *
 * See also: mpipmem_state_alloc_direct, mpipmem_state_hold_pair
 */
int mpipmem_state_persist(mpipmem_state *state, const void *address, size_t bytes);

/**
 * mpipmem_test_access - tell the simulated CPU cache of an access
 *
 * Local, and for tests. It does nothing unless MPIPMEM_TEST_CACHE and MPIPMEM_TEST_POWER_LOSS are
 * set.
 *
 * Parameters:
 *   address  in  what the program has just read or written, in any memory
 *   bytes    in  the range's length
 *
 * See also: mpipmem_state_persist
 */
int mpipmem_test_access(const void *address, size_t bytes);

/* The routines below are collective over the state's communicator. Each keeps its data in the state
 * under its own name as the key, and commits once if that key is new. Called again after a crash,
 * it goes on from what it can prove intact; called for another problem, it starts afresh. */

/* What a call found and did, in the routine's own steps. Pass NULL if it is of no interest. */
typedef struct {
    int64_t reached;       /* the steps that an earlier run is known to have finished */
    int64_t kept;          /* those that survived; the rest were done again */
    int64_t done;          /* the steps finished now, the kept ones included */
    int64_t is_complete;   /* 0 only if CG stopped short of its tolerance */
    double search_seconds; /* spent finding out what had survived */
} mpipmem_progress;

/* Collective: this rank's rows of y = A x, from this rank's rows of x. */
typedef void mpipmem_cg_multiply(void *context, const double *x, double *y);

/**
 * mpipmem_cg - solve A x = b by conjugate gradients, flushing only a counter
 *
 * Collective over the state's communicator. A is symmetric and positive definite, and there is no
 * preconditioner. The key is "cg", and a step is an iteration.
 *
 * Parameters:
 *   state           in     an open state
 *   multiply        in     computes y = A x
 *   context         in     passed on to `multiply`
 *   rows            in     this rank's number of rows
 *   b               in     its rows of b
 *   x               inout  its rows of the first guess, and then of the solution
 *   rtol            in     the solve stops at |r| <= rtol |b|
 *   max_iterations  in     or after so many iterations
 *   history         in     the iterations that stay in the store, at 32 bytes a row each: at least
 *                          2, and the same on all ranks
 *   progress        out    what the call found and did; may be NULL
 *
 * Errors:
 *   MPI_ERR_ARG   a NULL callback or vector, a wrong history, or a negative limit
 *   MPI_ERR_SIZE  the state holds a solve of other sizes, which is left alone
 *
 * See also: mpipmem_pcg_solve, mpipmem_state_open, mpipmem_state_drop
 */
int mpipmem_cg(mpipmem_state *state, mpipmem_cg_multiply *multiply, void *context, size_t rows,
               const double *b, double *x, double rtol, int64_t max_iterations, int history,
               mpipmem_progress *progress);

/* Sets C (m by n) to A (m by k) times B (k by n), all in row-major order with the given distances
 * between rows: cblas_dgemm with alpha 1 and beta 0. */
typedef void mpipmem_matmul_kernel(void *context, size_t m, size_t n, size_t k, const double *a,
                                   size_t lda, const double *b, size_t ldb, double *c, size_t ldc);

/**
 * mpipmem_matmul - multiply dense matrices, flushing only checksums
 *
 * Collective over the state's communicator, though each rank multiplies its own matrices. C = A B
 * is computed as a sum of products, which each take `width` columns of A. C and 256 rows of each
 * product stay in the store. The key is "matmul", and a step is a block of up to 64 rows of a
 * product or of the sum.
 *
 * Parameters:
 *   state     in   an open state
 *   kernel    in   computes one product; NULL for three plain loops
 *   context   in   passed on to `kernel`
 *   m         in   the rows of A and C
 *   n         in   the columns of B and C
 *   k         in   the columns of A, and the rows of B
 *   a         in   A, in row-major order
 *   b         in   B, likewise
 *   c         out  C, likewise
 *   width     in   the columns of A in each product
 *   progress  out  what the call found and did; may be NULL
 *
 * Errors:
 *   MPI_ERR_ARG   a NULL matrix, or a width of 0
 *   MPI_ERR_SIZE  the state holds a product of other sizes, which is left alone
 *
 * See also: mpipmem_state_open, mpipmem_state_drop
 */
int mpipmem_matmul(mpipmem_state *state, mpipmem_matmul_kernel *kernel, void *context, size_t m,
                   size_t n, size_t k, const double *a, const double *b, double *c, size_t width,
                   mpipmem_progress *progress);

/* Adds the samples from `first` on to the tallies. Sample i must depend only on `seed` and i, and
 * on data that is the same in every run. */
typedef void mpipmem_monte_carlo_sampler(void *context, uint64_t seed, int64_t first, int64_t count,
                                         void *tallies);

/**
 * mpipmem_monte_carlo - take samples, flushing only the tallies and an index
 *
 * Collective over the state's communicator, though each rank samples by itself. The seed, the
 * number of samples and the first contents of `tallies` tell one problem from another. The key is
 * "monte_carlo", and a step is a sample.
 *
 * Parameters:
 *   state     in     an open state
 *   sampler   in     adds a run of samples to the tallies
 *   context   in     passed on to `sampler`
 *   seed      in     passed on to `sampler`; give each rank its own
 *   samples   in     how many this rank takes
 *   period    in     the samples between flushes; 0 for 0.01% of them
 *   tallies   inout  their first values, and then the result
 *   bytes     in     their size, from 1 byte to 1 GiB
 *   progress  out    what the call found and did; may be NULL
 *
 * Errors:
 *   MPI_ERR_ARG   no sampler, no tallies, or a negative count or period
 *   MPI_ERR_SIZE  the state holds tallies of another size, which are left alone
 *
 * See also: mpipmem_state_open, mpipmem_state_drop
 */
int mpipmem_monte_carlo(mpipmem_state *state, mpipmem_monte_carlo_sampler *sampler, void *context,
                        uint64_t seed, int64_t samples, int64_t period, void *tallies, size_t bytes,
                        mpipmem_progress *progress);

#ifdef __cplusplus
}
#endif

#endif
