/*
 * Does what its arguments say, one step each. "2/" before a step gives it to rank 2 alone. A step
 * that fails prints "error: TEXT" and ends the job, unless it starts with "?". H is a handle's
 * number. A number that ends in "r" is multiplied by the rank.
 *
 *   open,H,world|self,rw|ro|wo|scratch,FILE[,KEY=VALUE]...
 *   close,H   sync,H   resize,H,SIZE   delete,FILE   write,H,OFFSET,LENGTH,BYTE
 *   read,H,OFFSET,LENGTH,BYTE   size,H,SIZE    these two check
 *   view,H,LENGTH,STRIDE    runs of bytes with gaps
 *   info,H,KEY       prints "KEY=VALUE"
 *   hand-on,H        the next open starts from this handle's hints
 *   rename,OLD,NEW   unlink,FILE   lock,FILE    by POSIX
 *   sh,COMMAND       in another process, which has no library
 *   barrier   handle-sigterm   exit,STATUS   quick-exit,STATUS   raise,SIGNAL   abort,STATUS
 *   die              all ranks, together, by SIGKILL
 *   die-writing,H    by SIGKILL, once the library has begun to read the buffer
 *   fault[,H]        a segfault, within a write if there is a handle
 *   abort-on,SIGNAL  as PETSc does: a handler calls MPI_Abort with the signal's number
 *   await,NAME       waits for the file NAME
 *   pause,NAME       prints "paused NAME" once all ranks are there, and waits for the file NAME
 */
#include "../check.h"

#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

static MPI_File files[400];
static MPI_Info handed_on = MPI_INFO_NULL;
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
    MPI_Info info = handed_on;
    handed_on = MPI_INFO_NULL;
    if (info == MPI_INFO_NULL)
        MPI_Info_create(&info);
    CHECK(words[2] && words[3] && words[4]);
    for (char **hint = words + 5; *hint; hint++) {
        const char *key = strsep(hint, "=");
        MPI_Info_set(info, key, *hint);
    }
    int mode = strcmp(words[3], "ro") == 0   ? MPI_MODE_RDONLY
               : strcmp(words[3], "wo") == 0 ? MPI_MODE_WRONLY
                                             : MPI_MODE_RDWR | MPI_MODE_CREATE;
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

static int set_view(void)
{
    MPI_Datatype run, type;
    MPI_Type_contiguous((int)number(2), MPI_BYTE, &run);
    MPI_Type_create_resized(run, 0, number(3), &type);
    MPI_Type_commit(&type);
    int code = MPI_File_set_view(*handle(), 0, MPI_BYTE, type, "native", MPI_INFO_NULL);
    MPI_Type_free(&type);
    MPI_Type_free(&run);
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

static void abort_job(int signal)
{
    MPI_Abort(MPI_COMM_WORLD, signal); /* NOLINT(bugprone-signal-handler,cert-sig30-c) */
}

static int fault(void)
{
    enum { BYTES = 1 << 19 };
    char *data = mmap(NULL, BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(data != MAP_FAILED && mprotect(data + BYTES / 2, BYTES / 2, PROT_NONE) == 0);
    if (words[1])
        return MPI_File_write_at(*handle(), 0, data, BYTES, MPI_BYTE, MPI_STATUS_IGNORE);
    return *(volatile char *)(data + BYTES / 2);
}

static bool is(const char *verb)
{
    return strcmp(words[0], verb) == 0;
}

static int end_early(void)
{
    if (is("exit"))
        exit((int)number(1));
    if (is("quick-exit"))
        quick_exit((int)number(1));
    if (is("raise"))
        return raise((int)number(1));
    if (is("abort"))
        return MPI_Abort(MPI_COMM_WORLD, (int)number(1));
    if (is("fault"))
        return fault();
    CHECK(is("die"));
    MPI_Barrier(MPI_COMM_WORLD);
    return raise(SIGKILL);
}

static int take_step(void)
{
    if (is("open"))
        return open_file();
    if (is("close"))
        return MPI_File_close(handle());
    if (is("sync"))
        return MPI_File_sync(*handle());
    if (is("view"))
        return set_view();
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
    if (is("lock"))
        return lockf(open(words[1], O_RDWR), F_LOCK, 0) ? MPI_ERR_IO : MPI_SUCCESS;
    if (is("sh"))
        return system(words[1]) ? MPI_ERR_IO : MPI_SUCCESS; /* NOLINT(cert-env33-c) */
    if (is("hand-on"))
        return MPI_File_get_info(*handle(), &handed_on);
    if (is("handle-sigterm"))
        return signal(SIGTERM, exit_by_choice) == SIG_ERR;
    if (is("abort-on"))
        return signal((int)number(1), abort_job) == SIG_ERR;
    return is("barrier") ? MPI_Barrier(MPI_COMM_WORLD) : end_early();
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
