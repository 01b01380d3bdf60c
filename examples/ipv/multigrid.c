/* Multigrid V-cycles for -u'' = f on a line. The program does not use MPI itself.
 *
 *     mpipmem-ipv -O2 multigrid.c -o multigrid -lm
 *     ./multigrid [LEVELS [CYCLES]]
 *
 * It prints "u(1/2) U, residual R", also when it was killed and run again.
 *
 * The cycle is recursive, so the compiler leaves the choice for u to a traced first iteration:
 * MPIPMEM_VERBOSE=1 shows it. The coarse grids are scratch. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_LEVELS = 26 };

/* Points 0 and n + 1 are the boundary. f is scaled by the square of the spacing. */
static struct level {
    int n;
    double *u, *f, *r;
} levels[MAX_LEVELS];

static void find_residual(const struct level *grid)
{
    for (int i = 1; i <= grid->n; i++)
        grid->r[i] = grid->f[i] - (2 * grid->u[i] - grid->u[i - 1] - grid->u[i + 1]);
}

static void smooth(const struct level *grid)
{
    for (int pass = 0; pass < 2; pass++) {
        find_residual(grid);
        for (int i = 1; i <= grid->n; i++)
            grid->u[i] += grid->r[i] / 3;
    }
}

static void cycle(int level)
{
    const struct level *fine = &levels[level];
    smooth(fine);
    if (level == 0)
        return;
    const struct level *coarse = &levels[level - 1];
    find_residual(fine);
    for (int i = 1; i <= coarse->n; i++) {
        coarse->f[i] = fine->r[2 * i - 1] + 2 * fine->r[2 * i] + fine->r[2 * i + 1];
        coarse->u[i] = 0;
    }
    cycle(level - 1);
    for (int i = 1; i <= fine->n; i++)
        fine->u[i] += (coarse->u[i / 2] + coarse->u[(i + 1) / 2]) / 2;
    smooth(fine);
}

int main(int argc, char **argv)
{
    int top = (argc > 1 ? atoi(argv[1]) : 22) - 1;
    int cycles = argc > 2 ? atoi(argv[2]) : 40;
    if (top < 0 || top >= MAX_LEVELS)
        return 2;
    for (int level = 0; level <= top; level++) {
        int n = (2 << level) - 1;
        levels[level] =
            (struct level){n, calloc(n + 2, sizeof(double)), calloc(n + 2, sizeof(double)),
                           calloc(n + 2, sizeof(double))};
    }
    int n = levels[top].n;
    double *u = levels[top].u;
    for (int i = 1; i <= n; i++)
        levels[top].f[i] = sin(9.0 * i / n) / n / n;

#pragma mpipmem persist(u [0:n + 2])
    for (int done = 0; done < cycles; done++)
        cycle(top);

    double residual = 0;
    find_residual(&levels[top]);
    for (int i = 1; i <= n; i++)
        residual = fmax(residual, fabs(levels[top].r[i]));
    printf("u(1/2) %.17g, residual %.17g\n", u[(n + 1) / 2], residual);
    return 0;
}
