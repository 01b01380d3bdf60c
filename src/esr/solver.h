/* The handle. Each layer below has its own share of it, and sees no other. */
#ifndef ESR_SOLVER_H
#define ESR_SOLVER_H

#include "esr/inject.h"
#include "esr/report.h"
#include <mpipmem/pcg.h>

/* A test that takes the place of rtol and of the check of b - A x, for a library with rules of its
 * own. It is called on all compute ranks with each state, and returns whether the solve is over.
 * A and P may then be negative definite too. */
typedef bool esr_stopping_test(struct esr_cg *cg, int64_t iteration, void *context);

struct mpipmem_pcg {
    MPI_Comm errors; /* of this rank alone, with the user's error handler */
    struct esr_options options;
    struct {
        mpipmem_pcg_loader *loader;
        mpipmem_pcg_monitor *monitor;
        esr_stopping_test *test;
        void *loader_context, *monitor_context, *test_context;
        bool chose_precond;          /* among the built-in ones */
        char *matrix, *rhs, *output; /* paths, or NULL */
        int64_t side;
    } user;

    struct esr_comm comm;
    struct esr_system system;
    struct esr_cg cg;
    struct esr_protection protection;
    struct esr_injector injector;
    struct esr_report report;

    double curvature; /* the sign that p . A p must have, or 0 if either will do */
    double closest;   /* the least |b - A x|^2 that was checked since the last recovery */
};

typedef struct mpipmem_pcg esr_solver;

/* ---- solve.c ---- */

int esr_solve(esr_solver *solver);

/* ---- setup.c ---- */

/* Collective: loads and checks the problem, and makes the compute ranks ready for it. */
int esr_set_up(esr_solver *solver);

/* Local: the same for a rank that has come to hold a part in mid-solve, with its protection. */
int esr_take_part(esr_solver *solver);

/* ---- iterate.c ---- */

/* On the compute ranks: iterates until report.reason is set, or some rank has a deferred error. */
int esr_iterate(esr_solver *solver);

/* ---- load.c ---- */

/* Loads a part of the problem of mpipmem_pcg_use_file or _use_poisson: alone with MPI_COMM_NULL,
 * or together with all parts. */
int esr_load(esr_solver *solver, MPI_Comm comm);

#endif
