/* Commits global arrays, and checks what a restart hands each rank against a plain model.
 *
 * usage: arrays DIMS SEED GOAL close|die [FAULT]
 * The seed picks the division, the ghosts and each array's kind of object; a rank may get nothing.
 * Exit 0: done. 1: a call failed, which each rank that saw it prints. 3: a wrong value. */
#include <inttypes.h>
#include <mpipmem.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DIMS_MAX = 3, ARRAYS = 3, TABLE = 5 };

/* The largest takes several of the batches in which blocks are read. */
static const int64_t sizes[DIMS_MAX + 1][DIMS_MAX] = {{0}, {300007}, {37, 1201}, {13, 29, 41}};

static struct array {
    char key[2];
    int64_t start[DIMS_MAX], count[DIMS_MAX];
    int ghosts[DIMS_MAX];
    size_t cells;
    double *now, *next;
} arrays[ARRAYS];

static mpipmem_state *state;
static int rank, ranks, dims;
static uint64_t seed;
static const char *fault = "";

static int64_t pick(int64_t below)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((seed >> 33) % (uint64_t)below);
}

static void must(int code, const char *call)
{
    char text[MPI_MAX_ERROR_STRING];
    int length, failed = code != MPI_SUCCESS;
    if (failed) {
        MPI_Error_string(code, text, &length);
        printf("rank %d: %s failed: %s\n", rank, call, text);
    }
    MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    if (!failed)
        return;
    if (state)
        mpipmem_state_close(&state);
    MPI_Finalize();
    exit(1);
}

static void expect(bool right, const char *key)
{
    if (!right) {
        printf("rank %d: a value of %s is wrong\n", rank, key);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
}

/* Cuts the array in two, anywhere, until each rank has a block. All ranks draw the same numbers. */
static void divide(struct array *array, int first, int end, const int64_t *start,
                   const int64_t *count)
{
    if (end - first == 1) {
        if (first == rank) {
            memcpy(array->start, start, sizeof array->start);
            memcpy(array->count, count, sizeof array->count);
        }
        return;
    }
    int64_t part_start[DIMS_MAX], part_count[DIMS_MAX], d = pick(dims);
    int64_t cut = pick(5) ? pick(count[d] + 1) : 0;
    int middle = first + 1 + (int)pick(end - first - 1);
    memcpy(part_start, start, sizeof part_start);
    memcpy(part_count, count, sizeof part_count);
    part_count[d] = cut;
    divide(array, first, middle, part_start, part_count);
    part_start[d] += cut;
    part_count[d] = count[d] - cut;
    divide(array, middle, end, part_start, part_count);
}

/* The model: the value of a cell of the block's memory, or -1 for a ghost. */
static double value_of(const struct array *array, size_t cell, int64_t version)
{
    int64_t index = 0, stride = 1, rest = (int64_t)cell;
    for (int d = dims - 1; d >= 0; d--) {
        int64_t width = array->count[d] + 2 * (int64_t)array->ghosts[d];
        int64_t at = rest % width - array->ghosts[d];
        if (at < 0 || at >= array->count[d])
            return -1;
        index += (array->start[d] + at) * stride;
        stride *= sizes[dims][d];
        rest /= width;
    }
    return version ? (double)(index * 1000 + version * 10 + (array - arrays)) : 0;
}

static void spoil(struct array *array, int64_t *global)
{
    bool mine = rank == ranks - 1 && array == &arrays[1];
    if (!strcmp(fault, "grown") && array == &arrays[1])
        global[0]++;
    if (mine && !strcmp(fault, "disagree"))
        global[0]++;
    if (mine && !strcmp(fault, "gap"))
        array->count[0]--;
    if (mine && (!strcmp(fault, "overlap") || !strcmp(fault, "shifted")))
        array->start[0]--;
    if (mine && (!strcmp(fault, "overlap") || !strcmp(fault, "outside")))
        array->count[0]++;
}

static void add(struct array *array, int kind)
{
    int64_t global[DIMS_MAX];
    memcpy(global, sizes[dims], sizeof global);
    array->key[0] = (char)('u' + (array - arrays));
    divide(array, 0, ranks, (int64_t[DIMS_MAX]){0}, global);
    if (*fault) { /* even slabs, so that each fault is what its name says */
        memcpy(array->count, global, sizeof global);
        memset(array->start, 0, sizeof array->start);
        array->start[0] = global[0] * rank / ranks;
        array->count[0] = global[0] * (rank + 1) / ranks - array->start[0];
    }
    spoil(array, global);
    array->cells = 1;
    for (int d = 0; d < dims; d++) {
        array->ghosts[d] = (int)pick(3);
        array->cells *= (size_t)(array->count[d] + 2 * (int64_t)array->ghosts[d]);
    }
    bool special = array == &arrays[1];
    if (special && !strcmp(fault, "forgotten")) {
        array->cells = 0;
        return;
    }
    size_t bytes = array->cells * sizeof(double) + (special && !strcmp(fault, "size"));
    if (!special || strcmp(fault, "shapeless") != 0)
        must(mpipmem_state_shape(state, array->key, MPI_DOUBLE, dims, global, array->start,
                                 array->count, array->ghosts),
             "shape");
    if (kind == 0)
        must(mpipmem_state_add(state, array->key, array->now = calloc(bytes + 1, 1), bytes), "add");
    else if (kind == 1)
        must(mpipmem_state_alloc(state, array->key, bytes, (void *)&array->now), "add");
    else
        must(mpipmem_state_alloc_pair(state, array->key, bytes, (void *)&array->now,
                                      (void *)&array->next),
             "add");
}

static void check(int64_t version)
{
    for (const struct array *array = arrays; array < arrays + ARRAYS; array++) {
        for (size_t cell = 0; cell < array->cells; cell++) {
            double value = value_of(array, cell, version);
            expect(value < 0 || array->now[cell] == value, array->key);
        }
    }
}

static void compute(int64_t version)
{
    for (struct array *array = arrays; array < arrays + ARRAYS; array++) {
        for (size_t cell = 0; cell < array->cells; cell++) {
            double value = value_of(array, cell, version);
            if (array->next && value < 0)
                array->now[cell] = -(double)version; /* while a copy may be reading it */
            (array->next ? array->next : array->now)[cell] = value;
        }
    }
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    static char line[BUFSIZ];
    (void)setvbuf(stdout, line, _IOLBF, sizeof line);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    dims = (int)strtol(argv[1], NULL, 10);
    seed = strtoull(argv[2], NULL, 10);
    fault = argc > 5 ? argv[5] : "";
    int64_t goal = strtoll(argv[3], NULL, 10), version, step = 0, bytes;
    int table[TABLE] = {0};

    must(mpipmem_state_open(MPI_COMM_WORLD, "s", MPI_INFO_NULL, &state), "open");
    mpipmem_state_version(state, &version);
    printf("rank %d: opened %" PRId64 "\n", rank, version);
    mpipmem_state_size(state, "step", &bytes);
    expect(bytes == (version ? (int64_t)sizeof step : -1), "the size of step");
    must(mpipmem_state_shape(state, "step", MPI_INT64_T, 0, NULL, NULL, NULL, NULL), "shape");
    must(mpipmem_state_add(state, "step", &step, sizeof step), "add");
    const int64_t whole = TABLE, origin = 0; /* every rank holds all of it */
    must(mpipmem_state_shape(state, "a/table", MPI_INT, 1, &whole, &origin, &whole, NULL), "shape");
    must(mpipmem_state_add(state, "a/table", table, sizeof table), "add");
    expect(step == version && table[TABLE - 1] == version, "step or table");
    for (int i = 0, kind = (int)pick(3); i < ARRAYS; i++)
        add(&arrays[i], (kind + i) % 3);
    check(step);

    while (step < goal) {
        compute(++step);
        table[TABLE - 1] = (int)step;
        must(mpipmem_state_commit(state), "commit");
        mpipmem_state_version(state, &version);
        expect(version == step, "the version");
        printf("rank %d: committed %" PRId64 "\n", rank, version);
        check(step);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (!strcmp(argv[4], "die"))
        (void)raise(SIGKILL);
    must(mpipmem_state_close(&state), "close");
    MPI_Finalize();
    return 0;
}
