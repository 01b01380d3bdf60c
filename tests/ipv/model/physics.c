/* None of this file's variables can be seen from the loop's. */
#include "model.h"

#include <math.h>
#include <stdlib.h>

double viscosity;
static double *forcing, *memory;
static double (*shape)(double);
static int calls;

struct run *set_up(int n, int rank)
{
    struct run *run = malloc(sizeof *run);
    run->steps = (int)setting("STEPS", 10);
    run->dt = setting("DT", 0.5);
    run->u = calloc(n, sizeof *run->u);
    viscosity = setting("VISCOSITY", 0.1);
    shape = setting("SHAPE", 0) ? cos : sin;
    forcing = malloc(n * sizeof *forcing);
    memory = calloc(n, sizeof *memory);
    for (int i = 0; i < n; i++)
        forcing[i] = rank == 1 && i == 1 ? setting("FORCING", 1) : i % 5;
    return run;
}

void advance(struct run *run, int n)
{
    double strength = shape(++calls);
    for (int i = 0; i < n; i++) {
        memory[i] = memory[i] / 2 + run->u[i];
        run->u[i] += run->dt * (strength * forcing[i] - viscosity * memory[i]);
    }
    if (now() - run->started > 3600)
        exit(1);
}
