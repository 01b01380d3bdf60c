/* The sliced product against the plain one, on each kind of slice. */
#include "unit.h"

#include "esr/linalg/sell.h"

/* Whole numbers, so that the order of the additions does not matter. */
static double small(uint64_t *seed)
{
    return (double)(core_random(seed) % 19) - 9;
}

/* Up to `longest` entries a row, each at most `gap` columns after the last, from `back` before the
 * diagonal. A gap of 1 gives bands with holes; a wide one needs 32-bit columns. */
static void compare(int32_t rows, int longest, int gap, int back)
{
    uint64_t seed = (uint64_t)rows + gap;
    struct esr_csr csr;
    assert_int_equal(esr_csr_create(&csr, rows, (int64_t)rows * longest), 0);
    double *p = esr_alloc(rows, sizeof *p), *q = esr_alloc(rows, sizeof *q);
    for (int32_t i = 0, e = 0; i < rows; i++) {
        int length = gap == 1 ? longest : (int)(core_random(&seed) % (longest + 1));
        for (int32_t k = 0, column = i - back; k < length && column < rows; k++) {
            if (column >= 0 && core_random(&seed) % 8) {
                csr.column[e] = column;
                csr.value[e++] = small(&seed);
            }
            column += 1 + (int32_t)(core_random(&seed) % gap);
        }
        csr.start[i + 1] = e;
        p[i] = small(&seed);
        q[i] = 0.5;
    }

    struct esr_sell sliced;
    assert_int_equal(esr_sell_create(&sliced, &csr), 0);
    double dot = esr_sell_product(&sliced, p, q);
    for (int32_t i = 0; i < rows; i++) {
        double sum = 0;
        for (int64_t e = csr.start[i]; e < csr.start[i + 1]; e++)
            sum += csr.value[e] * p[csr.column[e]];
        assert_true(q[i] == sum);
        dot -= p[i] * sum;
    }
    assert_true(dot == 0);
    esr_sell_free(&sliced);
    esr_csr_free(&csr);
    free(p);
    free(q);
}

static void multiplies_as_csr_does(void **state)
{
    (void)state;
    for (int32_t rows = 0; rows < 40; rows++) {
        compare(rows, 5, 1, 2);
        compare(rows, 6, 4, 7);
    }
    compare(1003, 7, 1, 3);
    compare(1003, 30, 20, 100);
    compare(150001, 6, 25000, 40000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(multiplies_as_csr_does)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
