/* Ways of reaching an array, of carrying scalars, and of leaving a loop. */
#include "cases.h"

#include <assert.h>

enum { SIDE = 48 };

static double plate[SIDE][SIDE], scratch[SIDE][SIDE];
static double *current, *other;
static double clock_time;

static void combine(double *to, const double *a, const double *b, int count)
{
    for (int i = 0; i < count; i++)
        to[i] = 0.5 * a[i] + 0.25 * b[i];
}

static void aliased(void)
{
    double *u = fresh(n);
    double *volatile hidden = u;
    double *same = hidden, *ahead = hidden + 1;
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        combine(same, u, same, n);
        die_at(step);
        combine(ahead, u, ahead, n - 1);
    }
    finish(u, n);
}

static void overlapping(void)
{
    double *u = fresh(n), *v = u + n / 4;
#pragma mpipmem persist(u [0:n / 2], v [0:n - n / 4])
    for (int step = 0; step < STEPS; step++) {
        combine(u, u, v, n / 2);
        die_at(step);
        combine(v, v, u, n - n / 4);
    }
    finish(u, n);
}

static void pooled(void)
{
    double *pool = fresh(4 * n), *u = pool, *v = pool + n, *w = pool + 2 * n;
#pragma mpipmem persist(u [0:n], v [0:n])
    for (int step = 0; step < STEPS; step++) {
        combine(w, u, v, n);
        combine(u, u, w, n);
        die_at(step);
        combine(v, w, v, n);
    }
    finish(pool, 2 * n);
}

static void swapped(void)
{
    double *u = fresh(n), *v = fresh(n);
#pragma mpipmem persist(u [0:n], v [0:n])
    for (int step = 0; step < STEPS; step++) {
        combine(v + 1, u, u + 2, n - 2);
        die_at(step);
        double *last = u;
        u = v;
        v = last;
    }
    finish(u, n);
    finish(v, n);
}

/* Only one of the two is named, and both pointers are in memory. */
static void swapped_globals(void)
{
    current = fresh(n);
    other = fresh(n);
#pragma mpipmem persist(current [0:n])
    for (int step = 0; step < STEPS; step++) {
        combine(other + 1, current, current + 2, n - 2);
        double *last = current;
        current = other;
        other = last;
        die_at(step);
    }
    finish(current, n);
    finish(other, n);
}

/* The partner of a named array is also read under its own name. */
static void swapped_statics(void)
{
    enum { COUNT = 2000 };
    static double one[COUNT], two[COUNT];
    double *u = one, *v = two, sum = 0;
    filled(one, COUNT);
#pragma mpipmem persist(one)
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < COUNT; i++)
            v[i] = u[i] / 2 + step;
        sum += two[5];
        die_at(step);
        double *last = u;
        u = v;
        v = last;
    }
    show(&sum, sizeof sum);
    show(two, sizeof two);
}

static void relax_plate(void)
{
    for (int i = 1; i < SIDE - 1; i++)
        for (int j = 1; j < SIDE - 1; j++)
            scratch[i][j] = (plate[i - 1][j] + plate[i + 1][j] + plate[i][j - 1]) / 3 + clock_time;
    for (int i = 1; i < SIDE - 1; i++)
        memcpy(&plate[i][1], &scratch[i][1], (SIDE - 2) * sizeof(double));
    clock_time += 0.125;
}

static void global_array(void)
{
    filled((double *)plate, SIDE * SIDE);
#pragma mpipmem persist(plate [0:SIDE] [0:SIDE])
    while (clock_time < STEPS * 0.125) {
        relax_plate();
        die_at((int)(clock_time * 8) - 1);
    }
    show(plate, sizeof plate);
}

static void iterate(double *restrict u, int *steps)
{
#pragma mpipmem persist(u [0:n])
    do {
        for (double *at = u; at < u + n; at++)
            *at = *at * 0.5 + *steps;
        die_at(*steps);
    } while (++*steps < STEPS);
}

static void callers_stack(void)
{
    double u[n];
    int steps = 0;
    iterate(filled(u, n), &steps);
    show(u, sizeof u);
}

static void row_pointers(void)
{
    int m = n / 100;
    double **rows = malloc(m * sizeof *rows), *all = fresh(m * 100);
    for (int i = 0; i < m; i++)
        rows[i] = all + i * 100;
    assert(m > 0);
#pragma mpipmem persist(rows[0] [0:m * 100])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < m; i++)
            for (int j = 0; j < 100; j++) {
                assert(rows[i][j] >= 0);
                rows[i][j] = rows[i][j] * 0.5 + j;
            }
        die_at(step);
    }
    finish(all, m * 100);
    free(rows);
}

struct simulation {
    double *u;
    double time;
    int size;
    unsigned seed;
    long counts[4];
};

static void advance(struct simulation *s)
{
    int draw = rand_r(&s->seed);
    for (int i = 0; i < s->size; i++)
        s->u[i] += s->time * (draw % 5);
    s->counts[draw % 4]++;
    s->time += 0.5;
}

static void in_a_structure(void)
{
    struct simulation *volatile hidden = malloc(sizeof *hidden);
    struct simulation *s = hidden;
    *s = (struct simulation){.u = fresh(n), .size = n, .seed = 7};
#pragma mpipmem persist(s->u [0:s->size])
    for (int step = 0; step < STEPS; step++) {
        advance(s);
        die_at(step);
    }
    show(s->counts, sizeof s->counts);
    finish(s->u, n);
    free(s);
}

static void unnamed(void)
{
    double *u = fresh(n), *sums = fresh(n), *history = fresh(STEPS);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        combine(u, u, u, n);
        combine(sums, sums, u, n);
        history[step] = u[step];
        die_at(step);
    }
    finish(u, n);
    finish(sums, n);
    finish(history, STEPS);
}

static void early_break(void)
{
    double *u = fresh(n), started = MPI_Wtime(), seconds = 0;
    int step = -1;
#pragma mpipmem persist(u [0:n])
    while (1) {
        die_at(++step);
        if (step % 4 == 1)
            continue;
        for (int i = 0; i < n; i++) {
            if (step == STEPS && i == n / 3)
                goto out;
            u[i] *= 0.9;
        }
        seconds += MPI_Wtime() - started;
        if (step == 2 * STEPS)
            break;
    }
out:
    assert(seconds >= 0);
    show(&step, sizeof step);
    finish(u, n);
}

static void break_before_update(void)
{
    double *u = fresh(n), *v = fresh(n);
#pragma mpipmem persist(u [0:n], v [0:n])
    for (int step = 0;; step++) {
        combine(u, u, v, n);
        die_at(step);
        if (step == STEPS)
            break;
        combine(v, v, u, n);
    }
    finish(u, n);
    finish(v, n);
}

static void cool(double *u, int count)
{
    static int calls;
    calls++;
    for (int i = 0; i < count; i++)
        u[i] -= 1.0 / calls;
}

static void through_a_pointer(void)
{
    void (*volatile function)(double *, int) = cool;
    double *u = fresh(n), *v = fresh(n);
#pragma mpipmem persist(u [0:n], v [0:n])
    for (int step = 0; step < STEPS; step++) {
        function(u, n);
        die_at(step);
        for (int i = 0; i < n; i++)
            v[i] += u[i];
    }
    finish(u, n);
    finish(v, n);
}

static void late_library_call(void)
{
    double *u = fresh(n);
    int zeros = 0;
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        combine(u, u, u, n);
        if (step > 3)
            zeros += (char *)memchr(u + 1, 0x3f, (n - 1) * sizeof *u) - (char *)u;
        die_at(step);
    }
    show(&zeros, sizeof zeros);
    finish(u, n);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(aliased),
                                             CASE(overlapping),
                                             CASE(pooled),
                                             CASE(swapped),
                                             CASE(swapped_globals),
                                             CASE(swapped_statics),
                                             CASE(global_array),
                                             CASE(callers_stack),
                                             CASE(row_pointers),
                                             CASE(in_a_structure),
                                             CASE(unnamed),
                                             CASE(early_break),
                                             CASE(break_before_update),
                                             CASE(through_a_pointer),
                                             CASE(late_library_call)};
    return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
