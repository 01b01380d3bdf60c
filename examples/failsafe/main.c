/* Runs one of the three applications on a file, which gets random input first if it is empty.
 *
 *     mpicc -O2 [a-z]*.c $(pkg-config --cflags --libs mpipmem) -o failsafe
 *     MPIPMEM_FAILSAFE=all MPIPMEM_PATH=/dev/shm/demo/%r mpiexec -n 2 ./failsafe blur image
 *     mpipmem versions image
 *
 * It prints "blur: T s", and the last command lists the versions that its syncs have left. */
#include "apps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: failsafe walk  FILE [--size CHUNKS] [--chunk BYTES] [--steps N] [--sync-every N]\n"
    "       failsafe graph FILE [--size VERTICES] [--steps MULTIPLICATIONS]\n"
    "       failsafe blur  FILE [--size SIDE] [--steps PASSES]\n"
    "Each also takes --work ROUNDS, more computation in each step. Numbers go from 1 to 10^9.\n";

static const struct app *find_app(const char *name)
{
    const struct app *apps[] = {&app_walk, &app_graph, &app_blur, NULL};
    const struct app **app = apps;
    while (*app && strcmp((*app)->name, name) != 0)
        app++;
    return *app;
}

static int64_t *find_option(const struct app *app, const char *flag, struct app_options *options)
{
    if (strcmp(flag, "--size") == 0)
        return &options->size;
    if (strcmp(flag, "--steps") == 0)
        return &options->steps;
    if (strcmp(flag, "--work") == 0)
        return &options->work;
    if (app == &app_walk && strcmp(flag, "--chunk") == 0)
        return &options->chunk;
    if (app == &app_walk && strcmp(flag, "--sync-every") == 0)
        return &options->sync_every;
    return NULL;
}

static bool parse_options(const struct app *app, char **words, struct app_options *options)
{
    *options = app->defaults;
    for (; words[0]; words += 2) {
        int64_t *option = find_option(app, words[0], options);
        if (!option || !words[1])
            return false;
        char *end;
        *option = strtoll(words[1], &end, 10);
        if (*end || *option < 1 || *option > 1000000000)
            return false;
    }
    return true;
}

static void run(const struct app *app, const char *name, const struct app_options *options)
{
    MPI_File file;
    MPI_Offset size;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, name, MPI_MODE_RDWR | MPI_MODE_CREATE, MPI_INFO_NULL, &file);
    MPI_File_get_size(file, &size);
    MPI_Barrier(MPI_COMM_WORLD); /* all see the size before any changes it */
    if (size == 0) {
        app->prepare(file, options);
        app_publish(file);
    }
    app->run(file, options);
    MPI_File_close(&file);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const struct app *app = argc >= 3 ? find_app(argv[1]) : NULL;
    struct app_options options;
    bool understood = app && parse_options(app, argv + 3, &options);

    if (understood) {
        double start = MPI_Wtime();
        run(app, argv[2], &options);
        if (rank == 0)
            printf("%s: %.3f s\n", app->name, MPI_Wtime() - start);
    } else if (rank == 0) {
        (void)fputs(usage, stderr);
    }
    MPI_Finalize();
    return understood ? 0 : 2;
}
