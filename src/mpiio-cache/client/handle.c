/* What a handle does besides reading and writing. Rank 0 speaks for all in a collective call. */
#include "mpiio-cache/client/handle.h"
#include "core/collective.h"
#include "core/error.h"
#include "mpiio-cache/format/marker.h"
#include "mpiio-cache/rpc/protocol.h"
#include "mpiio-cache/shard/intent.h"
#include "snapshot/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>

static int write_back(const struct cache *cache, int flags)
{
    return cache_tell_write_back(cache->part, 0, cache->parts,
                                 (struct cache_order){.verb = CACHE_WRITE_BACK, .value = flags});
}

/* ---- Level 3 ---- */

/* Tells the history of changes that its own parts did not report. For rank 0. */
static int report_changes(const struct cache *cache)
{
    int64_t changes[CORE_RESULTS];
    int error = cache_tell(cache->part, CACHE_TO_PARTS, (struct cache_order){.verb = CACHE_CHANGES},
                           changes);
    if (cache->part->control->bypassed ||
        (changes[0] &&
         (changes[1] || cache->joined || cache_marker_has_friends(cache->part->piece.plan))))
        snapshot_changed(cache->history);
    return error;
}

/* Collective: completes the real file, and then makes its version. */
static int complete(struct cache *cache, int flags, bool closing)
{
    /* Every rank's writes are in the cache before the write-back begins. */
    int error = core_agree(cache->comm, 0);
    if (!error && cache->rank == 0)
        error = write_back(cache, flags);
    if (!error && cache->rank == 0 && cache->versioned)
        error = report_changes(cache);
    error = core_agree(cache->comm, error);
    if (error || !cache->versioned)
        return error;
    return core_agree(cache->comm, cache->history ? snapshot_sync(cache->history, closing) : 0);
}

int cache_sync(struct cache *cache)
{
    return complete(cache, CACHE_PASS_FLUSH | CACHE_PASS_SETTLE | CACHE_PASS_REFRESH, false);
}

/* ---- Closing ---- */

int cache_leave(struct cache *cache)
{
    int64_t last[CORE_RESULTS];
    int error = cache_ask(cache->part, 0,
                          (struct cache_order){.verb = CACHE_LEAVE, .number = cache->number}, last);
    if (error || !last[0])
        return error;
    /* Another handle may have failed to write back. */
    error = write_back(cache, CACHE_PASS_SETTLE);
    if (!error)
        return cache_destroy(cache->part);
    struct cache_order end = {.verb = CACHE_END};
    CORE_KEEPING_MESSAGE(cache_tell(cache->part, CACHE_TO_ALL, end, NULL));
    return core_fail(error, "%s; the data stays in the cache for `mpipmem recover`",
                     core_message());
}

void cache_free(struct cache *cache)
{
    if (cache->history && !cache->joined) {
        pthread_mutex_lock(&cache->part->control->ledger);
        cache->part->history = NULL;
        pthread_mutex_unlock(&cache->part->control->ledger);
    }
    snapshot_close(cache->history);
    if (cache->leaders != MPI_COMM_NULL)
        PMPI_Comm_free(&cache->leaders);
    for (size_t i = 0; i < cache->journal_count; i++)
        cache_held_release(cache->journals[i]);
    free(cache->journals);
    cache_held_release(cache->held);
    free(cache);
}

enum { FIGURES = CACHE_COUNTERS + 4 };

static const char *const figure_names[FIGURES] = {
    "bytes_read",
    "bytes_written",
    "bytes_remote",
    "messages",
    "message_bytes",
    "store_bytes_fetched",
    "store_bytes_written_back",
    "stores",
    "stripe",
};

static void list_figures(const struct cache *cache, int64_t figures[FIGURES])
{
    for (int i = 0; i < CACHE_COUNTERS; i++)
        *figures++ = cache->counters[i];
    *figures++ = cache->part->control->fetched;
    *figures++ = cache->part->control->written_back;
    *figures++ = cache->parts;
    *figures = CACHE_CHUNK;
}

static void print_figures(const struct cache *cache)
{
    int64_t figures[FIGURES];
    char text[FIGURES * 64];
    list_figures(cache, figures);
    for (int i = 0, length = 0; i < FIGURES; i++)
        length += sprintf(text + length, " %s=%" PRId64, figure_names[i], figures[i]);
    core_warn("%s: rank %d closes:%s", cache->part->piece.plan->name, cache->rank, text);
}

void cache_report(const struct cache *cache, MPI_Info info)
{
    int64_t figures[FIGURES];
    list_figures(cache, figures);
    for (int i = 0; i < FIGURES; i++) {
        char key[64], value[32];
        snprintf(key, sizeof key, "mpipmem_%s", figure_names[i]);
        snprintf(value, sizeof value, "%" PRId64, figures[i]);
        PMPI_Info_set(info, key, value);
    }
}

int cache_close(struct cache *cache)
{
    int error =
        cache->writable ? complete(cache, CACHE_PASS_SETTLE, true) : core_agree(cache->comm, 0);
    if (core_verbose())
        print_figures(cache);
    int left = cache->rank == 0 ? cache_leave(cache) : 0;
    /* The cache is gone, or left to other opens, before any rank lets go of it. */
    error = core_agree(cache->comm, left ? left : error);
    MPI_Comm comm = cache->comm;
    CORE_KEEPING_MESSAGE(cache_free(cache));
    /* No rank returns while another still holds its store's files, which would then seem live. */
    return core_agree(comm, error);
}

/* ---- The file's size ---- */

int cache_get_size(struct cache *cache, int64_t *size)
{
    struct cache_control *control = cache->part->control;
    int64_t results[CORE_RESULTS] = {control->size};
    int error = 0;
    if (cache->parts > 1 || control->bypassed)
        error = cache_tell(cache->part, CACHE_TO_PARTS, (struct cache_order){.verb = CACHE_SIZE},
                           results);
    cache_raise(&control->size, *size = results[0]);
    return error;
}

/*
 * A change of size goes straight to the real file, after all that came before it. So neither parts
 * nor journals need to record one, and recovery never has to order one among the writes.
 */
static int resize_real_file(struct cache *cache, int64_t size, bool only_grow)
{
    struct cache_part *part = cache->part;
    struct cache_stamp before;
    int error = write_back(cache, CACHE_PASS_SETTLE);
    if (error || (error = cache_ledger_stamp(part, &before)) ||
        (error = cache_ledger_begin(part, true)))
        return error;
    bool changes = only_grow ? size > (int64_t)before.size : size != (int64_t)before.size;
    store_persist_point();
    int failed = only_grow ? backend_allocate(part->disk, size)
                 : changes ? backend_truncate(part->disk, size)
                           : 0;
    error = cache_ledger_end(part, part->control->careful && changes);
    if (changes && cache->history)
        snapshot_resized(cache->history, size);
    if (changes && (cache->joined || !cache->history))
        part->control->changed = part->control->unreported = true;
    if (changes && !error)
        error = cache_tell(part, CACHE_TO_PARTS,
                           (struct cache_order){.verb = CACHE_REFRESH, .value = true}, NULL);
    return failed ? backend_check(failed, "resize", part->piece.plan->name) : error;
}

int cache_resize(struct cache *cache, int64_t size, bool only_grow)
{
    /* Every rank's earlier accesses are over before the size changes. */
    int error = core_agree(cache->comm, 0);
    if (!error && cache->rank == 0)
        error = resize_real_file(cache, size, only_grow);
    return core_agree(cache->comm, error);
}

/* ---- The open's counter, the lock, and bypassing ---- */

static int ask_first_part(struct cache *cache, enum cache_verb verb, int64_t value, int64_t *result)
{
    int64_t results[CORE_RESULTS];
    struct cache_order order = {.verb = verb, .number = cache->number, .value = value};
    int error = cache_ask(cache->part, 0, order, results);
    *result = results[0];
    return error;
}

int cache_counter_add(struct cache *cache, int64_t amount, int64_t *before)
{
    return ask_first_part(cache, CACHE_COUNT, amount, before);
}

int cache_counter_set(struct cache *cache, int64_t value)
{
    return ask_first_part(cache, CACHE_SET_COUNT, value, &value);
}

int cache_lock(struct cache *cache)
{
    for (int64_t since = core_now(), taken;; core_pause(since)) {
        int error = ask_first_part(cache, CACHE_LOCK, true, &taken);
        if (error || !taken)
            return error;
    }
}

int cache_unlock(struct cache *cache)
{
    int64_t taken;
    return ask_first_part(cache, CACHE_LOCK, false, &taken);
}

int cache_bypass(struct cache *cache)
{
    return cache_tell_write_back(cache->part, 0, cache->parts,
                                 (struct cache_order){.verb = CACHE_BYPASS});
}

bool cache_is_bypassed(const struct cache *cache)
{
    return cache->part->control->bypassed;
}
