/*
 * A seeded writer for crash tests, and the judge of what it leaves.
 *
 *   scribe write FILE SEED ROUNDS SLAB     on any number of ranks
 *   scribe check FILE SEED RANKS SLAB whole|bytes    without MPI
 *
 * In each round every rank takes a slab of the file, another each time, and makes writes of all
 * kinds to it, with reads in between. The round ends with a barrier, a sync or a change of size.
 * Each rank counts its finished steps in the file `steps`, so the judge knows what had returned.
 * A write in flight must be `whole` or absent if it is contiguous and small enough; otherwise, or
 * with `bytes`, each of its bytes must be old or new.
 */
#include "../check.h"

#include "core/base/util.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { WRITES = 6, STEPS = WRITES + 1, RANKS_MAX = 64 };

static struct {
    uint64_t seed;
    int ranks;
    int64_t slab;
} run;

/* `count` pieces, `stride` apart. */
struct write {
    int64_t offset, length, stride, count;
    uint64_t key;
};

static uint64_t key_of(int64_t round, int rank, int step)
{
    uint64_t state = run.seed << 40 ^ (uint64_t)round << 16 ^ (uint64_t)rank << 8 ^ step;
    return core_random(&state);
}

static int64_t below(uint64_t *state, int64_t bound)
{
    return (int64_t)(core_random(state) % (uint64_t)bound);
}

static struct write plan_write(int64_t round, int rank, int step)
{
    uint64_t state = key_of(round, rank, step);
    struct write write = {.count = 1, .key = state};
    static const int64_t longest[] = {64, 64, 488, 488, 9000, 300000, 24, 3 << 19};
    int64_t kind = below(&state, CORE_COUNT(longest));
    write.length = 1 + below(&state, CORE_MIN(longest[kind], run.slab));
    if (longest[kind] == 24) {
        write.stride = write.length + 1 + below(&state, 40);
        write.count = 2 + below(&state, CORE_MIN(run.slab / write.stride - 2, 3000));
    }
    /* Half of the writes crowd around one border of a block, so that they overlap. */
    int64_t room = run.slab - (write.count - 1) * write.stride - write.length + 1;
    int64_t offset = below(&state, 2) ? below(&state, room) : 65536 - 700 + below(&state, 1000);
    write.offset = (rank + round) % run.ranks * run.slab + CORE_MIN(offset, room - 1);
    return write;
}

/* A size to change to, or one of these. */
enum { BARRIER = -1, SYNC = -2 };
static int64_t plan_ending(int64_t round)
{
    uint64_t state = key_of(round, RANKS_MAX, 0);
    int64_t kind = round % 4;
    return kind == 1 ? SYNC : round % 8 == 3 ? below(&state, run.ranks * run.slab) : BARRIER;
}

/* No byte is 0, as in a hole, or like those that the tests start a file with. */
static void make_data(const struct write *write, unsigned char *data)
{
    for (int64_t i = 0; i < write->length * write->count; i++)
        data[i] = 1 + (write->key % 251 + i + i / 200) % 200;
}

struct model {
    unsigned char *bytes, *data;
    int64_t size;
};

static struct model read_model(const char *path)
{
    int64_t room = run.ranks * run.slab + 1;
    struct model model = {calloc(room, 1), malloc(run.slab), 0};
    CHECK(model.bytes && model.data);
    FILE *file = fopen(path, "rb");
    if (file) {
        model.size = (int64_t)fread(model.bytes, 1, room, file);
        fclose(file);
    }
    return model;
}

static void free_model(struct model *model)
{
    free(model->bytes);
    free(model->data);
}

static int64_t end_of(const struct write *write)
{
    return write->offset + (write->count - 1) * write->stride + write->length;
}

static void apply(struct model *model, const struct write *write)
{
    make_data(write, model->data);
    for (int64_t i = 0; i < write->count; i++)
        memcpy(model->bytes + write->offset + i * write->stride, model->data + i * write->length,
               write->length);
    model->size = CORE_MAX(model->size, end_of(write));
}

static void resize(struct model *model, int64_t size)
{
    if (size < model->size)
        memset(model->bytes + size, 0, model->size - size);
    model->size = size;
}

static volatile int64_t *map_steps(void)
{
    int fd = open("steps", O_RDWR | O_CREAT, 0600);
    CHECK(fd >= 0 && ftruncate(fd, RANKS_MAX * sizeof(int64_t)) == 0);
    void *steps =
        mmap(NULL, RANKS_MAX * sizeof(int64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(steps != MAP_FAILED);
    close(fd);
    return steps;
}

/* ---- Writing ---- */

/* Every rank sets a view for each write, as that is collective. */
static void make_write(MPI_File file, const struct write *write, struct model *model)
{
    MPI_Datatype view = MPI_BYTE;
    if (write->count > 1) {
        MPI_Type_vector((int)write->count, (int)write->length, (int)write->stride, MPI_BYTE, &view);
        MPI_Type_commit(&view);
    }
    apply(model, write);
    CHECK_MPI(MPI_File_set_view(file, write->offset, MPI_BYTE, view, "native", MPI_INFO_NULL));
    CHECK_MPI(MPI_File_write_at(file, 0, model->data, (int)(write->length * write->count), MPI_BYTE,
                                MPI_STATUS_IGNORE));
    if (write->count > 1)
        MPI_Type_free(&view);
}

static void read_back(MPI_File file, const struct write *write, struct model *model)
{
    int64_t start = CORE_MAX(write->offset - 3000, write->offset / run.slab * run.slab);
    int bytes = (int)(end_of(write) - start);
    CHECK_MPI(MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    CHECK_MPI(MPI_File_read_at(file, start, model->data, bytes, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(memcmp(model->data, model->bytes + start, bytes) == 0);
}

static void write_round(MPI_File file, int64_t round, int rank, struct model *model,
                        volatile int64_t *steps)
{
    struct write write;
    for (int step = 0; step < WRITES; step++) {
        write = plan_write(round, rank, step);
        make_write(file, &write, model);
        ++*steps;
    }
    read_back(file, &write, model);
    for (int other = 0; other < run.ranks * WRITES; other++) {
        write = plan_write(round, other / WRITES, other % WRITES);
        if (other / WRITES != rank)
            apply(model, &write);
    }
    int64_t ending = plan_ending(round);
    if (ending >= 0) {
        CHECK_MPI(MPI_File_set_size(file, ending));
        resize(model, ending);
    } else if (ending == SYNC) {
        CHECK_MPI(MPI_File_sync(file));
    }
    ++*steps;
    MPI_Barrier(MPI_COMM_WORLD);
}

static int write_file(const char *path, int64_t rounds)
{
    int rank;
    MPI_File file;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &run.ranks);
    volatile int64_t *steps = map_steps() + rank;
    struct model model = read_model("before");
    CHECK_MPI(
        MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_RDWR | MPI_MODE_CREATE, MPI_INFO_NULL, &file));
    if (rank == 0) {
        puts("writing");
        fflush(stdout);
    }
    for (int64_t round = 0; round < rounds; round++)
        write_round(file, round, rank, &model, steps);
    CHECK_MPI(MPI_File_close(&file));
    free_model(&model);
    return MPI_Finalize();
}

/* ---- Judging ---- */

/* Takes into the model what the file has of a write in flight. */
static void allow(struct model *model, const struct model *found, const struct write *write,
                  bool whole)
{
    make_data(write, model->data);
    if (whole && write->count == 1 && write->length <= 1 << 20) {
        if (memcmp(found->bytes + write->offset, model->data, write->length) == 0)
            apply(model, write);
        return;
    }
    for (int64_t i = 0; i < write->length * write->count; i++) {
        int64_t at = write->offset + i / write->length * write->stride + i % write->length;
        if (found->bytes[at] == model->data[i])
            model->bytes[at] = model->data[i];
    }
    model->size = CORE_MAX(model->size, CORE_MIN(found->size, end_of(write)));
}

/* Returns whether all ranks finished the round. */
static bool replay_round(int64_t round, struct model *model, const struct model *found,
                         volatile const int64_t *steps, bool whole)
{
    int64_t least = STEPS, most = 0;
    for (int rank = 0; rank < run.ranks; rank++) {
        int64_t done = steps[rank] - round * STEPS;
        for (int step = 0; step < WRITES && step <= done; step++) {
            struct write write = plan_write(round, rank, step);
            if (step < done)
                apply(model, &write);
            else
                allow(model, found, &write, whole);
        }
        least = CORE_MIN(least, done);
        most = CORE_MAX(most, done);
    }
    int64_t ending = plan_ending(round);
    if (ending >= 0 && (most >= STEPS || (least == WRITES && found->size == ending)))
        resize(model, ending);
    return least == STEPS;
}

static int check_file(const char *path, bool whole)
{
    volatile const int64_t *steps = map_steps();
    struct model model = read_model("before"), found = read_model(path);
    for (int64_t round = 0; replay_round(round, &model, &found, steps, whole);)
        round++;
    int64_t at = 0;
    while (at < found.size && found.bytes[at] == model.bytes[at])
        at++;
    bool right = at == found.size && found.size == model.size;
    if (!right)
        printf("after %ld steps of rank 0: size %ld for %ld; byte %ld is %d for %d\n",
               (long)steps[0], (long)found.size, (long)model.size, (long)at, found.bytes[at],
               model.bytes[at]);
    free_model(&model);
    free_model(&found);
    return !right;
}

int main(int argc, char **argv)
{
    CHECK(argc >= 6);
    run.seed = strtoull(argv[3], NULL, 10);
    run.slab = strtoll(argv[5], NULL, 10);
    if (strcmp(argv[1], "write") == 0)
        return write_file(argv[2], strtoll(argv[4], NULL, 10));
    run.ranks = (int)strtol(argv[4], NULL, 10);
    CHECK(argc == 7 && run.ranks > 0);
    return check_file(argv[2], strcmp(argv[6], "whole") == 0);
}
