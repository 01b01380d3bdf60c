/* Deaths as Open MPI reports them under `mpiexec --with-ft ulfm`. MPICH has the same functions,
 * but they crash or hang there. */
#include "ft/detector.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#ifdef OMPI_HAVE_MPIX_COMM_ACK_FAILED

#include "core/base/util.h"

#include <string.h>

/* An agreement is a bitwise AND. It carries a count and its complement, which shows whether all
 * gave the same count, and one bit for `done`. */
enum { COUNT_BITS = 15, COUNT_MASK = (1 << COUNT_BITS) - 1, DONE = 1 << (2 * COUNT_BITS) };

static bool saw_death;

/* Lists the first `most` ranks that have failed, in the order that MPI learnt of them. */
static void list_failed(struct ft_detector *detector, int most)
{
    MPI_Group failed;
    int count = 0;
    PMPIX_Comm_get_failed(detector->comm, &failed);
    PMPI_Group_size(failed, &count);
    count = CORE_MIN(count, most);
    if (count != detector->deaths) {
        MPI_Group all;
        PMPI_Comm_group(detector->comm, &all);
        memset(detector->dead, 0, (size_t)detector->size * sizeof *detector->dead);
        for (int i = 0, rank = 0; i < count; i++) {
            PMPI_Group_translate_ranks(failed, 1, &i, all, &rank);
            detector->dead[rank] = true;
        }
        PMPI_Group_free(&all);
        detector->deaths = count;
    }
    if (failed != MPI_GROUP_EMPTY)
        PMPI_Group_free(&failed);
}

static int poll_failed(struct ft_detector *detector)
{
    list_failed(detector, detector->size);
    return detector->deaths;
}

static bool agree(struct ft_detector *detector, bool *done)
{
    for (int before = detector->deaths;;) {
        int count = 0;
        PMPIX_Comm_ack_failed(detector->comm, detector->size, &count);
        int flag = (count & COUNT_MASK) | (~count & COUNT_MASK) << COUNT_BITS;
        flag |= *done && count == before ? DONE : 0;
        int class = MPI_SUCCESS;
        PMPI_Error_class(PMPIX_Comm_agree(detector->comm, &flag), &class);
        if (class != MPI_SUCCESS && class != MPIX_ERR_PROC_FAILED)
            return false;
        if (class == MPI_SUCCESS && ((flag | flag >> COUNT_BITS) & COUNT_MASK) == COUNT_MASK) {
            *done = (flag & DONE) != 0;
            list_failed(detector, count);
            saw_death |= count > 0;
            return true;
        }
    }
}

void ft_detect_by_ulfm(struct ft_detector *detector)
{
    static const struct ft_detector_ops ops = {poll_failed, agree};
    const bool *enabled = NULL; /* Open MPI points at a bool or an int, depending on its version */
    int found = 0;
    PMPI_Comm_get_attr(MPI_COMM_WORLD, MPIX_FT, &enabled, &found);
    if (found && *enabled)
        detector->ops = &ops;
}

bool ft_ulfm_saw_death(void)
{
    return saw_death;
}

bool ft_leave_by_ulfm(void)
{
    if (!saw_death)
        return false;
    int flag = 0;
    PMPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    PMPIX_Comm_agree(MPI_COMM_WORLD, &flag); /* no rank ends while another is still at work */
    return true;
}

#else

bool ft_ulfm_saw_death(void)
{
    return false;
}

bool ft_leave_by_ulfm(void)
{
    return false;
}

void ft_detect_by_ulfm(struct ft_detector *detector)
{
    (void)detector;
}

#endif
