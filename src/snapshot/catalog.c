/*
 * The directory of versions: which are whole, which number comes next, and what may go.
 *
 * A version is listed by the empty file N.ok, made last and removed first. Creating an entry is
 * atomic everywhere, which renaming is not on OrangeFS. And since the mark stands apart from the
 * manifest, a manifest that a crash tore is never confused with one that was damaged later.
 */
#include "snapshot/internal.h"
#include "store/media/map.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS_MAX 18

static const char *const suffixes[SNAPSHOT_ENTRY_KINDS] = {
    [SNAPSHOT_MARK] = ".ok",
    [SNAPSHOT_MANIFEST] = ".manifest",
    [SNAPSHOT_FULL] = ".full",
    [SNAPSHOT_DELTA] = ".delta",
};

struct entry {
    int64_t version;
    enum snapshot_entry_kind kind;
    bool expired;
};

/* The directory's entries by version, each version's mark first. Foreign ones are left out. */
struct listing {
    struct entry *entries;
    size_t count;
};

const char *snapshot_name(const struct snapshot_series *series, int64_t version,
                          enum snapshot_entry_kind kind, char name[BACKEND_NAME_MAX])
{
    char entry[32];
    snprintf(entry, sizeof entry, "%" PRId64 "%s", version, suffixes[kind]);
    (void)backend_join(series->directory, entry, name);
    return name;
}

const char *snapshot_data_name(const struct snapshot_series *series,
                               const struct snapshot_head *head, char name[BACKEND_NAME_MAX])
{
    return snapshot_name(series, head->version,
                         snapshot_is_full(head) ? SNAPSHOT_FULL : SNAPSHOT_DELTA, name);
}

static int add_entry(const char *name, void *context)
{
    struct listing *listing = context;
    size_t digits = strspn(name, "0123456789");
    enum snapshot_entry_kind kind = 0;
    while (kind < SNAPSHOT_ENTRY_KINDS && strcmp(name + digits, suffixes[kind]) != 0)
        kind++;
    if (digits == 0 || digits > DIGITS_MAX || name[0] == '0' || kind == SNAPSHOT_ENTRY_KINDS)
        return 0;
    struct entry *entries = core_grow(listing->entries, listing->count, sizeof *entries);
    if (!entries)
        return -ENOMEM;
    listing->entries = entries;
    listing->entries[listing->count++] = (struct entry){strtoll(name, NULL, 10), kind, false};
    return 0;
}

static int by_version(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    if (a->version != b->version)
        return a->version < b->version ? -1 : 1;
    return (int)a->kind - (int)b->kind;
}

/* A directory that is missing is empty. The caller frees the entries, whatever the result. */
static int read_listing(const struct snapshot_series *series, struct listing *listing)
{
    *listing = (struct listing){0};
    int result = backend_list(series->directory, add_entry, listing);
    if (listing->count > 0)
        qsort(listing->entries, listing->count, sizeof *listing->entries, by_version);
    return backend_check(result == -ENOENT ? 0 : result, "list", series->directory);
}

/* The oldest of the `keep` newest whole versions, or INT64_MAX if that is none. */
static int64_t oldest_kept(const struct listing *listing, int64_t keep)
{
    int64_t oldest = INT64_MAX;
    for (size_t i = listing->count; i-- > 0 && keep > 0;)
        if (listing->entries[i].kind == SNAPSHOT_MARK) {
            oldest = listing->entries[i].version;
            keep--;
        }
    return oldest;
}

static void *reap(void *file)
{
    backend_close(file);
    return NULL;
}

void snapshot_await_reaper(struct snapshot_series *series)
{
    if (series->reaping)
        pthread_join(series->reaper, NULL);
    series->reaping = false;
}

/* Freeing a large file takes a while. It happens at the last close, which a thread can wait for. */
static int remove_entry(struct snapshot_series *series, const struct entry *entry)
{
    char name[BACKEND_NAME_MAX];
    struct backend_file *file = NULL;
    snapshot_name(series, entry->version, entry->kind, name);
    if (entry->kind == SNAPSHOT_FULL && !series->reaping)
        (void)backend_open(name, BACKEND_READ, 0, &file);
    int result = backend_remove(name);
    if (file && !(series->reaping = !core_thread_start(&series->reaper, reap, file)))
        backend_close(file);
    store_persist_point();
    return backend_check(result == -ENOENT ? 0 : result, "remove", name);
}

/* Removes the expired entries that are marks, or those that are not. */
static int remove_expired(struct snapshot_series *series, const struct listing *listing, bool marks)
{
    int error = 0;
    bool any = false;
    for (size_t i = 0; !error && i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        if (entry->expired && (entry->kind == SNAPSHOT_MARK) == marks) {
            error = remove_entry(series, entry);
            any = true;
        }
    }
    if (error || !marks || !any)
        return error;
    /* No mark outlives its data: the marks are gone for good before any data goes. */
    int result = backend_flush_directory(series->directory);
    return backend_check(result, "flush", series->directory);
}

/* Retains what `version` stands on; if its manifest can't say, that is anything older. */
static void retain_chain(const struct snapshot_series *series, struct listing *listing,
                         int64_t version)
{
    struct snapshot_head head;
    if (snapshot_read_head(series, version, &head) != 0)
        head.base = head.first = 0;
    for (size_t i = 0; i < listing->count && listing->entries[i].version < version; i++) {
        struct entry *entry = &listing->entries[i];
        if (entry->kind != SNAPSHOT_MARK &&
            (entry->version == head.base || entry->version >= head.first))
            entry->expired = false;
    }
}

/* Expires what is older than the `keep` newest versions, and not needed to read them. */
static void expire_old(const struct snapshot_series *series, struct listing *listing, int64_t keep)
{
    int64_t oldest = oldest_kept(listing, keep);
    size_t old = 0;
    for (; old < listing->count && listing->entries[old].version < oldest; old++)
        listing->entries[old].expired = true;
    /* Only deltas stand on anything, and a run of them on the same as its first. */
    int64_t listed = 0;
    int64_t last_delta = -1;
    for (size_t i = old; old > 0 && i < listing->count; i++) {
        const struct entry *entry = &listing->entries[i];
        if (entry->kind == SNAPSHOT_MARK)
            listed = entry->version;
        if (entry->kind != SNAPSHOT_DELTA || entry->version != listed)
            continue;
        if (entry->version != last_delta + 1)
            retain_chain(series, listing, entry->version);
        last_delta = entry->version;
    }
}

/* Expires what saves left unfinished. Only the lock's holder knows that none is still going on. */
static void expire_unfinished(struct listing *listing)
{
    int64_t newest = oldest_kept(listing, 1);
    for (size_t i = 0; i < listing->count; i++)
        if (newest == INT64_MAX || listing->entries[i].version > newest)
            listing->entries[i].expired = true;
}

static int sweep(struct snapshot_series *series, int64_t keep, bool unfinished)
{
    struct listing listing;
    int error = read_listing(series, &listing);
    if (!error) {
        expire_old(series, &listing, keep);
        if (unfinished)
            expire_unfinished(&listing);
        error = remove_expired(series, &listing, true);
    }
    if (!error)
        error = remove_expired(series, &listing, false);
    free(listing.entries);
    return error;
}

struct backend_file *snapshot_lock(const struct snapshot_series *series)
{
    char name[BACKEND_NAME_MAX];
    struct backend_file *lock = NULL;
    if (backend_join(series->directory, "lock", name) == 0 &&
        backend_open(name, BACKEND_WRITE | BACKEND_CREATE, 0600, &lock) == 0 &&
        backend_lock(lock) == 0)
        return lock;
    backend_close(lock);
    return NULL;
}

static int take_number(const struct snapshot_series *series, int64_t after,
                       struct snapshot_claim *claim)
{
    char name[BACKEND_NAME_MAX];
    int result;
    do {
        snapshot_name(series, ++after, SNAPSHOT_MANIFEST, name);
        result = backend_open(name, SNAPSHOT_CREATE_NEW, 0600, &claim->manifest);
    } while (result == -EEXIST);
    claim->version = after;
    return backend_check(result, "create", name);
}

int snapshot_claim(struct snapshot_series *series, struct snapshot_claim *claim)
{
    *claim = (struct snapshot_claim){0};
    int result = snapshot_make_directory(series->directory);
    if (result)
        return backend_check(result, "create", series->directory);
    claim->lock = snapshot_lock(series);

    struct listing listing;
    int error = read_listing(series, &listing);
    int64_t newest = oldest_kept(&listing, 1);
    claim->newest = newest == INT64_MAX ? 0 : newest;
    /* With no lock, an unfinished version may be another's work in hand: its number is skipped. */
    int64_t after = listing.count > 0 ? listing.entries[listing.count - 1].version : 0;
    if (!error && claim->lock) {
        expire_unfinished(&listing);
        error = remove_expired(series, &listing, false);
        after = claim->newest;
    }
    free(listing.entries);
    snapshot_await_reaper(series);
    return !error ? take_number(series, after, claim) : error;
}

int snapshot_commit(struct snapshot_series *series, const struct snapshot_head *head)
{
    char name[BACKEND_NAME_MAX];
    struct backend_file *mark = NULL;
    snapshot_name(series, head->version, SNAPSHOT_MARK, name);
    /* The entries of the data and the manifest are durable before the mark exists. */
    int result = backend_flush_directory(series->directory);
    store_persist_point();
    if (!result)
        result = backend_open(name, SNAPSHOT_CREATE_NEW, 0600, &mark);
    backend_close(mark);
    store_persist_point();
    /* The mark is durable before the sync returns, and before any older version goes. */
    if (!result)
        result = backend_flush_directory(series->directory);
    store_persist_point();
    if (result)
        return backend_check(result, "create", name);

    if (sweep(series, series->keep, false) != 0)
        core_warn("%s", core_message()); /* the version stands; the next one will try again */
    return 0;
}

void snapshot_release(const struct snapshot_series *series, struct snapshot_claim *claim,
                      bool committed)
{
    char name[BACKEND_NAME_MAX];
    backend_close(claim->manifest);
    /* What made the save fail was likely a full file system, so give the space back. */
    for (enum snapshot_entry_kind kind = 0;
         claim->manifest && !committed && kind < SNAPSHOT_ENTRY_KINDS; kind++)
        (void)backend_remove(snapshot_name(series, claim->version, kind, name));
    backend_close(claim->lock);
}

int snapshot_list(const struct snapshot_series *series, int64_t **versions, size_t *count)
{
    struct listing listing;
    int error = read_listing(series, &listing);
    *count = 0;
    *versions = !error ? calloc(listing.count + 1, sizeof **versions) : NULL;
    if (!error && !*versions)
        error = backend_check(-ENOMEM, "list", series->directory);
    for (size_t i = 0; *versions && i < listing.count; i++)
        if (listing.entries[i].kind == SNAPSHOT_MARK)
            (*versions)[(*count)++] = listing.entries[i].version;
    free(listing.entries);
    return error;
}

int snapshot_prune(struct snapshot_series *series, int64_t keep)
{
    struct backend_file *lock = snapshot_lock(series);
    int error = sweep(series, keep, true);
    backend_close(lock);
    return error;
}

int snapshot_remove(struct snapshot_series *series)
{
    char name[BACKEND_NAME_MAX];
    int error = snapshot_prune(series, 0);
    snapshot_await_reaper(series);
    if (!error && backend_join(series->directory, "lock", name) == 0) {
        (void)backend_remove(name);
        (void)backend_rmdir(series->directory);
    }
    return error;
}
