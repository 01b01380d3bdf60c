#include "config.h"

#include "core/base/util.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

void *core_grow(void *array, size_t count, size_t each)
{
    bool full = (count & (count - 1)) == 0;
    return full ? reallocarray(array, count ? 2 * count : 1, each) : array;
}

static int64_t read_clock(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * CORE_SECOND + time.tv_nsec;
}

static int compare_keyed(const void *left, const void *right)
{
    const struct core_keyed *a = left, *b = right;
    return a->key != b->key ? (a->key < b->key ? -1 : 1) : a->index - b->index;
}

void core_sort_keyed(struct core_keyed *items, int count)
{
    qsort(items, count, sizeof *items, compare_keyed);
}

int64_t core_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t core_date(void)
{
    return read_clock(CLOCK_REALTIME);
}

void core_sleep(int64_t time)
{
    struct timespec left = {time / CORE_SECOND, time % CORE_SECOND};
    while (nanosleep(&left, &left) && errno == EINTR)
        continue;
}

uint64_t core_unique(void)
{
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) != sizeof bits) {
        uint64_t state = (uint64_t)core_date() ^ (uint64_t)syscall(SYS_gettid) << 40;
        bits = core_random(&state);
    }
    return bits ? bits : 1;
}

#ifdef __x86_64__
__attribute__((target("avx"))) static void zero_upper_halves(void)
{
    __builtin_ia32_vzeroupper();
}
#endif

void core_clear_vectors(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx"))
        zero_upper_halves();
#endif
}

/* Not every package that exports this also installs its header. */
XXH64_hash_t XXH3_64bits_withSeed_dispatch(const void *data, size_t bytes, XXH64_hash_t seed);

uint64_t core_hash(const void *data, size_t bytes, uint64_t seed)
{
#ifdef HAVE_XXH_DISPATCH
    if (bytes > 240) { /* shorter input takes no vector code */
        uint64_t hash = XXH3_64bits_withSeed_dispatch(data, bytes, seed);
        core_clear_vectors();
        return hash;
    }
#endif
    return XXH3_64bits_withSeed(data, bytes, seed);
}

uint64_t core_hash_text(const char *text, uint64_t seed)
{
    return core_hash(text, strlen(text), seed);
}

int core_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    /* A fault is the thread's own, and kills the process if it is blocked. */
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

char *core_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text;
}

void core_print_name(FILE *out, const char *name)
{
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        if (*c == '\\')
            fputs("\\\\", out);
        else if (*c == '\n')
            fputs("\\n", out);
        else if (*c < ' ' || *c == 0x7f)
            fprintf(out, "\\x%02x", *c);
        else
            fputc(*c, out);
    }
}

/* The length of the UTF-8 sequence at `c`, or 0 if it is not well formed (RFC 3629, section 4). */
static int utf8_length(const unsigned char *c)
{
    if (*c < 0xc2 || *c > 0xf4)
        return *c < 0x80;
    int length = *c < 0xe0 ? 2 : *c < 0xf0 ? 3 : 4;
    int least = *c == 0xe0 ? 0xa0 : *c == 0xf0 ? 0x90 : 0x80;
    int most = *c == 0xed ? 0x9f : *c == 0xf4 ? 0x8f : 0xbf;
    for (int i = 1; i < length; i++, least = 0x80, most = 0xbf) {
        if (c[i] < least || c[i] > most)
            return 0;
    }
    return length;
}

void core_print_json(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *c = (const unsigned char *)text; *c;) {
        int length = utf8_length(c);
        if (*c == '"' || *c == '\\')
            fprintf(out, "\\%c", *c);
        else if (*c < ' ' || !length)
            fprintf(out, "\\u%04x", length ? *c : 0xdc00 + *c);
        else
            fwrite(c, 1, (size_t)length, out);
        c += CORE_MAX(length, 1);
    }
    fputc('"', out);
}
