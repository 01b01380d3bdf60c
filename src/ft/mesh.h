/* The TCP links between watchdogs. Each is joined to those 1, 2, 4, ... ranks before and after it,
 * so news spreads in log2(ranks) steps and finds a way round the dead. */
#ifndef FT_MESH_H
#define FT_MESH_H

#include <mpi.h>

/* Collective. Makes this rank's links and hands them to its watchdog. */
int ft_mesh_join(MPI_Comm comm, int watchdog);

#endif
