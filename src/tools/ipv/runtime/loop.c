/* Keeps what a loop saves in an mpipmem_state: starts or resumes, commits and ends it. */
#include "loop.h"
#include "clocks.h"
#include "mappings.h"

#include "state/inspect.h"

#include <inttypes.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Describing a kernel costs about as much as copying this many bytes. */
    BYTES_PER_KERNEL = 2048,
    MIN_KERNELS = 1024,
    MAX_PERSISTS = 8,     /* more ranges than this are persisted as one */
    SPLIT_FROM = 4 << 20, /* bytes to flush that are worth waking a thread for */
};

/* std::ostream::flush, in a program that has it. */
void *ipv_flush_ostream(void *stream) __asm__("_ZNSo5flushEv") __attribute__((weak));

/* Whether some thread, and whether this one, is in a loop that commits. */
static atomic_bool is_running;
static _Thread_local bool is_running_here;
static bool has_kept;

/* ---- Before the loop ---- */

struct ipv_loop *mpipmem_ipv_create(const struct ipv_description *description, const MPI_Comm *comm,
                                    int64_t every)
{
    if (every < 1)
        ipv_fail("%s: every(%" PRId64 ") needs a count of at least 1", description->location,
                 every);
    struct ipv_loop *loop = ipv_allocate(sizeof *loop);
    loop->description = description;
    loop->location = description->location;
    loop->comm = comm ? *comm : MPI_COMM_NULL;
    loop->every = every;
    loop->iterations = description->flags & IPV_LATE ? -1 : 0;
    loop->inputs.problem.code = description->code_hash;
    snprintf(loop->doubt, sizeof loop->doubt, "%s", description->doubt);
    return loop;
}

void mpipmem_ipv_input(struct ipv_loop *loop, const char *name, int64_t word)
{
    ipv_digest_word(ipv_inputs_digest(&loop->inputs, name), (uint64_t)word);
}

void mpipmem_ipv_bound(struct ipv_loop *loop, const char *name, int64_t bits)
{
    struct ipv_problem *problem = &loop->inputs.problem;
    if (problem->bound_count == IPV_MAX_BOUNDS) {
        mpipmem_ipv_input(loop, name, bits);
        return;
    }
    loop->inputs.bound_names[problem->bound_count] = name;
    memcpy(&problem->bounds[problem->bound_count++], &bits, sizeof bits);
}

static void finalize_at_exit(int status, void *unused)
{
    (void)unused;
    if (!is_running && (status == 0 || !has_kept))
        MPI_Finalize();
}

/* Starts MPI for a program that does not use it. False if the program has already ended it. */
static bool have_mpi(void)
{
    int is_started = 0;
    int is_ended = 0;
    MPI_Initialized(&is_started);
    MPI_Finalized(&is_ended);
    if (!is_started) {
        MPI_Init(NULL, NULL);
        on_exit(finalize_at_exit, NULL);
    }
    return !is_ended;
}

/* How often this loop has started before: each execution has a state of its own. */
static int64_t count_execution(const struct ipv_loop *loop)
{
    struct execution {
        const struct ipv_description *description;
        int64_t count;
    };
    static IPV_LIST(struct execution) known;
    for (size_t i = 0; i < known.count; i++)
        if (known.at[i].description == loop->description)
            return ++known.at[i].count;
    IPV_APPEND(known, (struct execution){loop->description, 0});
    return 0;
}

/* Copies on neighbours need the neighbours in the state, even if the loop never talks to them. The
 * leader keeps apart the groups that run one loop side by side. */
static void join_ranks(struct ipv_loop *loop, bool has_copies)
{
    MPI_Comm comm = loop->comm;
    if (comm == MPI_COMM_NULL)
        comm =
            (loop->description->flags & IPV_ALONE) && !has_copies ? MPI_COMM_SELF : MPI_COMM_WORLD;
    ipv_check(loop, MPI_Comm_dup(comm, &loop->comm));
    MPI_Comm_set_errhandler(loop->comm, MPI_ERRORS_RETURN);
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int64_t words[2] = {count_execution(loop), rank};
    MPI_Bcast(words, 2, MPI_INT64_T, 0, loop->comm);
    loop->execution = words[0];
    loop->leader = words[1];
}

/* Collective: whether the ranks on this host have two cores each. A rank that commits alone knows
 * nothing of the others, and must reckon with all. */
static bool has_free_core(const struct ipv_loop *loop)
{
    MPI_Comm host;
    cpu_set_t own;
    cpu_set_t shared;
    int here = 0;
    int ranks = 0;
    int world = 0;
    CPU_ZERO(&own);
    sched_getaffinity(0, sizeof own, &own);
    MPI_Comm_split_type(loop->comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Allreduce(&own, &shared, sizeof own, MPI_BYTE, MPI_BOR, host);
    MPI_Comm_size(host, &here);
    MPI_Comm_size(loop->comm, &ranks);
    MPI_Comm_size(MPI_COMM_WORLD, &world);
    MPI_Comm_free(&host);
    return CPU_COUNT(&own) > 1 && CPU_COUNT(&shared) >= 2 * (here + world - ranks) &&
           !(loop->description->flags & IPV_THREADS);
}

/* Collective. A split commit lets a helper thread flush while the next iteration runs. */
static bool should_split(const struct ipv_loop *loop, bool flushes)
{
    int64_t bytes = (int64_t)loop->extent_bytes;
    for (size_t i = 0; i < loop->arrays.count; i++)
        bytes += loop->arrays.at[i].is_copied ? 0 : loop->arrays.at[i].bytes;
    int gains = flushes && bytes >= SPLIT_FROM;
    MPI_Allreduce(MPI_IN_PLACE, &gains, 1, MPI_INT, MPI_LAND, loop->comm);
    gains = gains && has_free_core(loop);
    MPI_Allreduce(MPI_IN_PLACE, &gains, 1, MPI_INT, MPI_LAND, loop->comm);
    return gains;
}

static void begin_version(struct ipv_array *array, bool is_fresh_start)
{
    size_t skew = ipv_array_skew(array);
    if (array->pair_old)
        ipv_array_begin(array, is_fresh_start ? array->original : (char *)array->pair_old + skew,
                        (char *)array->pair_new + skew);
}

static void add_array(struct ipv_loop *loop, struct ipv_array *array)
{
    char *key = array->key;
    size_t bytes = (size_t)array->bytes;
    snprintf(key, sizeof array->key, "array%td", array - loop->arrays.at);
    if (array->is_copied) {
        ipv_check(loop, mpipmem_state_add(loop->state, key, array->original, bytes));
        return;
    }
    ipv_check(loop, mpipmem_state_alloc_pair(loop->state, key, bytes + ipv_array_skew(array),
                                             &array->pair_old, &array->pair_new));
    begin_version(array, loop->resumed_at == 0);
    loop->kernel_limit += array->bytes / BYTES_PER_KERNEL;
}

struct clock_copy {
    char *address;
    size_t bytes;
    uint64_t value;
};
typedef IPV_LIST(struct clock_copy) clock_copies;

static void copy_clock(char *address, size_t bytes, void *context)
{
    struct clock_copy copy = {.bytes = bytes};
    copy.address = address;
    memcpy(&copy.value, address, bytes);
    IPV_APPEND(*(clock_copies *)context, copy);
}

/* Timers that were started before the loop keep this run's readings. */
static void restore_extents(const struct ipv_loop *loop)
{
    clock_copies clocks = {0};
    for (const struct ipv_extent *extent = loop->extents.at;
         extent < loop->extents.at + loop->extents.count; extent++)
        ipv_clocks_each(extent->address, extent->address + extent->bytes, copy_clock, &clocks);
    ipv_extents_unpack(loop, loop->old_extents);
    for (size_t i = 0; i < clocks.count; i++)
        memcpy(clocks.at[i].address, &clocks.at[i].value, clocks.at[i].bytes);
    free(clocks.at);
}

void mpipmem_ipv_start(struct ipv_loop *loop, int64_t describes_all)
{
    bool is_nested = is_running_here; /* then an iteration of the outer loop is replayed whole */
    if (!is_nested && atomic_exchange(&is_running, true))
        ipv_fail("%s: two threads cannot run persisted loops at once", loop->location);
    if (!is_nested && !have_mpi()) {
        fprintf(stderr, "mpipmem-ipv: %s: not persisted, since MPI has ended\n", loop->location);
        is_running = false;
    }
    if (is_nested || !is_running) {
        loop->comm = MPI_COMM_NULL;
        return;
    }
    is_running_here = true;
    struct state_settings settings = mpipmem_state_settings(loop->description->name);
    join_ranks(loop, settings.has_copies);

    loop->describes_all = describes_all != 0;
    ipv_mappings_forget();
    ipv_layout_widen(loop);
    ipv_reach(loop);
    ipv_layout(loop);
    ipv_inputs_combine(&loop->inputs, loop->comm);
    ipv_open_state(loop);

    loop->extent_bytes = ipv_extents_size(loop);
    ipv_check(loop, mpipmem_state_alloc_pair(loop->state, "extents", loop->extent_bytes,
                                             &loop->old_extents, &loop->new_extents));
    loop->kernel_limit = MIN_KERNELS;
    for (size_t i = 0; i < loop->arrays.count; i++)
        add_array(loop, &loop->arrays.at[i]);
    if (loop->resumed_at > 0)
        restore_extents(loop);
    loop->splits_commits = should_split(loop, settings.flushes);
    ipv_kernels_attach(loop);
}

/* ---- Committing ---- */

static void persist(const struct ipv_loop *loop, const char *version, struct ipv_range range)
{
    ipv_check(loop, mpipmem_state_persist(loop->state, version + range.from,
                                          (size_t)(range.to - range.from)));
}

/* The consistent version serves again. Only its ghost cells are not yet durable. */
static void hold(const struct ipv_loop *loop, const struct ipv_array *array)
{
    if (ipv_ranges_runs(&array->ghosts) > MAX_PERSISTS)
        persist(loop, array->consistent, ipv_ranges_hull(&array->ghosts));
    else
        for (struct ipv_runs runs = {.set = &array->ghosts}; ipv_runs_next(&runs);)
            persist(loop, array->consistent, runs.run);
    ipv_check(loop, mpipmem_state_hold_pair(loop->state, array->key));
}

/* What a committed iteration wrote will not be written again. */
static void flush_streams(const struct ipv_loop *loop)
{
    for (size_t i = 0; i < loop->streams.count && ipv_flush_ostream; i++)
        if (*(void **)loop->streams.at[i]) /* it has been constructed */
            ipv_flush_ostream(loop->streams.at[i]);
    fflush(NULL);
}

/* Packs the extents, and returns whether a run could resume from this commit. Warns if not. */
static bool prepare(struct ipv_loop *loop)
{
    bool was_idle = ipv_kernels_wait_receives();
    const char *pointer = ipv_extents_pack(loop, loop->new_extents);
    int64_t number = loop->commits + 1;
    if (!loop->changed_remainder && (number & (number - 1)) == 0)
        loop->changed_remainder = ipv_layout_changed_remainder(loop);
    if (was_idle && !pointer && !loop->changed_remainder)
        return true;
    if (loop->has_warned)
        return false;
    loop->has_warned = true;
    if (loop->changed_remainder)
        ipv_say(loop,
                "a crash would restart the loop, which writes %s outside its section: name all of "
                "it in persist(), or the rest in scratch()",
                loop->changed_remainder);
    else if (pointer)
        ipv_say(loop,
                "a crash would restart the loop, in which %s comes to point to new memory: "
                "allocate or reserve that before the loop",
                pointer);
    else
        ipv_say(loop, "a crash would restart the loop, which leaves a receive pending");
    return false;
}

static bool is_due(struct ipv_loop *loop)
{
    int is_due = loop->iterations % loop->every == 0;
    int is_ending = 0; /* only the program can stop, but all its last iterations are committed */
    if (loop->description->flags & IPV_AUTO)
        ipv_check(loop, mpipmem_state_advise(loop->state, &is_due, &is_ending));
    return is_due;
}

void mpipmem_ipv_commit(struct ipv_loop *loop)
{
    if (!loop->state || ++loop->iterations == 0)
        return;
    loop->kernels = 0;
    ipv_check(loop, mpipmem_state_commit_end(loop->state));
    if (!is_due(loop))
        return;
    loop->committed.is_resumable = prepare(loop);
    for (size_t i = 0; i < loop->arrays.count; i++)
        if (!ipv_array_complete(&loop->arrays.at[i]))
            hold(loop, &loop->arrays.at[i]);
    flush_streams(loop);
    ipv_check(loop, loop->splits_commits ? mpipmem_state_commit_begin(loop->state)
                                         : mpipmem_state_commit(loop->state));
    for (size_t i = 0; i < loop->arrays.count; i++)
        begin_version(&loop->arrays.at[i], false);
    if (++loop->commits > loop->splits_commits)
        ipv_format1_drop(loop); /* the first commit is durable */
}

/* ---- After the loop ---- */

static void leave(struct ipv_loop *loop)
{
    for (size_t i = 0; i < loop->arrays.count; i++)
        if (!loop->arrays.at[i].is_copied)
            ipv_array_copy_back(&loop->arrays.at[i]);
    ipv_kernels_attach(NULL);
    is_running = is_running_here = false;
}

static void free_loop(struct ipv_loop *loop)
{
    if (loop->state)
        ipv_check(loop, mpipmem_state_drop(&loop->state));
    if (loop->comm != MPI_COMM_NULL)
        MPI_Comm_free(&loop->comm);
    free(loop);
}

static int free_kept(MPI_Comm comm, int key, void *loop, void *unused)
{
    (void)comm;
    (void)key;
    (void)unused;
    free_loop(loop);
    return MPI_SUCCESS;
}

/* MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF. */
static void keep_until_finalize(struct ipv_loop *loop)
{
    int key = MPI_KEYVAL_INVALID;
    ipv_check(loop, MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_kept, &key, NULL));
    ipv_check(loop, MPI_Comm_set_attr(MPI_COMM_SELF, key, loop));
    has_kept = true;
}

void mpipmem_ipv_end(struct ipv_loop *loop)
{
    if (loop->state) {
        ipv_kernels_wait_receives();
        ipv_check(loop, mpipmem_state_commit_end(loop->state));
        leave(loop);
        ipv_format1_drop(loop);
        ipv_report(loop);
    }
    ipv_format1_free(loop);
    ipv_layout_free(loop);
    if (loop->state && (loop->description->flags & IPV_KEEP))
        keep_until_finalize(loop);
    else
        free_loop(loop);
}

void mpipmem_ipv_unwind(struct ipv_loop *loop)
{
    if (loop->state)
        leave(loop);
    ipv_layout_free(loop);
}
