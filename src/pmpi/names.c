/*
 * The C library's calls that rename or delete a file. The cache has to see them first, since the
 * file, or the one that is to take its place, may not be in the file system yet.
 */
#include "mpiio-cache/cache.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define NEXT(call) ((__typeof__(&(call)))dlsym(RTLD_NEXT, #call))

static const char *resolve(int directory, const char *name, char room[BACKEND_NAME_MAX])
{
    if (*name == '/')
        return name;
    /* With this in front, nothing in the name is taken for a file system's prefix. */
    if (directory == AT_FDCWD)
        snprintf(room, BACKEND_NAME_MAX, "./%s", name);
    else
        snprintf(room, BACKEND_NAME_MAX, "/proc/self/fd/%d/%s", directory, name);
    return room;
}

/* What the C library's call would give: 0 with errno as it was, or -1. */
static int result_of(int error, int saved)
{
    if (error)
        core_warn_once("%s", core_message());
    errno = error ? EIO : saved;
    return error ? -1 : 0;
}

static int before_removal(int directory, const char *name)
{
    char room[BACKEND_NAME_MAX];
    int saved = errno;
    if (!cache_watches_names())
        return 0;
    return result_of(cache_before_removal(resolve(directory, name, room)), saved);
}

static int before_rename(int from_directory, const char *from, int to_directory, const char *to)
{
    char rooms[2][BACKEND_NAME_MAX];
    int saved = errno;
    if (!cache_watches_names())
        return 0;
    return result_of(cache_before_rename(resolve(from_directory, from, rooms[0]),
                                         resolve(to_directory, to, rooms[1])),
                     saved);
}

static int after_rename(int from_directory, const char *from, int to_directory, const char *to)
{
    char rooms[2][BACKEND_NAME_MAX];
    int saved = errno;
    if (cache_watches_names())
        cache_after_rename(resolve(from_directory, from, rooms[0]),
                           resolve(to_directory, to, rooms[1]));
    return result_of(0, saved);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

int unlink(const char *name)
{
    return before_removal(AT_FDCWD, name) ? -1 : NEXT(unlink)(name);
}

int unlinkat(int directory, const char *name, int flags)
{
    return before_removal(directory, name) ? -1 : NEXT(unlinkat)(directory, name, flags);
}

int remove(const char *name)
{
    return before_removal(AT_FDCWD, name) ? -1 : NEXT(remove)(name);
}

int rename(const char *from, const char *to)
{
    if (before_rename(AT_FDCWD, from, AT_FDCWD, to) || NEXT(rename)(from, to))
        return -1;
    return after_rename(AT_FDCWD, from, AT_FDCWD, to);
}

int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
    if (before_rename(from_directory, from, to_directory, to) ||
        NEXT(renameat)(from_directory, from, to_directory, to))
        return -1;
    return after_rename(from_directory, from, to_directory, to);
}

int renameat2(int from_directory, const char *from, int to_directory, const char *to,
              unsigned flags)
{
    if (before_rename(from_directory, from, to_directory, to) ||
        NEXT(renameat2)(from_directory, from, to_directory, to, flags))
        return -1;
    return after_rename(from_directory, from, to_directory, to);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
