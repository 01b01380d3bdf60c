#include "esr/io/output.h"

#include "backend/vfs.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BATCH = 8192 }; /* rows that the leader takes at a time */

/* A regular file is written under another name and then renamed, so that it is whole or absent.
 * Links, devices and pipes are written through. */
static bool is_replaceable(const char *path)
{
    struct stat status;
    return lstat(path, &status) != 0 || S_ISREG(status.st_mode);
}

int esr_check_output(const char *path)
{
    char copy[PATH_MAX];
    struct stat status;
    (void)snprintf(copy, sizeof copy, "%s", path);
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        errno = EISDIR;
    else if (!is_replaceable(path) || access(dirname(copy), W_OK | X_OK) == 0)
        return MPI_SUCCESS;
    return core_fail(MPI_ERR_ARG, "cannot write %s: %s", path, strerror(errno));
}

/* The leader prints each part in turn; `out` is NULL elsewhere, and if it has no file. */
static int stream(struct esr_comm *comm, const struct esr_summary *parts, const double *own,
                  FILE *out)
{
    double batch[BATCH];
    for (int part = 0; part < comm->parts; part++) {
        int64_t rows = comm->part == 0 || comm->part == part ? parts[part].rows : 0;
        for (int64_t first = 0; first < rows; first += BATCH) {
            size_t count = (size_t)CORE_MIN(rows - first, BATCH);
            const double *x = comm->part == part ? own + first : batch;
            if (comm->part != 0)
                esr_send(comm, comm->compute.rank[0], ESR_COPY, x, count * sizeof *x);
            else if (part != 0)
                esr_receive(comm, comm->compute.rank[part], ESR_COPY, batch, count * sizeof *x);
            ESR_TRY(esr_wait(comm));
            for (size_t i = 0; out && i < count; i++)
                (void)fprintf(out, "%.17g\n", x[i]);
        }
    }
    return MPI_SUCCESS;
}

int esr_write_output(struct esr_comm *comm, const struct esr_system *system, const double *x,
                     const char *path)
{
    if (comm->part != 0)
        return stream(comm, system->parts, x, NULL);
    bool replace = is_replaceable(path);
    char draft[PATH_MAX + 16];
    (void)snprintf(draft, sizeof draft, "%s%s", path, replace ? ".partial" : "");
    if (replace)
        unlink(draft);
    FILE *out = fopen(draft, replace ? "wxe" : "we");
    if (!out) {
        esr_defer(comm, core_fail_errno(errno, "cannot write %s", draft));
        return stream(comm, system->parts, x, NULL);
    }
    (void)fprintf(out, "%%%%MatrixMarket matrix array real general\n%" PRId64 " 1\n",
                  system->total.rows);
    int error = stream(comm, system->parts, x, out);
    /* The state is dropped next, so the file and its name must be on their medium first. */
    bool written = fflush(out) == 0 && !ferror(out) && (!replace || fsync(fileno(out)) == 0);
    written = fclose(out) == 0 && written;
    if (error == MPI_SUCCESS && (!written || (replace && rename(draft, path) != 0)))
        esr_defer(comm, core_fail_errno(errno, "cannot write %s", path));
    else if (error == MPI_SUCCESS && replace)
        esr_defer(comm, backend_check(backend_flush_parent(path), "write", path));
    if (replace)
        unlink(draft);
    return error;
}
