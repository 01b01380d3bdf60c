#ifndef SNAPSHOT_SET_REQUEST_H
#define SNAPSHOT_SET_REQUEST_H

#include <stdint.h>

/* The head of every request to CORE_SERVICE_SNAPSHOT starts with this. */
struct snapshot_request {
    int64_t set; /* its `opened` stamp */
    enum { SNAPSHOT_READ, SNAPSHOT_ASK_ROUND, SNAPSHOT_ASK_IDLE, SNAPSHOT_START_ROUND } operation;
};

#endif
