/* The one table that gives every hint its parser, its default and its help. */
#ifndef CORE_HINTS_TABLE_H
#define CORE_HINTS_TABLE_H

#include "core/hints/hints.h"

#include <stddef.h>

enum core_hint_type {
    CORE_HINT_CHOICE,
    CORE_HINT_COUNT,
    CORE_HINT_SIZE,
    CORE_HINT_SECONDS, /* kept in nanoseconds */
    CORE_HINT_PERIOD,  /* a count, or seconds with their unit, kept as negative nanoseconds */
    CORE_HINT_TEXT,
    CORE_HINT_LEVELS,
};

enum core_hint_flags {
    CORE_HINT_NOT_ENVIRONMENT = 1,
    CORE_HINT_ONLY_ENVIRONMENT = 2,
    CORE_HINT_COLLECTIVE = 4, /* the same on all ranks */
};

struct core_hint_word {
    const char *word;
    int64_t value;
    unsigned kinds; /* for which it is accepted; 0 means all */
};

struct core_hint {
    const char *key;
    enum core_hint_type type;
    size_t offset;  /* in struct core_hints */
    unsigned kinds; /* to which it applies */
    unsigned flags;
    int64_t least, most; /* of a number; `most` is the room for a text */
    struct core_hint_word words[6];
    const char *accepted, *fallback, *help; /* in words; `fallback` is the default */
};

/* It ends with a NULL key. */
extern const struct core_hint core_hint_table[];

/* Sets one hint from its text. */
int core_hint_parse(const struct core_hint *hint, const char *text, struct core_hints *hints);

/* The hint's value as text; "" if it has none. */
void core_hint_format(const struct core_hint *hint, const struct core_hints *hints,
                      char text[PATH_MAX]);

/* The hint with this key, in any letter case, or NULL. */
const struct core_hint *core_hint_find(const char *key);

/* The hint whose key takes the fewest edits to reach, and their number. */
const struct core_hint *core_hint_nearest(const char *key, int *edits);

#endif
