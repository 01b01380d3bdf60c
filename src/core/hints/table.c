#include "core/hints/table.h"

#include "core/base/error.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SETS (CORE_WINDOW | CORE_STATE)
#define ALL (CORE_FILE | SETS)
#define HINT(name, kind_of_value, for_kinds)                                                       \
    .key = "pmem_" #name, .offset = offsetof(struct core_hints, name),                             \
    .type = CORE_HINT_##kind_of_value, .kinds = (for_kinds)
#define SWITCH .words = {{"enable", true}, {"disable", false}}, .accepted = "enable or disable"
#define BYTES .least = 1, .most = (int64_t)1 << 60, .accepted = "a size, such as 512M or 4G"

const struct core_hint core_hint_table[] = {
    {HINT(path, TEXT, ALL), .most = PATH_MAX,
     .accepted = "a directory of your own, in which %r is the rank and %h the host",
     .fallback = "mpipmem-UID on a writable DAX mount, else in /dev/shm",
     .help = "the store's directory"},
    {HINT(flush, CHOICE, ALL),
     .words = {{"auto", CORE_FLUSH_AUTO},
               {"cpu", CORE_FLUSH_CPU},
               {"msync", CORE_FLUSH_MSYNC},
               {"none", CORE_FLUSH_NONE}},
     .accepted = "auto, cpu, msync or none", .fallback = "auto",
     .help = "how data is made durable; auto is cpu on DAX, none on tmpfs and msync on a disk"},
    {HINT(cache, CHOICE, CORE_FILE), SWITCH, .flags = CORE_HINT_COLLECTIVE, .fallback = "enable",
     .help = "whether a file goes through the cache"},
    {HINT(cache_size, SIZE, CORE_FILE), BYTES,
     .fallback = "half of the free space; on tmpfs, at most a quarter of the memory limit",
     .help = "the most file data that one store holds"},
    {HINT(prefetch, CHOICE, CORE_FILE),
     .words = {{"lazy", CORE_PREFETCH_LAZY}, {"eager", CORE_PREFETCH_EAGER}},
     .accepted = "lazy or eager", .fallback = "lazy",
     .help = "fetch on demand, with read-ahead, or all that fits at open"},
    {HINT(writeback, CHOICE, CORE_FILE),
     .words = {{"background", CORE_WRITEBACK_BACKGROUND}, {"sync", CORE_WRITEBACK_SYNC}},
     .accepted = "background or sync", .fallback = "background",
     .help = "write back unasked, or only at sync, at close and when full"},
    {HINT(writeback_after, COUNT, CORE_FILE), .least = 1, .most = INT32_MAX,
     .accepted = "a number of seconds from 1", .fallback = "30",
     .help = "the most seconds that a write waits under pmem_writeback=background"},
    {HINT(commit, CHOICE, CORE_FILE), .flags = CORE_HINT_COLLECTIVE,
     .words = {{"write", CORE_COMMIT_WRITE},
               {"sync", CORE_COMMIT_SYNC},
               {"close", CORE_COMMIT_CLOSE}},
     .accepted = "write, sync or close", .fallback = "write",
     .help =
         "what a crash leaves: every write that returned, or the file as of a sync, or of a close"},
    {HINT(drain, CHOICE, CORE_FILE), .flags = CORE_HINT_COLLECTIVE,
     .words = {{"wait", CORE_DRAIN_WAIT}, {"background", CORE_DRAIN_BACKGROUND}},
     .accepted = "wait or background", .fallback = "wait",
     .help =
         "whether sync and close return when the real file has the data, or when the stores do"},
    {HINT(failsafe, LEVELS, ALL), .flags = CORE_HINT_COLLECTIVE,
     .words = {{"node", CORE_LEVEL_NODE},
               {"log", CORE_LEVEL_LOG},
               {"checkpoint", CORE_LEVEL_CHECKPOINT}},
     .accepted = "none, all, or a list of node, log and checkpoint (or 1, 2 and 3) and -node",
     .fallback = "node", .help = "the fail-safe levels; a list implies node unless it holds -node"},
    {HINT(copies, COUNT, ALL), .flags = CORE_HINT_COLLECTIVE, .least = 1, .most = CORE_COPIES_MAX,
     .accepted = "a number from 1 to 16", .fallback = "1",
     .help = "the lost stores that log survives"},
    {HINT(redundancy, CHOICE, SETS), .flags = CORE_HINT_COLLECTIVE,
     .words = {{"copy", CORE_REDUNDANCY_COPY}, {"parity", CORE_REDUNDANCY_PARITY}},
     .accepted = "copy or parity", .fallback = "copy",
     .help = "whether log keeps copies on ring neighbours, or parity across a group"},
    {HINT(group, COUNT, SETS), .flags = CORE_HINT_COLLECTIVE, .least = 2, .most = 64,
     .accepted = "a number from 2 to 64", .fallback = "8, or all if there are fewer",
     .help = "the stores in a parity group"},
    {HINT(log_size, SIZE, CORE_FILE), BYTES,
     .fallback = "an eighth of what pmem_cache_size defaults to",
     .help = "the bound on one journal"},
    {HINT(checkpoint_dir, TEXT, ALL), .flags = CORE_HINT_COLLECTIVE, .most = PATH_MAX,
     .accepted = "a directory",
     .fallback = "FILE.versions; for a window or a state, NAME.versions in the working directory",
     .help = "where versions go"},
    {HINT(checkpoint_every, PERIOD, ALL), .flags = CORE_HINT_COLLECTIVE, .least = 1,
     .most = INT32_MAX, .accepted = "a number from 1, or a time such as 600s, 10m or 2h",
     .fallback = "1",
     .help = "a version every so many syncs or commits, or at the first after so much time"},
    {HINT(checkpoint_format, CHOICE, CORE_FILE), .flags = CORE_HINT_COLLECTIVE,
     .words = {{"full", CORE_FORMAT_FULL}, {"delta", CORE_FORMAT_DELTA}},
     .accepted = "full or delta", .fallback = "full",
     .help = "a version is a plain copy, or the changed extents"},
    {HINT(keep, COUNT, ALL), .flags = CORE_HINT_COLLECTIVE, .least = 1, .most = INT32_MAX,
     .words = {{"all", CORE_KEEP_ALL}}, .accepted = "a number from 1, or all",
     .fallback = "2 for a file; 1 for a window or a state, 2 with pmem_version=common",
     .help = "the versions kept"},
    {HINT(version, COUNT, ALL), .flags = CORE_HINT_NOT_ENVIRONMENT, .most = INT64_MAX,
     .words = {{"latest", CORE_VERSION_LATEST},
               {"none", CORE_VERSION_NONE, SETS},
               {"common", CORE_VERSION_COMMON, SETS}},
     .accepted = "a number or latest; for a window or a state also none or common",
     .fallback = "a file as it is; a window or a state at latest",
     .help = "the version to open; none starts afresh, common is the newest that all ranks keep"},
    {HINT(recover, CHOICE, ALL), .flags = CORE_HINT_COLLECTIVE,
     .words = {{"strict", CORE_RECOVER_STRICT},
               {"partial", CORE_RECOVER_PARTIAL},
               {"discard", CORE_RECOVER_DISCARD},
               {"version", CORE_RECOVER_VERSION}},
     .accepted = "strict, partial, discard or version", .fallback = "strict",
     .help = "with data out of reach: fail, apply the rest, apply nothing, or go back to the "
             "newest version"},
    {HINT(interval, SECONDS, CORE_STATE), .flags = CORE_HINT_COLLECTIVE, .least = 1,
     .words = {{"auto", 0}}, .accepted = "seconds, a time such as 10m or 2h, or auto",
     .fallback = "auto",
     .help = "the time between the commits that mpipmem_state_advise calls for"},
    {HINT(mtbf, SECONDS, CORE_STATE), .flags = CORE_HINT_COLLECTIVE, .least = 1,
     .accepted = "seconds, or a time such as 10m or 2h", .fallback = "86400",
     .help = "the job's mean time between failures, from which auto follows"},
    {HINT(name, TEXT, CORE_WINDOW), .flags = CORE_HINT_NOT_ENVIRONMENT, .most = CORE_NAME_MAX,
     .accepted = "a name of up to 255 bytes", .fallback = "unset",
     .help = "makes a window persistent"},
    {.key = "pmem_namespace",
     .offset = offsetof(struct core_hints, namespace_),
     .type = CORE_HINT_TEXT,
     .kinds = SETS,
     .most = PATH_MAX,
     .accepted = "any text",
     .fallback = "the program's name and working directory",
     .help = "keeps one run's windows and states from another's of the same name"},
    {HINT(threads, CHOICE, ALL), SWITCH, .flags = CORE_HINT_ONLY_ENVIRONMENT, .fallback = "enable",
     .help = "whether to ask MPI for MPI_THREAD_MULTIPLE, which the managers need"},
    {HINT(track, CHOICE, SETS),
     .words = {{"auto", CORE_TRACK_AUTO},
               {"uffd", CORE_TRACK_UFFD},
               {"compare", CORE_TRACK_COMPARE},
               {"copy", CORE_TRACK_COPY},
               {"mprotect", CORE_TRACK_MPROTECT}},
     .accepted = "auto, uffd, compare, copy or mprotect", .fallback = "auto",
     .help = "how changed memory is found"},
    {HINT(huge_pages, CHOICE, SETS), SWITCH, .fallback = "enable",
     .help = "whether tracked memory, and a set's data on tmpfs, may use huge pages"},
    {HINT(flush_threads, COUNT, CORE_STATE), .least = 1, .most = 64,
     .accepted = "a number from 1 to 64", .fallback = "1",
     .help = "the threads that share a commit's copying and flushing"},
    {0},
};

/* ---- Parsing ---- */

static bool parse_word(const struct core_hint *hint, const char *text, unsigned kind,
                       int64_t *value)
{
    for (const struct core_hint_word *word = hint->words; word->word; word++) {
        if (strcasecmp(word->word, text) == 0 && (!word->kinds || word->kinds & kind)) {
            *value = word->value;
            return true;
        }
    }
    return false;
}

/* What "", "B", "k", "KB" or "KiB" multiplies by; 0 for anything else. */
static int64_t parse_unit(const char *text)
{
    static const char units[] = "kmgt";
    text += strspn(text, " \t");
    if (!*text || strcasecmp(text, "b") == 0)
        return 1;
    const char *unit = strchr(units, tolower((unsigned char)*text++));
    if (!unit || (*text && strcasecmp(text, "b") != 0 && strcasecmp(text, "ib") != 0))
        return 0;
    return (int64_t)1 << 10 * (unit - units + 1);
}

static bool parse_number(const struct core_hint *hint, const char *text, int64_t *value)
{
    text += *text == '+';
    if (!isdigit((unsigned char)*text))
        return false;
    char *end;
    errno = 0;
    int64_t whole = strtoll(text, &end, 10);
    /* By hand, since strtod follows the program's locale. */
    double fraction = 0, place = 1;
    bool size = hint->type == CORE_HINT_SIZE;
    if (size && *end == '.') {
        while (isdigit((unsigned char)*++end))
            fraction += (*end - '0') * (place /= 10);
    }
    int64_t unit = size ? parse_unit(end) : !*end;
    if (errno || !unit || whole > hint->most / unit || (unit == 1 && place < 1))
        return false;
    *value = whole * unit + (int64_t)(fraction * (double)unit);
    return *value >= hint->least && *value <= hint->most;
}

/* "90", "0.5s", "10 min" or "2h", to the nanosecond. */
static bool parse_time(const char *text, int64_t least, int64_t *time)
{
    static const struct {
        const char *name;
        int64_t seconds;
    } units[] = {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
    text += *text == '+';
    if (!isdigit((unsigned char)text[*text == '.']))
        return false;
    char *end;
    int64_t whole = strtoll(text, &end, 10), fraction = 0, place = CORE_SECOND;
    if (*end == '.') {
        while (isdigit((unsigned char)*++end))
            fraction += (*end - '0') * (place /= 10);
    }
    end += strspn(end, " \t");
    for (size_t i = 0; i < CORE_COUNT(units); i++) {
        if (strcasecmp(end, units[i].name) == 0 && whole <= INT32_MAX / units[i].seconds) {
            *time = (whole * CORE_SECOND + fraction) * units[i].seconds;
            return *time >= least;
        }
    }
    return false;
}

static bool parse_period(const struct core_hint *hint, const char *text, int64_t *value)
{
    if (!*text || !isalpha((unsigned char)text[strlen(text) - 1]))
        return parse_number(hint, text, value);
    bool parsed = parse_time(text, 1, value);
    *value = -*value;
    return parsed;
}

static bool parse_levels(const struct core_hint *hint, char *text, int64_t *value)
{
    int64_t levels = 0, level;
    bool node = true;
    *value = 0;
    if (strcasecmp(text, "none") == 0)
        return true;
    char *rest;
    for (char *word = strtok_r(text, ", \t", &rest); word; word = strtok_r(NULL, ", \t", &rest)) {
        if (strcasecmp(word, "-node") == 0 || strcmp(word, "-1") == 0)
            node = false;
        else if (strcasecmp(word, "all") == 0)
            levels = CORE_LEVEL_NODE | CORE_LEVEL_LOG | CORE_LEVEL_CHECKPOINT;
        else if (*word >= '1' && *word <= '3' && !word[1])
            levels |= 1 << (*word - '1');
        else if (parse_word(hint, word, ALL, &level))
            levels |= level;
        else
            return false;
    }
    *value = node ? levels | CORE_LEVEL_NODE : levels & ~CORE_LEVEL_NODE;
    return levels || !node;
}

static bool parse(const struct core_hint *hint, char *text, struct core_hints *hints)
{
    void *field = (char *)hints + hint->offset;
    switch (hint->type) {
    case CORE_HINT_TEXT:
        return *text && snprintf(field, hint->most, "%s", text) < hint->most;
    case CORE_HINT_LEVELS:
        return parse_levels(hint, text, field);
    case CORE_HINT_CHOICE:
        return parse_word(hint, text, hints->kind, field);
    case CORE_HINT_SECONDS:
        return parse_word(hint, text, hints->kind, field) || parse_time(text, hint->least, field);
    case CORE_HINT_PERIOD:
        return parse_period(hint, text, field);
    default:
        return parse_word(hint, text, hints->kind, field) || parse_number(hint, text, field);
    }
}

int core_hint_parse(const struct core_hint *hint, const char *text, struct core_hints *hints)
{
    char copy[PATH_MAX];
    if (snprintf(copy, sizeof copy, "%s", text) < PATH_MAX && parse(hint, core_trim(copy), hints))
        return 0;
    return core_fail(MPI_ERR_INFO_VALUE, "%s cannot be \"%.300s\": it takes %s", hint->key, text,
                     hint->accepted);
}

/* ---- Printing ---- */

static void format_levels(const struct core_hint *hint, int64_t levels, char text[PATH_MAX])
{
    int length = 0;
    for (const struct core_hint_word *word = hint->words; word->word; word++) {
        if (levels & word->value)
            length += sprintf(text + length, "%s%s", length ? "," : "", word->word);
    }
    if (!(levels & CORE_LEVEL_NODE))
        sprintf(text + length, "%s", levels ? ",-node" : "none");
}

static void format_seconds(int64_t time, const char *unit, char text[PATH_MAX])
{
    int length = sprintf(text, "%" PRId64 ".%09" PRId64, time / CORE_SECOND, time % CORE_SECOND);
    while (text[length - 1] == '0')
        length--;
    sprintf(text + length - (text[length - 1] == '.'), "%s", unit);
}

void core_hint_format(const struct core_hint *hint, const struct core_hints *hints,
                      char text[PATH_MAX])
{
    const void *field = (const char *)hints + hint->offset;
    text[0] = '\0';
    if (hint->type == CORE_HINT_TEXT) {
        snprintf(text, PATH_MAX, "%s", (const char *)field);
        return;
    }
    int64_t value = *(const int64_t *)field;
    if (hint->type == CORE_HINT_LEVELS) {
        format_levels(hint, value, text);
        return;
    }
    if (hint->type == CORE_HINT_PERIOD && value < 0)
        format_seconds(-value, "s", text);
    else if (hint->type == CORE_HINT_SECONDS && value >= hint->least)
        format_seconds(value, "", text);
    else if (value >= hint->least)
        sprintf(text, "%" PRId64, value);
    for (const struct core_hint_word *word = hint->words; word->word; word++) {
        if (word->value == value)
            sprintf(text, "%s", word->word);
    }
}

/* ---- Finding ---- */

const struct core_hint *core_hint_find(const char *key)
{
    for (const struct core_hint *hint = core_hint_table; hint->key; hint++) {
        if (strcasecmp(hint->key, key) == 0)
            return hint;
    }
    return NULL;
}

/* Levenshtein's distance, one row at a time. */
static int distance(const char *typed, const char *known)
{
    int row[32] = {0}, length = (int)strlen(known);
    for (int j = 0; j <= length; j++)
        row[j] = j;
    for (; *typed; typed++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replace = diagonal + (tolower((unsigned char)*typed) != known[j - 1]);
            diagonal = row[j];
            row[j] = CORE_MIN(replace, CORE_MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const struct core_hint *core_hint_nearest(const char *key, int *edits)
{
    const struct core_hint *nearest = core_hint_table;
    *edits = INT_MAX;
    for (const struct core_hint *hint = core_hint_table; hint->key; hint++) {
        int count = distance(key, hint->key);
        if (count < *edits) {
            *edits = count;
            nearest = hint;
        }
    }
    return nearest;
}
