#include "esr/io/mtx_text.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    BUFFER = 4 * ESR_TEXT_LONGEST_LINE,
    MOST_INFLATION = 1032, /* deflate's limit */
    LONGEST_NUMBER = 400
};

/* What people pass by mistake, and how each begins. */
static const struct {
    size_t offset;
    const char *magic, *cause;
} OTHER_FORMATS[] = {
    {257, "ustar", "this is a tar archive; unpack it and give the .mtx file inside"},
    {0, "PK\3\4", "this is a zip archive; unpack it and give the .mtx file inside"},
    {0, "BZh", "this file is compressed with bzip2; only gzip is read"},
    {0, "\3757zXZ", "this file is compressed with xz; only gzip is read"},
    {0, "MATLAB", "this is a MATLAB file; save the matrix in Matrix Market format"},
    {0, "\377\376", "this text is UTF-16; save it as UTF-8"},
    {0, "\376\377", "this text is UTF-16; save it as UTF-8"},
};

int esr_text_refuse(struct esr_text *text, const char *format, ...)
{
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    for (char *c = cause; *c; c++) /* it may quote the file */
        if (*c < ' ' || *c > '~')
            *c = '?';
    return core_fail(MPI_ERR_ARG, "%s:%" PRId64 ": %s", text->path, text->line > 0 ? text->line : 1,
                     cause);
}

/* Moves what is unread to the front of the buffer, and fills the rest. */
static int refill(struct esr_text *text)
{
    size_t left = (size_t)(text->end - text->next);
    memmove(text->buffer, text->next, left);
    int got = gzread(text->file, text->buffer + left, (unsigned)(BUFFER - left));
    int status = Z_OK;
    gzerror(text->file, &status);
    if (got < 0 || status != Z_OK)
        return esr_text_refuse(text, "%s",
                               status == Z_ERRNO ? strerror(errno)
                                                 : "the gzip data is damaged or cut short");
    text->next = text->buffer;
    text->end = text->buffer + left + got;
    *text->end = '\0';
    text->end_offset += got;
    text->drained = left + (size_t)got < BUFFER;
    return MPI_SUCCESS;
}

static bool holds(const struct esr_text *text, size_t offset, const char *magic)
{
    return (size_t)(text->end - text->next) >= offset + strlen(magic) &&
           memcmp(text->next + offset, magic, strlen(magic)) == 0;
}

int esr_text_open(struct esr_text *text, const char *path)
{
    *text = (struct esr_text){.path = path, .stop = INT64_MAX};
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return core_fail(MPI_ERR_ARG, "%s: not a regular file, which every rank can read", path);
    text->file = gzopen(path, "rbe");
    if (!text->file)
        return core_fail(MPI_ERR_ARG, "%s: %s", path, strerror(errno));
    text->buffer = text->next = text->end = esr_alloc(BUFFER + 1, 1);
    if (!text->buffer)
        return core_fail_memory();
    ESR_TRY(refill(text));
    if (__builtin_mul_overflow(status.st_size, gzdirect(text->file) ? 1 : MOST_INFLATION,
                               &text->most_bytes))
        text->most_bytes = INT64_MAX;

    if (holds(text, 0, "\357\273\277")) /* a byte order mark */
        text->next += 3;
    for (size_t i = 0; i < CORE_COUNT(OTHER_FORMATS) && *text->next != '%'; i++)
        if (holds(text, OTHER_FORMATS[i].offset, OTHER_FORMATS[i].magic))
            return esr_text_refuse(text, "%s", OTHER_FORMATS[i].cause);
    return MPI_SUCCESS;
}

void esr_text_close(struct esr_text *text)
{
    if (text->file)
        gzclose(text->file);
    free(text->buffer);
}

static int64_t offset_of_next(const struct esr_text *text)
{
    return text->end_offset - (text->end - text->next);
}

/* Cuts off the next line, which ends in LF, CRLF, CR or with the file. NULL after the last. */
static int next_line(struct esr_text *text, char **line)
{
    if (!text->drained && text->end - text->next < ESR_TEXT_LONGEST_LINE + 2)
        ESR_TRY(refill(text));
    if (text->after_return && *text->next == '\n')
        text->next++;
    *line = text->next < text->end && offset_of_next(text) < text->stop ? text->next : NULL;
    if (!*line)
        return MPI_SUCCESS;
    text->line++;
    char *end = *line + strcspn(*line, "\r\n");
    if (end - *line > ESR_TEXT_LONGEST_LINE)
        return esr_text_refuse(text, "the line is longer than %d bytes", ESR_TEXT_LONGEST_LINE);
    if (*end == '\0' && end < text->end)
        return esr_text_refuse(text, "a NUL byte: this is not a Matrix Market text file");
    text->after_return = *end == '\r';
    text->next = end < text->end ? end + 1 : end;
    *end = '\0';
    return MPI_SUCCESS;
}

bool esr_text_is_plain(const struct esr_text *text)
{
    return gzdirect(text->file);
}

/* A line belongs to the share in which it begins. */
int esr_text_take_share(struct esr_text *text, int index, int shares)
{
    int64_t each = (text->most_bytes - offset_of_next(text)) / shares + 1;
    int64_t begin = offset_of_next(text) + index * each;
    if (index > 0) {
        if (gzseek(text->file, begin - 1, SEEK_SET) < 0)
            return esr_text_refuse(text, "%s", strerror(errno));
        text->end_offset = begin - 1;
        text->next = text->end;
        text->after_return = text->drained = false;
        ESR_TRY(next_line(text, &(char *){NULL}));
    }
    text->stop = index + 1 < shares ? begin + each : INT64_MAX;
    return MPI_SUCCESS;
}

/* The last two are a no-break space, which comes with text that was pasted from a web page. */
static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\f' || c == '\v' || c == '\302' || c == '\240';
}

int esr_text_read(struct esr_text *text, bool comments)
{
    for (text->words = 0; text->words == 0;) {
        char *c = NULL;
        ESR_TRY(next_line(text, &c));
        if (!c)
            break;
        while (text->words < ESR_TEXT_WORDS) {
            while (is_blank(*c))
                c++;
            if (*c == '\0' || (*c == '%' && !comments))
                break;
            text->word[text->words++] = c;
            while (*c != '\0' && !is_blank(*c))
                c++;
            if (*c != '\0')
                *c++ = '\0';
        }
    }
    return MPI_SUCCESS;
}

int esr_text_whole(struct esr_text *text, int index, int64_t *number)
{
    const char *word = text->word[index];
    const char *digits = word + (*word == '+');
    const char *c = digits;
    for (*number = 0; *c >= '0' && *c <= '9'; c++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, *c - '0', number))
            return esr_text_refuse(text, "%.40s is too large for a size or an index", word);
    if (c == digits || *c != '\0')
        return esr_text_refuse(text, "'%.40s' is no size or index: only digits are allowed", word);
    return MPI_SUCCESS;
}

int esr_text_real(struct esr_text *text, int index, double *number)
{
    const char *word = text->word[index];
    size_t length = strlen(word);
    if (length > LONGEST_NUMBER)
        return esr_text_refuse(text, "a number of more than %d characters", LONGEST_NUMBER);
    char copy[LONGEST_NUMBER + 1];
    for (size_t i = 0; i <= length; i++) /* Fortran writes 1.5D+02 */
        copy[i] = (char)(word[i] == 'D' || word[i] == 'd' ? 'e' : word[i]);
    char *end = NULL;
    *number = strtod(copy, &end);
    if (*end == ',')
        return esr_text_refuse(text, "'%.40s' has a comma; write numbers with a decimal point",
                               word);
    if (*end != '\0' || strpbrk(word, "xX"))
        return esr_text_refuse(text, "'%.40s' is not a number", word);
    if (!isfinite(*number))
        return esr_text_refuse(text, "'%.40s' is not a finite number", word);
    return MPI_SUCCESS;
}
