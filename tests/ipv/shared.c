/* Arrays whose address MPI learns before the loop. */
#include "cases.h"

static void persistent_requests(void)
{
    double *u = fresh(n + 2), *t = fresh(n + 2);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Recv_init(&u[0], 1, MPI_DOUBLE, LEFT, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Send_init(&u[n], 1, MPI_DOUBLE, RIGHT, 0, MPI_COMM_WORLD, &requests[1]);
#pragma mpipmem persist(u [0:n + 2])
    for (int step = 0; step < STEPS; step++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        for (int i = 1; i <= n; i++)
            t[i] = (u[i - 1] + u[i]) / 2;
        memcpy(u + 1, t + 1, n * sizeof *u);
        die_at(step);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    finish(u, n + 2);
    free(t);
}

static void window(void)
{
    double *u = fresh(n), theirs = 0;
    MPI_Win win;
    MPI_Win_create(u, n * sizeof *u, sizeof *u, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        MPI_Win_fence(0, win);
        MPI_Get(&theirs, 1, MPI_DOUBLE, RIGHT, 5, 1, MPI_DOUBLE, win);
        MPI_Win_fence(0, win);
        die_at(step);
        for (int i = 0; i < n; i++)
            u[i] = (u[i] + theirs) / 2;
    }
    MPI_Win_free(&win);
    finish(u, n);
}

/* Only the neighbour writes `inbox`, which the pragma does not name. */
static void accumulated_into(void)
{
    double *u = fresh(n), *inbox = fresh(4);
    MPI_Win win;
    MPI_Win_create(inbox, 4 * sizeof *u, sizeof *u, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        MPI_Win_fence(0, win);
        MPI_Accumulate(u, 4, MPI_DOUBLE, RIGHT, 0, 4, MPI_DOUBLE, MPI_SUM, win);
        MPI_Win_fence(0, win);
        die_at(step);
        for (int i = 0; i < n; i++)
            u[i] = u[i] / 2 + inbox[i % 4] / 16;
    }
    MPI_Win_free(&win);
    finish(u, n);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(persistent_requests), CASE(window),
                                             CASE(accumulated_into)};
    return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
