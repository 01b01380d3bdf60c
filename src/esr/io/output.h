/* The file of the solution. */
#ifndef ESR_IO_OUTPUT_H
#define ESR_IO_OUTPUT_H

#include "esr/linalg/system.h"

/* On the leader: refuses an output that it will not be able to write. */
int esr_check_output(const char *path);

/* On the compute ranks: writes x. What goes wrong with the file is deferred. */
int esr_write_output(struct esr_comm *comm, const struct esr_system *system, const double *x,
                     const char *path);

#endif
