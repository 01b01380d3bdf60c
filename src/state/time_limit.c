#include "state/time_limit.h"

#include "core/base/error.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define DAY 86400
#define LONGEST ((int64_t)3650 * DAY)

static int64_t limit = INT64_MAX;

static bool is_number(const char *text)
{
    return text && *text && !text[strspn(text, DIGITS)];
}

/* The seconds in "[[days-]hours:]minutes:seconds", or -1 for a word such as UNLIMITED. */
static int64_t parse_time_left(char *text)
{
    int64_t days = 0, seconds = 0;
    if (strchr(text, '-'))
        days = strtol(strsep(&text, "-"), NULL, 10);
    for (int fields = 0; text; fields++) {
        const char *field = strsep(&text, ":");
        if (!is_number(field) || strlen(field) > 6 || fields == 3)
            return -1;
        seconds = seconds * 60 + strtol(field, NULL, 10);
    }
    return CORE_MIN(days, LONGEST / DAY) * DAY + seconds;
}

/* Slurm has put the end in the environment only since 23.02. */
static int64_t ask_squeue(const char *job)
{
    char command[96], line[64] = "";
    snprintf(command, sizeof command, "squeue -h -o %%L -j %.20s 2>/dev/null", job);
    FILE *output = popen(command, "re"); /* NOLINT(cert-env33-c): `job` is all digits */
    bool answered = output && fgets(line, sizeof line, output);
    if (output)
        pclose(output);
    if (!answered)
        core_warn("mpipmem_state_advise knows no time limit, as squeue gives none for job %s: set "
                  "SLURM_JOB_END_TIME, in seconds since 1970",
                  job);
    return answered ? parse_time_left(core_trim(line)) : -1;
}

static void find_limit(void)
{
    const char *end = getenv("SLURM_JOB_END_TIME"), *job = getenv("SLURM_JOB_ID");
    int64_t now = core_now(), date = core_date();
    if (is_number(end)) {
        int64_t seconds = strtoll(end, NULL, 10);
        if (seconds > 0 && seconds - date / CORE_SECOND < LONGEST)
            limit = now + (seconds * CORE_SECOND - date);
    } else if (is_number(job)) {
        int64_t left = ask_squeue(job);
        if (left >= 0 && left < LONGEST)
            limit = now + left * CORE_SECOND;
    }
}

int64_t state_time_limit(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_limit);
    return limit;
}
