#include "pmpi/one_mpi.h"

#include "core/base/error.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_WRONG_INPUT = 2 };

/* The file of the MPI that a loaded object is, or depends on; NULL if there is none. */
static const char *mpi_of(const char *object)
{
    void *handle = dlopen(object, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle)
        return NULL;
    Dl_info found;
    void *symbol = dlsym(handle, PMPI_TELLTALE);
    dlclose(handle);
    return symbol && dladdr(symbol, &found) ? found.dli_fname : NULL;
}

struct search {
    int skip;
    const char *name;
};

static int pick_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    search->name = object->dlpi_name;
    return search->skip-- == 0;
}

/* One at a time, because dlopen must not be called from within dl_iterate_phdr. */
static const char *loaded_object(int number)
{
    struct search search = {number, NULL};
    return dl_iterate_phdr(pick_object, &search) ? search.name : NULL;
}

void pmpi_require_one_mpi(void)
{
    static const char here = 0;
    const char *preloaded = getenv("LD_PRELOAD"), *ours, *object;
    Dl_info library;
    if (!preloaded || !strstr(preloaded, "libmpipmem") || !dladdr(&here, &library) ||
        !(ours = mpi_of(library.dli_fname)))
        return;
    /* An interpreter loads its MPI late and privately, so ask every object and not only main. */
    for (int i = 0; (object = loaded_object(i)); i++) {
        const char *theirs = *object ? mpi_of(object) : NULL;
        if (theirs && strcmp(theirs, ours) != 0) {
            core_warn("this program uses the MPI in %s, but %s was built for another MPI, in %s: "
                      "configure mpipmem with the program's MPICC",
                      theirs, library.dli_fname, ours);
            _exit(EXIT_WRONG_INPUT);
        }
    }
}
