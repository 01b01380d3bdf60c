/* The library's start and end within a job. */
#ifndef CORE_INIT_H
#define CORE_INIT_H

/* MPI_Init_thread, then the job's census and the manager. `provided` may be NULL. */
int core_job_start(int *argc, char ***argv, int required, int *provided);

/* MPI_Finalize. */
int core_job_finish(void);

/* The library's share of that, for a job that must end without it. */
void core_job_leave(void);

/*
 * Has `finish` run within MPI_Finalize: after the program's own MPI_COMM_SELF callbacks, in which
 * HDF5 closes files, and while MPI and calls between ranks still work. The last one given runs
 * first, and one that is given twice runs once.
 */
void core_job_at_finish(void (*finish)(void));

#endif
