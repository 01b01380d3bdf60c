/* Deaths as Open MPI reports them under `mpiexec --with-ft ulfm`. MPICH has the same functions,
 * but they crash or hang there. */
#include "ft/detector.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#ifdef OMPI_HAVE_MPIX_COMM_ACK_FAILED

#include <string.h>

/* An agreement is a bitwise AND. It carries a count and its complement, which shows whether all
 * gave the same count, and one bit for `done`. */
enum { COUNT_BITS = 15, COUNT_MASK = (1 << COUNT_BITS) - 1, DONE = 1 << (2 * COUNT_BITS) };

/* Marks the first `most` ranks that have failed, in the order that MPI learnt of them. */
static void mark(struct esr_watch *watch, int most)
{
    MPI_Group failed;
    int count = 0;
    PMPIX_Comm_get_failed(watch->comm, &failed);
    PMPI_Group_size(failed, &count);
    count = CORE_MIN(count, most);
    if (count != watch->deaths) {
        MPI_Group all;
        PMPI_Comm_group(watch->comm, &all);
        memset(watch->dead, 0, (size_t)watch->size * sizeof *watch->dead);
        for (int i = 0, rank = 0; i < count; i++) {
            PMPI_Group_translate_ranks(failed, 1, &i, all, &rank);
            watch->dead[rank] = true;
        }
        PMPI_Group_free(&all);
        watch->deaths = count;
    }
    if (failed != MPI_GROUP_EMPTY)
        PMPI_Group_free(&failed);
}

static int poll_failed(struct esr_watch *watch)
{
    mark(watch, watch->size);
    return watch->deaths;
}

static int agree(struct esr_watch *watch, bool *done)
{
    for (int before = watch->deaths;;) {
        int count = 0;
        PMPIX_Comm_ack_failed(watch->comm, watch->size, &count);
        int flag = (count & COUNT_MASK) | (~count & COUNT_MASK) << COUNT_BITS;
        flag |= *done && count == before ? DONE : 0;
        int class = MPI_SUCCESS;
        PMPI_Error_class(PMPIX_Comm_agree(watch->comm, &flag), &class);
        if (class != MPI_SUCCESS && class != MPIX_ERR_PROC_FAILED)
            return ESR_BROKEN;
        if (class == MPI_SUCCESS && ((flag | flag >> COUNT_BITS) & COUNT_MASK) == COUNT_MASK) {
            *done = (flag & DONE) != 0;
            mark(watch, count);
            return MPI_SUCCESS;
        }
    }
}

void esr_watch_by_ulfm(struct esr_watch *watch)
{
    static const struct esr_watch_ops ops = {poll_failed, agree};
    const bool *enabled = NULL; /* Open MPI points at a bool or an int, depending on its version */
    int found = 0;
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &enabled, &found);
    if (found && *enabled)
        watch->ops = &ops;
}

void esr_leave_by_ulfm(void)
{
    int flag = 0;
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    PMPIX_Comm_agree(MPI_COMM_WORLD, &flag); /* no rank ends while another is still in its solve */
}

#else

void esr_leave_by_ulfm(void)
{
}

void esr_watch_by_ulfm(struct esr_watch *watch)
{
    (void)watch;
}

#endif
