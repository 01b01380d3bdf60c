/* The handle. Each layer below has its own share of it, and sees no other. */
#ifndef ESR_SOLVER_H
#define ESR_SOLVER_H

#include "esr/inject.h"
#include "esr/report.h"
#include <mpipmem/pcg.h>

struct mpipmem_pcg {
    MPI_Comm errors; /* of this rank alone, with the user's error handler */
    struct esr_options options;
    struct {
        mpipmem_pcg_loader *loader;
        mpipmem_pcg_monitor *monitor;
        void *loader_context, *monitor_context;
        char *matrix, *rhs, *output; /* paths, or NULL */
        int64_t side;
    } user;

    struct esr_comm comm;
    struct esr_system system;
    struct esr_cg cg;
    struct esr_protection protection;
    struct esr_injector injector;
    struct esr_report report;

    bool solved;    /* mpipmem_pcg_solve was called */
    double closest; /* the least |b - A x|^2 that was checked since the last recovery */
};

typedef struct mpipmem_pcg esr_solver;

/* ---- solve.c ---- */

int esr_solve(esr_solver *solver);

/* ---- setup.c ---- */

/* Collective: loads and checks the problem, and opens what protects it. */
int esr_set_up(esr_solver *solver);

/* Makes this rank ready to compute the part that it holds. Local. */
int esr_take_part(esr_solver *solver);

/* ---- iterate.c ---- */

/* On the compute ranks: iterates until report.reason is set, or some rank has a deferred error. */
int esr_iterate(esr_solver *solver);

/* ---- load.c ---- */

/* Loads a part of the problem of mpipmem_pcg_use_file or _use_poisson. */
int esr_load(esr_solver *solver);

#endif
