#include "esr/base/esr.h"

#include "store/media/map.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

void *esr_alloc(size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX - HUGE_PAGE)
        return NULL;
    size_t page = bytes >= HUGE_PAGE / 2 ? HUGE_PAGE : STORE_PAGE;
    size_t room = (size_t)core_round_up((int64_t)CORE_MAX(bytes, 1), (int64_t)page);
    void *memory = aligned_alloc(page, room);
    if (!memory)
        return NULL;
    if (page == HUGE_PAGE)
        (void)madvise(memory, room, MADV_HUGEPAGE);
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
