#include "store/set/stable_copy.h"

#include "store/set/pages.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

/* One pass in place of two takes a fifth off a window's persist. */
__attribute__((target("avx2"))) static void stream(__m256i *to, __m256i *still, const __m256i *from)
{
    for (size_t i = 0; i < STORE_PAGE / sizeof *to; i += 2) {
        __m256i low = _mm256_loadu_si256(from + i), high = _mm256_loadu_si256(from + i + 1);
        _mm256_stream_si256(to + i, low);
        _mm256_stream_si256(to + i + 1, high);
        _mm256_store_si256(still + i, low);
        _mm256_store_si256(still + i + 1, high);
    }
    _mm256_zeroupper(); /* GCC adds this by itself only from -O2 */
}

/* Stores that bypass the caches need no flush, unless msync or the power-loss mode must see one. */
static bool try_stream(const struct store_map *map, void *to, void *still, const void *from)
{
    if (map->shadow || map->flush == CORE_FLUSH_MSYNC || !__builtin_cpu_supports("avx2"))
        return false;
    stream(to, still, from);
    return true;
}

void store_stable_copy_end(void)
{
    /* Orders such stores before later ones, which store_fence does not do in every mode. */
    _mm_sfence();
}
#else
#define try_stream(map, to, still, from) false

void store_stable_copy_end(void)
{
}
#endif

uint64_t store_stable_copy(const struct store_map *map, size_t page, const void *from, size_t size)
{
    _Alignas(STORE_LINE) char still[STORE_PAGE];
    char *to = map->base + page * STORE_PAGE;
    if (size < STORE_PAGE || !try_stream(map, to, still, from)) {
        memcpy(still, from, size);
        store_copy(map, to, still, size);
    }
    return store_page_sum(still, size, page);
}
