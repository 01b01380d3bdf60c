/* One copy of a rank's version to the file system: what it takes along from the commit. */
#ifndef SNAPSHOT_SET_JOB_H
#define SNAPSHOT_SET_JOB_H

#include "snapshot/set/segment.h"

struct snapshot_job {
    struct snapshot_id id;
    int64_t changes; /* the commits that came before it */
    struct store_contents contents;
    char **stable; /* fixed objects as they were when it began; may be NULL */
};

/* Gives a job without contents its own list of these. */
int snapshot_job_take(struct snapshot_job *job, const struct store_contents *contents);

/* The program goes on changing fixed objects in place, and only a copy of one moment is of any use.
 */
int snapshot_job_hold_fixed_still(struct snapshot_job *job);

void snapshot_job_free(struct snapshot_job *job);

#endif
