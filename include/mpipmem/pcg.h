/*
 * A preconditioned conjugate gradient solver for A x = b that rebuilds its state after a failure.
 * A is sparse, symmetric, positive definite, and divided among the ranks by rows. docs/solver.md
 * is the manual. Functions return MPI error codes through the communicator's error handler.
 */
#ifndef MPIPMEM_PCG_H
#define MPIPMEM_PCG_H

#include <mpi.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mpipmem_pcg mpipmem_pcg;

/*
 * Collective. The keys of `info` are the options of mpipmem-pcg without their leading dashes
 * ("protect", "max-iter", ...), and the pmem_* hints. The ranks of `comm` are ordered: compute
 * ranks, spares, PRD ranks.
 */
int mpipmem_pcg_create(MPI_Comm comm, MPI_Info info, mpipmem_pcg **pcg);

/* Collective. Sets *pcg to NULL. */
int mpipmem_pcg_free(mpipmem_pcg **pcg);

/* Which of the system's `parts` this rank holds now, or -1. A spare may get one during the solve.
 */
int mpipmem_pcg_part(const mpipmem_pcg *pcg, int *part, int *parts);

/*
 * Gives this rank's part: `rows` rows from `first_row`, in CSR form, with global columns and both
 * triangles. Indices start at 0, and the parts follow each other in the order of their numbers.
 * Everything is copied. `x0` may be NULL for zero, and `b` if mpipmem_pcg_set_rhs follows. A fault
 * in the data of this call or of the next three is reported on all ranks, by mpipmem_pcg_solve.
 */
int mpipmem_pcg_set_rows(mpipmem_pcg *pcg, int64_t first_row, int64_t rows,
                         const int64_t *row_start, const int64_t *columns, const double *values,
                         const double *b, const double *x0);

/*
 * Local, before any solve on the handle: this rank's rows of another b and x0, or other values in
 * the pattern that mpipmem_pcg_set_rows was given. Everything is copied, so the last solution may
 * be passed. `x0` may be NULL for zero. On a rank without a part, these and the next do nothing.
 */
int mpipmem_pcg_set_rhs(mpipmem_pcg *pcg, const double *b, const double *x0);
int mpipmem_pcg_set_values(mpipmem_pcg *pcg, const double *values);

/*
 * out = A in, or out = M^-1 in, on this rank's rows. It is called on all compute ranks together,
 * which may communicate over `comm`, in which they are numbered as their parts. The map must be
 * linear, symmetric and positive definite, and the same throughout a solve. `in` and `out` do not
 * overlap, and change from call to call. It returns MPI_SUCCESS, or an error class that fails the
 * solve on all ranks; it may be called a few more times before that.
 */
typedef int mpipmem_pcg_apply(MPI_Comm comm, const double *in, double *out, void *context);

/*
 * Local, on all compute ranks: A is a callback, in place of mpipmem_pcg_set_rows. b comes from
 * mpipmem_pcg_set_rhs, after this call. There is no preconditioner unless one is set. With either
 * callback, spares stay idle, and a death ends the job.
 */
int mpipmem_pcg_set_operator(mpipmem_pcg *pcg, int64_t first_row, int64_t rows,
                             mpipmem_pcg_apply *apply, void *context);

/* Local, on all compute ranks: M^-1 is a callback, in place of the option "precond". NULL undoes
 * it. */
int mpipmem_pcg_set_preconditioner(mpipmem_pcg *pcg, mpipmem_pcg_apply *apply, void *context);

/*
 * Called during the solve on a rank that holds a part and has no rows for it, such as a spare that
 * replaces a dead rank. It calls mpipmem_pcg_set_rows, with the data of the solve under way, and
 * must not communicate. It returns MPI_SUCCESS, or an error class that fails the solve.
 */
typedef int mpipmem_pcg_loader(mpipmem_pcg *pcg, int part, int parts, void *context);
int mpipmem_pcg_set_loader(mpipmem_pcg *pcg, mpipmem_pcg_loader *loader, void *context);

/*
 * Two ready-made loaders: a Matrix Market file, and the 7-point Poisson matrix on side^3 cells.
 * `rhs` is a Matrix Market file too, or NULL for b = A 1. Input that is refused is MPI_ERR_ARG.
 */
int mpipmem_pcg_use_file(mpipmem_pcg *pcg, const char *matrix, const char *rhs);
int mpipmem_pcg_use_poisson(mpipmem_pcg *pcg, int64_t side, const char *rhs);

/* Called on the holder of part 0 after each iteration, with |r| / |b|. It must not communicate. */
typedef void mpipmem_pcg_monitor(int64_t iteration, double residual, void *context);
int mpipmem_pcg_set_monitor(mpipmem_pcg *pcg, mpipmem_pcg_monitor *monitor, void *context);

/*
 * Has the solve write its last x as a Matrix Market array, while failures are still survived and
 * before the state is dropped. Call it on all ranks or on none.
 */
int mpipmem_pcg_set_output(mpipmem_pcg *pcg, const char *path);

/*
 * Collective, any number of times. Resumes if the stores hold a state of this very problem. Not
 * converging is no error: see mpipmem_pcg_outcome.
 */
int mpipmem_pcg_solve(mpipmem_pcg *pcg);

/*
 * Why the solve stopped: "converged", "max-iter", "indefinite" (A is), "indefinite-preconditioner",
 * "stagnated" (rounding keeps the residual above rtol) or "overflow".
 */
int mpipmem_pcg_outcome(const mpipmem_pcg *pcg, int *converged, const char **reason);

/* This rank's rows of the last x, until the next solve begins or the handle is freed. A rank
 * without a part has 0 rows. */
int mpipmem_pcg_solution(const mpipmem_pcg *pcg, int64_t *first_row, int64_t *rows,
                         const double **x);

/*
 * A figure of the last solve, the same on all ranks: "iterations", "residual",
 * "seconds_per_iteration", "resumed_at" (or -1), "recoveries", "ram_bytes" and "persistent_bytes"
 * (what protection took on all ranks together), "dead_ranks", and "first_rank" (the lowest that is
 * alive). If ranks are dead, make no more collective calls but mpipmem_pcg_free and MPI_Finalize.
 */
int mpipmem_pcg_get(const mpipmem_pcg *pcg, const char *figure, double *value);

/* The parts that recovery `index` rebuilt, in ascending order. */
int mpipmem_pcg_recovery_parts(const mpipmem_pcg *pcg, int index, int *count, const int **parts);

/*
 * A figure of recovery `index`: "iteration" (in which the failure came), "resumed_at" (the state
 * that was rebuilt), "seconds", and "deviation" (after a simulated failure, the largest relative
 * difference of x, r, z or p from the lost one; otherwise -1).
 */
int mpipmem_pcg_recovery_get(const mpipmem_pcg *pcg, int index, const char *figure, double *value);

#ifdef __cplusplus
}
#endif

#endif
