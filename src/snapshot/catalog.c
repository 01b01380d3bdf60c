/*
 * The directory of versions: which are whole, which number comes next, and what may go.
 *
 * A version is listed by the empty file N.ok, made last and removed first. Creating an entry is
 * atomic everywhere, which renaming is not on OrangeFS. And since the mark stands apart from the
 * manifest, a manifest that a crash tore is never confused with one that was damaged later.
 */
#include "mpiio-cache/history_internal.h"
#include "store/map.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS_MAX 18

static const char *const suffixes[HISTORY_PARTS] = {
    [HISTORY_MARK] = ".ok",
    [HISTORY_MANIFEST] = ".manifest",
    [HISTORY_FULL] = ".full",
    [HISTORY_DELTA] = ".delta",
};

struct entry {
    int64_t version;
    enum history_part part;
    bool doomed;
};

/* The directory's entries by version, each version's mark first. Foreign ones are left out. */
struct listing {
    struct entry *entries;
    size_t count;
};

const char *cache_history_name(const struct cache_history *history, int64_t version,
                               enum history_part part, char name[CACHE_DISK_NAME_MAX])
{
    char entry[32];
    snprintf(entry, sizeof entry, "%" PRId64 "%s", version, suffixes[part]);
    (void)cache_disk_join(history->directory, entry, name);
    return name;
}

const char *cache_history_data_name(const struct cache_history *history,
                                    const struct history_head *head, char name[CACHE_DISK_NAME_MAX])
{
    return cache_history_name(history, head->version,
                              history_is_full(head) ? HISTORY_FULL : HISTORY_DELTA, name);
}

static int add_entry(const char *name, void *context)
{
    struct listing *listing = context;
    size_t digits = strspn(name, "0123456789");
    enum history_part part = 0;
    while (part < HISTORY_PARTS && strcmp(name + digits, suffixes[part]) != 0)
        part++;
    if (digits == 0 || digits > DIGITS_MAX || name[0] == '0' || part == HISTORY_PARTS)
        return 0;
    struct entry *entries = core_grow(listing->entries, listing->count, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    listing->entries = entries;
    listing->entries[listing->count++] = (struct entry){strtoll(name, NULL, 10), part, false};
    return 0;
}

static int by_version(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    if (a->version != b->version)
        return a->version < b->version ? -1 : 1;
    return (int)a->part - (int)b->part;
}

/* A directory that is missing is empty. The caller frees the entries, whatever the result. */
static int read_listing(const struct cache_history *history, struct listing *listing)
{
    *listing = (struct listing){0};
    int result = cache_disk_list(history->directory, add_entry, listing);
    if (listing->count > 0)
        qsort(listing->entries, listing->count, sizeof *listing->entries, by_version);
    return cache_disk_check(result == -ENOENT ? 0 : result, "list", history->directory);
}

/* The oldest of the `keep` newest whole versions, or INT64_MAX if that is none. */
static int64_t oldest_kept(const struct listing *listing, int64_t keep)
{
    int64_t oldest = INT64_MAX;
    for (size_t i = listing->count; i-- > 0 && keep > 0;)
        if (listing->entries[i].part == HISTORY_MARK) {
            oldest = listing->entries[i].version;
            keep--;
        }
    return oldest;
}

static void *reap(void *file)
{
    cache_disk_close(file);
    return NULL;
}

void cache_history_await_reaper(struct cache_history *history)
{
    if (history->reaping)
        pthread_join(history->reaper, NULL);
    history->reaping = false;
}

/* Freeing a large file takes a while. It happens at the last close, which a thread can wait for. */
static int remove_entry(struct cache_history *history, const struct entry *entry)
{
    char name[CACHE_DISK_NAME_MAX];
    struct cache_disk *file = NULL;
    cache_history_name(history, entry->version, entry->part, name);
    if (entry->part == HISTORY_FULL && !history->reaping)
        (void)cache_disk_open(name, CACHE_DISK_READ, 0, &file);
    int result = cache_disk_remove(name);
    if (file && !(history->reaping = !core_thread_start(&history->reaper, reap, file)))
        cache_disk_close(file);
    store_persist_point();
    return cache_disk_check(result == -ENOENT ? 0 : result, "remove", name);
}

/* Removes the doomed entries that are marks, or those that are not. */
static int remove_doomed(struct cache_history *history, const struct listing *listing, bool marks)
{
    int error = 0;
    bool any = false;
    for (size_t i = 0; !error && i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        if (entry->doomed && (entry->part == HISTORY_MARK) == marks) {
            error = remove_entry(history, entry);
            any = true;
        }
    }
    if (error || !marks || !any)
        return error;
    /* No mark outlives its data: the marks are gone for good before any data goes. */
    int result = cache_disk_flush_directory(history->directory);
    return cache_disk_check(result, "flush", history->directory);
}

/* Spares what `version` stands on; if its manifest can't say, that is anything older. */
static void spare_chain(const struct cache_history *history, struct listing *listing,
                        int64_t version)
{
    struct history_head head;
    if (cache_history_read_head(history, version, &head) != 0)
        head.base = head.first = 0;
    for (size_t i = 0; i < listing->count && listing->entries[i].version < version; i++) {
        struct entry *entry = &listing->entries[i];
        if (entry->part != HISTORY_MARK &&
            (entry->version == head.base || entry->version >= head.first))
            entry->doomed = false;
    }
}

/* Dooms what is older than the `keep` newest versions, and not needed to read them. */
static void doom_old(const struct cache_history *history, struct listing *listing, int64_t keep)
{
    int64_t oldest = oldest_kept(listing, keep);
    size_t old = 0;
    for (; old < listing->count && listing->entries[old].version < oldest; old++)
        listing->entries[old].doomed = true;
    /* Only deltas stand on anything, and a run of them on the same as its first. */
    int64_t listed = 0;
    int64_t last_delta = -1;
    for (size_t i = old; old > 0 && i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        if (entry->part == HISTORY_MARK)
            listed = entry->version;
        if (entry->part != HISTORY_DELTA || entry->version != listed)
            continue;
        if (entry->version != last_delta + 1)
            spare_chain(history, listing, entry->version);
        last_delta = entry->version;
    }
}

/* Dooms what saves left unfinished. Only the lock's holder knows that none is still going on. */
static void doom_unfinished(struct listing *listing)
{
    int64_t newest = oldest_kept(listing, 1);
    for (size_t i = 0; i < listing->count; i++)
        if (newest == INT64_MAX || listing->entries[i].version > newest)
            listing->entries[i].doomed = true;
}

static int sweep(struct cache_history *history, int64_t keep, bool unfinished)
{
    struct listing listing;
    int error = read_listing(history, &listing);
    if (!error) {
        doom_old(history, &listing, keep);
        if (unfinished)
            doom_unfinished(&listing);
        error = remove_doomed(history, &listing, true);
    }
    if (!error)
        error = remove_doomed(history, &listing, false);
    free(listing.entries);
    return error;
}

struct cache_disk *cache_history_lock(const struct cache_history *history)
{
    char name[CACHE_DISK_NAME_MAX];
    struct cache_disk *lock = NULL;
    if (cache_disk_join(history->directory, "lock", name) == 0 &&
        cache_disk_open(name, CACHE_DISK_WRITE | CACHE_DISK_CREATE, 0600, &lock) == 0 &&
        cache_disk_lock(lock) == 0)
        return lock;
    cache_disk_close(lock);
    return NULL;
}

/*
 * Makes the directory, and any that are missing above it, for their owner alone: the file's own
 * mode says nothing of the directories and access lists that may guard it.
 */
static int make_directory(const char *directory)
{
    char name[CACHE_DISK_NAME_MAX];
    struct cache_disk_stat found;
    size_t whole = strlen(directory);
    memcpy(name, directory, whole + 1);
    while (cache_disk_stat(name, &found) == -ENOENT && strchr(name, '/'))
        *strrchr(name, '/') = '\0';
    int result = 0;
    for (size_t length = strlen(name); result == 0 && length < whole; length = strlen(name)) {
        name[length] = '/';
        result = cache_disk_mkdir(name, 0700);
        /* The way to a version is durable before the version is listed. */
        if (result == 0 || result == -EEXIST)
            result = cache_disk_flush_parent(name);
    }
    return result;
}

static int take_number(const struct cache_history *history, int64_t after,
                       struct history_claim *claim)
{
    char name[CACHE_DISK_NAME_MAX];
    int result;
    do {
        cache_history_name(history, ++after, HISTORY_MANIFEST, name);
        result = cache_disk_open(name, HISTORY_CREATE_NEW, 0600, &claim->manifest);
    } while (result == -EEXIST);
    claim->version = after;
    return cache_disk_check(result, "create", name);
}

int cache_history_claim(struct cache_history *history, struct history_claim *claim)
{
    *claim = (struct history_claim){0};
    int result = make_directory(history->directory);
    if (result)
        return cache_disk_check(result, "create", history->directory);
    claim->lock = cache_history_lock(history);

    struct listing listing;
    int error = read_listing(history, &listing);
    int64_t newest = oldest_kept(&listing, 1);
    claim->newest = newest == INT64_MAX ? 0 : newest;
    /* With no lock, an unfinished version may be another's work in hand: its number is skipped. */
    int64_t after = listing.count > 0 ? listing.entries[listing.count - 1].version : 0;
    if (!error && claim->lock) {
        doom_unfinished(&listing);
        error = remove_doomed(history, &listing, false);
        after = claim->newest;
    }
    free(listing.entries);
    cache_history_await_reaper(history);
    return !error ? take_number(history, after, claim) : error;
}

int cache_history_commit(struct cache_history *history, const struct history_head *head)
{
    char name[CACHE_DISK_NAME_MAX];
    struct cache_disk *mark = NULL;
    cache_history_name(history, head->version, HISTORY_MARK, name);
    /* The entries of the data and the manifest are durable before the mark exists. */
    int result = cache_disk_flush_directory(history->directory);
    store_persist_point();
    if (!result)
        result = cache_disk_open(name, HISTORY_CREATE_NEW, 0600, &mark);
    cache_disk_close(mark);
    store_persist_point();
    /* The mark is durable before the sync returns, and before any older version goes. */
    if (!result)
        result = cache_disk_flush_directory(history->directory);
    store_persist_point();
    if (result)
        return cache_disk_check(result, "create", name);

    if (sweep(history, history->keep, false) != 0)
        core_warn("%s", core_message()); /* the version stands; the next one will try again */
    return 0;
}

void cache_history_release(const struct cache_history *history, struct history_claim *claim,
                           bool committed)
{
    char name[CACHE_DISK_NAME_MAX];
    cache_disk_close(claim->manifest);
    /* What made the save fail was likely a full disk, so give the space back. */
    for (enum history_part part = 0; claim->manifest && !committed && part < HISTORY_PARTS; part++)
        (void)cache_disk_remove(cache_history_name(history, claim->version, part, name));
    cache_disk_close(claim->lock);
}

int cache_history_list(const struct cache_history *history, int64_t **versions, size_t *count)
{
    struct listing listing;
    int error = read_listing(history, &listing);
    *count = 0;
    *versions = !error ? calloc(listing.count + 1, sizeof **versions) : NULL;
    if (!error && !*versions)
        error = cache_disk_check(-ENOMEM, "list", history->directory);
    for (size_t i = 0; *versions && i < listing.count; i++)
        if (listing.entries[i].part == HISTORY_MARK)
            (*versions)[(*count)++] = listing.entries[i].version;
    free(listing.entries);
    return error;
}

int cache_history_prune(struct cache_history *history, int64_t keep)
{
    struct cache_disk *lock = cache_history_lock(history);
    int error = sweep(history, keep, true);
    cache_disk_close(lock);
    return error;
}
