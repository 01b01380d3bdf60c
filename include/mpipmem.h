/*
 * mpipmem: persistent memory under MPI programs.
 *
 * MPI-IO needs no header: relinking is enough. This one declares persistent windows, application
 * state and the solver. Every function returns MPI_SUCCESS or an MPI error code, and has a manual
 * page, which is made from the block above it: `man mpipmem_state_open`.
 */
#ifndef MPIPMEM_H
#define MPIPMEM_H

#include <mpi.h>

#include <mpipmem/algorithms.h>
#include <mpipmem/pcg.h>
#include <mpipmem/state.h>
#include <mpipmem/win.h>

#endif
