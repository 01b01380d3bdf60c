/*
 * A job that ends without MPI_Finalize: by exit, MPI_Abort or a fatal signal.
 *
 * Schedulers may wipe the stores once the job is gone. So the rank that is about to die first has
 * every rank that still answers stop writing, and then save what it holds. No wait is without an
 * end, and the process then dies as it would have: with its status, its core dump and its handlers.
 */
#ifndef CORE_ENDING_H
#define CORE_ENDING_H

#include <stdbool.h>
#include <stdint.h>

/*
 * Has `save` run at such an ending, on a thread of the library's. It may make no collective call,
 * and should return by `deadline`, a core_now() time. One that is given twice runs once.
 */
void core_at_ending(void (*save)(int64_t deadline));

/* Whether this rank is saving. Other threads may then be stuck for good, with their locks. */
bool core_is_ending(void);

/* Tells that a save is getting on, which moves its deadline. */
void core_ending_extend(void);

/* These bracket a write, which then either ends before the saves begin or waits for their end. */
void core_ending_enter(void);
void core_ending_leave(void);

/* For MPI_Abort. A signal handler may call it. */
void core_ending_run(void);

/* Takes the fatal signals that the program does not handle, and gives them back. */
void core_ending_start(void);
void core_ending_stop(void);

#endif
