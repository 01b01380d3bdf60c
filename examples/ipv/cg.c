/* Conjugate gradients on a sparse matrix in compressed rows, divided among the ranks. x, r and p
 * are versioned in place; rho and the count are saved without being named.
 *
 *     mpipmem-ipv -O2 cg.c -o cg -lm
 *     mpiexec -n 4 ./cg [ROWS-PER-RANK]
 *
 * It prints "N iterations, |r| R, |x| X", also when it was killed and run again. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

struct matrix {
    int rows;
    int *start, *column;
    double *value;
};

/* This rank's rows of a diagonally dominant matrix with five bands. */
static struct matrix *make_matrix(int rows, int rank, int ranks)
{
    static const int bands[] = {-17, -1, 0, 1, 17};
    struct matrix *a = malloc(sizeof *a);
    *a = (struct matrix){rows, calloc(rows + 1, sizeof(int)), calloc(rows, 5 * sizeof(int)),
                         calloc(rows, 5 * sizeof(double))};
    for (int i = 0, k = 0; i < rows; a->start[++i] = k)
        for (int band = 0; band < 5; band++) {
            int j = rank * rows + i + bands[band];
            if (j < 0 || j >= rows * ranks)
                continue;
            a->column[k] = j;
            a->value[k++] = bands[band] == 0 ? 4.05 : -1;
        }
    return a;
}

static void multiply(const struct matrix *a, const double *mine, double *whole, double *product)
{
    MPI_Allgather(mine, a->rows, MPI_DOUBLE, whole, a->rows, MPI_DOUBLE, MPI_COMM_WORLD);
    for (int i = 0; i < a->rows; i++) {
        double sum = 0;
        for (int k = a->start[i]; k < a->start[i + 1]; k++)
            sum += a->value[k] * whole[a->column[k]];
        product[i] = sum;
    }
}

static double dot(const double *x, const double *y, int n)
{
    double mine = 0, sum;
    for (int i = 0; i < n; i++)
        mine += x[i] * y[i];
    MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

static void add_scaled(double *y, double alpha, const double *x, int n)
{
    for (int i = 0; i < n; i++)
        y[i] += alpha * x[i];
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int n = argc > 1 ? atoi(argv[1]) : 1000000;
    struct matrix *a = make_matrix(n, rank, ranks);
    double *x = calloc(n, sizeof *x), *r = calloc(n, sizeof *r), *p = calloc(n, sizeof *p);
    double *q = calloc(n, sizeof *q), *whole = calloc((size_t)n * ranks, sizeof *whole);
    for (int i = 0; i < n; i++)
        p[i] = r[i] = 1 + (rank * n + i) % 7;

    double rho = dot(r, r, n), goal = 1e-20 * rho;
    int iterations = 0;
#pragma mpipmem persist(x [0:n], r [0:n], p [0:n])
    while (rho > goal) {
        multiply(a, p, whole, q);
        double alpha = rho / dot(p, q, n), previous = rho;
        add_scaled(x, alpha, p, n);
        add_scaled(r, -alpha, q, n);
        rho = dot(r, r, n);
        for (int i = 0; i < n; i++)
            p[i] = r[i] + rho / previous * p[i];
        iterations++;
    }

    double length = sqrt(dot(x, x, n));
    if (rank == 0)
        printf("%d iterations, |r| %.17g, |x| %.17g\n", iterations, sqrt(rho), length);
    void *all[] = {x, r, p, q, whole, a->start, a->column, a->value, a};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        free(all[i]);
    MPI_Finalize();
    return 0;
}
