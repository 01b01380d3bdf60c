/*
 * What a kind of file system provides to the disk layer. Only src/backend includes this.
 *
 * Paths come without their prefix, and ranges are known to fit an off_t. Each operation has the
 * contract of its namesake in vfs.h, except where noted.
 */
#ifndef BACKEND_DRIVER_H
#define BACKEND_DRIVER_H

#include "backend/vfs.h"

/* OrangeFS refuses requests of more than 100 parts. */
#define BACKEND_LIST_MAX 64

/* A driver's handle starts with this. */
struct backend_file {
    const struct backend_driver *driver;
};

struct backend_driver {
    int (*open)(const char *path, int flags, unsigned mode, struct backend_file **disk);
    int (*duplicate)(struct backend_file *file, struct backend_file **copy);
    int (*close)(struct backend_file *disk);
    /* These two may move less than asked, and return how much. Reading 0 is the end of the file. */
    int64_t (*read)(struct backend_file *disk, void *data, size_t bytes, uint64_t offset);
    int64_t (*write)(struct backend_file *disk, const void *data, size_t bytes, uint64_t offset);
    /* Takes 1 to BACKEND_LIST_MAX pieces, 1 GiB at most, and returns how much it wrote. */
    int64_t (*write_list)(struct backend_file *disk, const struct backend_iovec *pieces,
                          size_t count);
    int (*truncate)(struct backend_file *disk, uint64_t size);
    int (*flush)(struct backend_file *disk);
    int (*fstat)(struct backend_file *disk, struct backend_stat *status);

    int (*stat)(const char *path, struct backend_stat *status);
    int (*remove)(const char *path);
    int (*rename)(const char *from, const char *to);
    int (*mkdir)(const char *path, unsigned mode);
    int (*rmdir)(const char *path);
    int (*set_mode)(const char *path, unsigned mode);
    int (*set_owner)(const char *path, uint32_t owner, uint32_t group);
    int (*list)(const char *path, backend_visitor *visit, void *context);

    /* The rest may be NULL. `reserve` and `next_data` may also give -EOPNOTSUPP. */
    int (*peek)(const char *path, struct backend_stat *status);
    void (*touch)(struct backend_file *file);
    int (*reserve)(struct backend_file *disk, uint64_t size);
    int (*next_data)(struct backend_file *disk, uint64_t offset, uint64_t *start, uint64_t *end);
    void (*start_flush)(struct backend_file *disk, uint64_t offset, uint64_t bytes);
    int (*revalidate)(struct backend_file *file);
    void (*revalidate_directory)(const char *path);
    bool (*accepts)(struct backend_file *file, uint64_t size);
    int (*name)(struct backend_file *file, char name[BACKEND_NAME_MAX]);
    bool (*is_local)(const char *path);
    bool (*is_writable)(const char *path);
    int (*link)(const char *from, const char *to);
    bool (*keep_only_hold)(struct backend_file *file);
    int (*hold)(struct backend_file *disk);
    int (*held)(struct backend_file *disk);
    int (*lock)(struct backend_file *disk);
    int (*flush_directory)(const char *path);
};

extern const struct backend_driver backend_posix;
extern const struct backend_driver backend_orangefs;

/* Makes `path` absolute, without ".", ".." or, if `follow_links`, any link that exists. */
int backend_resolve(const char *path, bool follow_links, char resolved[BACKEND_NAME_MAX]);

#endif
