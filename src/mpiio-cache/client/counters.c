#include "mpiio-cache/client/counters.h"

#include "mpiio-cache/shard/file.h"

#include <inttypes.h>

enum { FIGURES = CACHE_COUNTERS + 5 };

static const char *const names[FIGURES] = {
    "bytes_read",
    "bytes_written",
    "bytes_remote",
    "messages",
    "message_bytes",
    "store_bytes_fetched",
    "store_bytes_written_back",
    "stores",
    "stripe",
    "store_requests",
};

static void list_figures(const struct cache *cache, int64_t figures[FIGURES])
{
    const struct cache_control *control = cache->shard->control;
    for (int i = 0; i < CACHE_COUNTERS; i++)
        *figures++ = cache->counters[i];
    *figures++ = control->fetched;
    *figures++ = control->written_back;
    *figures++ = cache->shard->policy.shards;
    *figures++ = CACHE_BLOCK;
    *figures = cache->shard->pool->control->requests;
}

void cache_print_counters(const struct cache *cache)
{
    int64_t figures[FIGURES];
    char text[FIGURES * 64];
    list_figures(cache, figures);
    for (int i = 0, length = 0; i < FIGURES; i++)
        length += sprintf(text + length, " %s=%" PRId64, names[i], figures[i]);
    core_warn("%s: rank %d closes:%s", cache_shard_name(cache->shard), cache->context->rank, text);
}

void cache_report(const struct cache *cache, MPI_Info info)
{
    int64_t figures[FIGURES];
    list_figures(cache, figures);
    for (int i = 0; i < FIGURES; i++) {
        char key[64], value[32];
        snprintf(key, sizeof key, "mpipmem_%s", names[i]);
        snprintf(value, sizeof value, "%" PRId64, figures[i]);
        PMPI_Info_set(info, key, value);
    }
}
