/* The `file` back end: a set in the store, with the slots in place and the header versioned. */
#include "esr/backend/storage.h"

#include "store/media/nt_store.h"
#include "store/set/set.h"

#include <stdlib.h>

struct file {
    struct store_set *set;
    struct store_object *slots;
};

static int open_file(struct esr_storage *storage, const char *name, const struct core_hints *hints)
{
    struct store_set_options options = {
        .kind = STORE_SET_SOLVER, .name = name, .hints = hints, .declared = storage->bytes};
    struct store_object_options header = {.kind = STORE_OBJECT_COPIED,
                                          .key = "note",
                                          .bytes = storage->header_bytes,
                                          .memory = &storage->header};
    struct store_object_options slots = {
        .kind = STORE_OBJECT_FIXED, .key = "slots", .bytes = storage->bytes};
    struct file *file = storage->self = calloc(1, sizeof *file);
    if (!file)
        return core_fail_memory();
    ESR_TRY(store_set_open(MPI_COMM_SELF, &options, &file->set));
    struct store_object *object = NULL;
    int error = store_set_add(file->set, &header, &object);
    if (error == MPI_SUCCESS)
        error = store_set_add(file->set, &slots, &file->slots);
    if (error != MPI_SUCCESS) {
        error = store_set_abandon(file->set, error);
        file->set = NULL;
        return error;
    }
    storage->slots = store_object_last(file->slots);
    storage->streams = store_can_stream(store_set_hints(file->set)->flush);
    storage->persistent_bytes = store_set_footprint(file->set);
    return MPI_SUCCESS;
}

static void flush_file(struct esr_storage *storage, const double *at, size_t count)
{
    const struct file *file = storage->self;
    store_object_flush(file->slots, (size_t)(at - storage->slots) * sizeof *at, count * sizeof *at);
}

static int commit_file(struct esr_storage *storage)
{
    const struct file *file = storage->self;
    return store_set_commit(file->set, STORE_COMMIT_OWN);
}

static void close_file(struct esr_storage *storage, bool drop)
{
    struct file *file = storage->self;
    if (file && file->set) {
        if (drop && store_set_discard(file->set) != MPI_SUCCESS)
            core_warn("%s", core_message());
        store_set_close(file->set);
    }
    free(file);
}

static enum esr_presence probe_file(const struct store *store, const char *name,
                                    const char *namespace_)
{
    return esr_probe_set(store, STORE_SET_SOLVER, name, namespace_);
}

const struct esr_backend esr_backend_file = {open_file, flush_file, commit_file, close_file,
                                             probe_file};
