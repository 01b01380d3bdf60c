#include "config.h"

#include "core/util.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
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
        uint64_t state = (uint64_t)core_date() ^ (uint64_t)gettid() << 40;
        bits = core_random(&state);
    }
    return bits ? bits : 1;
}

/* Not every package that exports this also installs its header. */
XXH64_hash_t XXH3_64bits_withSeed_dispatch(const void *data, size_t bytes, XXH64_hash_t seed);

uint64_t core_hash(const void *data, size_t bytes, uint64_t seed)
{
#ifdef HAVE_XXH_DISPATCH
    if (bytes > 240) /* shorter input takes no vector code */
        return XXH3_64bits_withSeed_dispatch(data, bytes, seed);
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

/* The length of the UTF-8 sequence of several bytes at `c`, or 0 if there is none. */
static int sequence_length(const unsigned char *c)
{
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = *c >= 0xf8 ? 0 : *c >= 0xf0 ? 4 : *c >= 0xe0 ? 3 : *c >= 0xc0 ? 2 : 0;
    unsigned point = *c & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((c[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (c[i] & 0x3fU);
    }
    bool surrogate = point >= 0xd800 && point < 0xe000;
    return point >= least[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

void core_print_json(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        int length = *c < 0x80 ? 1 : sequence_length(c);
        if (*c == '"' || *c == '\\') {
            fprintf(out, "\\%c", *c);
        } else if (*c < ' ' || !length) {
            fprintf(out, "\\u%04x", length ? *c : 0xfffdU);
        } else {
            fwrite(c, 1, length, out);
            c += length - 1;
        }
    }
    fputc('"', out);
}
