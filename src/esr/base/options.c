#include "config.h"

#include "esr/base/options.h"

#include "core/hints/hints.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MOST_COUNT ((int64_t)1 << 48)

enum {
    MEMORY = 1 << ESR_PROTECT_MEMORY,
    LOCAL = 1 << ESR_PROTECT_LOCAL,
    PRD = 1 << ESR_PROTECT_PRD,
    ANY = 1 << ESR_PROTECT_NONE | MEMORY | LOCAL | PRD
};

struct esr_option {
    const char *key;
    const char *syntax;
    const char *fallback; /* NULL if there is no fixed default */
    unsigned modes;       /* bit m: it matters with enum esr_protect m */
    bool (*parse)(const struct esr_option *option, const char *text, void *field);
    size_t offset;
    int64_t least;
};

/* The words of the syntax "a|b|c" are numbered from 0. */
static bool parse_choice(const struct esr_option *option, const char *text, void *field)
{
    const char *word = option->syntax;
    for (int64_t index = 0; *word; index++) {
        size_t length = strcspn(word, "|");
        *(int64_t *)field = index;
        if (strlen(text) == length && strncasecmp(word, text, length) == 0)
            return true;
        word += length + (word[length] == '|');
    }
    return false;
}

/* Reads digits at `*text`, and moves past them. */
static bool take_number(const char **text, int64_t most, int64_t *number)
{
    if (!isdigit((unsigned char)**text))
        return false;
    char *end = NULL;
    *number = strtoll(*text, &end, 10);
    *text = end;
    return *number <= most;
}

static bool parse_count(const struct esr_option *option, const char *text, void *field)
{
    int64_t *count = field;
    return take_number(&text, MOST_COUNT, count) && *text == '\0' && *count >= option->least;
}

static bool parse_tolerance(const struct esr_option *option, const char *text, void *field)
{
    (void)option;
    char *end = NULL;
    double value = *(double *)field = strtod(text, &end);
    return end != text && *end == '\0' && value >= 0 && value <= 1;
}

static bool parse_name(const struct esr_option *option, const char *text, void *field)
{
    (void)option;
    size_t length = strlen(text);
    if (length == 0 || length > ESR_NAME_MAX || strchr(text, '/'))
        return false;
    memcpy(field, text, length + 1);
    return true;
}

static bool parse_faults(const struct esr_option *option, const char *text, void *field)
{
    (void)option;
    struct esr_faults *faults = field;
    do {
        int first = faults->count;
        int64_t number = 0;
        do {
            if (faults->count == ESR_MOST_FAULTS || !take_number(&text, INT_MAX, &number))
                return false;
            faults->at[faults->count++].rank = (int)number;
        } while (*text++ == ',');
        if (text[-1] != '@' || !take_number(&text, MOST_COUNT, &number))
            return false;
        while (first < faults->count)
            faults->at[first++].iteration = CORE_MAX(number, 1);
        text += strspn(text, " ");
    } while (*text);
    return true;
}

#define FIELD(name) offsetof(struct esr_options, name)

static const char FROM_0[] = "a whole number from 0";
static const char FROM_1[] = "a whole number from 1";
static const char FAULTS[] = "RANKS@ITERATION, such as 1@20 or 1,3@20";

static const struct esr_option OPTIONS[] = {
    {"precond", "none|jacobi|ic0", "jacobi", ANY, parse_choice, FIELD(precond), 0},
    {"symmetrize", "no|yes", "no", ANY, parse_choice, FIELD(symmetrize), 0},
    {"rtol", "a number from 0 to 1", "1e-8", ANY, parse_tolerance, FIELD(rtol), 0},
    {"max-iter", FROM_0, NULL, ANY, parse_count, FIELD(max_iter), 0},
    {"protect", "none|memory|local|prd", "local", ANY, parse_choice, FIELD(protect), 0},
    {"backend", "file|pmemobj|window|pmemblk", "file", LOCAL | PRD, parse_choice, FIELD(backend),
     0},
    {"period", FROM_1, "1", MEMORY | LOCAL | PRD, parse_count, FIELD(period), 1},
    {"copies", FROM_1, "1", MEMORY | PRD, parse_count, FIELD(copies), 1},
    {"prd-ranks", FROM_1, "1", PRD, parse_count, FIELD(prd_ranks), 1},
    {"x-period", FROM_1, "100", PRD, parse_count, FIELD(x_period), 1},
    {"transport", "auto|put|message", "auto", PRD, parse_choice, FIELD(transport), 0},
    {"spares", FROM_0, "0", MEMORY | LOCAL | PRD, parse_count, FIELD(spares), 0},
    {"name", "1 to 200 bytes without a slash", "pcg", ANY, parse_name, FIELD(name), 0},
    {"simulate-failure", FAULTS, NULL, ANY, parse_faults, FIELD(simulated), 0},
    {"kill", FAULTS, NULL, ANY, parse_faults, FIELD(kills), 0},
    {0},
};

/* A key may have underscores for its dashes. */
static bool look_up(MPI_Info info, const char *key, char value[MPI_MAX_INFO_VAL + 1])
{
    char other[32];
    (void)snprintf(other, sizeof other, "%s", key);
    for (char *dash = strchr(other, '-'); dash; dash = strchr(dash, '-'))
        *dash = '_';
    return core_info_get(info, key, value) || core_info_get(info, other, value);
}

static int check_faults(const struct esr_faults *faults, const char *key, int64_t ranks,
                        const char *which)
{
    for (int i = 0; i < faults->count; i++)
        if (faults->at[i].rank >= ranks)
            return core_fail(MPI_ERR_INFO_VALUE, "%s: rank %d is not among the %" PRId64 " %s", key,
                             faults->at[i].rank, ranks, which);
    return MPI_SUCCESS;
}

static int check_ranks(const struct esr_options *options, int ranks)
{
    int64_t parts = ranks - options->spares - options->prd_ranks;
    if (parts < 1)
        return core_fail(MPI_ERR_INFO_VALUE,
                         "%d ranks leave none to compute beside %" PRId64 " spares and %" PRId64
                         " prd-ranks",
                         ranks, options->spares, options->prd_ranks);
    if (options->protect == ESR_PROTECT_MEMORY && options->copies >= parts)
        return core_fail(MPI_ERR_INFO_VALUE,
                         "protect memory with %" PRId64 " copies needs %" PRId64 " compute ranks",
                         options->copies, options->copies + 1);
    if (options->protect == ESR_PROTECT_PRD && options->copies > options->prd_ranks)
        return core_fail(MPI_ERR_INFO_VALUE, "%" PRId64 " copies need as many prd-ranks",
                         options->copies);
    ESR_TRY(check_faults(&options->simulated, "simulate-failure", parts, "compute ranks"));
    return check_faults(&options->kills, "kill", ranks, "ranks");
}

int esr_options_read(struct esr_options *options, MPI_Info info, int ranks, bool warn)
{
    memset(options, 0, sizeof *options);
    options->max_iter = -1;
    for (const struct esr_option *option = OPTIONS; option->key; option++) {
        char value[MPI_MAX_INFO_VAL + 1];
        const char *text = look_up(info, option->key, value) ? value : option->fallback;
        if (text && !option->parse(option, text, (char *)options + option->offset))
            return core_fail(MPI_ERR_INFO_VALUE, "%s '%s' is not valid; it takes %s", option->key,
                             text, option->syntax);
        /* The table lists `protect` before all that depends on it. */
        if (warn && text == value && !(option->modes >> options->protect & 1) &&
            strcasecmp(text, option->fallback) != 0)
            core_warn("%s %s has no effect with this choice of protect", option->key, text);
    }

#ifndef HAVE_PMEMBLK
    if (options->backend == ESR_BACKEND_PMEMBLK)
        return core_fail(MPI_ERR_INFO_VALUE, "backend 'pmemblk' needs a build with libpmemblk, and "
                                             "this one has none; take file, pmemobj or window");
#endif
    if (options->protect != ESR_PROTECT_PRD)
        options->prd_ranks = 0;
    /* x is of use only in a state that is kept. */
    options->x_period = core_round_up(options->x_period, options->period);
    return check_ranks(options, ranks);
}
