#include "esr/linalg/system.h"

#include "esr/comm/reduce.h"
#include "esr/linalg/vector.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A matrix is taken for symmetric if its skew is within this share of its mass. */
static const double DOUBLE_ROUNDING = 1e-13, SINGLE_ROUNDING = 1e-6;
/* The squares of the norms must stay far from the ends of the range of a double, so a b outside
 * these bounds is scaled. Inside them it never is, since stored states count on that. */
static const double LEAST_B = 1e-100, MOST_B = 1e120;

/* ---- What the user gives ---- */

static int place(struct esr_system *system, int64_t first, int64_t rows)
{
    if (first < 0 || rows < 0 || rows >= INT32_MAX || first > INT64_MAX - rows)
        return core_fail(MPI_ERR_ARG,
                         "%" PRId64 " rows from row %" PRId64 ": a rank takes 0 to 2^31 - 2 rows",
                         rows, first);
    if (system->placed && (first != system->first || (size_t)rows != system->rows))
        return core_fail(MPI_ERR_ARG, "a handle keeps its rows; create another for other rows");
    system->placed = true;
    system->first = first;
    system->rows = (size_t)rows;
    return MPI_SUCCESS;
}

/* The 2-norm, even where its square is out of range. NaN if an entry is not finite. */
static double norm(size_t n, const double *v)
{
    double squared = esr_vector_dot(n, v, v);
    if (isfinite(squared) && squared > LEAST_B * LEAST_B)
        return sqrt(squared);
    double most = 0;
    for (size_t i = 0; i < n; i++) {
        if (!isfinite(v[i]))
            return NAN;
        most = fabs(v[i]) > most ? fabs(v[i]) : most;
    }
    squared = 0;
    for (size_t i = 0; i < n && most > 0; i++)
        squared += (v[i] / most) * (v[i] / most);
    return fmin(most * sqrt(squared), 0x1p1000);
}

/* Row g has the weight of g mod BLOCK, times that of its block. */
static double project(const struct esr_system *system, const double *v)
{
    enum { BLOCK = 256 };
    double weight[BLOCK];
    double sum = 0;
    if (!system->sketched && !system->verbatim)
        return 0;
    for (uint64_t i = 0, seed = 0; i < BLOCK; i++)
        weight[i] = (double)(int64_t)core_random(&seed) * 0x1p-63;
    for (size_t i = 0, count; i < system->rows; i += count) {
        uint64_t row = (uint64_t)system->first + i;
        uint64_t block = row / BLOCK;
        count = CORE_MIN(BLOCK - row % BLOCK, system->rows - i);
        sum += (1 + (double)core_random(&block) * 0x1p-64) *
               esr_vector_dot(count, weight + row % BLOCK, v + i);
    }
    return sum;
}

static int copy_vector(const struct esr_system *system, const char *name, const double *from,
                       double **to, struct esr_sketch *sketch)
{
    if (!*to && !(*to = esr_alloc(system->rows, sizeof **to)))
        return core_fail_memory();
    if (system->rows > 0)
        memcpy(*to, from, system->rows * sizeof **to);
    *sketch = (struct esr_sketch){norm(system->rows, *to), project(system, *to)};
    for (size_t i = 0; isnan(sketch->norm) && !system->verbatim && i < system->rows; i++)
        if (!isfinite(from[i]))
            return core_fail(MPI_ERR_ARG, "%s is not finite in row %" PRId64, name,
                             system->first + (int64_t)i);
    return MPI_SUCCESS;
}

static uint64_t digest_rhs(const struct esr_system *system, uint64_t seed)
{
    size_t bytes = system->rows * sizeof(double);
    seed = core_hash(system->b, bytes, seed);
    return system->has_x0 ? core_hash(system->x0, bytes, seed) : seed;
}

int esr_system_set_rhs(struct esr_system *system, const double *b, const double *x0)
{
    system->has_b = false;
    system->has_x0 = x0 != NULL;
    system->exponent = 0;
    system->x0_sketch = (struct esr_sketch){0};
    if (!b && system->rows > 0)
        return core_fail(MPI_ERR_ARG, "b is NULL");
    ESR_TRY(copy_vector(system, "b", b, &system->b, &system->b_sketch));
    if (x0)
        ESR_TRY(copy_vector(system, "x0", x0, &system->x0, &system->x0_sketch));
    system->rhs_digest = system->verbatim ? 0 : digest_rhs(system, 0);
    system->has_b = true;
    return MPI_SUCCESS;
}

int esr_system_set_rows(struct esr_system *system, const struct esr_rows *rows, const double *b,
                        const double *x0, enum esr_precond_kind precond)
{
    ESR_TRY(place(system, rows->first, rows->count));
    esr_halo_free(&system->halo);
    esr_matrix_free(&system->matrix);
    esr_pattern_free(&system->pattern);
    ESR_TRY(esr_matrix_create(&system->matrix, rows, precond, NULL));
    ESR_TRY(esr_pattern_create(&system->pattern, rows));
    system->loaded = true;
    if (!b && rows->count > 0)
        return MPI_SUCCESS;
    ESR_TRY(esr_system_set_rhs(system, b, x0));
    system->matrix.summary.name = digest_rhs(system, system->matrix.summary.name);
    return MPI_SUCCESS;
}

int esr_system_set_values(struct esr_system *system, const double *values,
                          enum esr_precond_kind precond)
{
    if (!values && system->pattern.entries > 0)
        return core_fail(MPI_ERR_ARG, "the values are NULL");
    bool moved = false;
    int error = esr_pattern_fill(&system->pattern, values, precond, &system->matrix, &moved);
    if (moved)
        esr_halo_free(&system->halo);
    system->loaded = error == MPI_SUCCESS;
    return error;
}

int esr_system_set_operator(struct esr_system *system, int64_t first, int64_t rows,
                            struct esr_callback callback)
{
    ESR_TRY(place(system, first, rows));
    esr_halo_free(&system->halo);
    esr_matrix_free(&system->matrix);
    esr_pattern_free(&system->pattern);
    system->operator_ = callback;
    system->loaded = true;
    return MPI_SUCCESS;
}

void esr_system_free(struct esr_system *system)
{
    esr_halo_free(&system->halo);
    esr_matrix_free(&system->matrix);
    esr_pattern_free(&system->pattern);
    free(system->parts);
    free(system->b);
    free(system->x0);
}

/* ---- All parts together ---- */

static struct esr_summary own_summary(const struct esr_system *system)
{
    struct esr_summary own = system->matrix.summary;
    own.first = system->first;
    own.rows = (int64_t)system->rows;
    own.b = system->b_sketch;
    own.x0 = system->x0_sketch;
    own.problem = core_hash(&system->rhs_digest, sizeof system->rhs_digest, own.problem);
    own.flags |= system->reused ? ESR_REUSED : 0;
    own.flags |= system->has_x0 ? ESR_GUESSED : 0;
    own.flags |= system->preconditioner.apply ? ESR_PRECONDITIONER : 0;
    if (system->operator_.apply) {
        own.flags |= ESR_OPERATOR;
        own.last_column = -1;
    }
    return own;
}

static void add_sketch(struct esr_sketch *total, struct esr_sketch part)
{
    total->norm = hypot(total->norm, part.norm);
    total->projection += part.projection;
}

static int add_up(const struct esr_summary *parts, int count, struct esr_summary *total)
{
    *total = (struct esr_summary){.last_column = -1};
    for (const struct esr_summary *part = parts; part < parts + count; part++) {
        if (part->first != total->rows)
            return core_fail(MPI_ERR_ARG,
                             "part %d begins at row %" PRId64 ", but those before it have %" PRId64
                             " rows",
                             (int)(part - parts), part->first, total->rows);
        if ((part->flags ^ parts->flags) & (ESR_OPERATOR | ESR_PRECONDITIONER))
            return core_fail(MPI_ERR_ARG, "parts 0 and %d differ in which callbacks they have",
                             (int)(part - parts));
        total->rows += part->rows;
        total->last_column = CORE_MAX(total->last_column, part->last_column);
        total->name = core_hash(&part->name, sizeof part->name, total->name + part->first);
        total->problem = core_hash(&part->problem, sizeof part->problem, total->problem) | 1;
        total->unmatched += part->unmatched;
        total->skew += part->skew;
        total->mass += part->mass;
        add_sketch(&total->b, part->b);
        add_sketch(&total->x0, part->x0);
        total->flags |= part->flags;
    }
    return MPI_SUCCESS;
}

static int check_matrix(const struct esr_summary *total, bool single)
{
    if (total->last_column >= total->rows)
        return core_fail(MPI_ERR_ARG, "column %" PRId64 " is outside a matrix of %" PRId64 " rows",
                         total->last_column, total->rows);
    if (total->unmatched != 0 || fabs(total->skew) > SINGLE_ROUNDING * total->mass)
        return core_fail(MPI_ERR_ARG, "the matrix is not symmetric; give both of its triangles");
    if (!single && fabs(total->skew) > DOUBLE_ROUNDING * total->mass)
        return core_fail(MPI_ERR_ARG, "the matrix is not symmetric to double precision; if it "
                                      "was rounded to single, set the option symmetrize to yes");
    return MPI_SUCCESS;
}

static int exponent_of(const struct esr_system *system)
{
    double length = system->total.b.norm;
    bool in_range = length == 0 || (length >= LEAST_B && length <= MOST_B);
    return system->verbatim || in_range ? 0 : -ilogb(length);
}

/* Keeps about six digits of a number whose size is about 1, and no sign of a zero. */
static double coarsen(double number)
{
    return isfinite(number) ? round(number * 0x1p20) + 0.0 : 0;
}

uint64_t esr_system_sketch(const struct esr_system *system)
{
    const struct esr_summary *total = &system->total;
    const double figures[] = {
        (double)total->rows,           coarsen(log2(total->mass)),
        coarsen(log2(total->b.norm)),  coarsen(total->b.projection / total->b.norm),
        coarsen(log2(total->x0.norm)), coarsen(total->x0.projection / total->x0.norm)};
    return core_hash(figures, sizeof figures, 0);
}

int esr_system_summarize(struct esr_system *system, bool single)
{
    struct esr_comm *comm = system->comm;
    size_t bytes = (size_t)comm->parts * sizeof *system->parts;
    if (!system->parts && !(system->parts = malloc(bytes)))
        esr_defer(comm, core_fail_memory());
    if (comm->part >= 0 && !system->has_b && system->rows == 0)
        esr_defer(comm, esr_system_set_rhs(system, NULL, NULL));
    if (comm->part >= 0 && !system->has_b)
        esr_defer(comm,
                  core_fail(MPI_ERR_ARG, "part %d has no right-hand side; call mpipmem_pcg_set_rhs",
                            comm->part));
    int error = esr_agree_deferred(comm);
    if (error != MPI_SUCCESS || !system->parts)
        return error;
    memset(system->parts, 0, bytes);
    if (comm->part >= 0)
        system->parts[comm->part] = own_summary(system);
    ESR_TRY(esr_share(comm, system->parts, bytes));
    ESR_TRY(add_up(system->parts, comm->parts, &system->total));
    if (system->verbatim)
        system->total.problem = esr_system_sketch(system) | 1;
    system->bb = pow(ldexp(system->total.b.norm, exponent_of(system)), 2);
    return check_matrix(&system->total, single);
}

/* A power of two changes no digit of any iterate. */
static void scale(struct esr_system *system, int exponent)
{
    int change = exponent - system->exponent;
    for (size_t i = 0; change != 0 && i < system->rows; i++) {
        system->b[i] = ldexp(system->b[i], change);
        if (system->has_x0) {
            double guess = ldexp(system->x0[i], change);
            system->x0[i] = fabs(guess) <= MOST_B ? guess : 0; /* that is far nearer */
        }
    }
    system->exponent = exponent;
}

int esr_system_prepare(struct esr_system *system)
{
    const struct esr_summary *known = &system->parts[system->comm->part];
    struct esr_summary own = own_summary(system);
    if (own.first != known->first || own.rows != known->rows || own.problem != known->problem)
        return core_fail(MPI_ERR_OTHER, "the data of part %d has changed since the solve began",
                         system->comm->part);
    scale(system, exponent_of(system));
    if (system->halo.comm)
        return MPI_SUCCESS;
    int error = esr_halo_create(&system->halo, system->comm, &system->matrix, system->parts);
    if (error != MPI_SUCCESS)
        esr_halo_free(&system->halo);
    return error;
}

/* ---- A and P ---- */

static void call(struct esr_system *system, const struct esr_callback *callback, const char *what,
                 const double *in, double *out)
{
    int code = callback->apply(system->comm->of_parts, in, out, callback->context);
    if (code != MPI_SUCCESS)
        esr_defer(system->comm,
                  core_fail(code > 0 && code <= MPI_ERR_WIN ? code : MPI_ERR_OTHER,
                            "the %s returned %d on rank %d", what, code, system->comm->rank));
}

int esr_system_product(struct esr_system *system, const bool *among, const double *p, double *q,
                       double *dot)
{
    if (!system->operator_.apply)
        return esr_halo_product(&system->halo, among, p, q, dot);
    call(system, &system->operator_, "operator", p, q);
    *dot = esr_vector_dot(system->rows, p, q);
    return esr_wait(system->comm);
}

void esr_system_precondition(struct esr_system *system, const double *r, double *z)
{
    if (system->preconditioner.apply)
        call(system, &system->preconditioner, "preconditioner", r, z);
    else
        esr_precond_solve(&system->matrix.precond, r, z);
}
