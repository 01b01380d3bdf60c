/*
 * The default namespace is PROGRAM@DIRECTORY, but a directory's path may change, and may pass to
 * another. So a set also remembers the directory's identity, in its stores and in its series.
 */
#include "snapshot/set/owner.h"

#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "core/rpc/stores.h"
#include "store/set/contents.h"
#include "store/set/dir.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

static int read_tag(const struct store *directory, int rank, void *owner)
{
    return store_shard_get_tag(directory, rank, owner, sizeof(struct snapshot_owner)) &&
           snapshot_owner_is_sound(owner);
}

bool snapshot_owner_read_tag(const struct store *directory, struct snapshot_owner *owner)
{
    owner->record.checksum = 0;
    return store_dir_each_shard(directory, read_tag, owner) && snapshot_owner_is_sound(owner);
}

/* ---- Following the working directory ---- */

struct search {
    const struct snapshot_owner *wanted; /* with the default namespace */
    char apart[PATH_MAX];                /* the namespace of a directory that took over a path */
    char found[PATH_MAX];                /* that of this directory's set */
    bool path_taken;                     /* another directory's set has the default */
    bool any_moved;                      /* this directory has a set, of any name, under a third */
    bool is_interpreters;                /* `wanted` has the name of a script's interpreter */
    bool untagged;                       /* a set has the default, and does not say whose it is */
    uint64_t adopter;                    /* of the set that was found */
};

/* The length of PROGRAM@ in a default namespace. */
static size_t program_length(const char *namespace_)
{
    const char *path = strstr(namespace_, "@/");
    return path ? (size_t)(path + 1 - namespace_) : strlen(namespace_);
}

static int consider(const struct snapshot_owner *other, void *context)
{
    struct search *search = context;
    const struct store_shard_id *ours = &search->wanted->set, *theirs = &other->set;
    bool same_name = theirs->kind == ours->kind && strcmp(theirs->name, ours->name) == 0;
    bool same_path = strcmp(theirs->namespace_, ours->namespace_) == 0;
    if (backend_id_matches(&other->run, &search->wanted->run) &&
        strncmp(theirs->namespace_, ours->namespace_, program_length(ours->namespace_)) == 0) {
        search->any_moved |= !same_path && strcmp(theirs->namespace_, search->apart) != 0;
        if (same_name) {
            memcpy(search->found, theirs->namespace_, sizeof search->found);
            search->adopter = CORE_MAX(search->adopter, other->adopter);
        }
    }
    search->path_taken |=
        same_name && same_path && backend_id_differs(&other->run, &search->wanted->run);
    return 0;
}

static int consider_set(const struct store *sets, const char *name, void *search)
{
    struct store *directory;
    struct snapshot_owner other;
    if (store_open_child(sets, name, false, &directory))
        return 0;
    if (snapshot_owner_read_tag(directory, &other))
        consider(&other, search);
    store_close(directory);
    return 0;
}

static int stop_at_shard(const struct store *directory, int rank, void *found)
{
    (void)directory, (void)rank;
    return *(bool *)found = true;
}

static void consider_namespace(const struct store *sets, const char *namespace_,
                               struct search *search)
{
    struct store_shard_id id = search->wanted->set;
    char name[17];
    snprintf(id.namespace_, sizeof id.namespace_, "%s", namespace_);
    snprintf(name, sizeof name, "%016" PRIx64, store_dir_key(&id));
    consider_set(sets, name, search);

    struct store *directory;
    struct snapshot_owner tag;
    if (store_open_child(sets, name, false, &directory))
        return;
    if (!snapshot_owner_read_tag(directory, &tag))
        store_dir_each_shard(directory, stop_at_shard, &search->untagged);
    store_close(directory);
}

/* Errors are left to the set's own open. */
static void search_store(const struct core_hints *hints, struct search *search)
{
    /* Once a store has shown that this directory never moved, it need not be read through again. */
    static _Atomic uint64_t answers[2];
    _Atomic uint64_t *unmoved = &answers[search->is_interpreters];
    char path[PATH_MAX];
    struct store *store = NULL, *sets = NULL;
    if (!core_path_expand(hints->path, path) && !store_open(path, hints->flush, false, &store) &&
        !store_open_child(store, "sets", false, &sets)) {
        uint64_t question = core_hash_text(search->apart, store_identity(store));
        consider_namespace(sets, search->wanted->set.namespace_, search);
        consider_namespace(sets, search->apart, search);
        if (!*search->found && *unmoved != question && !store_list(sets, consider_set, search) &&
            !search->any_moved)
            *unmoved = question;
    }
    store_close(sets);
    store_close(store);
}

/* `root` is searched too, unless it is NULL. */
static void search_all(const struct core_hints *hints, const char *root, struct search *search)
{
    const struct snapshot_owner *wanted = search->wanted;
    snprintf(search->apart, sizeof search->apart, "%.4070s#%08" PRIx32, wanted->set.namespace_,
             (uint32_t)core_hash(&wanted->run, sizeof wanted->run, 0));
    if (root)
        snapshot_each_owner(root, consider, search);
    search_store(hints, search);
}

/* Collective. */
static int follow_directory(MPI_Comm comm, const struct core_hints *hints, const char *root,
                            struct snapshot_owner *owner)
{
    char *namespace_ = owner->set.namespace_;
    struct search search = {.wanted = owner};
    int rank;
    PMPI_Comm_rank(comm, &rank);
    search_all(hints, root, &search);

    int64_t facts[] = {*search.found ? INT_MAX - rank : 0, search.path_taken};
    int error = core_allreduce_max(comm, facts, CORE_COUNT(facts));
    if (!error && facts[0]) {
        error = core_broadcast(search.found, sizeof search.found, (int)(INT_MAX - facts[0]), comm);
        memcpy(namespace_, search.found, sizeof search.found);
    } else if (!error && facts[1]) {
        if (rank == 0)
            core_warn_once(
                "%s \"%s\" of an earlier directory at this path is left alone: to resume "
                "it here, set MPIPMEM_NAMESPACE=%s",
                store_dir_kind(&owner->set), owner->set.name, namespace_);
        snprintf(namespace_, sizeof owner->set.namespace_, "%s", search.apart);
    }
    return error;
}

/* ---- The series ---- */

/* What rank 0 decides for all: programs of one job may differ in name and directory. */
struct origin {
    char namespace_[PATH_MAX];
    bool is_default;
    struct backend_id run;
    char root[BACKEND_NAME_MAX]; /* "" if it cannot be named */
    size_t inside;               /* where `root` goes on from the working directory, or 0 */
    uint64_t name;               /* its hash */
    char interpreters[PATH_MAX]; /* for a script, the default namespace of its interpreter */
};

static int find_origin(const char *name, const struct core_hints *hints, struct origin *origin)
{
    char here[BACKEND_NAME_MAX];
    struct backend_stat found;
    memcpy(origin->namespace_, hints->namespace_, sizeof origin->namespace_);
    origin->name = core_hash_text(name, 0);
    origin->is_default = !hints->namespace_given;
    if (origin->is_default && backend_stat(".", &found) == 0)
        origin->run = found.id;
    if (origin->is_default && *core_job.script)
        snprintf(origin->interpreters, sizeof origin->interpreters, "%.255s@%.3800s",
                 program_invocation_short_name,
                 hints->namespace_ + program_length(hints->namespace_));
    int error = snapshot_name_root(hints->checkpoint_dir, name, origin->root);
    if (error)
        origin->root[0] = '\0';
    size_t length = backend_canonical(".", here) ? 0 : strlen(here);
    if (origin->is_default && length && strncmp(origin->root, here, length) == 0 &&
        origin->root[length] == '/')
        origin->inside = length;
    return error;
}

/* Snapshots inside the working directory go wherever that is moved or copied, and so count for
 * the program alone. */
static void name_series(const struct origin *origin, struct snapshot_owner *owner)
{
    const char *namespace_ = origin->namespace_;
    uint64_t scope = origin->inside ? core_hash(namespace_, program_length(namespace_),
                                                core_hash_text(origin->root + origin->inside, 0))
                                    : core_hash_text(owner->set.namespace_, 0);
    char entry[32];
    snprintf(entry, sizeof entry, "%s-%016" PRIx64, store_dir_kind(&owner->set), scope);
    (void)backend_join(origin->root, entry, owner->directory);
}

/* ---- Scripts ---- */

enum { EXISTS, ADOPTER, FACTS };

static int consider_series(const struct snapshot_owner *other, void *context)
{
    struct search *search = context;
    if (strcmp(other->directory, search->wanted->directory) == 0) {
        memcpy(search->found, other->set.namespace_, sizeof search->found);
        search->adopter = CORE_MAX(search->adopter, other->adopter);
    }
    return 0;
}

/* Collective. Is there such a set in the namespace of `origin`, and which script has adopted it? */
static int look_for(MPI_Comm comm, const struct core_hints *hints, const struct origin *origin,
                    const char *root, struct snapshot_owner wanted, int64_t facts[FACTS])
{
    struct search search = {.wanted = &wanted, .is_interpreters = !*origin->interpreters};
    memcpy(wanted.set.namespace_, origin->namespace_, sizeof wanted.set.namespace_);
    search_all(hints, origin->inside ? NULL : root, &search);
    if (root && origin->inside) {
        name_series(origin, &wanted);
        snapshot_each_owner(root, consider_series, &search);
    }
    facts[EXISTS] = *search.found || search.untagged;
    facts[ADOPTER] = (int64_t)search.adopter;
    return core_allreduce_max(comm, facts, FACTS);
}

/*
 * Collective. All Python scripts once had their interpreter's namespace. A script that has no set
 * of this name takes the one that is there, unless another script has. The set stays where it is,
 * and its owner's record names the script from then on.
 */
static int adopt(MPI_Comm comm, const struct core_hints *hints, const char *root,
                 struct origin *origin, struct snapshot_owner *owner)
{
    int64_t ours[FACTS], theirs[FACTS];
    struct origin old = *origin;
    memcpy(old.namespace_, origin->interpreters, sizeof old.namespace_);
    *old.interpreters = '\0';
    size_t length = program_length(origin->namespace_);
    int64_t script = (int64_t)(core_hash(origin->namespace_, length, 0) >> 1 | 1);
    int rank, error = look_for(comm, hints, origin, root, *owner, ours);
    if (error || ours[EXISTS] || (error = look_for(comm, hints, &old, root, *owner, theirs)) ||
        !theirs[EXISTS] || (theirs[ADOPTER] && theirs[ADOPTER] != script))
        return error;
    PMPI_Comm_rank(comm, &rank);
    if (!theirs[ADOPTER] && rank == 0)
        core_warn_once("%.*s adopts %s \"%s\" of the namespace %s, which all scripts once shared",
                       (int)length - 1, origin->namespace_, store_dir_kind(&owner->set),
                       owner->set.name, old.namespace_);
    owner->adopter = (uint64_t)script;
    *origin = old;
    return 0;
}

int snapshot_owner_find(MPI_Comm comm, uint32_t kind, const char *name, struct core_hints *hints,
                        struct snapshot_owner *owner)
{
    bool wanted = hints->failsafe & CORE_LEVEL_CHECKPOINT;
    struct origin origin = {0};
    int rank;
    PMPI_Comm_rank(comm, &rank);
    memset(owner, 0, sizeof *owner);
    int error = store_dir_identify(kind, name, "", &owner->set);
    if (!error && rank == 0 && (error = find_origin(name, hints, &origin)) && !wanted)
        error = 0;
    if ((error = core_hints_refuse(comm, error)) ||
        (error = core_broadcast(&origin, sizeof origin, 0, comm)))
        return error;

    int64_t names_differ = origin.name != core_hash_text(name, 0);
    if ((error = core_allreduce_max(comm, &names_differ, 1)))
        return error;
    if (names_differ && wanted)
        return core_hints_refuse(
            comm, core_fail(MPI_ERR_INFO_VALUE,
                            "pmem_failsafe=checkpoint needs the same name on all ranks"));
    bool has_series = !names_differ && *origin.root;
    owner->run = origin.run;
    if (*origin.interpreters &&
        (error = adopt(comm, hints, rank == 0 && has_series ? origin.root : NULL, &origin, owner)))
        return error;
    snprintf(owner->set.namespace_, sizeof owner->set.namespace_, "%s", origin.namespace_);
    if (origin.is_default)
        error = follow_directory(
            comm, hints, rank == 0 && has_series && !origin.inside ? origin.root : NULL, owner);
    memcpy(hints->namespace_, owner->set.namespace_, sizeof hints->namespace_);
    if (has_series)
        name_series(&origin, owner);
    if (wanted && !*hints->checkpoint_dir) /* for MPI_Win_get_info */
        snprintf(hints->checkpoint_dir, sizeof hints->checkpoint_dir, "%.*s",
                 (int)CORE_MAX(strrchr(origin.root, '/') - origin.root, 1), origin.root);
    if (wanted && hints->checkpoint_format == CORE_FORMAT_DELTA && rank == 0)
        core_warn_once(
            "pmem_checkpoint_format=delta is for files: windows and states are copied whole");
    owner->keep = wanted ? hints->keep : 0;
    snapshot_owner_seal(owner);
    return error;
}
