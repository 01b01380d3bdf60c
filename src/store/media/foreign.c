#include "store/media/foreign.h"

#include "core/base/error.h"
#include "store/media/map.h"

#include <errno.h>
#include <libpmem.h>

bool store_is_pmem(const void *base, size_t bytes)
{
    return pmem_is_pmem(base, bytes);
}

int store_persist_foreign(const void *base, size_t bytes)
{
    if (store_is_pmem(base, bytes))
        return store_persist(&(struct store_map){.flush = CORE_FLUSH_CPU}, base, bytes);
    if (bytes && pmem_msync(base, bytes))
        return core_fail_errno(errno, "cannot flush %zu bytes at %p", bytes, base);
    return 0;
}
