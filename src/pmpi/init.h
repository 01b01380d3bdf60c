/* MPI_Init and MPI_Finalize, with the library's own start and end around them. */
#ifndef PMPI_INIT_H
#define PMPI_INIT_H

#include <stddef.h>

/* `provided` may be NULL. */
int pmpi_init(int *argc, char ***argv, int required, int *provided);
int pmpi_finalize(void);

#endif
