#include "core/hints/file.h"

#include "core/base/error.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_MAX CORE_MIB

static bool matches(const char *glob, const char *name)
{
    if (!name)
        return false;
    const char *slash = strrchr(name, '/');
    if (fnmatch(glob, name, 0) == 0 || (slash && fnmatch(glob, slash + 1, 0) == 0))
        return true;
    char directory[PATH_MAX], path[2 * PATH_MAX];
    if (name[0] == '/' || !getcwd(directory, sizeof directory))
        return false;
    snprintf(path, sizeof path, "%s/%s", directory, name + (strncmp(name, "./", 2) ? 0 : 2));
    return fnmatch(glob, path, 0) == 0;
}

/* A comment starts with # or ; at the start of a line or after a space, outside quotes. */
static void cut_comment(char *line)
{
    bool quoted = false;
    for (char *c = line; *c; c++) {
        quoted ^= *c == '"';
        if (!quoted && (*c == '#' || *c == ';') && (c == line || isspace((unsigned char)c[-1]))) {
            *c = '\0';
            return;
        }
    }
}

static char *unquote(char *text)
{
    size_t length = strlen(text = core_trim(text));
    if (length < 2 || (*text != '"' && *text != '\'') || text[length - 1] != *text)
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

/* Pasted text has no-break spaces. Those within quotes or within a word are meant. */
static void make_spaces_plain(char *line)
{
    bool quoted = false;
    for (char *c = line; *c; c++) {
        quoted ^= *c == '"';
        if (!quoted && strncmp(c, "\xc2\xa0", 2) == 0 &&
            (c == line || strchr(" \t=,[", c[-1]) || strchr(" \t=,]#;\xc2", c[2])))
            c[0] = c[1] = ' ';
    }
}

static int read_line(char *line, const char *name, bool *applies, core_hints_setter *set,
                     void *context)
{
    make_spaces_plain(line);
    cut_comment(line);
    size_t length = strlen(line = core_trim(line));
    char *equals = strchr(line, '=');
    if (!length)
        return 0;
    if (line[0] == '[' && line[length - 1] == ']') {
        line[length - 1] = '\0';
        *applies = matches(unquote(line + 1), name);
        return 0;
    }
    if (!equals || equals == line)
        return core_fail(MPI_ERR_INFO_VALUE, "\"%.100s\" is neither `key = value` nor `[glob]`",
                         line);
    *equals = '\0';
    return *applies ? set(core_trim(line), unquote(equals + 1), context) : 0;
}

static int read_lines(char *text, const char *file, const char *name, core_hints_setter *set,
                      void *context)
{
    bool applies = true;
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        text += 3;
    for (int number = 1; *text; number++) {
        char *line = text, *end = text + strcspn(text, "\r\n");
        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        int error = read_line(line, name, &applies, set, context);
        if (error)
            return core_fail(error, "%s:%d: %s", file, number, core_message());
    }
    return 0;
}

int core_hints_file_read(const char *file, const char *name, core_hints_setter *set, void *context)
{
    char *text = malloc(FILE_MAX + 1);
    if (!text)
        return core_fail_memory();
    FILE *in = fopen(file, "re");
    size_t size = in ? fread(text, 1, FILE_MAX + 1, in) : 0;
    int error = MPI_ERR_INFO_VALUE;
    if (!in || ferror(in)) {
        core_describe_errno(errno, "MPIPMEM_HINTS: cannot read %s", file);
    } else if (size > (size_t)FILE_MAX) {
        core_describe("MPIPMEM_HINTS: %s is larger than 1 MiB", file);
    } else if (memchr(text, '\0', size)) {
        core_describe("MPIPMEM_HINTS: %s is not plain text: save it as UTF-8", file);
    } else {
        text[size] = '\0';
        error = read_lines(text, file, name, set, context);
    }
    if (in)
        fclose(in);
    free(text);
    return error;
}
