/* The byte sets of mpipmem-ipv's runtime, against a model with one bit for each byte. */
#include "unit.h"

#include "core/util.h"
#include "tools/ipv/runtime/ranges.h"

static void fill(struct ipv_ranges *set, uint64_t bits)
{
    set->count = 0;
    for (int i = 0; i < 64; i++)
        if (bits >> i & 1)
            ipv_ranges_append(set, i, i + 1);
}

static void assert_holds(const struct ipv_ranges *set, uint64_t expected)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < set->count; i++) {
        assert_true(set->at[i].from < set->at[i].to);
        assert_true(i == 0 || set->at[i - 1].to < set->at[i].from);
        for (int64_t byte = set->at[i].from; byte < set->at[i].to; byte++)
            bits |= UINT64_C(1) << byte;
    }
    assert_int_equal(bits, expected);
    assert_int_equal(ipv_ranges_bytes(set), __builtin_popcountll(expected));
}

/* Sparse, dense or even, within a random window. */
static uint64_t random_bits(uint64_t *seed)
{
    uint64_t bits = core_random(seed), other = core_random(seed), choice = core_random(seed);
    if (choice % 3 < 2)
        bits = choice % 3 ? bits & other : bits | other;
    return bits >> (choice >> 8) % 64 << (choice >> 16) % 64;
}

static void operations_match_the_model(void **state)
{
    (void)state;
    struct ipv_ranges a = {0}, b = {0}, both = {0};
    uint64_t seed = 1;
    for (int round = 0; round < 50000; round++) {
        uint64_t x = random_bits(&seed), y = round % 50 ? random_bits(&seed) : x;
        fill(&a, x);
        fill(&b, y);
        assert_int_equal(ipv_ranges_meet(&a, &b), (x & y) != 0);
        ipv_ranges_intersect(&both, &a, &b);
        assert_holds(&both, x & y);
        ipv_ranges_add(&a, &b);
        assert_holds(&a, x | y);
        fill(&a, x);
        ipv_ranges_remove(&a, &b);
        assert_holds(&a, x & ~y);
    }
    ipv_ranges_free(&a);
    ipv_ranges_free(&b);
    ipv_ranges_free(&both);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(operations_match_the_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
