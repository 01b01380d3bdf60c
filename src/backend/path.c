/* Absolute names. Unlike realpath, this goes on where the path stops existing. */
#include "backend/driver.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LINKS_MAX 40 /* as in the kernel */

struct walk {
    char *done; /* the resolved part, with no final slash: "" is the root */
    char rest[BACKEND_NAME_MAX];
    const char *next; /* in `rest` */
    int links;
};

static void step_up(struct walk *walk)
{
    char *slash = strrchr(walk->done, '/');
    if (slash)
        *slash = '\0';
}

static int step_down(struct walk *walk, const char *part, size_t length)
{
    size_t used = strlen(walk->done);
    if (used + 1 + length >= BACKEND_NAME_MAX)
        return -ENAMETOOLONG;
    walk->done[used] = '/';
    memcpy(walk->done + used + 1, part, length);
    walk->done[used + 1 + length] = '\0';
    return 0;
}

/* If the last step was onto a link, takes it back and puts the link's target ahead of the rest. */
static int expand_link(struct walk *walk)
{
    char target[BACKEND_NAME_MAX];
    ssize_t length = readlink(walk->done, target, sizeof target);
    if (length < 0)
        return errno == EINVAL || errno == ENOENT ? 0 : -errno;
    if (++walk->links > LINKS_MAX)
        return -ELOOP;
    size_t tail = strlen(walk->next) + 1;
    if ((size_t)length + tail > sizeof walk->rest)
        return -ENAMETOOLONG;
    memmove(walk->rest + length, walk->next, tail);
    memcpy(walk->rest, target, (size_t)length);
    walk->next = walk->rest;
    if (walk->rest[0] == '/')
        walk->done[0] = '\0';
    else
        step_up(walk);
    return 0;
}

static int step(struct walk *walk, bool follow_links)
{
    const char *part = walk->next + strspn(walk->next, "/");
    size_t length = strcspn(part, "/");
    walk->next = part + length;
    if (length == 0 || (length == 1 && part[0] == '.'))
        return 0;
    if (length == 2 && part[0] == '.' && part[1] == '.') {
        step_up(walk);
        return 0;
    }
    int error = step_down(walk, part, length);
    return error || !follow_links ? error : expand_link(walk);
}

int backend_resolve(const char *path, bool follow_links, char resolved[BACKEND_NAME_MAX])
{
    struct walk walk = {.done = resolved};
    if (path[0] == '\0')
        return -ENOENT;
    if ((size_t)snprintf(walk.rest, sizeof walk.rest, "%s", path) >= sizeof walk.rest)
        return -ENAMETOOLONG;
    if (path[0] != '/' && !getcwd(resolved, BACKEND_NAME_MAX))
        return errno == ERANGE ? -ENAMETOOLONG : -errno;
    if (path[0] == '/' || strcmp(resolved, "/") == 0)
        resolved[0] = '\0';

    for (walk.next = walk.rest; *walk.next;) {
        int error = step(&walk, follow_links);
        if (error)
            return error;
    }
    return resolved[0] ? 0 : step_down(&walk, "", 0);
}

/* ---- Renamed files ---- */

struct search {
    const char *former;
    const struct backend_id *id;
    char name[BACKEND_NAME_MAX];
};

static int is_it(const char *entry, void *context)
{
    struct search *search = context;
    struct backend_stat status;
    snprintf(search->name, sizeof search->name, "%s", search->former);
    backend_sibling(search->name, entry);
    return !backend_peek(search->name, &status) && !backend_id_differs(&status.id, search->id) &&
           !backend_stat(search->name, &status) && backend_id_matches(&status.id, search->id);
}

char *backend_find_renamed(const char *former, const struct backend_id *id)
{
    struct search search = {former, id, ""};
    char directory[BACKEND_NAME_MAX];
    snprintf(directory, sizeof directory, "%s", former);
    backend_sibling(directory, ".");
    return backend_id_matches(id, id) && backend_list(directory, is_it, &search) == 1
               ? strdup(search.name)
               : NULL;
}
