/* mpipmem-pcg: the library's solver on the command line. */
#include "config.h"

#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <mpipmem.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_CONVERGED, EXIT_FAILED, EXIT_USAGE };

static const char HELP[] =
    "Usage: mpiexec -n RANKS mpipmem-pcg (--poisson N | --matrix A.mtx) [OPTION]...\n"
    "Solves A x = b by preconditioned conjugate gradients, and rebuilds what failures destroy.\n"
    "After a crash, the same command resumes. Ranks are ordered: compute, spares, PRD.\n"
    "\n"
    "  --poisson N                      the 7-point matrix on N x N x N cells\n"
    "  --matrix A.mtx                   a symmetric positive definite Matrix Market file\n"
    "  --rhs b.mtx                      the right-hand side (default: A times ones)\n"
    "  --symmetrize                     accept triangles that differ by single precision's "
    "rounding\n"
    "  --precond none|jacobi|ic0        the preconditioner (jacobi)\n"
    "  --rtol R                         stop at |b - A x| <= R |b| (1e-8)\n"
    "  --max-iter N                     give up after N iterations (10 n + 1000000)\n"
    "\n"
    "  --protect none|memory|local|prd  where the state is kept (local)\n"
    "  --backend file|pmemobj|pmemblk|window\n"
    "                                   how a compute rank uses its store (file)\n"
    "  --period N                       keep the state of every Nth iteration (1)\n"
    "  --copies N                       copies of p, with memory and prd (1)\n"
    "  --prd-ranks N                    ranks that persist for the others (1)\n"
    "  --x-period N                     x goes to the PRD ranks every N iterations (100)\n"
    "  --transport auto|put|message     how vectors reach the PRD ranks (auto)\n"
    "  --spares N                       ranks that wait to replace dead ones (0)\n"
    "  --name NAME                      names the state in the store (pcg)\n"
    "  --fresh                          start from the beginning, whatever the stores hold\n"
    "\n"
    "  --simulate-failure RANKS@ITER    destroy those ranks' state, as in 1,3@20\n"
    "  --kill RANKS@ITER                send those ranks SIGKILL\n"
    "\n"
    "  --out x.mtx                      write the solution\n"
    "  --json                           print the report as one JSON object\n"
    "  --monitor                        print each iteration's residual on stderr\n"
    "  --help, --version\n"
    "\n"
    "Exit status: 0 converged; 1 did not, or failed; 2 wrong usage or input.\n";

/* The value of a KEY or a LIST goes to the solver, under the flag's name. */
enum flag { KEY = 256, LIST, POISSON, MATRIX, RHS, OUT, FRESH, JSON, MONITOR, HELP_ME, VERSION_OF };

static const struct option FLAGS[] = {
    {"poisson", required_argument, NULL, POISSON},
    {"matrix", required_argument, NULL, MATRIX},
    {"rhs", required_argument, NULL, RHS},
    {"symmetrize", no_argument, NULL, KEY},
    {"precond", required_argument, NULL, KEY},
    {"rtol", required_argument, NULL, KEY},
    {"max-iter", required_argument, NULL, KEY},
    {"protect", required_argument, NULL, KEY},
    {"backend", required_argument, NULL, KEY},
    {"period", required_argument, NULL, KEY},
    {"copies", required_argument, NULL, KEY},
    {"prd-ranks", required_argument, NULL, KEY},
    {"x-period", required_argument, NULL, KEY},
    {"transport", required_argument, NULL, KEY},
    {"spares", required_argument, NULL, KEY},
    {"name", required_argument, NULL, KEY},
    {"fresh", no_argument, NULL, FRESH},
    {"simulate-failure", required_argument, NULL, LIST},
    {"kill", required_argument, NULL, LIST},
    {"out", required_argument, NULL, OUT},
    {"json", no_argument, NULL, JSON},
    {"monitor", no_argument, NULL, MONITOR},
    {"help", no_argument, NULL, HELP_ME},
    {"version", no_argument, NULL, VERSION_OF},
    {0},
};

struct command {
    int rank;
    int64_t side;
    const char *matrix, *rhs, *out;
    bool json, monitor;
    MPI_Info info;
};

__attribute__((format(printf, 2, 3))) static bool misuse(const struct command *command,
                                                         const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (command->rank == 0)
        (void)fprintf(stderr, "mpipmem-pcg: %s; see mpipmem-pcg --help\n", text);
    return false;
}

static bool pass_on(struct command *command, const struct option *flag, const char *value)
{
    char list[MPI_MAX_INFO_VAL] = "";
    int found = 0;
    if (flag->val == LIST)
        MPI_Info_get(command->info, flag->name, sizeof list - 1, list, &found);
    size_t used = strlen(list);
    size_t room = sizeof list - used;
    if ((size_t)snprintf(list + used, room, "%s%s", found ? " " : "", value) >= room)
        return misuse(command, "--%s takes at most %zu characters", flag->name, sizeof list - 1);
    MPI_Info_set(command->info, flag->name, list);
    return true;
}

static bool take(struct command *command, const struct option *flag, const char *value)
{
    char *end = NULL;
    switch (flag->val) {
    case POISSON:
        command->side = strtoll(value, &end, 10);
        return (*end == '\0' && command->side > 0) ||
               misuse(command, "--poisson '%s' is not a whole number from 1", value);
    case MATRIX:
        command->matrix = value;
        return true;
    case RHS:
        command->rhs = value;
        return true;
    case OUT:
        command->out = value;
        return true;
    case FRESH:
        return MPI_Info_set(command->info, "pmem_version", "none") == MPI_SUCCESS;
    case JSON:
        return command->json = true;
    case MONITOR:
        return command->monitor = true;
    default:
        return pass_on(command, flag, value);
    }
}

static bool parse(int argc, char **argv, struct command *command)
{
    optind = 0;
    for (int index = 0, code; (code = getopt_long(argc, argv, "+:", FLAGS, &index)) != -1;) {
        if (code == ':')
            return misuse(command, "%s needs a value", argv[optind - 1]);
        if (code == '?' && optopt > 0 && optopt < KEY)
            return misuse(command, "unknown option -%c", optopt);
        if (code == '?')
            return misuse(command, "unknown option %s", argv[optind - 1]);
        const char *value = optarg ? optarg : "yes";
        if (*value == '\0')
            return misuse(command, "--%s needs a value", FLAGS[index].name);
        if (!take(command, &FLAGS[index], value))
            return false;
    }
    if (optind < argc)
        return misuse(command, "unexpected argument '%s'", argv[optind]);
    if ((command->side > 0) == (command->matrix != NULL))
        return misuse(command, "give either --poisson or --matrix");
    return true;
}

/* These two need no MPI. */
static bool answer_at_once(int argc, char **argv)
{
    for (int code; (code = getopt_long(argc, argv, "+:h", FLAGS, NULL)) != -1;) {
        if (code == HELP_ME || code == 'h')
            return fputs(HELP, stdout) >= 0;
        if (code == VERSION_OF)
            return puts("mpipmem-pcg " PACKAGE_VERSION) >= 0;
    }
    return false;
}

static double figure(const mpipmem_pcg *pcg, const char *name)
{
    double value = 0;
    mpipmem_pcg_get(pcg, name, &value);
    return value;
}

static double recovery_figure(const mpipmem_pcg *pcg, int index, const char *name)
{
    double value = 0;
    mpipmem_pcg_recovery_get(pcg, index, name, &value);
    return value;
}

static void print_ranks(const mpipmem_pcg *pcg, int index)
{
    int count = 0;
    const int *parts = NULL;
    mpipmem_pcg_recovery_parts(pcg, index, &count, &parts);
    for (int i = 0; i < count; i++)
        printf("%s%d", i > 0 ? ", " : "", parts[i]);
}

/* A negative figure is one that does not apply. */
static void print_member(const char *name, double value)
{
    if (isfinite(value) && value >= 0)
        printf(", \"%s\": %.15g", name, value);
    else
        printf(", \"%s\": null", name);
}

static void print_json(const mpipmem_pcg *pcg, bool converged, const char *reason)
{
    static const char *const OF_SOLVE[] = {"iterations", "residual",  "seconds_per_iteration",
                                           "resumed_at", "ram_bytes", "persistent_bytes"};
    static const char *const OF_RECOVERY[] = {"iteration", "resumed_at", "seconds", "deviation"};
    printf("{\"converged\": %s, \"reason\": \"%s\"", converged ? "true" : "false", reason);
    for (size_t i = 0; i < sizeof OF_SOLVE / sizeof *OF_SOLVE; i++)
        print_member(OF_SOLVE[i], figure(pcg, OF_SOLVE[i]));
    printf(", \"recoveries\": [");
    for (int index = 0; index < (int)figure(pcg, "recoveries"); index++) {
        printf("%s{\"ranks\": [", index > 0 ? ", " : "");
        print_ranks(pcg, index);
        printf("]");
        for (size_t i = 0; i < sizeof OF_RECOVERY / sizeof *OF_RECOVERY; i++)
            print_member(OF_RECOVERY[i], recovery_figure(pcg, index, OF_RECOVERY[i]));
        printf("}");
    }
    printf("]}\n");
}

static void print_text(const mpipmem_pcg *pcg, bool converged)
{
    if (figure(pcg, "resumed_at") >= 0)
        printf("resumed at iteration %.0f\n", figure(pcg, "resumed_at"));
    for (int index = 0; index < (int)figure(pcg, "recoveries"); index++) {
        printf("rebuilt rank ");
        print_ranks(pcg, index);
        printf(" in iteration %.0f, from iteration %.0f, in %.3g s\n",
               recovery_figure(pcg, index, "iteration"), recovery_figure(pcg, index, "resumed_at"),
               recovery_figure(pcg, index, "seconds"));
    }
    printf("%s after %.0f iterations: residual %.3g, %.3g s per iteration\n",
           converged ? "converged" : "stopped", figure(pcg, "iterations"), figure(pcg, "residual"),
           figure(pcg, "seconds_per_iteration"));
    printf("protection took %.0f bytes of RAM and %.0f persistent bytes\n",
           figure(pcg, "ram_bytes"), figure(pcg, "persistent_bytes"));
}

static void explain(const char *reason)
{
    static const char *const CAUSES[][2] = {
        {"max-iter", "it has taken as many iterations as it may"},
        {"indefinite", "the matrix is not positive definite"},
        {"stagnated", "rounding keeps the residual above --rtol"},
        {"overflow", "the numbers left the range of a double; scale the system"},
    };
    for (size_t i = 0; i < sizeof CAUSES / sizeof *CAUSES; i++)
        if (strcmp(reason, CAUSES[i][0]) == 0)
            (void)fprintf(stderr, "mpipmem-pcg: did not converge (%s): %s\n", reason, CAUSES[i][1]);
}

static int report(const struct command *command, const mpipmem_pcg *pcg, bool speaks)
{
    int converged = 0;
    const char *reason = "";
    mpipmem_pcg_outcome(pcg, &converged, &reason);
    if (speaks) {
        explain(reason);
        if (command->json)
            print_json(pcg, converged, reason);
        else
            print_text(pcg, converged);
    }
    return fflush(stdout) == 0 && converged ? EXIT_CONVERGED : EXIT_FAILED;
}

static int fail(int code, bool speaks)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int class = 0;
    int length = 0;
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    bool alone = class == MPI_ERR_INTERN; /* the others may be waiting for this rank */
    if ((speaks || alone) && class != MPI_ERR_INFO_VALUE) /* the library prints those itself */
        (void)fprintf(stderr, "%s\n", text);
    if (alone)
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILED);
    return class == MPI_ERR_ARG || class == MPI_ERR_INFO_VALUE ? EXIT_USAGE : EXIT_FAILED;
}

static void monitor(int64_t iteration, double residual, void *context)
{
    (void)context;
    (void)fprintf(stderr, "%" PRId64 " %.6e\n", iteration, residual);
}

static int run(const struct command *command)
{
    mpipmem_pcg *pcg = NULL;
    int code = mpipmem_pcg_create(MPI_COMM_WORLD, command->info, &pcg);
    if (code != MPI_SUCCESS)
        return fail(code, command->rank == 0);
    if (command->matrix)
        mpipmem_pcg_use_file(pcg, command->matrix, command->rhs);
    else
        mpipmem_pcg_use_poisson(pcg, command->side, command->rhs);
    if (command->out)
        mpipmem_pcg_set_output(pcg, command->out);
    if (command->monitor)
        mpipmem_pcg_set_monitor(pcg, monitor, NULL);

    code = mpipmem_pcg_solve(pcg);
    bool speaks = (int)figure(pcg, "first_rank") == command->rank;
    int status = code == MPI_SUCCESS ? report(command, pcg, speaks) : fail(code, speaks);
    mpipmem_pcg_free(&pcg);
    return status;
}

int main(int argc, char **argv)
{
    if (answer_at_once(argc, argv))
        return 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    struct command command = {0};
    MPI_Comm_rank(MPI_COMM_WORLD, &command.rank);
    MPI_Info_create(&command.info);
    int status = parse(argc, argv, &command) ? run(&command) : EXIT_USAGE;
    MPI_Info_free(&command.info);
    MPI_Finalize();
    return status;
}
