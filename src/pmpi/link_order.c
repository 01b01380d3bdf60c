/*
 * Keeps the library from being bypassed by the order of a link line.
 *
 * The flags of other packages, such as HDF5's, name the MPI library. If they come before ours, the
 * loader binds every call to MPI itself, and the program would run unprotected without a word. The
 * order cannot be changed in a running process, so before main() such a program is started again
 * with the library preloaded.
 */
#include "core/error.h"
#include "core/preload.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define LIBRARY "libmpipmem"

static void *provider_of(const char *symbol)
{
    Dl_info found;
    void *address = dlsym(RTLD_DEFAULT, symbol);
    return address && dladdr(address, &found) ? found.dli_fbase : NULL;
}

/* Whether the program itself was linked with the library, which is then loaded before main(). */
static bool program_needs_library(void)
{
    const struct link_map *program = _r_debug.r_map;
    uintptr_t names = 0;
    for (const ElfW(Dyn) *entry = program->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_STRTAB)
            names = entry->d_un.d_ptr;
    if (names < program->l_addr) /* the loader relocates this entry on most machines, not all */
        names += program->l_addr;
    for (const ElfW(Dyn) *entry = program->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED && strstr((const char *)(names + entry->d_un.d_val), LIBRARY))
            return true;
    return false;
}

/* Not twice, not with privileges, and not if the loader was run by hand as the program. */
static bool can_restart(void)
{
    const char *preloaded = getenv("LD_PRELOAD");
    return !(preloaded && strstr(preloaded, LIBRARY)) && !getauxval(AT_SECURE) &&
           getauxval(AT_BASE) && program_needs_library();
}

__attribute__((constructor)) static void come_first(int argc, char **argv)
{
    (void)argc;
    static const char here = 0;
    Dl_info library;
    /* MPI comes first if it provides even the calls that we intercept. */
    void *mpi = provider_of("PMPI_Get_version");
    if (!mpi || provider_of("PMPI_Init") != mpi || !dladdr(&here, &library) ||
        library.dli_fbase == mpi)
        return;
    char program[PATH_MAX];
    if (can_restart() && realpath("/proc/self/exe", program) && !core_preload(library.dli_fname))
        execv(program, argv);
    core_warn("MPI was loaded before %s, so no file is cached and no window persists: put "
              "mpipmem's flags before other libraries, or use `mpipmem run`",
              library.dli_fname);
}
