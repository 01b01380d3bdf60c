/* Sets on one rank: the kinds of object, the steps of a commit, and the index's parser. */
#include "unit.h"

#include "store/set/internal.h"

enum { BYTES = 40 * STORE_PAGE + 100 };

static struct store_set *open_set(int64_t keep, int64_t version)
{
    struct core_hints hints;
    assert_int_equal(core_hints_read(CORE_STATE, NULL, MPI_INFO_NULL, false, &hints), 0);
    snprintf(hints.path, sizeof hints.path, "store");
    hints.keep = keep;
    hints.version = version;
    struct store_set_options options = {.kind = STORE_SET_STATE, .name = "s", .hints = &hints};
    struct store_set *set;
    assert_int_equal(store_set_open(MPI_COMM_SELF, &options, &set), 0);
    return set;
}

static struct store_object *add(struct store_set *set, enum store_object_kind kind, const char *key,
                                void *memory)
{
    struct store_object_options options = {kind, key, BYTES, memory,
                                           .track = store_set_tracking(set)};
    struct store_object *object;
    assert_int_equal(store_set_add(set, &options, &object), 0);
    return object;
}

static void commit(struct store_set *set)
{
    assert_int_equal(store_set_commit(set, STORE_COMMIT_ALL), 0);
}

static char *last(const struct store_object *object)
{
    return store_object_last(object);
}

/* Any mix of writes, idle commits and reopenings leaves each kept version as it was committed. */
static void versions_match_a_model(void **state)
{
    (void)state;
    enum { COMMITS = 40, KEEP = 4 };
    static char memory[BYTES], model[COMMITS + 1][BYTES];
    uint64_t seed = 1;
    struct store_set *set = NULL;
    for (int version = 1; version <= COMMITS; version++) {
        if (version % 13 == 1) {
            store_set_close(set);
            set = open_set(KEEP, CORE_VERSION_LATEST);
            add(set, STORE_OBJECT_TRACKED, "a", memory);
        }
        for (uint64_t writes = core_random(&seed) % 4; writes > 0; writes--)
            memory[core_random(&seed) % BYTES] = (char)version;
        memcpy(model[version], memory, BYTES);
        commit(set);
        assert_int_equal(store_shard_check(set->shard, 0, INT64_MAX), 0);
    }
    store_set_close(set);
    for (int version = COMMITS - KEEP + 1; version <= COMMITS; version++) {
        set = open_set(KEEP, version);
        assert_true(store_object_restored(add(set, STORE_OBJECT_COPIED, "a", memory)));
        assert_memory_equal(memory, model[version], BYTES);
        store_set_close(set);
    }
}

/* A mark in the spare slot survives, so the commit did not write that page. */
static void a_commit_copies_what_changed(void **state)
{
    (void)state;
    static char memory[BYTES];
    struct store_set *set = open_set(1, CORE_VERSION_LATEST);
    struct store_object *object = add(set, STORE_OBJECT_TRACKED, "a", memory);
    commit(set);
    memory[0] = 1;
    commit(set);
    struct store_slot *spare;
    assert_int_equal(store_object_spare(set, object, STORE_SLOT_LISTED, &spare), 0);
    spare->map.base[30 * STORE_PAGE] = 'y';
    memory[10 * STORE_PAGE] = 2;
    commit(set);
    assert_ptr_equal(object->current, spare);
    assert_true(last(object)[0] == 1 && last(object)[10 * STORE_PAGE] == 2);
    assert_int_equal(last(object)[30 * STORE_PAGE], 'y');
    store_set_close(set);
}

static void a_pair_alternates_and_a_seal_takes_a_third_place(void **state)
{
    (void)state;
    struct store_set *set = open_set(1, CORE_VERSION_LATEST);
    struct store_object *pair = add(set, STORE_OBJECT_PAIR, "u", NULL);
    char *zero = last(pair), *one = store_object_next(pair);
    *one = 1;
    commit(set);
    assert_true(last(pair) == one && store_object_next(pair) == zero);
    store_object_hold(pair);
    commit(set);
    assert_true(last(pair) == one && store_object_next(pair) == zero);

    *zero = 3;
    assert_int_equal(store_set_freeze(set), 0);
    char *third = store_object_next(pair);
    assert_true(last(pair) == zero && third != one && third != zero);
    *third = 4;
    store_set_flush(set);
    commit(set);
    assert_ptr_equal(store_object_next(pair), third);
    store_set_close(set);

    set = open_set(1, CORE_VERSION_LATEST);
    assert_int_equal(store_set_version(set), 3);
    assert_int_equal(*last(add(set, STORE_OBJECT_PAIR, "u", NULL)), 3);
    store_set_close(set);
}

static void keys_that_are_not_added_live_on(void **state)
{
    (void)state;
    static char a[BYTES] = "a", b[BYTES] = "b";
    struct store_set *set = open_set(1, CORE_VERSION_LATEST);
    add(set, STORE_OBJECT_COPIED, "a", a);
    add(set, STORE_OBJECT_COPIED, "b", b);
    commit(set);
    store_set_close(set);

    set = open_set(1, CORE_VERSION_LATEST);
    store_set_release(set, add(set, STORE_OBJECT_PAIR, "a", NULL));
    store_set_remove(set, add(set, STORE_OBJECT_TRACKED, "b", b));
    assert_string_equal(store_set_unclaimed(set), "a");
    commit(set);
    store_set_close(set);

    set = open_set(1, CORE_VERSION_LATEST);
    assert_false(store_object_restored(add(set, STORE_OBJECT_COPIED, "b", b)));
    char *fixed = last(add(set, STORE_OBJECT_FIXED, "a", NULL));
    assert_string_equal(fixed, "a");
    *fixed = 'z'; /* must not reach the version that was committed as a copy */
    assert_int_equal(store_shard_check(set->shard, 0, INT64_MAX), 0);
    assert_int_equal(store_set_drop(set), 0);
}

static void pending_versions_do_not_count_as_kept(void **state)
{
    (void)state;
    struct store_version versions[] = {
        {.number = 1}, {.number = 2}, {.number = 3, .flags = STORE_VERSION_PENDING}};
    struct store_entry entries[] = {{.first = 1, .last = 1}, {.first = 1, .last = 3, .slot = 1}};
    struct store_index index = {{.versions = 3, .entries = 2}, versions, entries};
    store_index_retain(&index, 1);
    assert_true(index.head.versions == 2 && versions[0].number == 2);
    assert_true(index.head.entries == 1 && entries[0].slot == 1);
}

/* Past the checksum, which damage on the medium would not pass. */
static void a_mangled_index_is_refused_or_usable(void **state)
{
    (void)state;
    struct store_version versions[] = {{.number = 1}, {.number = 2}};
    struct store_entry entries[] = {{.first = 1, .last = 1}, {.first = 2, .last = 2, .slot = 1}};
    const struct store_index whole = {{.versions = 2, .entries = 2}, versions, entries};
    uint64_t seed = 7;
    int refused = 0, rounds = 20000;
    for (int round = 0; round < rounds; round++) {
        unsigned char bytes[sizeof whole.head + sizeof versions + sizeof entries];
        store_index_encode(&whole, bytes);
        for (int i = 0; i <= round % 4; i++)
            bytes[core_random(&seed) % sizeof bytes] = (unsigned char)core_random(&seed);
        struct store_index index = {0};
        if (store_index_decode(&index, bytes, round % 16 ? sizeof bytes : round % sizeof bytes,
                               "it")) {
            assert_contains(core_message(), "damaged");
            refused++;
            continue;
        }
        store_index_retain(&index, 1);
        for (size_t i = 0; i < index.head.entries; i++) {
            assert_true(index.entries[i].slot < STORE_INDEX_MAX_SLOTS);
            assert_non_null(store_index_find(&index, index.entries[i].last));
        }
        store_index_free(&index);
    }
    assert_in_range(refused, 1, rounds - 1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        scratch_test(versions_match_a_model),
        scratch_test(a_commit_copies_what_changed),
        scratch_test(a_pair_alternates_and_a_seal_takes_a_third_place),
        scratch_test(keys_that_are_not_added_live_on),
        cmocka_unit_test(pending_versions_do_not_count_as_kept),
        cmocka_unit_test(a_mangled_index_is_refused_or_usable),
    };
    PMPI_Init(&argc, &argv);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    PMPI_Finalize();
    return failed;
}
