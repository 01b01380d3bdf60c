/* A persistent window with a header and slots on its first rank, and nothing on the others. It is
 * the `window` back end, and what a PRD rank exposes. */
#ifndef ESR_BACKEND_SLOT_WINDOW_H
#define ESR_BACKEND_SLOT_WINDOW_H

#include "core/hints/hints.h"
#include "esr/backend/header.h"

struct esr_window {
    bool open;
    MPI_Win win;
    struct esr_header *header; /* on the first rank */
    double *slots;
    uint64_t ram_bytes, persistent_bytes;
};

/* Where the slots begin, in bytes. */
enum { ESR_WINDOW_SLOTS = STORE_PAGE };

/* Collective; sets the error handler of `comm`. `bytes` of slots count on the first rank only. */
int esr_window_open(struct esr_window *window, MPI_Comm comm, const char *name, size_t bytes,
                    const struct core_hints *hints);

/* On the first rank: ends the exposure epoch, and makes a version of the header and the slots. */
int esr_window_persist(struct esr_window *window);

/* The same outside an epoch, with no other rank. */
int esr_window_persist_alone(struct esr_window *window);

/* Deletes what this rank's store has of the window. */
void esr_window_discard(struct esr_window *window);

/* Collective, unless `alone`: then the window is left to the end of the process. With `drop`,
 * deletes this rank's versions. */
void esr_window_close(struct esr_window *window, bool drop, bool alone);

#endif
