#ifndef TESTS_IPV_MODEL_H
#define TESTS_IPV_MODEL_H

struct run {
    int steps;
    double dt, started;
    double *u;
};

enum timer { TOTAL, STEP, TIMERS };

double setting(const char *name, double otherwise);
struct run *set_up(int n, int rank);
void advance(struct run *run, int n);
double now(void);
void timer_start(enum timer timer);
double timer_stop(enum timer timer);

#endif
