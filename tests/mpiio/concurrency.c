/* Ranks and threads that use one file at the same moment. */
#include "cases.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, RECORDS = 100 };

/* The file must hold each of the numbers below `count` once. */
static void check_permutation(MPI_File fh, int count)
{
    int *numbers = calloc((size_t)count + 1, sizeof *numbers);
    char *seen = calloc((size_t)count, 1);
    MPI_Status status;
    CHECK(numbers && seen);
    MPI_Barrier(WORLD);
    CHECK_MPI(MPI_File_read_at(fh, 0, numbers, count + 1, MPI_INT, &status));
    CHECK_EQ(count_of(&status, MPI_INT), count);
    for (int i = 0; i < count; i++)
        CHECK(numbers[i] >= 0 && numbers[i] < count && !seen[numbers[i]]++);
    free(numbers);
    free(seen);
}

struct worker {
    pthread_t thread;
    int id; /* among the threads of all ranks */
    MPI_File shared, individual;
};

static void *work(void *argument)
{
    const struct worker *worker = argument;
    for (int i = 0; i < RECORDS; i++) {
        int number = worker->id * RECORDS + i;
        int local = number % (THREADS * RECORDS);
        MPI_Datatype type = MPI_DATATYPE_NULL; /* handles are reused while others look theirs up */
        MPI_Type_vector(1, 1, 2, MPI_INT, &type);
        MPI_Request request = MPI_REQUEST_NULL;
        CHECK_MPI(MPI_File_iwrite_shared(worker->shared, &number, 1, committed(type), &request));
        MPI_Type_free(&type);
        CHECK_MPI(MPI_File_write(worker->individual, &local, 1, MPI_INT, MPI_STATUS_IGNORE));
        for (int done = 0; !done;)
            CHECK_MPI(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    }
    return NULL;
}

static void run_workers(void *(*run)(void *), MPI_File shared, MPI_File individual)
{
    struct worker workers[THREADS];
    int level = MPI_THREAD_SINGLE;
    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.id = me * THREADS + i, shared, individual};
        CHECK(pthread_create(&workers[i].thread, NULL, run, &workers[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(workers[i].thread, NULL) == 0);
}

static void threads_share_pointers(void)
{
    char name[32];
    snprintf(name, sizeof name, "individual%d", me);
    MPI_File shared = open_cached(WORLD, "shared", CREATE);
    MPI_File individual = open_cached(MPI_COMM_SELF, name, CREATE);
    run_workers(work, shared, individual);
    check_permutation(shared, ranks * THREADS * RECORDS);
    check_permutation(individual, THREADS * RECORDS);
    CHECK_MPI(MPI_File_close(&shared));
    CHECK_MPI(MPI_File_close(&individual));
}

static MPI_Comm thread_comms[THREADS];

static void *open_and_close(void *argument)
{
    int thread = ((const struct worker *)argument)->id % THREADS;
    char name[32];
    snprintf(name, sizeof name, "thread%d.%d", me, thread);
    for (int i = 0; i < 10; i++) {
        MPI_File fh = open_cached(thread_comms[thread], name, CREATE);
        CHECK_MPI(MPI_File_write_all(fh, &i, 1, MPI_INT, MPI_STATUS_IGNORE));
        CHECK_MPI(MPI_File_close(&fh));
        check_file(name, &i, sizeof i);
    }
    return NULL;
}

static void threads_open_files(void)
{
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(MPI_COMM_SELF, &thread_comms[i]);
    run_workers(open_and_close, MPI_FILE_NULL, MPI_FILE_NULL);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_free(&thread_comms[i]);
}

/* Scattered over megabytes, a write is still seen whole or not at all. */
static void atomic_mode(void)
{
    enum { INTS = 2048 };
    MPI_File fh = open_cached(WORLD, "atomic", CREATE);
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_vector(INTS, 1, 1021, MPI_INT, &type);
    CHECK_MPI(MPI_File_set_view(fh, 0, MPI_INT, committed(type), "native", MPI_INFO_NULL));
    MPI_Type_free(&type);
    int atomic = 0;
    CHECK_MPI(MPI_File_set_atomicity(fh, 42));
    CHECK_MPI(MPI_File_get_atomicity(fh, &atomic));
    CHECK_EQ(atomic, 1);
    static int data[INTS];
    for (int round = 0; round < 60; round++) {
        for (int i = 0; i < INTS; i++)
            data[i] = round * ranks + me;
        CHECK_MPI(MPI_File_write_at(fh, 0, data, INTS, MPI_INT, MPI_STATUS_IGNORE));
        CHECK_MPI(MPI_File_read_at(fh, 0, data, INTS, MPI_INT, MPI_STATUS_IGNORE));
        for (int i = 1; i < INTS; i++)
            CHECK_EQ(data[i], data[0]);
    }
    CHECK_MPI(MPI_File_close(&fh));
}

/* A nonblocking collective returns before the next rank has made its call. */
static void nonblocking_collectives(void)
{
    MPI_File fh = open_cached(WORLD, "relay", CREATE);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    if (me > 0)
        MPI_Recv(NULL, 0, MPI_INT, me - 1, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK_MPI(MPI_File_iwrite_at_all(fh, 4L * me, &me, 1, MPI_INT, &request));
    if (me < ranks - 1)
        MPI_Ssend(NULL, 0, MPI_INT, me + 1, 0, WORLD);
    int cancelled = 1;
    for (int done = 0; !done;)
        CHECK_MPI(MPI_Testall(1, &request, &done, &status));
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(count_of(&status, MPI_INT) == 1 && !cancelled);
    check_permutation(fh, ranks);
    CHECK_MPI(MPI_File_close(&fh));
}

/* As PnetCDF does: a second handle on MPI_COMM_SELF, and only barriers in between. */
static void second_handle(void)
{
    const MPI_Offset spread = (3 << 20) + 1;
    MPI_File all = open_cached(WORLD, "twice", CREATE);
    MPI_File mine = open_cached(MPI_COMM_SELF, "twice", MPI_MODE_RDWR);
    for (int round = 0; round < 4; round++) {
        MPI_File writer = round % 2 ? mine : all;
        MPI_File reader = round % 2 ? all : mine;
        MPI_Offset place = (me + round) % ranks * spread;
        CHECK_MPI(MPI_File_write_at(writer, place, &round, 1, MPI_INT, MPI_STATUS_IGNORE));
        MPI_Barrier(WORLD);
        for (int rank = 0; rank < ranks; rank++) {
            int seen = -1;
            CHECK_MPI(
                MPI_File_read_at(reader, rank * spread, &seen, 1, MPI_INT, MPI_STATUS_IGNORE));
            CHECK_EQ(seen, round);
        }
        MPI_Barrier(WORLD);
    }
    CHECK_MPI(MPI_File_close(&all));
    CHECK_MPI(MPI_File_close(&mine));
}

/* Opens that know nothing of each other write neighbouring bytes: sync, barrier, sync. */
static void separate_opens(void)
{
    MPI_File fh = open_cached(MPI_COMM_SELF, "separate", CREATE);
    char letters[] = "abcdefgh";
    char seen[8] = "";
    for (int round = 0; round < 2; round++, letters[0] = 'z') {
        CHECK_MPI(MPI_File_write_at(fh, me, &letters[me], 1, MPI_CHAR, MPI_STATUS_IGNORE));
        CHECK_MPI(MPI_File_sync(fh));
        MPI_Barrier(WORLD);
        CHECK_MPI(MPI_File_sync(fh));
        CHECK_MPI(MPI_File_read_at(fh, 0, seen, ranks, MPI_CHAR, MPI_STATUS_IGNORE));
        CHECK(memcmp(seen, letters, (size_t)ranks) == 0);
        MPI_Barrier(WORLD);
    }
    CHECK_MPI(MPI_File_close(&fh));
    check_file("separate", letters, (size_t)ranks);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        {"threads_share_pointers", threads_share_pointers},
        {"threads_open_files", threads_open_files},
        {"atomic_mode", atomic_mode},
        {"nonblocking_collectives", nonblocking_collectives},
        {"second_handle", second_handle},
        {"separate_opens", separate_opens},
    };
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
