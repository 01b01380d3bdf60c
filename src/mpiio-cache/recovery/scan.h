/* Looking at the pieces in a store without disturbing them. */
#ifndef CACHE_RECOVERY_SCAN_H
#define CACHE_RECOVERY_SCAN_H

#include "mpiio-cache/shard/shard.h"

enum cache_condition {
    CACHE_LIVE,
    CACHE_DEAD,    /* whole, and nobody's */
    CACHE_UNSOUND, /* whole in form, but its store makes no promise for what has happened */
    CACHE_DAMAGED,
    CACHE_NEWER, /* of a later format */
};

/* What there is to know of a piece. It travels between ranks. */
struct cache_finding {
    struct cache_label label;
    enum cache_shelf shelf;
    enum cache_condition condition;
    char problem[256]; /* if it is unsound, damaged or newer */

    bool planned; /* if not, the rest is zero */
    bool rebooted;
    uint64_t job;
    int64_t created;
    struct backend_id file;
    uint32_t parts, copies, levels, flags;
    enum cache_phase phase;
    struct cache_stamp stamp;
    bool stranger;
    uint32_t slots;
    uint32_t lanes;   /* a bit for each that holds a write */
    int64_t unsynced; /* bytes; counted only by a thorough survey */
};

/* `part` is open, if the finding is planned, and holds a journal's piece too. */
typedef int cache_surveyor(const struct cache_finding *finding, struct cache_part *part,
                           void *context);

/* Calls `visit` on one piece, if it is there, or on each in a file's folder. */
int cache_survey_piece(const struct store *folder, const char *name, bool thorough,
                       cache_surveyor *visit, void *context);
int cache_survey_folder(const struct store *folder, bool thorough, cache_surveyor *visit,
                        void *context);

/* The same by the folder's name, if the store has it; with NULL, for all folders. */
int cache_survey(const struct store *store, const char *folder, bool thorough,
                 cache_surveyor *visit, void *context);

/* A quick survey of the file's folder in this rank's store, if there is such a store. */
void cache_survey_own_store(const char *file, const struct core_hints *hints, cache_surveyor *visit,
                            void *context);

/*
 * Removes dead pieces that hold nothing unsynced and are at least `age` old. Returns the slots
 * that the store's parts still hold, and in *freed those that they no longer do.
 */
int64_t cache_survey_sweep(const struct store *store, int64_t age, int64_t *freed);

#endif
