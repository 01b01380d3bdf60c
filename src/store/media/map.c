#include "store/media/map.h"

#include "core/base/error.h"
#include "store/media/huge_pages.h"
#include "store/media/power_loss.h"

#include <errno.h>
#include <fcntl.h>
#include <libpmem.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

/* ---- Files ---- */

int store_map_resize(struct store_map *map, size_t size)
{
    int flags = map->on_dax ? MAP_SHARED_VALIDATE | MAP_SYNC : MAP_SHARED;
    size = CORE_MAX(size, 1);
    void *base = store_map_aligned(size, flags, map->fd, (off_t)map->offset);
    if (base == MAP_FAILED)
        return core_fail_errno(errno, "cannot map %zu bytes of %s", size, map->path);
    if (map->base)
        munmap(map->base, map->size);
    map->base = base;
    map->size = size;
    return 0;
}

static int open_map(const struct store *store, const char *name, int flags, size_t size,
                    struct store_map *map)
{
    *map =
        (struct store_map){.fd = -1, .flush = store->flush, .on_dax = store->medium == STORE_DAX};
    if (asprintf(&map->path, "%s/%s", store->path, name) < 0) {
        map->path = NULL;
        return core_fail_memory();
    }
    int error = store_open_file(store, name, O_RDWR | flags, &map->fd);
    if (!error)
        error = store_power_loss_attach(store, map, flags & O_CREAT);
    if (!error)
        error = store_map_resize(map, size ? size : (size_t)store_map_length(map));
    if (!error && flags & O_CREAT)
        error = store_flush_directory(store);
    if (error && flags & O_CREAT && map->fd >= 0)
        store_remove(store, name);
    if (error)
        store_map_close(map);
    return error;
}

int store_map_create(const struct store *store, const char *name, size_t size,
                     struct store_map *map)
{
    store_persist_point();
    return open_map(store, name, O_CREAT | O_EXCL, size, map);
}

int store_map_open(const struct store *store, const char *name, size_t size, struct store_map *map)
{
    return open_map(store, name, 0, size, map);
}

int store_map_view(const struct store_map *file, size_t offset, size_t bytes,
                   struct store_map *view)
{
    *view = (struct store_map){.offset = offset,
                               .is_view = true,
                               .fd = file->fd,
                               .flush = file->flush,
                               .on_dax = file->on_dax,
                               .path = file->path};
    int error = store_power_loss_attach_view(file, view);
    if (!error)
        error = store_map_resize(view, bytes);
    if (error)
        store_map_close(view);
    return error;
}

int64_t store_map_length(const struct store_map *map)
{
    struct stat status;
    return fstat(map->fd, &status) ? 0 : status.st_size;
}

static int fail_to_grow(const struct store_map *map, int number, size_t bytes)
{
    return core_fail_errno(number, "%scannot give %s %zu more bytes",
                           number == ENOSPC || number == EDQUOT ? "the store is full: " : "",
                           map->path, bytes);
}

int store_map_allocate(const struct store_map *map, size_t offset, size_t bytes)
{
    int number = 0;
    off_t start = (off_t)(map->offset + offset);
    while (bytes && (number = posix_fallocate(map->fd, start, (off_t)bytes)) == EINTR)
        continue;
    /* msync covers a file's metadata by itself, and with MAP_SYNC the first write fault does. */
    if (!number && map->on_dax && fdatasync(map->fd))
        number = errno;
    return number ? fail_to_grow(map, number, bytes) : 0;
}

void store_map_deallocate(const struct store_map *map, size_t offset, size_t bytes)
{
    fallocate(map->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(map->offset + offset),
              (off_t)bytes);
}

bool store_map_is_named(const struct store_map *map)
{
    struct stat status;
    return fstat(map->fd, &status) == 0 && status.st_nlink > 0;
}

void store_map_populate(const struct store_map *map, size_t offset, size_t bytes)
{
    size_t skew = offset % (size_t)getpagesize();
    /* On a disk this would dirty the pages, and the next msync would write them all. */
    if (map->flush != CORE_FLUSH_MSYNC)
        madvise(map->base + offset - skew, bytes + skew, MADV_POPULATE_WRITE);
}

void store_map_prefetch(const struct store_map *map)
{
    madvise(map->base, map->size, MADV_POPULATE_READ);
}

void store_map_use_small_pages(const struct store_map *map)
{
    /* A fault would read ahead into folios of up to 2 MiB. Reading on request makes single pages,
     * but no more of them in a call than the device's read-ahead allows. */
    const size_t step = 128 * CORE_KIB;
    madvise(map->base, map->size, MADV_RANDOM);
    for (size_t at = 0; at < map->size; at += step)
        madvise(map->base + at, CORE_MIN(step, map->size - at), MADV_WILLNEED);
}

int store_map_write(const struct store_map *map, size_t offset, const void *from, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pwrite(map->fd, (const char *)from + done, bytes - done,
                               (off_t)(map->offset + offset + done));
        if (count < 0 && errno != EINTR)
            return fail_to_grow(map, errno, bytes - done);
        done += CORE_MAX(count, 0);
    }
    return 0;
}

/* ---- msync ---- */

/*
 * An msync costs a trip to the disk however little it writes, and skips clean pages. So a thread
 * only records one range around all that it has flushed, and the fence syncs that once.
 */
static _Thread_local struct pending {
    const char *base;
    size_t start, end;
    int error; /* of an msync that had to come early */
} pending;

static void sync_pending(void)
{
    size_t start = pending.start - pending.start % (size_t)getpagesize();
    if (pending.base && msync((char *)pending.base + start, pending.end - start, MS_SYNC) &&
        errno != ENOMEM)
        pending.error = errno;
    pending.base = NULL;
}

static void add_pending(const struct store_map *map, const char *at, size_t bytes)
{
    size_t start = at - map->base;
    if (pending.base != map->base) {
        sync_pending();
        pending = (struct pending){map->base, start, start, pending.error};
    }
    pending.start = CORE_MIN(pending.start, start);
    pending.end = CORE_MAX(pending.end, start + bytes);
}

/* ---- Cache lines ---- */

/* On Arm, a write-back is no store, and libpmem's one barrier, DMB ISHST, orders only stores. */
#ifdef __aarch64__
#define ARM_BARRIER(instruction) __asm__ volatile(instruction ::: "memory")
#else
#define ARM_BARRIER(instruction) ((void)0)
#endif

static void write_lines_back(const void *at, size_t bytes)
{
    ARM_BARRIER("dmb ish"); /* what other threads have handed over is in the lines by then */
    pmem_flush(at, bytes);
}

static void await_lines(void)
{
    pmem_drain();
    ARM_BARRIER("dsb sy"); /* they have reached the medium before anything else happens */
}

/* ---- Flushes ---- */

void store_flush(const struct store_map *map, const void *at, size_t bytes)
{
    if (map->flush == CORE_FLUSH_NONE || !bytes)
        return;
    if (map->shadow)
        store_power_loss_flush(map, at, bytes);
    else if (map->flush == CORE_FLUSH_CPU)
        write_lines_back(at, bytes);
    else
        add_pending(map, at, bytes);
}

void store_copy(const struct store_map *map, void *to, const void *from, size_t bytes)
{
    if (map->flush == CORE_FLUSH_CPU && !map->shadow) {
        pmem_memcpy_nodrain(to, from, bytes);
    } else if (bytes) {
        memcpy(to, from, bytes);
        store_flush(map, to, bytes);
    }
}

void store_stream(const struct store_map *map, void *to, const void *from, size_t bytes)
{
    if (map->flush == CORE_FLUSH_CPU && !map->shadow)
        pmem_memcpy(to, from, bytes, PMEM_F_MEM_NONTEMPORAL | PMEM_F_MEM_NODRAIN);
    else
        store_copy(map, to, from, bytes);
}

void store_fill(const struct store_map *map, void *to, int value, size_t bytes)
{
    if (map->flush == CORE_FLUSH_CPU && !map->shadow) {
        pmem_memset_nodrain(to, value, bytes);
    } else {
        memset(to, value, bytes);
        store_flush(map, to, bytes);
    }
}

int store_fence(const struct store_map *map)
{
    /* Even with nothing to flush, a kill must not see later stores without the earlier ones. */
    atomic_thread_fence(memory_order_release);
    if (map->shadow)
        return store_power_loss_fence(map);
    if (map->flush == CORE_FLUSH_CPU) {
        await_lines();
    } else if (map->flush == CORE_FLUSH_MSYNC) {
        sync_pending();
        int number = pending.error;
        pending.error = 0;
        if (number)
            return core_fail_errno(number, "cannot flush %s", map->path);
    }
    return 0;
}

/* ---- Closing ---- */

void store_map_close(struct store_map *map)
{
    if (!map->path)
        return;
    store_power_loss_detach(map);
    if (pending.base == map->base) /* the address may soon be another file's */
        pending.base = NULL;
    if (map->base)
        munmap(map->base, map->size);
    if (!map->is_view) {
        if (map->fd >= 0)
            close(map->fd);
        free(map->path);
    }
    *map = (struct store_map){0};
}
