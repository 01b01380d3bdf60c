/* Going through the stores of all the tool's hosts, each of them once. */
#ifndef TOOLS_WALK_H
#define TOOLS_WALK_H

#include "tools/tool.h"

struct tool_walk {
    const struct tool_options *options;
    int (*visit)(const struct store *store, struct tool_walk *walk);
    void *context;

    bool leads; /* this rank goes through its host's stores */
    int stores, found;
    enum tool_exit status;
};

/* Collective. It prints each store's error, and goes on to the next. */
enum tool_exit tool_walk_stores(struct tool_walk *walk);

/* Collective: whether this holds on any rank. The ranks serve each other's calls meanwhile. */
bool tool_any(bool holds);

/* Text that the ranks print apart, and then join in their order. */
struct tool_text {
    FILE *out;
    char *data;
    size_t bytes;
};

/* Both are collective. After the second, every rank has all the data, and frees it. */
int tool_text_open(struct tool_text *text);
int tool_text_join(struct tool_text *text);

#endif
