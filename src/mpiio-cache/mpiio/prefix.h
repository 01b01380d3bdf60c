/*
 * What a file's name means to the MPI underneath, and whether the cache can reach the same file.
 *
 * MPIs disagree about "lustre:data": it is "data" to one that has that driver, and a file with a
 * colon in its name to one that has not. The cache follows the MPI, by looking at what exists.
 */
#ifndef CACHE_MPIIO_PREFIX_H
#define CACHE_MPIIO_PREFIX_H

#include "backend/vfs.h"

/* The disk layer's name for the file, as far as can be told now. False if it is too long. */
bool cache_name_resolve(const char *name, char resolved[BACKEND_NAME_MAX]);

/* Whether a resolved name is that of a regular file which the disk layer can reach. */
bool cache_name_is_file(const char *resolved);

enum cache_name_kind {
    CACHE_NAME_POSIX,  /* for the MPI underneath to open; the disk layer may reach it too */
    CACHE_NAME_DIRECT, /* served by the disk layer alone */
    CACHE_NAME_FOREIGN /* would be, in a build with that driver */
};

enum cache_name_kind cache_name_kind(const char *name);

/* For a direct name, what the MPI underneath would do to the file in MPI_File_open. */
int cache_name_create(const char *name, int amode);

#endif
