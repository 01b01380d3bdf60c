/* A file's versions, made and read by one process: against a model, and with random damage. */
#include "core/base/error.h"
#include "snapshot/internal.h"
#include "unit.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#define SIZE_MAX_BYTES (3 << 20)
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if (call)                                                                                  \
            fail_msg("%s: %s", #call, core_message());                                             \
    } while (0)

static struct snapshot_series *history;
static uint64_t seed;

static uint64_t below(uint64_t bound)
{
    return core_random(&seed) % bound;
}

static const struct backend_id any_file;

static void reopen(enum core_format format, int64_t keep)
{
    struct core_hints hints = {.checkpoint_every = 1, .checkpoint_format = format, .keep = keep};
    snapshot_close(history);
    assert_ok(snapshot_open(MPI_COMM_NULL, "f", &hints, &history));
}

/* Writes random bytes, or zeros, without telling the history. */
static void scribble(const char *name, uint64_t offset, size_t bytes, bool zeros)
{
    static uint64_t data[SIZE_MAX_BYTES / 8 + 1];
    for (size_t i = 0; i <= bytes / 8; i++)
        data[i] = zeros ? 0 : core_random(&seed);
    int fd = open(name, O_WRONLY | O_CREAT, 0644);
    assert_int_equal(pwrite(fd, data, bytes, (off_t)offset), bytes);
    close(fd);
}

static void change(uint64_t offset, size_t bytes)
{
    scribble("f", offset, bytes, false);
    snapshot_wrote(history, offset, bytes);
}

static void resize(uint64_t size)
{
    assert_int_equal(truncate("f", (off_t)size), 0);
    snapshot_resized(history, size);
}

static struct snapshot_version save(void)
{
    struct snapshot_version made;
    assert_ok(snapshot_sync(history, &any_file, false));
    assert_ok(snapshot_describe(history, snapshot_current(history), &made));
    return made;
}

static uint64_t digest(const char *name)
{
    static char data[2 * SIZE_MAX_BYTES];
    int fd = open(name, O_RDONLY);
    ssize_t bytes = read(fd, data, sizeof data);
    assert_in_range(bytes, 0, sizeof data - 1);
    close(fd);
    return core_hash(data, (size_t)bytes, 0);
}

static struct stat status_of(const char *name)
{
    struct stat status;
    assert_int_equal(stat(name, &status), 0);
    return status;
}

static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    size_t count = glob(pattern, GLOB_PERIOD, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void assert_version(int64_t version, uint64_t expected)
{
    assert_ok(snapshot_verify(history, version));
    assert_ok(snapshot_restore(history, version, "copy"));
    assert_true(digest("copy") == expected);
}

static void change_at_random(int64_t newest)
{
    uint64_t offset = below(SIZE_MAX_BYTES);
    size_t bytes = 1 + below(below(8) ? 3000 : 300000);
    switch (below(24)) {
    case 0:
        resize(offset);
        resize(below(SIZE_MAX_BYTES));
        break;
    case 1:
        scribble("f", offset, bytes, below(2));
        snapshot_changed(history);
        break;
    case 2:
        scribble("f", offset, bytes, true);
        snapshot_wrote(history, offset, bytes);
        break;
    case 3: /* another program, between two runs */
        scribble("f", offset, bytes, below(2));
        reopen(below(6) ? CORE_FORMAT_DELTA : CORE_FORMAT_FULL, 3);
        break;
    case 4:
        assert_ok(snapshot_restore(history, newest - (int64_t)below(2), NULL));
        break;
    default:
        change(offset, bytes);
    }
}

static void every_kept_version_agrees_with_the_file(void **state)
{
    (void)state;
    uint64_t digests[121];
    size_t deltas = 0;
    reopen(CORE_FORMAT_DELTA, 3);
    for (int64_t version = 1; version < (int64_t)CORE_COUNT(digests); version++) {
        for (uint64_t i = version > 2 ? below(6) : 0; i > 0; i--)
            change_at_random(version - 1);
        change(below(SIZE_MAX_BYTES), 1);
        deltas += save().delta;
        digests[version] = digest("f");
        assert_int_equal(snapshot_current(history), version);
        assert_int_equal(count_files("f.versions/*.ok"), CORE_MIN(version, 3));
        assert_version(CORE_VERSION_LATEST, digests[version]);
        if (version > 2)
            assert_version(version - 2, digests[version - 2]);
    }
    assert_in_range(deltas, 60, 118);
}

static void a_delta_holds_what_changed(void **state)
{
    (void)state;
    reopen(CORE_FORMAT_DELTA, 1);
    change(0, SIZE_MAX_BYTES);
    assert_false(save().delta);
    for (int i = 0; i < 3000; i++)
        change(1000 * (uint64_t)(i * 7 % 1000), 10);
    assert_int_equal(save().stored, 10000);
    assert_int_equal(status_of("f.versions/2.delta").st_size, 10000);
    assert_ok(snapshot_sync(history, &any_file, true));
    assert_int_equal(snapshot_current(history), 2);

    /* Unknown changes are found by comparing with version 1, which frees version 2. */
    scribble("f", 2 << 20, 1, false);
    snapshot_changed(history);
    assert_int_equal(save().stored, (1 << 20) + SNAPSHOT_EXTENT_MAX);
    assert_int_equal(count_files("f.versions/2.*"), 0);
    assert_version(3, digest("f"));
}

static void chains_stay_short_and_light(void **state)
{
    (void)state;
    reopen(CORE_FORMAT_DELTA, 1);
    change(0, 1 << 20);
    for (int i = 0; i <= SNAPSHOT_DELTAS_MAX; i++) {
        change(5, 1);
        save();
    }
    assert_int_equal(count_files("f.versions/*.delta"), SNAPSHOT_DELTAS_MAX);
    assert_version(CORE_VERSION_LATEST, digest("f"));
    change(0, 100);
    assert_true(save().delta);
    assert_int_equal(count_files("f.versions/*.delta"), 1);

    change(0, 600000);
    assert_true(save().delta);
    change(0, 600000);
    assert_false(save().delta);
    assert_int_equal(count_files("f.versions/[0-9]*"), 3);
}

static void a_sparse_terabyte_stays_sparse(void **state)
{
    (void)state;
    const uint64_t size = (uint64_t)1 << 40;
    reopen(CORE_FORMAT_DELTA, 2);
    change(size / 3, 100);
    resize(size);
    assert_in_range(save().stored, 100, 4 << 20);
    scribble("f", size - 8, 8, false);
    snapshot_changed(history);
    assert_in_range(save().stored, 8, 4 << 20);
    assert_ok(snapshot_verify(history, 2));
    assert_ok(snapshot_restore(history, 2, "copy"));
    assert_int_equal(status_of("copy").st_size, size);
    assert_in_range(status_of("copy").st_blocks, 1, 20000);
    assert_in_range(status_of("f.versions/1.full").st_blocks, 1, 20000);

    scribble("f.versions/1.full", size / 2, 8, false);
    reopen(CORE_FORMAT_DELTA, 2);
    assert_int_equal(snapshot_verify(history, 1), MPI_ERR_IO);
}

/* Three versions of a small file, the last two of them deltas. Returns the last one's digest. */
static uint64_t make_chain(void)
{
    reopen(CORE_FORMAT_DELTA, 3);
    change(0, 200000);
    for (int i = 0; i < 3; i++) {
        change(below(90000), 500);
        change(100000 + below(90000), 500);
        save();
    }
    return digest("f");
}

static const char *const chain_files[] = {
    "f.versions/1.full",     "f.versions/2.delta",    "f.versions/3.delta",
    "f.versions/1.manifest", "f.versions/2.manifest", "f.versions/3.manifest",
};

static size_t load(const char *name, void *data, size_t room)
{
    int fd = open(name, O_RDONLY);
    ssize_t bytes = read(fd, data, room);
    close(fd);
    assert_in_range(bytes, 1, room - 1);
    return (size_t)bytes;
}

static void put(const char *name, const void *data, size_t bytes)
{
    int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_int_equal(write(fd, data, bytes), bytes);
    close(fd);
}

static void any_damage_is_named_and_harms_nothing(void **state)
{
    (void)state;
    static char sound[1 << 18], broken[1 << 18];
    uint64_t expected = make_chain();
    for (int round = 0; round < 600; round++) {
        const char *name = chain_files[below(CORE_COUNT(chain_files))];
        size_t bytes = load(name, sound, sizeof sound);
        size_t lengths[] = {bytes, bytes, bytes, below(bytes), bytes + 1 + below(64)};
        size_t length = lengths[below(CORE_COUNT(lengths))];
        memcpy(broken, sound, bytes);
        if (length == bytes)
            broken[below(bytes)] ^= (char)(1 + below(255));
        put(name, broken, length);
        if (round % 20 == 0)
            unlink(name);

        reopen(CORE_FORMAT_DELTA, 3);
        assert_int_equal(snapshot_verify(history, 3), MPI_ERR_IO);
        assert_contains(core_message(), name);
        assert_int_equal(snapshot_restore(history, 3, NULL), MPI_ERR_IO);
        assert_contains(core_message(), "version 3 of ");
        assert_contains(core_message(), "is damaged");
        put(name, sound, bytes);
    }
    assert_true(digest("f") == expected);
    assert_int_equal(count_files(".mpipmem*"), 0);
    assert_version(3, expected);
}

/* A head with a good checksum and a wild field, as a faulty writer might leave. */
static void a_sealed_but_senseless_manifest_is_survived(void **state)
{
    (void)state;
    static uint64_t sound[1 << 10], broken[1 << 10];
    struct store_record *record = (struct store_record *)broken;
    const size_t first = sizeof *record / 8, last = offsetof(struct snapshot_head, id) / 8;
    int refused = 0;
    make_chain();
    for (int round = 0; round < 600; round++) {
        const char *name = chain_files[3 + below(3)];
        size_t bytes = load(name, sound, sizeof sound);
        uint64_t values[] = {0, below(5), core_random(&seed), INT64_MAX, UINT64_MAX};
        memcpy(broken, sound, bytes);
        broken[first + below(last - first)] = values[below(CORE_COUNT(values))];
        store_record_seal(record, "mpmHISTM", 1, sizeof(struct snapshot_head));
        put(name, broken, bytes);
        reopen(CORE_FORMAT_DELTA, 3);
        int error = snapshot_verify(history, 3);
        assert_true(error == 0 || error == MPI_ERR_IO);
        refused += error != 0;
        put(name, sound, bytes);
    }
    assert_in_range(refused, 250, 599);
}

static void no_delta_is_built_on_a_damaged_chain(void **state)
{
    (void)state;
    for (size_t i = 0; i < CORE_COUNT(chain_files); i++) {
        snapshot_close(history);
        history = NULL;
        (void)nftw("f.versions", remove_entry, 16, FTW_DEPTH | FTW_PHYS);
        make_chain();
        struct timespec later[2] = {{.tv_sec = 4000000000}, {.tv_sec = 4000000000}};
        scribble(chain_files[i], (uint64_t)status_of(chain_files[i]).st_size - 8, 8, false);
        assert_int_equal(utimensat(AT_FDCWD, chain_files[i], later, 0), 0);
        reopen(CORE_FORMAT_DELTA, 3);
        change(0, 1);
        assert_false(save().delta);
        assert_version(4, digest("f"));
    }
}

static void a_failed_save_is_made_up_for(void **state)
{
    (void)state;
    make_chain();
    change(7, 7);
    assert_int_equal(rename("f.versions", "aside"), 0);
    write_text("f.versions", "in the way");
    assert_int_equal(snapshot_sync(history, &any_file, false), MPI_ERR_BAD_FILE);
    assert_int_equal(unlink("f.versions") || rename("aside", "f.versions"), 0);
    assert_ok(snapshot_sync(history, &any_file, false));
    assert_version(4, digest("f"));
}

static void a_file_that_has_taken_the_name_gets_no_version(void **state)
{
    (void)state;
    struct backend_stat file;
    make_chain();
    change(7, 7);
    assert_ok(backend_stat("f", &file));
    assert_int_equal(rename("f", "renamed"), 0);
    write_text("f", "half written");
    assert_int_equal(snapshot_sync(history, &file.id, true), MPI_ERR_NO_SUCH_FILE);
    assert_int_equal(snapshot_current(history), 3);
    assert_int_equal(rename("renamed", "f"), 0);
    assert_ok(snapshot_sync(history, &file.id, true));
    assert_version(4, digest("f"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_kept_version_agrees_with_the_file),
        scratch_test(a_delta_holds_what_changed),
        scratch_test(chains_stay_short_and_light),
        scratch_test(a_sparse_terabyte_stays_sparse),
        scratch_test(any_damage_is_named_and_harms_nothing),
        scratch_test(a_sealed_but_senseless_manifest_is_survived),
        scratch_test(no_delta_is_built_on_a_damaged_chain),
        scratch_test(a_failed_save_is_made_up_for),
        scratch_test(a_file_that_has_taken_the_name_gets_no_version),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    snapshot_close(history);
    return failed;
}
