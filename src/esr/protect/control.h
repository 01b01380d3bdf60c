/* How the leader directs the ranks that hold no part. */
#ifndef ESR_PROTECT_CONTROL_H
#define ESR_PROTECT_CONTROL_H

#include "esr/protect/protection.h"

/* Spares and PRD ranks do not iterate. They take commands from the leader, who holds part 0. */
enum esr_command_kind {
    ESR_COMMAND_KEEP,    /* to PRD ranks: p(iteration) is on its way */
    ESR_COMMAND_DIE,     /* for the option `kill` */
    ESR_COMMAND_RECOVER, /* after a simulated failure */
    ESR_COMMAND_JOIN     /* the next step is one of all ranks */
};

struct esr_command {
    int64_t kind;
    struct esr_record record;
};

/* On the compute ranks: has the leader tell `rank`, or with -1 all that hold no part. */
int esr_command_send(struct esr_protection *protection, int rank, enum esr_command_kind kind);

/* Carries out ESR_COMMAND_KEEP until another command comes, and gives that one. */
int esr_serve(struct esr_protection *protection, struct esr_command *command);

#endif
