/* Finds the script that a Python interpreter runs, which stands for the program's name. */
#include "core/base/job.h"
#include "core/base/util.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>

static bool is_among(const char *word, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, word, 0) != 0)
        patterns++;
    return *patterns;
}

static const char *const INTERPRETERS[] = {"python", "python[0-9]*", "pypy", "pypy[0-9]*", NULL};

/* Modules that run what follows their own options, and those options that take a value. */
static const char *const RUNNERS[] = {"mpi4py",   "mpi4py.run", "mpi4py.futures",
                                      "cProfile", "profile",    NULL};
static const char *const RUNNERS_VALUES[] = {"-o",  "--outfile", "-s", "--sort",
                                             "-rc", "--rc",      NULL};

/* These give NULL for code from -c or from standard input. */
static const char *after_runner(char **word);

static const char *after_module(const char *module, char **rest)
{
    return module && is_among(module, RUNNERS) ? after_runner(rest) : module;
}

static const char *after_runner(char **word)
{
    for (; *word && **word == '-'; word++) {
        if (strcmp(*word, "-") == 0 || strcmp(*word, "-c") == 0)
            return NULL;
        if (strcmp(*word, "-m") == 0)
            return word[1] ? after_module(word[1], word + 2) : NULL;
        word += word[1] && is_among(*word, RUNNERS_VALUES);
    }
    return *word;
}

static const char *after_interpreter(char **word)
{
    for (; *word && **word == '-' && strcmp(*word, "-") != 0; word++) {
        if (strcmp(*word, "--") == 0)
            return word[1];
        if ((*word)[1] == '-') {
            word += word[1] && strcmp(*word, "--check-hash-based-pycs") == 0;
            continue;
        }
        /* Letters may share a word. One that takes a value has the rest of it, or the next. */
        const char *letter = strpbrk(*word, "cmWX");
        if (!letter)
            continue;
        const char *value = letter[1] ? letter + 1 : *++word;
        if (!value || *letter == 'c')
            return NULL;
        if (*letter == 'm')
            return after_module(value, word + 1);
    }
    return *word && strcmp(*word, "-") != 0 ? *word : NULL;
}

/* glibc gives these arguments to the constructors of a library that is loaded later, too. */
__attribute__((constructor)) static void find_script(int argc, char **argv)
{
    bool is_python = argc > 1 && is_among(program_invocation_short_name, INTERPRETERS);
    const char *script = is_python ? after_interpreter(argv + 1) : NULL;
    if (!script)
        return;
    const char *end = strchr(script, 0);
    while (end > script && end[-1] == '/') /* a directory with a __main__.py */
        end--;
    const char *start = end;
    while (start > script && start[-1] != '/')
        start--;
    snprintf(core_job.script, sizeof core_job.script, "%.*s", (int)(end - start), start);
}
