/* The research library's errors, root path and files. */
#include "osc-pmem/compat.h"

#include "core/base/error.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- Errors ---- */

static int codes[OSC_COMPAT_ERRORS];

static void add_codes(void)
{
    static const char *const texts[OSC_COMPAT_ERRORS] = {
        [OSC_COMPAT_GENERAL] = "a persistent window could not be used",
        [OSC_COMPAT_ROOT_PATH] = "the root path cannot be used",
        [OSC_COMPAT_NAME] = "the window's name is missing, wrong or unknown",
        [OSC_COMPAT_VERSION] = "the window has no such checkpoint",
        [OSC_COMPAT_MODE] = "pmem_mode is neither expand nor checkpoint",
        [OSC_COMPAT_WINDOWS] = "not a list of windows",
        [OSC_COMPAT_VERSIONS] = "not a list of versions",
        [OSC_COMPAT_ARGUMENT] = "an argument is out of range",
        [OSC_COMPAT_MEMORY] = "out of memory",
    };
    PMPI_Add_error_class(&codes[OSC_COMPAT_GENERAL]);
    for (int i = 0; i < OSC_COMPAT_ERRORS; i++) {
        if (i != OSC_COMPAT_GENERAL)
            PMPI_Add_error_code(codes[OSC_COMPAT_GENERAL], &codes[i]);
        PMPI_Add_error_string(codes[i], texts[i]);
    }
}

int mpipmem_compat_error(int which)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, add_codes);
    return which >= 0 && which < OSC_COMPAT_ERRORS ? codes[which] : MPI_ERR_ARG;
}

/* Its programs compare codes with ==, so a code cannot carry the message. That is printed. */
int osc_compat_raise(MPI_Comm comm, int error)
{
    if (!error)
        return MPI_SUCCESS;
    core_warn_once("%s", core_message());
    int code = error < 0                 ? mpipmem_compat_error(-1 - error)
               : error == MPI_ERR_NO_MEM ? mpipmem_compat_error(OSC_COMPAT_MEMORY)
                                         : error;
    PMPI_Comm_call_errhandler(comm, code);
    return code;
}

/* ---- The root path ---- */

static char root[MPI_MAX_INFO_VAL]; /* as a pmem_path */

/* A store is its owner's alone, so a directory that users share gets one for each of them. */
static bool spell_root(const char *path, char spelt[static MPI_MAX_INFO_VAL])
{
    char real[PATH_MAX], *to = spelt;
    struct stat status;
    if (strlen(path) >= MPI_PMEM_MAX_ROOT_PATH || !realpath(path, real) || stat(real, &status) ||
        !S_ISDIR(status.st_mode))
        return false;
    for (const char *from = real; *from && to < spelt + MPI_MAX_INFO_VAL - 2; *to++ = *from++)
        if (*from == '%')
            *to++ = '%';
    *to = '\0';
    if (status.st_uid != geteuid())
        snprintf(to, spelt + MPI_MAX_INFO_VAL - to, "/mpipmem-%u", geteuid());
    return strlen(spelt) < MPI_MAX_INFO_VAL - 2;
}

int mpipmem_compat_set_root_path(const char *path)
{
    char spelt[MPI_MAX_INFO_VAL];
    if (!spell_root(path, spelt))
        return osc_compat_raise(MPI_COMM_WORLD,
                                core_fail(OSC_COMPAT(ROOT_PATH),
                                          "the root path must name a directory in under %d bytes, "
                                          "and \"%s\" does not",
                                          MPI_PMEM_MAX_ROOT_PATH, path));
    memcpy(root, spelt, strlen(spelt) + 1);
    return MPI_SUCCESS;
}

MPI_Info osc_compat_info(void)
{
    MPI_Info info;
    PMPI_Info_create(&info);
    PMPI_Info_set(info, "pmem_namespace", "compat");
    PMPI_Info_set(info, "pmem_keep", "all");
    if (*root)
        PMPI_Info_set(info, "pmem_path", root);
    return info;
}

int osc_compat_hints(const char *name, struct core_hints *hints)
{
    MPI_Info info = osc_compat_info();
    int error = core_hints_read(CORE_WINDOW, name, info, false, hints);
    PMPI_Info_free(&info);
    return error;
}

/* ---- Files ---- */

/* Both of its modes go through the cache, which always logs writes and recovers by itself. */
int mpipmem_compat_file_open(MPI_Comm comm, const char *filename, int amode, MPI_Info info,
                             MPI_File *fh)
{
    char mode[MPI_MAX_INFO_VAL + 1];
    if (!core_info_get(info, MPI_PMEM_INFO_KEY_MODE, mode))
        return MPI_File_open(comm, filename, amode, info, fh);
    MPI_Info ours;
    PMPI_Info_dup(info, &ours);
    PMPI_Info_delete(ours, MPI_PMEM_INFO_KEY_MODE);
    int code = MPI_File_open(comm, filename, amode, ours, fh);
    PMPI_Info_free(&ours);
    return code;
}
