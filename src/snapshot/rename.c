/*
 * Versions go by name, and programs rename their files: they write c.tmp, and rename it over c.
 *
 * The new name's series then adopts the file's versions. Each gets a link to its data and a
 * manifest under a new number, and is listed as a saved one is, so a crash leaves it whole or
 * absent.
 */
#include "snapshot/internal.h"
#include "store/media/map.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SUFFIX ".versions"

/* ---- Adopting ---- */

struct adoption {
    struct snapshot_series *series;
    const struct snapshot_series *former;
    struct snapshot_claim claim;
    struct snapshot_chain chain;
    int64_t shift;  /* from a former number to the new one */
    int64_t copied; /* the highest former number so far */
};

/* Gives the head its new numbers. */
static int copy_version(struct adoption *adoption, struct snapshot_head *head)
{
    char from[BACKEND_NAME_MAX], to[BACKEND_NAME_MAX], name[BACKEND_NAME_MAX];
    struct snapshot_head former = *head;
    struct backend_file *manifest = NULL;
    head->version += adoption->shift;
    head->base += adoption->shift;
    head->first += adoption->shift;
    if (former.version <= adoption->copied)
        return 0;
    adoption->copied = former.version;
    snapshot_data_name(adoption->former, &former, from);
    snapshot_data_name(adoption->series, head, to);
    snapshot_name(adoption->series, head->version, SNAPSHOT_MANIFEST, name);
    int flags = head->version == adoption->claim.version ? BACKEND_WRITE : SNAPSHOT_CREATE_NEW;
    int error = backend_check(backend_open(name, flags, 0600, &manifest), "create", name);
    store_persist_point();
    if (!error && !(error = backend_check(backend_link(from, to), "link", from)) &&
        !(error = snapshot_copy_table(adoption->former, &former, manifest)))
        error = backend_check(snapshot_write_head(manifest, head), "write", name);
    backend_close(manifest);
    return error;
}

/* With all that it stands on. A later version's chain adds only higher numbers to an earlier's. */
static int adopt_version(struct adoption *adoption, int64_t version)
{
    struct snapshot_chain *chain = &adoption->chain;
    int error = snapshot_read_chain(adoption->former, version, 0, chain);
    if (!error && !adoption->copied)
        adoption->shift = adoption->claim.version - chain->heads->base;
    for (size_t i = chain->count; !error && i-- > 0;)
        error = copy_version(adoption, &chain->heads[i]);
    return error ? error : snapshot_commit(adoption->series, chain->heads);
}

/* The first of the former's newest versions that are of this file, and that the series lacks. */
static size_t first_wanted(const struct adoption *adoption, const int64_t *versions, size_t count,
                           uint64_t newest_token)
{
    struct backend_stat file;
    struct snapshot_head head;
    size_t first = count;
    if (backend_peek(adoption->series->file, &file))
        return count;
    /* An inode's number is soon another's, but hardly with the same time of birth. */
    while (first > 0 && (int64_t)(count - first) < adoption->series->keep &&
           !snapshot_read_head(adoption->former, versions[first - 1], &head) &&
           !backend_id_differs(&head.id, &file.id) && head.token != newest_token)
        first--;
    return first;
}

static int adopt_listed(struct adoption *adoption, const int64_t *versions, size_t count)
{
    struct snapshot_series *series = adoption->series;
    struct snapshot_head newest = {0};
    int error = snapshot_claim(series, &adoption->claim);
    if (!error && adoption->claim.newest)
        (void)snapshot_read_head(series, adoption->claim.newest, &newest);
    bool any = false;
    for (size_t i = first_wanted(adoption, versions, count, newest.token); i < count && !error; i++)
        any |= !(error = adopt_version(adoption, versions[i]));
    snapshot_release(series, &adoption->claim, any);
    return error;
}

int snapshot_adopt(struct snapshot_series *series, const struct snapshot_series *former)
{
    struct adoption *adoption = calloc(1, sizeof *adoption);
    int64_t *versions = NULL;
    size_t count = 0;
    if (!adoption)
        return core_fail_memory();
    adoption->series = series;
    adoption->former = former;
    int error = snapshot_list(former, &versions, &count);
    if (!error && strcmp(series->directory, former->directory) != 0 &&
        first_wanted(adoption, versions, count, 0) < count)
        error = adopt_listed(adoption, versions, count);
    free(versions);
    free(adoption);
    return error;
}

static bool read_newest(const struct snapshot_series *series, struct snapshot_head *head)
{
    int64_t *versions = NULL;
    size_t count = 0;
    bool found = !snapshot_list(series, &versions, &count) && count > 0 &&
                 !snapshot_read_head(series, versions[count - 1], head);
    free(versions);
    return found;
}

int snapshot_follow(struct snapshot_series *series, const char *file,
                    const struct core_hints *hints)
{
    struct snapshot_series *next = NULL;
    struct snapshot_head newest;
    int error = snapshot_agree(series, snapshot_open(MPI_COMM_NULL, file, hints, &next));
    if (!error && next) {
        /* Where nothing can be linked, the new name gets a version of its own. */
        if (series->rank == 0 && (snapshot_adopt(next, series) || !read_newest(next, &newest) ||
                                  newest.token != series->current_token))
            snapshot_changed(series);
        memcpy(series->file, next->file, sizeof series->file);
        memcpy(series->directory, next->directory, sizeof series->directory);
    }
    snapshot_close(next);
    return error;
}

/* ---- A rename that nobody saw ---- */

struct search {
    const struct snapshot_series *series;
    char directory[BACKEND_NAME_MAX]; /* that holds the series' own */
    char stray[SNAPSHOT_ENTRY_SIZE];  /* its name within another file's */
    char advice[CORE_MESSAGE_MAX];
    int64_t newest;
};

/* The name of the file whose versions an entry holds, were that beside this one; or false. */
static bool name_sibling(const struct search *search, const char *entry,
                         char file[BACKEND_NAME_MAX])
{
    char base[SNAPSHOT_ENTRY_SIZE], apart[SNAPSHOT_ENTRY_SIZE];
    bool beside = backend_are_siblings(search->series->file, search->series->directory);
    snprintf(base, sizeof base, "%.*s", (int)(strlen(entry) - strlen(SUFFIX)), entry);
    if (!beside && strchr(base, '.'))
        *strrchr(base, '.') = '\0';
    snprintf(file, BACKEND_NAME_MAX, "%s", search->series->file);
    backend_sibling(file, base);
    snapshot_name_apart(file, apart);
    return beside || strcmp(apart, entry) == 0;
}

/* If the file is still there, it tells which versions are its own. */
static bool may_be_its_own(const struct search *search, const char *file, const char *directory)
{
    struct backend_stat status;
    struct snapshot_head head;
    struct snapshot_series *other = NULL;
    if (backend_peek(search->series->file, &status))
        return true;
    bool own = !snapshot_open(MPI_COMM_NULL, file, &(struct core_hints){.keep = 1}, &other);
    if (own) {
        snprintf(other->directory, sizeof other->directory, "%s", directory);
        own = read_newest(other, &head) && !backend_id_differs(&head.id, &status.id);
    }
    snapshot_close(other);
    return own;
}

static int consider(const char *entry, void *context)
{
    struct search *search = context;
    char path[BACKEND_NAME_MAX], other[BACKEND_NAME_MAX];
    struct backend_stat found;
    size_t length = strlen(entry);
    if (length <= strlen(SUFFIX) || strcmp(entry + length - strlen(SUFFIX), SUFFIX) != 0 ||
        backend_join(search->directory, entry, path) ||
        strcmp(path, search->series->directory) == 0)
        return 0;
    if (!backend_join(path, search->stray, other) && !backend_peek(other, &found)) {
        snprintf(search->advice, sizeof search->advice,
                 "; it has some under MPIPMEM_CHECKPOINT_DIR=%.900s", path);
        return 1;
    }
    if (name_sibling(search, entry, other) && backend_peek(other, &found) == -ENOENT &&
        !backend_peek(path, &found) && found.mtime_ns > search->newest &&
        may_be_its_own(search, other, path)) {
        search->newest = found.mtime_ns;
        snprintf(search->advice, sizeof search->advice,
                 "; if it was renamed from %.400s, `mpipmem restore %.400s --to FILE` has them",
                 strrchr(other, '/') + 1, other);
    }
    return 0;
}

int snapshot_fail_empty(const struct snapshot_series *series)
{
    struct search search = {.series = series};
    memcpy(search.directory, series->directory, sizeof search.directory);
    *strrchr(search.directory, '/') = '\0';
    snapshot_name_apart(series->file, search.stray);
    backend_list(search.directory, consider, &search);
    return core_fail(MPI_ERR_NO_SUCH_FILE, "%s has no versions in %s%s", series->file,
                     series->directory, search.advice);
}
