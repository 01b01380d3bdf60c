/*
 * The disk layer. These run in a scratch directory or, as tests/versions/test_orangefs.py has them,
 * in the directory that the first argument names.
 */
#include "backend/vfs.h"
#include "core/base/util.h"
#include "unit.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define CREATE (BACKEND_WRITE | BACKEND_CREATE)
#define assert_ok(call) assert_int_equal(call, 0)

static const char *root = ".";

/* Good until the fourth call after this one. */
static const char *at(const char *entry)
{
    static char names[4][BACKEND_NAME_MAX];
    static int next;
    char *name = names[next++ % 4];
    assert_ok(backend_join(root, entry, name));
    return name;
}

static struct backend_file *create(const char *entry)
{
    struct backend_file *disk;
    assert_ok(backend_open(at(entry), CREATE | BACKEND_EXCLUSIVE, 0640, &disk));
    return disk;
}

static void assert_holds(struct backend_file *disk, const char *expected, size_t bytes)
{
    char *data = malloc(bytes + 100);
    size_t got;
    assert_non_null(data);
    memset(data, '?', bytes + 100);
    assert_ok(backend_read(disk, data, bytes + 100, 0, &got));
    assert_int_equal(got, bytes);
    assert_memory_equal(data, expected, bytes);
    free(data);
}

static void holes_and_sizes(void **state)
{
    (void)state;
    static char expected[3 << 20];
    struct backend_file *disk = create("sizes");
    struct backend_stat status;
    assert_ok(backend_write(disk, "abcdef", 6, 2 << 20));
    assert_ok(backend_truncate(disk, (2 << 20) + 3));
    assert_ok(backend_allocate(disk, sizeof expected));
    assert_ok(backend_allocate(disk, 10));
    assert_ok(backend_flush(disk));
    memcpy(expected + (2 << 20), "abc", 4);
    assert_holds(disk, expected, sizeof expected);

    uint64_t start, end;
    assert_ok(backend_next_data(disk, 5, &start, &end));
    assert_in_range(start, 5, 2 << 20);
    assert_true(end > start);
    assert_ok(backend_stat(at("sizes"), &status));
    assert_int_equal(status.size, sizeof expected);
    assert_int_equal(status.mode, S_IFREG | 0640);
    assert_int_equal(backend_write(disk, "x", 1, INT64_MAX), -EFBIG);
    assert_ok(backend_close(disk));
}

static void lists_of_pieces(void **state)
{
    (void)state;
    static char source[1 << 20], expected[1 << 21];
    static struct backend_iovec pieces[1000];
    uint64_t seed = 1, end = 0;
    for (size_t i = 0; i < sizeof source; i++)
        source[i] = (char)core_random(&seed);
    for (size_t i = 0; i < CORE_COUNT(pieces); i++) {
        end += core_random(&seed) % 3 ? 0 : core_random(&seed) % 900;
        size_t length = i % 97 == 5 ? 0 : 1 + core_random(&seed) % 900;
        pieces[i] = (struct backend_iovec){end, source + core_random(&seed) % 99999, length};
        memcpy(expected + end, pieces[i].data, length);
        end += length;
    }
    struct backend_file *disk = create("pieces");
    assert_ok(backend_write_list(disk, pieces, CORE_COUNT(pieces)));
    assert_holds(disk, expected, end);
    assert_ok(backend_close(disk));
}

static void pieces_that_fill_their_memory_in_another_order(void **state)
{
    (void)state;
    static const char source[] = "efghabcd--------";
    struct backend_iovec pieces[] = {{0, source + 4, 2}, {2, source + 6, 2}, {4, source, 4}};
    struct backend_file *disk = create("order");
    assert_ok(backend_write_list(disk, pieces, CORE_COUNT(pieces)));
    assert_holds(disk, "abcdefgh", 8);
    assert_ok(backend_close(disk));
}

static void *write_stripes(void *disk)
{
    static _Atomic int next;
    for (int i; (i = next++) < 200;) {
        char byte = (char)i;
        if (backend_write(disk, &byte, 1, (uint64_t)i) != 0)
            return disk;
    }
    return NULL;
}

static void threads_share_a_handle(void **state)
{
    (void)state;
    struct backend_file *disk = create("threads");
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
    assert_ok(backend_close(disk));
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
    struct backend_file *disk;
    assert_ok(backend_mkdir(at("d"), 0700));
    assert_int_equal(backend_mkdir(at("d"), 0700), -EEXIST);
    for (int i = 1; i <= 70; i++) {
        snprintf(entry, sizeof entry, "d/%d", i);
        assert_ok(backend_close(create(entry)));
    }
    assert_ok(backend_rename(at("d/70"), at("d/1")));
    assert_ok(backend_flush_parent(at("d/1")));
    assert_ok(backend_list(at("d"), sum_entries, &sum));
    assert_int_equal(sum, 69 * 70 / 2);

    assert_int_equal(backend_open(at("d"), BACKEND_READ, 0, &disk), -EISDIR);
    assert_int_equal(backend_open(at("d/70"), BACKEND_READ, 0, &disk), -ENOENT);
    assert_int_equal(backend_open(at("d/1"), CREATE | BACKEND_EXCLUSIVE, 0, &disk), -EEXIST);
    assert_int_equal(backend_list(at("none"), sum_entries, &sum), -ENOENT);
    assert_int_equal(backend_remove(at("d")), -EISDIR);
    assert_int_equal(backend_rmdir(at("d")), -ENOTEMPTY);
    for (int i = 1; i < 70; i++) {
        snprintf(entry, sizeof entry, "d/%d", i);
        assert_ok(backend_remove(at(entry)));
    }
    assert_ok(backend_rmdir(at("d")));
}

static void rights(void **state)
{
    (void)state;
    struct backend_file *disk = create("rights");
    struct backend_stat status;
    assert_ok(backend_close(disk));
    assert_ok(backend_protect(at("rights"), 0604, geteuid(), getegid()));
    assert_ok(backend_open(at("rights"), BACKEND_READ, 0, &disk));
    assert_ok(backend_fstat(disk, &status));
    assert_int_equal(status.mode & 0777, 0604);
    assert_int_equal(backend_write(disk, "x", 1, 0), -EBADF);
    assert_ok(backend_close(disk));
}

static void a_new_file_is_never_taken_for_the_old(void **state)
{
    (void)state;
    struct backend_stat old, same, new;
    struct backend_file *disk = create("identity");
    assert_ok(backend_fstat(disk, &old));
    assert_ok(backend_write(disk, "x", 1, 0));
    assert_ok(backend_close(disk));
    assert_ok(backend_stat(at("identity"), &same));
    assert_false(backend_id_differs(&old.id, &same.id));
    assert_ok(backend_remove(at("identity")));
    assert_ok(backend_close(create("identity")));
    assert_ok(backend_stat(at("identity"), &new));
    assert_false(backend_id_matches(&old.id, &new.id));
    assert_true(old.id.inode == 0 || backend_id_differs(&old.id, &new.id));
}

static void assert_canonical(const char *name, const char *directory, const char *entry)
{
    char found[BACKEND_NAME_MAX], expected[BACKEND_NAME_MAX];
    assert_ok(backend_canonical(name, found));
    assert_ok(backend_join(directory, entry, expected));
    assert_string_equal(found, expected);
}

static void canonical_names(void **state)
{
    (void)state;
    char here[BACKEND_NAME_MAX], name[2 * BACKEND_NAME_MAX] = "";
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
    assert_int_equal(backend_canonical("loop", here), -ELOOP);
    assert_int_equal(backend_canonical("", here), -ENOENT);
    memset(name, 'x', sizeof name - 1);
    assert_int_equal(backend_canonical(name, here), -ENAMETOOLONG);
}

static void only_regular_files_open(void **state)
{
    (void)state;
    struct backend_file *disk;
    assert_ok(mkfifo("pipe", 0600) || symlink("absent", "link"));
    assert_int_equal(backend_open("pipe", BACKEND_READ, 0, &disk), -ESPIPE);
    assert_int_equal(backend_open("link", CREATE | BACKEND_EXCLUSIVE, 0600, &disk), -EEXIST);
}

static void a_hold_ends_with_its_process_and_not_its_children(void **state)
{
    (void)state;
    struct backend_file *watcher, *holder;
    int ready[2] = {0}, stay[2] = {0};
    char byte;
    assert_ok(backend_open("held", CREATE, 0600, &watcher));
    assert_ok(backend_hold(watcher));
    assert_int_equal(backend_held(watcher), 0);
    assert_ok(pipe(ready) || pipe(stay));
    pid_t child = fork();
    if (child == 0) {
        close(stay[1]);
        if (backend_open("held", BACKEND_READ, 0, &holder) || backend_hold(holder))
            _exit(1);
        /* Both wait for the test's end; the grandchild speaks once it is past the fork. */
        _exit((fork() == 0 && write(ready[1], "", 1) != 1) || read(stay[0], &byte, 1) != 0);
    }
    close(ready[1]);
    assert_int_equal(read(ready[0], &byte, 1), 1);
    assert_int_equal(backend_held(watcher), 1);
    assert_ok(kill(child, SIGKILL));
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(backend_held(watcher), 0);
    close(stay[1]);
    assert_ok(backend_close(watcher));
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
