/* What the report says, once a rank has all tallies, and its two forms. */
#ifndef REPORT_SUMMARY_H
#define REPORT_SUMMARY_H

#include "report/tally.h"

#include <stdio.h>

/* The export list hides no name that starts with r: see HIDDEN in scripts/wrap.py. */
#pragma GCC visibility push(hidden)

struct report_list {
    const struct report_tally **items;
    size_t count;
};

enum { REPORT_ADVICE_MAX = 8, REPORT_ADVICE_SIZE = 1024 };

struct report_summary {
    int64_t date; /* of MPI_Init */
    const struct report_tally *job;
    struct report_list of[REPORT_JOB]; /* by kind, and within that by name */
    size_t cached_files;

    /* What the figures call for, each with the hint that it concerns. */
    struct report_advice {
        const char *hint;
        char text[REPORT_ADVICE_SIZE];
    } advice[REPORT_ADVICE_MAX];
    size_t advice_count;
};

/* Free it whether or not this succeeds. */
int report_summarize(int64_t date, struct report_summary *summary);
void report_summary_free(struct report_summary *summary);

/* advice.c */
void report_advise(struct report_summary *summary);

/* text.c and json.c */
void report_print_text(const struct report_summary *summary, FILE *out);
void report_print_json(const struct report_summary *summary, FILE *out);

/* ---- Words ---- */

/* "file", "window" and so on. */
const char *report_kind_name(enum report_kind kind);

/* Leaves out the job's directory. */
const char *report_short_name(const struct report_tally *tally);

/* "12.5 MiB" and "0.042 s", as values that last to the end of the expression. */
struct report_word {
    char text[32];
};
struct report_word report_size(int64_t bytes);
struct report_word report_time(int64_t time);

#pragma GCC visibility pop

#endif
