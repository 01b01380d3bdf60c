/* A small application in three files, with its settings in the environment. */
#include "model.h"

#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef CLAUSES
#define CLAUSES
#endif

double setting(const char *name, double otherwise)
{
    const char *text = getenv(name);
    return text ? atof(text) : otherwise;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    timer_start(TOTAL);
    int rank, n = (int)setting("SIZE", 1000);
    int kill_at = (int)setting("KILL", -1), pause_at = (int)setting("PAUSE", -1);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    struct run *run = set_up(n, rank);
    run->started = now();
    FILE *history = rank == 0 ? fopen("history.txt", "a") : NULL;
    double *u = run->u, sum = 0;
#pragma mpipmem persist(u [0:n]) CLAUSES
    for (int step = 0; step < run->steps; step++) {
        timer_start(STEP);
        advance(run, n);
        MPI_Allreduce(&u[1], &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        timer_stop(STEP);
        if (step == kill_at)
            raise(SIGKILL);
        if (step == pause_at) {
            fputs("paused\n", stderr);
            while (sleep(1000)) /* the library's handler of SIGTERM cuts a sleep short */
                continue;
        }
        if (history)
            fprintf(history, "%d %.17g\n", step, sum);
    }
    if (kill_at == run->steps)
        raise(SIGKILL);
    if (rank == 0)
        printf("%.17g %.17g %d\n", u[7], sum, timer_stop(TOTAL) >= 0);
    return MPI_Finalize();
}
