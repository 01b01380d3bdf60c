#include "esr/vector.h"

#include "esr/simd.h"

ESR_SIMD static double dot(size_t n, const double *u, const double *v)
{
    esr_quad sums = {0};
    size_t i = 0;
    for (; i + 4 <= n; i += 4)
        sums += ESR_LOAD(u + i) * ESR_LOAD(v + i);
    double sum = ESR_TOTAL(sums);
    for (; i < n; i++)
        sum += u[i] * v[i];
    return sum;
}

double esr_vector_dot(size_t n, const double *u, const double *v)
{
    return dot(n, u, v);
}

ESR_SIMD static void descend(size_t n, double *r, double alpha, const double *q,
                             const double *scale, double sums[2])
{
    esr_quad rr = {0};
    esr_quad rz = {0};
    size_t i = 0;
    for (; i + 4 <= n; i += 4) {
        esr_quad next = ESR_LOAD(r + i) - alpha * ESR_LOAD(q + i);
        ESR_STORE(r + i, next);
        esr_quad z = next;
        if (scale)
            z *= ESR_LOAD(scale + i);
        rr += next * next;
        rz += next * z;
    }
    sums[0] = ESR_TOTAL(rr);
    sums[1] = ESR_TOTAL(rz);
    for (; i < n; i++) {
        r[i] -= alpha * q[i];
        sums[0] += r[i] * r[i];
        sums[1] += r[i] * (scale ? scale[i] * r[i] : r[i]);
    }
}

void esr_vector_descend(size_t n, double *r, double alpha, const double *q, const double *scale,
                        double sums[2])
{
    descend(n, r, alpha, q, scale, sums);
}

ESR_SIMD static void advance(struct esr_step s, size_t n, double *x_next, double *p_next)
{
    size_t i = 0;
    for (; i + 4 <= n; i += 4) {
        esr_quad p = ESR_LOAD(s.p + i);
        esr_quad z = ESR_LOAD(s.z + i);
        if (s.scale)
            z *= ESR_LOAD(s.scale + i);
        ESR_STORE(x_next + i, ESR_LOAD(s.x + i) + s.alpha * p);
        ESR_STORE(p_next + i, z + s.beta * p);
    }
    for (; i < n; i++) {
        x_next[i] = s.x[i] + s.alpha * s.p[i];
        p_next[i] = (s.scale ? s.scale[i] * s.z[i] : s.z[i]) + s.beta * s.p[i];
    }
}

void esr_vector_advance(const struct esr_step *step, size_t first, size_t n, double *x_next,
                        double *p_next)
{
    struct esr_step part = *step;
    part.x += first;
    part.p += first;
    part.z += first;
    if (part.scale)
        part.scale += first;
    advance(part, n, x_next, p_next);
}
