/* Ways of updating an array. */
#include "cases.h"

static void basic(void)
{
    double *u = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++)
            u[i] = u[i] * 0.5 + parameter;
        die_at(step);
    }
    finish(u, n);
}

static void update_twice(double *u, double *v, int count)
{
    for (int i = 0; i < count; i++) {
        u[i] = u[i] + 0.25;
        v[i] = v[i] * 0.5 + u[i];
        u[i] = u[i] * 0.75;
    }
}

static void post_update(void)
{
    double *u = fresh(n), *v = fresh(n), sum = 0;
#pragma mpipmem persist(u [0:n], v [0:n])
    for (int step = 0; step < STEPS; step++) {
        update_twice(u, v, n);
        die_at(step);
        for (int i = 0; i < n; i++)
            sum += u[i] *= 1.01;
    }
    show(&sum, sizeof sum);
    finish(u, n);
    finish(v, n);
}

static void nonuniform(void)
{
    double *u = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 1; i < n - 1; i++)
            u[i] = u[i] + 0.5;
        die_at(step);
        for (int i = 0; i < n; i++)
            u[i] = u[i] * 0.9;
    }
    finish(u, n);
}

static void hidden_nonuniform(void)
{
    double *u = fresh(n);
    int margin = (int)parameter;
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = margin; i < n - margin; i++)
            u[i] = u[i] + 0.5;
        die_at(step);
        for (int i = 0; i < n; i++)
            u[i] = u[i] * 0.9;
    }
    finish(u, n);
}

static void changing(void)
{
    double *u = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        int last = step < 3 ? n : n / (step % 3 + 1);
        if (step != 7)
            for (int i = step > 4 ? step : 0; i < last; i++)
                u[i] = u[i] * 0.9 + step;
        die_at(step);
        if (step == 9)
            for (int i = 0; i < n; i += 3)
                u[i] += u[n - 1 - i];
    }
    finish(u, n);
}

static void gauss_seidel(void)
{
    double *u = fresh(n), *v = fresh(n);
#pragma mpipmem persist(u [0:n], v [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 1; i < n - 1; i++)
            u[i] = (u[i - 1] + u[i + 1]) / 2;
        die_at(step);
        for (int i = n - 3; i >= 2; i--)
            v[i] = (v[i - 2] + v[i] + v[i + 2]) / 3;
    }
    finish(u, n);
    finish(v, n);
}

static void conditional(void)
{
    double *u = fresh(n), *v = fresh(n);
#pragma mpipmem persist(u [0:n], v [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++)
            if (u[i] > step)
                u[i] -= 0.5;
        die_at(step);
        for (int i = 0; i < n; i++)
            v[(i * i + step) % n] += u[i];
    }
    finish(u, n);
    finish(v, n);
}

static void guarded(void)
{
    double *u = fresh(n), *t = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++)
            t[i] = (i > 0 ? u[i - 1] : 0) / 2 + (i < n - 1 ? u[i + 1] : 1) / 2;
        memcpy(u, t, n * sizeof *u);
        die_at(step);
    }
    finish(u, n);
    free(t);
}

static void periodic(void)
{
    double *u = fresh(n + 2), *t = fresh(n + 2);
#pragma mpipmem persist(u [1:n])
    for (int step = 0; step < STEPS; step++) {
        u[0] = u[n];
        u[n + 1] = u[1];
        for (int i = 1; i <= n; i++)
            t[i] = (u[i - 1] + u[i] + u[i + 1]) / 3;
        die_at(step);
        for (int i = 1; i <= n; i++)
            u[i] = t[i];
    }
    finish(u, n + 2);
    free(t);
}

/* Cells that are read before they are written are no ghosts. */
static void accumulated_edge(void)
{
    double *u = fresh(n), *t = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        u[0] += 1;
        die_at(step);
        for (int i = 1; i < n; i++)
            t[i] = (u[i - 1] + u[i]) / 2;
        memcpy(u + 1, t + 1, (n - 1) * sizeof *u);
    }
    finish(u, n);
    free(t);
}

static void cube(void)
{
    unsigned m = n / 100;
    double *u = fresh(m * m * m), *t = fresh(m * m * m);
#pragma mpipmem persist(u [0:m * m * m])
    for (int step = 0; step < STEPS; step++) {
        for (unsigned i = 1; i < m - 1; i++)
            for (unsigned j = 1; j < m - 1; j++)
                for (unsigned k = 1; k < m - 1; k++) {
                    unsigned at = (i * m + j) * m + k;
                    t[at] = (u[at - 1] + u[at + m] + u[at - m * m]) / 3;
                }
        die_at(step);
        for (unsigned k = 1; k < m - 1; k++)
            for (unsigned j = 1; j < m - 1; j++)
                for (unsigned i = 1; i < m - 1; i++)
                    u[(i * m + j) * m + k] = t[(i * m + j) * m + k];
    }
    finish(u, m * m * m);
    free(t);
}

static void particles(void)
{
    struct particle {
        double x, v;
    } *p = (struct particle *)fresh(2 * n);
#pragma mpipmem persist(p [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++) {
            p[i].v -= 0.1 * p[i].x;
            p[i].x += 0.1 * p[i].v;
        }
        die_at(step);
    }
    finish(&p->x, 2 * n);
}

static void repeated_sweeps(void)
{
    double *u = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int pass = 0; pass < n / 1000; pass++)
            for (int i = 0; i < n; i++)
                u[i] = u[i] * 0.99 + pass;
        die_at(step);
    }
    finish(u, n);
}

static void shifted(void)
{
    double *u = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        memmove(u + 1, u, (n - 1) * sizeof *u);
        die_at(step);
        u[0] = u[n - 1] + step;
    }
    finish(u, n);
}

/* The inner loop stops where the data says. */
static void cut_short(void)
{
    double *u = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++) {
            if (u[i] > 20 - step)
                break;
            u[i] += 0.125;
        }
        die_at(step);
    }
    finish(u, n);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(basic),           CASE(post_update),      CASE(nonuniform),  CASE(hidden_nonuniform),
        CASE(changing),        CASE(gauss_seidel),     CASE(conditional), CASE(guarded),
        CASE(periodic),        CASE(accumulated_edge), CASE(cube),        CASE(particles),
        CASE(repeated_sweeps), CASE(shifted),          CASE(cut_short)};
    return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
