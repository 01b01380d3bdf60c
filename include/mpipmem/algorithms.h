/* Algorithm-directed consistency: memory that a program writes directly, of which it flushes only a
 * little, and three routines that use what they know of their data to find what survived a crash.
 *
 * Errors go through the state's error handler, as for the calls in state.h. */
#ifndef MPIPMEM_ALGORITHMS_H
#define MPIPMEM_ALGORITHMS_H

#include <mpipmem/state.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Local. Memory in the store itself, page-aligned and zeroed if new. `dataptr` is a T **. It has no
 * versions and no copies, and commits neither copy nor flush it; one commit must follow before it
 * outlives the job. After a crash each 8-byte word holds what was last persisted, or something
 * written since. */
int mpipmem_state_alloc_direct(mpipmem_state *state, const char *key, size_t bytes, void *dataptr);

/* Local. Makes this range durable, and flushes no other cache line. It lies in direct memory, or in
 * the *oldptr of a pair that is about to be held. */
int mpipmem_state_persist(mpipmem_state *state, const void *address, size_t bytes);

/* Tells the tests' simulated cache that the program has just read or written this range, of any
 * memory. It does nothing unless MPIPMEM_TEST_CACHE and MPIPMEM_TEST_POWER_LOSS are set. */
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

/* Solves A x = b by conjugate gradients, until |r| <= rtol |b|. A is symmetric and positive
 * definite; `x` holds the first guess. The last `history` iterations (at least 2) stay in the
 * store, at 32 bytes a row each, and only the iteration counter is flushed. Steps are iterations.
 */
int mpipmem_cg(mpipmem_state *state, mpipmem_cg_multiply *multiply, void *context, size_t rows,
               const double *b, double *x, double rtol, int64_t max_iterations, int history,
               mpipmem_progress *progress);

/* Sets C (m by n) to A (m by k) times B (k by n), all in row-major order with the given distances
 * between rows: cblas_dgemm with alpha 1 and beta 0. */
typedef void mpipmem_matmul_kernel(void *context, size_t m, size_t n, size_t k, const double *a,
                                   size_t lda, const double *b, size_t ldb, double *c, size_t ldc);

/* Sets C (m by n) to A (m by k) times B (k by n), dense and in row-major order, on each rank by
 * itself. It is the sum of products that each take `width` columns of A; C and 256 rows of each
 * stay in the store, and only their checksums are flushed. `kernel` may be NULL for a plain one.
 * Steps are blocks of up to 64 rows of a product or of the sum. */
int mpipmem_matmul(mpipmem_state *state, mpipmem_matmul_kernel *kernel, void *context, size_t m,
                   size_t n, size_t k, const double *a, const double *b, double *c, size_t width,
                   mpipmem_progress *progress);

/* Adds the samples from `first` on to the tallies. Sample i must depend only on `seed` and i, and
 * on data that is the same in every run. */
typedef void mpipmem_monte_carlo_sampler(void *context, uint64_t seed, int64_t first, int64_t count,
                                         void *tallies);

/* Takes `samples` samples on each rank by itself, and flushes the tallies and an index after every
 * `period` of them (0: after each 0.01%). The seed, the number of samples and the first contents of
 * `tallies` tell one problem from another. Steps are samples. */
int mpipmem_monte_carlo(mpipmem_state *state, mpipmem_monte_carlo_sampler *sampler, void *context,
                        uint64_t seed, int64_t samples, int64_t period, void *tallies, size_t bytes,
                        mpipmem_progress *progress);

#ifdef __cplusplus
}
#endif

#endif
