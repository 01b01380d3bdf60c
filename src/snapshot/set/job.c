#include "snapshot/set/job.h"

#include "core/base/error.h"

#include <stdlib.h>
#include <string.h>

int snapshot_job_take(struct snapshot_job *job, const struct store_contents *contents)
{
    struct store_entry *entries = malloc((contents->count + 1) * sizeof *entries);
    if (!entries || !contents->entries) {
        free(entries);
        return core_fail_memory();
    }
    job->contents = *contents;
    job->contents.entries = memcpy(entries, contents->entries, contents->count * sizeof *entries);
    return 0;
}

int snapshot_job_hold_fixed_still(struct snapshot_job *job)
{
    const struct store_contents *contents = &job->contents;
    if (!store_contents_has_fixed(contents))
        return 0;
    job->stable = (char **)calloc(contents->count, sizeof *job->stable);
    int error = job->stable ? 0 : core_fail_memory();
    for (size_t i = 0; i < contents->count && !error; i++) {
        const struct store_entry *entry = &contents->entries[i];
        struct store_map map;
        if (!(entry->flags & STORE_ENTRY_FIXED) || !entry->bytes ||
            (error = store_shard_map(contents->shard, entry, &map)))
            continue;
        if ((job->stable[i] = malloc(entry->bytes)))
            memcpy(job->stable[i], map.base, entry->bytes);
        else
            error = core_fail_memory();
        store_map_close(&map);
    }
    return error;
}

void snapshot_job_free(struct snapshot_job *job)
{
    for (size_t i = 0; job->stable && i < job->contents.count; i++)
        free(job->stable[i]);
    free((void *)job->stable);
    job->stable = NULL;
    store_contents_free(&job->contents);
}
