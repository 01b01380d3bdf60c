/*
 * Writers that wait for nobody, and the judge of what their crash leaves.
 *
 *   racer write|check FILE SEED RANKS overlap|ranges|turns LENGTH
 *
 * With `overlap`, all ranks write up to LENGTH bytes anywhere in a few MiB. The others stream
 * writes of LENGTH bytes, each rank in a range of its own or the ranks in turn, and start again
 * from the front when the file is full. With an odd seed there is a sync now and then. One rank is
 * killed at a moment that the seed chooses, and the others write on until the launcher kills them.
 *
 * A write draws a ticket as it starts and another when it has returned, in the file `tickets`. Each
 * byte must come from a write that no returned write followed. With `check`, a write of up to 1 MiB
 * that was in flight must also be whole or absent; `check-bytes` does not ask for that.
 */
#include "../check.h"

#include "core/base/util.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { RANKS_MAX = 8, STEPS_MAX = 4000, FILE_MAX = 24 << 20, CROWDED = 3 << 20 };

static struct {
    uint64_t seed;
    int ranks, steps;
    const char *pattern;
    int64_t length;
} run;

enum { IN_FLIGHT = INT32_MAX };

/* Tickets count from 1. */
static struct tickets {
    _Atomic int32_t last;
    struct span {
        _Atomic int32_t start, end;
    } of[RANKS_MAX][STEPS_MAX];
} * tickets;

struct write {
    int64_t offset, length;
    uint64_t key;
    int32_t start, end; /* its tickets */
};

static int64_t below(uint64_t *state, int64_t bound)
{
    return (int64_t)(core_random(state) % (uint64_t)bound);
}

static struct write plan_write(int rank, int step)
{
    uint64_t state = run.seed << 40 ^ (uint64_t)step << 8 ^ rank;
    struct write write = {.length = run.length, .key = core_random(&state)};
    int64_t lap = CORE_MAX(CORE_MIN(run.steps * 2 / 3, FILE_MAX / run.ranks / run.length), 1);
    if (strcmp(run.pattern, "ranges") == 0) {
        write.offset = (rank * lap + step % lap) * run.length;
    } else if (strcmp(run.pattern, "turns") == 0) {
        write.offset = (step % lap * run.ranks + (rank + step / lap) % run.ranks) * run.length;
    } else {
        /* Half of them crowd around one round offset. */
        write.length = 1 + below(&state, run.length);
        int64_t near = CORE_MIB - below(&state, 2 * write.length);
        write.offset = below(&state, 2) ? below(&state, CROWDED) : CORE_MAX(near, 0);
    }
    return write;
}

/* No byte is 0, as in a hole, or like those that the tests start a file with. */
static unsigned char byte_of(const struct write *write, int64_t at)
{
    return 1 + ((write->key + at / 4099) * 0x9e3779b97f4a7c15U >> 40) % 200;
}

static void map_tickets(void)
{
    int fd = open("tickets", O_RDWR | O_CREAT, 0600);
    CHECK(fd >= 0 && ftruncate(fd, sizeof *tickets) == 0);
    tickets = mmap(NULL, sizeof *tickets, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(tickets != MAP_FAILED);
    close(fd);
}

/* ---- Writing ---- */

static void die_in(long nanoseconds)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = nanoseconds}, NULL) ==
          0);
}

static _Noreturn void write_file(const char *path)
{
    int rank;
    MPI_File file;
    uint64_t state = run.seed;
    int64_t victim = below(&state, run.ranks), last_step = below(&state, run.steps * 9 / 10);
    unsigned char *data = malloc(run.length);
    CHECK(data);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK_MPI(
        MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_RDWR | MPI_MODE_CREATE, MPI_INFO_NULL, &file));
    for (int step = 0; step < run.steps; step++) {
        struct write write = plan_write(rank, step);
        for (int64_t i = 0; i < write.length; i++)
            data[i] = byte_of(&write, write.offset + i);
        if (rank == victim && step == last_step)
            die_in(1 + below(&state, 20000 + write.length / 2));
        tickets->of[rank][step].start = ++tickets->last;
        CHECK_MPI(MPI_File_write_at(file, write.offset, data, (int)write.length, MPI_BYTE,
                                    MPI_STATUS_IGNORE));
        tickets->of[rank][step].end = ++tickets->last;
        if (run.seed % 2 && (step + 1) % (run.steps / 4) == 0)
            CHECK_MPI(MPI_File_sync(file));
    }
    for (;;)
        pause();
}

/* ---- Judging ---- */

enum { ROOM = FILE_MAX + CROWDED };

static struct write writes[RANKS_MAX * STEPS_MAX];
static int write_count;
static unsigned char before[ROOM], found[ROOM];

/* For each byte: when the last returned write to it began, and which writes explain its value. */
static int32_t last_start[ROOM], newest_end[ROOM];
static unsigned char explanations[ROOM];

static int64_t load(const char *path, unsigned char *contents)
{
    FILE *file = fopen(path, "rb");
    int64_t size = file ? (int64_t)fread(contents, 1, ROOM, file) : 0;
    if (file)
        fclose(file);
    return size;
}

static void list_writes(void)
{
    for (int rank = 0; rank < run.ranks; rank++) {
        for (int step = 0; step < run.steps && tickets->of[rank][step].start; step++) {
            struct write *write = &writes[write_count++];
            *write = plan_write(rank, step);
            write->start = tickets->of[rank][step].start;
            write->end = tickets->of[rank][step].end ? tickets->of[rank][step].end : IN_FLIGHT;
        }
    }
}

/* Torn: some byte can only be this write's, and another is older than it. */
static bool is_torn(const struct write *write)
{
    bool present = false, absent = false;
    for (int64_t at = write->offset; at < write->offset + write->length; at++) {
        present |= found[at] == byte_of(write, at) && explanations[at] == 1;
        absent |= newest_end[at] < write->start;
    }
    return present && absent;
}

static int report(const char *fault, int64_t where)
{
    printf("after %d writes: %s %ld\n", write_count, fault, (long)where);
    return 1;
}

static int check_file(const char *path, bool whole)
{
    int64_t least = load("before", before), most = least, size = load(path, found);
    list_writes();
    for (const struct write *write = writes; write < writes + write_count; write++) {
        int64_t end = write->offset + write->length;
        most = CORE_MAX(most, end);
        if (write->end == IN_FLIGHT)
            continue;
        least = CORE_MAX(least, end);
        for (int64_t at = write->offset; at < end; at++)
            last_start[at] = CORE_MAX(last_start[at], write->start);
    }
    if (size < least || size > most)
        return report("the size is", size);

    for (int64_t at = 0; at < most; at++)
        explanations[at] = !last_start[at] && found[at] == before[at];
    for (const struct write *write = writes; write < writes + write_count; write++) {
        for (int64_t at = write->offset; at < write->offset + write->length; at++) {
            if (write->end > last_start[at] && found[at] == byte_of(write, at)) {
                explanations[at] = CORE_MIN(explanations[at] + 1, 2);
                newest_end[at] = CORE_MAX(newest_end[at], write->end);
            }
        }
    }
    const unsigned char *wrong = memchr(explanations, 0, most);
    if (wrong)
        return report("no write explains byte", wrong - explanations);
    for (const struct write *write = writes; whole && write < writes + write_count; write++) {
        if (write->end == IN_FLIGHT && write->length <= CORE_MIB && is_torn(write))
            return report("a write is torn at", write->offset);
    }
    return 0;
}

int main(int argc, char **argv)
{
    CHECK(argc == 7);
    run.seed = strtoull(argv[3], NULL, 10);
    run.ranks = (int)strtol(argv[4], NULL, 10);
    run.pattern = argv[5];
    run.length = strtoll(argv[6], NULL, 10);
    CHECK(run.ranks > 0 && run.ranks <= RANKS_MAX && run.length > 0 && run.length <= CROWDED);
    run.steps = (int)CORE_MAX(CORE_MIN(FILE_MAX / run.ranks / run.length, STEPS_MAX), 8);
    map_tickets();
    if (strcmp(argv[1], "write") == 0)
        write_file(argv[2]);
    return check_file(argv[2], strcmp(argv[1], "check") == 0);
}
