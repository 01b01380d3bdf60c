/* Loops that mpipmem-ipv has transformed, beside twins that were versioned by hand. */
#include "config.h"

#include "bench.h"
#include "ipv_loops.h"

#include <stdlib.h>
#include <string.h>

#ifdef HAVE_LLVM
/* A turn has two iterations, which is the period of a loop that swaps its arrays. */
enum { TURN = 2, WARM_UP_TURNS = 2, TURNS = 15, QUICK_TURNS = 3 };

/* The two ways take short turns, so that both meet the machine in the same moods. */
static struct race {
    const struct bench_ipv_loop *loop;
    int size, iterations; /* that the transformed loop has begun */
    struct bench_ipv_twin twin;
    double resumed_at, ratios[TURNS]; /* of a transformed turn's time to the twin's after it */
    int timed;
} race;

static void open_twin(void)
{
    struct bench_ipv_twin *twin = &race.twin;
    BENCH_MPI(mpipmem_state_open(MPI_COMM_WORLD, "twin", MPI_INFO_NULL, &twin->state));
    BENCH_MPI(mpipmem_state_add(twin->state, "scalars", &twin->scalars, sizeof twin->scalars));
    race.loop->add_pairs(twin, race.size);
}

/* The signal comes from raise, so this may call anything. */
static void before_iteration(int signal_number)
{
    (void)signal_number;
    int iteration = race.iterations++;
    if (iteration % TURN != 0)
        return;
    double paused_at = MPI_Wtime();
    if (!race.twin.state)
        open_twin();
    for (int i = 0; i < TURN; i++) {
        race.loop->step(&race.twin, race.size);
        race.twin.scalars.done++;
        BENCH_MPI(mpipmem_state_commit(race.twin.state));
    }
    double now = MPI_Wtime();
    if (iteration > WARM_UP_TURNS * TURN)
        race.ratios[race.timed++] = (paused_at - race.resumed_at) / (now - paused_at);
    race.resumed_at = now;
}

static int compare_ratios(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Each sample has memory of its own, whose place in the machine moves it by a few percent. */
static void compare(const struct bench *bench, const struct bench_ipv_loop *loop)
{
    int turns = WARM_UP_TURNS + 1 + (bench->quick ? QUICK_TURNS : TURNS);
    for (int repeat = 0; repeat < bench->repeats; repeat++) {
        race = (struct race){.loop = loop, .size = bench->quick ? loop->quick_size : loop->size};
        loop->prepare(race.size);
        if (repeat % 2) /* neither always gets its memory first */
            open_twin();
        double checksum = loop->run_transformed(race.size, turns * TURN);
        bench_require(checksum == loop->checksum(race.twin.old[0], race.size),
                      "the twins' results to be equal");
        BENCH_MPI(mpipmem_state_drop(&race.twin.state));
        qsort(race.ratios, race.timed, sizeof *race.ratios, compare_ratios);
        bench_sample(loop->name, "by hand", "%", 100);
        bench_sample(loop->name, "mpipmem-ipv", "%", 100 * race.ratios[race.timed / 2]);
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
    struct sigaction before;
    sigaction(BENCH_IPV_SIGNAL, &(struct sigaction){.sa_handler = before_iteration}, &before);
    compare(bench, &bench_ipv_cube);
    compare(bench, &bench_ipv_plate);
    compare(bench, &bench_ipv_cg);
    sigaction(BENCH_IPV_SIGNAL, &before, NULL);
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
