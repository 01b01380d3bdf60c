/* The check that a program into which the library was preloaded uses the library's MPI. */
#ifndef PMPI_ONE_MPI_H
#define PMPI_ONE_MPI_H

/* Every MPI defines this, and the library does not. */
#define PMPI_TELLTALE "PMPI_Get_version"

/*
 * Call it before MPI_Init. With two MPIs in one process, handles mean different things to the two
 * sides and no error could be returned, so this says what is wrong and exits, as a failed MPI_Init
 * does.
 */
void pmpi_require_one_mpi(void);

#endif
