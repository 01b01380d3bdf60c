#include "esr/backend/storage.h"

#include "store/set/dir.h"

int esr_storage_open(struct esr_storage *storage, const struct esr_backend *backend,
                     const char *name, size_t bytes, uint64_t problem,
                     const struct core_hints *hints)
{
    *storage = (struct esr_storage){
        .backend = backend, .bytes = bytes, .header_bytes = esr_header_bytes(problem)};
    int error = backend->open(storage, name, hints);
    if (error == MPI_SUCCESS)
        error = esr_header_check(&storage->header, name);
    if (error != MPI_SUCCESS) {
        backend->close(storage, false);
        *storage = (struct esr_storage){0};
    }
    return error;
}

void esr_storage_close(struct esr_storage *storage, bool drop)
{
    if (storage->backend)
        storage->backend->close(storage, drop || esr_header_is_empty(&storage->header));
    *storage = (struct esr_storage){0};
}

void esr_storage_flush(struct esr_storage *storage, const double *at, size_t count)
{
    if (storage->backend && storage->backend->flush)
        storage->backend->flush(storage, at, count);
}

int esr_storage_commit(struct esr_storage *storage)
{
    if (!storage->backend)
        return MPI_SUCCESS;
    esr_header_seal(&storage->header);
    return storage->backend->commit(storage);
}

enum esr_presence esr_probe_set(const struct store *store, int kind, const char *name,
                                const char *namespace_)
{
    struct store_shard_id id;
    struct store_dir dir;
    int error = store_dir_identify((uint32_t)kind, name, namespace_, &id);
    if (error == MPI_SUCCESS)
        error = store_dir_open(store, store_dir_key(&id), STORE_LOCK_EXCLUSIVE, &dir);
    if (error != MPI_SUCCESS)
        return error == MPI_ERR_FILE_IN_USE ? ESR_IN_USE : ESR_ABSENT;
    store_dir_close(&dir);
    return ESR_PRESENT;
}
