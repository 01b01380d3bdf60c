#include "esr/protect/control.h"

#include "esr/protect/redundancy.h"

int esr_command_send(struct esr_protection *protection, int rank, enum esr_command_kind kind)
{
    struct esr_comm *comm = protection->comm;
    if (comm->part != 0)
        return MPI_SUCCESS;
    if (protection->replicas && protection->redundancy->await)
        ESR_TRY(protection->redundancy->await(protection));
    struct esr_command command = {kind, {protection->reached, 0}};
    for (int to = comm->parts; to < comm->size; to++)
        if ((rank < 0 || rank == to) && !comm->detector.dead[to] && !esr_comm_computes(comm, to))
            esr_send(comm, to, ESR_COMMAND, &command, sizeof command);
    return esr_wait(comm);
}

int esr_serve(struct esr_protection *protection, struct esr_command *command)
{
    struct esr_comm *comm = protection->comm;
    bool is_spare = comm->rank < esr_comm_server(comm, 0);
    for (;;) {
        esr_receive(comm, comm->compute.rank[0], ESR_COMMAND, command, sizeof *command);
        ESR_TRY(is_spare ? esr_wait_idly(comm) : esr_wait(comm));
        if (command->kind != ESR_COMMAND_KEEP)
            return MPI_SUCCESS;
        ESR_TRY(protection->redundancy->keep(protection, command->record));
    }
}
