#include "ft/finalize.h"

#include "ft/detector.h"

bool ft_finalize_alone(void)
{
    return ft_leave_by_watchdog() || ft_leave_by_ulfm();
}

bool ft_ranks_have_died(void)
{
    return ft_watchdog_saw_death() || ft_ulfm_saw_death();
}
