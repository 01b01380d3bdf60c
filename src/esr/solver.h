/* One solve, as one rank sees it. solve.c tells the story; the other files are its chapters. */
#ifndef ESR_SOLVER_H
#define ESR_SOLVER_H

#include "esr/linalg/cg.h"
#include "esr/options.h"
#include "esr/protect/ring.h"
#include <mpipmem/pcg.h>

enum esr_reason {
    ESR_UNDECIDED,
    ESR_CONVERGED,
    ESR_MAX_ITER,
    ESR_INDEFINITE,
    ESR_STAGNATED,
    ESR_OVERFLOW
};

struct esr_recovery {
    int64_t iteration, resumed_at;
    double seconds, deviation;
    int count;
    int *parts;
};

struct esr_report {
    int64_t reason; /* enum esr_reason */
    int64_t iterations;
    double residual;
    int64_t resumed_at; /* or ESR_NO_STATE */
    double seconds_per_iteration, ram_bytes, persistent_bytes;
    int recoveries;
    struct esr_recovery *recovery;
};

struct esr_copies_ops;

struct mpipmem_pcg {
    MPI_Comm errors; /* of this rank alone, with the user's error handler */
    struct esr_options options;
    struct core_hints hints;
    struct esr_team team;
    int *world_rank; /* by rank */
    struct {
        mpipmem_pcg_loader *loader;
        mpipmem_pcg_monitor *monitor;
        void *loader_context, *monitor_context;
        char *matrix, *rhs, *output; /* paths, or NULL */
        int64_t side;
    } user;

    /* The whole problem. */
    struct esr_summary *parts;
    struct esr_summary total;
    char name[ESR_NAME_MAX + 20]; /* of its state: the user's name and the problem's digest */

    /* This rank's part of it. */
    bool loaded; /* it has the rows */
    bool ready;  /* and all that it needs to compute them */
    struct esr_system system;
    struct esr_halo halo;
    struct esr_cg cg;
    struct esr_history history;
    bool bereft; /* it has lost the part's state, or never had it, since the last recovery */

    const struct esr_copies_ops *copies_ops; /* NULL if p is not copied to other ranks */
    void *copies;

    bool solved, started; /* mpipmem_pcg_solve was called; the first state was set up */
    int64_t iteration;    /* how many are done */
    int64_t reached;      /* the latest that was ever begun */
    double closest;       /* the least |b - A x|^2 that was checked since the last recovery */
    int trouble;          /* an error on this rank, until all hear of it */
    char trouble_message[CORE_MESSAGE_MAX];
    bool halted; /* some rank has trouble */
    int64_t timed_iterations, loop_time;
    int64_t failed_at; /* when this rank noticed the failure that it is recovering from, or 0 */
    double *lost;      /* what a simulated failure destroyed: x, r, z and p */
    struct esr_report report;
};

typedef struct mpipmem_pcg esr_solver;

/* Rounding can make the method take many times n iterations. */
static inline int64_t esr_default_max_iter(const esr_solver *solver)
{
    return 10 * solver->total.rows + 1000000;
}

/* ---- solve.c ---- */

int esr_solve(esr_solver *solver);

/* Keeps the first error, for the next point at which the ranks agree. */
void esr_trouble(esr_solver *solver, int error);

/* Over all living ranks: the first trouble that any has. */
int esr_agree_on_trouble(esr_solver *solver);

/* What a new run of a failed solve will do. */
const char *esr_prospect(const esr_solver *solver);

/* ---- setup.c ---- */

/* Collective: loads and checks the problem, and opens what protects it. */
int esr_set_up(esr_solver *solver);

/* Makes this rank ready to compute the part that it holds, if it is not yet. Local. */
int esr_take_part(esr_solver *solver);

/* The hints for this rank's state: one version, in the store of `rank`. */
int esr_hints_of(const esr_solver *solver, int rank, struct core_hints *hints);

/* ---- iterate.c ---- */

/* On the compute ranks: iterates until report.reason is set, or some rank has trouble. */
int esr_iterate(esr_solver *solver);

/* On the compute ranks: q = A p and `*pq` = this part's share of p . q, with p copied to wherever
 * it is protected. */
int esr_protected_product(esr_solver *solver, struct esr_mark mark, const double *p, double *pq);

/* ---- recover.c ---- */

/* Over all living ranks: brings the compute ranks to the newest state that can be had, or to the
 * first. That starts a solve, resumes one, and mends one. */
int esr_recover(esr_solver *solver);

/* Local: commits this rank's notes, once `change` has been applied to each. */
int esr_change_notes(esr_solver *solver, void (*change)(struct esr_note *, int64_t), int64_t value);

/* ---- rebuild.c ---- */

/* Zeroed memory for one recovery. */
struct esr_scratch {
    double *previous; /* the p before the state's */
    double *r, *p;    /* for the solve among the lost parts */
    int *ranks;       /* by part */
};

/* On the compute ranks: makes state 0, from x0. */
int esr_build_first(esr_solver *solver);

/* On the compute ranks: makes r, rr and rz from p, the previous p and beta, and then x on the parts
 * that are `missing` it. */
int esr_rebuild(esr_solver *solver, double beta, const bool *missing,
                const struct esr_scratch *scratch);

/* ---- load.c ---- */

/* The loader of mpipmem_pcg_use_file and _use_poisson. It keeps what goes wrong as trouble. */
mpipmem_pcg_loader esr_load;

/* ---- output.c ---- */

/* On the leader: refuses an output that it will not be able to write. */
int esr_check_output(const char *path);

/* On the compute ranks: writes x. What goes wrong with the file is kept as trouble. */
int esr_write_output(esr_solver *solver);

/* ---- faults.c ---- */

/* On the compute ranks: brings about the failures that were asked for in iteration `reached`.
 * `error` is the outcome of the iteration so far; the result is ESR_LOST if there was a failure. */
int esr_strike(esr_solver *solver, int error);

/* Sends this rank SIGKILL. */
void esr_die(const esr_solver *solver, int64_t iteration);

/* Over all living ranks: compares the state with what a simulated failure destroyed. Gives -1 if
 * there was none, or an earlier state was rebuilt. */
int esr_measure_deviation(esr_solver *solver, double *deviation);

/* ---- orders.c ---- */

/* Spares and PRD ranks do not iterate. They obey the leader, who holds part 0. */
enum esr_order_kind {
    ESR_ORDER_KEEP,    /* to PRD ranks: p(iteration) is on its way */
    ESR_ORDER_DIE,     /* for the option `kill` */
    ESR_ORDER_RECOVER, /* after a simulated failure */
    ESR_ORDER_JOIN     /* the next step is one of all ranks */
};

struct esr_order {
    int64_t kind;
    struct esr_mark mark;
};

/* On the compute ranks: has the leader tell `rank`, or with -1 all that hold no part. */
int esr_order(esr_solver *solver, int rank, enum esr_order_kind kind);

/* Carries out orders until it is told to join, or to recover: then it returns ESR_LOST. */
int esr_obey(esr_solver *solver);

#endif
