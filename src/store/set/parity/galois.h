/*
 * The arithmetic of parity: a systematic Reed-Solomon code over GF(256), by ISA-L. Its first parity
 * is plain XOR.
 *
 * A stripe has one lane on each of `members` ranks. Lanes 0 to parities - 1 hold parity, and the
 * others data. Each stripe starts one member further on, so that all hold the same share of parity.
 */
#ifndef STORE_SET_PARITY_GALOIS_H
#define STORE_SET_PARITY_GALOIS_H

#include <stdbool.h>
#include <stdint.h>

/* A group takes in the stores that are left over, so it may have nearly twice pmem_group. */
enum { STORE_PARITY_MEMBERS_MAX = 128 };

static inline int store_parity_lane(int members, int stripe, int member)
{
    return (member - stripe + members) % members;
}

/* One member's lane of a stripe, as a weighted sum of the other members' lanes. */
struct store_parity_sum {
    int stripe, target;
    uint8_t weights[STORE_PARITY_MEMBERS_MAX]; /* by member */
};

/* Fails, and says how to go on, if the library was built without ISA-L. */
int store_parity_check_support(void);

/* Sets the weights of a parity lane, from the data lanes. */
void store_parity_weigh(int members, int parities, struct store_parity_sum *sum);

/* Sets the weights of any lane, from the members that are `known`. There must be enough of them. */
void store_parity_solve(int members, int parities, const bool known[],
                        struct store_parity_sum *sum);

/* Makes `page` the weighted sum of `count` pages, at least one. */
void store_parity_combine(int count, const uint8_t weights[], const char *const sources[],
                          char *page);

#endif
