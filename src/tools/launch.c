/*
 * The launcher gives a rank's variables to the process that it starts, and all that this starts
 * inherits them. So the ancestors that have the same ones lie between the launcher and the tool.
 * The tool is the rank if each of them is only a prefix to its command, as `timeout 60` is.
 */
#include "tools/launch.h"

#include "core/base/util.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The first three make a process a rank. The others tell it from a launcher within another job. */
static const char *const variables[] = {"PMI_RANK",       "PMIX_RANK", "OMPI_COMM_WORLD_RANK",
                                        "PMI_FD",         "PMI_SIZE",  "PMIX_NAMESPACE",
                                        "MPI_LOCALRANKID"};
enum { RANK_VARIABLES = 3 };

/* A file of /proc, as strings that each end with a zero. It is empty if it cannot be read. */
struct strings {
    char *text;
    size_t bytes;
};

static struct strings read_strings(long process, const char *name)
{
    struct strings strings = {0};
    char path[64];
    snprintf(path, sizeof path, "/proc/%ld/%s", process, name);
    FILE *in = fopen(path, "re"), *out = open_memstream(&strings.text, &strings.bytes);
    for (int c; in && out && (c = getc(in)) != EOF;)
        putc(c, out);
    if (in)
        fclose(in);
    if (out)
        fclose(out);
    return strings;
}

static bool has_as_we_do(struct strings environment, const char *name)
{
    const char *ours = getenv(name);
    size_t length = strlen(name);
    for (size_t at = 0; ours && at < environment.bytes; at += strlen(environment.text + at) + 1) {
        const char *entry = environment.text + at;
        if (strncmp(entry, name, length) == 0 && entry[length] == '=')
            return strcmp(entry + length + 1, ours) == 0;
    }
    return !ours;
}

static bool is_of_our_rank(long process)
{
    struct strings environment = read_strings(process, "environ");
    bool same = true;
    for (size_t i = 0; i < CORE_COUNT(variables); i++)
        same = same && has_as_we_do(environment, variables[i]);
    free(environment.text);
    return same;
}

/* Whether its command line ends with ours. Some prefixes start the tool by its full path. */
static bool is_prefix(long process, char **argv)
{
    struct strings command = read_strings(process, "cmdline");
    size_t count = 0, end = command.bytes;
    while (argv[count])
        count++;
    bool same = true;
    while (same && count-- > 0) {
        const char *word = count ? argv[count] : basename(argv[0]);
        size_t bytes = strlen(word) + 1;
        same = bytes < end && memcmp(command.text + (end -= bytes), word, bytes) == 0 &&
               (command.text[end - 1] == '\0' || (!count && command.text[end - 1] == '/'));
    }
    free(command.text);
    return same;
}

static long parent_of(long process)
{
    struct strings status = read_strings(process, "status");
    const char *line = status.text ? strstr(status.text, "\nPPid:") : NULL;
    long parent = line ? strtol(line + strlen("\nPPid:"), NULL, 10) : 0;
    free(status.text);
    return parent;
}

/*
 * Whether a process was left in the background, as by system("mpipmem ls &"), and now has another
 * parent. What a launcher starts leads a process group, or joins that of its parent or a sibling.
 */
static bool is_orphan(long process)
{
    long group = getpgid((pid_t)process), parent = parent_of(process);
    return group != process && group != getpgid((pid_t)parent) && parent_of(group) != parent;
}

/* Python's subprocess, for one, passes the variable on without the descriptor. */
static bool is_cut_off(void)
{
    const char *descriptor = getenv("PMI_FD");
    return descriptor && fcntl((int)strtol(descriptor, NULL, 10), F_GETFD) < 0;
}

enum tool_launch tool_how_launched(char **argv)
{
    /* A batch script's own shell has no rank, though it has the scheduler's other variables. */
    bool ranked = false;
    for (size_t i = 0; i < RANK_VARIABLES; i++)
        ranked = ranked || getenv(variables[i]);
    if (!ranked)
        return TOOL_ALONE;
    long first = getpid();
    for (long parent; is_of_our_rank(parent = parent_of(first)); first = parent) {
        if (!is_prefix(parent, argv))
            return TOOL_WITHIN_RANK;
    }
    return is_orphan(first) || is_cut_off() ? TOOL_WITHIN_RANK : TOOL_IS_RANK;
}
