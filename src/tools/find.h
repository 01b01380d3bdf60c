/* Finding the files that have cached data, in the stores of all hosts. */
#ifndef TOOLS_FIND_H
#define TOOLS_FIND_H

#include "mpiio-cache/recovery/source.h"
#include "tools/tool.h"

struct tool_files {
    struct tool_file {
        const char *name; /* canonical */
        int rank;         /* the lowest whose stores have some of it, or else 0 */
        bool done;        /* for the caller */
    } * list;
    size_t count;
    char *text; /* that holds the names */
};

typedef bool tool_filter(const struct cache_finding *finding);

/*
 * Collective. Gives every rank the same list, sorted: the files of the sources that are `wanted`.
 * If there is a target, then only those below that directory, and also any there that has a marker,
 * as its stores may be out of reach. Free the list whatever the status.
 */
enum tool_exit tool_find_files(const struct tool_options *options, tool_filter *wanted,
                               struct tool_files *files);
void tool_files_free(struct tool_files *files);

#endif
