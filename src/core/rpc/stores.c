#include "core/rpc/stores.h"

#include "core/base/error.h"
#include "core/rpc/collective.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x2000
#endif

/* ---- Paths ---- */

struct text {
    char *at;
    size_t length;
    bool escape; /* the characters that are special in a glob */
};

static void append(struct text *text, const char *more, size_t count, bool escape)
{
    for (size_t i = 0; i < count; i++) {
        bool repeated = more[i] == '/' && text->length && text->at[text->length - 1] == '/';
        if (repeated || text->length + 2 >= PATH_MAX)
            continue;
        if (escape && strchr("*?[\\", more[i]))
            text->at[text->length++] = '\\';
        text->at[text->length++] = more[i];
    }
}

static int expand(const char *pattern, const char *rank, struct text *text)
{
    char directory[PATH_MAX];
    if (pattern[0] != '/') {
        if (!getcwd(directory, sizeof directory))
            return core_fail_errno(errno, "cannot find the working directory");
        append(text, directory, strlen(directory), text->escape);
        append(text, "/", 1, false);
    }
    for (const char *c = pattern; *c; c++) {
        if (*c != '%')
            append(text, c, 1, text->escape);
        else if (*++c == 'r')
            append(text, rank, strlen(rank), false);
        else if (*c == 'h')
            append(text, core_host_name(), strlen(core_host_name()), text->escape);
        else if (*c == '%')
            append(text, c, 1, false);
        else
            return core_fail(MPI_ERR_INFO_VALUE, "only r, h or %% may follow a %%");
    }
    if (text->length + 2 >= PATH_MAX)
        return core_fail(MPI_ERR_INFO_VALUE, "the path is too long");
    if (text->length > 1 && text->at[text->length - 1] == '/')
        text->length--;
    text->at[text->length] = '\0';
    return 0;
}

int core_path_expand_as(const char *pattern, int rank, char path[PATH_MAX])
{
    char number[16];
    snprintf(number, sizeof number, "%d", rank);
    return expand(pattern, number, &(struct text){.at = path});
}

int core_path_expand(const char *pattern, char path[PATH_MAX])
{
    return core_path_expand_as(pattern, core_job.rank, path);
}

int core_path_glob(const char *pattern, char glob[PATH_MAX])
{
    return expand(pattern, "[0-9]*", &(struct text){.at = glob, .escape = true});
}

bool core_path_is_per_rank(const char *pattern)
{
    for (const char *c = strchr(pattern, '%'); c && c[1]; c = strchr(c + 2, '%')) {
        if (c[1] == 'r')
            return true;
    }
    return false;
}

/* Opens the last directory that exists on the way to `path`, which starts with / or ./ */
static int open_nearest(char *path)
{
    int fd;
    while ((fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0 && strlen(path) > 1) {
        char *slash = strrchr(path, '/');
        slash[slash == path] = '\0';
    }
    return fd;
}

uint64_t core_path_mount(const char *pattern)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%.*s", *pattern == '/' ? "" : "./", (int)strcspn(pattern, "%"),
             pattern);
    uint64_t root[2] = {0}; /* its device and its inode */
    struct statx status;
    int fd = open_nearest(path);
    while (fd >= 0 && statx(fd, "", AT_EMPTY_PATH, STATX_INO, &status) == 0) {
        uint64_t device = (uint64_t)status.stx_dev_major << 32 | status.stx_dev_minor;
        /* Before Linux 5.8 nothing marks a mount's root, but the device changes above most. */
        if (root[1] && (device != root[0] || status.stx_ino == root[1]))
            break;
        root[0] = device;
        root[1] = status.stx_ino;
        if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
            break;
        int parent = openat(fd, "..", O_PATH | O_CLOEXEC);
        close(fd);
        fd = parent;
    }
    if (fd >= 0)
        close(fd);
    return core_hash(root, sizeof root, 0);
}

struct core_place core_place_of(const char *pattern)
{
    char path[PATH_MAX];
    const char *name = core_path_expand(pattern, path) ? pattern : path;
    uint64_t host = core_job_host();
    return (struct core_place){host, core_hash_text(name, host ^ core_path_mount(pattern))};
}

/* ---- Stores ---- */

static void number_stores(const struct core_place *places, struct core_keyed *pairs,
                          struct core_stores *stores)
{
    for (int rank = 0; rank < stores->ranks; rank++)
        pairs[rank] = (struct core_keyed){places[rank].store, rank};
    core_sort_keyed(pairs, stores->ranks);
    for (int i = 0, leader = 0; i < stores->ranks; i++) {
        if (i == 0 || pairs[i].key != pairs[i - 1].key)
            leader = pairs[i].index;
        stores->of_rank[pairs[i].index] = leader;
    }
    for (int rank = 0; rank < stores->ranks; rank++) {
        int leader = stores->of_rank[rank];
        if (leader == rank)
            stores->store[stores->count] = (struct core_store){places[rank], rank, 0, 0};
        stores->of_rank[rank] = leader == rank ? stores->count++ : stores->of_rank[leader];
        stores->store[stores->of_rank[rank]].members++;
    }
}

static uint64_t node_of(const struct core_stores *stores, int store)
{
    return core_node_of(stores->store[store].place.host);
}

/* The ring holds every node's first store, then every node's second, and so on. */
static void order_ring(struct core_keyed *pairs, struct core_stores *stores)
{
    for (int i = 0; i < stores->count; i++)
        pairs[i] = (struct core_keyed){node_of(stores, i), i};
    core_sort_keyed(pairs, stores->count);
    uint64_t node = 0, round = 0, first = 0;
    for (int i = 0; i < stores->count; i++, round++) {
        if (i == 0 || pairs[i].key != node) {
            node = pairs[i].key;
            first = pairs[i].index;
            round = 0;
        }
        pairs[i].key = round << 32 | first;
    }
    core_sort_keyed(pairs, stores->count);
    for (int i = 0; i < stores->count; i++) {
        stores->ring[i] = pairs[i].index;
        stores->store[pairs[i].index].position = i;
    }
}

int core_stores_make(const struct core_place *places, int ranks, struct core_stores *stores)
{
    struct core_keyed *pairs = calloc(ranks, sizeof *pairs);
    *stores = (struct core_stores){
        .ranks = ranks,
        .of_rank = calloc(ranks, sizeof *stores->of_rank),
        .store = calloc(ranks, sizeof *stores->store),
        .ring = calloc(ranks, sizeof *stores->ring),
    };
    bool made = pairs && stores->of_rank && stores->store && stores->ring;
    if (made) {
        number_stores(places, pairs, stores);
        order_ring(pairs, stores);
    } else {
        core_stores_free(stores);
    }
    free(pairs);
    return made ? 0 : core_fail_memory();
}

int core_stores_of_places(MPI_Comm comm, struct core_place here, struct core_stores *stores)
{
    int ranks;
    PMPI_Comm_size(comm, &ranks);
    *stores = (struct core_stores){0};
    struct core_place *places = calloc(ranks, sizeof *places);
    int error = core_agree(comm, places ? 0 : core_fail_memory());
    if (!error) {
        error = core_from_mpi(
            PMPI_Allgather(&here, sizeof here, MPI_BYTE, places, sizeof here, MPI_BYTE, comm));
        error = core_agree(comm, error ? error : core_stores_make(places, ranks, stores));
    }
    if (error)
        core_stores_free(stores);
    free(places);
    return error;
}

int core_stores_of_job(const char *pattern, struct core_stores *stores)
{
    if (!core_job.places) {
        struct core_place here = core_place_of(pattern ? pattern : "");
        return core_stores_make(&here, 1, stores);
    }
    if (!pattern)
        return core_stores_make(core_job.places, core_job.size, stores);

    struct core_place *places = calloc(core_job.size, sizeof *places);
    if (!places)
        return core_fail_memory();
    bool per_rank = core_path_is_per_rank(pattern);
    for (int rank = 0; rank < core_job.size; rank++) {
        uint64_t host = core_job.places[rank].host;
        places[rank] = (struct core_place){host, per_rank ? (uint64_t)rank : host};
    }
    int error = core_stores_make(places, core_job.size, stores);
    free(places);
    return error;
}

enum preference { NEW_NODE, OTHER_NODE, ANY_NODE };

static bool suits(const struct core_stores *stores, int store, int candidate,
                  enum preference preference, const int chosen[], int count)
{
    uint64_t node = node_of(stores, candidate);
    for (int i = 0; i < count; i++) {
        if (chosen[i] == candidate ||
            (preference == NEW_NODE && node_of(stores, chosen[i]) == node))
            return false;
    }
    return preference == ANY_NODE || node != node_of(stores, store);
}

int core_stores_neighbours(const struct core_stores *stores, int store, int copies,
                           int neighbours[])
{
    if (copies >= stores->count)
        return core_fail(MPI_ERR_INFO_VALUE,
                         "pmem_failsafe=log with pmem_copies=%d needs %d stores, and there %s %d: "
                         "run on more hosts, put %%r in pmem_path, lower pmem_copies or drop log",
                         copies, copies + 1, stores->count == 1 ? "is" : "are", stores->count);
    int count = 0;
    for (int preference = NEW_NODE; count < copies; preference++) {
        for (int step = 1; step < stores->count && count < copies; step++) {
            int candidate = stores->ring[(stores->store[store].position + step) % stores->count];
            if (suits(stores, store, candidate, preference, neighbours, count))
                neighbours[count++] = candidate;
        }
    }
    return 0;
}

void core_stores_free(struct core_stores *stores)
{
    free(stores->of_rank);
    free(stores->store);
    free(stores->ring);
    memset(stores, 0, sizeof *stores);
}

int core_world_ranks(MPI_Comm comm, int **world)
{
    int size;
    PMPI_Comm_size(comm, &size);
    int *ranks = calloc(2 * (size_t)size, sizeof *ranks);
    if (!(*world = ranks))
        return core_fail_memory();
    for (int i = 0; i < size; i++)
        ranks[size + i] = i;
    MPI_Group group, all;
    PMPI_Comm_group(comm, &group);
    PMPI_Comm_group(MPI_COMM_WORLD, &all);
    PMPI_Group_translate_ranks(group, size, ranks + size, all, ranks);
    PMPI_Group_free(&group);
    PMPI_Group_free(&all);
    return 0;
}
