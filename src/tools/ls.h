/* The rows of `mpipmem ls`. */
#ifndef TOOLS_LS_H
#define TOOLS_LS_H

#include "tools/tool.h"

struct tool_row {
    const char *kind, *state, *name;
    const struct store *store;
    int64_t unsynced; /* bytes */
    int64_t time;     /* of its last use, by core_date(); 0 if that is not known */
    bool open;

    /* These are not for files. */
    const char *remark;     /* for the table; JSON has its parts */
    int64_t bytes;          /* that it takes in the store */
    const char *namespace_; /* if this is NULL, the rest is not known either */
    int64_t version;        /* the newest that all its ranks in the store have */
    int ranks_here, ranks;
};

struct tool_listing;
void tool_list_row(struct tool_listing *listing, const struct tool_row *row);

/* In files.c, pools.c and sets.c. */
int tool_list_files(const struct store *store, struct tool_listing *listing);
int tool_list_pools(const struct store *store, struct tool_listing *listing);
int tool_list_sets(const struct store *store, struct tool_listing *listing);

#endif
