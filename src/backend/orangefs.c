/*
 * The disk layer's driver for "pvfs2:" names, over the system interface of OrangeFS's client
 * library. It needs no mount and, unlike the FUSE client, has a flush that reaches the servers.
 *
 * That interface keeps global state and has no open files, only object references. So one mutex
 * covers every call, and a handle is a reference plus the right to write.
 */
#include "config.h"

#include "backend/driver.h"

#ifdef HAVE_ORANGEFS

#include <errno.h>
#include <pthread.h>
#include <pvfs2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define ENTRIES_PER_REQUEST 64

/* Where the library prints, or 0 for nowhere. It exports this, but installs no header for it. */
extern int gossip_facility __attribute__((weak));

struct orangefs_disk {
    struct backend_file base;
    PVFS_object_ref object;
    bool writable;
};

/* Where a path lies: in which volume, and under which name there. */
struct place {
    PVFS_fs_id volume;
    char path[BACKEND_NAME_MAX];
};

static struct {
    pthread_mutex_t mutex;
    const PVFS_util_tab *volumes; /* NULL until the library is started */
    PVFS_credential credential;
} client = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* Turns a result of the library into 0 or a negative errno. */
static int checked(PVFS_error result)
{
    if (result >= 0)
        return 0;
    if (IS_PVFS_NON_ERRNO_ERROR(-result) || !IS_PVFS_ERROR(-result))
        return -EIO;
    int number = PVFS_get_errno_mapping(result);
    return number > 0 ? -number : -EIO;
}

static int start_library(void)
{
    const PVFS_util_tab *volumes = PVFS_util_parse_pvfstab(NULL);
    if (!volumes)
        return -ENOMEDIUM;
    int error = checked(PVFS_sys_initialize(GOSSIP_NO_DEBUG));
    if (!error)
        error = checked(PVFS_util_gen_credential_defaults(&client.credential));
    if (error)
        return error;
    /* By default, sizes and names are cached for a minute: other hosts' changes would be missed. */
    PVFS_sys_set_info(PVFS_SYS_ACACHE_TIMEOUT_MSECS, 0);
    PVFS_sys_set_info(PVFS_SYS_NCACHE_TIMEOUT_MSECS, 0);
    client.volumes = volumes;
    return 0;
}

/* Takes the mutex, even when it fails: every path from here ends in leave(). */
static int enter(void)
{
    pthread_mutex_lock(&client.mutex);
    return client.volumes ? checked(PVFS_util_refresh_credential(&client.credential))
                          : start_library();
}

static int leave(int error)
{
    pthread_mutex_unlock(&client.mutex);
    return error;
}

/* The length of `mount` less final slashes if `path` lies under it, or else -1. */
static long mount_length(const char *mount, const char *path)
{
    size_t length = strlen(mount);
    while (length > 0 && mount[length - 1] == '/')
        length--;
    bool under = strncmp(mount, path, length) == 0 && (path[length] == '/' || !path[length]);
    return under ? (long)length : -1;
}

/* Contacts only the volume that holds `path`, so that another one being down delays nobody. */
static int locate(const char *path, struct place *place)
{
    int error = backend_resolve(path, false, place->path);
    if (error)
        return error;
    struct PVFS_sys_mntent *volume = NULL;
    long longest = -1;
    for (int i = 0; i < client.volumes->mntent_count; i++) {
        long length = mount_length(client.volumes->mntent_array[i].mnt_dir, place->path);
        if (length > longest) {
            longest = length;
            volume = &client.volumes->mntent_array[i];
        }
    }
    if (!volume)
        return -ENOMEDIUM;
    if (volume->fs_id == PVFS_FS_ID_NULL)
        error = checked(PVFS_sys_fs_add(volume));
    place->volume = volume->fs_id;
    const char *inside = place->path[longest] ? place->path + longest : "/";
    memmove(place->path, inside, strlen(inside) + 1);
    return error == -EEXIST ? 0 : error;
}

static int look_up_in(PVFS_fs_id volume, char *path, PVFS_object_ref *object)
{
    PVFS_sysresp_lookup found = {0};
    int error = checked(
        PVFS_sys_lookup(volume, path, &client.credential, &found, PVFS2_LOOKUP_LINK_FOLLOW, NULL));
    *object = found.ref;
    return error;
}

static int look_up(const char *path, PVFS_object_ref *object)
{
    struct place place;
    int error = locate(path, &place);
    return error ? error : look_up_in(place.volume, place.path, object);
}

static int look_up_parent(const char *path, PVFS_object_ref *parent, char entry[PVFS_NAME_MAX])
{
    struct place place;
    int error = locate(path, &place);
    if (error)
        return error;
    char *slash = strrchr(place.path, '/');
    size_t length = strlen(slash + 1);
    if (length == 0)
        return -EEXIST; /* the volume's root */
    if (length >= PVFS_NAME_MAX)
        return -ENAMETOOLONG;
    memcpy(entry, slash + 1, length + 1);
    slash[slash == place.path] = '\0';
    return look_up_in(place.volume, place.path, parent);
}

static int stat_object(PVFS_object_ref object, struct backend_stat *status)
{
    PVFS_sysresp_getattr reply = {0};
    int error = checked(PVFS_sys_getattr(object, PVFS_ATTR_SYS_COMMON_ALL | PVFS_ATTR_SYS_SIZE,
                                         &client.credential, &reply, NULL));
    if (error)
        return error;
    bool directory = reply.attr.objtype == PVFS_TYPE_DIRECTORY;
    *status = (struct backend_stat){
        .size = directory ? 0 : (uint64_t)reply.attr.size,
        .mtime_ns = (int64_t)(reply.attr.mtime * 1000000000U),
        .ctime_ns = (int64_t)(reply.attr.ctime * 1000000000U),
        .mode = (reply.attr.perms & 07777) | (directory ? S_IFDIR : S_IFREG),
        .owner = reply.attr.owner,
        .group = reply.attr.group,
        .id.inode = object.handle,
    };
    PVFS_util_release_sys_attr(&reply.attr);
    return 0;
}

static PVFS_sys_attr new_attributes(unsigned mode)
{
    PVFS_time now = (PVFS_time)time(NULL);
    return (PVFS_sys_attr){
        .owner = client.credential.userid,
        .group = client.credential.group_array[0],
        .perms = mode & ~(unsigned)PVFS_util_get_umask(),
        .atime = now,
        .mtime = now,
        .ctime = now,
        .mask = PVFS_ATTR_SYS_ALL_SETABLE,
    };
}

static int create_file(const char *path, unsigned mode, PVFS_object_ref *object)
{
    char entry[PVFS_NAME_MAX];
    PVFS_object_ref parent;
    PVFS_sysresp_create created = {0};
    int error = look_up_parent(path, &parent, entry);
    if (!error)
        error = checked(PVFS_sys_create(entry, parent, new_attributes(mode), &client.credential,
                                        NULL, &created, NULL, NULL));
    *object = created.ref;
    return error;
}

/* The servers check each request; an open should fail at once, as it does on a mount. */
static bool permitted(const struct backend_stat *status, bool write)
{
    unsigned wanted = write ? S_IROTH | S_IWOTH : S_IROTH;
    unsigned granted = status->mode;
    for (uint32_t i = 0; i < client.credential.num_groups; i++)
        if (client.credential.group_array[i] == status->group)
            granted = status->mode >> 3;
    if (client.credential.userid == status->owner)
        granted = status->mode >> 6;
    return client.credential.userid == 0 || (granted & wanted) == wanted;
}

static int find_file(const char *path, bool write, PVFS_object_ref *object)
{
    struct backend_stat status;
    int error = look_up(path, object);
    if (!error)
        error = stat_object(*object, &status);
    if (error)
        return error;
    if (S_ISDIR(status.mode))
        return -EISDIR;
    return permitted(&status, write) ? 0 : -EACCES;
}

static int find_or_create(const char *path, int flags, unsigned mode, PVFS_object_ref *object)
{
    bool write = flags & BACKEND_WRITE;
    if (!(flags & BACKEND_CREATE))
        return find_file(path, write, object);
    if (flags & BACKEND_EXCLUSIVE)
        return create_file(path, mode, object);
    int error = find_file(path, write, object);
    if (error == -ENOENT)
        error = create_file(path, mode, object);
    return error == -EEXIST ? find_file(path, write, object) : error; /* another host was first */
}

static int orangefs_open(const char *path, int flags, unsigned mode, struct backend_file **disk)
{
    struct orangefs_disk *file = malloc(sizeof *file);
    if (!file)
        return -ENOMEM;
    file->base.driver = &backend_orangefs;
    file->writable = flags & BACKEND_WRITE;
    int error = enter();
    if (!error)
        error = find_or_create(path, flags, mode, &file->object);
    if (error)
        free(file);
    else
        *disk = &file->base;
    return leave(error);
}

static int orangefs_close(struct backend_file *disk)
{
    free(disk);
    return 0;
}

static const struct orangefs_disk *file_of(const struct backend_file *disk)
{
    return (const struct orangefs_disk *)disk;
}

static int64_t transfer(struct backend_file *disk, enum PVFS_io_type direction, void *data,
                        size_t bytes, uint64_t offset)
{
    PVFS_Request memory = NULL;
    PVFS_sysresp_io reply = {0};
    int error = enter();
    if (!error)
        error = checked(PVFS_Request_contiguous((int32_t)bytes, PVFS_BYTE, &memory));
    if (!error) {
        error = checked(PVFS_sys_io(file_of(disk)->object, PVFS_BYTE, (PVFS_offset)offset, data,
                                    memory, &client.credential, &reply, direction, NULL));
        PVFS_Request_free(&memory);
    }
    return leave(error) ? error : reply.total_completed;
}

static int64_t orangefs_read(struct backend_file *disk, void *data, size_t bytes, uint64_t offset)
{
    return transfer(disk, PVFS_IO_READ, data, bytes, offset);
}

static int64_t orangefs_write(struct backend_file *disk, const void *data, size_t bytes,
                              uint64_t offset)
{
    if (!file_of(disk)->writable)
        return -EBADF;
    return transfer(disk, PVFS_IO_WRITE, (void *)data, bytes, offset);
}

/*
 * The library takes pieces of memory whose lengths add up to their span for one block, even if they
 * come in another order, and would write the wrong bytes. Of such, it gets those that do adjoin.
 */
static size_t safe_count(const struct backend_iovec *pieces, size_t count)
{
    uintptr_t low = UINTPTR_MAX, high = 0, end = 0, bytes = 0;
    size_t adjoining = 0;
    for (size_t i = 0; i < count; i++) {
        uintptr_t start = (uintptr_t)pieces[i].data;
        adjoining += adjoining == i && (i == 0 || start == end);
        end = start + pieces[i].length;
        bytes += pieces[i].length;
        low = start < low ? start : low;
        high = end > high ? end : high;
    }
    return high - low == bytes ? adjoining : count;
}

static int64_t orangefs_write_list(struct backend_file *disk, const struct backend_iovec *pieces,
                                   size_t count)
{
    if (!file_of(disk)->writable)
        return -EBADF;
    count = safe_count(pieces, count);
    int32_t lengths[BACKEND_LIST_MAX];
    PVFS_size offsets[BACKEND_LIST_MAX];
    PVFS_size addresses[BACKEND_LIST_MAX];
    for (size_t i = 0; i < count; i++) {
        lengths[i] = (int32_t)pieces[i].length;
        offsets[i] = (PVFS_size)pieces[i].offset;
        addresses[i] = (PVFS_size)(intptr_t)pieces[i].data;
    }
    PVFS_Request file = NULL;
    PVFS_Request memory = NULL;
    PVFS_sysresp_io reply = {0};
    int error = enter();
    if (!error)
        error = checked(PVFS_Request_hindexed((int32_t)count, lengths, offsets, PVFS_BYTE, &file));
    if (!error)
        error =
            checked(PVFS_Request_hindexed((int32_t)count, lengths, addresses, PVFS_BYTE, &memory));
    if (!error)
        error = checked(PVFS_sys_io(file_of(disk)->object, file, 0, PVFS_BOTTOM, memory,
                                    &client.credential, &reply, PVFS_IO_WRITE, NULL));
    if (memory)
        PVFS_Request_free(&memory);
    if (file)
        PVFS_Request_free(&file);
    return leave(error) ? error : reply.total_completed;
}

static int orangefs_truncate(struct backend_file *disk, uint64_t size)
{
    if (!file_of(disk)->writable)
        return -EBADF;
    int error = enter();
    if (!error)
        error = checked(
            PVFS_sys_truncate(file_of(disk)->object, (PVFS_size)size, &client.credential, NULL));
    return leave(error);
}

/* Every server that holds a stripe of the file syncs it before it answers. */
static int orangefs_flush(struct backend_file *disk)
{
    int error = enter();
    if (!error)
        error = checked(PVFS_sys_flush(file_of(disk)->object, &client.credential, NULL));
    return leave(error);
}

static int orangefs_fstat(struct backend_file *disk, struct backend_stat *status)
{
    int error = enter();
    return leave(error ? error : stat_object(file_of(disk)->object, status));
}

static int orangefs_stat(const char *path, struct backend_stat *status)
{
    PVFS_object_ref object;
    int error = enter();
    if (!error)
        error = look_up(path, &object);
    return leave(error ? error : stat_object(object, status));
}

/* The library has one call for both kinds of entry, so the kind is checked here. */
static int remove_entry(const char *path, bool directory)
{
    char entry[PVFS_NAME_MAX];
    PVFS_object_ref parent;
    struct backend_stat status;
    if (orangefs_stat(path, &status) == 0 && S_ISDIR(status.mode) != directory)
        return directory ? -ENOTDIR : -EISDIR;
    int error = enter();
    if (!error)
        error = look_up_parent(path, &parent, entry);
    if (!error)
        error = checked(PVFS_sys_remove(entry, parent, &client.credential, NULL));
    return leave(error);
}

static int orangefs_remove(const char *path)
{
    return remove_entry(path, false);
}

static int orangefs_rmdir(const char *path)
{
    return remove_entry(path, true);
}

static int orangefs_rename(const char *from, const char *to)
{
    char entries[2][PVFS_NAME_MAX];
    PVFS_object_ref parents[2];
    int error = enter();
    if (!error)
        error = look_up_parent(from, &parents[0], entries[0]);
    if (!error)
        error = look_up_parent(to, &parents[1], entries[1]);
    if (!error)
        error = checked(PVFS_sys_rename(entries[0], parents[0], entries[1], parents[1],
                                        &client.credential, NULL));
    return leave(error);
}

/* The library prints two lines if the name is taken, as it is whenever ranks race for it. */
static int make_directory_quietly(char *entry, PVFS_object_ref parent, unsigned mode)
{
    PVFS_sysresp_mkdir created = {0};
    int unused = 0, *facility = &gossip_facility ? &gossip_facility : &unused, before = *facility;
    *facility = 0;
    int error = checked(
        PVFS_sys_mkdir(entry, parent, new_attributes(mode), &client.credential, &created, NULL));
    *facility = before;
    return error;
}

/* It looks first, since the library finds a name taken only after it has made the directory. */
static int orangefs_mkdir(const char *path, unsigned mode)
{
    char entry[PVFS_NAME_MAX];
    PVFS_object_ref parent;
    int error = enter();
    if (!error && look_up(path, &parent) == 0)
        error = -EEXIST;
    if (!error)
        error = look_up_parent(path, &parent, entry);
    return leave(error ? error : make_directory_quietly(entry, parent, mode));
}

static int set_attributes(const char *path, PVFS_sys_attr attributes)
{
    PVFS_object_ref object;
    int error = enter();
    if (!error)
        error = look_up(path, &object);
    if (!error)
        error = checked(PVFS_sys_setattr(object, attributes, &client.credential, NULL));
    return leave(error);
}

static int orangefs_set_mode(const char *path, unsigned mode)
{
    return set_attributes(path, (PVFS_sys_attr){.perms = mode, .mask = PVFS_ATTR_SYS_PERM});
}

static int orangefs_set_owner(const char *path, uint32_t owner, uint32_t group)
{
    return set_attributes(path, (PVFS_sys_attr){.owner = owner,
                                                .group = group,
                                                .mask = PVFS_ATTR_SYS_UID | PVFS_ATTR_SYS_GID});
}

static int read_entries(const char *path, PVFS_ds_position position, PVFS_sysresp_readdir *reply)
{
    PVFS_object_ref directory;
    int error = enter();
    if (!error)
        error = look_up(path, &directory);
    if (!error)
        error = checked(PVFS_sys_readdir(directory, position, ENTRIES_PER_REQUEST,
                                         &client.credential, reply, NULL));
    return leave(error);
}

/*
 * By default the library is built with a malloc of its own, and it publishes no free to match. What
 * it does publish is a call that frees a link's target, with whichever it was built with.
 */
static void free_in_library(void *memory)
{
    PVFS_sys_attr link = {
        .objtype = PVFS_TYPE_SYMLINK, .mask = PVFS_ATTR_SYS_ALL, .link_target = memory};
    PVFS_util_release_sys_attr(&link);
}

/* Visits without the mutex, since a visitor may well call back in. */
static int orangefs_list(const char *path, backend_visitor *visit, void *context)
{
    int result = 0;
    for (PVFS_ds_position position = PVFS_READDIR_START;
         result == 0 && position != PVFS_READDIR_END;) {
        PVFS_sysresp_readdir reply = {0};
        result = read_entries(path, position, &reply);
        for (uint32_t i = 0; result == 0 && i < reply.pvfs_dirent_outcount; i++)
            result = visit(reply.dirent_array[i].d_name, context);
        free_in_library(reply.dirent_array);
        position = reply.token;
    }
    return result;
}

/* There is no flush_directory: servers commit an entry before they answer (TroveSyncMeta). */
static int orangefs_duplicate(struct backend_file *disk, struct backend_file **copy)
{
    struct orangefs_disk *file = malloc(sizeof *file);
    if (!file)
        return -ENOMEM;
    *file = *file_of(disk);
    *copy = &file->base;
    return 0;
}

const struct backend_driver backend_orangefs = {
    .duplicate = orangefs_duplicate,
    .open = orangefs_open,
    .close = orangefs_close,
    .read = orangefs_read,
    .write = orangefs_write,
    .write_list = orangefs_write_list,
    .truncate = orangefs_truncate,
    .flush = orangefs_flush,
    .fstat = orangefs_fstat,
    .stat = orangefs_stat,
    .remove = orangefs_remove,
    .rename = orangefs_rename,
    .mkdir = orangefs_mkdir,
    .rmdir = orangefs_rmdir,
    .set_mode = orangefs_set_mode,
    .set_owner = orangefs_set_owner,
    .list = orangefs_list,
};

#endif
