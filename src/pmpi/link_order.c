/*
 * Puts the library directly above MPI, whatever the order of a link line or of LD_PRELOAD.
 *
 * The flags of other packages, such as HDF5's, name the MPI library. If they come before ours, the
 * loader binds every call to MPI itself, and the program would run unprotected without a word. And
 * a profiler that comes after us never sees the calls that we serve. The order cannot be changed in
 * a running process, so before main() such a program is started again, with its profilers and then
 * the library preloaded.
 */
#include "core/base/error.h"
#include "core/base/preload.h"
#include "pmpi/init.h"
#include "pmpi/one_mpi.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define LIBRARY "libmpipmem"

/* Set only across the restart, to the user's own LD_PRELOAD. */
#define RESTARTED "MPIPMEM_RESTARTED"

enum { PROFILERS_MAX = 8 };

struct order {
    const struct link_map *library, *mpi;
    bool mpi_is_first;
    const struct link_map *profilers[PROFILERS_MAX]; /* those that we hide, or are about to */
    size_t profiler_count;
};

static const struct link_map *object_at(const void *address)
{
    Dl_info symbol;
    void *object;
    return address && dladdr1(address, &symbol, &object, RTLD_DL_LINKMAP) ? object : NULL;
}

static bool precedes(const struct link_map *first, const struct link_map *second)
{
    while (first && first != second)
        first = first->l_next;
    return first;
}

static bool is_profiler(const struct order *order, const struct link_map *object)
{
    for (size_t i = 0; i < order->profiler_count; i++) {
        if (order->profilers[i] == object)
            return true;
    }
    return false;
}

static bool is_an_mpi(const struct link_map *object)
{
    void *handle = dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD);
    bool defines = handle && object_at(dlsym(handle, PMPI_TELLTALE)) == object;
    if (handle)
        dlclose(handle);
    return defines;
}

/* A profiler is any library but an MPI that defines a call which we intercept. */
static void find_profilers(struct order *order)
{
    void *mpi = dlopen(order->mpi->l_name, RTLD_LAZY | RTLD_NOLOAD);
    if (!mpi)
        return;
    for (const char *const *call = pmpi_calls; *call; call++) {
        void *next = dlsym(order->mpi_is_first ? RTLD_DEFAULT : RTLD_NEXT, *call);
        const struct link_map *object = next == dlsym(mpi, *call) ? NULL : object_at(next);
        if (object && *object->l_name && object != order->library && !is_profiler(order, object) &&
            order->profiler_count < PROFILERS_MAX && !is_an_mpi(object))
            order->profilers[order->profiler_count++] = object;
    }
    dlclose(mpi);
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

/* Only before main(), not with privileges, and not if the loader was run by hand as the program. */
static bool can_restart(const char *preloaded)
{
    return (strstr(preloaded, LIBRARY) || program_needs_library()) && !getauxval(AT_SECURE) &&
           getauxval(AT_BASE);
}

/* `preloaded` is used up. */
static int preload_in_order(const struct order *order, char *preloaded)
{
    int error = unsetenv("LD_PRELOAD");
    for (const char *entry; !error && (entry = strsep(&preloaded, ": "));) {
        if (*entry && !strstr(entry, LIBRARY))
            error = core_preload(entry);
    }
    for (const struct link_map *object = _r_debug.r_map; object && !error;
         object = object->l_next) {
        if (is_profiler(order, object))
            error = core_preload(object->l_name);
    }
    return error ? error : core_preload(order->library->l_name);
}

/* Keeps the restart from the program and its children. Returns whether there has been one. */
static bool restore_environment(void)
{
    const char *preloaded = getenv(RESTARTED);
    if (!preloaded)
        return false;
    if (*preloaded)
        setenv("LD_PRELOAD", preloaded, 1);
    else
        unsetenv("LD_PRELOAD");
    unsetenv(RESTARTED);
    return true;
}

/* Returns only if it cannot. */
static void restart(const struct order *order, char **argv)
{
    const char *setting = getenv("LD_PRELOAD");
    char program[PATH_MAX], *preloaded = strdup(setting ? setting : "");
    if (preloaded && can_restart(preloaded) && realpath("/proc/self/exe", program) &&
        setenv(RESTARTED, preloaded, 1) == 0 && preload_in_order(order, preloaded) == 0)
        execv(program, argv);
    restore_environment();
    free(preloaded);
}

__attribute__((constructor)) static void take_place(int argc, char **argv)
{
    (void)argc;
    static const char here = 0;
    bool restarted = restore_environment();
    struct order order = {.library = object_at(&here),
                          .mpi = object_at(dlsym(RTLD_DEFAULT, PMPI_TELLTALE))};
    if (!order.library || !order.mpi || order.library == order.mpi || !*order.library->l_name)
        return;
    order.mpi_is_first = precedes(order.mpi, order.library) &&
                         object_at(dlsym(RTLD_DEFAULT, "PMPI_Init")) != order.library;
    find_profilers(&order);
    if (!restarted && (order.mpi_is_first || order.profiler_count))
        restart(&order, argv);
    if (order.mpi_is_first)
        core_warn("MPI was loaded before %s, so no file is cached and no window persists: put "
                  "mpipmem's flags before other libraries, or use `mpipmem run`",
                  order.library->l_name);
    else if (order.profiler_count)
        core_warn("%s was loaded after %s, and will miss the calls on cached files: preload it",
                  order.profilers[0]->l_name, order.library->l_name);
}
