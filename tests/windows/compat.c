/* A program for the research library, on 2 ranks. Its argument holds a directory for each rank. */
#include "../check.h"

#include <mpipmem/compat_names.h>
#include <stdarg.h>
#include <string.h>

enum { COUNT = 3000 };

static int rank;
static int *data;
static MPI_Win win;

/* The arguments after `count` are further keys and values, up to a NULL. */
static int allocate(const char *name, const char *mode, int count, ...)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_is_pmem", "true");
    MPI_Info_set(info, "pmem_mode", mode);
    if (name)
        MPI_Info_set(info, "pmem_name", name);
    va_list more;
    va_start(more, count);
    for (const char *key; (key = va_arg(more, const char *));)
        MPI_Info_set(info, key, va_arg(more, const char *));
    va_end(more);
    int code = MPI_Win_allocate_pmem(count * (MPI_Aint)sizeof(int), sizeof(int), info,
                                     MPI_COMM_WORLD, &data, &win);
    MPI_Info_free(&info);
    return code;
}

static void checkpoint(int value)
{
    MPI_Win_fence(0, win);
    MPI_Put(&value, 1, MPI_INT, !rank, COUNT - 1, 1, MPI_INT, win);
    CHECK_MPI(MPI_Win_fence_pmem_persist(0, win));
}

/* Describes all windows as "NAME SIZE: CHECKPOINT...;". */
static bool lists(const char *expected)
{
    char text[512] = "", name[MPI_PMEM_MAX_NAME];
    MPI_Win_pmem_windows windows;
    int window_count;
    CHECK_MPI(MPI_Win_pmem_list(&windows));
    CHECK_MPI(MPI_Win_pmem_get_nwindows(windows, &window_count));
    for (int i = 0; i < window_count; i++) {
        MPI_Aint size;
        MPI_Win_pmem_versions versions;
        int count, version;
        time_t made;
        CHECK_MPI(MPI_Win_pmem_get_name(windows, i, name));
        CHECK_MPI(MPI_Win_pmem_get_size(windows, i, &size));
        CHECK_MPI(MPI_Win_pmem_get_versions(windows, i, &versions));
        CHECK_MPI(MPI_Win_pmem_get_nversions(versions, &count));
        sprintf(strchr(text, '\0'), "%s %ld:", name, (long)size);
        for (int j = 0; j < count; j++) {
            CHECK_MPI(MPI_Win_pmem_get_version(versions, j, &version));
            CHECK_MPI(MPI_Win_pmem_get_version_timestamp(versions, j, &made));
            CHECK(labs(time(NULL) - made) < 3600);
            sprintf(strchr(text, '\0'), " %d", version);
        }
        sprintf(strchr(text, '\0'), ";");
        CHECK_MPI(MPI_Win_pmem_free_versions_list(&versions));
        CHECK(MPI_Win_pmem_get_nversions(versions, &count) == MPI_ERR_PMEM_VERSIONS);
    }
    CHECK(MPI_Win_pmem_get_name(windows, window_count, name) == MPI_ERR_PMEM_ARG);
    CHECK_MPI(MPI_Win_pmem_free_windows_list(&windows));
    CHECK(MPI_Win_pmem_free_windows_list(&windows) == MPI_ERR_PMEM_WINDOWS);
    return strcmp(text, expected) == 0;
}

static void mistakes(void)
{
    CHECK(MPI_Win_pmem_set_root_path("nowhere") == MPI_ERR_PMEM_ROOT_PATH);
    CHECK_FAILS(MPI_ERR_PMEM, allocate(NULL, "expand", COUNT, NULL));
    CHECK(allocate("a", "grow", COUNT, NULL) == MPI_ERR_PMEM_MODE);
    CHECK(allocate("a", "checkpoint", COUNT, NULL) == MPI_ERR_PMEM_NAME);
    CHECK(MPI_Win_pmem_delete("a") == MPI_ERR_PMEM_NAME);
    CHECK_MPI(allocate("a", "expand", COUNT, "pmem_volatile", "true", NULL));
    checkpoint(1);
    MPI_Win_free(&win);
    CHECK(lists(""));
}

static void checkpoints(void)
{
    CHECK_MPI(allocate("a", "expand", COUNT, "pmem_keep_all_checkpoints", "true", NULL));
    CHECK(lists("a 12000:;"));
    for (int value = 10; value < 14; value++)
        checkpoint(value);
    MPI_Win_free(&win);
    CHECK(lists("a 12000: 0 1 2 3;"));
    CHECK(allocate("a", "checkpoint", 5, NULL) == MPI_ERR_SIZE);
    CHECK(allocate("a", "checkpoint", COUNT, "pmem_checkpoint_version", "4", NULL) ==
          MPI_ERR_PMEM_CKPT_VER);

    CHECK_MPI(allocate("a", "checkpoint", COUNT, "pmem_checkpoint_version", "1",
                       "pmem_append_checkpoints", "true", NULL));
    CHECK(data[COUNT - 1] == 11 && win.modifiable_values->next_checkpoint_version == 4);
    checkpoint(14);
    MPI_Info info;
    CHECK_MPI(MPI_Win_get_info(win, &info));
    MPI_Info_set(info, "pmem_keep_all_checkpoints", "true");
    CHECK_MPI(MPI_Win_set_info(win, info));
    MPI_Info_free(&info);
    data[COUNT - 1] = 15;
    if (rank == 0) {
        CHECK_MPI(MPI_Win_post_pmem_persist(MPI_GROUP_EMPTY, 0, win));
        CHECK_MPI(MPI_Win_wait_pmem_persist(win));
    }
    MPI_Win_free(&win);
    CHECK(lists(rank ? "a 12000: 0 2 3 4;" : "a 12000: 0 2 3 4 5 6;"));

    CHECK_MPI(allocate("a", "checkpoint", COUNT, NULL));
    CHECK(data[COUNT - 1] == (rank ? 14 : 15));
    MPI_Win_free(&win);
    CHECK_MPI(allocate("a", "checkpoint", COUNT, "pmem_global_checkpoint", "true", NULL));
    CHECK(data[COUNT - 1] == 14);
    MPI_Win_free(&win);
}

static void deletions(void)
{
    CHECK_MPI(MPI_Win_pmem_delete_version("a", 2));
    CHECK_MPI(MPI_Win_pmem_delete_version("a", 2));
    CHECK(MPI_Win_pmem_delete_version("a", 9) == MPI_ERR_PMEM_CKPT_VER);
    CHECK(lists(rank ? "a 12000: 0 3 4;" : "a 12000: 0 3 4 5 6;"));
    CHECK_MPI(allocate("a", "expand", 7, NULL));
    MPI_Win_free(&win);
    CHECK(lists("a 28:;"));
    CHECK(allocate("a", "checkpoint", 7, NULL) == MPI_ERR_PMEM);
    CHECK_MPI(MPI_Win_pmem_delete("a"));
    CHECK_MPI(MPI_Win_pmem_delete("a"));
    CHECK(lists(""));
}

static void without_transactions(void)
{
    const char *name = rank ? "one" : "zero";
    for (int run = 0; run < 2; run++) {
        CHECK_MPI(allocate(name, "expand", COUNT, "pmem_dont_use_transactions", "true", NULL));
        CHECK(data[COUNT - 1] == 5 * run);
        checkpoint(5);
        MPI_Win_free(&win);
    }
    CHECK(lists(rank ? "one 12000:;" : "zero 12000:;"));
    CHECK_MPI(MPI_Win_pmem_delete(name));
}

static void own_memory(void)
{
    static int memory[COUNT];
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_is_pmem", "true");
    CHECK_MPI(MPI_Win_create(memory, sizeof memory, sizeof(int), info, MPI_COMM_WORLD, &win));
    checkpoint(8);
    CHECK(memory[COUNT - 1] == 8 && win.is_pmem);
    MPI_Win_free(&win);

    CHECK_MPI(MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &win));
    CHECK_MPI(MPI_Win_attach(win, memory, sizeof memory));
    CHECK(win.modifiable_values->memory_areas->base == memory);
    CHECK_MPI(MPI_Win_fence_pmem_persist(0, win));
    CHECK_MPI(MPI_Win_detach(win, memory));
    CHECK(!win.modifiable_values->memory_areas);
    MPI_Win_free(&win);
    MPI_Info_free(&info);
}

static void files(void)
{
    MPI_Info info;
    MPI_File file;
    int theirs;
    MPI_Info_create(&info);
    MPI_Info_set(info, MPI_PMEM_INFO_KEY_MODE, PMEM_IO_DISTRIBUTED_CACHE_STRING);
    MPI_Info_set(info, MPI_PMEM_INFO_KEY_FAILURE_RECOVERY, "true");
    CHECK_MPI(
        MPI_File_open_pmem(MPI_COMM_WORLD, "file", MPI_MODE_CREATE | MPI_MODE_RDWR, info, &file));
    CHECK_MPI(MPI_File_write_at_all_pmem(file, 4L * rank, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_sync_pmem(file));
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_MPI(MPI_File_sync_pmem(file));
    CHECK_MPI(MPI_File_read_at_pmem(file, 4L * !rank, &theirs, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK(theirs == !rank);
    CHECK_MPI(MPI_File_close_pmem(&file));
    MPI_Info_free(&info);
}

int main(int argc, char **argv)
{
    int provided;
    char root[MPI_PMEM_MAX_ROOT_PATH];
    MPI_Init_thread_pmem(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    snprintf(root, sizeof root, "%s/%d", argv[1], rank);
    CHECK_MPI(MPI_Win_pmem_set_root_path(root));
    mistakes();
    checkpoints();
    deletions();
    without_transactions();
    own_memory();
    files();
    MPI_Finalize_pmem();
    return 0;
}
