/* The systems that the solver's suites time, as one rank's rows. */
#ifndef BENCH_SOLVER_PROBLEM_H
#define BENCH_SOLVER_PROBLEM_H

#include <stdint.h>

struct problem {
    int64_t n, first, rows;
    int64_t *start, *columns;
    double *values, *b;
};

/* The 7-point matrix on side x side x layers cells, with b = A 1. */
struct problem problem_poisson(int64_t side, int64_t layers, int part, int parts);

/* The shifted Laplacian of a random graph. Rows have 2 to about 60 entries, 13 on average, of which
 * nineteen in twenty lie within 20,000 columns of the diagonal and the rest anywhere. */
struct problem problem_irregular(int64_t n, int part, int parts);

void problem_free(struct problem *problem);

/* Collective over MPI_COMM_WORLD: the seconds per iteration of PETSc's Jacobi CG. Only where
 * HAVE_PETSC is defined. */
double problem_time_petsc(const struct problem *problem, int iterations);

/* Likewise: samples whole solves by PETSc's `cg` and by the plug-in, with one PC of that type. */
struct bench;
void problem_compare_esrcg(const struct bench *bench, const struct problem *problem,
                           const char *preconditioner);

#endif
