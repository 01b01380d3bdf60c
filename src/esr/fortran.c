/* What the solver's interfaces in include/mpipmem.F90 are bound to. */
#include "state/fortran.h"

#include "core/base/util.h"

#include <mpipmem/pcg.h>
#include <stdlib.h>

typedef int fortran_apply(MPI_Fint comm, const double *in, double *out, void *context);
struct handle;
typedef int fortran_loader(struct handle *const *pcg, int part, int parts, void *context);

/* A handle of Fortran's: C's, and the callbacks whose arguments differ from C's. */
struct handle {
    mpipmem_pcg *pcg;
    struct callback {
        fortran_apply *apply;
        void *context;
    } operator_, preconditioner;
    fortran_loader *loader;
    void *loader_context;
};

static mpipmem_pcg *pcg_of(struct handle *const *handle)
{
    return *handle ? (*handle)->pcg : NULL;
}

static int apply(MPI_Comm comm, const double *in, double *out, void *context)
{
    const struct callback *callback = context;
    return callback->apply(PMPI_Comm_c2f(comm), in, out, callback->context);
}

static int load(mpipmem_pcg *pcg, int part, int parts, void *context)
{
    struct handle *handle = context;
    (void)pcg;
    return handle->loader(&handle, part, parts, handle->loader_context);
}

void mpipmem_f_pcg_create(const MPI_Fint *comm, const MPI_Fint *info, struct handle **handle,
                          int *ierror)
{
    struct handle *made = calloc(1, sizeof *made);
    int code =
        mpipmem_pcg_create(MPI_Comm_f2c(*comm), MPI_Info_f2c(*info), made ? &made->pcg : NULL);
    *handle = code == MPI_SUCCESS ? made : NULL;
    if (code != MPI_SUCCESS)
        free(made);
    give(ierror, code);
}

void mpipmem_f_pcg_free(struct handle **handle, int *ierror)
{
    give(ierror, mpipmem_pcg_free(*handle ? &(*handle)->pcg : NULL));
    free(*handle);
    *handle = NULL;
}

void mpipmem_f_pcg_part(struct handle *const *handle, int *part, int *parts, int *ierror)
{
    give(ierror, mpipmem_pcg_part(pcg_of(handle), part, parts));
}

void mpipmem_f_pcg_set_rows(struct handle *const *handle, int64_t first_row, int64_t rows,
                            const int64_t *row_start, const int64_t *columns, const double *values,
                            const double *b, const double *x0, int *ierror)
{
    give(ierror,
         mpipmem_pcg_set_rows(pcg_of(handle), first_row, rows, row_start, columns, values, b, x0));
}

void mpipmem_f_pcg_set_rhs(struct handle *const *handle, const double *b, const double *x0,
                           int *ierror)
{
    give(ierror, mpipmem_pcg_set_rhs(pcg_of(handle), b, x0));
}

void mpipmem_f_pcg_set_values(struct handle *const *handle, const double *values, int *ierror)
{
    give(ierror, mpipmem_pcg_set_values(pcg_of(handle), values));
}

void mpipmem_f_pcg_set_operator(struct handle *const *handle, int64_t first_row, int64_t rows,
                                fortran_apply *function, void *context, int *ierror)
{
    struct callback *callback = *handle && function ? &(*handle)->operator_ : NULL;
    if (callback)
        *callback = (struct callback){function, context};
    give(ierror, mpipmem_pcg_set_operator(pcg_of(handle), first_row, rows, callback ? apply : NULL,
                                          callback));
}

void mpipmem_f_pcg_set_preconditioner(struct handle *const *handle, fortran_apply *function,
                                      void *context, int *ierror)
{
    struct callback *callback = *handle && function ? &(*handle)->preconditioner : NULL;
    if (callback)
        *callback = (struct callback){function, context};
    give(ierror, mpipmem_pcg_set_preconditioner(pcg_of(handle), callback ? apply : NULL, callback));
}

void mpipmem_f_pcg_set_loader(struct handle *const *handle, fortran_loader *loader, void *context,
                              int *ierror)
{
    if (*handle && loader) {
        (*handle)->loader = loader;
        (*handle)->loader_context = context;
    }
    give(ierror, mpipmem_pcg_set_loader(pcg_of(handle), loader ? load : NULL, *handle));
}

void mpipmem_f_pcg_set_monitor(struct handle *const *handle, mpipmem_pcg_monitor *monitor,
                               void *context, int *ierror)
{
    give(ierror, mpipmem_pcg_set_monitor(pcg_of(handle), monitor, context));
}

static const char *unless_blank(const char *text)
{
    return text && *text ? text : NULL;
}

void mpipmem_f_pcg_use_file(struct handle *const *handle, const CFI_cdesc_t *matrix,
                            const CFI_cdesc_t *rhs, int *ierror)
{
    char *matrix_path = c_string(matrix);
    char *rhs_path = c_string(rhs);
    give(ierror, mpipmem_pcg_use_file(rhs_path ? pcg_of(handle) : NULL, matrix_path,
                                      unless_blank(rhs_path)));
    free(matrix_path);
    free(rhs_path);
}

void mpipmem_f_pcg_use_poisson(struct handle *const *handle, int64_t side, const CFI_cdesc_t *rhs,
                               int *ierror)
{
    char *path = c_string(rhs);
    give(ierror, mpipmem_pcg_use_poisson(path ? pcg_of(handle) : NULL, side, unless_blank(path)));
    free(path);
}

void mpipmem_f_pcg_set_output(struct handle *const *handle, const CFI_cdesc_t *path, int *ierror)
{
    char *text = c_string(path);
    give(ierror, mpipmem_pcg_set_output(pcg_of(handle), text));
    free(text);
}

void mpipmem_f_pcg_solve(struct handle *const *handle, int *ierror)
{
    give(ierror, mpipmem_pcg_solve(pcg_of(handle)));
}

void mpipmem_f_pcg_outcome(struct handle *const *handle, int *converged, const CFI_cdesc_t *reason,
                           int *ierror)
{
    const char *text = "";
    *converged = 0;
    give(ierror, mpipmem_pcg_outcome(pcg_of(handle), converged, &text));
    memset(reason->base_addr, ' ', reason->elem_len);
    memcpy(reason->base_addr, text, CORE_MIN(strlen(text), reason->elem_len));
}

void mpipmem_f_pcg_solution(struct handle *const *handle, int64_t *first_row, int64_t *rows,
                            const double **x, int *ierror)
{
    give(ierror, mpipmem_pcg_solution(pcg_of(handle), first_row, rows, x));
}

void mpipmem_f_pcg_get(struct handle *const *handle, const CFI_cdesc_t *figure, double *value,
                       int *ierror)
{
    char *name = c_string(figure);
    give(ierror, mpipmem_pcg_get(pcg_of(handle), name, value));
    free(name);
}

void mpipmem_f_pcg_recovery_parts(struct handle *const *handle, int index, int *count,
                                  const int **parts, int *ierror)
{
    give(ierror, mpipmem_pcg_recovery_parts(pcg_of(handle), index, count, parts));
}

void mpipmem_f_pcg_recovery_get(struct handle *const *handle, int index, const CFI_cdesc_t *figure,
                                double *value, int *ierror)
{
    char *name = c_string(figure);
    give(ierror, mpipmem_pcg_recovery_get(pcg_of(handle), index, name, value));
    free(name);
}
