/* MPI_Init and MPI_Finalize, with the library's own start and end around them. */
#ifndef PMPI_INIT_H
#define PMPI_INIT_H

#include <mpi.h>
#include <stddef.h>

/* The names of all intercepted calls, and then NULL. */
extern const char *const pmpi_calls[];

/* The level that MPI's own MPI_Init would ask for. */
int pmpi_default_thread_level(void);

/* Lowers what a call that returned `code` has provided to what the program asked for. */
int pmpi_hide_thread_level(int code, int *provided);

/* `provided` may be NULL. */
int pmpi_init(int *argc, char ***argv, int required, int *provided);
int pmpi_finalize(void);

/* Notes an attribute that the program has set, if `code` is MPI_SUCCESS, and returns that. */
int pmpi_note_attribute(MPI_Comm comm, int key, int code);
void pmpi_forget_attribute(MPI_Comm comm, int key);

#endif
