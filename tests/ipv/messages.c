/* Arrays that are passed to MPI. */
#include "cases.h"

static void smooth(const double *u, double *t, int from, int to)
{
    for (int i = from; i <= to; i++)
        t[i] = (u[i - 1] + u[i] + u[i + 1]) / 3;
}

static void post_halos(double *u, MPI_Request requests[4])
{
    MPI_Irecv(&u[0], 1, MPI_DOUBLE, LEFT, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Irecv(&u[n + 1], 1, MPI_DOUBLE, RIGHT, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Isend(&u[n], 1, MPI_DOUBLE, RIGHT, 0, MPI_COMM_WORLD, &requests[2]);
    MPI_Isend(&u[1], 1, MPI_DOUBLE, LEFT, 1, MPI_COMM_WORLD, &requests[3]);
}

static void overlapped(void)
{
    double *u = fresh(n + 2), *t = fresh(n + 2);
#pragma mpipmem persist(u [0:n + 2])
    for (int step = 0; step < STEPS; step++) {
        MPI_Request requests[4];
        MPI_Status statuses[4];
        post_halos(u, requests);
        smooth(u, t, 2, n - 1);
        MPI_Waitall(4, requests, statuses);
        die_at(step);
        smooth(u, t, 1, 1);
        smooth(u, t, n, n);
        memcpy(u + 1, t + 1, n * sizeof *u);
    }
    finish(u, n + 2);
    free(t);
}

/* The halos that one iteration receives are read again in the next. */
static void swapped_halos(void)
{
    double *u = fresh(n + 2), *v = fresh(n + 2), sum = 0;
#pragma mpipmem persist(u [0:n + 2], v [0:n + 2])
    for (int step = 0; step < STEPS; step++) {
        MPI_Request requests[4];
        MPI_Status statuses[4];
        sum += v[0] + v[n + 1];
        post_halos(u, requests);
        MPI_Waitall(4, requests, statuses);
        smooth(u, v, 1, n);
        die_at(step);
        double *last = u;
        u = v;
        v = last;
    }
    show(&sum, sizeof sum);
    finish(u, n + 2);
    finish(v, n + 2);
}

/* The array is copied, or sent home, while a receive into it is in flight. */
static void moved_in_flight(void)
{
    double *u = fresh(n + 2), *t = fresh(n + 2);
#pragma mpipmem persist(u [0:n + 2])
    for (int step = 0; step < STEPS; step++) {
        MPI_Request request;
        MPI_Irecv(&u[0], 1, MPI_DOUBLE, LEFT, 0, MPI_COMM_WORLD, &request);
        if (step % 4 == 1)
            for (int i = 1; i <= n; i++)
                u[1 + i * i % n] += 1;
        if (step == 8 && !memchr(u + 1, 0x40, n * sizeof *u))
            abort();
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Send(&u[n], 1, MPI_DOUBLE, RIGHT, 0, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        smooth(u, t, 1, n);
        die_at(step);
        memcpy(u + 1, t + 1, n * sizeof *u);
    }
    finish(u, n + 2);
    free(t);
}

static void collectives(void)
{
    double *u = fresh(n), *v = fresh(n), *w = fresh(n), *x = fresh(2 * ranks),
           *y = fresh(2 * ranks);
#pragma mpipmem persist(u [0:n], v [0:n], w [0:n], x [0:2 * ranks])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++)
            u[i] = u[i] * 0.25 + v[i] + w[i] + x[0] + rank;
        MPI_Allreduce(MPI_IN_PLACE, u, n, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
        MPI_Bcast(v, n / 2, MPI_DOUBLE, step % ranks, MPI_COMM_WORLD);
        die_at(step);
        MPI_Sendrecv(u, n, MPI_DOUBLE, LEFT, 0, w, n, MPI_DOUBLE, RIGHT, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        memcpy(y, u, 2 * ranks * sizeof *y);
        MPI_Alltoall(y, 2, MPI_DOUBLE, x, 2, MPI_DOUBLE, MPI_COMM_WORLD);
    }
    finish(u, n);
    finish(v, n);
    finish(w, n);
    finish(x, 2 * ranks);
    free(y);
}

static void columns(void)
{
    int m = n / 50;
    double *u = fresh(m * 50), *t = fresh(m * 50);
    MPI_Datatype column;
    MPI_Type_vector(m, 1, 50, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
#pragma mpipmem persist(u [0:m * 50])
    for (int step = 0; step < STEPS; step++) {
        MPI_Request request;
        MPI_Irecv(u + 49, 1, column, RIGHT, 1, MPI_COMM_WORLD, &request);
        MPI_Sendrecv(u + 48, 1, column, RIGHT, 0, u, 1, column, LEFT, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Send(u + 1, 1, column, LEFT, 1, MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        die_at(step);
        for (int i = 0; i < m; i++)
            for (int j = 1; j < 49; j++)
                t[i * 50 + j] = (u[i * 50 + j + 1] + u[i * 50 + j - 1]) / 2;
        for (int i = 0; i < m; i++)
            memcpy(u + i * 50 + 1, t + i * 50 + 1, 48 * sizeof *u);
    }
    MPI_Type_free(&column);
    finish(u, m * 50);
    free(t);
}

static void absolute_addresses(void)
{
    double *u = fresh(n), theirs[2] = {0, 0};
    MPI_Aint address;
    MPI_Datatype there;
    MPI_Get_address(u + 5, &address);
    MPI_Type_create_hindexed_block(1, 2, &address, MPI_DOUBLE, &there);
    MPI_Type_commit(&there);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++)
            u[i] = u[i] * 0.5 + theirs[i % 2];
        die_at(step);
        MPI_Sendrecv(MPI_BOTTOM, 1, there, LEFT, 0, theirs, 2, MPI_DOUBLE, RIGHT, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    }
    MPI_Type_free(&there);
    finish(u, n);
}

/* Ranks that don't communicate may stop at different iterations. */
static void independent(void)
{
    double *u = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS + 3 * rank; step++) {
        for (int i = 0; i < n; i++)
            u[i] = u[i] * 0.5 + step;
        die_at(step);
    }
    finish(u, n);
}

static void in_groups(void)
{
    double *u = fresh(n), sum = 0;
    MPI_Comm group;
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &group);
#pragma mpipmem persist(u [0:n]) comm(group)
    for (int step = 0; step < STEPS + (rank == 0); step++) {
        MPI_Allreduce(&u[1], &sum, 1, MPI_DOUBLE, MPI_MAX, group);
        die_at(step);
        for (int i = 0; i < n; i++)
            u[i] = u[i] * 0.5 + sum;
    }
    MPI_Comm_free(&group);
    finish(u, n);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(overlapped), CASE(swapped_halos),      CASE(moved_in_flight), CASE(collectives),
        CASE(columns),    CASE(absolute_addresses), CASE(independent),     CASE(in_groups)};
    return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
