/* Telling by its bytes whether the file is still the one that a source's records belong in. */
#ifndef CACHE_RECOVERY_EVIDENCE_H
#define CACHE_RECOVERY_EVIDENCE_H

#include "mpiio-cache/recovery/source.h"

struct cache_evidence {
    /* Counts of blocks in which the bytes that the records write are... */
    int64_t foreign;  /* neither as they were before nor as any record has them (I11) */
    int64_t disputed; /* the same, but only by a replica's records */
    int64_t agreeing; /* one of those */
    int64_t unknown;  /* there, with nothing to compare them with */
    int64_t landed;   /* as the records have them, in part */

    int64_t intact, altered; /* fingerprints */
    int64_t least_floor, greatest_floor;

    /* Of the changes of size that are committed and not done: the least, and the last. */
    int64_t cut, size;
    int64_t committed; /* records */
};

/* What of the source is to be applied. */
struct cache_scope {
    uint32_t committed, truncated; /* transactions */
    bool resized;                  /* some source of the cache has a change of size */
};

/* With `file` NULL, it only reads the records. */
int cache_source_examine(const struct cache_source *source, struct cache_scope scope,
                         const char *file, struct cache_evidence *evidence);

#endif
