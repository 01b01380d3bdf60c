/* The calls around a persistent window, on 3 ranks. The argument names one of the cases below. */
#include "../check.h"

#include <fcntl.h>
#include <mpipmem.h>
#include <stdbool.h>
#include <string.h>

enum { SLOTS = 16, STRIDE = 8192 }; /* each call changes a page of its own */

static int rank;
static MPI_Info info;

static MPI_Win allocate(MPI_Aint count, int **memory)
{
    MPI_Win win;
    CHECK_MPI(MPI_Win_allocate(count * (MPI_Aint)sizeof(int), sizeof(int), info, MPI_COMM_WORLD,
                               memory, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    return win;
}

static int64_t version_of(MPI_Win win)
{
    int64_t version = -1;
    CHECK_MPI(mpipmem_win_version(win, &version));
    return version;
}

static void use_every_call(MPI_Win win, int target)
{
    const int one = 1, zero = 0, pair[] = {1, 1};
    int old[4];
    MPI_Request requests[3];
    MPI_Datatype spread;
    MPI_Type_vector(2, 1, STRIDE, MPI_INT, &spread);
    MPI_Type_commit(&spread);
    MPI_Put(pair, 2, MPI_INT, target, 0, 1, spread, win);
    MPI_Accumulate(pair, 2, MPI_INT, target, 2 * STRIDE, 1, spread, MPI_SUM, win);
    MPI_Get_accumulate(&one, 1, MPI_INT, &old[0], 1, MPI_INT, target, 4 * STRIDE, 1, MPI_INT,
                       MPI_SUM, win);
    MPI_Fetch_and_op(&one, &old[1], MPI_INT, target, 5 * STRIDE, MPI_SUM, win);
    MPI_Compare_and_swap(&one, &zero, &old[2], MPI_INT, target, 6 * STRIDE, win);
    MPI_Rput(&one, 1, MPI_INT, target, 7 * STRIDE, 1, MPI_INT, win, &requests[0]);
    MPI_Raccumulate(&one, 1, MPI_INT, target, 8 * STRIDE, 1, MPI_INT, MPI_SUM, win, &requests[1]);
    MPI_Rget_accumulate(&one, 1, MPI_INT, &old[3], 1, MPI_INT, target, 9 * STRIDE, 1, MPI_INT,
                        MPI_SUM, win, &requests[2]);
#if MPI_VERSION >= 4
    MPI_Put_c(&one, 1, MPI_INT, target, 10 * STRIDE, 1, MPI_INT, win);
#else
    MPI_Put(&one, 1, MPI_INT, target, 10 * STRIDE, 1, MPI_INT, win);
#endif
    for (int i = 0; i < 3; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    MPI_Type_free(&spread);
    CHECK_MPI(MPI_Win_Flush_persist(target, win));
}

static void every_call(void)
{
    int *memory;
    MPI_Win win = allocate(SLOTS * STRIDE, &memory);
    MPI_Win_lock_all(0, win);
    CHECK_MPI(MPI_Win_Flush_persist(rank, win));
    CHECK_MPI(MPI_Win_Flush_persist(MPI_PROC_NULL, win));
    MPI_Sendrecv(&(int){1}, 1, MPI_INT, (rank + 1) % 3, 0, &memory[11 * STRIDE], 1, MPI_INT,
                 MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    use_every_call(win, (rank + 1) % 3);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);

#if MPI_VERSION >= 4
    CHECK_MPI(MPI_Win_allocate_c(SLOTS * STRIDE * sizeof(int), sizeof(int), info, MPI_COMM_WORLD,
                                 &memory, &win));
#else
    win = allocate(SLOTS * STRIDE, &memory);
#endif
    CHECK(version_of(win) == 2);
    for (int i = 0; i < SLOTS * STRIDE; i++)
        CHECK(memory[i] == (i % STRIDE == 0 && i / STRIDE <= 11));
    MPI_Win_free(&win);
}

/* The target makes no MPI call until both origins have left a file behind. */
static void busy_target(void)
{
    enum { ROUNDS = 20 };
    int *memory;
    MPI_Win win = allocate(2, &memory);
    for (int round = 0; round < ROUNDS && rank > 0; round++) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Accumulate(&rank, 1, MPI_INT, 0, 1, 1, MPI_INT, MPI_SUM, win);
        CHECK_MPI(MPI_Win_Unlock_persist(0, win));
    }
    if (rank > 0)
        close(creat(rank == 1 ? "one" : "two", 0600));
    while (access("one", F_OK) || access("two", F_OK))
        usleep(1000);
    MPI_Win_free(&win);

    win = allocate(2, &memory);
    CHECK(version_of(win) == (rank ? 0 : 2 * ROUNDS) && memory[1] == (rank ? 0 : 3 * ROUNDS));
    MPI_Win_free(&win);
}

static void persist_alone(MPI_Win win)
{
    MPI_Win_post(MPI_GROUP_EMPTY, 0, win);
    CHECK_MPI(MPI_Win_Wait_persist(win));
}

static void common_version(void)
{
    int *memory;
    MPI_Info_set(info, "pmem_version", "common");
    MPI_Win win = allocate(1, &memory);
    for (*memory = 1; *memory <= 3 + (rank == 0); ++*memory)
        persist_alone(win);
    MPI_Win_free(&win);

    /* Rank 0's old version 4 must not pass for the partner of the others' new one. */
    for (int run = 0; run < 2; run++) {
        win = allocate(1, &memory);
        CHECK(version_of(win) == 3 && *memory == 3);
        if (rank > 0)
            persist_alone(win);
        MPI_Win_free(&win);
    }
}

static void dynamic_regions(void)
{
    int first = 1, second[2] = {2, 2}, third = 3;
    for (int run = 0; run < 3; run++) {
        MPI_Win win;
        CHECK_MPI(MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &win));
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        if (run > 0)
            CHECK_FAILS(MPI_ERR_SIZE, MPI_Win_attach(win, second, sizeof second));
        CHECK_MPI(MPI_Win_attach(win, &first, sizeof first));
        if (run != 1) { /* regions that a run does not attach live on */
            CHECK_MPI(MPI_Win_attach(win, second, sizeof second));
            CHECK_MPI(MPI_Win_attach(win, &third, sizeof third));
            CHECK(first == 1 && second[0] == (run ? 0 : 2) && third == 3);
            CHECK_MPI(MPI_Win_detach(win, second));
        }
        CHECK_MPI(MPI_Win_Fence_persist(0, win));
        MPI_Win_free(&win);
        first = second[0] = third = 0;
    }
}

static bool reports(MPI_Win win, const char *key, const char *expected)
{
    MPI_Info used;
    char value[MPI_MAX_INFO_VAL + 1] = "";
    int found;
    MPI_Win_get_info(win, &used);
    MPI_Info_get(used, key, MPI_MAX_INFO_VAL, value, &found);
    MPI_Info_free(&used);
    return strcmp(value, expected) == 0;
}

static void attributes(void)
{
    int *memory, *flavor, *base, found;
    MPI_Info_set(info, "pmem_keep", " ALL ");
    MPI_Win win = allocate(5, &memory);
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &found);
    CHECK(*flavor == MPI_WIN_FLAVOR_ALLOCATE && base == memory);
    CHECK(reports(win, "pmem_name", "w") && reports(win, "pmem_keep", "all") &&
          reports(win, "pmem_flush", "none"));
    MPI_Win_free(&win);
    CHECK(win == MPI_WIN_NULL);

    if (rank == 1)
        MPI_Info_delete(info, "pmem_name");
    CHECK_FAILS(MPI_ERR_INFO_VALUE, MPI_Win_allocate(4, 1, info, MPI_COMM_WORLD, &memory, &win));
    if (rank != 1)
        MPI_Info_delete(info, "pmem_name");
    win = allocate(5, &memory);
    CHECK(reports(win, "pmem_name", "") && reports(win, "pmem_flush", ""));
    CHECK_FAILS(MPI_ERR_WIN, MPI_Win_Fence_persist(0, win));
    MPI_Win_free(&win);
}

static void append_entry(const mpipmem_win_entry *entry, void *text)
{
    CHECK(entry->ranks == 3 && entry->bytes == 4L * entry->rank &&
          (entry->time > 0) == (entry->version > 0));
    sprintf(strchr(text, '\0'), "%s%d:%d ", entry->name, entry->rank, (int)entry->version);
}

static bool lists(const char *expected)
{
    char text[256] = "";
    CHECK_MPI(mpipmem_win_list(info, append_entry, text));
    MPI_Barrier(MPI_COMM_WORLD);
    return strcmp(text, expected) == 0;
}

static void listing(void)
{
    int *memory;
    CHECK(lists(""));
    MPI_Info_set(info, "pmem_keep", "2");
    MPI_Win win = allocate(rank, &memory);
    CHECK(lists("w0:0 w1:0 w2:0 "));
    for (int i = 0; i < 3; i++)
        CHECK_MPI(MPI_Win_Fence_persist(0, win));
    MPI_Win_free(&win);
    CHECK(lists("w0:2 w0:3 w1:2 w1:3 w2:2 w2:3 "));
    CHECK_MPI(mpipmem_win_delete_version(MPI_COMM_WORLD, "w", 3, info));
    CHECK(lists("w0:2 w1:2 w2:2 "));
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_win_delete_version(MPI_COMM_WORLD, "w", -1, info));
    CHECK_MPI(mpipmem_win_delete(MPI_COMM_WORLD, "w", info));
    CHECK(lists(""));
    CHECK_FAILS(MPI_ERR_NO_SUCH_FILE, mpipmem_win_delete(MPI_COMM_WORLD, "w", info));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {{"every_call", every_call},         {"busy_target", busy_target},
                 {"common_version", common_version}, {"dynamic_regions", dynamic_regions},
                 {"attributes", attributes},         {"listing", listing}};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_name", "w");
    size_t i = 0;
    while (strcmp(cases[i].name, argv[1]) != 0)
        CHECK(++i < sizeof cases / sizeof *cases);
    cases[i].run();
    MPI_Info_free(&info);
    MPI_Finalize();
    return 0;
}
