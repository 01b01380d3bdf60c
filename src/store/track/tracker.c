/* The tracker's policy, after ACCK (Shi et al., NPC 2016).
 *
 * A buffer's whole pages are cut into chunks. A cold chunk is watched: each written page costs a
 * fault, the others nothing. A hot chunk is left open, and compared with the last version at each
 * collection, for the most part by sample. Comparing is always right, so it is also what the
 * tracker does with the buffer's ragged ends, and with everything when watching fails. */
#include "store/track/tracker.h"

#include "core/base/error.h"
#include "store/track/watch.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    MIN_WATCHED_PAGES = 16, /* fewer are compared faster than the kernel is asked */
    HOT_SHARE = 3,          /* a fault costs about as much as comparing this many pages */
    MAX_BACKOFF = 63,
    MERGE_AFTER = 8 /* collections that a chunk stays hot before it is worth a huge page */
};

struct chunk {
    bool open, wanted_open;
    bool hot, was_hot; /* in this interval and the one before */
    bool expected;     /* to be hot in the next interval */
    bool just_closed;
    uint8_t streak;  /* hot intervals in a row, up to MERGE_AFTER + 1 */
    uint8_t idle;    /* cold intervals in a row while open */
    uint8_t backoff; /* how many of those it stays open for */
};

struct store_tracker {
    char *base;
    size_t bytes, head; /* `head` bytes come before the first whole page */
    struct store_track_options options;
    const struct store_watcher *watcher; /* NULL if every chunk is open for good */
    struct store_watch watch;
    struct store_tracker *next_watching;
    struct chunk *chunks;
    size_t chunk_count;
    _Atomic uint64_t *marked;
    uint64_t *changed, *written; /* scratch for one collection */
    /* Pages that the last collection protected. A write that was under way then, by a process
     * that held the page for a single copy, raised no fault: they are compared once more. */
    uint64_t *suspect;
    size_t collections;
    struct store_track_counters counters;
};

/* A page has one protection bit, so one tracker at most may watch it. */
static pthread_mutex_t watching_lock = PTHREAD_MUTEX_INITIALIZER;
static struct store_tracker *watching;

static size_t first_page(const struct store_tracker *tracker, size_t chunk)
{
    size_t page = chunk * tracker->watch.chunk_pages;
    return page < tracker->watch.pages ? page : tracker->watch.pages;
}

static size_t page_offset(const struct store_tracker *tracker, size_t page)
{
    return tracker->head + page * tracker->watch.page_bytes;
}

static void stop_watching(struct store_tracker *tracker)
{
    if (!tracker->watcher)
        return;
    pthread_mutex_lock(&watching_lock);
    tracker->watcher->detach(&tracker->watch);
    struct store_tracker **link = &watching;
    while (*link != tracker)
        link = &(*link)->next_watching;
    *link = tracker->next_watching;
    pthread_mutex_unlock(&watching_lock);
    tracker->watcher = NULL;
}

static bool unsafe_to_watch(const struct store_tracker *tracker)
{
    return tracker->options.method == CORE_TRACK_AUTO && store_memory_may_be_pinned();
}

static bool overlap(const struct store_tracker *a, const struct store_tracker *b)
{
    return (uintptr_t)a->watch.start < (uintptr_t)b->base + page_offset(b, b->watch.pages) &&
           (uintptr_t)b->watch.start < (uintptr_t)a->base + page_offset(a, a->watch.pages);
}

static void start_watching(struct store_tracker *tracker, const struct store_watcher *watcher)
{
    pthread_mutex_lock(&watching_lock);
    const struct store_tracker *other = watching;
    while (other && !overlap(tracker, other))
        other = other->next_watching;
    if (!other && watcher->attach(&tracker->watch)) {
        tracker->watcher = watcher;
        tracker->next_watching = watching;
        watching = tracker;
    }
    pthread_mutex_unlock(&watching_lock);
    bool open = tracker->options.starts_open;
    for (size_t index = 0; index < tracker->chunk_count; index++)
        tracker->chunks[index].open = open;
    if (tracker->watcher && (!watcher->protect(&tracker->watch, 0, tracker->watch.pages, !open) ||
                             unsafe_to_watch(tracker)))
        stop_watching(tracker);
}

static const struct store_watcher *choose_watcher(const struct store_tracker *tracker)
{
    enum core_track method = tracker->options.method;
    if (tracker->options.foreign_stores || tracker->watch.pages < MIN_WATCHED_PAGES)
        return NULL;
    if (method == CORE_TRACK_AUTO || method == CORE_TRACK_UFFD)
        return store_uffd_works() ? &store_uffd_watcher : NULL;
    return method == CORE_TRACK_MPROTECT ? &store_mprotect_watcher : NULL;
}

/* Chunks are a power of two of pages, and no larger than a huge page. */
static void lay_out(struct store_tracker *tracker)
{
    struct store_watch *watch = &tracker->watch;
    watch->page_bytes = store_page_bytes();
    size_t head = -(uintptr_t)tracker->base % watch->page_bytes;
    tracker->head = head < tracker->bytes ? head : tracker->bytes;
    watch->start = tracker->head > 0 ? tracker->base + tracker->head : tracker->base;
    watch->pages = (tracker->bytes - tracker->head) / watch->page_bytes;
    watch->chunk_pages = 1;
    while (watch->chunk_pages < store_huge_page_pages() &&
           2 * watch->chunk_pages * STORE_CHUNKS <= watch->pages)
        watch->chunk_pages *= 2;
    tracker->chunk_count = (watch->pages + watch->chunk_pages - 1) / watch->chunk_pages;
}

int store_tracker_open(void *base, size_t bytes, const struct store_track_options *options,
                       struct store_tracker **tracker)
{
    *tracker = NULL;
    if (options->method == CORE_TRACK_UFFD && !store_uffd_works())
        return core_fail(MPI_ERR_INFO_VALUE,
                         "pmem_track=uffd needs Linux 6.7 and leave to call userfaultfd; "
                         "accepted here: auto, compare, copy, mprotect");
    struct store_tracker *made = malloc(sizeof *made);
    if (!made)
        return core_fail_memory();
    *made = (struct store_tracker){.base = base, .bytes = bytes, .options = *options};
    lay_out(made);
    size_t words = store_bits_words(made->watch.pages);
    made->chunks = calloc(made->chunk_count + 1, sizeof *made->chunks);
    made->marked = calloc(words, sizeof *made->marked);
    made->changed = calloc(words, sizeof *made->changed);
    made->written = calloc(words, sizeof *made->written);
    made->suspect = calloc(words, sizeof *made->suspect);
    if (!made->chunks || !made->marked || !made->changed || !made->written || !made->suspect) {
        store_tracker_close(made);
        return core_fail_memory();
    }
    const struct store_watcher *watcher = choose_watcher(made);
    if (watcher)
        start_watching(made, watcher);
    *tracker = made;
    return 0;
}

void store_tracker_close(struct store_tracker *tracker)
{
    if (!tracker)
        return;
    stop_watching(tracker);
    free(tracker->chunks);
    free((void *)tracker->marked);
    free(tracker->changed);
    free(tracker->written);
    free(tracker->suspect);
    free(tracker);
}

void store_tracker_mark(struct store_tracker *tracker, size_t offset, size_t bytes)
{
    size_t limit = page_offset(tracker, tracker->watch.pages);
    if (offset >= limit || bytes == 0)
        return;
    size_t stop = bytes < limit - offset ? offset + bytes : limit;
    if (stop <= tracker->head)
        return;
    size_t page_bytes = tracker->watch.page_bytes;
    size_t page = offset > tracker->head ? (offset - tracker->head) / page_bytes : 0;
    size_t end = (stop - tracker->head + page_bytes - 1) / page_bytes;
    for (; page < end; page = (page | 63) + 1)
        atomic_fetch_or(&tracker->marked[page / 64], store_bits_mask(page, end));
}

static bool differs(struct store_tracker *tracker, const char *last, size_t offset, size_t bytes)
{
    return bytes > 0 && (!last || memcmp(tracker->base + offset, last + offset, bytes) != 0);
}

/* Settles whether a page has changed, by comparing it unless that is known already. */
static bool check_page(struct store_tracker *tracker, const char *last, size_t page)
{
    if (store_bits_test(tracker->changed, page))
        return true;
    tracker->counters.compared += last != NULL;
    if (!differs(tracker, last, page_offset(tracker, page), tracker->watch.page_bytes))
        return false;
    store_bits_set(tracker->changed, page, page + 1);
    return true;
}

/* Whether a sample of the pages [first, end) says that nearly all of them changed. The sample
 * moves with each collection, and its stride is prime, so that no regular pattern fools it. */
static bool sample_is_hot(struct store_tracker *tracker, const char *last, size_t first, size_t end)
{
    const size_t stride = STORE_PROBE_SHARE + 1;
    size_t probes = 0;
    size_t hits = 0;
    size_t phase = tracker->collections % stride * CORE_MIN(end - first, stride) / stride;
    for (size_t page = first + phase; page < end; page += stride, probes++)
        hits += check_page(tracker, last, page);
    return hits * 100 >= probes * STORE_PROBE_PERCENT;
}

/* These two add a chunk's changes to `changed`, and return how many pages make it hot. */
static size_t examine_open(struct store_tracker *tracker, const char *last, size_t index)
{
    size_t first = first_page(tracker, index);
    size_t end = first_page(tracker, index + 1);
    if (tracker->chunks[index].expected && sample_is_hot(tracker, last, first, end)) {
        store_bits_set(tracker->changed, first, end);
        return end - first;
    }
    size_t count = 0;
    for (size_t page = first; page < end; page++)
        count += check_page(tracker, last, page);
    return count;
}

static size_t examine_watched(struct store_tracker *tracker, const char *last, size_t index)
{
    size_t first = first_page(tracker, index);
    size_t end = first_page(tracker, index + 1);
    for (size_t page = first; (page = store_bits_find(tracker->suspect, page, end, true)) < end;)
        check_page(tracker, last, page++);
    return store_bits_count(tracker->written, first, end);
}

/* Fills `written` from the watcher, and `changed` from that and the marks. */
static void harvest(struct store_tracker *tracker)
{
    size_t words = store_bits_words(tracker->watch.pages);
    memset(tracker->written, 0, words * sizeof *tracker->written);
    for (size_t chunk = 0; tracker->watcher && chunk < tracker->chunk_count; chunk++) {
        size_t from = chunk;
        while (chunk < tracker->chunk_count && !tracker->chunks[chunk].open)
            chunk++;
        if (chunk > from &&
            !tracker->watcher->harvest(&tracker->watch, first_page(tracker, from),
                                       first_page(tracker, chunk), tracker->written))
            stop_watching(tracker);
    }
    for (size_t word = 0; word < words; word++) {
        tracker->changed[word] = tracker->written[word];
        if (atomic_load(&tracker->marked[word]) != 0)
            tracker->changed[word] |= atomic_exchange(&tracker->marked[word], 0);
    }
}

/* Decides whether a chunk is open in the next interval. One that turns hot right after it was
 * closed (say, rewritten with the same bytes) is given twice as long the next time. */
static void classify(struct chunk *chunk)
{
    chunk->streak = chunk->hot ? (uint8_t)(chunk->streak + (chunk->streak <= MERGE_AFTER)) : 0;
    chunk->idle = chunk->open && !chunk->hot ? (uint8_t)(chunk->idle + 1) : 0;
    if (chunk->just_closed)
        chunk->backoff = chunk->hot ? (uint8_t)((2 * chunk->backoff + 1) & MAX_BACKOFF) : 0;
    chunk->wanted_open = chunk->hot || (chunk->open && chunk->idle <= chunk->backoff);
}

/* Where heat has moved on from last interval's hot chunks, opens the chunks in its way: 1, 2, 4
 * or 8 of them, as it moves faster. */
static void open_ahead(struct store_tracker *tracker)
{
    struct chunk *chunks = tracker->chunks;
    for (size_t at = 1; at < tracker->chunk_count; at++) {
        if (!chunks[at - 1].was_hot)
            continue;
        size_t from = at;
        while (at < tracker->chunk_count && chunks[at].hot && !chunks[at].was_hot)
            at++;
        size_t pace = at > from;
        while (pace < at - from && pace < STORE_MAX_PACE)
            pace *= 2;
        for (size_t ahead = at; ahead < at + pace && ahead < tracker->chunk_count; ahead++) {
            chunks[ahead].wanted_open = chunks[ahead].expected = true;
            chunks[ahead].idle = 0;
        }
    }
}

/* Opens and closes chunks as judged, a run at a time. */
static void reprotect(struct store_tracker *tracker)
{
    struct chunk *chunks = tracker->chunks;
    for (size_t at = 0; tracker->watcher && at < tracker->chunk_count;) {
        size_t from = at;
        bool open = chunks[at].open;
        bool wanted = chunks[at].wanted_open;
        for (; at < tracker->chunk_count && chunks[at].open == open &&
               chunks[at].wanted_open == wanted;
             at++) {
            chunks[at].just_closed = open && !wanted;
            chunks[at].open = wanted;
        }
        if (open == wanted)
            continue;
        size_t first = first_page(tracker, from);
        size_t end = first_page(tracker, at);
        (wanted ? store_bits_clear : store_bits_set)(tracker->suspect, first, end);
        if (!tracker->watcher->protect(&tracker->watch, first, end, !wanted))
            stop_watching(tracker);
    }
}

/* Watching splits huge pages. This merges them again in runs of chunks that have stayed hot. */
static void merge_hot_chunks(struct store_tracker *tracker)
{
    for (size_t at = 0; at < tracker->chunk_count; at++) {
        size_t first = first_page(tracker, at);
        bool grew = false;
        for (; at < tracker->chunk_count && tracker->chunks[at].streak >= MERGE_AFTER; at++)
            grew |= tracker->chunks[at].streak == MERGE_AFTER;
        if (grew)
            tracker->counters.merged +=
                store_merge_pages(tracker->base + page_offset(tracker, first),
                                  (first_page(tracker, at) - first) * tracker->watch.page_bytes);
    }
}

static void prepare_next_interval(struct store_tracker *tracker)
{
    size_t pages = tracker->watch.pages;
    memcpy(tracker->suspect, tracker->written, store_bits_words(pages) * sizeof *tracker->suspect);
    for (size_t index = 0; index < tracker->chunk_count; index++)
        classify(&tracker->chunks[index]);
    open_ahead(tracker);
    reprotect(tracker);
    if (tracker->options.huge_pages)
        merge_hot_chunks(tracker);
    if (store_bits_find(tracker->suspect, 0, pages, true) < pages && unsafe_to_watch(tracker))
        stop_watching(tracker);
}

static void report(struct store_tracker *tracker, const char *last, store_track_visitor *visit,
                   void *context)
{
    size_t pages = tracker->watch.pages;
    size_t tail = page_offset(tracker, pages);
    if (differs(tracker, last, 0, tracker->head))
        visit(context, 0, tracker->head);
    for (size_t page = 0; (page = store_bits_find(tracker->changed, page, pages, true)) < pages;) {
        size_t end = store_bits_find(tracker->changed, page, pages, false);
        visit(context, page_offset(tracker, page), (end - page) * tracker->watch.page_bytes);
        tracker->counters.reported += end - page;
        page = end;
    }
    if (differs(tracker, last, tail, tracker->bytes - tail))
        visit(context, tail, tracker->bytes - tail);
}

void store_tracker_collect(struct store_tracker *tracker, const void *last,
                           store_track_visitor *visit, void *context)
{
    if (tracker->options.method == CORE_TRACK_COPY)
        last = NULL;
    harvest(tracker);
    if (!last)
        store_bits_set(tracker->changed, 0, tracker->watch.pages);
    for (size_t index = 0; index < tracker->chunk_count; index++) {
        struct chunk *chunk = &tracker->chunks[index];
        chunk->was_hot = chunk->hot;
        size_t heat = chunk->open || !tracker->watcher ? examine_open(tracker, last, index)
                                                       : examine_watched(tracker, last, index);
        chunk->expected = chunk->hot =
            heat * HOT_SHARE >= first_page(tracker, index + 1) - first_page(tracker, index);
    }
    if (tracker->watcher)
        prepare_next_interval(tracker);
    tracker->collections++;
    report(tracker, last, visit, context);
}

enum core_track store_tracker_method(const struct store_tracker *tracker)
{
    if (tracker->watcher)
        return tracker->watcher == &store_uffd_watcher ? CORE_TRACK_UFFD : CORE_TRACK_MPROTECT;
    return tracker->options.method == CORE_TRACK_COPY ? CORE_TRACK_COPY : CORE_TRACK_COMPARE;
}

struct store_track_counters store_tracker_counters(const struct store_tracker *tracker)
{
    struct store_track_counters counters = tracker->counters;
    counters.faulted = tracker->watch.faults;
    return counters;
}
