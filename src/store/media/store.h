/*
 * A store's directory, or one within it, and the names in it.
 *
 * Stores lie in places that all users can write to. So a directory is opened once, checked to be
 * the user's own, and from then on reached only by its descriptor; no symbolic link in it is
 * followed. Functions return 0 or an MPI error class (core/base/error.h), and need no MPI.
 */
#ifndef STORE_MEDIA_STORE_H
#define STORE_MEDIA_STORE_H

#include "core/hints/hints.h"
#include "report/tally.h"
#include "store/media/medium.h"

#include <sys/types.h>

struct store {
    char *path;
    int fd;
    enum store_medium medium;
    enum core_flush flush; /* never CORE_FLUSH_AUTO */
};

/* Opens the directory `path`. Without `create`, a missing one is MPI_ERR_NO_SUCH_FILE. */
int store_open(const char *path, enum core_flush flush, bool create, struct store **store);

/*
 * Opens or creates this rank's store as the hints name it, and resolves hints->flush. A failure's
 * message names pmem_path and what it accepts.
 */
int store_open_hinted(struct core_hints *hints, struct store **store);

/* Opens a directory within `parent`. Its name has no slash. */
int store_open_child(const struct store *parent, const char *name, bool create,
                     struct store **child);

/* Another handle on the same directory. */
int store_duplicate(const struct store *store, struct store **copy);

/* Whether the directory is still there. */
bool store_exists(const struct store *store);

/* NULL is accepted. Maps and locks made through a store outlive it. */
void store_close(struct store *store);

/* Equal for one directory, by whatever path and from whatever container it was opened. */
uint64_t store_identity(const struct store *store);

/* Whether what is flushed here outlasts a power cut. In the tests' power-loss mode, `cpu` does. */
bool store_survives_power_loss(const struct store *store);

/* The store's tally for the job's report. NULL if none is wanted. */
struct report_tally *store_tally(const struct store *store);

/* Whether MPI may send from a mapping: a network adapter cannot pin the pages of DAX or a disk. */
static inline bool store_can_send_from(const struct store *store)
{
    return store->medium == STORE_MEMORY;
}

/* Calls `visit` on every store of this host that a pmem_path matches, until one gives an error. */
typedef int store_visitor(const struct store *store, void *context);
int store_each(const char *pattern, enum core_flush flush, store_visitor *visit, void *context);

/* Calls `visit` on every name in the directory, in sorted order. It may remove them. */
typedef int store_name_visitor(const struct store *store, const char *name, void *context);
int store_list(const struct store *store, store_name_visitor *visit, void *context);

bool store_has(const struct store *store, const char *name);

/*
 * These are persist points, and durable when they return. Removing what is not there succeeds, and
 * removing a directory that is not empty succeeds and leaves it.
 */
int store_remove(const struct store *store, const char *name);
int store_rename(const struct store *store, const char *from, const char *to);

/* For this folder: openat(2) that follows no link; and a check of the owner and type of a file. */
int store_open_at(int directory, const char *name, int flags);
int store_check_owner(int fd, const char *directory, const char *name, mode_t type);

/* For this folder: opens a regular file of the user's, as open(2) does, for the owner only. */
int store_open_file(const struct store *store, const char *name, int flags, int *fd);

/* For this folder: makes the directory's entries durable. */
int store_flush_directory(const struct store *store);

#endif
