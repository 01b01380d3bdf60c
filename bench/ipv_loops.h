/* Loops for the "ipv" suite. mpipmem-ipv compiles them, and their twins too, so that only the
 * transformation differs. */
#ifndef BENCH_IPV_LOOPS_H
#define BENCH_IPV_LOOPS_H

enum bench_ipv_way { BENCH_IPV_BY_HAND, BENCH_IPV_TRANSFORMED };

struct bench_ipv_result {
    double seconds;  /* of an iteration, commit included, leaving out the first few */
    double checksum; /* of the result */
};

typedef struct bench_ipv_result bench_ipv_loop(enum bench_ipv_way way, int size, int iterations);

/* Each takes its hints from the environment. `size` is at most 200 for the cube, 2048 for the plate
 * and 2^20 for CG. */
bench_ipv_loop bench_ipv_cube, bench_ipv_plate, bench_ipv_cg;

#endif
