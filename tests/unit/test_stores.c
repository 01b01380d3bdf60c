#include "unit.h"

#include "core/base/error.h"
#include "core/rpc/stores.h"
#include "store/set/parity/groups.h"

static void paths_expand(void **state)
{
    (void)state;
    char path[PATH_MAX], expected[PATH_MAX];
    core_job.rank = 12;
    snprintf(expected, sizeof expected, "/a/%s/12%%", core_host_name());
    assert_int_equal(core_path_expand("/a//%h/%r%%/", path), 0);
    assert_string_equal(path, expected);
    assert_int_equal(core_path_glob("/a*/%r", path), 0);
    assert_string_equal(path, "/a\\*/[0-9]*");
    assert_int_equal(core_path_expand("/a/%j", path), MPI_ERR_INFO_VALUE);
    assert_int_equal(core_path_expand("/a/%", path), MPI_ERR_INFO_VALUE);
    assert_true(core_path_is_per_rank("/%h/%r"));
    assert_false(core_path_is_per_rank("/%%r"));
}

static void ranks_form_stores_in_order(void **state)
{
    (void)state;
    const struct core_place places[] = {{1, 90}, {2, 50}, {1, 90}, {1, 70}, {2, 50}};
    struct core_stores stores;
    assert_int_equal(core_stores_make(places, 5, &stores), 0);
    assert_int_equal(stores.count, 3);
    assert_memory_equal(stores.of_rank, ((int[]){0, 1, 0, 2, 1}), 5 * sizeof(int));
    assert_true(stores.store[2].leader == 3 && stores.store[1].members == 2);

    int neighbours[3];
    assert_int_equal(core_stores_neighbours(&stores, 0, 3, neighbours), MPI_ERR_INFO_VALUE);
    assert_contains(core_message(), "needs 4 stores");
    core_stores_free(&stores);
}

static void copies_go_to_other_nodes(void **state)
{
    (void)state;
    /* Nodes with four, two and one store. The first has two containers. */
    const uint64_t nodes[] = {7, 7, 7, 7, 5, 5, 6};
    struct core_place places[7];
    for (int store = 0; store < 7; store++)
        places[store] = (struct core_place){nodes[store] << CORE_HOST_BITS | store / 2, store};
    struct core_stores stores;
    assert_int_equal(core_stores_make(places, 7, &stores), 0);
    for (int store = 0; store < 7; store++) {
        int next[6], seen = 1 << store;
        assert_int_equal(core_stores_neighbours(&stores, store, 6, next), 0);
        assert_int_equal(nodes[store] + nodes[next[0]] + nodes[next[1]], 18);
        assert_int_not_equal(nodes[next[0]], nodes[store]);
        assert_int_not_equal(nodes[next[2]], nodes[store]);
        for (int i = 0; i < 6; i++)
            seen |= 1 << next[i];
        assert_int_equal(seen, 127);
    }
    core_stores_free(&stores);
}

/* Each host has a run of `each` stores. Gives the size of the first store's group. */
static int check_groups(int count, int each, int size, bool apart)
{
    struct core_place places[32] = {0};
    for (int i = 0; i < count; i++)
        places[i] = (struct core_place){core_hash(&(int){i / each}, sizeof(int), 0), i};
    struct core_stores stores;
    struct store_parity_group group = {0}, other;
    assert_int_equal(core_stores_make(places, count, &stores), 0);
    for (int store = count - 1; store >= 0; store--) {
        assert_int_equal(store_parity_find_group(&stores, store, size, 1, &group), 0);
        int own = 0, on_host = 0;
        for (int i = 0; i < group.count; i++) {
            own += group.stores[i] == store;
            on_host += group.stores[i] / each == store / each;
            assert_int_equal(store_parity_find_group(&stores, group.stores[i], size, 1, &other), 0);
            assert_memory_equal(&other, &group, sizeof group);
        }
        assert_true(own == 1 && group.count > 1 && (on_host == 1 || !apart));
    }
    core_stores_free(&stores);
    return group.count;
}

static void parity_groups_keep_a_host_s_stores_apart(void **state)
{
    (void)state;
    assert_int_equal(check_groups(32, 4, 8, true), 8);
    assert_int_equal(check_groups(3, 1, 8, true), 3);
    assert_int_equal(check_groups(15, 1, 8, true), 15);
    assert_int_equal(check_groups(14, 2, 8, true), 7);
    assert_int_equal(check_groups(8, 4, 2, true), 2);
    assert_int_equal(check_groups(8, 4, 8, false), 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_expand),
        cmocka_unit_test(ranks_form_stores_in_order),
        cmocka_unit_test(copies_go_to_other_nodes),
        cmocka_unit_test(parity_groups_keep_a_host_s_stores_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
