/*
 * The disk layer. These run in a scratch directory or, as tests/history/test_orangefs.py has them,
 * in the directory that the first argument names.
 */
#include "core/util.h"
#include "mpiio-cache/disk.h"
#include "unit.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define CREATE (CACHE_DISK_WRITE | CACHE_DISK_CREATE)
#define assert_ok(call) assert_int_equal(call, 0)

static const char *root = ".";

/* Good until the fourth call after this one. */
static const char *at(const char *entry)
{
    static char names[4][CACHE_DISK_NAME_MAX];
    static int next;
    char *name = names[next++ % 4];
    assert_ok(cache_disk_join(root, entry, name));
    return name;
}

static struct cache_disk *create(const char *entry)
{
    struct cache_disk *disk;
    assert_ok(cache_disk_open(at(entry), CREATE | CACHE_DISK_EXCLUSIVE, 0640, &disk));
    return disk;
}

static void assert_holds(struct cache_disk *disk, const char *expected, size_t bytes)
{
    char *data = malloc(bytes + 100);
    size_t got;
    assert_non_null(data);
    memset(data, '?', bytes + 100);
    assert_ok(cache_disk_read(disk, data, bytes + 100, 0, &got));
    assert_int_equal(got, bytes);
    assert_memory_equal(data, expected, bytes);
    free(data);
}

static void holes_and_sizes(void **state)
{
    (void)state;
    static char expected[3 << 20];
    struct cache_disk *disk = create("sizes");
    struct cache_disk_stat status;
    assert_ok(cache_disk_write(disk, "abcdef", 6, 2 << 20));
    assert_ok(cache_disk_truncate(disk, (2 << 20) + 3));
    assert_ok(cache_disk_allocate(disk, sizeof expected));
    assert_ok(cache_disk_allocate(disk, 10));
    assert_ok(cache_disk_flush(disk));
    memcpy(expected + (2 << 20), "abc", 4);
    assert_holds(disk, expected, sizeof expected);

    uint64_t start, end;
    assert_ok(cache_disk_next_data(disk, 5, &start, &end));
    assert_in_range(start, 5, 2 << 20);
    assert_true(end > start);
    assert_ok(cache_disk_stat(at("sizes"), &status));
    assert_int_equal(status.size, sizeof expected);
    assert_int_equal(status.mode, S_IFREG | 0640);
    assert_int_equal(cache_disk_write(disk, "x", 1, INT64_MAX), -EFBIG);
    assert_ok(cache_disk_close(disk));
}

static void lists_of_pieces(void **state)
{
    (void)state;
    static char source[1 << 20], expected[1 << 21];
    static struct cache_disk_piece pieces[1000];
    uint64_t seed = 1, end = 0;
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (char)core_random(&seed);
    for (size_t i = 0; i < CORE_COUNT(pieces); i++) {
        end += core_random(&seed) % 3 ? 0 : core_random(&seed) % 900;
        size_t length = i % 97 == 5 ? 0 : 1 + core_random(&seed) % 900;
        pieces[i] = (struct cache_disk_piece){end, source + core_random(&seed) % 99999, length};
        memcpy(expected + end, pieces[i].data, length);
        end += length;
    }
    struct cache_disk *disk = create("pieces");
    assert_ok(cache_disk_write_list(disk, pieces, CORE_COUNT(pieces)));
    assert_holds(disk, expected, end);
    assert_ok(cache_disk_close(disk));
}

static void pieces_that_fill_their_memory_in_another_order(void **state)
{
    (void)state;
    static const char source[] = "efghabcd--------";
    struct cache_disk_piece pieces[] = {{0, source + 4, 2}, {2, source + 6, 2}, {4, source, 4}};
    struct cache_disk *disk = create("order");
    assert_ok(cache_disk_write_list(disk, pieces, CORE_COUNT(pieces)));
    assert_holds(disk, "abcdefgh", 8);
    assert_ok(cache_disk_close(disk));
}

static void *write_stripes(void *disk)
{
    static _Atomic int next;
    for (int i; (i = next++) < 200;) {
        char byte = (char)i;
        if (cache_disk_write(disk, &byte, 1, (uint64_t)i) != 0)
            return disk;
    }
    return NULL;
}

static void threads_share_a_handle(void **state)
{
    (void)state;
    struct cache_disk *disk = create("threads");
    pthread_t threads[4];
    char expected[200];
    void *failed;
    for (int i = 0; i < 4; i++)
        assert_ok(pthread_create(&threads[i], NULL, write_stripes, disk));
    for (int i = 0; i < 4; i++) {
        assert_ok(pthread_join(threads[i], &failed));
        assert_null(failed);
    }
    for (int i = 0; i < 200; i++)
        expected[i] = (char)i;
    assert_holds(disk, expected, sizeof expected);
    assert_ok(cache_disk_close(disk));
}

static int sum_entries(const char *entry, void *sum)
{
    *(long *)sum += strtol(entry, NULL, 10);
    return 0;
}

static void directories(void **state)
{
    (void)state;
    char entry[32];
    long sum = 0;
    struct cache_disk *disk;
    assert_ok(cache_disk_mkdir(at("d"), 0700));
    assert_int_equal(cache_disk_mkdir(at("d"), 0700), -EEXIST);
    for (int i = 1; i <= 70; i++) {
        snprintf(entry, sizeof entry, "d/%d", i);
        assert_ok(cache_disk_close(create(entry)));
    }
    assert_ok(cache_disk_rename(at("d/70"), at("d/1")));
    assert_ok(cache_disk_flush_parent(at("d/1")));
    assert_ok(cache_disk_list(at("d"), sum_entries, &sum));
    assert_int_equal(sum, 69 * 70 / 2);

    assert_int_equal(cache_disk_open(at("d"), CACHE_DISK_READ, 0, &disk), -EISDIR);
    assert_int_equal(cache_disk_open(at("d/70"), CACHE_DISK_READ, 0, &disk), -ENOENT);
    assert_int_equal(cache_disk_open(at("d/1"), CREATE | CACHE_DISK_EXCLUSIVE, 0, &disk), -EEXIST);
    assert_int_equal(cache_disk_list(at("none"), sum_entries, &sum), -ENOENT);
    assert_int_equal(cache_disk_remove(at("d")), -EISDIR);
    assert_int_equal(cache_disk_rmdir(at("d")), -ENOTEMPTY);
    for (int i = 1; i < 70; i++) {
        snprintf(entry, sizeof entry, "d/%d", i);
        assert_ok(cache_disk_remove(at(entry)));
    }
    assert_ok(cache_disk_rmdir(at("d")));
}

static void rights(void **state)
{
    (void)state;
    struct cache_disk *disk = create("rights");
    struct cache_disk_stat status;
    assert_ok(cache_disk_close(disk));
    assert_ok(cache_disk_protect(at("rights"), 0604, geteuid(), getegid()));
    assert_ok(cache_disk_open(at("rights"), CACHE_DISK_READ, 0, &disk));
    assert_ok(cache_disk_fstat(disk, &status));
    assert_int_equal(status.mode & 0777, 0604);
    assert_int_equal(cache_disk_write(disk, "x", 1, 0), -EBADF);
    assert_ok(cache_disk_close(disk));
}

static void a_new_file_is_never_taken_for_the_old(void **state)
{
    (void)state;
    struct cache_disk_stat old, same, new;
    struct cache_disk *disk = create("identity");
    assert_ok(cache_disk_fstat(disk, &old));
    assert_ok(cache_disk_write(disk, "x", 1, 0));
    assert_ok(cache_disk_close(disk));
    assert_ok(cache_disk_stat(at("identity"), &same));
    assert_false(cache_disk_id_differs(&old.id, &same.id));
    assert_ok(cache_disk_remove(at("identity")));
    assert_ok(cache_disk_close(create("identity")));
    assert_ok(cache_disk_stat(at("identity"), &new));
    assert_false(cache_disk_id_matches(&old.id, &new.id));
    assert_true(old.id.inode == 0 || cache_disk_id_differs(&old.id, &new.id));
}

static void assert_canonical(const char *name, const char *directory, const char *entry)
{
    char found[CACHE_DISK_NAME_MAX], expected[CACHE_DISK_NAME_MAX];
    assert_ok(cache_disk_canonical(name, found));
    assert_ok(cache_disk_join(directory, entry, expected));
    assert_string_equal(found, expected);
}

static void canonical_names(void **state)
{
    (void)state;
    char here[CACHE_DISK_NAME_MAX], name[2 * CACHE_DISK_NAME_MAX] = "";
    assert_non_null(getcwd(here, sizeof here));
    assert_ok(mkdir("real", 0700) || mkdir("real/sub", 0700) || symlink("real/sub", "link") ||
              symlink("../gone", "real/sub/dangling") || symlink(here, "top") ||
              symlink("loop", "loop"));
    assert_canonical("link//./file", here, "real/sub/file");
    assert_canonical("link/../file", here, "real/file");
    assert_canonical("UFS:top/link/dangling", here, "real/gone");
    assert_canonical("no/such/../place/", here, "no/place");
    assert_canonical("a:b", here, "a:b");
    assert_canonical("/..", "", "");
    assert_int_equal(cache_disk_canonical("loop", here), -ELOOP);
    assert_int_equal(cache_disk_canonical("", here), -ENOENT);
    memset(name, 'x', sizeof name - 1);
    assert_int_equal(cache_disk_canonical(name, here), -ENAMETOOLONG);
}

static void only_regular_files_open(void **state)
{
    (void)state;
    struct cache_disk *disk;
    assert_ok(mkfifo("pipe", 0600) || symlink("absent", "link"));
    assert_int_equal(cache_disk_open("pipe", CACHE_DISK_READ, 0, &disk), -ESPIPE);
    assert_int_equal(cache_disk_open("link", CREATE | CACHE_DISK_EXCLUSIVE, 0600, &disk), -EEXIST);
}

static void a_hold_ends_with_its_process_and_not_its_children(void **state)
{
    (void)state;
    struct cache_disk *watcher, *holder;
    int ready[2] = {0}, stay[2] = {0};
    char byte;
    assert_ok(cache_disk_open("held", CREATE, 0600, &watcher));
    assert_ok(cache_disk_hold(watcher));
    assert_int_equal(cache_disk_held(watcher), 0);
    assert_ok(pipe(ready) || pipe(stay));
    pid_t child = fork();
    if (child == 0) {
        close(stay[1]);
        if (cache_disk_open("held", CACHE_DISK_READ, 0, &holder) || cache_disk_hold(holder))
            _exit(1);
        /* Both wait for the test's end; the grandchild speaks once it is past the fork. */
        _exit((fork() == 0 && write(ready[1], "", 1) != 1) || read(stay[0], &byte, 1) != 0);
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &byte, 1), 1);
    assert_int_equal(cache_disk_held(watcher), 1);
    assert_ok(kill(child, SIGKILL));
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(cache_disk_held(watcher), 0);
    close(stay[1]);
    assert_ok(cache_disk_close(watcher));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        scratch_test(holes_and_sizes),
        scratch_test(lists_of_pieces),
        scratch_test(pieces_that_fill_their_memory_in_another_order),
        scratch_test(threads_share_a_handle),
        scratch_test(directories),
        scratch_test(rights),
        scratch_test(a_new_file_is_never_taken_for_the_old),
        scratch_test(canonical_names),
        scratch_test(only_regular_files_open),
        scratch_test(a_hold_ends_with_its_process_and_not_its_children),
    };
    umask(022);
    if (argc > 1)
        root = argv[1];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
