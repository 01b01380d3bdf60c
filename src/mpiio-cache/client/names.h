#ifndef CACHE_CLIENT_NAMES_H
#define CACHE_CLIENT_NAMES_H

/* Removes the markers that cache_before_rename made, once their caches have ended. */
void cache_names_tend(void);

#endif
