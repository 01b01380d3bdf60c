/* The parts of the `mpipmem` command. */
#ifndef TOOLS_TOOL_H
#define TOOLS_TOOL_H

#include "backend/vfs.h"
#include "core/base/util.h"
#include "mpiio-cache/recovery/recover.h"
#include "snapshot/snapshot.h"
#include "store/media/store.h"

enum tool_exit { TOOL_DONE, TOOL_FAILED, TOOL_USAGE };

/* A command line, parsed. */
struct tool_options {
    const char *target; /* FILE, NAME or DIR: of several, the one in hand */
    const char *to;     /* --to, or NULL */
    int64_t version;    /* --version N, or CORE_VERSION_LATEST */
    int64_t keep;       /* --keep N, or 0 */
    int64_t age;        /* --older-than, in nanoseconds, or 0 */
    bool ages, all, force, json;
    bool list_hints;
    struct core_hints hints; /* of the target, as a file */
};

/* Prints core_message() and gives the exit status for `error`; TOOL_DONE, silently, for 0. */
enum tool_exit tool_report(int error);

/* The same for an error that all ranks have: only rank 0 prints it. */
enum tool_exit tool_report_once(int error);

/* Whether `prune` may remove something that was made at this core_date() time. */
static inline bool tool_is_old(const struct tool_options *options, int64_t time)
{
    return !options->age || time < core_date() - options->age;
}

/* The reason that it then gives. */
static inline const char *tool_unused_since(int64_t time, char text[64])
{
    snprintf(text, 64, ", unused for %.1f days",
             (double)(core_date() - time) / CORE_SECOND / 86400);
    return text;
}

/* rotation.c. Only rank 0 calls these. */
bool tool_is_directory(const char *name);
enum tool_exit tool_prune_directory(const struct tool_options *options);

/* run.c and survive.c. They return only if the program could not be run, or with its status. */
int tool_run(char **argv, bool survive);
int tool_survive(char **argv);

/* table.c: the output of `mpipmem versions`. A table starts zeroed. */
struct tool_table {
    size_t rows;
};

/* `found` is NULL for a version that cannot be read, and `ranks` is 0 for a file's. */
void tool_print_version(struct tool_table *table, const struct tool_options *options,
                        int64_t version, const struct snapshot_version *found, int ranks);
void tool_end_table(const struct tool_table *table, const struct tool_options *options);

/* set_versions.c and export.c: the versions of windows and states on the file system. Only rank 0
 * calls the first four. */
bool tool_has_set_versions(const struct tool_options *options);
enum tool_exit tool_list_set_versions(const struct tool_options *options, struct tool_table *table);
enum tool_exit tool_verify_set_versions(const struct tool_options *options, int *found);
enum tool_exit tool_prune_set_versions(const struct tool_options *options, int *found);
int tool_remove_set_versions(const struct tool_options *options, int *found);
enum tool_exit tool_recover_sets(const struct tool_options *options);
enum tool_exit tool_export(const struct tool_options *options);

/* versions.c: a file's versions. Only rank 0 calls these. */
bool tool_file_has_versions(const struct tool_options *options);
enum tool_exit tool_versions(const struct tool_options *options);
enum tool_exit tool_restore(const struct tool_options *options);
enum tool_exit tool_verify_versions(const struct tool_options *options);
enum tool_exit tool_prune_versions(const struct tool_options *options);

/*
 * sets.c: windows and states. One rank of each host calls these on each of its stores. They print
 * their findings, return an error class, and add to *found the objects named options->target.
 */
int tool_verify_sets(const struct store *store, const struct tool_options *options, int *found);
int tool_prune_sets(const struct store *store, const struct tool_options *options, int *found);
int tool_remove_sets(const struct store *store, const struct tool_options *options, int *found);

/* Collective, after tool_verify_sets: fails if a rank's share of a set was in none of the stores.
 */
int tool_verify_sets_complete(const struct tool_options *options);

/* pools.c: the same for the solver's libpmemobj pools. */
int tool_verify_pools(const struct store *store, const struct tool_options *options, int *found);
int tool_prune_pools(const struct store *store, const struct tool_options *options, int *found);
int tool_remove_pools(const struct store *store, const struct tool_options *options, int *found);

/* info.c, ls.c and stores.c: commands that go through all stores. All ranks call them. */
enum tool_exit tool_info(const struct tool_options *options);
enum tool_exit tool_ls(const struct tool_options *options);
enum tool_exit tool_verify(const struct tool_options *options);
enum tool_exit tool_prune(const struct tool_options *options);
enum tool_exit tool_rm(const struct tool_options *options);

/* recover.c. Only the first is collective. */
enum tool_exit tool_recover(const struct tool_options *options);
enum tool_exit tool_roll_back(const struct tool_options *options);

/* cache_recover on the target. It is MPI_ERR_FILE_IN_USE if a live job has that open. */
int tool_act_on_file(const struct tool_options *options, enum cache_aim aim,
                     struct cache_recovery *recovery);

/* The options for a file that a command has found, with that file's own hints. */
int tool_options_of_file(const struct tool_options *options, const char *name,
                         struct tool_options *own);

/* files.c and orphans.c: files' cached data. Only the last is collective. */
int tool_verify_file(const struct store *store, const struct tool_options *options, int *found);
int tool_prune_files(const struct store *store, const struct tool_options *options);
enum tool_exit tool_remove_file(const struct tool_options *options, int *found);
enum tool_exit tool_remove_directory(const struct tool_options *options, int *found);

/* fate.c: a file that is no longer in its directory. */
struct tool_missing {
    char *name; /* that it had, canonical */
    struct backend_id id;
    enum tool_fate { TOOL_UNEXAMINED, TOOL_UNTRACED, TOOL_MOVED, TOOL_DELETED } fate;
};

/*
 * Gives each that is TOOL_UNEXAMINED another fate. TOOL_DELETED means that its file system no
 * longer has the inode, which can be told only of a local one. All calls together take a few
 * seconds at most.
 */
void tool_find_fates(struct tool_missing *files, size_t count);

#endif
