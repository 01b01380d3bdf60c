/* Loops that mpipmem-ipv has transformed, beside twins that were versioned by hand. */
#include "config.h"

#include "bench.h"
#include "ipv_loops.h"

#include <stdlib.h>
#include <string.h>

#ifdef HAVE_LLVM
static void compare(const struct bench *bench, const char *group, bench_ipv_loop *loop, int size)
{
    int iterations = bench->quick ? 7 : 25;
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        struct bench_ipv_result results[2];
        for (int turn = 0; turn < 2; turn++) {
            enum bench_ipv_way way = (repeat + turn) % 2; /* neither always goes first */
            results[way] = loop(way, size, iterations);
        }
        struct bench_ipv_result twin = results[BENCH_IPV_BY_HAND];
        struct bench_ipv_result transformed = results[BENCH_IPV_TRANSFORMED];
        bench_require(twin.checksum == transformed.checksum, "the twins' results to be equal");
        /* Each is compared with its own twin, since a machine's speed drifts. */
        bench_sample(group, "by hand", "%", 100);
        bench_sample(group, "mpipmem-ipv", "%", 100 * transformed.seconds / twin.seconds);
    }
}

/* Sets a variable, or unsets it for NULL. Returns a copy of its last value. */
static char *exchange_variable(const char *name, const char *value)
{
    const char *last = getenv(name);
    char *copy = last ? strdup(last) : NULL;
    bench_require((value ? setenv(name, value, 1) : unsetenv(name)) == 0, name);
    return copy;
}

BENCH_SUITE(ipv, "ipv", "an iteration of transformed loops, and of their hand-versioned twins")
{
    char *path = exchange_variable("MPIPMEM_PATH", bench->store);
    char *flush = exchange_variable("MPIPMEM_FLUSH", "cpu");
    compare(bench, "7-point stencil, swapped", bench_ipv_cube, bench->quick ? 20 : 200);
    compare(bench, "5-point stencil, updated", bench_ipv_plate, bench->quick ? 100 : 2048);
    compare(bench, "cg", bench_ipv_cg, bench->quick ? 1000 : 1 << 20);
    free(exchange_variable("MPIPMEM_PATH", path));
    free(exchange_variable("MPIPMEM_FLUSH", flush));
    free(path);
    free(flush);
}
#else
BENCH_SUITE(ipv, "ipv", "an iteration of transformed loops, and of their hand-versioned twins")
{
    (void)bench;
    bench_skip("mpipmem-ipv was not built");
}
#endif
