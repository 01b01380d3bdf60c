/* The solver's loops over local vectors, fused so that an iteration reads each of them few times.
 * Where there is a `scale`, the preconditioned residual is scale[i] * z[i], or z[i] if it is NULL.
 */
#ifndef ESR_VECTOR_H
#define ESR_VECTOR_H

#include <stddef.h>

double esr_vector_dot(size_t n, const double *u, const double *v);

/* r -= alpha q. Sets sums[0] = r . r and sums[1] = r . (scale r). */
void esr_vector_descend(size_t n, double *r, double alpha, const double *q, const double *scale,
                        double sums[2]);

/* One step along p, and the next direction. */
struct esr_step {
    double alpha, beta;
    const double *x, *p, *z, *scale;
};

/* For the n rows from `first`: x_next = x + alpha p and p_next = scale z + beta p. The results
 * start at index 0, and may overwrite x and p. */
void esr_vector_advance(const struct esr_step *step, size_t first, size_t n, double *x_next,
                        double *p_next);

#endif
