/* What ranks and their wardens tell each other.
 *
 * A warden is the parent that `mpipmem run --survive` gives each rank. The wardens are joined by
 * TCP links, and pass every new notice on to all their links and to their own rank, in the order
 * that it came. So whoever hears a rank's vote has already heard of each death that the rank knew.
 */
#ifndef FT_NOTIFICATION_H
#define FT_NOTIFICATION_H

#include <stdbool.h>
#include <stdint.h>

/* Names the rank's end of the socket to its warden. */
#define ESR_WARDEN_VARIABLE "MPIPMEM_WARDEN_FD"

enum { ESR_MOST_LINKS = 64 };

enum esr_notice_kind {
    ESR_NOTICE_HELLO = 1, /* rank to warden: I am `rank` of `value` */
    ESR_NOTICE_LINK,      /* rank to warden, with a socket: it leads to the warden of `rank` */
    ESR_NOTICE_VOTE,      /* `rank` has come as far as `value` */
    ESR_NOTICE_GONE       /* `rank` has ended; `value` is 1 if it exited with status 0 */
};

struct esr_notice {
    int32_t kind, rank;
    uint64_t value;
};

/* A rank's votes only grow. While its last one is even, the others can do without it. */
static inline uint64_t esr_vote(uint32_t solve, int deaths, bool done)
{
    return (uint64_t)solve << 32 | (uint64_t)deaths << 1 | done;
}

#define ESR_VOTE_FINAL (UINT64_MAX - 1) /* in MPI_Finalize */

static inline bool esr_vote_is_dispensable(uint64_t vote)
{
    return vote != 0 && vote % 2 == 0;
}

/* Both block, and return false once the other end is closed. `*passed` is a file descriptor that
 * travels with the notice, or -1. */
bool esr_notice_send(int socket, struct esr_notice notice, int passed);
bool esr_notice_receive(int socket, struct esr_notice *notice, int *passed);

#endif
