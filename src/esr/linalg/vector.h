/* The solver's loops over local vectors, fused so that an iteration reads each of them few times.
 * The preconditioned residual is scale[i] * z[i], or z[i] if `scale` is NULL. */
#ifndef ESR_LINALG_VECTOR_H
#define ESR_LINALG_VECTOR_H

#include <stdbool.h>
#include <stddef.h>

double esr_vector_dot(size_t n, const double *u, const double *v);

/* sums[0] = u . v and sums[1] = v . v. */
void esr_vector_dots(size_t n, const double *u, const double *v, double sums[2]);

/* r = from - alpha q, where r may be either. Sets sums[0] = r . r and sums[1] = r . (scale r).
 * `copy` may be NULL, and otherwise gets r as p_copy gets p below. */
void esr_vector_descend(size_t n, double *r, double *copy, const double *from, double alpha,
                        const double *q, const double *scale, double sums[2]);

/* One step along p, and the next direction. */
struct esr_step {
    double alpha, beta;
    const double *x, *z, *scale;
    double *x_next; /* may be x */
    double *p;
    double *p_copy; /* or NULL; its whole lines go past the caches, to its medium */
    bool stream_x;  /* and so do those of x_next */
};

/* How many of n doubles fill whole cache lines. */
static inline size_t esr_whole_lines(size_t n)
{
    return n / 8 * 8;
}

/* x_next = x + alpha p and p = p_copy = scale z + beta p. */
void esr_vector_advance(const struct esr_step *step, size_t n);

#endif
