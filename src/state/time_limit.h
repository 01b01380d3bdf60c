/* When the scheduler will end the job. */
#ifndef STATE_TIME_LIMIT_H
#define STATE_TIME_LIMIT_H

#include <stdint.h>

/* A core_now() time, or INT64_MAX if there is no limit. Only the first call takes any time. */
int64_t state_time_limit(void);

#endif
