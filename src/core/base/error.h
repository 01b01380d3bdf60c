/*
 * Errors and messages.
 *
 * Inside the library an error is an MPI error class, and 0 is success. The function that meets an
 * error describes it with core_fail; its callers pass the class up; a collective call shares it
 * with core_agree (collective.h);
 * and the entry point raises it through the user's error handler.
 */
#ifndef CORE_ERROR_H
#define CORE_ERROR_H

#include "core/base/util.h"

#include <mpi.h>

#define CORE_MESSAGE_MAX 1024

/* Sets this thread's message, which the arguments may quote through core_message(). */
void core_describe(const char *format, ...) CORE_PRINTF(1, 2);

/* Sets the message and gives `class`: return core_fail(MPI_ERR_ARG, "no such key: %s", key). */
#define core_fail(class, ...) (core_describe(__VA_ARGS__), (class))

/* The same for a failed system call: appends the text for `number` and gives its nearest class. */
#define core_fail_errno(number, ...) core_nonzero(core_describe_errno(number, __VA_ARGS__))
int core_describe_errno(int number, const char *format, ...) CORE_PRINTF(2, 3);

#define core_fail_memory() core_fail(MPI_ERR_NO_MEM, "out of memory")

/* Shows a static analyser that a failure is never 0. */
static inline int core_nonzero(int class)
{
    return class ? class : MPI_ERR_OTHER;
}

/* What this thread's last error was. */
const char *core_message(void);

/* Runs a clean-up that may meet errors of its own, and keeps the message as it was. */
#define CORE_KEEPING_MESSAGE(statement)                                                            \
    do {                                                                                           \
        char kept_[CORE_MESSAGE_MAX];                                                              \
        snprintf(kept_, sizeof kept_, "%s", core_message());                                       \
        statement;                                                                                 \
        core_describe("%s", kept_);                                                                \
    } while (0)

/* Gives the class of a code that MPI returned, and takes over its text. 0 stays 0. */
int core_from_mpi(int code);

/* A code of the class `error` for which MPI_Error_string gives the current message. */
int core_error_code(int error);
bool core_error_is_ours(int code);
int core_error_string(int code, char *text, int *length);

/* Hand `error` to the object's error handler, and return the code for the user. 0 stays 0. */
int core_raise_comm(MPI_Comm comm, int error);
int core_raise_win(MPI_Win win, int error);
int core_raise_file(MPI_File file, int error);

/* One line on stderr, after "mpipmem: ". */
void core_warn(const char *format, ...) CORE_PRINTF(1, 2);

/* The same, unless this process has printed that very line before. */
void core_warn_once(const char *format, ...) CORE_PRINTF(1, 2);

/* Whether MPIPMEM_VERBOSE is set, and a line that is printed only then. */
bool core_verbose(void);
#define core_log(...) (core_verbose() ? core_warn(__VA_ARGS__) : (void)0)

#endif
