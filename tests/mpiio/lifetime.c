/* Many files, huge requests, and the ways in which a program ends. */
#include "cases.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* A number from /proc/self/status, such as "RssAnon:". */
static long process_status(const char *key)
{
    char line[256];
    long value = -1;
    FILE *file = fopen("/proc/self/status", "r");
    CHECK(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            value = strtol(line + strlen(key), NULL, 10);
    CHECK(fclose(file) == 0 && value >= 0);
    return value;
}

static int open_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += lseek(fd, 0, SEEK_CUR) >= 0;
    return count;
}

/* More opens than MPICH has communicators, and nothing may pile up. */
static void opens_in_a_row(void)
{
    long memory = 0;
    int descriptors = 0;
    for (int i = 0; i < 2100; i++) {
        MPI_File fh = open_cached(WORLD, "again", CREATE);
        if (i % 100 == 0)
            CHECK_MPI(MPI_File_write_at(fh, 4L * me, &i, 1, MPI_INT, MPI_STATUS_IGNORE));
        CHECK_MPI(MPI_File_close(&fh));
        if (i == 100) {
            memory = process_status("RssAnon:");
            descriptors = open_descriptors();
        }
    }
    CHECK(open_descriptors() <= descriptors);
    CHECK(process_status("RssAnon:") < memory + 4096);
}

static void opens_at_once(void)
{
    enum { FILES = 200 };
    MPI_File files[FILES];
    char name[32];
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "many%d", i);
        files[i] = open_cached(WORLD, name, CREATE);
    }
    for (int i = me; i < FILES; i += ranks)
        CHECK_MPI(MPI_File_write(files[i], &i, 1, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < FILES; i++) {
        snprintf(name, sizeof name, "many%d", i);
        CHECK_MPI(MPI_File_close(&files[i]));
        check_file(name, &i, sizeof i);
    }
}

/* Over 2 GiB in one call each way, from memory that is mostly never touched. */
static void huge_request(void)
{
    const int64_t words = (INT64_C(1) << 28) + 4096;
    const int64_t step = 1000003;
    int64_t *data = mmap(NULL, (size_t)words * 8, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(data != MAP_FAILED);
    for (int64_t i = words - 1; i >= 0; i -= step)
        data[i] = i;
    MPI_File fh = open_cached(MPI_COMM_SELF, "huge", CREATE | MPI_MODE_DELETE_ON_CLOSE);
    MPI_Status status;
    MPI_Count bytes = 0;
#if MPI_VERSION >= 4
    CHECK_MPI(MPI_File_write_c(fh, data, words * 8, MPI_BYTE, &status));
#else
    CHECK_MPI(MPI_File_write(fh, data, (int)words, MPI_INT64_T, &status));
#endif
    MPI_Get_elements_x(&status, MPI_BYTE, &bytes);
    CHECK_EQ(bytes, words * 8);
    for (int64_t i = words - 1; i >= 0; i -= step)
        data[i] = -1;
    CHECK_MPI(MPI_File_read_at(fh, 0, data, (int)words, MPI_INT64_T, &status));
    CHECK_EQ(count_of(&status, MPI_INT64_T), words);
    for (int64_t i = words - 1; i >= 0; i -= step)
        CHECK_EQ(data[i], i);
    CHECK_MPI(MPI_File_close(&fh));
    munmap(data, (size_t)words * 8);
}

/* Sixteen million scattered words in memory and in the file take no memory to describe. */
static void bounded_memory(void)
{
    enum { WORDS = 1 << 24, LIMIT_KIB = 64 << 10 };
    int *data = malloc(2L * WORDS * sizeof *data);
    CHECK(data);
    for (int i = 0; i < 2 * WORDS; i++)
        data[i] = i;
    long before = process_status("VmHWM:");
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(WORDS, 1, 2, MPI_INT, &type);
    MPI_File fh = open_cached(WORLD, "scattered", CREATE | MPI_MODE_DELETE_ON_CLOSE);
    CHECK_MPI(MPI_File_set_view(fh, 4L * me, MPI_INT, committed(type), "native", MPI_INFO_NULL));
    CHECK_MPI(MPI_File_write_at_all(fh, 0, data, 1, type, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_read_at_all(fh, 0, data + 1, 1, type, MPI_STATUS_IGNORE));
    CHECK(process_status("VmHWM:") - process_status("RssShmem:") - before < LIMIT_KIB);
    CHECK_MPI(MPI_File_close(&fh));
    for (int i = 0; i < 2 * WORDS; i++)
        CHECK_EQ(data[i], i - i % 2);
    MPI_Type_free(&type);
    free(data);
}

static MPI_File open_and_write(MPI_Comm comm, const char *path)
{
    MPI_File fh = open_cached(comm, path, CREATE);
    char letter = (char)('a' + me);
    CHECK_MPI(MPI_File_write_at(fh, me, &letter, 1, MPI_CHAR, MPI_STATUS_IGNORE));
    return fh;
}

/* A child that exits, or one that runs a command, leaves its parent's file alone. */
static void forks(void)
{
    MPI_File fh = open_and_write(WORLD, "forked");
    for (int command = 0; command < 2; command++) {
        int status = -1;
        pid_t child = fork();
        if (child == 0 && command)
            execlp("true", "true", (char *)NULL);
        if (child == 0)
            exit(command);
        CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    }
    CHECK_MPI(MPI_File_write_at(fh, ranks + me, "!", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(&fh));
}

/* On communicators that overlap, so that the order of closing matters. */
static void left_open(void)
{
    open_and_write(MPI_COMM_SELF, "self");
    open_and_write(WORLD, "world");
    for (int absent = 0; absent < ranks; absent++) {
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_split(WORLD, me == absent, 0, &comm);
        char name[32];
        snprintf(name, sizeof name, "%s%d", me == absent ? "only" : "without", absent);
        open_and_write(comm, name);
        MPI_Comm_free(&comm);
    }
}

static int close_late(MPI_Comm comm, int key, void *handle, void *unused)
{
    (void)comm;
    (void)key;
    (void)unused;
    MPI_File *fh = handle;
    CHECK_MPI(MPI_File_write_at_all(*fh, ranks + me, "!", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(fh));
    MPI_File last = open_and_write(WORLD, "last");
    return MPI_File_close(&last);
}

/* As HDF5 does it: by an attribute of MPI_COMM_SELF, set before the first open. */
static void closed_within_finalize(void)
{
    static MPI_File fh;
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, close_late, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, (void *)&fh);
    fh = open_and_write(WORLD, "late");
}

static void aborts(void)
{
    open_and_write(WORLD, "aborted");
    MPI_Barrier(WORLD);
    if (me == ranks - 1)
        MPI_Abort(WORLD, 42);
    MPI_Recv(NULL, 0, MPI_INT, ranks - 1, 0, WORLD, MPI_STATUS_IGNORE);
}

/* With pmem_writeback=sync, POSIX sees nothing before a sync and everything after it. */
static void posix_reader(void)
{
    MPI_File fh = open_and_write(WORLD, "watched");
    MPI_Barrier(WORLD);
    check_file("watched", "", 0);
    MPI_Barrier(WORLD);
    CHECK_MPI(MPI_File_sync(fh));
    check_file("watched", "abcdefgh", (size_t)ranks);
    CHECK_MPI(MPI_File_close(&fh));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        {"opens_in_a_row", opens_in_a_row},
        {"opens_at_once", opens_at_once},
        {"huge_request", huge_request},
        {"bounded_memory", bounded_memory},
        {"forks", forks},
        {"left_open", left_open},
        {"closed_within_finalize", closed_within_finalize},
        {"aborts", aborts},
        {"posix_reader", posix_reader},
    };
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
