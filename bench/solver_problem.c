#include "solver_problem.h"

#include "bench.h"

#include "core/base/util.h"

#include <stdlib.h>

enum { NEAR = 20000 };

static void *allocate(int64_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory) {
        bench_require(false, "out of memory");
        abort();
    }
    return memory;
}

static struct problem place(int64_t n, int part, int parts)
{
    struct problem problem = {.n = n, .first = n * part / parts};
    problem.rows = n * (part + 1) / parts - problem.first;
    problem.start = allocate(problem.rows + 1, sizeof *problem.start);
    problem.b = allocate(problem.rows, sizeof *problem.b);
    return problem;
}

static void allocate_entries(struct problem *problem, int64_t entries)
{
    problem->columns = allocate(entries, sizeof *problem->columns);
    problem->values = allocate(entries, sizeof *problem->values);
}

struct problem problem_poisson(int64_t side, int64_t layers, int part, int parts)
{
    struct problem problem = place(side * side * layers, part, parts);
    allocate_entries(&problem, 7 * problem.rows);
    const int64_t step[] = {1, side, side * side}, cells[] = {side, side, layers};
    for (int64_t i = 0, e = 0; i < problem.rows; i++) {
        int64_t row = problem.first + i;
        for (int k = -3; k <= 3; k++) {
            int axis = k ? abs(k) - 1 : 0, sign = (k > 0) - (k < 0);
            int64_t at = row / step[axis] % cells[axis] + sign;
            if (at >= 0 && at < cells[axis]) {
                problem.columns[e] = row + sign * step[axis];
                problem.b[i] += problem.values[e++] = k ? -1 : 6;
            }
        }
        problem.start[i + 1] = e;
    }
    return problem;
}

/* Counts an entry in `start` or, once there is room, stores it there and moves that on. */
static void add_entry(struct problem *problem, int64_t row, int64_t column, double value)
{
    int64_t i = row - problem->first;
    if (i < 0 || i >= problem->rows)
        return;
    int64_t e = problem->start[i + (problem->values ? 1 : 2)]++;
    if (problem->values) {
        problem->columns[e] = column;
        problem->values[e] = value;
    }
}

/* Every rank draws the whole graph, and keeps its rows. */
static void draw_graph(struct problem *problem)
{
    int64_t n = problem->n;
    uint64_t seed = 1;
    for (int64_t i = 0; i < n; i++) {
        add_entry(problem, i, i, 1e-6);
        uint64_t most_edges = core_random(&seed) % 8 ? 6 : 46;
        for (uint64_t edges = 1 + core_random(&seed) % most_edges; edges > 0; edges--) {
            int64_t reach = core_random(&seed) % 20 ? CORE_MIN(NEAR, n - 1) : n - 1;
            int64_t j = (i + 1 + (int64_t)(core_random(&seed) % reach)) % n;
            double weight = 1.0 / (double)(1 << core_random(&seed) % 24);
            add_entry(problem, i, j, -weight);
            add_entry(problem, j, i, -weight);
        }
    }
}

struct problem problem_irregular(int64_t n, int part, int parts)
{
    struct problem problem = place(n, part, parts);
    draw_graph(&problem);
    for (int64_t i = 2; i < problem.rows + 2; i++)
        problem.start[i] += problem.start[i - 1];
    allocate_entries(&problem, problem.start[problem.rows + 1]);
    draw_graph(&problem);
    for (int64_t i = 0; i < problem.rows; i++) {
        double sum = 0;
        int64_t diagonal = 0;
        for (int64_t e = problem.start[i]; e < problem.start[i + 1]; e++) {
            if (problem.columns[e] == problem.first + i)
                diagonal = e;
            else
                sum += problem.values[e];
        }
        problem.values[diagonal] -= sum;
        problem.b[i] = (double)((problem.first + i) % 7);
    }
    return problem;
}

void problem_free(struct problem *problem)
{
    free(problem->start);
    free(problem->columns);
    free(problem->values);
    free(problem->b);
}
