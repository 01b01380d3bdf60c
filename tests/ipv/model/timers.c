#include "model.h"

#include <stddef.h>
#include <sys/time.h>

static struct {
    double started, elapsed;
    long calls;
} timers[TIMERS];

static void read_clock(double *seconds)
{
    struct timeval time;
    gettimeofday(&time, NULL);
    *seconds = (double)time.tv_sec + 1e-6 * (double)time.tv_usec;
}

double now(void)
{
    double seconds;
    read_clock(&seconds);
    return seconds;
}

void timer_start(enum timer timer)
{
    timers[timer].started = now();
}

double timer_stop(enum timer timer)
{
    timers[timer].calls++;
    return timers[timer].elapsed += now() - timers[timer].started;
}
