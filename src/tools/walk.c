#include "tools/walk.h"

#include "core/base/job.h"
#include "core/rpc/collective.h"
#include "core/rpc/stores.h"
#include "tools/set_series.h"

#include <stdlib.h>

static int visit_store(const struct store *store, void *context)
{
    struct tool_walk *walk = context;
    enum tool_exit status = tool_report(walk->visit(store, walk));
    walk->status = CORE_MAX(walk->status, status);
    walk->stores++;
    return 0;
}

/* Of the ranks that would see the same stores, the lowest goes through them. */
enum tool_exit tool_walk_stores(struct tool_walk *walk)
{
    const struct core_hints *hints = &walk->options->hints;
    int error = 0;
    walk->leads = true;
    if (core_job.started) {
        struct core_stores groups;
        struct core_place here = {core_job_host(), core_hash_text(hints->path, core_job_host())};
        error = core_stores_of_places(MPI_COMM_WORLD, here, &groups);
        walk->leads = !error && groups.store[groups.of_rank[core_job.rank]].leader == core_job.rank;
        core_stores_free(&groups);
    }
    if (walk->leads)
        error = store_each(hints->path, hints->flush, visit_store, walk);
    enum tool_exit status = tool_report(error);
    return CORE_MAX(walk->status, status);
}

bool tool_any(bool holds)
{
    int64_t any = holds;
    if (core_job.started)
        core_allreduce_max(MPI_COMM_WORLD, &any, 1);
    return any;
}

int tool_text_open(struct tool_text *text)
{
    *text = (struct tool_text){0};
    text->out = open_memstream(&text->data, &text->bytes);
    int error = tool_agree(text->out ? 0 : core_fail_memory());
    if (error && text->out) {
        fclose(text->out);
        free(text->data);
    }
    return error;
}

int tool_text_join(struct tool_text *text)
{
    bool failed = ferror(text->out);
    int error = tool_agree(fclose(text->out) || failed ? core_fail_memory() : 0);
    if (error || core_job.size == 1)
        return error;
    void *all;
    error = core_gather_all(MPI_COMM_WORLD, text->data, text->bytes, &all, &text->bytes);
    free(text->data);
    text->data = all;
    return error;
}
