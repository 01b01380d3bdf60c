/* What ranks and their watchdogs tell each other.
 *
 * A watchdog is the parent that `mpipmem run --survive` gives each rank. The watchdogs are joined
 * by TCP links, and pass every new notification on to all their links and to their own rank, in the
 * order that it came. So whoever hears a rank's vote has already heard of each death that the rank
 * knew.
 */
#ifndef FT_NOTIFICATION_H
#define FT_NOTIFICATION_H

#include <stdbool.h>
#include <stdint.h>

/* Names the rank's end of the socket to its watchdog. */
#define FT_WATCHDOG_VARIABLE "MPIPMEM_WARDEN_FD"

enum { FT_MOST_LINKS = 64 };

enum ft_notification_kind {
    FT_HELLO = 1, /* rank to watchdog: I am `rank` of `value` */
    FT_LINK,      /* rank to watchdog, with a socket: it leads to the watchdog of `rank` */
    FT_VOTE,      /* `rank` has come as far as `value` */
    FT_GONE       /* `rank` has ended; `value` is 1 if it exited with status 0 */
};

struct ft_notification {
    int32_t kind, rank;
    uint64_t value;
};

/* A rank's votes only grow. While its last one is even, the others can do without it. */
static inline uint64_t ft_vote(uint32_t section, int deaths, bool done)
{
    return (uint64_t)section << 32 | (uint64_t)deaths << 1 | done;
}

#define FT_VOTE_FINAL (UINT64_MAX - 1) /* in MPI_Finalize */

static inline bool ft_vote_is_dispensable(uint64_t vote)
{
    return vote != 0 && vote % 2 == 0;
}

/* Both block, and return false once the other end is closed. `*passed` is a file descriptor that
 * travels with the notification, or -1. */
bool ft_notification_send(int socket, struct ft_notification notification, int passed);
bool ft_notification_receive(int socket, struct ft_notification *notification, int *passed);

#endif
