/* How the leader directs the ranks that hold no part. */
#include "esr/protect/redundancy.h"

int esr_order(esr_solver *solver, int rank, enum esr_order_kind kind)
{
    struct esr_team *team = &solver->team;
    if (team->part != 0)
        return MPI_SUCCESS;
    if (solver->copies && solver->copies_ops->settle)
        ESR_TRY(solver->copies_ops->settle(solver));
    struct esr_order order = {kind, {solver->reached, 0}};
    for (int to = team->parts; to < team->size; to++)
        if ((rank < 0 || rank == to) && !team->watch.dead[to] && !esr_team_computes(team, to))
            esr_send(team, to, ESR_ORDER, &order, sizeof order);
    return esr_wait(team);
}

int esr_obey(esr_solver *solver)
{
    struct esr_team *team = &solver->team;
    bool is_spare = team->rank < esr_team_server(team, 0);
    for (;;) {
        struct esr_order order;
        esr_receive(team, team->compute.rank[0], ESR_ORDER, &order, sizeof order);
        ESR_TRY(is_spare ? esr_wait_idly(team) : esr_wait(team));
        if (order.kind == ESR_ORDER_KEEP)
            ESR_TRY(solver->copies_ops->keep(solver, order.mark));
        else if (order.kind == ESR_ORDER_DIE)
            esr_die(solver, order.mark.iteration);
        else
            return order.kind == ESR_ORDER_RECOVER ? ESR_LOST : MPI_SUCCESS;
    }
}
