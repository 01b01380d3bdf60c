/* The tracker's promise: a copy that takes only the reported ranges always equals the buffer. */
#include "store/track/tracker.h"
#include "store/track/watch.h"
#include "unit.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

static size_t page;

struct subject {
    char *data, *copy;
    size_t bytes, reported, reported_up_to;
    struct store_tracker *tracker;
};

static struct subject track(char *data, size_t bytes, struct store_track_options options)
{
    struct subject subject = {.data = data, .copy = malloc(bytes + 1), .bytes = bytes};
    assert_non_null(subject.copy);
    memcpy(subject.copy, data, bytes);
    assert_int_equal(store_tracker_open(data, bytes, &options, &subject.tracker), 0);
    return subject;
}

static struct subject track_new(size_t pages, enum core_track method)
{
    if (method == CORE_TRACK_UFFD && !store_uffd_works())
        skip();
    return track(store_tracker_alloc(pages * page, true), pages * page,
                 (struct store_track_options){.method = method, .huge_pages = true});
}

static void untrack(struct subject *subject)
{
    store_tracker_close(subject->tracker);
    free(subject->copy);
}

static void untrack_and_free(struct subject *subject)
{
    untrack(subject);
    store_tracker_free(subject->data, subject->bytes);
}

static void take_range(void *context, size_t offset, size_t bytes)
{
    struct subject *subject = context;
    assert_true(offset >= subject->reported_up_to && offset + bytes <= subject->bytes);
    memcpy(subject->copy + offset, subject->data + offset, bytes);
    subject->reported += bytes;
    subject->reported_up_to = offset + bytes;
}

static void collect(struct subject *subject)
{
    subject->reported = subject->reported_up_to = 0;
    store_tracker_collect(subject->tracker, subject->copy, take_range, subject);
}

/* Collects, checks that nothing was missed, and returns the number of pages reported. */
static size_t commit(struct subject *subject)
{
    collect(subject);
    assert_true(memcmp(subject->copy, subject->data, subject->bytes) == 0);
    return subject->reported / page;
}

static void touch(struct subject *subject, size_t first, size_t end, size_t stride)
{
    for (size_t at = first; at < end; at += stride)
        subject->data[at * page + 100]++;
}

static uint64_t faults(const struct subject *subject)
{
    return store_tracker_counters(subject->tracker).faulted;
}

static size_t below(unsigned *seed, size_t limit)
{
    return (size_t)((uint64_t)rand_r(seed) * limit / (RAND_MAX + 1ULL));
}

static void write_at_random(struct subject *subject, unsigned *seed)
{
    static const size_t strides[] = {61, 4096, 3 * 4096 + 8, 11 * 4096, 100 * 4096};
    for (size_t runs = below(seed, 4); runs > 0; runs--) {
        size_t at = below(seed, 2) ? below(seed, subject->bytes) : 0;
        size_t end = below(seed, 2) ? at + below(seed, subject->bytes - at) : subject->bytes;
        size_t stride = strides[below(seed, sizeof strides / sizeof *strides)];
        for (; at < end; at += stride)
            subject->data[at] = (char)below(seed, 3);
    }
    subject->data[subject->bytes - 1] = (char)below(seed, 2);
}

static char *map_file(size_t bytes, char **second_view)
{
    FILE *file = tmpfile();
    assert_non_null(file);
    assert_int_equal(ftruncate(fileno(file), (off_t)bytes), 0);
    char *view = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    *second_view = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    assert_true(view != MAP_FAILED && *second_view != MAP_FAILED);
    assert_int_equal(fclose(file), 0);
    return view;
}

static void no_method_misses_a_write_in_any_memory(void **unused)
{
    (void)unused;
    const size_t room = 700 * page;
    char *other_view;
    char *memories[] = {store_tracker_alloc(room, true), calloc(room, 1),
                        mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
                        map_file(room, &other_view)};
    const size_t shapes[][2] = {{0, room}, {13, room - 4000}, {page - 1, 2}, {5, 20 * page}};
    unsigned seed = 1;
    for (int method = CORE_TRACK_AUTO; method <= CORE_TRACK_MPROTECT; method++)
        for (size_t i = 0; i < 16 && (method != CORE_TRACK_UFFD || store_uffd_works()); i++) {
            struct subject subject =
                track(memories[i / 4] + shapes[i % 4][0], shapes[i % 4][1],
                      (struct store_track_options){.method = method, .huge_pages = true});
            for (int round = 0; round < 30; round++) {
                write_at_random(&subject, &seed);
                commit(&subject);
            }
            if (method != CORE_TRACK_AUTO && subject.bytes > page)
                assert_int_equal(store_tracker_method(subject.tracker), method);
            untrack(&subject);
        }
    free(memories[1]);
}

static void an_empty_buffer_reports_nothing(void **unused)
{
    (void)unused;
    struct subject subject = track_new(0, CORE_TRACK_AUTO);
    store_tracker_mark(subject.tracker, 0, SIZE_MAX);
    store_tracker_collect(subject.tracker, NULL, take_range, &subject);
    assert_int_equal(subject.reported, 0);
    untrack_and_free(&subject);
}

static void sparse_writes_report_only_their_pages(void **unused)
{
    (void)unused;
    const enum core_track methods[] = {CORE_TRACK_COMPARE, CORE_TRACK_MPROTECT, CORE_TRACK_UFFD};
    for (size_t i = 0; i < 3; i++) {
        struct subject subject = track_new(4096, methods[i]);
        for (size_t round = 0; round < 3; round++) {
            touch(&subject, round, 4096, 8); /* more ranges than one scan returns */
            assert_int_equal(commit(&subject), 512);
        }
        assert_int_equal(commit(&subject), 0);
        store_tracker_collect(subject.tracker, NULL, take_range, &subject);
        assert_int_equal(subject.reported, subject.bytes);
        untrack_and_free(&subject);
    }
}

static void the_kernel_s_writes_are_seen(void **unused)
{
    (void)unused;
    struct subject subject = track_new(2048, CORE_TRACK_UFFD);
    int noise = open("/dev/urandom", O_RDONLY);
    assert_int_equal(read(noise, subject.data + 7 * page + 1, page), page);
    close(noise);
    assert_int_equal(commit(&subject), 2);

    struct iovec from = {"message", 7}; /* as MPI copies between the ranks of a host */
    struct iovec to = {subject.data + 1900 * page, 7};
    bool delivered = process_vm_writev(getpid(), &from, 1, &to, 1, 0) > 0;
    assert_int_equal(commit(&subject), delivered);

    memset(subject.data + 512 * page, 1, 1024 * page);
    for (int round = 0; round < 4; round++)
        commit(&subject);
    assert_int_equal(madvise(subject.data, 1536 * page, MADV_DONTNEED), 0);
    commit(&subject);
    untrack_and_free(&subject);
}

static void hot_chunks_stop_faulting_and_cool_again(void **unused)
{
    (void)unused;
    struct subject subject = track_new(4096, CORE_TRACK_UFFD);
    for (int round = 0; round < 10; round++) {
        touch(&subject, 0, 2048, 1);
        assert_int_equal(commit(&subject), 2048);
    }
    assert_int_equal(faults(&subject), 2048);
    commit(&subject);
    commit(&subject);
    uint64_t compared = store_tracker_counters(subject.tracker).compared;
    assert_int_equal(commit(&subject), 0);
    assert_int_equal(store_tracker_counters(subject.tracker).compared, compared);
    untrack_and_free(&subject);
}

static void rewriting_the_same_bytes_seldom_faults(void **unused)
{
    (void)unused;
    struct subject subject = track_new(256, CORE_TRACK_UFFD);
    for (int round = 0; round < 200; round++) {
        memset(subject.data, 1, subject.bytes);
        commit(&subject);
    }
    assert_in_range(faults(&subject), 256, 10 * 256);
    untrack_and_free(&subject);
}

static void chunks_open_ahead_of_moving_writes(void **unused)
{
    (void)unused;
    struct subject subject = track_new(4096, CORE_TRACK_UFFD);
    for (size_t at = 0; at < 4096; at += 256) {
        touch(&subject, at, at + 256, 1);
        assert_int_equal(commit(&subject), 256);
    }
    assert_int_equal(faults(&subject), 2 * 256);
    untrack_and_free(&subject);
}

static void mprotect_releases_chunks_at_a_growing_pace(void **unused)
{
    (void)unused;
    struct subject subject = track_new(4096, CORE_TRACK_MPROTECT);
    touch(&subject, 0, 15 * 64, 1);
    assert_int_equal(commit(&subject), 15 * 64);
    assert_int_equal(faults(&subject), 4 * 6); /* 1, 2, 4 and 8 chunks; 6 of 7 probes for each */
    untrack_and_free(&subject);
}

static void mprotect_survives_more_pages_than_mappings(void **unused)
{
    (void)unused;
    struct subject subject = track_new(70000, CORE_TRACK_MPROTECT);
    touch(&subject, 0, 70000, 2);
    commit(&subject);
    assert_int_equal(store_tracker_method(subject.tracker), CORE_TRACK_MPROTECT);
    untrack_and_free(&subject);
}

static void mprotect_passes_real_faults_on(void **unused)
{
    (void)unused;
    pid_t child = fork();
    if (child == 0) {
        (void)signal(SIGSEGV, SIG_DFL);
        alarm(60);
        struct subject subject = track_new(64, CORE_TRACK_MPROTECT);
        *(volatile char *)mmap(NULL, page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
        untrack_and_free(&subject);
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
}

static void chunks_that_stay_hot_become_huge_pages(void **unused)
{
    (void)unused;
    size_t pages = 2 * store_huge_page_pages();
    struct subject subject = track_new(pages, CORE_TRACK_UFFD);
    for (int round = 0; round < 12; round++) {
        touch(&subject, 0, pages, 1);
        commit(&subject);
    }
    uint64_t merged = store_tracker_counters(subject.tracker).merged;
    bool kernel_merges = store_merge_pages(subject.data, subject.bytes) > 0;
    for (int round = 0; round < 3; round++)
        commit(&subject);
    touch(&subject, 5, 6, 1);
    assert_int_equal(commit(&subject), 1);
    untrack_and_free(&subject);
    if (merged == 0 && !kernel_merges)
        skip();
    assert_int_equal(merged, 2);
}

static void other_views_need_a_mark_or_a_warning(void **unused)
{
    (void)unused;
    char *other_view;
    char *view = map_file(64 * page, &other_view);
    for (int foreign = 0; foreign < 2; foreign++) {
        struct subject subject =
            track(view + 8, 63 * page, (struct store_track_options){.foreign_stores = foreign});
        memset(other_view + 10 * page - 1, foreign + 1, 2);
        if (!foreign)
            store_tracker_mark(subject.tracker, 10 * page - 1 - 8, 2);
        assert_int_equal(commit(&subject), 2);
        untrack(&subject);
    }
}

static void overlapping_trackers_both_see_a_write(void **unused)
{
    (void)unused;
    struct subject whole = track_new(128, CORE_TRACK_AUTO);
    struct subject part = track(whole.data + 32 * page, 64 * page, (struct store_track_options){0});
    touch(&whole, 40, 41, 1);
    assert_int_equal(commit(&whole), 1);
    assert_int_equal(commit(&part), 1);
    untrack(&part);
    touch(&whole, 50, 51, 1);
    assert_int_equal(commit(&whole), 1);
    untrack_and_free(&whole);
}

static void memory_mapped_anew_is_compared(void **unused)
{
    (void)unused;
    struct subject subject = track_new(64, CORE_TRACK_UFFD);
    assert_ptr_equal(mmap(subject.data, 8 * page, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
                     subject.data);
    touch(&subject, 3, 4, 1);
    assert_int_equal(commit(&subject), 1);
    assert_int_equal(store_tracker_method(subject.tracker), CORE_TRACK_COMPARE);
    untrack_and_free(&subject);
}

/* The kernel may not count the io_uring pins of a process that is exempt from the limit on them. */
static void become_subject_to_lock_limit(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct held[2];
    assert_int_equal(syscall(SYS_capget, &header, held), 0);
    held[0].effective &= ~(1U << CAP_IPC_LOCK);
    assert_int_equal(syscall(SYS_capset, &header, held), 0);
}

/* io_uring pins a registered buffer just as an RDMA NIC does. */
static void pinned_memory_is_compared(void **unused)
{
    (void)unused;
    struct subject subject = track_new(64, CORE_TRACK_AUTO);
    become_subject_to_lock_limit();
    struct io_uring_params parameters = {0};
    struct iovec buffer = {subject.data, page};
    int ring = (int)syscall(SYS_io_uring_setup, 1, &parameters);
    bool pinned = syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &buffer, 1) == 0;
    commit(&subject);
    commit(&subject); /* by now the page, which the pin made hot, would be protected again */
    enum core_track method = store_tracker_method(subject.tracker);
    (void)syscall(SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, NULL, 0);
    close(ring);
    untrack_and_free(&subject);
    if (!pinned)
        skip();
    assert_int_equal(method, CORE_TRACK_COMPARE);
}

static atomic_bool writer_done;

static void *keep_writing(void *subject)
{
    unsigned seed = 7;
    for (int round = 0; round < 300; round++)
        write_at_random(subject, &seed);
    writer_done = true;
    return NULL;
}

static void writes_during_a_collection_reach_the_next(void **unused)
{
    (void)unused;
    const enum core_track methods[] = {CORE_TRACK_MPROTECT, CORE_TRACK_AUTO};
    for (size_t i = 0; i < 10; i++) {
        struct subject subject = track_new(256, methods[i % 2]);
        pthread_t writer;
        writer_done = false;
        assert_int_equal(pthread_create(&writer, NULL, keep_writing, &subject), 0);
        while (!writer_done)
            collect(&subject);
        pthread_join(writer, NULL);
        commit(&subject);
        untrack_and_free(&subject);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_method_misses_a_write_in_any_memory),
        cmocka_unit_test(an_empty_buffer_reports_nothing),
        cmocka_unit_test(sparse_writes_report_only_their_pages),
        cmocka_unit_test(the_kernel_s_writes_are_seen),
        cmocka_unit_test(hot_chunks_stop_faulting_and_cool_again),
        cmocka_unit_test(rewriting_the_same_bytes_seldom_faults),
        cmocka_unit_test(chunks_open_ahead_of_moving_writes),
        cmocka_unit_test(mprotect_releases_chunks_at_a_growing_pace),
        cmocka_unit_test(mprotect_survives_more_pages_than_mappings),
        cmocka_unit_test(mprotect_passes_real_faults_on),
        cmocka_unit_test(chunks_that_stay_hot_become_huge_pages),
        cmocka_unit_test(other_views_need_a_mark_or_a_warning),
        cmocka_unit_test(overlapping_trackers_both_see_a_write),
        cmocka_unit_test(memory_mapped_anew_is_compared),
        cmocka_unit_test(writes_during_a_collection_reach_the_next),
        cmocka_unit_test(pinned_memory_is_compared),
    };
    page = store_page_bytes();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
