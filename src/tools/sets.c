/* What `mpipmem ls`, `verify`, `prune` and `rm` do for windows, states and solves. */
#include "core/base/error.h"
#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "store/set/dir.h"
#include "store/set/parity/header.h"
#include "tools/ls.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* A set whose shards are all unreadable goes by the name of its directory. */
static const char *name_of(const struct store_listing *set)
{
    return set->id ? set->id->name : strrchr(set->directory->path, '/') + 1;
}

static const char *kind_of(const struct store_listing *set)
{
    return set->id ? store_dir_kind(set->id) : "set";
}

/* Starts a line of findings. */
static void print_prefix(const struct store_listing *set)
{
    core_print_name(stdout, set->store->path);
    printf(": %s ", kind_of(set));
    core_print_name(stdout, name_of(set));
}

/* When the shard was last opened or committed. A version's time is in whole seconds. */
static int64_t last_use(const struct store_shard *shard)
{
    const struct store_index *index = &shard->index;
    int64_t latest = index->head.opened;
    for (size_t i = 0; i < index->head.versions; i++)
        latest = CORE_MAX(latest, (index->versions[i].time + 1) * CORE_SECOND);
    return latest;
}

/* ---- ls ---- */

struct summary {
    int shards, unreadable;
    int64_t least, most; /* of the shards' newest versions */
    int64_t bytes, time;
};

static int summarize(const struct store *directory, int rank, void *context)
{
    struct summary *summary = context;
    struct store_shard *shard;
    if (store_shard_open(directory, rank, &shard)) {
        summary->unreadable++;
        return 0;
    }
    int64_t newest = store_index_newest(&shard->index);
    summary->least = summary->shards++ ? CORE_MIN(summary->least, newest) : newest;
    summary->most = CORE_MAX(summary->most, newest);
    summary->bytes += (int64_t)store_shard_footprint(shard);
    summary->time = CORE_MAX(summary->time, last_use(shard));
    store_shard_close(shard);
    return 0;
}

static int list_set(const struct store_listing *set, void *listing)
{
    struct summary summary = {0};
    int error = set->deleted ? 0 : store_dir_each_shard(set->directory, summarize, &summary);
    if (error || set->deleted)
        return error;
    char state[64], remark[sizeof *set->id + 128];
    int length = snprintf(state, sizeof state, "v%" PRId64, summary.least);
    if (summary.most > summary.least)
        length += snprintf(state + length, sizeof state - length, "-%" PRId64, summary.most);
    snprintf(state + length, sizeof state - length, "%s", set->in_use ? ",open" : "");
    struct tool_row row = {.kind = kind_of(set),
                           .state = summary.unreadable ? "damaged" : state,
                           .name = name_of(set),
                           .store = set->store,
                           .time = summary.time,
                           .open = set->in_use,
                           .bytes = summary.bytes,
                           .version = summary.least,
                           .ranks_here = summary.shards};
    if (set->id) {
        row.remark = remark;
        row.namespace_ = set->id->namespace_;
        row.ranks = (int)set->id->ranks;
        snprintf(remark, sizeof remark, "(%d of %d ranks, %.1f MiB, namespace %s)", row.ranks_here,
                 row.ranks, (double)row.bytes / CORE_MIB, row.namespace_);
    }
    tool_list_row(listing, &row);
    return 0;
}

int tool_list_sets(const struct store *store, struct tool_listing *listing)
{
    return store_dir_list(store, list_set, listing);
}

/* ---- Acting on the sets that a command names ---- */

typedef int action(const struct store_listing *set, const struct store_dir *dir,
                   const struct tool_options *options);

struct command {
    const struct tool_options *options;
    action *act;
    int found;
    int error; /* the last one; the others have been printed */
    char message[CORE_MESSAGE_MAX];
};

static bool is_meant(const struct store_listing *set, const struct tool_options *options)
{
    const char *namespace_ = options->hints.namespace_;
    if (set->id && *namespace_ && strcmp(set->id->namespace_, namespace_) != 0)
        return false;
    return !options->target || strcmp(name_of(set), options->target) == 0;
}

static int act_on(const struct store_listing *set, void *context)
{
    struct command *command = context;
    if (!is_meant(set, command->options) || (set->in_use && !command->options->target))
        return 0;
    command->found += !set->deleted;
    struct store_dir dir;
    int error = store_dir_open(set->store, set->key, STORE_LOCK_RETRY, &dir);
    if (!error)
        error = command->act(set, &dir, command->options);
    else if (error == MPI_ERR_FILE_IN_USE)
        core_describe("%s \"%s\" is in use in %s", kind_of(set), name_of(set), set->store->path);
    if (error) {
        if (command->error)
            core_warn("%s", command->message);
        command->error = error;
        snprintf(command->message, sizeof command->message, "%s", core_message());
    }
    store_dir_close(&dir);
    return 0;
}

static int run(const struct store *store, const struct tool_options *options, action *act,
               int *found)
{
    struct command command = {.options = options, .act = act};
    int error = store_dir_list(store, act_on, &command);
    *found += command.found;
    return error || !command.error ? error : core_fail(command.error, "%s", command.message);
}

/* ---- verify ---- */

/* The shards that were read, in all of this process's stores. */
static struct seen {
    uint64_t key;
    uint32_t rank, ranks;
    bool has_bytes;
    struct store_index_head head;
    /* If `needed` is not 0, this is no shard but a share of its parity, in that of rank `holder`.
     */
    uint32_t needed, holder;
    int64_t stamp;
} * seen;
static int seen_count;

static struct seen describe(const struct store_shard *shard)
{
    return (struct seen){.key = store_dir_key(&shard->id),
                         .rank = shard->id.rank,
                         .ranks = shard->id.ranks,
                         .has_bytes = store_index_has_bytes(&shard->index),
                         .head = shard->index.head};
}

static int remember(struct seen found)
{
    struct seen *more = core_grow(seen, (size_t)seen_count, sizeof *more);
    if (!more)
        return core_fail_memory();
    seen = more;
    seen[seen_count++] = found;
    return 0;
}

static int remember_shares(const struct store_shard *shard,
                           const struct store_parity_header *header)
{
    struct seen share = describe(shard);
    share.needed = header->members - header->parities;
    share.holder = shard->id.rank;
    share.stamp = header->stamp;
    int error = 0;
    for (uint32_t i = 0; i < header->members && !error; i++) {
        share.rank = header->member[i].rank;
        share.has_bytes = header->member[i].pages > 0;
        share.head.declared = header->member[i].declared;
        if (header->member[i].is_owner && share.rank != share.holder)
            error = remember(share);
    }
    return error;
}

static int remember_parity(const struct store_shard *shard)
{
    int64_t newest = store_index_newest_with_parity(&shard->index);
    int error = 0;
    for (uint32_t i = 0; i < shard->index.head.entries && !error; i++) {
        const struct store_entry *entry = &shard->index.entries[i];
        struct store_parity_header *header = NULL;
        if (!store_entry_is_object(entry) && entry->last >= newest &&
            !store_parity_header_read(shard, entry, &header))
            error = remember_shares(shard, header);
        free(header);
    }
    return error;
}

struct verification {
    const struct store_listing *set;
    int damaged;
};

static void print_sound(const struct store_index *index)
{
    printf("ok, at version %" PRId64, store_index_newest(index));
    const struct store_entry *unchecked = NULL;
    bool more = false;
    for (const struct store_entry *e = index->entries; e < index->entries + index->head.entries;
         e++) {
        if (e->bytes && !(e->flags & STORE_ENTRY_SUMMED)) {
            more |= unchecked && memcmp(unchecked->key, e->key, sizeof e->key) != 0;
            unchecked = e;
        }
    }
    if (!unchecked)
        return;
    printf(", but could not check \"");
    core_print_name(stdout, unchecked->label);
    printf("\"%s: what a program writes in place has no checksum", more ? " and others" : "");
}

static int verify_shard(const struct store *directory, int rank, void *context)
{
    struct verification *verification = context;
    struct store_shard *shard;
    int fault = store_shard_open(directory, rank, &shard);
    int error = fault ? 0 : remember(describe(shard));
    if (!fault)
        fault = store_shard_check(shard, 0, INT64_MAX);
    if (!fault && !error)
        error = remember_parity(shard);
    print_prefix(verification->set);
    printf(", rank %d: ", rank);
    if (fault)
        core_print_name(stdout, core_message());
    else
        print_sound(&shard->index);
    putchar('\n');
    verification->damaged += fault != 0;
    store_shard_close(shard);
    return error;
}

static int verify(const struct store_listing *set, const struct store_dir *dir,
                  const struct tool_options *options)
{
    (void)options;
    struct verification verification = {.set = set};
    int error =
        set->deleted ? 0 : store_dir_each_shard(dir->directory, verify_shard, &verification);
    if (error || !verification.damaged)
        return error;
    return core_fail(MPI_ERR_IO, "%s \"%s\" is damaged in %s", kind_of(set), name_of(set),
                     set->store->path);
}

int tool_verify_sets(const struct store *store, const struct tool_options *options, int *found)
{
    return run(store, options, verify, found);
}

/* Collective: gives every rank all that any has seen. */
static int gather_seen(void)
{
    void *all;
    size_t bytes;
    int error =
        core_gather_all(MPI_COMM_WORLD, seen, (size_t)seen_count * sizeof *seen, &all, &bytes);
    free(seen);
    seen = all;
    seen_count = (int)(bytes / sizeof *seen);
    return error;
}

static int compare_seen(const void *left, const void *right)
{
    const struct seen *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (a->rank != b->rank)
        return (int)a->rank - (int)b->rank;
    if (a->stamp != b->stamp)
        return a->stamp < b->stamp ? -1 : 1;
    return (int)a->holder - (int)b->holder;
}

/* Whether there are enough shares like this one, from different ranks, to rebuild their shard. */
static bool can_rebuild(const struct seen *share, const struct seen *end)
{
    uint32_t count = 1;
    for (const struct seen *other = share + 1;
         other < end && other->rank == share->rank && other->stamp == share->stamp; other++)
        count += other->holder != other[-1].holder;
    return count >= share->needed;
}

/* The first rank of a set whose bytes are in none of its shards, which are sorted; or -1. */
static int64_t first_missing(const struct seen *shards, const struct seen *end)
{
    const struct seen *latest = shards;
    for (const struct seen *shard = shards; shard < end; shard++)
        latest = shard->head.confirmed > latest->head.confirmed ? shard : latest;
    int64_t next = 0, missing = -1;
    uint32_t nonempty = 0;
    for (const struct seen *shard = shards; shard < end; shard++) {
        if (!store_index_is_current(&shard->head, latest->head.confirmed) || shard->rank < next ||
            (shard->needed && !can_rebuild(shard, end)))
            continue;
        if (shard->needed && core_job.rank == 0)
            printf("rank %" PRIu32 ": in none of these stores, but parity can rebuild it\n",
                   shard->rank);
        missing = missing < 0 && shard->rank > next ? next : missing;
        nonempty += shard->has_bytes || shard->head.declared > 0;
        next = shard->rank + 1;
    }
    if (!latest->head.confirmed || nonempty >= latest->head.nonempty)
        return -1;
    return missing < 0 && next < latest->ranks ? next : missing;
}

int tool_verify_sets_complete(const struct tool_options *options)
{
    int error = core_job.size > 1 ? gather_seen() : 0;
    if (seen_count > 0)
        qsort(seen, seen_count, sizeof *seen, compare_seen);
    for (int first = 0, end = 0; first < seen_count && !error; first = end) {
        while (end < seen_count && seen[end].key == seen[first].key)
            end++;
        int64_t rank = first_missing(seen + first, seen + end);
        if (rank >= 0)
            error = core_fail(MPI_ERR_IO,
                              "the versions of rank %" PRId64 " of \"%s\" are missing from these "
                              "stores; those of other hosts count only under mpiexec",
                              rank, options->target);
    }
    free(seen);
    seen = NULL;
    seen_count = 0;
    return error;
}

/* ---- prune and rm ---- */

static int delete_set(const struct store_listing *set, const struct store_dir *dir,
                      const char *reason)
{
    int error = store_dir_mark_deleted(dir);
    if (error || (error = store_dir_clear(dir)))
        return error;
    print_prefix(set);
    printf(": removed%s\n", reason);
    return 0;
}

static int remove_set(const struct store_listing *set, const struct store_dir *dir,
                      const struct tool_options *options)
{
    (void)options;
    return delete_set(set, dir, "");
}

static int remove_if_old(const struct store_listing *set, const struct store_dir *dir,
                         const struct tool_options *options)
{
    struct summary summary = {0};
    char reason[64];
    int error = store_dir_each_shard(dir->directory, summarize, &summary);
    /* There is no telling when an unreadable shard was last used. */
    if (error || summary.unreadable || !tool_is_old(options, summary.time))
        return error;
    return delete_set(set, dir, tool_unused_since(summary.time, reason));
}

static int prune(const struct store_listing *set, const struct store_dir *dir,
                 const struct tool_options *options)
{
    if (set->deleted)
        return delete_set(set, dir, ", as a crash had cut short its making or its deletion");
    int count = 0, error = store_dir_sweep(dir);
    if (!error && !options->target && options->age)
        error = remove_if_old(set, dir, options);
    if (!error && options->target && options->keep > 0 && !options->age)
        error = store_dir_retain(dir, options->keep, &count);
    if (count > 0) {
        print_prefix(set);
        printf(": removed %d version%s\n", count, count == 1 ? "" : "s");
    }
    return error;
}

int tool_prune_sets(const struct store *store, const struct tool_options *options, int *found)
{
    return run(store, options, prune, found);
}

struct namespaces {
    const struct tool_options *options;
    char first[sizeof((struct store_shard_id *)NULL)->namespace_];
};

static int refuse_second_namespace(const struct store_listing *set, void *context)
{
    struct namespaces *met = context;
    if (set->deleted || !set->id || !is_meant(set, met->options))
        return 0;
    if (*met->first && strcmp(met->first, set->id->namespace_) != 0)
        return core_fail(MPI_ERR_ARG,
                         "\"%s\" is in the namespaces \"%s\" and \"%s\": choose one with "
                         "MPIPMEM_NAMESPACE, or all with --force",
                         set->id->name, met->first, set->id->namespace_);
    memcpy(met->first, set->id->namespace_, sizeof met->first);
    return 0;
}

int tool_remove_sets(const struct store *store, const struct tool_options *options, int *found)
{
    struct namespaces met = {.options = options};
    int error = options->force ? 0 : store_dir_list(store, refuse_second_namespace, &met);
    *found += error != 0;
    return error ? error : run(store, options, remove_set, found);
}
