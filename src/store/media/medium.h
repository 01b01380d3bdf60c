/* What a store's directory lies on, and how much room it has. */
#ifndef STORE_MEDIA_MEDIUM_H
#define STORE_MEDIA_MEDIUM_H

#include "core/hints/hints.h"

enum store_medium {
    STORE_MEMORY, /* tmpfs: outlasts processes, not the kernel */
    STORE_DISK,   /* anything behind the page cache */
    STORE_DAX,    /* persistent memory that maps with MAP_SYNC */
};

/* These take the descriptor of a directory; size and free space, that of any file. */
enum store_medium store_medium_of(int directory);
int64_t store_medium_size(int directory);
int64_t store_medium_free(int directory);

/* Half of the free space and, in memory, at most a quarter of what the job may use. */
int64_t store_medium_share(int directory, enum store_medium medium);

/* Whether the directory's mount looks private to the job, and so likely to end with it. */
bool store_medium_is_private(int directory);

/* What pmem_flush=auto means there. */
enum core_flush store_medium_flush(enum store_medium medium);

const char *store_medium_name(enum store_medium medium);

#endif
