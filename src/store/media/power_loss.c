#include "store/media/power_loss.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/hints/table.h"
#include "store/media/power_loss_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

/* ---- The setting and the count ---- */

static struct {
    bool on, malformed;
    uint64_t seed, last_point;
    _Atomic uint64_t own_count, *count;
    struct store_lru *cache;
} mode;

/* Seeds differ in the share of unflushed lines that survive: none, a half, or nearly all. */
static const unsigned kept_of_8[] = {4, 0, 4, 7};
enum { SEED_THAT_KEEPS_NONE = 1 };

/* The bytes of the simulated cache; 0 if there is none. */
static int read_cache_size(int64_t *bytes)
{
    static const struct core_hint setting = {.key = "MPIPMEM_TEST_CACHE",
                                             .type = CORE_HINT_SIZE,
                                             .offset = offsetof(struct core_hints, cache_size),
                                             .least = STORE_LINE,
                                             .most = 4 * CORE_GIB,
                                             .accepted = "a size from 64 to 4G"};
    const char *text = getenv(setting.key);
    struct core_hints parsed = {0};
    int error = text && *text ? core_hint_parse(&setting, text, &parsed) : 0;
    *bytes = error ? 0 : parsed.cache_size;
    return error;
}

static void read_mode(void)
{
    const char *text = getenv("MPIPMEM_TEST_POWER_LOSS");
    mode.count = &mode.own_count;
    if (!text || !*text)
        return;
    char *end;
    mode.seed = strtoull(text, &end, 10);
    if (end != text && *end == ':')
        mode.malformed = !(mode.last_point = strtoull(end + 1, &end, 10));
    mode.malformed |= *end != '\0';
    mode.on = !mode.malformed;
    int64_t bytes;
    if (mode.on && read_cache_size(&bytes) == 0 && bytes) {
        mode.cache = store_lru_create((size_t)bytes / STORE_LINE);
        mode.seed = SEED_THAT_KEEPS_NONE;
    }
}

bool store_power_loss_is_on(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_mode);
    return mode.on;
}

int store_power_loss_check(void)
{
    int64_t bytes;
    if (store_power_loss_is_on() && !mode.cache) {
        int error = read_cache_size(&bytes);
        return error || !bytes ? error : core_fail_memory();
    }
    if (!mode.malformed)
        return 0;
    return core_fail(MPI_ERR_INFO_VALUE,
                     "MPIPMEM_TEST_POWER_LOSS cannot be \"%s\": it takes SEED or SEED:N, N from 1",
                     getenv("MPIPMEM_TEST_POWER_LOSS"));
}

void store_power_loss_join_job(void)
{
    int counting = store_power_loss_is_on() && mode.last_point;
    PMPI_Allreduce(MPI_IN_PLACE, &counting, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (!counting)
        return;
    char name[64];
    snprintf(name, sizeof name, "/mpipmem-points-%016" PRIx64, core_job.id);
    int fd = shm_open(name, O_RDWR | O_CREAT, 0600);
    void *count = MAP_FAILED;
    if (fd >= 0 && posix_fallocate(fd, 0, sizeof *mode.count) == 0)
        count = mmap(NULL, sizeof *mode.count, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (count != MAP_FAILED)
        mode.count = count;
    if (fd >= 0)
        close(fd);
    /* Every rank has the counter before its name goes. */
    PMPI_Barrier(MPI_COMM_WORLD);
    shm_unlink(name);
}

void store_persist_point(void)
{
    if (store_power_loss_is_on() && mode.last_point && ++*mode.count >= mode.last_point)
        raise(SIGKILL);
}

/* ---- Shadows ---- */

/*
 * A shadow is named after its file's inode. It holds the seed, in a first page that is written
 * once the rest is whole, and then the file's durable bytes. Two of its bytes serve as locks.
 */
#define PREFIX "~medium-"
enum { IN_USE, CHANGING };
enum { PIECE = 64 * 1024 };

struct store_shadow {
    int fd;        /* a view has that of its file */
    size_t offset; /* of the mapping in the file */
    /* For the simulated cache: where the file was mapped at its last flush, if it has had one. */
    const char *base;
    size_t size;
    LIST_ENTRY(store_shadow) link;
};

static LIST_HEAD(, store_shadow) mapped = LIST_HEAD_INITIALIZER(mapped);

struct shadow_head {
    uint64_t whole, seed;
};

/* Locks on a file exclude other descriptions of it, not other threads. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

static bool lock_byte(int fd, int byte, short type, int command)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    int failed;
    while ((failed = fcntl(fd, command, &lock)) && errno == EINTR)
        continue;
    return !failed;
}

static void name_shadow(uint64_t inode, char name[64])
{
    snprintf(name, 64, PREFIX "%" PRIu64, inode);
}

bool store_power_loss_owns(const char *name)
{
    return strncmp(name, PREFIX, strlen(PREFIX)) == 0;
}

uint64_t store_power_loss_inode(const struct store *store, const char *name)
{
    struct stat status;
    return fstatat(store->fd, name, &status, AT_SYMLINK_NOFOLLOW) ? 0 : status.st_ino;
}

void store_power_loss_drop(const struct store *store, uint64_t inode)
{
    char name[64];
    name_shadow(inode, name);
    if (inode)
        unlinkat(store->fd, name, 0);
}

void store_power_loss_sweep(const struct store *parent, const char *directory)
{
    int fd = openat(parent->fd, directory, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    if (!entries)
        return;
    bool only_shadows = true;
    for (int pass = 0; pass < 2 && only_shadows; pass++) {
        rewinddir(entries);
        for (const struct dirent *entry; (entry = readdir(entries));) {
            if (!store_power_loss_owns(entry->d_name))
                only_shadows &= entry->d_name[0] == '.';
            else if (pass)
                unlinkat(fd, entry->d_name, 0);
        }
    }
    closedir(entries);
}

/* Gives the file's lines their fate. One lost in a cut that was itself cut short stays lost. */
static bool cut_piece(char *live, const char *durable, size_t bytes, off_t offset, uint64_t seed)
{
    bool changed = false;
    for (size_t at = 0; at < bytes; at += STORE_LINE) {
        size_t length = CORE_MIN(STORE_LINE, bytes - at);
        uint64_t line = offset + at;
        if (memcmp(live + at, durable + at, length) != 0 &&
            core_hash(&line, sizeof line, seed) % 8 >= kept_of_8[seed % 4]) {
            memcpy(live + at, durable + at, length);
            changed = true;
        }
    }
    return changed;
}

/* Makes the cut if there is a `head`; with `renew`, leaves the shadow equal to the file. */
static bool settle(int file, int shadow, const struct shadow_head *head, bool renew)
{
    char *live = malloc(2 * PIECE), *durable = live + PIECE;
    bool done = live;
    for (off_t at = 0; done && (at = lseek(file, at, SEEK_DATA)) >= 0; at += PIECE) {
        at -= at % PIECE;
        ssize_t bytes = pread(file, live, PIECE, at);
        memset(durable, 0, PIECE);
        done = bytes >= 0 && pread(shadow, durable, PIECE, STORE_PAGE + at) >= 0;
        if (done && head && cut_piece(live, durable, bytes, at, head->seed))
            done = pwrite(file, live, bytes, at) == bytes;
        if (done && renew && memcmp(live, durable, bytes) != 0)
            done = pwrite(shadow, live, bytes, STORE_PAGE + at) == bytes;
    }
    free(live);
    return done;
}

/* What the first to map a file does. */
static bool take_over(int file, int shadow, bool created)
{
    struct shadow_head head = {0}, fresh = {mode.on, mode.seed};
    if (!created && pread(shadow, &head, sizeof head, 0) != sizeof head)
        head.whole = false;
    if (!head.whole && ftruncate(shadow, 0))
        return false;
    return settle(file, shadow, head.whole ? &head : NULL, mode.on) &&
           pwrite(shadow, &fresh, sizeof fresh, 0) == sizeof fresh;
}

int store_power_loss_attach(const struct store *store, struct store_map *map, bool created)
{
    struct stat status = {0};
    fstat(map->fd, &status);
    char name[64];
    name_shadow(status.st_ino, name);
    bool on = store_power_loss_is_on();
    if (!on && !store_has(store, name))
        return 0;
    int fd, error = store_open_file(store, name, O_RDWR | (on ? O_CREAT : 0), &fd);
    if (error)
        return on || error != MPI_ERR_NO_SUCH_FILE ? error : 0;

    lock_byte(fd, CHANGING, F_WRLCK, F_OFD_SETLKW);
    bool first = lock_byte(fd, IN_USE, F_WRLCK, F_OFD_SETLK);
    if (first && !take_over(map->fd, fd, created))
        error = core_fail_errno(errno, "cannot keep the power-loss shadow of %s", map->path);
    if (first && !on && !error)
        unlinkat(store->fd, name, 0);
    lock_byte(fd, IN_USE, on ? F_RDLCK : F_UNLCK, F_OFD_SETLK);
    lock_byte(fd, CHANGING, F_UNLCK, F_OFD_SETLK);

    if (on && !error && !(map->shadow = calloc(1, sizeof *map->shadow)))
        error = core_fail_memory();
    if (map->shadow)
        map->shadow->fd = fd;
    else
        close(fd);
    return error;
}

int store_power_loss_attach_view(const struct store_map *file, struct store_map *view)
{
    if (!file->shadow)
        return 0;
    if (!(view->shadow = malloc(sizeof *view->shadow)))
        return core_fail_memory();
    *view->shadow = (struct store_shadow){.fd = file->shadow->fd, .offset = view->offset};
    return 0;
}

/* ---- The simulated cache ---- */

bool store_power_loss_has_cache(void)
{
    return store_power_loss_is_on() && mode.cache;
}

static void note_mapping(const struct store_map *map)
{
    pthread_mutex_lock(&changing);
    if (!map->shadow->base)
        LIST_INSERT_HEAD(&mapped, map->shadow, link);
    map->shadow->base = map->base;
    map->shadow->size = map->size;
    pthread_mutex_unlock(&changing);
}

/* Evicted lines reach the medium, if they belong to a store. One that cannot be written is lost. */
static void write_back(uintptr_t first_line, uintptr_t end_line)
{
    const struct store_shadow *shadow;
    LIST_FOREACH(shadow, &mapped, link)
    {
        uintptr_t base = (uintptr_t)shadow->base;
        uintptr_t from = CORE_MAX(first_line * STORE_LINE, base);
        uintptr_t to = CORE_MIN(end_line * STORE_LINE, base + shadow->size);
        if (from < to && pwrite(shadow->fd, (const void *)from, to - from,
                                (off_t)(STORE_PAGE + shadow->offset + from - base)) < 0)
            core_warn_once("the simulated cache cannot write back: %s", strerror(errno));
    }
}

void store_power_loss_access(const void *at, size_t bytes)
{
    if (!store_power_loss_has_cache() || !bytes)
        return;
    uintptr_t first = 0, end = 0; /* a run of evicted lines */
    pthread_mutex_lock(&changing);
    for (uintptr_t line = (uintptr_t)at / STORE_LINE;
         line <= ((uintptr_t)at + bytes - 1) / STORE_LINE; line++) {
        uintptr_t evicted = store_lru_use(mode.cache, line);
        if (evicted && evicted != end) {
            write_back(first, end);
            first = evicted;
        }
        if (evicted)
            end = evicted + 1;
    }
    write_back(first, end);
    pthread_mutex_unlock(&changing);
}

/* ---- Flushes ---- */

/* The lines that this thread has flushed and not yet fenced. */
static _Thread_local struct {
    struct flushed {
        const struct store_shadow *shadow;
        int fd;            /* the shadow's */
        size_t start, end; /* in the file */
    } * ranges;
    size_t count, room;
} pending;

static void add_pending(const struct store_map *map, const void *at, size_t bytes)
{
    size_t offset = map->offset + ((const char *)at - map->base);
    struct flushed range = {map->shadow, map->shadow->fd, offset - offset % STORE_LINE,
                            core_round_up((int64_t)(offset + bytes), STORE_LINE)};
    struct flushed *last = pending.count ? &pending.ranges[pending.count - 1] : NULL;
    if (last && last->shadow == range.shadow && range.start >= last->start &&
        range.start <= last->end) {
        last->end = CORE_MAX(last->end, range.end);
        return;
    }
    if (!pending.ranges || pending.count == pending.room) {
        void *more = realloc(pending.ranges, (2 * pending.room + 16) * sizeof range);
        if (!more)
            return;
        pending.ranges = more;
        pending.room = 2 * pending.room + 16;
    }
    pending.ranges[pending.count++] = range;
}

void store_power_loss_flush(const struct store_map *map, const void *at, size_t bytes)
{
    add_pending(map, at, bytes);
    if (mode.cache)
        note_mapping(map);
}

static bool copy_to_shadow(int file, const struct flushed *range)
{
    char lines[4 * STORE_PAGE];
    for (size_t at = range->start; at < range->end; at += sizeof lines) {
        ssize_t bytes = pread(file, lines, CORE_MIN(sizeof lines, range->end - at), (off_t)at);
        if (bytes < 0 || pwrite(range->fd, lines, bytes, (off_t)(STORE_PAGE + at)) != bytes)
            return false;
    }
    return true;
}

/* Takes the ranges of the map's file off the list and to the shadow, or just drops the map's own.
 */
static bool retire(const struct store_map *map, bool durable)
{
    size_t kept = 0;
    bool done = true;
    for (size_t i = 0; i < pending.count; i++) {
        struct flushed range = pending.ranges[i];
        if (durable ? range.fd != map->shadow->fd : range.shadow != map->shadow)
            pending.ranges[kept++] = range;
        else if (durable)
            done &= copy_to_shadow(map->fd, &range);
    }
    pending.count = kept;
    return done;
}

int store_power_loss_fence(const struct store_map *map)
{
    store_persist_point();
    /* Unlocked, a copy of a shared line could overtake a newer one. */
    pthread_mutex_lock(&changing);
    lock_byte(map->shadow->fd, CHANGING, F_WRLCK, F_OFD_SETLKW);
    int error = retire(map, true) ? 0 : core_fail_errno(errno, "cannot flush %s", map->path);
    lock_byte(map->shadow->fd, CHANGING, F_UNLCK, F_OFD_SETLK);
    pthread_mutex_unlock(&changing);
    return error;
}

void store_power_loss_detach(struct store_map *map)
{
    if (!map->shadow)
        return;
    retire(map, false);
    if (map->shadow->base) {
        pthread_mutex_lock(&changing);
        LIST_REMOVE(map->shadow, link);
        pthread_mutex_unlock(&changing);
    }
    if (!map->is_view)
        close(map->shadow->fd);
    free(map->shadow);
    map->shadow = NULL;
}
