/*
 * No call returns, and no callback starts, with the upper halves of the vector registers in use:
 * on Intel's CPUs that slows all of the program's own SSE code. Exits with 77 if the CPU won't
 * tell.
 */
#include "../check.h"

#include <mpipmem.h>
#include <stdbool.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>

static bool can_tell(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx") && __get_cpuid_count(0xd, 1, &a, &b, &c, &d) && a & 4;
}

/* Bits 2 and 6 of XINUSE stand for the upper parts of YMM0-15 and of ZMM0-15. */
static bool are_in_use(void)
{
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(1));
    return low & (1 << 2 | 1 << 6);
}

#define clear() __asm__ volatile("vzeroupper")
#define soil() __asm__ volatile("vcmpeqps %%ymm0, %%ymm0, %%ymm0" ::: "xmm0")
#else
#define can_tell() false
#define are_in_use() false
#define clear() (void)0
#define soil() (void)0
#endif

static int faults;

static void examine(const char *call)
{
    if (are_in_use()) {
        fprintf(stderr, "in use after %s\n", call);
        faults++;
    }
    clear();
}

#define CLEAN(call)                                                                                \
    do {                                                                                           \
        clear();                                                                                   \
        int code = call;                                                                           \
        examine(#call);                                                                            \
        CHECK_MPI(code);                                                                           \
    } while (0)

static char data[3 << 20];

static void use_file(void)
{
    static const int sizes[] = {8, 400, 5000, 200000, sizeof data};
    MPI_Status *none = MPI_STATUS_IGNORE;
    MPI_File file;
    MPI_Request request;
    CLEAN(MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_RDWR | MPI_MODE_CREATE, MPI_INFO_NULL,
                        &file));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        CLEAN(MPI_File_write_at(file, 100, data, sizes[i], MPI_BYTE, none));
        CLEAN(MPI_File_read_at(file, 100, data, sizes[i], MPI_BYTE, none));
        CLEAN(MPI_File_write_at_all(file, 100, data, sizes[i], MPI_BYTE, none));
        CLEAN(MPI_File_read_at_all(file, 100, data, sizes[i], MPI_BYTE, none));
        CLEAN(MPI_File_iwrite_at(file, 100, data, sizes[i], MPI_BYTE, &request));
        CLEAN(MPI_Wait(&request, none)); /* NOLINT(clang-analyzer-optin.mpi.MPI-Checker) */
    }
    CLEAN(MPI_File_sync(file));
    CLEAN(MPI_File_set_size(file, 5000));
    CLEAN(MPI_File_close(&file));
    CLEAN(MPI_File_delete("data", MPI_INFO_NULL));
}

static void use_state(void)
{
    mpipmem_state *state;
    char *tracked, *old, *new;
    for (int run = 0; run < 2; run++) {
        CLEAN(mpipmem_state_open(MPI_COMM_WORLD, "state", MPI_INFO_NULL, &state));
        CLEAN(mpipmem_state_add(state, "own", data, 100000));
        CLEAN(mpipmem_state_alloc(state, "tracked", 65536, &tracked));
        CLEAN(mpipmem_state_alloc_pair(state, "pair", 65536, &old, &new));
        memset(tracked, run + 1, 65536);
        CLEAN(mpipmem_state_commit(state));
        CLEAN(mpipmem_state_commit_begin(state));
        CLEAN(mpipmem_state_commit_end(state));
        CLEAN(run ? mpipmem_state_drop(&state) : mpipmem_state_close(&state));
    }
}

static void use_window(void)
{
    MPI_Info info;
    MPI_Win window;
    char *base;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_name", "window");
    for (int run = 0; run < 2; run++) {
        CLEAN(MPI_Win_allocate(65536, 1, info, MPI_COMM_WORLD, &base, &window));
        memset(base, run + 1, 65536);
        CLEAN(mpipmem_win_fence_persist(MPI_MODE_NOSUCCEED, window));
        CLEAN(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window));
        memset(base, run + 3, 65536);
        CLEAN(mpipmem_win_unlock_persist(0, window));
        CLEAN(MPI_Win_free(&window));
    }
    CLEAN(mpipmem_win_delete(MPI_COMM_WORLD, "window", MPI_INFO_NULL));
    MPI_Info_free(&info);
}

static void monitor(int64_t iteration, double residual, void *context)
{
    (void)iteration, (void)residual, (void)context;
    examine("an iteration");
}

static void use_solver(void)
{
    mpipmem_pcg *pcg;
    CLEAN(mpipmem_pcg_create(MPI_COMM_WORLD, MPI_INFO_NULL, &pcg));
    CLEAN(mpipmem_pcg_use_poisson(pcg, 10, NULL));
    CLEAN(mpipmem_pcg_set_monitor(pcg, monitor, NULL));
    CLEAN(mpipmem_pcg_solve(pcg));
    CLEAN(mpipmem_pcg_free(&pcg));
}

int main(int argc, char **argv)
{
    if (!can_tell())
        return 77;
    soil();
    CHECK(are_in_use());
    clear();
    /* A CPU may call registers used that are not. */
    if (are_in_use())
        return 77;
    memset(data, 1, sizeof data);
    CLEAN(MPI_Init(&argc, &argv));
    use_file();
    use_state();
    use_window();
    use_solver();
    CLEAN(MPI_Finalize());
    return faults != 0;
}
