/*
 * The manager: a thread that serves requests (rpc.h) while the program computes.
 *
 * Every process has one, since any may be asked to stand for its store. It spins only while
 * requests are flowing, and otherwise sleeps for an eighth of the time it has been idle.
 */
#ifndef CORE_MANAGER_H
#define CORE_MANAGER_H

#include "core/rpc/rpc.h"

/*
 * Counts the reasons to expect requests, or RMA that needs MPI's progress, by +1 and -1. While
 * there is one, the manager's longest sleep is 2 ms rather than 20.
 */
void core_manager_expect(int change);

/* For init.c, and collective. After `retire`, only threads that wait here serve requests. */
int core_manager_start(void);
void core_manager_retire(void);
void core_manager_stop(void);

#endif
