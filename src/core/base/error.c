#include "core/base/error.h"

#include "core/base/mpi_next.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char message[CORE_MESSAGE_MAX];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

#define FORMAT(buffer, format)                                                                     \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(buffer, sizeof(buffer), format, arguments);                                      \
        va_end(arguments);                                                                         \
    } while (0)

void core_describe(const char *format, ...)
{
    char text[CORE_MESSAGE_MAX];
    FORMAT(text, format);
    memcpy(message, text, strlen(text) + 1);
}

static int class_of_errno(int number)
{
    switch (number) {
    case ENOENT:
        return MPI_ERR_NO_SUCH_FILE;
    case EACCES:
    case EPERM:
        return MPI_ERR_ACCESS;
    case EROFS:
        return MPI_ERR_READ_ONLY;
    case ENOSPC:
    case EFBIG:
        return MPI_ERR_NO_SPACE;
    case EDQUOT:
        return MPI_ERR_QUOTA;
    case EEXIST:
        return MPI_ERR_FILE_EXISTS;
    case ENAMETOOLONG:
    case ENOTDIR:
    case EISDIR:
    case ELOOP:
        return MPI_ERR_BAD_FILE;
    case ENOMEM:
        return MPI_ERR_NO_MEM;
    default:
        return MPI_ERR_IO;
    }
}

int core_describe_errno(int number, const char *format, ...)
{
    char text[CORE_MESSAGE_MAX], reason[128];
    FORMAT(text, format);
    core_describe("%s: %s", text, strerror_r(number, reason, sizeof reason));
    return class_of_errno(number);
}

const char *core_message(void)
{
    return message;
}

int core_from_mpi(int code)
{
    if (code == MPI_SUCCESS)
        return 0;
    char text[MPI_MAX_ERROR_STRING] = "";
    int class = MPI_ERR_OTHER, length;
    PMPI_Error_class(code, &class);
    PMPI_Error_string(code, text, &length);
    return core_fail(class, "%s", text);
}

/*
 * MPI has room for only so many codes, so a few are reused, oldest first. Their texts are kept
 * here too, as MPICH 4 cannot give back that of a code added to one of its own classes.
 */
static struct code {
    int class, code;
    uint64_t used;
    char text[MPI_MAX_ERROR_STRING];
} codes[256];
enum { CODES_PER_CLASS = 4 };

static struct code *take_code(int class)
{
    struct code *oldest = NULL, *code = codes;
    int count = 0;
    for (; code < codes + CORE_COUNT(codes) && code->class; code++) {
        if (code->class == class) {
            count++;
            oldest = oldest && oldest->used < code->used ? oldest : code;
        }
    }
    if (count == CODES_PER_CLASS || code == codes + CORE_COUNT(codes) ||
        PMPI_Add_error_code(class, &code->code) != MPI_SUCCESS)
        return oldest;
    code->class = class;
    return code;
}

int core_error_code(int error)
{
    static uint64_t clock;
    if (!error)
        return MPI_SUCCESS;
    pthread_mutex_lock(&mutex);
    struct code *code = take_code(error);
    if (code) {
        code->used = ++clock;
        snprintf(code->text, sizeof code->text, "mpipmem: %.*s", (int)sizeof code->text - 10,
                 message);
        PMPI_Add_error_string(code->code, code->text);
        error = code->code;
    }
    pthread_mutex_unlock(&mutex);
    return error;
}

int core_error_string(int code, char *text, int *length)
{
    int result = MPI_ERR_ARG;
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < CORE_COUNT(codes) && codes[i].class; i++) {
        if (codes[i].code == code) {
            *length = snprintf(text, MPI_MAX_ERROR_STRING, "%s", codes[i].text);
            result = MPI_SUCCESS;
        }
    }
    pthread_mutex_unlock(&mutex);
    return result;
}

bool core_error_is_ours(int code)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;
    return core_error_string(code, text, &length) == MPI_SUCCESS;
}

/* The code to give `handler`, which this frees. One that ends the job may not print our text. */
static int code_for(MPI_Errhandler handler, int error)
{
    bool fatal = handler == MPI_ERRORS_ARE_FATAL;
#ifdef MPI_ERRORS_ABORT
    fatal = fatal || handler == MPI_ERRORS_ABORT;
#endif
    if (handler != MPI_ERRHANDLER_NULL)
        PMPI_Errhandler_free(&handler);
    if (fatal)
        core_warn_once("%s", message);
    return fatal ? error : core_error_code(error);
}

int core_raise_comm(MPI_Comm comm, int error)
{
    if (!error)
        return MPI_SUCCESS;
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    PMPI_Comm_get_errhandler(comm, &handler);
    int code = code_for(handler, error);
    PMPI_Comm_call_errhandler(comm, code);
    return code;
}

int core_raise_win(MPI_Win win, int error)
{
    if (!error)
        return MPI_SUCCESS;
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    PMPI_Win_get_errhandler(win, &handler);
    int code = code_for(handler, error);
    PMPI_Win_call_errhandler(win, code);
    return code;
}

int core_raise_file(MPI_File file, int error)
{
    if (!error)
        return MPI_SUCCESS;
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_NEXT(File_get_errhandler)(file, &handler);
    bool returns = handler == MPI_ERRORS_RETURN;
    int code = code_for(handler, error);
    if (!returns)
        MPI_NEXT(File_call_errhandler)(file, code);
    return code;
}

/* Prints the line in one write, so that ranks do not interleave within it. */
static void print_line(const char *text)
{
    char line[8 * CORE_MESSAGE_MAX + 16];
    FILE *out = fmemopen(line, sizeof line, "w");
    if (!out)
        return;
    core_print_name(out, text);
    fclose(out);
    fprintf(stderr, "mpipmem: %s\n", line);
}

void core_warn(const char *format, ...)
{
    char text[2 * CORE_MESSAGE_MAX];
    FORMAT(text, format);
    print_line(text);
}

void core_warn_once(const char *format, ...)
{
    static uint64_t printed[128];
    static size_t count;
    char text[2 * CORE_MESSAGE_MAX];
    FORMAT(text, format);

    uint64_t hash = core_hash_text(text, 0);
    bool seen = false;
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < CORE_COUNT(printed); i++)
        seen = seen || printed[i] == hash;
    if (!seen)
        printed[count++ % CORE_COUNT(printed)] = hash;
    pthread_mutex_unlock(&mutex);
    if (!seen)
        print_line(text);
}

bool core_verbose(void)
{
    const char *value = getenv("MPIPMEM_VERBOSE");
    return value && *value && strcmp(value, "0") != 0;
}
