/* The KSP's life: its registration, options, set-up and view. */
#include "config.h"

#ifdef HAVE_PETSC

#include "petsc/esrcg.h"

#include <stdatomic.h>
#include <strings.h>

/* Each is -ksp_esrcg_NAME, and goes to the solver under `key`. */
static const struct {
    const char *name, *key, *help;
} OPTIONS[] = {
    {"protect", "protect", "Where the state is kept: none, memory or local"},
    {"backend", "backend", "How a rank uses its store: file, pmemobj, pmemblk or window"},
    {"period", "period", "Keep the state of every Nth iteration"},
    {"copies", "copies", "Copies of p, with protect memory"},
    {"name", "name", "Names the state in the store"},
    {"path", "pmem_path", "The store's directory"},
    {"failsafe", "pmem_failsafe", "Fail-safe levels: a list of node, log and checkpoint"},
    {"simulate_failure", "simulate-failure", "Destroy the state of RANKS@ITERATION"},
    {"kill", "kill", "Send SIGKILL to RANKS@ITERATION"},
};

static atomic_int handles; /* that this process has open */

static PetscErrorCode reset(KSP ksp)
{
    struct esrcg *self = ksp->data;
    PetscFunctionBegin;
    if (self->pcg) {
        ESRCG_CHECK(ksp, mpipmem_pcg_free(&self->pcg));
        handles--;
    }
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode destroy(KSP ksp)
{
    struct esrcg *self = ksp->data;
    PetscFunctionBegin;
    PetscCall(reset(ksp));
    PetscCallMPI(MPI_Info_free(&self->options));
    PetscCall(PetscFree(ksp->data));
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* A handle has its options for life, so a change takes a new one. */
static PetscErrorCode set_option(KSP ksp, const char *key, const char *value)
{
    struct esrcg *self = ksp->data;
    char old[MPI_MAX_INFO_VAL + 1];
    PetscFunctionBegin;
    if (!core_info_get(self->options, key, old) || strcmp(old, value) != 0) {
        PetscCallMPI(MPI_Info_set(self->options, key, value));
        PetscCall(reset(ksp));
    }
    PetscFunctionReturn(PETSC_SUCCESS);
}

#if PETSC_VERSION_LT(3, 23, 0)
static PetscErrorCode set_from_options(KSP ksp, PetscOptionItems *PetscOptionsObject)
#else
static PetscErrorCode set_from_options(KSP ksp, PetscOptionItems PetscOptionsObject)
#endif
{
    PetscBool fresh = PETSC_FALSE;
    PetscBool given = PETSC_FALSE;
    PetscFunctionBegin;
    PetscOptionsHeadBegin(PetscOptionsObject, "KSP ESRCG options");
    for (size_t i = 0; i < CORE_COUNT(OPTIONS); i++) {
        char name[64];
        char value[MPI_MAX_INFO_VAL] = "";
        (void)snprintf(name, sizeof name, "-ksp_esrcg_%s", OPTIONS[i].name);
        PetscCall(PetscOptionsString(name, OPTIONS[i].help, NULL, "", value, sizeof value, &given));
        PetscCheck(!given || *value, PetscObjectComm((PetscObject)ksp), PETSC_ERR_ARG_WRONG,
                   "%s needs a value", name);
        if (given)
            PetscCall(set_option(ksp, OPTIONS[i].key, value));
    }
    PetscCall(PetscOptionsBool("-ksp_esrcg_fresh",
                               "Start from the beginning, whatever the stores hold", NULL, fresh,
                               &fresh, &given));
    if (given)
        PetscCall(set_option(ksp, "pmem_version", fresh ? "none" : "latest"));
    PetscOptionsHeadEnd();
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Unless the user has named it, a KSP is known by how many were there before it. */
static PetscErrorCode make_info(KSP ksp, MPI_Info *info)
{
    struct esrcg *self = ksp->data;
    char text[MPI_MAX_INFO_VAL + 1];
    int before = handles;
    PetscFunctionBegin;
    PetscCheck(!core_info_get(self->options, "protect", text) || strcasecmp(text, "prd") != 0,
               PetscObjectComm((PetscObject)ksp), PETSC_ERR_SUP,
               "protect prd needs ranks that do not compute, and PETSc has none; to outlive a lost "
               "store, use -ksp_esrcg_failsafe log");
    PetscCallMPI(MPI_Allreduce(MPI_IN_PLACE, &before, 1, MPI_INT, MPI_MAX,
                               PetscObjectComm((PetscObject)ksp)));
    PetscCallMPI(MPI_Info_dup(self->options, info));
    if (!core_info_get(*info, "name", text)) {
        (void)snprintf(text, sizeof text, "ksp%d", before);
        PetscCallMPI(MPI_Info_set(*info, "name", text));
    }
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode create_handle(KSP ksp)
{
    struct esrcg *self = ksp->data;
    MPI_Info info = MPI_INFO_NULL;
    MPI_Comm comm = MPI_COMM_NULL;
    PetscFunctionBegin;
    PetscCall(make_info(ksp, &info));
    /* A split, unlike a duplicate, copies none of PETSc's attributes. */
    PetscCallMPI(MPI_Comm_split(PetscObjectComm((PetscObject)ksp), 0, 0, &comm));
    PetscCallMPI(MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN));
    int code = mpipmem_pcg_create(comm, info, &self->pcg);
    PetscCallMPI(MPI_Comm_free(&comm));
    PetscCallMPI(MPI_Info_free(&info));
    ESRCG_CHECK(ksp, code);
    handles++;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* Only PETSc's plain vectors are all in one array, with no ghost entries after it. */
static PetscErrorCode set_up(KSP ksp)
{
    struct esrcg *self = ksp->data;
    PetscBool sequential = PETSC_FALSE;
    PetscBool parallel = PETSC_FALSE;
    Vec ghosted = NULL;
    PetscFunctionBegin;
    PetscCall(KSPSetWorkVecs(ksp, ESRCG_WORK_VECTORS));
    PetscCall(PetscObjectTypeCompare((PetscObject)ksp->work[0], VECSEQ, &sequential));
    PetscCall(PetscObjectTypeCompare((PetscObject)ksp->work[0], VECMPI, &parallel));
    if (parallel)
        PetscCall(VecGhostGetLocalForm(ksp->work[0], &ghosted));
    self->placeable = sequential || (parallel && !ghosted);
    if (ghosted)
        PetscCall(VecGhostRestoreLocalForm(ksp->work[0], &ghosted));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode solve(KSP ksp)
{
    struct esrcg *self = ksp->data;
    PetscFunctionBegin;
    if (self->error) /* the last solve was abandoned */
        PetscCall(reset(ksp));
    if (!self->pcg)
        PetscCall(create_handle(ksp));
    PetscCall(esrcg_solve(ksp));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode view(KSP ksp, PetscViewer viewer)
{
    struct esrcg *self = ksp->data;
    PetscBool ascii = PETSC_FALSE;
    char value[MPI_MAX_INFO_VAL + 1];
    PetscFunctionBegin;
    PetscCall(PetscObjectTypeCompare((PetscObject)viewer, PETSCVIEWERASCII, &ascii));
    for (size_t i = 0; ascii && i < CORE_COUNT(OPTIONS); i++)
        if (core_info_get(self->options, OPTIONS[i].key, value))
            PetscCall(PetscViewerASCIIPrintf(viewer, "  %s: %s\n", OPTIONS[i].name, value));
    if (!ascii || !self->pcg)
        PetscFunctionReturn(PETSC_SUCCESS);
    const struct esr_report *report = &self->pcg->report;
    int64_t resumed_at = self->pcg->protection.resumed_at;
    PetscCall(PetscViewerASCIIPrintf(
        viewer, "  protection takes %.0f bytes of RAM and %.0f persistent bytes\n",
        report->ram_bytes, report->persistent_bytes));
    if (resumed_at != ESR_NO_STATE)
        PetscCall(
            PetscViewerASCIIPrintf(viewer, "  resumed at iteration %lld\n", (long long)resumed_at));
    if (report->recoveries > 0)
        PetscCall(PetscViewerASCIIPrintf(viewer, "  recoveries: %d\n", report->recoveries));
    PetscFunctionReturn(PETSC_SUCCESS);
}

static PetscErrorCode create(KSP ksp)
{
    struct esrcg *self = NULL;
    PetscFunctionBegin;
    PetscCall(PetscNew(&self));
    ksp->data = self;
    PetscCallMPI(MPI_Info_create(&self->options));
    PetscCallMPI(MPI_Info_set(self->options, "protect", "local"));
    PetscCall(KSPSetSupportedNorm(ksp, KSP_NORM_PRECONDITIONED, PC_LEFT, 3));
    PetscCall(KSPSetSupportedNorm(ksp, KSP_NORM_UNPRECONDITIONED, PC_LEFT, 2));
    PetscCall(KSPSetSupportedNorm(ksp, KSP_NORM_NATURAL, PC_LEFT, 2));
    PetscCall(KSPSetSupportedNorm(ksp, KSP_NORM_NONE, PC_LEFT, 1));
    ksp->ops->setup = set_up;
    ksp->ops->solve = solve;
    ksp->ops->reset = reset;
    ksp->ops->destroy = destroy;
    ksp->ops->view = view;
    ksp->ops->setfromoptions = set_from_options;
    ksp->ops->buildsolution = KSPBuildSolutionDefault;
    ksp->ops->buildresidual = KSPBuildResidualDefault;
    PetscFunctionReturn(PETSC_SUCCESS);
}

/* PETSc calls this when it loads the library. */
PETSC_EXTERN PetscErrorCode PetscDLLibraryRegister_mpipmem_petsc(void);

PetscErrorCode PetscDLLibraryRegister_mpipmem_petsc(void)
{
    PetscFunctionBegin;
    /* MPI_Init has gone by, and %r in a store's path needs the rank. */
    PetscCallMPI(MPI_Comm_rank(MPI_COMM_WORLD, &core_job.rank));
    PetscCallMPI(MPI_Comm_size(MPI_COMM_WORLD, &core_job.size));
    PetscCall(KSPRegister("esrcg", create));
    PetscFunctionReturn(PETSC_SUCCESS);
}

#endif
