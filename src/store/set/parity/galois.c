#include "config.h"

#include "store/set/parity/galois.h"

#include "core/base/error.h"
#include "store/media/map.h"

#ifdef HAVE_ISAL
#include <isa-l/erasure_code.h>
#include <string.h>

enum { MAX = STORE_PARITY_MEMBERS_MAX, TABLE_BYTES = 32 };

int store_parity_check_support(void)
{
    return 0;
}

/* What data lane `column` adds to `lane`. The parities' rows are a Cauchy matrix, so any square
 * part of them can be inverted. Its columns are scaled to make the first row all ones. */
static uint8_t generator(int members, int parities, int lane, int column)
{
    int data = members - parities;
    if (lane >= parities)
        return lane - parities == column;
    return gf_mul(gf_inv((data + lane) ^ column), data ^ column);
}

void store_parity_weigh(int members, int parities, struct store_parity_sum *sum)
{
    int lane = store_parity_lane(members, sum->stripe, sum->target);
    for (int member = 0; member < members; member++) {
        int column = store_parity_lane(members, sum->stripe, member) - parities;
        sum->weights[member] = column < 0 ? 0 : generator(members, parities, lane, column);
    }
}

void store_parity_solve(int members, int parities, const bool known[], struct store_parity_sum *sum)
{
    int data = members - parities, sources[MAX] = {0};
    uint8_t matrix[MAX * MAX], inverse[MAX * MAX];
    for (int member = 0, row = 0; row < data; member++) {
        int lane = store_parity_lane(members, sum->stripe, member);
        for (int column = 0; column < data && known[member]; column++)
            matrix[row * data + column] = generator(members, parities, lane, column);
        if (known[member])
            sources[row++] = member;
    }
    gf_invert_matrix(matrix, inverse, data);

    int lane = store_parity_lane(members, sum->stripe, sum->target);
    memset(sum->weights, 0, sizeof sum->weights);
    for (int column = 0; column < data; column++) {
        uint8_t weight = generator(members, parities, lane, column);
        for (int row = 0; row < data; row++)
            sum->weights[sources[row]] ^= gf_mul(weight, inverse[column * data + row]);
    }
}

void store_parity_combine(int count, const uint8_t weights[], const char *const sources[],
                          char *page)
{
    uint8_t tables[(MAX + 1) * TABLE_BYTES];
    ec_init_tables(count, 1, (uint8_t *)weights, tables);
    ec_encode_data(STORE_PAGE, count, 1, tables, (uint8_t **)sources, (uint8_t **)&page);
    core_clear_vectors();
}
#else
int store_parity_check_support(void)
{
    return core_fail(MPI_ERR_UNSUPPORTED_OPERATION,
                     "parity needs ISA-L, and mpipmem was built without it: install libisal-dev "
                     "and configure again, or use pmem_redundancy=copy");
}

/* Every way to these passes that check. */
void store_parity_weigh(int members, int parities, struct store_parity_sum *sum)
{
    (void)members, (void)parities, (void)sum;
}

void store_parity_solve(int members, int parities, const bool known[], struct store_parity_sum *sum)
{
    (void)members, (void)parities, (void)known, (void)sum;
}

void store_parity_combine(int count, const uint8_t weights[], const char *const sources[],
                          char *page)
{
    (void)count, (void)weights, (void)sources, (void)page;
}
#endif
