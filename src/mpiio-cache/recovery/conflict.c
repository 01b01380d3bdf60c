/* Judging whether a file is still the one that a dead cache's data belongs in. */
#include "mpiio-cache/recovery/inventory.h"

/* For how long after an intent a change to the file may be that write, with skewed clocks. */
#define INTENT_LASTS (60 * CORE_SECOND)

/* The file as the wreck and its friends last knew it. */
struct memory {
    int64_t ctime, intent;
    uint64_t least, most; /* its sizes at that ctime: a coarse clock lets there be several */
    bool still;           /* some stamp is the file's now */
    bool shared;          /* others wrote it while the cache lived */
    bool busy;            /* a live friend is writing it */
    bool rebooted;        /* in the middle of a write-back */
};

static void remember(const struct cache_scene *scene, struct memory *memory,
                     struct cache_stamp stamp)
{
    if (stamp.ctime > memory->ctime) {
        memory->ctime = stamp.ctime;
        memory->least = memory->most = stamp.size;
    } else if (stamp.ctime == memory->ctime) {
        memory->least = CORE_MIN(memory->least, stamp.size);
        memory->most = CORE_MAX(memory->most, stamp.size);
    }
    memory->intent = CORE_MAX(memory->intent, stamp.intent);
    memory->still |= stamp.ctime == scene->file.ctime_ns && stamp.size == scene->file.size;
}

static struct memory recall(const struct cache_scene *scene, const struct cache_wreck *wreck)
{
    const struct cache_markers *markers = &scene->markers;
    struct memory memory = {.shared = markers->left_ctime || wreck->stranger};
    for (size_t i = 0; i < wreck->count; i++) {
        const struct cache_finding *finding = &wreck->items[i].finding;
        remember(scene, &memory, finding->stamp);
        memory.rebooted |= finding->rebooted && finding->stamp.intent;
    }
    for (size_t k = 0; k < markers->count; k++) {
        const struct cache_marker *marker = &markers->list[k];
        memory.shared |= marker->id != wreck->id;
        for (uint32_t i = 0; marker->parts && i <= marker->parts; i++) {
            remember(scene, &memory, marker->entries[i].stamp);
            memory.busy |= marker->live && marker->entries[i].stamp.intent;
        }
    }
    if (markers->left_ctime == scene->file.ctime_ns)
        remember(scene, &memory, (struct cache_stamp){scene->file.ctime_ns, scene->file.size, 0});
    return memory;
}

/* Whether a write of the caches' own accounts for the file's ctime. */
static bool is_explained(const struct cache_scene *scene, const struct memory *memory)
{
    int64_t ctime = scene->file.ctime_ns;
    /* A power cut can take a ctime back, as flushing data does not flush that. */
    return ctime <= memory->ctime || (memory->intent && ctime <= memory->intent + INTENT_LASTS);
}

static bool is_chosen(const struct cache_scene *scene, const struct cache_item *item)
{
    (void)scene;
    return item->chosen;
}

static int examine(const struct cache_scene *scene, const struct cache_wreck *wreck,
                   struct cache_evidence *evidence)
{
    struct cache_bidding bidding = {.verb = CACHE_EXAMINE, .wanted = is_chosen};
    int error = cache_scene_tell(scene, wreck, &bidding);
    *evidence = bidding.evidence;
    return error;
}

/* Whether the file has the first bytes of some write-back that never ended. */
static bool any_probe_is_in_file(const struct cache_scene *scene)
{
    struct backend_file *file;
    bool found = false;
    if (backend_open(scene->recovery->file, BACKEND_READ, 0, &file))
        return false;
    for (size_t k = 0; k < scene->markers.count; k++) {
        const struct cache_marker *marker = &scene->markers.list[k];
        for (uint32_t i = 0; i < marker->parts && !found; i++)
            found = cache_probe_is_in(file, &marker->entries[i].probe);
    }
    backend_close(file);
    return found;
}

/*
 * Where witnesses cannot tell, the file is still not rewritten if it is just as some cache left it,
 * or holds bytes of the write-back that the crash cut short. Anything else leaves doubt.
 */
static int look_for_own_hand(struct cache_scene *scene, struct cache_wreck *wreck,
                             const struct memory *memory)
{
    int error = 0;
    bool possible = wreck->explained && scene->file.size >= memory->least;
    bool evident = memory->still || memory->busy || scene->file.ctime_ns < memory->ctime;
    evident = evident || (possible && any_probe_is_in_file(scene));
    while (possible && !evident && !scene->landed && !error &&
           scene->searched < scene->wreck_count) {
        struct cache_evidence evidence;
        error = examine(scene, &scene->wrecks[scene->searched++], &evidence);
        scene->landed = evidence.landed;
    }
    wreck->verdict = possible && (evident || scene->landed) ? CACHE_OURS : CACHE_IN_DOUBT;
    return error;
}

static int weigh(struct cache_scene *scene, struct cache_wreck *wreck, const struct memory *memory)
{
    struct cache_evidence evidence;
    uint64_t size = scene->file.size;
    wreck->explained = is_explained(scene, memory);
    int error = examine(scene, wreck, &evidence);
    /* A power cut during a write-back leaves any mixture of old and new, and any size. */
    if (error || (wreck->explained && memory->rebooted))
        return error;

    bool may_grow = memory->intent || memory->shared;
    bool resized = memory->ctime && (size < memory->least || (size > memory->most && !may_grow));
    if (resized || evidence.contrary || evidence.torn > (memory->intent ? wreck->parts : 0)) {
        /* Where others wrote the file too, a difference proves nothing. */
        wreck->verdict = CACHE_REWRITTEN;
        return memory->shared ? look_for_own_hand(scene, wreck, memory) : 0;
    }
    return evidence.unknown ? look_for_own_hand(scene, wreck, memory) : 0;
}

int cache_wreck_judge(struct cache_scene *scene, struct cache_wreck *wreck)
{
    static const struct backend_id unknown;
    const struct backend_id *id = wreck->marker ? &wreck->marker->file : &unknown;
    wreck->verdict = CACHE_REPLACED;
    if (!scene->exists ||
        backend_id_differs(wreck->sample ? &wreck->sample->file : id, &scene->file.id))
        return 0;

    /* A clock that counts whole seconds cannot show that nothing has happened. */
    struct memory memory = recall(scene, wreck);
    bool untouched = memory.still && scene->file.ctime_ns % CORE_SECOND && !memory.rebooted;
    wreck->verdict = untouched ? CACHE_UNTOUCHED : CACHE_OURS;
    if (untouched || !(wreck->unsynced || wreck->buffered || wreck->missing))
        return 0;

    /* Its marker went when a recovery gave this cache up, and the file has moved on since. */
    if (wreck->sample && wreck->sample->flags & CACHE_MARKED && !wreck->marker && !memory.still) {
        wreck->verdict = CACHE_REWRITTEN;
        return 0;
    }
    return weigh(scene, wreck, &memory);
}
