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

static void before_removal(int directory, const char *name)
{
    char room[BACKEND_NAME_MAX];
    int saved = errno;
    if (cache_watches_names())
        cache_before_removal(resolve(directory, name, room));
    errno = saved;
}

static void tell_of_rename(void (*tell)(const char *from, const char *to), int from_directory,
                           const char *from, int to_directory, const char *to)
{
    char rooms[2][BACKEND_NAME_MAX];
    int saved = errno;
    if (cache_watches_names())
        tell(resolve(from_directory, from, rooms[0]), resolve(to_directory, to, rooms[1]));
    errno = saved;
}

static void before_rename(int from_directory, const char *from, int to_directory, const char *to)
{
    tell_of_rename(cache_before_rename, from_directory, from, to_directory, to);
}

static int after_rename(int result, int from_directory, const char *from, int to_directory,
                        const char *to)
{
    if (result == 0)
        tell_of_rename(cache_after_rename, from_directory, from, to_directory, to);
    return result;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

int unlink(const char *name)
{
    before_removal(AT_FDCWD, name);
    return NEXT(unlink)(name);
}

int unlinkat(int directory, const char *name, int flags)
{
    before_removal(directory, name);
    return NEXT(unlinkat)(directory, name, flags);
}

int remove(const char *name)
{
    before_removal(AT_FDCWD, name);
    return NEXT(remove)(name);
}

int rename(const char *from, const char *to)
{
    before_rename(AT_FDCWD, from, AT_FDCWD, to);
    return after_rename(NEXT(rename)(from, to), AT_FDCWD, from, AT_FDCWD, to);
}

int renameat(int from_directory, const char *from, int to_directory, const char *to)
{
    before_rename(from_directory, from, to_directory, to);
    int result = NEXT(renameat)(from_directory, from, to_directory, to);
    return after_rename(result, from_directory, from, to_directory, to);
}

int renameat2(int from_directory, const char *from, int to_directory, const char *to,
              unsigned flags)
{
    before_rename(from_directory, from, to_directory, to);
    int result = NEXT(renameat2)(from_directory, from, to_directory, to, flags);
    return after_rename(result, from_directory, from, to_directory, to);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
