/* The file of the solution. */
#include "esr/solver.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE = 8192 }; /* rows that the leader takes at a time */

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
static int stream(esr_solver *solver, FILE *out)
{
    struct esr_team *team = &solver->team;
    double piece[PIECE];
    for (int part = 0; part < team->parts; part++) {
        int64_t rows = team->part == 0 || team->part == part ? solver->parts[part].rows : 0;
        for (int64_t first = 0; first < rows; first += PIECE) {
            size_t count = (size_t)CORE_MIN(rows - first, PIECE);
            const double *x = team->part == part ? solver->cg.x + first : piece;
            if (team->part != 0)
                esr_send(team, team->compute.rank[0], ESR_COPY, x, count * sizeof *x);
            else if (part != 0)
                esr_receive(team, team->compute.rank[part], ESR_COPY, piece, count * sizeof *x);
            ESR_TRY(esr_wait(team));
            for (size_t i = 0; out && i < count; i++)
                (void)fprintf(out, "%.17g\n", x[i]);
        }
    }
    return MPI_SUCCESS;
}

int esr_write_output(esr_solver *solver)
{
    if (solver->team.part != 0)
        return stream(solver, NULL);
    const char *path = solver->user.output;
    bool replace = is_replaceable(path);
    char draft[PATH_MAX + 16];
    (void)snprintf(draft, sizeof draft, "%s%s", path, replace ? ".partial" : "");
    if (replace)
        unlink(draft);
    FILE *out = fopen(draft, replace ? "wxe" : "we");
    if (!out) {
        esr_trouble(solver, core_fail_errno(errno, "cannot write %s", draft));
        return stream(solver, NULL);
    }
    (void)fprintf(out, "%%%%MatrixMarket matrix array real general\n%" PRId64 " 1\n",
                  solver->total.rows);
    int error = stream(solver, out);
    /* The state is dropped next, so the file must be on its medium first. */
    bool written = fflush(out) == 0 && !ferror(out) && (!replace || fsync(fileno(out)) == 0);
    written = fclose(out) == 0 && written;
    if (error == MPI_SUCCESS && (!written || (replace && rename(draft, path) != 0)))
        esr_trouble(solver, core_fail_errno(errno, "cannot write %s", path));
    if (replace)
        unlink(draft);
    return error;
}
