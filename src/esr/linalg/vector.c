#include "esr/linalg/vector.h"

#include "esr/linalg/simd.h"
#include "store/media/nt_store.h"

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

ESR_SIMD static void dots(size_t n, const double *u, const double *v, double sums[2])
{
    esr_quad uv = {0};
    esr_quad vv = {0};
    size_t i = 0;
    for (; i + 4 <= n; i += 4) {
        uv += ESR_LOAD(u + i) * ESR_LOAD(v + i);
        vv += ESR_LOAD(v + i) * ESR_LOAD(v + i);
    }
    sums[0] = ESR_TOTAL(uv);
    sums[1] = ESR_TOTAL(vv);
    for (; i < n; i++) {
        sums[0] += u[i] * v[i];
        sums[1] += v[i] * v[i];
    }
}

void esr_vector_dots(size_t n, const double *u, const double *v, double sums[2])
{
    dots(n, u, v, sums);
}

ESR_SIMD static void descend(size_t n, double *r, double *copy, const double *from, double alpha,
                             const double *q, const double *scale, double sums[2])
{
    esr_quad rr = {0};
    esr_quad rz = {0};
    size_t i = 0;
    for (; i + 4 <= n; i += 4) {
        esr_quad next = ESR_LOAD(from + i) - alpha * ESR_LOAD(q + i);
        ESR_STORE(r + i, next);
        if (copy) {
            store_stream_doubles(copy + i, next[0], next[1]);
            store_stream_doubles(copy + i + 2, next[2], next[3]);
        }
        esr_quad z = next;
        if (scale)
            z *= ESR_LOAD(scale + i);
        rr += next * next;
        rz += next * z;
    }
    sums[0] = ESR_TOTAL(rr);
    sums[1] = ESR_TOTAL(rz);
    for (; i < n; i++) {
        r[i] = from[i] - alpha * q[i];
        if (copy)
            copy[i] = r[i];
        sums[0] += r[i] * r[i];
        sums[1] += r[i] * (scale ? scale[i] * r[i] : r[i]);
    }
    if (copy)
        store_stream_end();
}

void esr_vector_descend(size_t n, double *r, double *copy, const double *from, double alpha,
                        const double *q, const double *scale, double sums[2])
{
    descend(n, r, copy, from, alpha, q, scale, sums);
}

ESR_INLINE void next_quads(const struct esr_step *s, size_t i, esr_quad *x, esr_quad *p)
{
    esr_quad z = ESR_LOAD(s->z + i);
    if (s->scale)
        z *= ESR_LOAD(s->scale + i);
    *x = ESR_LOAD(s->x + i) + s->alpha * ESR_LOAD(s->p + i);
    *p = z + s->beta * ESR_LOAD(s->p + i);
}

ESR_INLINE void write_line(double *to, const esr_quad *low, const esr_quad *high, bool stream)
{
    if (stream) {
        store_stream_doubles(to, (*low)[0], (*low)[1]);
        store_stream_doubles(to + 2, (*low)[2], (*low)[3]);
        store_stream_doubles(to + 4, (*high)[0], (*high)[1]);
        store_stream_doubles(to + 6, (*high)[2], (*high)[3]);
    } else {
        ESR_STORE(to, *low);
        ESR_STORE(to + 4, *high);
    }
}

ESR_SIMD static void advance(struct esr_step s, size_t n)
{
    size_t i = 0;
    for (; i < esr_whole_lines(n); i += 8) {
        esr_quad x_low, x_high, p_low, p_high;
        next_quads(&s, i, &x_low, &p_low);
        next_quads(&s, i + 4, &x_high, &p_high);
        write_line(s.p + i, &p_low, &p_high, false);
        write_line(s.x_next + i, &x_low, &x_high, s.stream_x);
        if (s.p_copy)
            write_line(s.p_copy + i, &p_low, &p_high, true);
    }
    for (; i < n; i++) {
        s.x_next[i] = s.x[i] + s.alpha * s.p[i];
        s.p[i] = (s.scale ? s.scale[i] * s.z[i] : s.z[i]) + s.beta * s.p[i];
        if (s.p_copy)
            s.p_copy[i] = s.p[i];
    }
    if (s.stream_x || s.p_copy)
        store_stream_end();
}

void esr_vector_advance(const struct esr_step *step, size_t n)
{
    advance(*step, n);
}
