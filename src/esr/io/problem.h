/* Where mpipmem-pcg's matrices come from. Each rank can make its own block of rows with no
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

/* The part whose share has a row. */
int esr_block_owner(int64_t n, int parts, int64_t row);

int esr_block_allocate(struct esr_block *block, size_t entries);
void esr_block_free(struct esr_block *block);

/* The functions below return MPI_ERR_ARG for input that they refuse. Free the block either way. */

/* The 7-point matrix on side^3 cells. */
int esr_poisson(int64_t side, int part, int parts, struct esr_block *block);

/* `comm` is MPI_COMM_NULL, or the communicator of all parts. Then the call is collective, and each
 * rank parses only a share of a plain file. Errors name the file and the line. */

/* A symmetric matrix from a Matrix Market file. With `single`, its triangles may differ as by
 * rounding to single precision. It is their mean either way. */
int esr_mtx_matrix(const char *path, MPI_Comm comm, bool single, int part, int parts,
                   struct esr_block *block);

/* Adds the block's rows of a Matrix Market vector to `vector`. */
int esr_mtx_vector(const char *path, MPI_Comm comm, const struct esr_block *block, double *vector);

#endif
