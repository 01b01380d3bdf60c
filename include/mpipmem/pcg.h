/*
 * A preconditioned conjugate gradient solver for A x = b that rebuilds its state after a failure.
 *
 * A is sparse, symmetric, positive definite, and divided among the ranks by rows. One block of rows
 * is a part. Compute ranks hold the parts; spares and PRD ranks hold none at first.
 *
 * Each call returns MPI_SUCCESS or an MPI error code, after calling the error handler that the
 * communicator had when the handle was created. A NULL handle or result is MPI_ERR_ARG. The calls
 * that describe the problem leave faults in its data for mpipmem_pcg_solve to report, on all ranks.
 * The manual is docs/solver.md.
 */
#ifndef MPIPMEM_PCG_H
#define MPIPMEM_PCG_H

#include <mpi.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mpipmem_pcg mpipmem_pcg;

/**
 * mpipmem_pcg_create - make a solver
 *
 * Collective over `comm`. One handle may solve any number of times.
 *
 * Parameters:
 *   comm  in   the ranks, in this order: compute ranks, spares, PRD ranks
 *   info  in   the options of mpipmem-pcg without their leading dashes, such as "protect" and
 *              "max-iter", and pmem_* hints; or MPI_INFO_NULL
 *   pcg   out  the handle; NULL after an error
 *
 * Errors:
 *   MPI_ERR_COMM        `comm` is null, or an intercommunicator
 *   MPI_ERR_INFO_VALUE  an option is wrong, differs between ranks, or needs more ranks or stores
 *   MPI_ERR_OTHER       ranks of this job have died
 *
 * See also: mpipmem_pcg_set_rows, mpipmem_pcg_solve, mpipmem_pcg_free
 */
int mpipmem_pcg_create(MPI_Comm comm, MPI_Info info, mpipmem_pcg **pcg);

/**
 * mpipmem_pcg_free - free a solver
 *
 * Collective. The last solution goes with it.
 *
 * Parameters:
 *   pcg  inout  the handle; set to NULL
 *
 * See also: mpipmem_pcg_create
 */
int mpipmem_pcg_free(mpipmem_pcg **pcg);

/**
 * mpipmem_pcg_part - ask which block of rows this rank holds
 *
 * Local. A spare may get a part during the solve.
 *
 * Parameters:
 *   pcg    in   the solver
 *   part   out  this rank's part, from 0; or -1 on a spare or a PRD rank
 *   parts  out  the number of parts
 *
 * See also: mpipmem_pcg_set_rows, mpipmem_pcg_set_loader
 */
int mpipmem_pcg_part(const mpipmem_pcg *pcg, int *part, int *parts);

/**
 * mpipmem_pcg_set_rows - give this rank's rows of A, b and the first guess
 *
 * Local, once on each rank that holds a part. The rows are in CSR form, with both triangles. The
 * parts follow each other in the order of their numbers. Everything is copied.
 *
 * Parameters:
 *   pcg        in  the solver
 *   first_row  in  the global index of the first row, from 0
 *   rows       in  the number of rows
 *   row_start  in  rows + 1 offsets into `columns` and `values`, from 0
 *   columns    in  each entry's global column, from 0
 *   values     in  each entry's value
 *   b          in  these rows of b; NULL if mpipmem_pcg_set_rhs follows
 *   x0         in  these rows of the first guess; NULL for zero
 *
 * Errors:
 *   MPI_ERR_ARG  this rank has no part, or has its rows already
 *
 * See also: mpipmem_pcg_part, mpipmem_pcg_set_values, mpipmem_pcg_set_operator,
 *   mpipmem_pcg_set_loader
 */
int mpipmem_pcg_set_rows(mpipmem_pcg *pcg, int64_t first_row, int64_t rows,
                         const int64_t *row_start, const int64_t *columns, const double *values,
                         const double *b, const double *x0);

/**
 * mpipmem_pcg_set_rhs - give another right-hand side and first guess
 *
 * Local, before any solve. Both are copied, so the last solution may be passed. On a rank without a
 * part it does nothing.
 *
 * Parameters:
 *   pcg  in  the solver
 *   b    in  this rank's rows of b
 *   x0   in  this rank's rows of the first guess; NULL for zero
 *
 * Errors:
 *   MPI_ERR_ARG  this rank has neither its rows nor an operator yet
 *
 * See also: mpipmem_pcg_set_values, mpipmem_pcg_solve
 */
int mpipmem_pcg_set_rhs(mpipmem_pcg *pcg, const double *b, const double *x0);

/**
 * mpipmem_pcg_set_values - give A other values, in the same pattern
 *
 * Local, before any solve. The values are copied. On a rank without a part it does nothing.
 *
 * Parameters:
 *   pcg     in  the solver
 *   values  in  one for each entry that mpipmem_pcg_set_rows was given, in the same order
 *
 * Errors:
 *   MPI_ERR_ARG  this rank has no pattern from mpipmem_pcg_set_rows
 *
 * See also: mpipmem_pcg_set_rows, mpipmem_pcg_set_rhs
 */
int mpipmem_pcg_set_values(mpipmem_pcg *pcg, const double *values);

/**
 * mpipmem_pcg_apply - the program's own operator or preconditioner
 *
 * Collective over the compute ranks, which may communicate within it. It computes out = A in, or
 * out = M^-1 in. The map must be linear, symmetric and positive definite, and the same throughout a
 * solve.
 *
 * It returns MPI_SUCCESS, or an error class that fails the solve on all ranks. It may be called a
 * few more times before the solve ends.
 *
 * Parameters:
 *   comm     in   the compute ranks, numbered as their parts
 *   in       in   this rank's rows of the vector. The address changes from call to call
 *   out      out  this rank's rows of the result, which do not overlap `in`
 *   context  in   what the program gave with the callback
 *
 * See also: mpipmem_pcg_set_operator, mpipmem_pcg_set_preconditioner
 */
typedef int mpipmem_pcg_apply(MPI_Comm comm, const double *in, double *out, void *context);

/**
 * mpipmem_pcg_set_operator - give A as a callback
 *
 * Local, on all compute ranks, in place of mpipmem_pcg_set_rows. Give b afterwards, by
 * mpipmem_pcg_set_rhs. There is no preconditioner unless one is set. With a callback, spares stay
 * idle: a death ends the job, and the next run resumes.
 *
 * Parameters:
 *   pcg        in  the solver
 *   first_row  in  the global index of this rank's first row, from 0
 *   rows       in  its number of rows
 *   apply      in  computes out = A in
 *   context    in  passed on to `apply`
 *
 * See also: mpipmem_pcg_apply, mpipmem_pcg_set_preconditioner, mpipmem_pcg_set_rhs
 */
int mpipmem_pcg_set_operator(mpipmem_pcg *pcg, int64_t first_row, int64_t rows,
                             mpipmem_pcg_apply *apply, void *context);

/**
 * mpipmem_pcg_set_preconditioner - give the preconditioner as a callback
 *
 * Local, on all compute ranks. It takes the place of the option "precond". With a callback, spares
 * stay idle: a death ends the job, and the next run resumes.
 *
 * Parameters:
 *   pcg      in  the solver
 *   apply    in  computes out = M^-1 in; NULL goes back to the option
 *   context  in  passed on to `apply`
 *
 * See also: mpipmem_pcg_apply, mpipmem_pcg_set_operator
 */
int mpipmem_pcg_set_preconditioner(mpipmem_pcg *pcg, mpipmem_pcg_apply *apply, void *context);

/*
 * Called during the solve on a rank that holds a part and has no rows for it, such as a spare that
 * replaces a dead rank. It calls mpipmem_pcg_set_rows, with the data of the solve under way, and
 * must not communicate. It returns MPI_SUCCESS, or an error class that fails the solve.
 */
typedef int mpipmem_pcg_loader(mpipmem_pcg *pcg, int part, int parts, void *context);

/**
 * mpipmem_pcg_set_loader - have the rows loaded on whichever rank needs them
 *
 * Local. A spare that replaces a dead rank has no rows, so a solve with spares needs a loader.
 *
 * Parameters:
 *   pcg      in  the solver
 *   loader   in  called during the solve, on each rank that holds a part and has no rows for it
 *   context  in  passed on to `loader`
 *
 * See also: mpipmem_pcg_set_rows, mpipmem_pcg_use_file
 */
int mpipmem_pcg_set_loader(mpipmem_pcg *pcg, mpipmem_pcg_loader *loader, void *context);

/**
 * mpipmem_pcg_use_file, mpipmem_pcg_use_poisson - use a ready-made loader
 *
 * Local, on all ranks. The solve then reads A from a Matrix Market file, or makes the 7-point
 * Poisson matrix. Input that it refuses is MPI_ERR_ARG from mpipmem_pcg_solve.
 *
 * Parameters:
 *   pcg     in  the solver
 *   matrix  in  the path of A, which may be gzipped
 *   side    in  the Poisson grid has side x side x side cells
 *   rhs     in  the path of b, as a Matrix Market file; NULL for b = A 1
 *
 * Errors:
 *   MPI_ERR_ARG  `matrix` is NULL, or `side` is below 1
 *
 * See also: mpipmem_pcg_set_loader, mpipmem_pcg_set_output
 */
int mpipmem_pcg_use_file(mpipmem_pcg *pcg, const char *matrix, const char *rhs);
int mpipmem_pcg_use_poisson(mpipmem_pcg *pcg, int64_t side, const char *rhs);

/* Called on the holder of part 0 after each iteration, with |r| / |b|. It must not communicate. */
typedef void mpipmem_pcg_monitor(int64_t iteration, double residual, void *context);

/**
 * mpipmem_pcg_set_monitor - watch the residual
 *
 * Local. Call it on every rank that may come to hold part 0.
 *
 * Parameters:
 *   pcg      in  the solver
 *   monitor  in  called on the holder of part 0, after each iteration
 *   context  in  passed on to `monitor`
 *
 * See also: mpipmem_pcg_solve, mpipmem_pcg_get
 */
int mpipmem_pcg_set_monitor(mpipmem_pcg *pcg, mpipmem_pcg_monitor *monitor, void *context);

/**
 * mpipmem_pcg_set_output - have the solve write x to a file
 *
 * Local, on all ranks or on none. The solve writes its last x as a Matrix Market array, while
 * failures are still survived and before it drops its state.
 *
 * Parameters:
 *   pcg   in  the solver
 *   path  in  the file to write
 *
 * Errors:
 *   MPI_ERR_ARG  the path is empty
 *
 * See also: mpipmem_pcg_solution, mpipmem_pcg_use_file
 */
int mpipmem_pcg_set_output(mpipmem_pcg *pcg, const char *path);

/**
 * mpipmem_pcg_solve - solve A x = b, or resume a solve that was killed
 *
 * Collective, any number of times. It resumes if the stores hold a state of this very problem. Not
 * converging is no error: ask mpipmem_pcg_outcome.
 *
 * Parameters:
 *   pcg  in  the solver, with its problem given
 *
 * Errors:
 *   MPI_ERR_ARG    a fault in the rows, in b or in an input file; or ranks died in an earlier solve
 *   MPI_ERR_IO     too much of an earlier run's state is lost or damaged. pmem_version=none starts
 *                  afresh
 *   MPI_ERR_OTHER  more ranks failed than the protection or the spares cover
 *   others         the class that a callback or the loader returned
 *
 * See also: mpipmem_pcg_outcome, mpipmem_pcg_solution, mpipmem_pcg_get
 */
int mpipmem_pcg_solve(mpipmem_pcg *pcg);

/**
 * mpipmem_pcg_outcome - ask why the last solve stopped
 *
 * Local.
 *
 * Parameters:
 *   pcg        in   the solver
 *   converged  out  1 if |b - A x| <= rtol |b|, and otherwise 0
 *   reason     out  "converged", "max-iter", "indefinite" (A is), "indefinite-preconditioner",
 *                   "stagnated" (rounding keeps the residual above rtol) or "overflow"
 *
 * Errors:
 *   MPI_ERR_ARG  no solve has ended
 *
 * See also: mpipmem_pcg_solution, mpipmem_pcg_get
 */
int mpipmem_pcg_outcome(const mpipmem_pcg *pcg, int *converged, const char **reason);

/**
 * mpipmem_pcg_solution - get this rank's rows of x
 *
 * Local. The memory is the solver's, and holds until the next solve begins or the handle is freed.
 *
 * Parameters:
 *   pcg        in   the solver
 *   first_row  out  the global index of this rank's first row
 *   rows       out  its number of rows; 0 on a rank without a part
 *   x          out  their values
 *
 * Errors:
 *   MPI_ERR_ARG  no solve has ended
 *
 * See also: mpipmem_pcg_outcome, mpipmem_pcg_set_output
 */
int mpipmem_pcg_solution(const mpipmem_pcg *pcg, int64_t *first_row, int64_t *rows,
                         const double **x);

/**
 * mpipmem_pcg_get - get a figure of the last solve
 *
 * Local. The figures are the same on all ranks. If "dead_ranks" is not 0, make no more collective
 * calls except mpipmem_pcg_free and MPI_Finalize.
 *
 * Parameters:
 *   pcg     in   the solver
 *   figure  in   one of the names below
 *   value   out  its value
 *
 * Figures:
 *   iterations             the number of the last one
 *   residual               |b - A x| / |b|, recomputed from x
 *   seconds_per_iteration  the loop alone, with persistence and without recoveries
 *   resumed_at             the iteration that an earlier run left, or -1
 *   recoveries             how many there were
 *   ram_bytes              the memory that protection took, on all ranks together
 *   persistent_bytes       likewise, in the stores
 *   dead_ranks             how many ranks have died
 *   first_rank             the lowest rank that is alive
 *
 * Errors:
 *   MPI_ERR_ARG  there is no such figure
 *
 * See also: mpipmem_pcg_outcome, mpipmem_pcg_recovery_get
 */
int mpipmem_pcg_get(const mpipmem_pcg *pcg, const char *figure, double *value);

/**
 * mpipmem_pcg_recovery_parts - ask which parts a recovery rebuilt
 *
 * Local.
 *
 * Parameters:
 *   pcg    in   the solver
 *   index  in   a recovery of the last solve, from 0
 *   count  out  the number of parts
 *   parts  out  their numbers, in ascending order, in the solver's memory
 *
 * Errors:
 *   MPI_ERR_ARG  there is no such recovery
 *
 * See also: mpipmem_pcg_recovery_get, mpipmem_pcg_get
 */
int mpipmem_pcg_recovery_parts(const mpipmem_pcg *pcg, int index, int *count, const int **parts);

/**
 * mpipmem_pcg_recovery_get - get a figure of one recovery
 *
 * Local.
 *
 * Parameters:
 *   pcg     in   the solver
 *   index   in   a recovery of the last solve, from 0
 *   figure  in   one of the names below
 *   value   out  its value
 *
 * Figures:
 *   iteration   the one in which the failure came
 *   resumed_at  the iteration whose state was rebuilt
 *   seconds     from noticing the failure to going on
 *   deviation   after a simulated failure, the largest relative difference of x, r, z or p from the
 *               lost one; otherwise -1
 *
 * Errors:
 *   MPI_ERR_ARG  there is no such recovery, or no such figure
 *
 * See also: mpipmem_pcg_recovery_parts, mpipmem_pcg_get
 */
int mpipmem_pcg_recovery_get(const mpipmem_pcg *pcg, int index, const char *figure, double *value);

#ifdef __cplusplus
}
#endif

#endif
