#include "unit.h"

#include "core/base/error.h"
#include "core/base/mounts.h"
#include "core/hints/table.h"

#include <sys/stat.h>

static struct core_hints hints;

static int read_hints(const char *name)
{
    return core_hints_read(CORE_FILE, name, MPI_INFO_NULL, false, &hints);
}

static void values_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const struct {
        const char *key, *typed, *meant; /* NULL: refused */
    } rows[] = {
        {"pmem_flush", " CPU\t", "cpu"},
        {"pmem_flush", "cpus", NULL},
        {"pmem_flush", "", NULL},
        {"pmem_cache_size", "64k", "65536"},
        {"pmem_cache_size", "2 GiB", "2147483648"},
        {"pmem_cache_size", "1.5M", "1572864"},
        {"pmem_cache_size", "1T", "1099511627776"},
        {"pmem_cache_size", "1,5M", NULL},
        {"pmem_cache_size", "1.500", NULL},
        {"pmem_cache_size", "-1", NULL},
        {"pmem_cache_size", "0", NULL},
        {"pmem_cache_size", "99999999999T", NULL},
        {"pmem_failsafe", "None", "none"},
        {"pmem_failsafe", "ALL", "node,log,checkpoint"},
        {"pmem_failsafe", "3, 2", "node,log,checkpoint"},
        {"pmem_failsafe", "log,-node", "log,-node"},
        {"pmem_failsafe", "none,log", NULL},
        {"pmem_failsafe", "4", NULL},
        {"pmem_failsafe", ",", NULL},
        {"pmem_copies", "17", NULL},
        {"pmem_copies", "2k", NULL},
        {"pmem_checkpoint_every", "600", "600"},
        {"pmem_checkpoint_every", "600S", "600s"},
        {"pmem_checkpoint_every", "1.5 min", "90s"},
        {"pmem_checkpoint_every", "1.5", NULL},
        {"pmem_checkpoint_every", "0s", NULL},
        {"pmem_checkpoint_every", "5ms", NULL},
        {"pmem_interval", "AUTO", "auto"},
        {"pmem_interval", ".25", "0.25"},
        {"pmem_interval", "2h", "7200"},
        {"pmem_interval", "-1", NULL},
        {"pmem_mtbf", "99999999999999999999d", NULL},
        {"pmem_mtbf", "auto", NULL},
        {"pmem_keep", "All", "all"},
        {"pmem_version", "7", "7"},
        {"pmem_version", "common", NULL},
        {"pmem_path", " /Mnt/a b ", "/Mnt/a b"},
    };
    for (size_t i = 0; i < CORE_COUNT(rows); i++) {
        const struct core_hint *hint = core_hint_find(rows[i].key);
        hints = (struct core_hints){.kind = CORE_FILE};
        int error = core_hint_parse(hint, rows[i].typed, &hints);
        assert_int_equal(error, rows[i].meant ? 0 : MPI_ERR_INFO_VALUE);
        char text[PATH_MAX];
        core_hint_format(hint, &hints, text);
        if (rows[i].meant) {
            assert_string_equal(text, rows[i].meant);
        } else {
            assert_contains(core_message(), rows[i].key);
            assert_contains(core_message(), rows[i].typed);
            assert_contains(core_message(), hint->accepted);
        }
    }
}

static void a_typo_gets_the_nearest_key(void **state)
{
    (void)state;
    int edits;
    assert_string_equal(core_hint_nearest("pmem_cachesize", &edits)->key, "pmem_cache_size");
    assert_int_equal(edits, 1);
    assert_string_equal(core_hint_nearest("PMEM_FAILSAVE", &edits)->key, "pmem_failsafe");
}

static void the_file_wins_over_the_environment(void **state)
{
    char text[2 * PATH_MAX];
    snprintf(text, sizeof text,
             "\xef\xbb\xbf# comment\r\npmem_keep=5\r\n\r\n[*.h5]\r\n PMEM_COPIES = \"3\" ; why\r\n"
             "[%s/out/*]\npmem_keep = 6\n[other]\npmem_copies = 4",
             (char *)*state);
    write_text("hints", text);
    setenv("MPIPMEM_HINTS", "hints", 1);
    setenv("MPIPMEM_COPIES", "2", 1);
    setenv("MPIPMEM_VERSION", "9", 1);
    assert_int_equal(read_hints("a.dat"), 0);
    assert_true(hints.copies == 2 && hints.keep == 5 && hints.version == CORE_VERSION_AS_IS);
    assert_int_equal(read_hints("out/a.h5"), 0);
    assert_true(hints.copies == 3 && hints.keep == 6);
    assert_int_equal(read_hints("/some/other"), 0);
    assert_int_equal(hints.copies, 4);

    write_text("hints", "[a\302\240]\n\302\240pmem_keep\302\240=\302\2407\302\240# pasted\n");
    assert_int_equal(read_hints("a"), 0);
    assert_int_equal(hints.keep, 7);

    write_text("hints", "\n[*]\npmem_keep 3\n");
    assert_int_equal(read_hints("a"), MPI_ERR_INFO_VALUE);
    assert_contains(core_message(), "hints:3:");
}

static void a_mangled_file_gives_values_in_range_or_an_error(void **state)
{
    (void)state;
    static const char sample[] = "[*]\npmem_cache_size = 1.5G # x\npmem_failsafe = log,-node\n"
                                 "pmem_copies='2'\n[a*]\npmem_path=/x/%r\npmem_keep = all\n";
    static const char letters[] = "[]=#;\"'\r\n %*.-09KT\\\xff";
    setenv("MPIPMEM_HINTS", "hints", 1);
    uint64_t seed = 1;
    int refused = 0;
    for (int round = 0; round < 20000; round++) {
        char text[sizeof sample];
        memcpy(text, sample, sizeof sample);
        for (uint64_t edits = core_random(&seed) % 4; edits; edits--)
            text[core_random(&seed) % (sizeof sample - 1)] =
                letters[core_random(&seed) % sizeof letters];
        write_text("hints", text);
        int error = read_hints("a");
        refused += error != 0;
        assert_true(error ? error == MPI_ERR_INFO_VALUE
                          : hints.copies >= 1 && hints.copies <= CORE_COPIES_MAX &&
                                hints.cache_size >= 0 && hints.keep >= 1);
    }
    assert_in_range(refused, 1000, 19000);
}

static void the_default_store_is_on_a_writable_dax_mount(void **state)
{
    const char *here = *state;
    assert_int_equal(mkdir("pmem 1", 0700), 0);
    char table[8 * PATH_MAX], path[PATH_MAX], expected[PATH_MAX];
    int length = snprintf(table, sizeof table,
                          "/dev/a %s ext4 rw,relatime 0 0\n/dev/b %s xfs rw,dax=never 0 0\n"
                          "/dev/c %s xfs rw,dax=inode 0 0\n/dev/d %s ext4 ro,dax 0 0\n"
                          "/dev/e %s/missing ext4 rw,dax 0 0\n",
                          here, here, here, here, here);
    write_text("mounts", table);
    core_mounts_find_store("mounts", path);
    assert_contains(path, "/dev/shm/mpipmem-");
    assert_null(strstr(path, here));

    static const char *const options[] = {"rw,dax", "rw,dax=always,noatime"};
    snprintf(expected, sizeof expected, "%s/pmem 1/mpipmem-%u", here, (unsigned)geteuid());
    for (size_t i = 0; i < CORE_COUNT(options); i++) {
        sprintf(table + length, "/dev/pmem0 %s/pmem\\0401 ext4 %s 0 0\n", here, options[i]);
        write_text("mounts", table);
        core_mounts_find_store("mounts", path);
        assert_string_equal(path, expected);
    }
}

int main(void)
{
    clearenv();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_are_read_as_people_type_them),
        cmocka_unit_test(a_typo_gets_the_nearest_key),
        scratch_test(the_file_wins_over_the_environment),
        scratch_test(a_mangled_file_gives_values_in_range_or_an_error),
        scratch_test(the_default_store_is_on_a_writable_dax_mount),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
