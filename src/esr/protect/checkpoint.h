/* Level 3: x, r and p on the file system, for a job on other nodes or on another number of ranks.
 *
 * They are the arrays of an application state, whose commits are copied there in the background.
 * It is named after a sketch of the problem, and checked against A and b before it is used. Without
 * pmem_failsafe=checkpoint, these functions do nothing. */
#ifndef ESR_PROTECT_CHECKPOINT_H
#define ESR_PROTECT_CHECKPOINT_H

#include "esr/protect/reconstruct.h"

/* Over all ranks, before and after a solve. Closing deletes a checkpoint that is `spent`, and
 * otherwise waits until the last is on the file system. */
int esr_checkpoint_open(struct esr_protection *protection);
int esr_checkpoint_close(struct esr_protection *protection, bool spent);

/* Local: whether this rank thinks that the current state should be taken. */
bool esr_checkpoint_is_due(const struct esr_protection *protection);

/* On the compute ranks: takes the current state. A failure is deferred. */
void esr_checkpoint_take(struct esr_protection *protection);

/* On the compute ranks: makes the last checkpoint the current state, with scratch->previous, unless
 * it is `*foreign`. With another preconditioner, the method starts again from its x. */
int esr_checkpoint_restore(struct esr_protection *protection, const struct esr_scratch *scratch,
                           bool *foreign);

#endif
