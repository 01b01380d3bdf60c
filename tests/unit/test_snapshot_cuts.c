/*
 * A power cut at every persist point of saves, retention and a restore.
 *
 * The store's power-loss mode only kills here: versions are ordinary files, which the kernel keeps
 * whether they were flushed or not. So this program replaces fsync and fdatasync with calls that
 * note what has become durable, and after the kill takes away some of what had not.
 */
#include "backend/vfs.h"
#include "core/base/error.h"
#include "snapshot/snapshot.h"
#include "unit.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { BYTES = 20000, VERSIONS = 6, KEEP = 2, RESTORED = VERSIONS + 1 };

/* What becomes of all that was not flushed. */
enum fate { ALL_LOST, DATA_LOST, ONLY_MARKS_KEPT, NOTHING_LOST, BY_CHANCE, FATES };

static int *acknowledged; /* the last step that returned; shared with the children */
static uint64_t seed;

/* For the children, where cmocka's assertions would run on into the next test. */
#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

static _Noreturn void give_up(const char *what)
{
    fprintf(stderr, "failed: %s (last message: %s)\n", what, core_message());
    _exit(1);
}

static size_t load(const char *name, char data[BYTES])
{
    int fd = open(name, O_RDONLY);
    ssize_t bytes = fd < 0 ? 0 : read(fd, data, BYTES);
    REQUIRE(bytes >= 0 && (fd < 0 || close(fd) == 0));
    return (size_t)bytes;
}

static void put(const char *name, const char *data, size_t bytes)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    REQUIRE(fd >= 0 && write(fd, data, bytes) == (ssize_t)bytes && close(fd) == 0);
}

/* ---- The medium: medium/INODE is a file's durable bytes, or a directory's durable entries ---- */

static ino_t inode_of(const char *name)
{
    struct stat status;
    return stat(name, &status) == 0 ? status.st_ino : 0;
}

static void name_durable(const char *name, char durable[PATH_MAX])
{
    snprintf(durable, PATH_MAX, "medium/%ju", (uintmax_t)inode_of(name));
}

static void each_entry(const char *from, const char *to,
                       void (*visit)(const char *in_from, const char *in_to, enum fate),
                       enum fate fate)
{
    struct dirent **entries = NULL;
    int count = scandir(from, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char a[BACKEND_NAME_MAX], b[BACKEND_NAME_MAX];
        const char *entry = entries[i]->d_name;
        REQUIRE(!backend_join(from, entry, a) && !backend_join(to, entry, b));
        if (strcmp(entry, ".") != 0 && strcmp(entry, "..") != 0)
            visit(a, b, fate);
        free(entries[i]);
    }
    free(entries);
}

static void remove_tree(const char *name)
{
    (void)nftw(name, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void note_entry(const char *name, const char *durable, enum fate fate)
{
    (void)fate;
    REQUIRE(link(name, durable) == 0 || mkdir(durable, 0700) == 0);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's name is reserved
int fdatasync(int fd)
{
    char name[64], durable[PATH_MAX], data[BYTES];
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    name_durable(name, durable);
    put(durable, data, load(name, data));
    return 0;
}

int fsync(int fd)
{
    char name[64], durable[PATH_MAX];
    snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
    name_durable(name, durable);
    remove_tree(durable);
    REQUIRE(mkdir(durable, 0700) == 0);
    each_entry(name, durable, note_entry, NOTHING_LOST);
    return 0;
}

/* Whether an entry that was made, or else removed, and not flushed goes back to how it was. */
static bool undone(const char *name, bool made, enum fate fate)
{
    if (fate == ONLY_MARKS_KEPT && strstr(name, ".versions/"))
        return strstr(name, ".ok") ? !made : made;
    return fate == BY_CHANCE ? core_random(&seed) % 2 : fate == ALL_LOST;
}

static void undo_making(const char *name, const char *durable, enum fate fate)
{
    struct stat old;
    bool same = stat(durable, &old) == 0 && (S_ISDIR(old.st_mode) || old.st_ino == inode_of(name));
    if (same || !undone(name, true, fate))
        return;
    remove_tree(name);
    if (inode_of(durable)) /* it was a rename, which is atomic */
        REQUIRE(link(durable, name) == 0);
}

static void undo_removal(const char *durable, const char *name, enum fate fate)
{
    if (!inode_of(name) && undone(name, false, fate))
        REQUIRE(link(durable, name) == 0);
}

static void undo_writes(const char *name, const char *unused, enum fate fate)
{
    char durable[PATH_MAX], data[BYTES];
    struct stat status;
    (void)unused;
    name_durable(name, durable);
    if (stat(name, &status) == 0 && S_ISREG(status.st_mode) && fate != NOTHING_LOST &&
        (fate != BY_CHANCE || core_random(&seed) % 2))
        put(name, data, load(durable, data));
}

static void cut_power(const char *directory, enum fate fate)
{
    char durable[PATH_MAX];
    name_durable(directory, durable);
    each_entry(directory, durable, undo_making, fate);
    each_entry(durable, directory, undo_removal, fate);
    each_entry(directory, directory, undo_writes, fate);
}

/* ---- The run, and the one after it ---- */

/* Version 4 changes everything, so it is full, and the chain before it is dropped by version 5. */
static void contents(int64_t version, char data[BYTES])
{
    memset(data, version < 4 ? 'a' : 'b', BYTES);
    memset(data + 1000, '0' + (int)version, 1000);
}

static bool holds(const char *name, int64_t version)
{
    char expected[BYTES], found[BYTES];
    contents(version, expected);
    return load(name, found) == BYTES && memcmp(found, expected, BYTES) == 0;
}

static struct snapshot_series *open_history(void)
{
    struct core_hints hints = {
        .checkpoint_every = 1, .checkpoint_format = CORE_FORMAT_DELTA, .keep = KEEP};
    struct snapshot_series *history;
    REQUIRE(snapshot_open(MPI_COMM_NULL, "work/f", &hints, &history) == 0);
    return history;
}

static void make_version(struct snapshot_series *history, int64_t version, bool all)
{
    char data[BYTES];
    contents(version, data);
    put("work/f", data, BYTES);
    snapshot_wrote(history, all ? 0 : 1000, all ? BYTES : 1000);
    REQUIRE(snapshot_sync(history, &(struct backend_id){0}, false) == 0);
    REQUIRE(snapshot_current(history) == version);
}

static void run(int point)
{
    char setting[32];
    snprintf(setting, sizeof setting, "1:%d", point);
    setenv("MPIPMEM_TEST_POWER_LOSS", setting, 1);
    struct snapshot_series *history = open_history();
    for (int version = 1; version <= VERSIONS; version++) {
        make_version(history, version, version == 1 || version == 4);
        *acknowledged = version;
        if (version == 2)
            REQUIRE(snapshot_restore(history, 2, "work/copy") == 0);
    }
    REQUIRE(snapshot_restore(history, VERSIONS, "work/copy") == 0);
    *acknowledged = RESTORED;
}

static void check(int fate)
{
    cut_power("work", fate);
    cut_power("work/f.versions", fate);
    struct snapshot_series *history = open_history();
    int64_t *versions;
    size_t count;
    REQUIRE(snapshot_list(history, &versions, &count) == 0);
    int64_t newest = count > 0 ? versions[count - 1] : 0;
    REQUIRE(newest >= CORE_MIN(*acknowledged, VERSIONS));
    REQUIRE((int)count >= CORE_MIN(*acknowledged, KEEP));
    for (size_t i = 0; i < count; i++)
        REQUIRE(snapshot_restore(history, versions[i], "found") == 0 &&
                holds("found", versions[i]));
    REQUIRE(holds("work/copy", VERSIONS) || (*acknowledged < RESTORED && holds("work/copy", 2)) ||
            (*acknowledged <= 2 && !inode_of("work/copy")));

    /* Whatever was left behind, the next version has the next number. */
    snapshot_changed(history);
    make_version(history, newest + 1, false);
    REQUIRE(snapshot_restore(history, newest + 1, "found") == 0 && holds("found", newest + 1));
    free(versions);
}

static int in_child(void (*function)(int), int argument)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
        function(argument);
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

static void listed_versions_are_whole_and_acknowledged_ones_listed(void **state)
{
    (void)state;
    acknowledged = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON, -1, 0);
    int point = 0;
    for (int status = SIGKILL; status != 0;) {
        point++;
        for (int fate = 0; fate < FATES; fate++) {
            remove_tree("work");
            remove_tree("medium");
            assert_int_equal(mkdir("work", 0700) || mkdir("medium", 0700), 0);
            *acknowledged = 0;
            seed = (uint64_t)point;
            status = in_child(run, point);
            assert_true(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
            if (in_child(check, fate) != 0)
                fail_msg("after a cut at point %d, with fate %d", point, fate);
        }
    }
    assert_true(point > 6 * VERSIONS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(listed_versions_are_whole_and_acknowledged_ones_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
