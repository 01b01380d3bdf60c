/* The byte sets of mpipmem-ipv's runtime, against a model with one bit for each byte. */
#include "unit.h"

#include "core/base/util.h"
#include "tools/ipv/runtime/ranges.h"

static void fill(struct ipv_ranges *set, uint64_t bits)
{
    set->count = 0;
    for (int i = 0; i < 64; i++)
        if (bits >> i & 1)
            ipv_ranges_append(set, (struct ipv_strided){i, 1, 0, 1});
}

static void assert_holds(const struct ipv_ranges *set, uint64_t expected)
{
    uint64_t bits = 0;
    int64_t end = -1;
    for (struct ipv_runs runs = {.set = set}; ipv_runs_next(&runs); end = runs.run.to) {
        assert_true(end < runs.run.from && runs.run.from < runs.run.to);
        for (int64_t byte = runs.run.from; byte < runs.run.to; byte++)
            bits |= UINT64_C(1) << byte;
    }
    assert_int_equal(bits, expected);
    assert_int_equal(ipv_ranges_bytes(set), __builtin_popcountll(expected));
    assert_int_equal(ipv_ranges_runs(set), __builtin_popcountll(expected & ~(expected << 1)));
}

/* Sparse, dense, even or in rows, within a random window. */
static uint64_t random_bits(uint64_t *seed)
{
    uint64_t bits = core_random(seed), other = core_random(seed), choice = core_random(seed);
    if (choice % 5 < 2)
        bits = choice % 5 ? bits & other : bits | other;
    else if (choice % 5 > 2)
        bits = (bits % 16) * 0x1111111111111111 ^ UINT64_C(1) << other % 64;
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

/* Were they taken one by one, these rows would need more memory than there is. */
static void rows_are_handled_together(void **state)
{
    (void)state;
    const int64_t rows = INT64_C(1) << 40;
    struct ipv_ranges interior = {0}, ghosts = {0}, set = {0};
    ipv_ranges_append(&interior, (struct ipv_strided){88, 64, 80, rows});
    ipv_ranges_assign(&ghosts, 0, 80);
    ipv_ranges_add(&set, &interior);
    ipv_ranges_add(&set, &ghosts);
    assert_int_equal(ipv_ranges_bytes(&set), 64 * rows + 80);
    assert_false(ipv_ranges_meet(&interior, &ghosts));
    ipv_ranges_remove(&set, &interior);
    assert_int_equal(ipv_ranges_bytes(&set), 80);
    ipv_ranges_free(&interior);
    ipv_ranges_free(&ghosts);
    ipv_ranges_free(&set);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(operations_match_the_model),
                                       cmocka_unit_test(rows_are_handled_together)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
