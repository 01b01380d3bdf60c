#include "mpiio-cache/log/replica.h"

#include "core/error.h"
#include "mpiio-cache/format/extent.h"

#include <string.h>

/* The scratch page, which the journal's processes share. */
struct control {
    pthread_mutex_t mutex;
    uint64_t allocated; /* bytes for entries */
    uint64_t newest;    /* epoch of any entry */
    bool full;
};

static struct control *control_of(const struct cache_piece *journal)
{
    return (struct control *)(journal->map.base + CACHE_JOURNAL_SCRATCH_AT);
}

static struct cache_entry *entry_at(const struct cache_piece *journal, uint64_t position)
{
    return (struct cache_entry *)(journal->map.base + CACHE_ENTRIES_AT + position);
}

static uint64_t size_of(const struct cache_entry *entry)
{
    return core_round_up((int64_t)(sizeof *entry + entry->runs * sizeof(struct cache_run)) +
                             entry->bytes,
                         STORE_LINE);
}

/* What is stored is this with the entry's position mixed in. */
static uint64_t checksum(const struct cache_entry *entry, const struct cache_run *runs,
                         const void *data)
{
    uint64_t sum = core_hash(&entry->epoch, sizeof *entry - sizeof entry->checksum, 0);
    sum = core_hash(runs, entry->runs * sizeof *runs, sum);
    return core_hash(data, entry->bytes, 0) ^ sum;
}

int cache_journal_create(const struct store *folder, const struct cache_plan *plan,
                         struct cache_piece *journal)
{
    int error = cache_piece_create(folder, plan, CACHE_ENTRIES_AT + plan->capacity,
                                   CACHE_ENTRIES_AT, journal);
    if (error)
        return error;
    cache_piece_init_mutex(&control_of(journal)->mutex);
    return cache_piece_shelve(journal, CACHE_IN_USE);
}

int cache_journal_attach(const struct store *folder, struct cache_label label,
                         struct cache_piece *journal)
{
    char name[CACHE_PIECE_NAME_MAX];
    cache_piece_name(label, CACHE_IN_USE, name);
    int error = cache_piece_open(folder, name, journal);
    if (!error)
        error = cache_piece_lock(journal);
    return error ? error : cache_piece_remap(journal, CACHE_ENTRIES_AT + journal->plan->capacity);
}

/* A store that is full bounds the journal as pmem_log_size does. */
static bool make_room(const struct cache_piece *journal, uint64_t needed)
{
    struct control *control = control_of(journal);
    if (needed <= control->allocated)
        return true;
    uint64_t wanted =
        core_round_up((int64_t)(needed + CORE_MIN(needed / 4, 4 * CACHE_CHUNK)), CACHE_BLOCK);
    wanted = CORE_MIN(wanted, journal->plan->capacity);
    size_t start = CACHE_ENTRIES_AT + control->allocated, more = wanted - control->allocated;
    if (needed > wanted || store_medium_free(journal->map.fd) < (int64_t)more + CACHE_RESERVE ||
        store_map_allocate(&journal->map, start, more))
        return false;
    store_map_populate(&journal->map, start, more);
    control->allocated = wanted;
    return true;
}

int cache_journal_append(struct cache_piece *journal, uint64_t epoch, const struct cache_run *runs,
                         size_t count, const void *data, bool *full)
{
    struct control *control = control_of(journal);
    struct cache_status *status = journal->status;
    struct cache_entry head = {.epoch = epoch, .runs = count};
    for (size_t i = 0; i < count; i++)
        head.bytes += cache_run_bytes(&runs[i]);
    uint64_t sum = checksum(&head, runs, data);
    int error = 0;

    pthread_mutex_lock(&control->mutex);
    uint64_t end = cache_piece_get(&status->extent);
    bool needless = epoch < cache_piece_get(&status->floor);
    *full = !needless && (control->full || !make_room(journal, end + size_of(&head)));
    control->full |= *full;
    if (!needless && !*full) {
        struct cache_entry *entry = entry_at(journal, end);
        head.checksum = sum ^ end;
        *entry = head;
        memcpy(entry + 1, runs, count * sizeof *runs);
        store_copy(&journal->map, (struct cache_run *)(entry + 1) + count, data, head.bytes);
        /* The entry is whole before it counts, so that a bad one is damage and not a crash. */
        error = store_persist(&journal->map, entry, sizeof head + count * sizeof *runs);
        if (!error)
            error = cache_piece_set(journal, &status->extent, end + size_of(&head));
        control->newest = CORE_MAX(control->newest, epoch);
    }
    pthread_mutex_unlock(&control->mutex);
    return error;
}

int cache_journal_trim(struct cache_piece *journal, uint64_t floor)
{
    struct control *control = control_of(journal);
    struct cache_status *status = journal->status;
    int error = 0;
    pthread_mutex_lock(&control->mutex);
    if (floor > cache_piece_get(&status->floor))
        error = cache_piece_set(journal, &status->floor, floor);
    if (!error && control->newest < floor) {
        /* It is empty on the medium before new entries overwrite the old. */
        error = cache_piece_set(journal, &status->extent, 0);
        control->full = error;
    }
    pthread_mutex_unlock(&control->mutex);
    return error;
}

/* ---- After a crash ---- */

static bool runs_are_sound(const struct cache_entry *entry)
{
    const struct cache_run *runs = (const struct cache_run *)(entry + 1);
    int64_t bytes = 0;
    for (const struct cache_run *run = runs; run < runs + entry->runs; run++) {
        if (run->offset < 0 || run->length < 1 || run->length > CACHE_CHUNK || run->count < 1 ||
            run->count > CACHE_CHUNK || (run->count > 1 && (uint64_t)run->stride > CACHE_CHUNK))
            return false;
        bytes += cache_run_bytes(run);
        if (bytes > entry->bytes)
            return false;
    }
    return bytes == entry->bytes;
}

int cache_journal_check(const struct cache_piece *journal, int64_t *bytes)
{
    uint64_t end = cache_piece_get(&journal->status->extent);
    *bytes = 0;
    if (CACHE_ENTRIES_AT + end > journal->map.size)
        return cache_piece_damaged(journal, "its length");
    for (uint64_t position = 0; position < end; position += size_of(entry_at(journal, position))) {
        const struct cache_entry *entry = entry_at(journal, position);
        const struct cache_run *runs = (const struct cache_run *)(entry + 1);
        if (end - position < sizeof *entry || size_of(entry) > end - position ||
            entry->checksum != (checksum(entry, runs, runs + entry->runs) ^ position) ||
            !runs_are_sound(entry))
            return cache_piece_damaged(journal, "an entry");
        if (entry->epoch >= cache_piece_get(&journal->status->floor))
            *bytes += entry->bytes;
    }
    return 0;
}

/* Takes one piece of a write that still counts, and gives a negative errno. */
typedef int piece_visitor(struct backend_file *disk, int64_t offset, const char *data,
                          int64_t length, void *context);

static int walk(const struct cache_piece *journal, struct backend_file *disk, piece_visitor *visit,
                void *context)
{
    uint64_t end = cache_piece_get(&journal->status->extent);
    int error = 0;
    for (uint64_t at = 0; at < end; at += size_of(entry_at(journal, at))) {
        const struct cache_entry *entry = entry_at(journal, at);
        const struct cache_run *runs = (const struct cache_run *)(entry + 1);
        const char *data = (const char *)(runs + entry->runs);
        if (entry->epoch < cache_piece_get(&journal->status->floor))
            continue;
        store_persist_point();
        for (const struct cache_run *run = runs; run < runs + entry->runs; run++) {
            for (int64_t i = 0; i < run->count && !error; i++, data += run->length)
                error = visit(disk, run->offset + i * run->stride, data, run->length, context);
        }
    }
    return error;
}

static int examine_piece(struct backend_file *disk, int64_t offset, const char *data,
                         int64_t length, void *context)
{
    struct cache_evidence *evidence = context;
    if (evidence->landed)
        return 0;
    bool exists;
    evidence->landed = cache_witness_finds(disk, offset, data, length, false, &exists);
    evidence->unknown += exists;
    return 0;
}

int cache_journal_examine(const struct cache_piece *journal, struct cache_evidence *evidence)
{
    struct backend_file *disk = NULL;
    *evidence = (struct cache_evidence){0};
    int error = backend_open(journal->plan->name, BACKEND_READ, 0, &disk);
    if (!error)
        error = walk(journal, disk, examine_piece, evidence);
    backend_close(disk);
    return backend_check(error, "read", journal->plan->name);
}

static int replay_piece(struct backend_file *disk, int64_t offset, const char *data, int64_t length,
                        void *unused)
{
    (void)unused;
    return backend_write(disk, data, length, offset);
}

int cache_journal_replay(const struct cache_piece *journal)
{
    struct backend_file *disk = NULL;
    int error = backend_open(journal->plan->name, BACKEND_WRITE, 0, &disk);
    if (!error)
        error = walk(journal, disk, replay_piece, NULL);
    if (!error)
        error = backend_flush(disk);
    backend_close(disk);
    return backend_check(error, "write", journal->plan->name);
}
