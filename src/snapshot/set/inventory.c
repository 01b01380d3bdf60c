#include "snapshot/set/inventory.h"

#include "core/rpc/collective.h"
#include "core/rpc/stores.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* One shard in one store. */
struct snapshot_replica {
    int rank, ranks; /* both are 0 if it is unreadable */
    int found_by;
    int dir; /* among that rank's */
    struct store_index_head head;
    int64_t stamp;        /* of its newest version, which other ranks may lack */
    int64_t version;      /* the newest that they all had */
    uint64_t fingerprint; /* of that */
    bool has_bytes, has_shapes, has_fixed, is_witness;
    bool damaged, elected;
};

void snapshot_inventory_open(MPI_Comm comm, const struct core_hints *hints,
                             const struct store_shard_id *set, struct snapshot_inventory *inventory)
{
    *inventory = (struct snapshot_inventory){
        .comm = comm, .hints = hints, .key = store_dir_key(set), .ranks = 1};
    if (comm != MPI_COMM_NULL) {
        PMPI_Comm_rank(comm, &inventory->rank);
        PMPI_Comm_size(comm, &inventory->ranks);
    }
}

void snapshot_inventory_close(struct snapshot_inventory *inventory)
{
    for (size_t i = 0; i < inventory->dir_count; i++)
        store_dir_close(&inventory->dirs[i]);
    free(inventory->dirs);
    free(inventory->replicas);
    store_parity_remains_free(&inventory->remains);
    inventory->dirs = NULL;
    inventory->replicas = NULL;
    inventory->dir_count = inventory->count = 0;
}

/* ---- Scanning ---- */

struct scan {
    struct snapshot_inventory *inventory;
    struct snapshot_replica *found; /* by this rank */
    size_t count;
};

static int describe(const struct store_shard *shard, struct snapshot_replica *replica)
{
    const struct store_index *index = &shard->index;
    replica->rank = (int)shard->id.rank;
    replica->ranks = (int)shard->id.ranks;
    replica->head = index->head;
    replica->is_witness = store_index_is_witness(index);
    replica->has_bytes = store_index_has_bytes(index) || index->head.declared > 0;
    if (index->head.versions == 0)
        return 0;
    const struct store_version *version = &index->versions[index->head.versions - 1];
    replica->stamp = version->stamp;
    if (version->flags & STORE_VERSION_PENDING && version-- == index->versions)
        return 0;
    struct store_contents contents = {0};
    int error = store_contents_take(shard, version->number, &contents);
    replica->version = version->number;
    replica->fingerprint = store_contents_fingerprint(&contents);
    replica->has_fixed = store_contents_has_fixed(&contents);
    replica->has_shapes = store_shard_find(shard, version->number, SNAPSHOT_SHAPES_KEY);
    store_contents_free(&contents);
    return error;
}

static int scan_shard(const struct store *directory, int rank, void *context)
{
    struct scan *scan = context;
    struct snapshot_replica *more = core_grow(scan->found, scan->count, sizeof *more);
    if (!more)
        return core_fail_memory();
    scan->found = more;
    struct snapshot_replica *replica = memset(&more[scan->count++], 0, sizeof *more);
    replica->found_by = scan->inventory->rank;
    replica->dir = (int)scan->inventory->dir_count - 1;
    struct store_shard *shard;
    int error = store_shard_open(directory, rank, &shard) ? 0 : describe(shard, replica);
    store_shard_close(shard);
    return error;
}

static int scan_store(const struct store *store, int flags, struct scan *scan)
{
    struct snapshot_inventory *inventory = scan->inventory;
    struct store_dir *dirs = core_grow(inventory->dirs, inventory->dir_count, sizeof *dirs);
    if (!dirs)
        return core_fail_memory();
    inventory->dirs = dirs;
    struct store_dir *dir = &dirs[inventory->dir_count];
    int error = store_dir_open(store, inventory->key, flags, dir);
    if (error == MPI_ERR_FILE_IN_USE)
        return core_fail(error,
                         "the name is in use, by this job or another, in %s: free it, or set "
                         "pmem_namespace",
                         store->path);
    if (error)
        return error == MPI_ERR_NO_SUCH_FILE ? 0 : error;
    inventory->dir_count++;
    return store_dir_each_shard(dir->directory, scan_shard, scan);
}

/* Adds what all ranks have found to the inventory, and frees it. */
static int gather(struct scan *scan, int error)
{
    struct snapshot_inventory *inventory = scan->inventory;
    void *all = NULL;
    size_t bytes = scan->count * sizeof *scan->found;
    error = core_agree(inventory->comm, error);
    if (!error)
        error = core_gather_all(inventory->comm, scan->found, bytes, &all, &bytes);
    size_t kept = inventory->count * sizeof *scan->found;
    char *joined = error ? NULL : realloc(inventory->replicas, kept + bytes + 1);
    if (joined) {
        if (bytes)
            memcpy(joined + kept, all, bytes);
        inventory->replicas = (struct snapshot_replica *)joined;
        inventory->count += bytes / sizeof *scan->found;
    }
    free(all);
    free(scan->found);
    return error ? error : core_agree(inventory->comm, joined ? 0 : core_fail_memory());
}

static bool is_current(const struct snapshot_inventory *inventory,
                       const struct snapshot_replica *replica)
{
    return inventory->opened > 0 && store_index_is_current(&replica->head, inventory->opened) &&
           replica->head.confirmed <= inventory->opened && replica->ranks == inventory->set_ranks;
}

static void find_last_run(struct snapshot_inventory *inventory)
{
    const struct snapshot_replica *last = NULL, *end = inventory->replicas + inventory->count;
    for (const struct snapshot_replica *replica = inventory->replicas; replica < end; replica++) {
        inventory->unreadable |= replica->ranks == 0;
        if (replica->head.confirmed > (last ? last->head.confirmed : 0))
            last = replica;
    }
    if (last && last->head.flags & STORE_INDEX_DROPPED) {
        inventory->unreadable = false;
    } else if (last) {
        inventory->opened = last->head.confirmed;
        inventory->set_ranks = last->ranks;
    }
}

/* Stores that are added later may hold another communicator's set, and name no other run. */
static void summarize(struct snapshot_inventory *inventory)
{
    if (!inventory->opened)
        find_last_run(inventory);
    for (size_t i = 0; i < inventory->count; i++) {
        const struct snapshot_replica *replica = &inventory->replicas[i];
        if (is_current(inventory, replica)) {
            inventory->version = CORE_MAX(inventory->version, replica->version);
            inventory->has_shapes |= replica->has_shapes;
            inventory->has_fixed |= replica->has_fixed;
        }
    }
}

int snapshot_inventory_scan_own(struct snapshot_inventory *inventory)
{
    struct core_hints hints = *inventory->hints;
    struct scan scan = {.inventory = inventory};
    struct core_stores stores = {0};
    struct store *store = NULL;
    int error = core_hints_refuse(inventory->comm, store_open_hinted(&hints, &store));
    if (!error)
        error = core_stores_of_places(inventory->comm, core_place_of(hints.path), &stores);
    if (!error && stores.store[stores.of_rank[inventory->rank]].leader == inventory->rank)
        error = scan_store(store, STORE_LOCK_RETRY, &scan);
    core_stores_free(&stores);
    store_close(store);
    if (!(error = gather(&scan, error)))
        summarize(inventory);
    return error;
}

/* Whichever rank gets a store's lock reads it for all. */
static int scan_if_free(const struct store *store, void *scan)
{
    int error = scan_store(store, 0, scan);
    return error == MPI_ERR_FILE_IN_USE ? 0 : error;
}

int snapshot_inventory_scan_hosts(struct snapshot_inventory *inventory)
{
    const struct core_hints *hints = inventory->hints;
    struct scan scan = {.inventory = inventory};
    int error = gather(&scan, store_each(hints->path, hints->flush, scan_if_free, &scan));
    if (!error)
        summarize(inventory);
    return error;
}

bool snapshot_inventory_is_in(const struct snapshot_inventory *inventory,
                              const struct snapshot_reader *reader)
{
    if (!reader->locations || reader->summary.ranks != inventory->set_ranks)
        return false;
    for (size_t i = 0; i < inventory->count; i++) {
        const struct snapshot_replica *replica = &inventory->replicas[i];
        if (!is_current(inventory, replica))
            continue;
        const struct snapshot_location *copy = &reader->locations[replica->rank];
        bool is_behind =
            reader->summary.id.opened == inventory->opened && replica->version < copy->version;
        if (!is_behind && replica->fingerprint != copy->fingerprint)
            return false;
    }
    return true;
}

/* ---- Copying ---- */

static bool is_damaged(const struct snapshot_inventory *inventory,
                       const struct snapshot_replica *replica)
{
    struct store_shard *shard;
    int error = store_shard_open(inventory->dirs[replica->dir].directory, replica->rank, &shard);
    if (!error)
        error = store_shard_load(shard, replica->version, INT64_MAX);
    store_shard_close(shard);
    return error;
}

/* Orders replicas by rank, and each rank's from the best to the worst. */
static int by_merit(const void *left, const void *right)
{
    const struct snapshot_replica *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank - b->rank;
    if (a->head.generation != b->head.generation)
        return a->head.generation > b->head.generation ? -1 : 1;
    /* Among equals, a rank's own store, so that all stores get a share of the work. */
    if ((a->found_by == a->rank) != (b->found_by == b->rank))
        return a->found_by == a->rank ? -1 : 1;
    return a->found_by != b->found_by ? a->found_by - b->found_by : a->dir - b->dir;
}

/* Checks each rank's best replica that is not known to be damaged. Sets *again if one was. */
static int elect_round(struct snapshot_inventory *inventory, int64_t *damaged, bool *again)
{
    int served = -1;
    for (size_t i = 0; i < inventory->count; i++) {
        struct snapshot_replica *replica = &inventory->replicas[i];
        if (replica->rank == served || replica->damaged || !is_current(inventory, replica))
            continue;
        served = replica->rank;
        if (!replica->elected && replica->found_by == inventory->rank)
            damaged[i] = is_damaged(inventory, replica);
        replica->elected = true;
    }
    int error = core_allreduce_max(inventory->comm, damaged, inventory->count);
    *again = false;
    for (size_t i = 0; i < inventory->count; i++) {
        struct snapshot_replica *replica = &inventory->replicas[i];
        *again |= damaged[i] && replica->elected;
        replica->damaged = damaged[i];
        replica->elected &= !damaged[i];
    }
    return error;
}

/* Notes where the elected shards lie. Returns whether they are all those that hold any bytes. */
static bool place_elected(struct snapshot_inventory *inventory)
{
    struct store_parity_remains *remains = &inventory->remains;
    struct store_parity_place *places = remains->places;
    int missing = inventory->set_ranks;
    uint32_t nonempty = 0, expected = 0;
    for (int rank = 0; rank < inventory->set_ranks; rank++)
        places[rank].holder = -1;
    inventory->stamp = INT64_MAX;
    for (size_t i = 0; i < inventory->count; i++) {
        const struct snapshot_replica *replica = &inventory->replicas[i];
        if (!is_current(inventory, replica))
            continue;
        expected = CORE_MAX(expected, replica->head.nonempty);
        if (replica->is_witness)
            remains->sightings[remains->sighting_count++] = (struct store_parity_sighting){
                replica->rank, (int64_t)replica->dir * inventory->ranks + replica->found_by};
        if (!replica->elected)
            continue;
        bool is_here = replica->found_by == inventory->rank;
        places[replica->rank] = (struct store_parity_place){
            replica->found_by, is_here ? inventory->dirs[replica->dir].directory : NULL,
            replica->version};
        inventory->stamp = CORE_MIN(inventory->stamp, replica->stamp);
        nonempty += replica->has_bytes;
        missing--;
    }
    return missing == 0 || nonempty >= expected;
}

int snapshot_inventory_elect(struct snapshot_inventory *inventory)
{
    struct store_parity_remains *remains = &inventory->remains;
    *remains = (struct store_parity_remains){
        .comm = inventory->comm,
        .self = inventory->rank,
        .ranks = inventory->set_ranks,
        .places = calloc((size_t)inventory->set_ranks + 1, sizeof *remains->places),
        .sightings = calloc(inventory->count + 1, sizeof *remains->sightings)};
    int64_t *damaged = calloc(inventory->count + 1, sizeof *damaged);
    int error = core_agree(
        inventory->comm, damaged && remains->places && remains->sightings ? 0 : core_fail_memory());
    qsort(inventory->replicas, inventory->count, sizeof *inventory->replicas, by_merit);
    for (bool again = true; again && !error;)
        error = elect_round(inventory, damaged, &again);
    free(damaged);
    if (error || place_elected(inventory))
        return error;

    int lacking;
    inventory->needs_parity = true;
    if ((error = store_parity_remains_survey(remains, inventory->stamp, &lacking)) || lacking < 0)
        return error;
    return core_fail(MPI_ERR_IO,
                     "version %" PRId64 " of rank %d is damaged, or in no store within reach",
                     inventory->version, lacking);
}

/* Writes the newest version of an elected shard that has the inventory's stamp. */
static int write_elected(const struct snapshot_inventory *inventory, int rank,
                         const struct snapshot_target *target)
{
    struct store_shard *shard;
    struct store_contents contents = {0};
    int error = store_shard_open(inventory->remains.places[rank].directory, rank, &shard);
    size_t i = error ? 0 : shard->index.head.versions;
    while (i > 0 && shard->index.versions[i - 1].stamp > inventory->stamp)
        i--;
    if (!error && (i == 0 || shard->index.versions[i - 1].stamp != inventory->stamp))
        error = core_fail(MPI_ERR_IO, "its ranks keep no collective version in common");
    if (!error)
        error = store_contents_take(shard, shard->index.versions[i - 1].number, &contents);
    if (!error)
        error = snapshot_write_segment(target, rank, &contents, NULL);
    store_contents_free(&contents);
    store_shard_close(shard);
    return error;
}

/* Collective. The process `writer` adds the version of a rank that has no sound shard. */
static int write_missing(const struct snapshot_inventory *inventory, int rank, int writer,
                         const struct snapshot_target *target)
{
    bool writes = inventory->rank == writer;
    if (!inventory->needs_parity) {
        const struct store_contents nothing = {.version.number = inventory->version};
        return core_agree(inventory->comm,
                          writes ? snapshot_write_segment(target, rank, &nothing, NULL) : 0);
    }
    struct store_parity_extraction *extraction;
    int error = store_parity_extraction_open(&inventory->remains, rank, inventory->stamp, writer,
                                             &extraction);
    if (error)
        return error;
    error = writes ? snapshot_write_extracted_segment(target, rank, extraction) : 0;
    int closing = store_parity_extraction_close(extraction);
    return core_agree(inventory->comm, error ? error : closing);
}

/* Collective. Each process that holds elected shards writes one file. The first adds the missing
 * ranks. */
static int write_files(const struct snapshot_inventory *inventory, struct snapshot_target *target)
{
    const struct store_parity_place *places = inventory->remains.places;
    int *held = calloc((size_t)inventory->ranks, sizeof *held), missing = 0, first = 0;
    int error = core_agree(inventory->comm, held ? 0 : core_fail_memory());
    for (int rank = 0; rank < target->ranks && !error; rank++)
        ++*(places[rank].holder < 0 ? &missing : &held[places[rank].holder]);
    while (!error && first < inventory->ranks - 1 && !held[first])
        first++;
    for (int process = 0; process < inventory->ranks && !error; process++) {
        held[process] += process == first ? missing : 0;
        if (process == inventory->rank) {
            target->file = target->files;
            target->segments = held[process];
        }
        target->files += held[process] > 0;
    }
    free(held);
    for (int rank = 0; rank < target->ranks && !error; rank++)
        if (places[rank].holder < 0)
            error = write_missing(inventory, rank, first, target);
    for (int rank = 0; rank < target->ranks && !error; rank++)
        if (places[rank].holder == inventory->rank)
            error = write_elected(inventory, rank, target);
    return core_agree(inventory->comm, error);
}

/* Takes a name after all that the run has used, and leaves no unfinished snapshot under it. */
static int prepare_series(const struct snapshot_owner *owner, struct snapshot_id *id)
{
    struct snapshot_listing listing = {0};
    int error = snapshot_series_create(owner);
    if (!error)
        error = snapshot_series_prune(owner->directory, CORE_KEEP_ALL, true);
    if (!error)
        error = snapshot_series_list(owner->directory, &listing);
    for (size_t i = 0; i < listing.count; i++)
        if (listing.items[i].id.opened == id->opened && listing.items[i].id.commits == id->commits)
            id->round = listing.items[i].id.round + 1;
    free(listing.items);
    return error;
}

int snapshot_inventory_write(struct snapshot_inventory *inventory,
                             const struct snapshot_owner *owner, int64_t keep,
                             struct snapshot_listed *written)
{
    struct snapshot_target target = {.directory = owner->directory,
                                     .id = {inventory->opened, SNAPSHOT_LAST, 0},
                                     .ranks = inventory->set_ranks,
                                     .keep = keep};
    int error =
        core_agree(inventory->comm, inventory->rank == 0 ? prepare_series(owner, &target.id) : 0);
    if (!error)
        error = core_broadcast(&target.id, sizeof target.id, 0, inventory->comm);
    if (error)
        return error;
    error = write_files(inventory, &target);
    if (error && inventory->rank == 0)
        CORE_KEEPING_MESSAGE(snapshot_series_remove(owner->directory, &target.id));
    *written = (struct snapshot_listed){target.id, target.files};
    return error;
}

static int each_current_dir(const struct snapshot_inventory *inventory,
                            int (*act)(const struct store_dir *))
{
    int error = 0;
    for (size_t dir = 0; dir < inventory->dir_count && !error; dir++) {
        bool current = false;
        for (size_t i = 0; i < inventory->count; i++) {
            const struct snapshot_replica *replica = &inventory->replicas[i];
            current |= replica->found_by == inventory->rank && replica->dir == (int)dir &&
                       is_current(inventory, replica);
        }
        error = current ? act(&inventory->dirs[dir]) : 0;
    }
    return core_agree(inventory->comm, error);
}

int snapshot_inventory_delete(struct snapshot_inventory *inventory)
{
    /* No shard goes before all are marked, or a crash would leave a set with shards missing. */
    int error = each_current_dir(inventory, store_dir_mark_deleted);
    return error ? error : each_current_dir(inventory, store_dir_clear);
}
