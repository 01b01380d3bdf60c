/*
 * Writing everything back before the job ends by SIGTERM or MPI_Abort, since a scheduler may wipe
 * the stores next. A launcher kills all ranks as soon as one ends, so none may end before all have
 * saved: whoever gets the signal asks rank 0, which stops all writing and then has each host save.
 */
#ifndef CACHE_CLIENT_EMERGENCY_FLUSH_H
#define CACHE_CLIENT_EMERGENCY_FLUSH_H

#include "core/rpc.h"

/* Every write lies between these. Once the job is saving, the first never returns. */
void cache_shutdown_enter(void);
void cache_shutdown_leave(void);

/* For the background thread: does what a signal or another rank has asked for. */
void cache_shutdown_attend(void);

/* Takes SIGTERM, unless the program has chosen what it does; and gives it back. */
void cache_shutdown_watch(void);
void cache_shutdown_unwatch(void);

#endif
