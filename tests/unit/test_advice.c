/* The report's rules on time, which no real job could test without depending on its speed. */
#include "unit.h"

#include "core/base/util.h"
#include "report/summary.h"

/* The advice on a job of 100 seconds that had only this tally. */
static const struct report_summary *advise(const struct report_tally *tally, int64_t syncing)
{
    static struct report_summary summary;
    static const struct report_tally *items[1];
    static struct report_tally job = {.figures[REPORT_ELAPSED] = 100 * CORE_SECOND};
    job.figures[REPORT_SYNCING] = syncing;
    items[0] = tally;
    summary = (struct report_summary){.job = &job};
    summary.of[tally->kind] = (struct report_list){items, 1};
    report_advise(&summary);
    return &summary;
}

static void long_syncs_call_for_a_background_drain(void **state)
{
    (void)state;
    struct report_tally file = {REPORT_FILE, "out.h5", .figures[REPORT_SYNCING] = CORE_SECOND};
    assert_int_equal(advise(&file, 9 * CORE_SECOND)->advice_count, 0);
    const struct report_summary *summary = advise(&file, 11 * CORE_SECOND);
    assert_int_equal(summary->advice_count, 1);
    assert_contains(summary->advice->text, "11.000 s for the file system, most of all on out.h5");
    assert_contains(summary->advice->text, "pmem_drain=background");
}

static void many_costly_commits_call_for_fewer(void **state)
{
    (void)state;
    struct report_tally heat = {REPORT_STATE, "heat", .figures[REPORT_COMMITS] = 500};
    heat.figures[REPORT_BLOCKED] = 9 * CORE_SECOND;
    assert_int_equal(advise(&heat, 0)->advice_count, 0);
    heat.figures[REPORT_BLOCKED] = 11 * CORE_SECOND;
    assert_string_equal(advise(&heat, 0)->advice->hint, "pmem_interval");
    heat.figures[REPORT_COMMITS] = 2;
    assert_int_equal(advise(&heat, 0)->advice_count, 0);
}

static void waits_far_below_the_limit_blame_the_medium(void **state)
{
    (void)state;
    struct report_tally store = {REPORT_STORE, "a:/dev/shm/x", .figures[REPORT_WAITS] = 1};
    store.figures[REPORT_CACHE_LIMIT] = CORE_GIB;
    store.figures[REPORT_CACHE_PEAK] = 100 * CORE_MIB;
    assert_string_equal(advise(&store, 0)->advice->hint, "pmem_path");
    store.figures[REPORT_CACHE_PEAK] = CORE_GIB;
    assert_contains(advise(&store, 0)->advice->text, "pmem_cache_size from 1.0 GiB");
}

static void a_private_store_calls_for_level_3(void **state)
{
    (void)state;
    struct report_tally store = {REPORT_STORE, "a:/dev/shm/x", .figures[REPORT_IS_PRIVATE] = 1};
    struct report_tally heat = {REPORT_STATE, "heat", .figures[REPORT_COMMITS] = 1}, job = {0};
    const struct report_tally *stores[] = {&store}, *states[] = {&heat};
    for (int versioned = 0; versioned < 2; versioned++) {
        struct report_summary summary = {
            .job = &job, .of[REPORT_STATE] = {states, 1}, .of[REPORT_STORE] = {stores, 1}};
        heat.figures[REPORT_SURVIVES_ALL_STORES] = versioned;
        report_advise(&summary);
        assert_int_equal(summary.advice_count, !versioned);
    }
}

static void work_counts_only_while_the_program_goes_on(void **state)
{
    (void)state;
    struct report_tally file = {REPORT_FILE, "data", .callers = 0};
    report_enter(&file);
    int64_t began = report_work_begins(&file);
    core_sleep(CORE_MILLISECOND);
    report_work_ends(&file, began);
    report_leave(&file);
    assert_int_equal(file.figures[REPORT_BACKGROUND], 0);
    assert_true(file.figures[REPORT_BLOCKED] >= CORE_MILLISECOND);

    began = report_work_begins(&file);
    core_sleep(CORE_MILLISECOND);
    report_work_ends(&file, began);
    assert_true(file.figures[REPORT_BACKGROUND] >= CORE_MILLISECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_syncs_call_for_a_background_drain),
        cmocka_unit_test(many_costly_commits_call_for_fewer),
        cmocka_unit_test(waits_far_below_the_limit_blame_the_medium),
        cmocka_unit_test(a_private_store_calls_for_level_3),
        cmocka_unit_test(work_counts_only_while_the_program_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
