/* Judging whether a file is still the one that a dead cache's data belongs in. */
#include "mpiio-cache/recovery/remains.h"

#include <stdlib.h>

/* What a rule may look at. The evidence is gathered only when a rule first needs it. */
struct facts {
    const struct cache_inventory *inventory;
    struct cache_remains *remains;
    const struct backend_id *id; /* the file's then, and its name; NULL if nothing tells */
    const char *name;
    const struct cache_evidence *evidence;
};

/* ---- Identity ---- */

/* Inode numbers may differ between a file system's clients, but the time of birth does not. */
bool cache_is_replaced(const struct backend_id *then, const struct backend_id *now)
{
    return backend_id_differs(then, now) &&
           !(then->birth_ns % CORE_SECOND && then->birth_ns == now->birth_ns &&
             then->inode != now->inode);
}

static bool is_another(const struct facts *facts)
{
    const struct cache_inventory *inventory = facts->inventory;
    if (!inventory->exists || !facts->id)
        return !inventory->exists;
    return strcmp(facts->name, inventory->recovery->file) == 0
               ? cache_is_replaced(facts->id, &inventory->file.id)
               : backend_id_differs(facts->id, &inventory->file.id);
}

/* The next name in another directory that the file's own job gave it, or NULL. */
static const char *next_destination(const struct facts *facts, size_t *cursor)
{
    const struct cache_markers *markers = &facts->inventory->markers;
    while (*cursor < markers->count) {
        const struct cache_marker *marker = &markers->list[(*cursor)++];
        if (marker->id.cache == facts->remains->cache && marker->id.kind == CACHE_MARKER_LEFT &&
            marker->whole && strcmp(marker->beside, facts->name) == 0)
            return marker->body.name;
    }
    return NULL;
}

static bool is_copied(const struct facts *facts)
{
    const char *file = facts->inventory->recovery->file;
    if (facts->remains->count || !facts->id || !facts->inventory->exists || !is_another(facts) ||
        backend_are_siblings(facts->name, file))
        return false;
    /* What has the very name to which the job moved its file, or was about to, is no copy. */
    size_t cursor = 0;
    for (const char *name; (name = next_destination(facts, &cursor));) {
        if (strcmp(name, file) == 0)
            return false;
    }
    return (facts->remains->other_name = strdup(facts->name));
}

/* Where in another directory the file is, or NULL. A rename may not have come about. Free it. */
static char *find_moved(const struct facts *facts)
{
    struct backend_stat status;
    size_t cursor = 0;
    for (const char *name = facts->name; name; name = next_destination(facts, &cursor)) {
        if (!backend_are_siblings(name, facts->inventory->recovery->file) &&
            !backend_peek(name, &status) && backend_id_matches(&status.id, facts->id))
            return strdup(name);
    }
    return NULL;
}

static bool is_renamed(const struct facts *facts)
{
    if (!facts->id || !is_another(facts))
        return false;
    char *name = backend_find_renamed(facts->inventory->recovery->file, facts->id);
    return (facts->remains->other_name = name ? name : find_moved(facts));
}

static bool is_deleted(const struct facts *facts)
{
    return !facts->inventory->exists;
}

/* ---- Contents ---- */

/* Where time stamps count whole seconds, as on OrangeFS, a write may not move them at all. */
static bool is_untouched(const struct facts *facts)
{
    int64_t ctime = facts->inventory->file.ctime_ns;
    return ctime % CORE_SECOND && ctime <= facts->remains->last_write;
}

static bool is_given_up(const struct facts *facts)
{
    return facts->remains->unmarked;
}

static bool is_truncated(const struct facts *facts)
{
    /* A transaction's own cut lowers the floor, and so does each one of format 1. */
    const struct cache_remains *remains = facts->remains;
    bool least = remains->scope.resized || (remains->sample && remains->sample->format == 1);
    int64_t floor = least ? facts->evidence->least_floor : facts->evidence->greatest_floor;
    return floor != INT64_MAX && (int64_t)facts->inventory->file.size < floor;
}

static bool is_rewritten(const struct facts *facts)
{
    const struct cache_evidence *evidence = facts->evidence;
    return evidence->foreign || (evidence->altered && !evidence->intact && !evidence->landed);
}

static bool is_in_doubt(const struct facts *facts)
{
    const struct cache_evidence *evidence = facts->evidence;
    if (evidence->disputed)
        return !evidence->landed && !evidence->intact;
    return evidence->unknown && !evidence->agreeing && !evidence->landed && !evidence->intact &&
           !facts->remains->scope.resized;
}

static bool always(const struct facts *facts)
{
    (void)facts;
    return true;
}

/* The first row that holds decides. docs/recovery.md has the same table. */
static const struct rule {
    bool (*holds)(const struct facts *facts);
    bool reads_file;
    enum cache_consequence consequence;
    const char *reason;
} rules[] = {
    [CACHE_COPIED] = {is_copied, false, CACHE_NOT_ITS_OWN, "it is a copy"},
    [CACHE_RENAMED] = {is_renamed, false, CACHE_NOT_ITS_OWN, "it has been renamed since"},
    [CACHE_DELETED] = {is_deleted, false, CACHE_FILE_WINS, "it has been deleted since"},
    [CACHE_REPLACED] = {is_another, false, CACHE_FILE_WINS, "it has been replaced since"},
    [CACHE_UNTOUCHED] = {is_untouched, false, CACHE_APPLY, ""},
    [CACHE_GIVEN_UP] =
        {is_given_up, false, CACHE_FILE_WINS,
         "an earlier recovery has gone on without them, or their marker was removed"},
    [CACHE_TRUNCATED] = {is_truncated, true, CACHE_FILE_WINS,
                         "it has been cut short or rewritten since"},
    [CACHE_REWRITTEN] = {is_rewritten, true, CACHE_FILE_WINS, "it has been rewritten since"},
    [CACHE_IN_DOUBT] = {is_in_doubt, true, CACHE_ASK, "it may have been changed since"},
    [CACHE_CONSISTENT] = {always, true, CACHE_APPLY, ""},
};

enum cache_consequence cache_consequence_of(enum cache_verdict verdict, const char **reason)
{
    *reason = rules[verdict].reason;
    return rules[verdict].consequence;
}

static void add(struct cache_evidence *sum, const struct cache_evidence *part)
{
    sum->foreign += part->foreign;
    sum->disputed += part->disputed;
    sum->agreeing += part->agreeing;
    sum->unknown += part->unknown;
    sum->landed += part->landed;
    sum->intact += part->intact;
    sum->altered += part->altered;
    sum->committed += part->committed;
    sum->least_floor = CORE_MIN(sum->least_floor, part->least_floor);
    sum->greatest_floor = CORE_MAX(sum->greatest_floor, part->greatest_floor);
    /* Every shard has every change of size. */
    if (part->cut != INT64_MAX) {
        sum->cut = CORE_MIN(sum->cut, part->cut);
        sum->size = part->size;
    }
}

static int examine(const struct cache_inventory *inventory, struct cache_remains *remains,
                   bool reads_file)
{
    struct cache_round round = {{CACHE_AGENT_EXAMINE, .flag = reads_file, .scope = remains->scope},
                                remains->found,
                                remains->count,
                                cache_is_chosen,
                                calloc(remains->count + 1, sizeof *round.evidence),
                                0};
    int error = round.evidence ? cache_inventory_ask(inventory, &round) : core_fail_memory();
    remains->evidence = (struct cache_evidence){.least_floor = INT64_MAX, .cut = INT64_MAX};
    for (size_t i = 0; i < remains->count && !error; i++) {
        if (remains->found[i].chosen)
            add(&remains->evidence, &round.evidence[i]);
    }
    free(round.evidence);
    return error;
}

static bool has_damaged_source(const struct cache_remains *remains)
{
    for (const struct cache_found *at = remains->found; at < remains->found + remains->count;
         at++) {
        if (at->chosen && at->finding.condition == CACHE_DAMAGED)
            return true;
    }
    return false;
}

int cache_remains_judge(const struct cache_inventory *inventory, struct cache_remains *remains)
{
    struct facts facts = {inventory, remains, NULL, NULL, &remains->evidence};
    if (remains->sample) {
        facts.id = &remains->sample->file;
        facts.name = remains->sample->name;
    } else if (remains->marker) {
        facts.id = &remains->marker->body.file;
        facts.name = remains->marker->body.name;
    }
    int error = examine(inventory, remains, false);
    bool read = !remains->evidence.committed; /* then there is nothing to compare */
    for (remains->verdict = 0; !error; remains->verdict++) {
        const struct rule *rule = &rules[remains->verdict];
        if (rule->reads_file && !read)
            error = examine(inventory, remains, read = true);
        if (error || rule->holds(&facts))
            break;
    }
    /* What looks like a stranger's change may be a damaged record's, which a drain had applied. */
    if ((remains->verdict == CACHE_TRUNCATED || remains->verdict == CACHE_REWRITTEN) &&
        has_damaged_source(remains))
        remains->verdict = CACHE_IN_DOUBT;
    return error;
}
