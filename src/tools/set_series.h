/* Finding the windows and states that a command is about, with their versions on the file system.
 */
#ifndef TOOLS_SET_SERIES_H
#define TOOLS_SET_SERIES_H

#include "snapshot/set/inventory.h"
#include "tools/tool.h"

struct tool_series {
    struct tool_found {
        struct snapshot_owner owner; /* its directory may be "" */
        bool on_file_system;         /* that directory exists */
        bool is_near;                /* and is where the hints or the target say */
        bool in_use;
    } * sets;
    size_t count;
};

/*
 * The sets named options->target, or without one all in the stores. With `together` it is
 * collective, and covers all ranks' hosts. The caller frees the array.
 */
int tool_series_find(const struct tool_options *options, bool together, struct tool_series *series);

/* The tool's ranks, or MPI_COMM_NULL if it runs alone, and core_agree on those. */
MPI_Comm tool_comm(void);
int tool_agree(int error);

/* Collective. Opens a series' newest whole snapshot on all ranks, if it has one. */
int tool_series_open_newest(const char *directory, struct snapshot_reader *reader);

/* Whether the stores have a version that `reader`, which may be closed, lacks. */
bool tool_series_is_behind(const struct snapshot_inventory *stores,
                           const struct snapshot_reader *reader);

#endif
