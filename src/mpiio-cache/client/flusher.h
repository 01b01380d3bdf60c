/* The thread that writes back in the background, and that acts on SIGTERM. */
#ifndef CACHE_CLIENT_FLUSHER_H
#define CACHE_CLIENT_FLUSHER_H

/* Has it look for work now. Safe in a signal handler. */
void cache_background_wake(void);

#endif
