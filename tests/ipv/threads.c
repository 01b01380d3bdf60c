/* OpenMP inside persisted loops. Sums are of whole numbers, so that their order does not matter. */
#include "cases.h"

static void parallel_for(void)
{
    double *u = fresh(n), *v = fresh(n), *serial = calloc(n, sizeof *serial);
    long total = 0;
#pragma omp parallel for
    for (int i = 0; i < n; i++)
        u[i] += parameter;
#pragma mpipmem persist(u [0:n], v [0:n], serial [0:n])
    for (int step = 0; step < STEPS; step++) {
#pragma omp parallel for reduction(+ : total)
        for (int i = 1; i < n - 1; i++) {
            v[i] = (u[i - 1] + u[i + 1]) / 2 + step;
            total += (long)v[i];
        }
        die_at(step);
#pragma omp simd
        for (int i = 0; i < n; i++)
            serial[i] += (double)(total % 7);
        double *last = u;
        u = v;
        v = last;
    }
    show(&total, sizeof total);
    finish(u, n);
    finish(v, n);
    finish(serial, n);
}

struct model {
    double *u;
    long rounds, large;
};

static void advance(struct model *model, double *history, int step)
{
#pragma omp parallel if (n > 100)
    {
#pragma omp for schedule(dynamic, 100)
        for (int i = 0; i < n; i++) {
            model->u[i] = model->u[i] / 2 + (double)model->rounds;
            if (model->u[i] > 5) {
#pragma omp critical
                model->large++;
            }
        }
#pragma omp single
        {
            model->rounds++;
            history[step] = model->u[step];
        }
    }
}

/* Only the region, in another function, shows that the members and the history are carried. */
static void carried_in_a_region(void)
{
    struct model *model = calloc(1, sizeof *model);
    double *history = fresh(n);
    model->u = fresh(n);
#pragma mpipmem persist(model->u [0:n])
    for (int step = 0; step < STEPS; step++) {
        advance(model, history, step);
        die_at(step);
    }
    show(&model->rounds, sizeof model->rounds);
    show(&model->large, sizeof model->large);
    finish(model->u, n);
    finish(history, n);
    free(model);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(parallel_for), CASE(carried_in_a_region)};
    return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
