/* Loops for the "ipv" suite. mpipmem-ipv compiles them, and their twins too, so that only the
 * transformation differs. All take their hints from the environment. */
#ifndef BENCH_IPV_LOOPS_H
#define BENCH_IPV_LOOPS_H

#include <mpipmem.h>
#include <signal.h>

/* A transformed loop raises this before each iteration, and the handler lets the twin take a turn.
 * A call would be out of the compiler's sight, and make it copy the arrays. */
#define BENCH_IPV_SIGNAL SIGUSR2

/* A loop that is versioned by hand. */
struct bench_ipv_twin {
    mpipmem_state *state;
    double *old[3], *next[3];
    struct {
        double rho;
        long done;
    } scalars;
};

struct bench_ipv_loop {
    const char *name;
    int size, quick_size;
    /* Makes the data that both ways start from. It lasts until the first iteration. */
    void (*prepare)(int size);
    /* Returns a checksum of the result. */
    double (*run_transformed)(int size, int iterations);
    void (*add_pairs)(struct bench_ipv_twin *twin, int size);
    /* An iteration of the twin, but for its commit. */
    void (*step)(struct bench_ipv_twin *twin, int size);
    /* The same checksum, of the twin's first array. */
    double (*checksum)(const double *u, int size);
};

extern const struct bench_ipv_loop bench_ipv_cube, bench_ipv_plate, bench_ipv_cg;

#endif
