/* Memory that outlives an iteration, though the pragma does not name it or names only its table. */
#include "cases.h"

/* Its first write comes before its first read, as a scratch array's does. */
static void boundary_first(void)
{
    double *u = fresh(n), *v = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i += 2)
            v[i] = u[i];
        for (int i = 1; i < n; i += 2)
            v[i] += v[i - 1];
        die_at(step);
        for (int i = 0; i < n; i++)
            u[i] = (u[i] + v[n - 1 - i]) / 4;
    }
    finish(u, n);
}

static void sometimes_written(void)
{
    double *u = fresh(n), *once = fresh(n), *shrinking = fresh(n), *large = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        if (step == 0)
            for (int i = 0; i < n; i++)
                once[i] = u[i] * parameter;
        for (int i = 0; i < n - 100 * step; i++)
            shrinking[i] = u[i] + 1;
        for (int i = 0; i < n; i++)
            if (u[i] > 9)
                large[i] = u[i];
        die_at(step);
        for (int i = 0; i < n; i++)
            u[i] = (once[i] + shrinking[i] + large[i] + u[i]) / 8;
    }
    finish(u, n);
}

/* Each trip reads what the last iteration wrote in the next. */
static void read_ahead(void)
{
    double *u = fresh(n), *w = fresh(n + 1);
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++) {
            w[i] = u[i] + step;
            u[i] = w[i + 1] / 2;
        }
        die_at(step);
    }
    finish(u, n);
}

/* The last iteration leaves before it would refill the array. */
static void left_early(void)
{
    double *u = fresh(n), *t = fresh(n);
#pragma mpipmem persist(u [0:n])
    for (int step = 0;; step++) {
        u[step] += 1;
        if (step == STEPS - 1 && kill_at >= 0)
            die_at(kill_at);
        if (step == STEPS - 1)
            break;
        for (int i = 0; i < n; i++)
            t[i] = u[i] + step;
    }
    finish(t, n);
}

static double **grid(int rows, int columns)
{
    double **table = malloc(rows * sizeof *table);
    for (int i = 0; i < rows; i++)
        table[i] = fresh(columns);
    return table;
}

static void row_by_row(void)
{
    int m = 30;
    double **u = grid(m, 100), **v = grid(m, 100);
#pragma mpipmem persist(u [0:m] [0:100])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 1; i < m - 1; i++)
            for (int j = 1; j < 99; j++)
                v[i][j] = (u[i - 1][j] + u[i + 1][j] + u[i][j - 1]) / 3 + step;
        die_at(step);
        double **last = u, *row = v[1];
        u = v;
        v = last;
        u[1] = u[2];
        u[2] = row;
    }
    for (int i = 0; i < 4; i++)
        show(u[i], 100 * sizeof **u);
}

struct node {
    struct node *next;
    double (*update)(double);
    double values[3];
};

static double halve(double x)
{
    return x / 2 + 1;
}

static double negate(double x)
{
    return 3 - x;
}

static void linked_list(void)
{
    double *u = fresh(n);
    struct node *head = NULL;
    for (int i = 0; i < 50; i++) {
        struct node *node = malloc(sizeof *node);
        *node = (struct node){head, i % 3 ? halve : negate, {i, 1, 2}};
        head = node;
    }
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        int i = 0;
        for (struct node *node = head; node; node = node->next, i++)
            u[i] += node->values[step % 3] = node->update(node->values[i % 3]);
        die_at(step);
        struct node *second = head->next;
        head->next = second->next;
        second->next = head;
        head = second;
    }
    finish(u, n);
}

struct field {
    double *values;
    long age, spare[8];
};

static void swapped_structures(void)
{
    struct field *fields = malloc(2 * sizeof *fields);
    fields[0] = (struct field){.values = fresh(n)};
    fields[1] = (struct field){.values = fresh(n), .age = 5};
#pragma mpipmem persist(fields[0].values [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++)
            fields[0].values[i] += (double)fields[0].age;
        fields[0].age++;
        die_at(step);
        struct field first = fields[0];
        fields[0] = fields[1];
        fields[1] = first;
    }
    finish(fields[0].values, n);
    finish(fields[1].values, n);
}

/* The compiler takes `t` for scratch, and only the run shows that it is also read as `old`. */
static void aliased_scratch(void)
{
    double *u = fresh(n), *t = fresh(n);
    double *volatile hidden = t, *old = hidden;
#pragma mpipmem persist(u [0:n])
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < n; i++)
            u[i] = (u[i] + old[i]) / 2;
        die_at(step);
        for (int i = 0; i < n; i++)
            t[i] = u[i] + step;
    }
    finish(u, n);
}

static void declared_scratch(void)
{
    double *u = fresh(n), *t = fresh(n);
#pragma mpipmem persist(u [0:n]) scratch(t [0:n])
    for (int step = 0; step < STEPS; step++) {
        memset(t, 0, n * sizeof *t);
        for (int i = 0; i < n; i++)
            t[i * 7 % n] += u[i];
        die_at(step);
        for (int i = 0; i < n; i++)
            u[i] = t[i] / 2 + 1;
    }
    finish(u, n);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(boundary_first),     CASE(sometimes_written), CASE(read_ahead),
        CASE(left_early),         CASE(row_by_row),        CASE(linked_list),
        CASE(swapped_structures), CASE(aliased_scratch),   CASE(declared_scratch)};
    return run_cases(argc, argv, cases, sizeof cases / sizeof *cases);
}
