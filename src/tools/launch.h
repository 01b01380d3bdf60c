/* Whether the tool is a rank of an MPI job, or only inherits the environment of one. */
#ifndef TOOLS_LAUNCH_H
#define TOOLS_LAUNCH_H

enum tool_launch {
    TOOL_ALONE,
    TOOL_IS_RANK,
    TOOL_WITHIN_RANK, /* a rank can start MPI only once, and that is its program's to do */
};

/* Call it before anything reorders `argv`. */
enum tool_launch tool_how_launched(char **argv);

#endif
