/* Chooses a loop's state. Each problem has one of its own, so no run harms another's.
 *
 * The name is FILE-FUNCTION-EXECUTION-LEADER-HASH, where the hash covers all inputs but the bounds.
 * While that state cannot be used and must be kept, .2, .3 and so on follow. The states of other
 * problems are never opened, and only looked at. */
#include "loop.h"

#include "state/inspect.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define PROBLEM "problem"

struct name {
    char text[IPV_NAME_SIZE];
};

struct search {
    struct ipv_loop *loop;
    const char *wanted; /* the state that MPIPMEM_RESUME names, or NULL */
    enum ipv_tolerance tolerance;
    bool starts_afresh, is_in_doubt;
    struct name prefix;

    struct name best; /* the furthest state that can be used */
    int64_t best_version;
    IPV_LIST(struct name) others;
    int fewest; /* differences of one of those, which `reason` describes */
    char reason[IPV_NAME_SIZE + 2 * IPV_MESSAGE_SIZE];
};

static void read_setting(struct search *search)
{
    const char *value = getenv("MPIPMEM_RESUME");
    if (!value || !*value || strcasecmp(value, "auto") == 0)
        return;
    if (strcasecmp(value, "never") == 0) {
        search->starts_afresh = true;
    } else if (strcasecmp(value, "force") == 0) {
        search->tolerance = IPV_ANY_CODE;
    } else if (!strchr(value, '-')) {
        ipv_fail("MPIPMEM_RESUME cannot be \"%s\": it takes auto, never, force, or the name of a "
                 "state as `mpipmem ls` shows it",
                 value);
    } else if (strncmp(value, search->prefix.text, strlen(search->prefix.text)) == 0) {
        search->tolerance = IPV_ANY_DATA;
        search->wanted = value;
    }
}

/* The number of reasons not to use a state. Describes the first in `line`. */
static int count_objections(const struct search *search, const char *name, int64_t version,
                            const struct ipv_problem *stored, char line[sizeof search->reason])
{
    char why[IPV_MESSAGE_SIZE] = "it cannot be read";
    int count = stored ? ipv_inputs_compare(&search->loop->inputs, stored, search->tolerance, why,
                                            sizeof why)
                       : IPV_MAX_INPUTS;
    if (search->is_in_doubt && count++ == 0)
        snprintf(why, sizeof why, "see the warning above (MPIPMEM_RESUME=force overrides it)");
    *line = '\0';
    if (count > 0)
        snprintf(line, sizeof search->reason, "%s at commit %" PRId64 ": %s", name, version, why);
    return count;
}

static void consider(const char *name, int64_t version, const void *data, size_t bytes,
                     void *context)
{
    struct search *search = context;
    char line[sizeof search->reason];
    if (version == 0)
        return;
    int count = count_objections(search, name, version,
                                 bytes == sizeof(struct ipv_problem) ? data : NULL, line);
    if (count == 0 && version > search->best_version) {
        snprintf(search->best.text, IPV_NAME_SIZE, "%s", name);
        search->best_version = version;
    } else if (count > 0) {
        if (search->others.count == 0 || count < search->fewest) {
            search->fewest = count;
            memcpy(search->reason, line, sizeof line);
        }
        struct name other;
        snprintf(other.text, IPV_NAME_SIZE, "%s", name);
        IPV_APPEND(search->others, other);
    }
}

/* Collective. The last rank looks too, in case the first one's store is lost. */
static void look(struct search *search)
{
    MPI_Comm comm = search->loop->comm;
    int rank = 0;
    int ranks = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
    for (int root = 0; root < ranks && !*search->best.text; root += ranks > 1 ? ranks - 1 : 1) {
        if (rank == root)
            mpipmem_state_inspect(search->prefix.text, PROBLEM, consider, search);
        MPI_Bcast(search->best.text, IPV_NAME_SIZE, MPI_CHAR, root, comm);
    }
}

/* Collective: the next name for this problem that is not known to be taken. */
static struct name next_name(const struct search *search, int *number)
{
    for (;;) {
        struct name name;
        int length = snprintf(name.text, IPV_NAME_SIZE, "%.150s%012" PRIx64, search->prefix.text,
                              ipv_inputs_hash(&search->loop->inputs) >> 16);
        if (++*number > 1)
            snprintf(name.text + length, IPV_NAME_SIZE - (size_t)length, ".%d", *number);
        int is_taken = false;
        for (size_t i = 0; i < search->others.count && !search->starts_afresh; i++)
            is_taken |= strcmp(search->others.at[i].text, name.text) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &is_taken, 1, MPI_INT, MPI_LOR, search->loop->comm);
        if (!is_taken)
            return name;
    }
}

/* Collective. No rank aborts before the line is out. */
static _Noreturn void stop(const struct ipv_loop *loop, const char *line)
{
    int rank = 0;
    ipv_say_once(loop, line);
    MPI_Barrier(loop->comm);
    MPI_Comm_rank(loop->comm, &rank);
    if (rank > 0)
        MPI_Barrier(loop->comm); /* until the first rank has ended the job */
    ipv_fail("%s: the loop has not started", loop->location);
}

/* Collective. False if another job has the state open. */
static bool open_named(const struct search *search, const char *name)
{
    struct ipv_loop *loop = search->loop;
    MPI_Info info;
    MPI_Info_create(&info);
    if (search->starts_afresh)
        MPI_Info_set(info, "pmem_version", "none");
    int error = mpipmem_state_open(loop->comm, name, info, &loop->state);
    MPI_Info_free(&info);
    int class = MPI_SUCCESS;
    MPI_Error_class(error, &class);
    if (error == MPI_SUCCESS || class == MPI_ERR_FILE_IN_USE)
        return error == MPI_SUCCESS;

    /* The library's advice is for programs that pass it hints themselves. */
    char text[MPI_MAX_ERROR_STRING];
    char line[sizeof text + IPV_MESSAGE_SIZE];
    MPI_Error_string(error, text, &(int){0});
    snprintf(line, sizeof line, "cannot persist the loop: %s%s", text,
             strstr(text, "pmem_version") ? " (for this program: MPIPMEM_RESUME=never)" : "");
    stop(loop, line);
}

/* Collective. Leaves the state open if it is new, or if all ranks can resume from it. */
static bool try_state(struct search *search, const char *name)
{
    struct ipv_loop *loop = search->loop;
    if (!open_named(search, name)) {
        snprintf(search->reason, sizeof search->reason, "%s: another job is using it", name);
        return false;
    }
    char line[sizeof search->reason] = "";
    ipv_check(loop, mpipmem_state_version(loop->state, &loop->resumed_at));
    ipv_check(loop,
              mpipmem_state_add(loop->state, PROBLEM, &loop->committed, sizeof loop->committed));
    int is_usable = loop->resumed_at == 0 ||
                    count_objections(search, name, loop->resumed_at, &loop->committed, line) == 0;
    MPI_Allreduce(MPI_IN_PLACE, &is_usable, 1, MPI_INT, MPI_LAND, loop->comm);
    if (!is_usable) {
        memcpy(search->reason, line, sizeof line);
        ipv_check(loop, mpipmem_state_close(&loop->state));
    }
    return is_usable;
}

/* Collective. The state that the user has named may lie only on the file system. */
static void open_wanted(struct search *search)
{
    struct ipv_loop *loop = search->loop;
    if (try_state(search, search->wanted) && loop->resumed_at > 0)
        return;
    if (loop->state) {
        ipv_check(loop, mpipmem_state_drop(&loop->state));
        snprintf(search->reason, sizeof search->reason, "%s: there is no such state",
                 search->wanted);
    }
    char line[sizeof search->reason + IPV_MESSAGE_SIZE] = "";
    if (*search->reason)
        snprintf(line, sizeof line, "MPIPMEM_RESUME cannot resume %s", search->reason);
    stop(loop, line);
}

void ipv_open_state(struct ipv_loop *loop)
{
    struct search search = {.loop = loop};
    char warning[2 * IPV_MESSAGE_SIZE] = "";
    snprintf(search.prefix.text, IPV_NAME_SIZE, "%.100s-%" PRId64 "-%" PRId64 "-",
             loop->description->name, loop->execution, loop->leader);
    read_setting(&search);
    if (*loop->doubt && search.tolerance == IPV_EXACT)
        snprintf(warning, sizeof warning, "warning: a later run will not resume, since %s",
                 loop->doubt);
    search.is_in_doubt = ipv_say_once(loop, warning);

    if (search.wanted) {
        open_wanted(&search);
    } else {
        look(&search);
        struct name name = search.best;
        for (int number = 0; !*name.text || !try_state(&search, name.text);)
            name = next_name(&search, &number);
    }
    if (loop->resumed_at == 0 && !search.starts_afresh)
        loop->migrated_at = ipv_format1_restore(loop);
    char line[sizeof search.reason + IPV_MESSAGE_SIZE] = "";
    if (*search.reason)
        snprintf(line, sizeof line, "starting afresh, and leaving %s", search.reason);
    if (loop->resumed_at + loop->migrated_at == 0 && !search.starts_afresh)
        ipv_say_once(loop, line);
    loop->committed = loop->inputs.problem;
    free(search.others.at);
}
