/* Runs persistence epochs on a window whose contents follow from its version alone.
 *
 *     epochs [OPTION=VALUE]... [pmem_HINT=VALUE]...
 *
 * Each rank checks its memory against that model after creating the window, and prints
 * "restored RANK VERSION", then "persisted RANK VERSION" whenever a persist has returned.
 * An MPI error prints "error RANK CLASS TEXT" and ends the run with status 3.
 * With `alone`, rank 0 then persists its own memory that many times.
 * `size` may be a list with one entry for each rank. */
#include <fcntl.h>
#include <mpi.h>
#include <mpipmem.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BLOCK = 1500, MAX_RANKS = 16 }; /* blocks do not line up with pages */

static int argument_count;
static char **arguments;
static int rank;
static int ranks;

static struct {
    MPI_Win win;
    unsigned char *memory;
    unsigned char *allocated;
    long size[MAX_RANKS];
    int64_t version[MAX_RANKS];
    MPI_Aint address[MAX_RANKS]; /* of a dynamic window's memory */
} window;

static const char *option(const char *key, const char *otherwise)
{
    size_t length = strlen(key);
    for (int i = argument_count - 1; i > 0; i--)
        if (strncmp(arguments[i], key, length) == 0 && arguments[i][length] == '=')
            return arguments[i] + length + 1;
    return otherwise;
}

static long number(const char *key, const char *otherwise)
{
    return strtol(option(key, otherwise), NULL, 10);
}

static bool is(const char *key, const char *value)
{
    return strcmp(option(key, ""), value) == 0;
}

/* A killed launcher loses the last lines that it was given, so they go to the file `events` too. */
static void report(const char *event, int who, int64_t version)
{
    int fd = open("events", O_WRONLY | O_APPEND | O_CREAT, 0600);
    dprintf(fd, "%s %d %lld\n", event, who, (long long)version);
    close(fd);
    dprintf(STDOUT_FILENO, "%s %d %lld\n", event, who, (long long)version);
}

static bool failed(int code)
{
    if (code == MPI_SUCCESS)
        return false;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    int class;
    MPI_Error_string(code, text, &length);
    MPI_Error_class(code, &class);
    dprintf(STDOUT_FILENO, "error %d %d %s\n", rank, class, text);
    return true;
}

/* ---- The model ---- */

static bool changes(long block, int64_t version)
{
    return block == 0 || ((uint64_t)(block / 4 * 7919 + version) * 2654435761U >> 12) % 3 == 0;
}

static unsigned char model(int owner, long offset, int64_t version)
{
    while (version > 0 && !changes(offset / BLOCK, version))
        version--;
    return version ? (unsigned char)(version * 37 + owner * 11L + offset % 251) : 0;
}

static void check_memory(void)
{
    for (long i = 0; i < window.size[rank]; i++)
        if (window.memory[i] != model(rank, i, window.version[rank])) {
            dprintf(STDOUT_FILENO, "wrong %d byte %ld\n", rank, i);
            MPI_Abort(MPI_COMM_WORLD, 4);
        }
}

/* Writes the blocks of the next version of `owner`: every `stride`th one, from `first` on. */
static void write_blocks(int owner, long first, long stride, unsigned char *to, bool put)
{
    int64_t next = window.version[owner] + 1;
    for (long start = first * BLOCK; start < window.size[owner]; start += stride * BLOCK) {
        if (!changes(start / BLOCK, next))
            continue;
        int bytes = (int)(window.size[owner] - start < BLOCK ? window.size[owner] - start : BLOCK);
        for (long i = start; i < start + bytes; i++)
            to[i] = model(owner, i, next);
        if (put)
            MPI_Win_Put_pmem(to + start, bytes, MPI_BYTE, owner, window.address[owner] + start,
                             bytes, MPI_BYTE, window.win);
    }
}

/* ---- Epochs: each rank writes to the next one ---- */

static MPI_Group group_of(int member)
{
    MPI_Group world;
    MPI_Group group;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &group);
    MPI_Group_free(&world);
    return group;
}

static int fence_epoch(int target, unsigned char *scratch)
{
    write_blocks(rank, 0, 2, window.memory, false);
    MPI_Win_fence(0, window.win);
    if (is("flavor", "shared")) {
        MPI_Aint size;
        int unit;
        unsigned char *theirs;
        MPI_Win_shared_query(window.win, target, &size, &unit, &theirs);
        write_blocks(target, 1, 2, theirs, false);
    } else {
        write_blocks(target, 1, 2, scratch, true);
    }
    return MPI_Win_Fence_persist(0, window.win);
}

static int pscw_epoch(int target, unsigned char *scratch)
{
    MPI_Group from = group_of((rank + ranks - 1) % ranks);
    MPI_Group to = group_of(target);
    write_blocks(rank, 0, 2, window.memory, false);
    MPI_Win_post(from, 0, window.win);
    MPI_Win_start(to, 0, window.win);
    write_blocks(target, 1, 2, scratch, true);
    MPI_Win_complete(window.win);
    MPI_Group_free(&from);
    MPI_Group_free(&to);
    if (is("sync", "wait"))
        return MPI_Win_Wait_persist(window.win);
    int code = MPI_SUCCESS;
    for (int over = 0; !over && code == MPI_SUCCESS;)
        code = MPI_Win_Test_persist(window.win, &over);
    return code;
}

static int passive_epoch(int target, unsigned char *scratch)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window.win);
    write_blocks(target, 0, 1, scratch, true);
    if (is("sync", "unlock"))
        return MPI_Win_Unlock_persist(target, window.win);
    int code = MPI_Win_Flush_persist(target, window.win);
    MPI_Win_unlock(target, window.win);
    return code;
}

static bool run_epochs(void)
{
    int target = (rank + 1) % ranks;
    bool passive = is("sync", "flush") || is("sync", "unlock");
    bool pscw = is("sync", "wait") || is("sync", "test");
    unsigned char *scratch = malloc(window.size[target] + 1);
    int code = MPI_SUCCESS;
    for (long step = number("steps", "0"); step > 0 && code == MPI_SUCCESS; step--) {
        code = (passive ? passive_epoch : pscw ? pscw_epoch : fence_epoch)(target, scratch);
        if (code != MPI_SUCCESS)
            break;
        for (int i = 0; i < ranks; i++)
            window.version[i]++;
        int persisted = passive ? target : rank;
        report("persisted", persisted, window.version[persisted]);
    }
    for (long step = number("alone", "0"); step > 0 && rank == 0 && code == MPI_SUCCESS; step--) {
        code = passive_epoch(0, scratch);
        window.version[0]++;
    }
    free(scratch);
    return !failed(code);
}

/* ---- The window ---- */

static MPI_Info make_info(void)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_name", "w");
    for (int i = 1; i < argument_count; i++) {
        char key[MPI_MAX_INFO_KEY];
        int length = (int)strcspn(arguments[i], "=");
        snprintf(key, sizeof key, "%.*s", length, arguments[i]);
        if (strncmp(key, "pmem_", 5) == 0)
            MPI_Info_set(info, key, arguments[i] + length + 1);
    }
    return info;
}

static int create_dynamic(MPI_Info info, long size)
{
    int code = MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &window.win);
    if (code != MPI_SUCCESS)
        return code;
    MPI_Win_set_errhandler(window.win, MPI_ERRORS_RETURN);
    long first = size / BLOCK / 2 * BLOCK;
    code = MPI_Win_attach(window.win, window.memory, first);
    if (code == MPI_SUCCESS)
        code = MPI_Win_attach(window.win, window.memory + first, size - first);
    MPI_Aint address;
    MPI_Get_address(window.memory, &address);
    MPI_Allgather(&address, 1, MPI_AINT, window.address, 1, MPI_AINT, MPI_COMM_WORLD);
    return code;
}

static int create(MPI_Info info)
{
    long size = window.size[rank];
    if (is("flavor", "shared"))
        return MPI_Win_allocate_shared(size, 1, info, MPI_COMM_WORLD, &window.memory, &window.win);
    if (!is("flavor", "create") && !is("flavor", "dynamic"))
        return MPI_Win_allocate(size, 1, info, MPI_COMM_WORLD, &window.memory, &window.win);
    window.allocated = calloc(size + 48, 1);
    window.memory = window.allocated + 48;
    if (is("flavor", "dynamic"))
        return create_dynamic(info, size);
    return MPI_Win_create(window.memory, size, 1, info, MPI_COMM_WORLD, &window.win);
}

static bool run(MPI_Info info)
{
    const char *sizes = option("size", "40000");
    for (int i = 0; i < ranks; i++) {
        char *end;
        window.size[i] = strtol(sizes, &end, 10);
        sizes = *end ? end + 1 : sizes;
    }
    if (failed(create(info)))
        return false;
    MPI_Win_set_errhandler(window.win, MPI_ERRORS_RETURN);
    mpipmem_win_version(window.win, &window.version[rank]);
    check_memory();
    report("restored", rank, window.version[rank]);
    MPI_Allgather(MPI_IN_PLACE, 1, MPI_INT64_T, window.version, 1, MPI_INT64_T, MPI_COMM_WORLD);

    bool fine = run_epochs();
    MPI_Barrier(MPI_COMM_WORLD);
    if (window.size[rank] > 0)
        window.memory[0] ^= 0xff; /* neither freeing nor dying makes a version */
    if (is("end", "kill"))
        raise(SIGKILL);
    while (is("end", "hold"))
        pause();
    MPI_Win_free(&window.win);
    return fine;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    argument_count = argc;
    arguments = argv;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);

    MPI_Info info = make_info();
    bool fine;
    if (option("delete", NULL) == NULL)
        fine = run(info);
    else if (is("delete", "all"))
        fine = !failed(mpipmem_win_delete(MPI_COMM_WORLD, option("pmem_name", "w"), info));
    else
        fine = !failed(mpipmem_win_delete_version(MPI_COMM_WORLD, option("pmem_name", "w"),
                                                  number("delete", ""), info));
    MPI_Info_free(&info);
    MPI_Finalize();
    free(window.allocated);
    return fine ? 0 : 3;
}
