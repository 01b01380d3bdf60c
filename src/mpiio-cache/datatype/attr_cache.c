/* Remembers the layout of each datatype that has described memory.
 *
 * A layout hangs on its type as an attribute, so it goes when the type goes. Reading an attribute
 * takes MPI's lock; a table in front of it answers for most types with two loads.
 */
#include "mpiio-cache/datatype/flat.h"

#include "core/base/error.h"

#include <pthread.h>
#include <stdatomic.h>

enum { SLOT_BITS = 8 };

/* A slot is taken only while free, and freed only with its type, which no call is using then. So
 * whoever finds their type in a slot may use the layout beside it. */
static struct slot {
    atomic_uintptr_t type; /* 0: free */
    const struct cache_layout *layout;
} slots[1 << SLOT_BITS];

static pthread_mutex_t decoding = PTHREAD_MUTEX_INITIALIZER;
static int keyval = MPI_KEYVAL_INVALID;

static struct slot *slot_of(MPI_Datatype type)
{
    return &slots[(uint64_t)(uintptr_t)type * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SLOT_BITS)];
}

/* MPI may hold its own lock here, so this must not wait for `decoding`. */
static int forget(MPI_Datatype type, int key, void *layout, void *unused)
{
    (void)key;
    (void)unused;
    uintptr_t mine = (uintptr_t)type;
    atomic_compare_exchange_strong(&slot_of(type)->type, &mine, 0);
    cache_layout_free(layout);
    return MPI_SUCCESS;
}

int cache_type_check(MPI_Datatype type, MPI_Comm comm)
{
    char none = 0;
    int position = 0;
    if (type == MPI_DATATYPE_NULL || PMPI_Pack(&none, 0, type, &none, 0, &position, comm))
        return core_fail(MPI_ERR_TYPE, "the datatype is null or not committed");
    return 0;
}

static int find_or_decode(MPI_Datatype type, struct cache_layout **layout)
{
    int code = MPI_SUCCESS, found = 0;
    if (keyval == MPI_KEYVAL_INVALID)
        code = PMPI_Type_create_keyval(MPI_TYPE_NULL_COPY_FN, forget, &keyval, NULL);
    if (code || (code = PMPI_Type_get_attr(type, keyval, layout, &found)) || found)
        return core_from_mpi(code);
    int error = cache_layout_decode(type, CACHE_LAYOUT_NATIVE, layout);
    if (!error && (error = core_from_mpi(PMPI_Type_set_attr(type, keyval, *layout))))
        cache_layout_free(*layout);
    return error;
}

static int remember(MPI_Datatype type, MPI_Comm comm, const struct cache_layout **layout)
{
    int error = cache_type_check(type, comm);
    if (error)
        return error;
    struct slot *slot = slot_of(type);
    struct cache_layout *found = NULL;
    pthread_mutex_lock(&decoding);
    error = find_or_decode(type, &found);
    if (!error && atomic_load(&slot->type) == 0) {
        slot->layout = found;
        atomic_store(&slot->type, (uintptr_t)type);
    }
    pthread_mutex_unlock(&decoding);
    *layout = found;
    return error;
}

int cache_layout_of(MPI_Datatype type, MPI_Comm comm, const struct cache_layout **layout)
{
    const struct slot *slot = slot_of(type);
    uintptr_t held = atomic_load_explicit(&slot->type, memory_order_acquire);
    if (held == 0 || held != (uintptr_t)type)
        return remember(type, comm, layout);
    *layout = slot->layout;
    return 0;
}
