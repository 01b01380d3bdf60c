/* Where mpipmem-pcg's matrices come from. Each rank makes its own block of rows, with no
 * communication, so that a spare can make the same block later. */
#ifndef ESR_IO_PROBLEM_H
#define ESR_IO_PROBLEM_H

#include "esr/base/esr.h"

/* Rows `first` to `first + count - 1` of a matrix of order n, in the form of esr_rows. */
struct esr_block {
    int64_t n, first, count;
    int64_t *start, *column;
    double *value;
};

/* Gives the block its even share of n rows. */
void esr_block_place(struct esr_block *block, int64_t n, int part, int parts);
int esr_block_allocate(struct esr_block *block, size_t entries);
void esr_block_free(struct esr_block *block);

/* The functions below return MPI_ERR_ARG for input that they refuse. Free the block either way. */

/* The 7-point matrix on side^3 cells. */
int esr_poisson(int64_t side, int part, int parts, struct esr_block *block);

/* A symmetric matrix from a Matrix Market file. Errors name the file and the line. */
int esr_mtx_matrix(const char *path, int part, int parts, struct esr_block *block);

/* Adds the block's rows of a Matrix Market vector to `vector`. */
int esr_mtx_vector(const char *path, const struct esr_block *block, double *vector);

#endif
