/*
 * A plain MPI program, with no word of the library.
 *
 *   guest threads LEVEL    asks for a level, from 0 to 3, or calls MPI_Init; prints what it got
 *   guest write            writes four bytes a rank to `data`; prints whether that was cached
 *   guest probe            makes opens that fail
 *   guest system COMMAND   has rank 0 run a command
 */
#include "../check.h"

#include <string.h>

static const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED,
                             MPI_THREAD_MULTIPLE};
static int rank;

static void start_with_threads(const char *level)
{
    int provided = -1, queried, number = 0;
    if (level)
        CHECK_MPI(MPI_Init_thread(NULL, NULL, levels[(*level - '0') & 3], &provided));
    else
        CHECK_MPI(MPI_Init(NULL, NULL));
    CHECK_MPI(MPI_Query_thread(&queried));
    CHECK(!level || provided == queried);
    while (number < 3 && levels[number] != queried)
        number++;
    printf("%d\n", number);
}

static void write_file(void)
{
    MPI_File file;
    MPI_Info info;
    char cache[16] = "";
    int found;
    CHECK_MPI(MPI_File_open(MPI_COMM_WORLD, "data", MPI_MODE_WRONLY | MPI_MODE_CREATE,
                            MPI_INFO_NULL, &file));
    for (int i = 0; i < 4; i++)
        CHECK_MPI(MPI_File_write_at(file, 4 * rank + i, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_get_info(file, &info));
    MPI_Info_get(info, "pmem_cache", sizeof cache - 1, cache, &found);
    MPI_Info_free(&info);
    CHECK_MPI(MPI_File_close(&file));
    if (rank == 0)
        printf("pmem_cache=%s LD_PRELOAD=%s\n", cache, getenv("LD_PRELOAD"));
}

static void probe(void)
{
    MPI_File file;
    for (int i = 0; i < 4; i++) {
        /* This gives the ranks different histories of errors. */
        if (rank == 0)
            CHECK_FAILS(MPI_ERR_NO_SUCH_FILE, MPI_File_delete("absent", MPI_INFO_NULL));
        CHECK_FAILS(MPI_ERR_NO_SUCH_FILE,
                    MPI_File_open(MPI_COMM_WORLD, "absent", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
        CHECK_FAILS(MPI_ERR_FILE_EXISTS,
                    MPI_File_open(MPI_COMM_WORLD, "data",
                                  MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_EXCL, MPI_INFO_NULL,
                                  &file));
    }
}

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    if (strcmp(argv[1], "threads") == 0) {
        start_with_threads(argv[2]);
        return MPI_Finalize();
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (strcmp(argv[1], "write") == 0)
        write_file();
    else if (strcmp(argv[1], "probe") == 0)
        probe();
    else if (rank == 0)
        CHECK(argv[2] && system(argv[2]) == 0); /* NOLINT(cert-env33-c) */
    return MPI_Finalize();
}
