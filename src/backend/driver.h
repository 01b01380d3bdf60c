/*
 * What a kind of file system provides to the disk layer. Only disk*.c include this.
 *
 * Paths come without their prefix, and ranges are known to fit an off_t. Each operation has the
 * contract of its namesake in disk.h, except where noted.
 */
#ifndef CACHE_DISK_DRIVER_H
#define CACHE_DISK_DRIVER_H

#include "mpiio-cache/disk.h"

/* OrangeFS refuses requests of more than 100 parts. */
#define CACHE_DISK_LIST_MAX 64

/* A driver's handle starts with this. */
struct cache_disk {
    const struct cache_disk_driver *driver;
};

struct cache_disk_driver {
    int (*open)(const char *path, int flags, unsigned mode, struct cache_disk **disk);
    int (*close)(struct cache_disk *disk);
    /* These two may move less than asked, and return how much. Reading 0 is the end of the file. */
    int64_t (*read)(struct cache_disk *disk, void *data, size_t bytes, uint64_t offset);
    int64_t (*write)(struct cache_disk *disk, const void *data, size_t bytes, uint64_t offset);
    /* Takes 1 to CACHE_DISK_LIST_MAX pieces, 1 GiB at most, and returns how much it wrote. */
    int64_t (*write_list)(struct cache_disk *disk, const struct cache_disk_piece *pieces,
                          size_t count);
    int (*truncate)(struct cache_disk *disk, uint64_t size);
    int (*flush)(struct cache_disk *disk);
    int (*fstat)(struct cache_disk *disk, struct cache_disk_stat *status);

    int (*stat)(const char *path, struct cache_disk_stat *status);
    int (*remove)(const char *path);
    int (*rename)(const char *from, const char *to);
    int (*mkdir)(const char *path, unsigned mode);
    int (*rmdir)(const char *path);
    int (*set_mode)(const char *path, unsigned mode);
    int (*set_owner)(const char *path, uint32_t owner, uint32_t group);
    int (*list)(const char *path, cache_disk_visitor *visit, void *context);

    /* The rest may be NULL. `reserve` and `next_data` may also give -EOPNOTSUPP. */
    int (*reserve)(struct cache_disk *disk, uint64_t size);
    int (*next_data)(struct cache_disk *disk, uint64_t offset, uint64_t *start, uint64_t *end);
    void (*start_flush)(struct cache_disk *disk, uint64_t offset, uint64_t bytes);
    int (*hold)(struct cache_disk *disk);
    int (*held)(struct cache_disk *disk);
    int (*lock)(struct cache_disk *disk);
    int (*flush_directory)(const char *path);
};

extern const struct cache_disk_driver cache_disk_posix;
extern const struct cache_disk_driver cache_disk_orangefs;

/* Makes `path` absolute, without ".", ".." or, if `follow_links`, any link that exists. */
int cache_disk_resolve(const char *path, bool follow_links, char resolved[CACHE_DISK_NAME_MAX]);

#endif
