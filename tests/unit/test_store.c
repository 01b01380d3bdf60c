#include "unit.h"

#include "core/base/error.h"
#include "store/media/lock.h"
#include "store/media/map.h"
#include "store/media/record.h"

#include <sys/stat.h>
#include <sys/wait.h>

static struct store *open_store(void)
{
    struct store *store;
    assert_int_equal(store_open("a/b", CORE_FLUSH_AUTO, true, &store), 0);
    return store;
}

static void a_store_is_for_its_owner_only(void **state)
{
    (void)state;
    struct store *store = open_store(), *other;
    struct store_map map;
    assert_true(store->medium == STORE_MEMORY && store->flush == CORE_FLUSH_NONE);
    assert_false(store_survives_power_loss(store));
    assert_int_equal(store_map_create(store, "file", 1, &map), 0);
    store_map_close(&map);
    struct stat directory = {0}, file = {0};
    assert_int_equal(stat("a/b", &directory) || stat("a/b/file", &file), 0);
    assert_int_equal((directory.st_mode | file.st_mode) & 077, 0);

    assert_int_equal(symlink("a/b", "link") || symlink("file", "a/b/alias"), 0);
    assert_int_equal(store_open("link", CORE_FLUSH_AUTO, true, &other), MPI_ERR_ACCESS);
    assert_contains(core_message(), "symbolic link");
    assert_int_not_equal(store_map_open(store, "alias", 0, &map), 0);
    store_close(store);
}

static void another_users_store_is_refused(void **state)
{
    (void)state;
    struct store *store = open_store();
    store_close(store);
    if (symlink("a", "planted") || lchown("planted", 4321, 4321))
        skip();
    assert_int_equal(store_open("planted/b", CORE_FLUSH_AUTO, true, &store), MPI_ERR_ACCESS);
    assert_int_equal(chown("a/b", 4321, 4321), 0);
    assert_int_equal(store_open("a/b", CORE_FLUSH_AUTO, true, &store), MPI_ERR_ACCESS);
    assert_contains(core_message(), "another user");
}

static void any_damage_to_a_record_shows(void **state)
{
    (void)state;
    struct {
        struct store_record head;
        uint64_t value;
    } record = {0};
#define CHECK(newest, available)                                                                   \
    store_record_check(&record.head, "TESTTEST", newest, sizeof record, available)
    assert_int_equal(CHECK(2, sizeof record), STORE_RECORD_BLANK);
    store_record_seal(&record.head, "TESTTEST", 2, sizeof record);
    assert_int_equal(CHECK(2, sizeof record), STORE_RECORD_GOOD);
    assert_int_equal(CHECK(1, sizeof record), STORE_RECORD_NEWER);
    assert_int_equal(CHECK(2, sizeof record - 1), STORE_RECORD_DAMAGED);
    for (size_t bit = 0; bit < 8 * sizeof record; bit++) {
        ((unsigned char *)&record)[bit / 8] ^= 1U << bit % 8;
        assert_int_equal(CHECK(2, sizeof record), STORE_RECORD_DAMAGED);
        ((unsigned char *)&record)[bit / 8] ^= 1U << bit % 8;
    }
}

static void locks_exclude_and_children_keep_none(void **state)
{
    (void)state;
    struct store *store = open_store();
    struct store_lock *first, *second;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t holder = fork();
    if (holder == 0) {
        /* Takes the lock, and dies leaving a child that waits for the pipe to close. */
        int error = store_lock_take(store, "lock", STORE_LOCK_CREATE, &first), told[2];
        char byte;
        close(ends[1]);
        if (pipe(told) == 0 && fork() == 0)
            _exit(write(told[1], "", 1) + read(ends[0], &byte, 1) < 0);
        _exit(error || read(told[0], &byte, 1) != 1);
    }
    int status;
    assert_true(waitpid(holder, &status, 0) == holder && status == 0);
    assert_false(store_lock_is_held(store, "lock"));
    close(ends[1]);

    assert_int_equal(store_lock_take(store, "lock", STORE_LOCK_SHARED, &first), 0);
    assert_int_equal(store_lock_take(store, "lock", 0, &second), MPI_ERR_FILE_IN_USE);
    assert_int_equal(store_lock_take(store, "lock", STORE_LOCK_SHARED, &second), 0);
    assert_false(store_lock_change(first, STORE_LOCK_EXCLUSIVE));
    store_lock_release(second);
    assert_true(store_lock_change(first, STORE_LOCK_EXCLUSIVE));
    assert_true(store_lock_is_held(store, "lock"));
    store_lock_release(first);
    store_close(store);
}

int main(void)
{
    clearenv();
    const struct CMUnitTest tests[] = {
        scratch_test(a_store_is_for_its_owner_only),
        scratch_test(another_users_store_is_refused),
        cmocka_unit_test(any_damage_to_a_record_shows),
        scratch_test(locks_exclude_and_children_keep_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
