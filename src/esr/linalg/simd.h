/* Four doubles at a time, on any processor. A function marked ESR_SIMD is also compiled for AVX2,
 * and the loader picks the one that suits. Both add in the same order. */
#ifndef ESR_LINALG_SIMD_H
#define ESR_LINALG_SIMD_H

#include "config.h"

/* ThreadSanitizer is not yet running when the loader chooses. */
#if defined(HAVE_TARGET_CLONES) && !defined(__SANITIZE_THREAD__)
#define ESR_SIMD __attribute__((target_clones("avx2", "default")))
#else
#define ESR_SIMD
#endif

#define ESR_INLINE static inline __attribute__((always_inline))

typedef double esr_quad __attribute__((vector_size(32), aligned(8), may_alias));

/* Macros, since a function that takes a vector has another calling convention under AVX. */
#define ESR_LOAD(from) (*(const esr_quad *)(from))
#define ESR_STORE(to, quad) (*(esr_quad *)(to) = (quad))
#define ESR_GATHER(v, at) ((esr_quad){(v)[(at)[0]], (v)[(at)[1]], (v)[(at)[2]], (v)[(at)[3]]})
#define ESR_TOTAL(quad) (((quad)[0] + (quad)[1]) + ((quad)[2] + (quad)[3]))

#endif
