/*
 * Does what its arguments say, one step each. "2/" before a step gives it to rank 2 alone. A step
 * that fails prints "error: TEXT" and ends the job, unless it starts with "?". H is a handle's
 * number. A number that ends in "r" is multiplied by the rank.
 *
 *   open,H,world|self,rw|ro|scratch,FILE[,KEY=VALUE]...   close,H   sync,H   resize,H,SIZE
 * delete,FILE write,H,OFFSET,LENGTH,BYTE   read,H,OFFSET,LENGTH,BYTE   size,H,SIZE    (the last two
 * check) info,H,KEY    prints "KEY=VALUE" rename,OLD,NEW   unlink,FILE    (by POSIX) barrier   die
 * (all ranks, together, by SIGKILL)   handle-sigterm exit,STATUS   raise,SIGNAL   abort,STATUS
 * (MPI_Abort) die-writing,H    by SIGKILL, once the library has begun to read the buffer await,NAME
 * waits for the file NAME pause,NAME    prints "paused NAME" once all ranks are there, and waits
 * for the file NAME
 */
#include "../check.h"

#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

static MPI_File files[400];
static char *words[32];
static int rank;

static MPI_Offset number(int i)
{
    CHECK(words[i]);
    char *end;
    MPI_Offset value = strtoll(words[i], &end, 10);
    return *end == 'r' ? value * rank : value;
}

static MPI_File *handle(void)
{
    return &files[number(1) % 400];
}

static int open_file(void)
{
    MPI_Info info;
    MPI_Info_create(&info);
    CHECK(words[2] && words[3] && words[4]);
    for (char **hint = words + 5; *hint; hint++) {
        const char *key = strsep(hint, "=");
        MPI_Info_set(info, key, *hint);
    }
    int mode = strcmp(words[3], "ro") ? MPI_MODE_RDWR | MPI_MODE_CREATE : MPI_MODE_RDONLY;
    mode |= strcmp(words[3], "scratch") ? 0 : MPI_MODE_DELETE_ON_CLOSE;
    int code = MPI_File_open(strcmp(words[2], "self") ? MPI_COMM_WORLD : MPI_COMM_SELF, words[4],
                             mode, info, handle());
    MPI_Info_free(&info);
    return code;
}

static int transfer(bool writing)
{
    int length = (int)number(3), byte = (int)number(4), got = 0;
    unsigned char *data = malloc(length + 1);
    CHECK(data);
    memset(data, writing ? byte : ~byte, length);
    MPI_Status status;
    int code = writing ? MPI_File_write_at(*handle(), number(2), data, length, MPI_BYTE, &status)
                       : MPI_File_read_at(*handle(), number(2), data, length, MPI_BYTE, &status);
    if (code == MPI_SUCCESS) {
        MPI_Get_count(&status, MPI_BYTE, &got);
        CHECK(got == length && data[0] == byte && memcmp(data, data + 1, length - 1) == 0);
    }
    free(data);
    return code;
}

static int check_size(void)
{
    MPI_Offset size;
    int code = MPI_File_get_size(*handle(), &size);
    CHECK(code || size == number(2));
    return code;
}

static int print_info(void)
{
    MPI_Info info;
    char value[MPI_MAX_INFO_VAL + 1] = "";
    int found;
    CHECK_MPI(MPI_File_get_info(*handle(), &info));
    MPI_Info_get(info, words[2], MPI_MAX_INFO_VAL, value, &found);
    printf("%s=%s\n", words[2], value);
    return MPI_Info_free(&info);
}

static int await_file(void)
{
    while (access(words[1], F_OK))
        usleep(2000);
    return MPI_SUCCESS;
}

static int pause_for_file(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("paused %s\n", words[1]);
    fflush(stdout);
    return await_file();
}

static void die(int signal)
{
    (void)signal;
    raise(SIGKILL);
}

static int die_writing(void)
{
    const void *unreadable = mmap(NULL, 999, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, die);
    return MPI_File_write_at(*handle(), 0, unreadable, 999, MPI_BYTE, MPI_STATUS_IGNORE);
}

static void exit_by_choice(int signal)
{
    _exit(signal + 27);
}

static bool is(const char *verb)
{
    return strcmp(words[0], verb) == 0;
}

static int take_step(void)
{
    if (is("open"))
        return open_file();
    if (is("close"))
        return MPI_File_close(handle());
    if (is("sync"))
        return MPI_File_sync(*handle());
    if (is("resize"))
        return MPI_File_set_size(*handle(), number(2));
    if (is("delete"))
        return MPI_File_delete(words[1], MPI_INFO_NULL);
    if (is("write") || is("read"))
        return transfer(is("write"));
    if (is("size"))
        return check_size();
    if (is("info"))
        return print_info();
    if (is("die-writing"))
        return die_writing();
    if (is("await"))
        return await_file();
    if (is("pause"))
        return pause_for_file();
    if (is("rename"))
        return rename(words[1], words[2]) ? MPI_ERR_IO : MPI_SUCCESS;
    if (is("unlink"))
        return unlink(words[1]) ? MPI_ERR_IO : MPI_SUCCESS;
    if (is("exit"))
        exit((int)number(1));
    if (is("raise"))
        return raise((int)number(1));
    if (is("abort"))
        return MPI_Abort(MPI_COMM_WORLD, (int)number(1));
    if (is("handle-sigterm"))
        return signal(SIGTERM, exit_by_choice) == SIG_ERR;
    CHECK(is("barrier") || is("die"));
    MPI_Barrier(MPI_COMM_WORLD);
    return is("die") && raise(SIGKILL);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 1; i < argc; i++) {
        char *step = argv[i];
        bool may_fail = *step == '?';
        step += may_fail;
        if (step[1] == '/' && *step - '0' != rank)
            continue;
        step += step[1] == '/' ? 2 : 0;
        for (int count = 0; count < 31; count++)
            words[count] = strsep(&step, ",");
        CHECK(words[0]);
        int code = take_step(), length;
        char text[MPI_MAX_ERROR_STRING];
        if (code != MPI_SUCCESS && MPI_Error_string(code, text, &length) == MPI_SUCCESS)
            printf("error: %s\n", text);
        fflush(stdout);
        CHECK(code == MPI_SUCCESS || may_fail);
    }
    return MPI_Finalize();
}
