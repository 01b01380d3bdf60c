/* mpipmem run: starts a program with the library preloaded. */
#include "core/base/error.h"
#include "core/base/preload.h"
#include "tools/tool.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIBRARY "libmpipmem.so.1"

/* Looks beside the tool first, so that a build tree or a moved installation uses its own. */
static int find_library(char path[PATH_MAX])
{
    static const char *const relative[] = {"", "/.libs", "/../lib", "/../lib64"};
    char self[PATH_MAX] = "", candidate[PATH_MAX + 64];
    const char *home = realpath("/proc/self/exe", self) ? dirname(self) : MPIPMEM_LIBDIR;
    for (size_t i = 0; i < CORE_COUNT(relative); i++) {
        snprintf(candidate, sizeof candidate, "%s%s/" LIBRARY, home, relative[i]);
        if (realpath(candidate, path))
            return 0;
    }
    if (realpath(MPIPMEM_LIBDIR "/" LIBRARY, path))
        return 0;
    return core_fail_errno(errno, "cannot preload " MPIPMEM_LIBDIR "/" LIBRARY);
}

/* Opens the file that execvp would run, or gives -1. */
static int open_program(const char *name)
{
    if (strchr(name, '/'))
        return open(name, O_RDONLY | O_CLOEXEC);
    for (const char *list = getenv("PATH"); list && *list;) {
        char path[PATH_MAX];
        int length = (int)strcspn(list, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, list, length ? "/" : "", name);
        if (access(path, X_OK) == 0)
            return open(path, O_RDONLY | O_CLOEXEC);
        list += length + (list[length] == ':');
    }
    return -1;
}

/* Whether the file is a program without a dynamic loader, which would ignore the preload. */
static bool is_static(int fd)
{
    ElfW(Ehdr) header;
    if (pread(fd, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    for (size_t i = 0; i < header.e_phnum; i++) {
        ElfW(Phdr) segment;
        off_t at = (off_t)(header.e_phoff + i * header.e_phentsize);
        if (pread(fd, &segment, sizeof segment, at) != sizeof segment ||
            segment.p_type == PT_INTERP)
            return false;
    }
    return true;
}

static int check_program(const char *name)
{
    int fd = open_program(name);
    if (fd < 0) /* execvp will say why */
        return 0;
    bool refused = is_static(fd);
    close(fd);
    return refused ? core_fail(MPI_ERR_ARG, "%s is linked statically: relink it with mpipmem", name)
                   : 0;
}

/* That the program uses another MPI shows only once it has loaded that: see pmpi/one_mpi.c. */
int tool_run(char **argv, bool survive)
{
    char library[PATH_MAX];
    if (find_library(library) || core_preload(library)) {
        core_warn("%s", core_message());
        return TOOL_FAILED;
    }
    if (!check_program(argv[0])) {
        if (survive)
            return tool_survive(argv);
        execvp(argv[0], argv);
        core_describe_errno(errno, "cannot run %s", argv[0]);
    }
    core_warn("%s", core_message());
    return TOOL_USAGE;
}
