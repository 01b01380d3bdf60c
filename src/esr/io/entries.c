#include "esr/io/entries.h"

#include "core/rpc/collective.h"
#include "esr/io/problem.h"

#include <limits.h>
#include <stdlib.h>

int esr_entries_add(struct esr_entries *entries, struct esr_entry entry)
{
    struct esr_entry *grown = core_grow(entries->at, entries->count, sizeof *grown);
    if (!grown)
        return core_fail_memory();
    entries->at = grown;
    entries->at[entries->count++] = entry;
    return MPI_SUCCESS;
}

/* For MPI_Alltoallv: by rank, how many entries and where they begin. */
struct layout {
    int *count, *first;
    size_t total;
};

static int lay_out(struct layout *layout, int ranks)
{
    for (int rank = 0; rank < ranks; rank++) {
        layout->first[rank] = (int)layout->total;
        layout->total += (size_t)layout->count[rank];
    }
    return layout->total <= INT_MAX ? MPI_SUCCESS
                                    : core_fail(MPI_ERR_COUNT, "too many entries for one exchange");
}

static int sort_by_owner(struct esr_entries *entries, int64_t n, int ranks, struct layout *out)
{
    if (entries->count > INT_MAX)
        return core_fail(MPI_ERR_COUNT, "too many entries for one exchange");
    for (size_t e = 0; e < entries->count; e++)
        out->count[esr_block_owner(n, ranks, entries->at[e].row)]++;
    ESR_TRY(lay_out(out, ranks));
    struct esr_entry *sorted = esr_alloc(entries->count, sizeof *sorted);
    if (!sorted)
        return core_fail_memory();
    for (size_t e = 0; e < entries->count; e++)
        sorted[out->first[esr_block_owner(n, ranks, entries->at[e].row)]++] = entries->at[e];
    for (int rank = 0; rank < ranks; rank++)
        out->first[rank] -= out->count[rank];
    free(entries->at);
    entries->at = sorted;
    return MPI_SUCCESS;
}

static int exchange(struct esr_entries *entries, const struct layout *out, struct layout *in,
                    int ranks, MPI_Comm comm)
{
    ESR_TRY(core_from_mpi(PMPI_Alltoall(out->count, 1, MPI_INT, in->count, 1, MPI_INT, comm)));
    int error = lay_out(in, ranks);
    struct esr_entry *arrived = error ? NULL : esr_alloc(in->total, sizeof *arrived);
    error = core_agree(comm, error || arrived ? error : core_fail_memory());
    if (error == MPI_SUCCESS) {
        MPI_Datatype type;
        PMPI_Type_contiguous(sizeof *arrived, MPI_BYTE, &type);
        PMPI_Type_commit(&type);
        error = core_from_mpi(PMPI_Alltoallv(entries->at, out->count, out->first, type, arrived,
                                             in->count, in->first, type, comm));
        PMPI_Type_free(&type);
    }
    free(entries->at);
    *entries = (struct esr_entries){arrived, error ? 0 : in->total};
    return error;
}

int esr_entries_deliver(struct esr_entries *entries, int64_t n, MPI_Comm comm)
{
    int ranks = 0;
    PMPI_Comm_size(comm, &ranks);
    int *table = calloc(4 * (size_t)ranks, sizeof *table);
    if (!table)
        return core_agree(comm, core_fail_memory());
    struct layout out = {table, table + ranks, 0};
    struct layout in = {out.first + ranks, out.first + 2 * (size_t)ranks, 0};
    int error = core_agree(comm, sort_by_owner(entries, n, ranks, &out));
    if (error == MPI_SUCCESS)
        error = exchange(entries, &out, &in, ranks, comm);
    free(table);
    return error;
}
