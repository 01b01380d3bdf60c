/* Telling a file that has been deleted from one that has been moved. */
#include "tools/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int64_t patience = 5 * CORE_SECOND; /* that is left for searches */

/* ---- The file system ---- */

static void go_up(char path[BACKEND_NAME_MAX])
{
    char *slash = strrchr(path, '/');
    slash[slash == path] = '\0';
}

static int is_entry(const char *entry, void *unused)
{
    (void)entry, (void)unused;
    return 1;
}

/*
 * The top of the file system that the file was in, if that is a local one. A name that leads only
 * to the root, or to an empty directory, may belong to one that is not mounted.
 */
static bool find_top(const struct tool_missing *file, char top[BACKEND_NAME_MAX])
{
    struct stat near, above;
    char parent[BACKEND_NAME_MAX];
    if (*file->name != '/' || !file->id.inode)
        return false;
    snprintf(top, BACKEND_NAME_MAX, "%s", file->name);
    int failed;
    do
        go_up(top);
    while ((failed = stat(top, &near)) && errno == ENOENT && top[1]);
    if (failed || !top[1] || !backend_is_local(top) || backend_list(top, is_entry, NULL) != 1)
        return false;
    for (memcpy(parent, top, sizeof parent); top[1]; memcpy(top, parent, sizeof parent)) {
        go_up(parent);
        if (stat(parent, &above))
            return false;
        if (above.st_dev != near.st_dev)
            break;
    }
    return true;
}

/* ---- Asking the kernel, as only root may ---- */

/* A handle of ext4's, among others: FILEID_INO32_GEN. */
enum { INODE_AND_GENERATION = 1 };

static enum tool_fate open_inode(int top, const struct backend_id *id)
{
    uint32_t words[2];
    _Alignas(struct file_handle) char room[sizeof(struct file_handle) + sizeof words] = {0};
    struct file_handle *handle = (struct file_handle *)room;
    struct stat status;
    int mount;
    handle->handle_bytes = sizeof words;
    if (!id->generation || id->inode > UINT32_MAX || fstat(top, &status) ||
        name_to_handle_at(top, "", handle, &mount, AT_EMPTY_PATH))
        return TOOL_UNTRACED;
    /* The directory's own handle shows whether they are made that way here. */
    memcpy(words, handle->f_handle, sizeof words);
    if (handle->handle_type != INODE_AND_GENERATION || words[0] != status.st_ino)
        return TOOL_UNTRACED;
    memcpy(handle->f_handle, (uint32_t[]){id->inode, id->generation}, sizeof words);
    int fd = open_by_handle_at(top, handle, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return errno == ESTALE ? TOOL_DELETED : TOOL_UNTRACED;
    bool unlinked = !fstat(fd, &status) && !status.st_nlink;
    close(fd);
    return unlinked ? TOOL_DELETED : TOOL_MOVED;
}

/* ---- Searching ---- */

/* The user can have put nothing in another's directory that is closed to them. */
static bool may_hide_files(const FTSENT *entry)
{
    if (entry->fts_errno == ENOENT)
        return false;
    return entry->fts_info != FTS_DNR || entry->fts_errno != EACCES ||
           entry->fts_statp->st_uid == geteuid() || !access(entry->fts_path, X_OK);
}

/* An inode's number goes to a new file once it is free. */
static bool is_it(const FTSENT *entry, const struct tool_missing *file)
{
    struct backend_stat found;
    return entry->fts_statp->st_ino == file->id.inode &&
           (backend_stat(entry->fts_path, &found) || !backend_id_differs(&found.id, &file->id));
}

/* Calls those of the `count` files moved that it finds. Returns whether the others are not there.
 */
static bool search(char *top, struct tool_missing **files, size_t count)
{
    int64_t deadline = core_now() + patience;
    FTS *tree = fts_open((char *[]){top, NULL}, FTS_PHYSICAL | FTS_XDEV | FTS_NOCHDIR, NULL);
    bool whole = tree, ended = false;
    for (size_t left = count; tree && left && core_now() < deadline;) {
        errno = 0;
        const FTSENT *entry = fts_read(tree);
        if (!entry) {
            ended = !errno;
            break;
        }
        if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
            whole &= !may_hide_files(entry);
        for (size_t i = 0; i < count && entry->fts_info == FTS_F; i++) {
            if (files[i]->fate != TOOL_MOVED && is_it(entry, files[i])) {
                files[i]->fate = TOOL_MOVED;
                left--;
            }
        }
    }
    if (tree)
        fts_close(tree);
    patience = deadline - core_now();
    return whole && ended;
}

/* One search serves all of the files that were below `top`. */
static void examine(char *top, struct tool_missing *files, size_t count)
{
    char other[BACKEND_NAME_MAX];
    struct tool_missing **sought =
        (struct tool_missing **)calloc(count, sizeof(struct tool_missing *));
    size_t wanted = 0;
    int fd = open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (struct tool_missing *file = files; file < files + count && sought; file++) {
        if (file->fate == TOOL_UNEXAMINED && find_top(file, other) && strcmp(other, top) == 0 &&
            (file->fate = open_inode(fd, &file->id)) == TOOL_UNTRACED)
            sought[wanted++] = file;
    }
    bool absent = wanted && search(top, sought, wanted);
    for (size_t i = 0; i < wanted && absent; i++) {
        if (sought[i]->fate != TOOL_MOVED)
            sought[i]->fate = TOOL_DELETED;
    }
    if (fd >= 0)
        close(fd);
    free((void *)sought);
}

void tool_find_fates(struct tool_missing *files, size_t count)
{
    char top[BACKEND_NAME_MAX];
    for (size_t i = 0; i < count; i++) {
        if (files[i].fate == TOOL_UNEXAMINED && find_top(&files[i], top))
            examine(top, files + i, count - i);
        if (files[i].fate == TOOL_UNEXAMINED)
            files[i].fate = TOOL_UNTRACED;
    }
}
