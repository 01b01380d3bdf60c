#include "esr/esr.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

void *esr_alloc(size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        return NULL;
    void *memory = NULL;
    if (posix_memalign(&memory, ESR_PAGE, bytes ? bytes : 1) != 0)
        return NULL;
    return memset(memory, 0, bytes);
}

int esr_csr_create(struct esr_csr *csr, int32_t rows, int64_t entries)
{
    csr->rows = rows;
    csr->start = esr_alloc((size_t)rows + 1, sizeof *csr->start);
    csr->column = esr_alloc((size_t)entries, sizeof *csr->column);
    csr->value = esr_alloc((size_t)entries, sizeof *csr->value);
    return csr->start && csr->column && csr->value ? MPI_SUCCESS : core_fail_memory();
}

void esr_csr_free(struct esr_csr *csr)
{
    free(csr->start);
    free(csr->column);
    free(csr->value);
    *csr = (struct esr_csr){0};
}
