#include "core/hints/hints.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/base/mounts.h"
#include "core/hints/file.h"
#include "core/hints/table.h"
#include "core/rpc/collective.h"
#include "core/rpc/stores.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define KEY_PREFIX "pmem_"
#define OWN_PREFIX "mpipmem_own_"
#define VARIABLE_PREFIX "MPIPMEM_"

struct reading {
    struct core_hints *hints;
    bool warn;
};

/* pmem_cache_size is MPIPMEM_CACHE_SIZE. */
static void name_variable(const struct core_hint *hint, char variable[64])
{
    snprintf(variable, 64, "MPI%s", hint->key);
    for (char *c = variable; *c; c++)
        *c = (char)toupper((unsigned char)*c);
}

static int read_variable(const struct core_hint *hint, struct core_hints *hints)
{
    char variable[64];
    name_variable(hint, variable);
    const char *value = getenv(variable);
    if (!value || !*value || hint->flags & CORE_HINT_NOT_ENVIRONMENT)
        return 0;
    int error = core_hint_parse(hint, value, hints);
    return error ? core_fail(error, "%s: %s", variable, core_message()) : 0;
}

/* Scripts have MPIPMEM_ variables of their own, so only a near miss gets a warning. */
static void warn_of_misspelt_variables(void)
{
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0)
            continue;
        char typed[64], variable[64];
        snprintf(typed, sizeof typed, "%.*s", (int)strcspn(*entry, "="), *entry);
        int edits;
        name_variable(core_hint_nearest(typed + strlen("MPI"), &edits), variable);
        if (edits <= 2 && strcmp(typed, variable) != 0)
            core_warn_once("%s is not known; the nearest is %s", typed, variable);
    }
}

static int set(const char *key, const char *value, void *context)
{
    const struct reading *reading = context;
    const struct core_hint *hint = core_hint_find(key);
    int edits;
    if (hint && !(hint->flags & CORE_HINT_ONLY_ENVIRONMENT))
        return core_hint_parse(hint, value, reading->hints);
    if (reading->warn && hint)
        core_warn_once("%s counts only in the environment", hint->key);
    else if (reading->warn)
        core_warn_once("%s is not known; the nearest is %s", key,
                       core_hint_nearest(key, &edits)->key);
    return 0;
}

bool core_info_get(MPI_Info info, const char *key, char value[MPI_MAX_INFO_VAL + 1])
{
    int found = 0;
    if (info != MPI_INFO_NULL)
        PMPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
    if (found) {
        const char *trimmed = core_trim(value);
        memmove(value, trimmed, strlen(trimmed) + 1);
    }
    return found;
}

static const char *own_key(const struct core_hint *hint, char key[MPI_MAX_INFO_KEY])
{
    snprintf(key, MPI_MAX_INFO_KEY, OWN_PREFIX "%s", hint->key + strlen(KEY_PREFIX));
    return key;
}

static bool is_anothers(MPI_Info info, const struct core_hint *hint, const char *value)
{
    char key[MPI_MAX_INFO_KEY], reported[MPI_MAX_INFO_VAL + 1];
    return core_info_get(info, own_key(hint, key), reported) && strcmp(reported, value) == 0;
}

static int read_info(MPI_Info info, struct reading *reading)
{
    int count = 0, error = 0;
    if (info != MPI_INFO_NULL)
        error = core_from_mpi(PMPI_Info_get_nkeys(info, &count));
    for (int i = 0; i < count && !error; i++) {
        char key[MPI_MAX_INFO_KEY + 1], value[MPI_MAX_INFO_VAL + 1];
        PMPI_Info_get_nthkey(info, i, key);
        if (strncasecmp(key, KEY_PREFIX, strlen(KEY_PREFIX)) != 0 ||
            !core_info_get(info, key, value))
            continue;
        /* What get_info reported may come back here, and is no mistake. */
        const struct core_hint *hint = core_hint_find(key);
        if (hint && is_anothers(info, hint, value))
            continue;
        if (hint && hint->flags & CORE_HINT_ONLY_ENVIRONMENT) {
            char effective[PATH_MAX];
            core_hint_format(hint, reading->hints, effective);
            if (strcasecmp(effective, value) == 0)
                continue;
        }
        error = set(key, value, reading);
    }
    return error;
}

static int fill_defaults(struct core_hints *hints)
{
    hints->checkpoint_dir_given = hints->checkpoint_dir[0];
    hints->path_given = hints->path[0];
    if (!hints->path_given)
        snprintf(hints->path, sizeof hints->path, "%s", core_mounts_default_store());
    if (!hints->keep)
        hints->keep = hints->kind == CORE_FILE || hints->version == CORE_VERSION_COMMON ? 2 : 1;

    char path[PATH_MAX];
    hints->namespace_given = hints->namespace_[0];
    if (!hints->namespace_given && hints->kind != CORE_FILE) {
        const char *program = core_job_program();
        snprintf(hints->namespace_, sizeof hints->namespace_, "%.255s@%.3800s", program,
                 getcwd(path, sizeof path) ? path : "");
    }
    if (core_path_expand(hints->path, path))
        return core_fail(MPI_ERR_INFO_VALUE, "pmem_path cannot be \"%s\": %s", hints->path,
                         core_message());
    return 0;
}

int core_hints_read(enum core_kind kind, const char *name, MPI_Info info, bool warn,
                    struct core_hints *hints)
{
    *hints = (struct core_hints){
        .kind = kind,
        .cache = true,
        .writeback_after = 30,
        .failsafe = CORE_LEVEL_NODE,
        .copies = 1,
        .group = 8,
        .checkpoint_every = 1,
        .mtbf = 86400 * CORE_SECOND,
        .version = kind == CORE_FILE ? CORE_VERSION_AS_IS : CORE_VERSION_LATEST,
        .threads = true,
        .huge_pages = true,
        .flush_threads = 1,
    };
    struct reading reading = {hints, warn};
    int error = 0;
    for (const struct core_hint *hint = core_hint_table; hint->key && !error; hint++)
        error = read_variable(hint, hints);
    if (warn)
        warn_of_misspelt_variables();
    const char *file = getenv("MPIPMEM_HINTS");
    if (!error && file && *file)
        error = core_hints_file_read(file, name, set, &reading);
    if (!error)
        error = read_info(info, &reading);
    return error ? error : fill_defaults(hints);
}

int core_hints_refuse(MPI_Comm comm, int error)
{
    int rank;
    PMPI_Comm_rank(comm, &rank);
    error = core_agree(comm, error);
    if (error && rank == 0)
        core_warn_once("%s", core_message());
    return error;
}

/* Collective: fails on a rank whose collective hints are not those of rank 0. */
static int compare_with_root(MPI_Comm comm, const struct core_hints *hints)
{
    uint64_t mine[64] = {0}, roots[64];
    char text[PATH_MAX];
    for (const struct core_hint *hint = core_hint_table; hint->key; hint++) {
        core_hint_format(hint, hints, text);
        if (hint->flags & CORE_HINT_COLLECTIVE && hint->kinds & hints->kind)
            mine[hint - core_hint_table] = core_hash_text(text, 0);
    }
    memcpy(roots, mine, sizeof roots);
    int error = core_broadcast(roots, sizeof roots, 0, comm);
    for (const struct core_hint *hint = core_hint_table; hint->key && !error; hint++) {
        if (mine[hint - core_hint_table] != roots[hint - core_hint_table]) {
            core_hint_format(hint, hints, text);
            error = core_fail(MPI_ERR_INFO_VALUE,
                              "%s is \"%s\" on some ranks only: it must be the same on all",
                              hint->key, text);
        }
    }
    return error;
}

int core_hints_load(MPI_Comm comm, enum core_kind kind, const char *name, MPI_Info info,
                    struct core_hints *hints)
{
    int rank;
    PMPI_Comm_rank(comm, &rank);
    int error = core_hints_refuse(comm, core_hints_read(kind, name, info, rank == 0, hints));
    return error ? error : core_hints_refuse(comm, compare_with_root(comm, hints));
}

static bool is_own(const struct core_hint *hint, const struct core_hints *hints)
{
    if (strcmp(hint->key, "pmem_version") == 0)
        return hints->kind == CORE_FILE || hints->version == CORE_VERSION_LATEST;
    return strcmp(hint->key, "pmem_checkpoint_dir") == 0 && !hints->checkpoint_dir_given;
}

void core_hints_report(const struct core_hints *hints, MPI_Info info)
{
    char key[MPI_MAX_INFO_KEY], text[PATH_MAX];
    for (const struct core_hint *hint = core_hint_table; hint->key; hint++) {
        core_hint_format(hint, hints, text);
        text[MPI_MAX_INFO_VAL - 1] = '\0';
        if (!(hint->kinds & hints->kind) || !text[0])
            continue;
        PMPI_Info_set(info, hint->key, text);
        if (is_own(hint, hints))
            PMPI_Info_set(info, own_key(hint, key), text);
    }
}

void core_hints_print(const struct core_hints *hints, FILE *out)
{
    char text[PATH_MAX];
    for (const struct core_hint *hint = core_hint_table; hint->key; hint++) {
        core_hint_format(hint, hints, text);
        if (hint->kinds & hints->kind && text[0])
            fprintf(out, " %s=%s", hint->key, text);
    }
}

void core_hints_log(const struct core_hints *hints, const char *name)
{
    char *text = NULL;
    size_t size;
    FILE *out = core_verbose() ? open_memstream(&text, &size) : NULL;
    if (!out)
        return;
    core_hints_print(hints, out);
    fclose(out);
    core_warn("%s:%s", name, text);
    free(text);
}

bool core_hints_want_threads(void)
{
    struct core_hints hints = {.threads = true};
    read_variable(core_hint_find("pmem_threads"), &hints);
    return hints.threads;
}

void core_hints_job_path(char path[PATH_MAX])
{
    struct core_hints hints = {0};
    read_variable(core_hint_find("pmem_path"), &hints);
    snprintf(path, PATH_MAX, "%s", hints.path[0] ? hints.path : core_mounts_default_store());
}
