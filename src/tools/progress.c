#include "tools/progress.h"

#include "backend/vfs.h"

#include <stdarg.h>
#include <unistd.h>

#define TERMINAL_PERIOD (250 * CORE_MILLISECOND)
#define LOG_PERIOD (5 * CORE_SECOND)
#define ERASE "\033[K"

static struct {
    pthread_mutex_t mutex;
    bool terminal;
    bool drawn; /* the terminal has a line to be erased */
    int64_t last;
    char title[64];
    size_t read, written;
} progress = {.mutex = PTHREAD_MUTEX_INITIALIZER};

/* These two need the mutex. */
static void erase(void)
{
    if (progress.drawn)
        dprintf(STDERR_FILENO, "\r" ERASE);
    progress.drawn = false;
}

CORE_PRINTF(1, 2) static void draw_if_due(const char *format, ...)
{
    int64_t now = core_now();
    if (now - progress.last < (progress.terminal ? TERMINAL_PERIOD : LOG_PERIOD))
        return;
    char line[80];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, progress.terminal ? "\r%s" ERASE : "%s\n", line);
    progress.drawn = progress.terminal;
    progress.last = now;
}

static void count_bytes(size_t read, size_t written)
{
    pthread_mutex_lock(&progress.mutex);
    progress.read += read;
    progress.written += written;
    size_t bytes = progress.written ? progress.written : progress.read;
    if (*progress.title && bytes)
        draw_if_due("%s: %.1f MiB %s", progress.title, (double)bytes / CORE_MIB,
                    progress.written ? "written" : "read");
    else if (*progress.title)
        draw_if_due("%s", progress.title);
    pthread_mutex_unlock(&progress.mutex);
}

void tool_progress_title(const char *title)
{
    if (!progress.terminal)
        return;
    pthread_mutex_lock(&progress.mutex);
    snprintf(progress.title, sizeof progress.title, "%s", title ? title : "");
    pthread_mutex_unlock(&progress.mutex);
    count_bytes(0, 0);
}

void tool_progress_share(void *verb, uint64_t done, uint64_t total)
{
    pthread_mutex_lock(&progress.mutex);
    if (done < total)
        draw_if_due("%s: %.0f%% of %.1f MiB", (const char *)verb,
                    100.0 * (double)done / (double)total, (double)total / CORE_MIB);
    pthread_mutex_unlock(&progress.mutex);
}

static ssize_t write_over(void *stream, const char *text, size_t bytes)
{
    pthread_mutex_lock(&progress.mutex);
    erase();
    size_t written = fwrite(text, 1, bytes, stream);
    int failed = fflush(stream);
    pthread_mutex_unlock(&progress.mutex);
    return failed ? 0 : (ssize_t)written;
}

/* The library prints too, and knows nothing of the line. */
static FILE *erasing(FILE *stream)
{
    FILE *wrapped = fopencookie(stream, "w", (cookie_io_functions_t){.write = write_over});
    if (wrapped)
        setvbuf(wrapped, NULL, _IOLBF, 0);
    return wrapped ? wrapped : stream;
}

void tool_progress_start(void)
{
    progress.last = core_now();
    if (!(progress.terminal = isatty(STDERR_FILENO)))
        return;
    stdout = erasing(stdout);
    stderr = erasing(stderr);
    backend_watch(count_bytes);
}

void tool_progress_end(void)
{
    pthread_mutex_lock(&progress.mutex);
    *progress.title = '\0';
    erase();
    pthread_mutex_unlock(&progress.mutex);
}
