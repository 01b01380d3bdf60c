/* What a recovery finds, and its means of acting on it. */
#ifndef CACHE_RECOVERY_INVENTORY_H
#define CACHE_RECOVERY_INVENTORY_H

#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/recovery/agent.h"
#include "mpiio-cache/recovery/recover.h"

/* A store that has the file's folder, and the rank that visits it. */
struct cache_place {
    struct cache_site site;
    int rank;
};

struct cache_item {
    struct cache_finding finding;
    int place;
    bool chosen; /* it is the source for its part's data */
};

enum cache_verdict {
    CACHE_UNTOUCHED, /* the file is just as caches left it */
    CACHE_OURS,      /* its time stamp has changed, but nothing shows a stranger's hand */
    CACHE_IN_DOUBT,
    CACHE_REWRITTEN,
    CACHE_REPLACED, /* or deleted */
};

/* What is left of one cache. */
struct cache_wreck {
    uint64_t id;
    struct cache_item *items; /* in the order of their labels */
    size_t count;
    const struct cache_marker *marker;  /* or NULL */
    const struct cache_finding *sample; /* one with a plan, or NULL */
    uint32_t parts;

    bool live, aside;
    bool stranger;    /* some part saw others change the file */
    bool finished;    /* nothing of it matters */
    bool unsynced;    /* a chosen piece may hold what the file lacks */
    bool buffered;    /* a lane holds a write */
    bool journalled;  /* a journal is chosen */
    int64_t bytes;    /* in chosen pieces */
    uint32_t missing; /* parts that had unsynced data, and have no source */
    char loss[512];   /* the first of them, in words */
    enum cache_verdict verdict;
    bool explained; /* a write of the caches' own may account for the file's ctime */
};

struct cache_scene {
    struct cache_recovery *recovery;
    int64_t token;
    struct cache_place *places;
    size_t place_count;
    struct cache_item *items;
    size_t item_count;
    struct cache_markers markers;
    struct cache_wreck *wrecks;
    size_t wreck_count;
    bool exists;
    struct backend_stat file;
    size_t searched; /* wrecks, for a write-back that has... */
    bool landed;     /* ...reached the file */
};

/* ---- scene.c ---- */

/* Finds the stores, takes all their gates, and lists what is there. Leave it in any case. */
int cache_scene_enter(struct cache_scene *scene, struct cache_recovery *recovery);
void cache_scene_leave(struct cache_scene *scene);

/* Gives one piece an order. `request` supplies `in`; data for CACHE_PUT follows the task. */
int cache_scene_ask(const struct cache_scene *scene, const struct cache_item *item, int verb,
                    struct cache_task *task, size_t data_bytes, struct core_request *request);

/* Gives an order to the wreck's pieces that `wanted` approves. CACHE_EXAMINE adds to `evidence`. */
struct cache_bidding {
    int verb;
    bool (*wanted)(const struct cache_scene *scene, const struct cache_item *item);
    struct cache_stamp stamp;
    struct cache_evidence evidence;
};
int cache_scene_tell(const struct cache_scene *scene, const struct cache_wreck *wreck,
                     struct cache_bidding *bidding);

/* ---- wreck.c ---- */

/* Groups items and markers into wrecks, and chooses the source of each part. */
int cache_wrecks_assess(struct cache_scene *scene);

bool cache_item_is_chosen_part(const struct cache_scene *scene, const struct cache_item *item);

/* ---- verdict.c ---- */

/* Decides whether the file is still the one that the wreck's data belongs in. */
int cache_wreck_judge(struct cache_scene *scene, struct cache_wreck *wreck);

#endif
