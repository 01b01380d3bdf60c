/* The job's report (docs/report.md): all ranks' tallies, put together in MPI_Finalize. */
#ifndef REPORT_REPORT_H
#define REPORT_REPORT_H

/* The export list hides no name that starts with r: see HIDDEN in scripts/wrap.py. */
#pragma GCC visibility push(hidden)

/* Collective, in MPI_Init, before anything else is given to core_job_at_finish. */
void report_start(void);

/* As MPI_Finalize begins to wait for what is still on its way to the file system. */
void report_finalizing(void);

/* At its end. Says so if the report could not be made. */
void report_end(void);

#pragma GCC visibility pop

#endif
