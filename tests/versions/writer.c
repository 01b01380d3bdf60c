/*
 * writer FILE STEP...: a plain MPI-IO program that follows a script. The steps are
 *
 *     KEY=VALUE            a hint for the next open only
 *     open, close, sync
 *     look                 opens for reading only
 *     write:OFFSET:BYTES:K shared among the ranks; the byte at x is (x + K) mod 251 + 1
 *     size:BYTES
 *     dump:NAME            rank 0 copies the file, as it reads through MPI-IO, to NAME
 *     hang                 prints "hanging" and waits to be killed
 *
 * After each sync and close rank 0 prints "done". Where one of those or an open fails, each rank
 * prints the error, and the script goes on unless it was the open.
 */
#include "../check.h"

#include <stdbool.h>
#include <string.h>

static int rank, ranks;
static MPI_File file;
static MPI_Info info;

static bool report(const char *step, int code)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;
    if (code != MPI_SUCCESS && MPI_Error_string(code, text, &length) == MPI_SUCCESS)
        printf("%s failed: %s\n", step, text);
    else if (rank == 0 && strcmp(step, "open") != 0)
        printf("done\n");
    fflush(stdout);
    return code == MPI_SUCCESS;
}

static long long next_number(char **text)
{
    CHECK(**text == ':');
    return strtoll(*text + 1, text, 10);
}

static void write_share(char *numbers)
{
    long long offset = next_number(&numbers), bytes = next_number(&numbers);
    long long key = next_number(&numbers);
    long long from = offset + bytes * rank / ranks, to = offset + bytes * (rank + 1) / ranks;
    unsigned char *data = malloc((size_t)(to - from) + 1);
    CHECK(data);
    for (long long x = from; x < to; x++)
        data[x - from] = (unsigned char)((x + key) % 251 + 1);
    CHECK_MPI(MPI_File_write_at(file, from, data, (int)(to - from), MPI_BYTE, MPI_STATUS_IGNORE));
    free(data);
}

static void dump(const char *name)
{
    MPI_Offset size;
    CHECK_MPI(MPI_File_get_size(file, &size));
    char *data = malloc((size_t)size + 1);
    FILE *out = fopen(name, "w");
    CHECK(data && out);
    CHECK_MPI(MPI_File_read_at(file, 0, data, (int)size, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK(fwrite(data, 1, (size_t)size, out) == (size_t)size && fclose(out) == 0);
    free(data);
}

static bool open_file(const char *name, int mode)
{
    int code = MPI_File_open(MPI_COMM_WORLD, name, mode, info, &file);
    MPI_Info_free(&info);
    MPI_Info_create(&info);
    return report("open", code);
}

static _Noreturn void hang(void)
{
    if (rank == 0)
        printf("hanging\n");
    fflush(stdout);
    for (;;)
        pause();
}

static bool take_step(const char *name, char *step)
{
    char *equals = strchr(step, '='), *colon = strchr(step, ':');
    if (equals) {
        *equals = '\0';
        MPI_Info_set(info, step, equals + 1);
    } else if (strcmp(step, "open") == 0) {
        return open_file(name, MPI_MODE_RDWR | MPI_MODE_CREATE);
    } else if (strcmp(step, "look") == 0) {
        return open_file(name, MPI_MODE_RDONLY);
    } else if (strcmp(step, "close") == 0) {
        report(step, MPI_File_close(&file));
    } else if (strcmp(step, "sync") == 0) {
        report(step, MPI_File_sync(file));
    } else if (strcmp(step, "hang") == 0) {
        hang();
    } else if (colon && strncmp(step, "write:", 6) == 0) {
        write_share(colon);
    } else if (colon && strncmp(step, "size:", 5) == 0) {
        CHECK_MPI(MPI_File_set_size(file, next_number(&colon)));
    } else {
        CHECK(colon && strncmp(step, "dump:", 5) == 0);
        if (rank == 0)
            dump(colon + 1);
    }
    return true;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Info_create(&info);
    for (int i = 2; i < argc && take_step(argv[1], argv[i]); i++)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Info_free(&info);
    MPI_Finalize();
    return 0;
}
