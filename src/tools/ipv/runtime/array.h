/* A persisted array, and which of its two versions holds each byte. */
#ifndef IPV_ARRAY_H
#define IPV_ARRAY_H

#include "abi.h"
#include "objects.h"
#include "ranges.h"

enum { IPV_REASON_SIZE = 96 };

struct ipv_array {
    const char *name;
    char *original;
    int64_t bytes;
    struct ipv_object object; /* that holds it; zeroed if unknown */
    bool is_copied;           /* the program works on the original, and each commit copies */
    char reason[IPV_REASON_SIZE];

    char key[32];              /* in the state */
    void *pair_old, *pair_new; /* as the state sets them; NULL if the state does the copying */
    char *consistent, *working;
    struct ipv_ranges fresh;  /* only the working version is right */
    struct ipv_ranges stale;  /* only the consistent version is right */
    struct ipv_ranges seen;   /* read in this iteration */
    struct ipv_ranges ghosts; /* written into the consistent version in this iteration */

    bool is_updated;     /* in this iteration */
    int64_t ghost_bytes; /* the size of those writes */
    bool ghosts_help;    /* a large read has followed such writes */
    int64_t iteration;   /* of this run; the first is the traced one */
    int64_t copied;      /* bytes, in all iterations */
};

/* An access to an array, with addresses as offsets into it. */
struct ipv_use {
    const struct ipv_access *access;
    struct ipv_array *array;
    int64_t start;         /* of the first element */
    struct ipv_range hull; /* clipped to the array */
    bool is_regular;       /* bounded, and not clipped */
};

/* Lists the bytes that a use may touch; false if they lie in too many runs. */
bool ipv_use_list(const struct ipv_use *use, struct ipv_ranges *out);

/* Sets shifts[slot] for a kernel's uses of one array, after making the chosen versions right.
 * Returns false if the array is better copied; `reason` then says why. */
bool ipv_array_resolve(struct ipv_array *array, const struct ipv_use *uses, size_t count,
                       int64_t *shifts);
/* A message has arrived in `version`, which was the right one when the receive was posted. */
void ipv_array_received(struct ipv_array *array, const struct ipv_ranges *ranges,
                        const char *version);
/* Brings the original up to date. */
void ipv_array_copy_back(struct ipv_array *array);
/* Makes the whole working version right, for a commit. False if the iteration has not updated the
 * array, so that the consistent version can serve again. */
bool ipv_array_complete(struct ipv_array *array);
/* Starts an iteration on these versions. */
void ipv_array_begin(struct ipv_array *array, char *consistent, char *working);
void ipv_array_free(struct ipv_array *array);

#endif
