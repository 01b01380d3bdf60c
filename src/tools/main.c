/* The `mpipmem` command: its command line, and its place in an MPI job if it has one. */
#include "config.h"

#include "core/base/error.h"
#include "core/base/job.h"
#include "core/hints/table.h"
#include "core/init.h"
#include "core/rpc/collective.h"
#include "core/rpc/rpc.h"
#include "mpiio-cache/recovery/agent.h"
#include "store/media/power_loss.h"
#include "tools/launch.h"
#include "tools/progress.h"
#include "tools/tool.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum target { NO_TARGET, OPTIONAL_TARGET, ONE_TARGET, MANY_TARGETS };

static const struct command {
    const char *name, *arguments, *summary;
    const char *options; /* their letters in `long_options` */
    enum target target;
    bool collective; /* else rank 0 runs it, and the others serve its calls */
    enum tool_exit (*run)(const struct tool_options *);
} commands[] = {
    {"run", "[--survive] -- PROGRAM ...", "run a program with the library preloaded", "", NO_TARGET,
     false, NULL},
    {"info", "[--hints]", "show the stores: their medium, their use, and what they survive", "H",
     NO_TARGET, true, tool_info},
    {"ls", "[--ages] [--json]",
     "list cached files, windows, states and solves, with unsynced bytes and, on a\n"
     "      terminal or with --ages, the time since their last use",
     "Aj", NO_TARGET, true, tool_ls},
    {"recover", "FILE|DIR... [--force] | --all",
     "bring each FILE, and all below each DIR, up to what was promised; --force also\n"
     "      applies data that is in doubt or set aside. --all is a job's epilogue: it recovers\n"
     "      all files, and saves windows and states with pmem_failsafe=checkpoint",
     "fa", MANY_TARGETS, true, tool_recover},
    {"export", "NAME --to DIR",
     "write a state's newest version as KEY.npy, for each key with a shape", "t", ONE_TARGET, true,
     tool_export},
    {"versions", "FILE|NAME [--json]", "list the versions on the file system, oldest first", "j",
     ONE_TARGET, false, tool_versions},
    {"restore", "FILE [--version N] [--to PATH]",
     "put a version, by default the newest, in place of FILE or at PATH", "Vt", ONE_TARGET, false,
     tool_roll_back},
    {"verify", "FILE|NAME [--version N]",
     "check a file's versions and cached data, or a window, state or solve", "V", ONE_TARGET, true,
     tool_verify},
    {"prune", "[FILE|NAME|DIR] [--keep N] [--older-than AGE] [--force]",
     "remove all but the newest versions; in DIR, those of all but two deleted files.\n"
     "      Alone, remove dead jobs' leftovers and deleted files' cached data, and with\n"
     "      an AGE such as 7d also windows, states, solves and data that is set aside.\n"
     "      --force takes for deleted any file that is no longer in its directory",
     "kof", OPTIONAL_TARGET, true, tool_prune},
    {"rm", "FILE|NAME|DIR... [--force]",
     "remove the cached data, even unsynced, of a file or of all below DIR; or a\n"
     "      window, state or solve, with --force in every namespace",
     "f", MANY_TARGETS, true, tool_rm},
};

static const struct option long_options[] = {
    {"force", no_argument, NULL, 'f'},
    {"json", no_argument, NULL, 'j'},
    {"version", required_argument, NULL, 'V'},
    {"to", required_argument, NULL, 't'},
    {"keep", required_argument, NULL, 'k'},
    {"older-than", required_argument, NULL, 'o'},
    {"hints", no_argument, NULL, 'H'},
    {"all", no_argument, NULL, 'a'},
    {"ages", no_argument, NULL, 'A'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

/* Describes one command, or all. */
static _Noreturn void help(const struct command *only)
{
    if (!only)
        puts("usage: mpipmem COMMAND [ARGUMENT]...\n");
    for (const struct command *command = commands; command < commands + CORE_COUNT(commands);
         command++) {
        if (!only || command == only)
            printf("%smpipmem %s %s\n      %s\n", only ? "usage: " : "  ", command->name,
                   command->arguments, command->summary);
    }
    if (!only)
        puts("  mpipmem --help | --version\n\n"
             "It reads the MPIPMEM_ variables that programs do. Alone it uses every store that\n"
             "MPIPMEM_PATH matches on this host, and under mpiexec those of all hosts.\n"
             "Exit status: 0 done; 1 failed, or data is missing; 2 wrong usage or input.");
    exit(TOOL_DONE);
}

static _Noreturn void refuse(const char *problem, const char *word)
{
    core_warn("%s%s (see mpipmem --help)", problem, word);
    exit(TOOL_USAGE);
}

enum tool_exit tool_report(int error)
{
    if (!error)
        return TOOL_DONE;
    fflush(stdout);
    core_warn("%s", core_message());
    return error == MPI_ERR_INFO_VALUE || error == MPI_ERR_ARG ? TOOL_USAGE : TOOL_FAILED;
}

enum tool_exit tool_report_once(int error)
{
    return core_job.rank == 0 ? tool_report(error) : error ? TOOL_FAILED : TOOL_DONE;
}

/* An option that is also a hint takes the same values. */
static struct core_hints parse_as_hint(const char *key, const char *text, const char *complaint)
{
    struct core_hints hints = {.kind = CORE_FILE};
    if (core_hint_parse(core_hint_find(key), text, &hints))
        refuse(complaint, text);
    return hints;
}

/* Gives the targets, which end with NULL. */
static char **parse(const struct command *command, int argc, char **argv,
                    struct tool_options *options)
{
    opterr = 0;
    for (int letter; (letter = getopt_long(argc, argv, "h", long_options, NULL)) != -1;) {
        if (letter == 'h')
            help(command);
        if (!strchr(command->options, letter))
            refuse("this option is unknown here, or lacks its value: ",
                   argv[optind - 1 - (optarg && optarg == argv[optind - 1])]);
        options->ages |= letter == 'A';
        options->all |= letter == 'a';
        options->force |= letter == 'f';
        options->json |= letter == 'j';
        options->list_hints |= letter == 'H';
        if (letter == 't')
            options->to = optarg;
        if (letter == 'V')
            options->version =
                parse_as_hint("pmem_version", optarg, "--version takes a number, or latest: ")
                    .version;
        if (letter == 'o')
            options->age =
                parse_as_hint("pmem_mtbf", optarg,
                              "--older-than takes seconds, or a time such as 12h or 7d: ")
                    .mtbf;
        if (letter == 'k')
            options->keep =
                parse_as_hint("pmem_keep", optarg, "--keep takes a number from 1, or all: ").keep;
    }
    if (options->all && options->force)
        refuse("--force needs a file, and cannot go with ", "--all");
    if (command->target == OPTIONAL_TARGET && options->force && optind < argc)
        refuse("--force is for the stores as a whole, and cannot go with ", argv[optind]);
    int least = command->target >= ONE_TARGET || options->keep;
    int most = command->target == MANY_TARGETS ? argc : command->target != NO_TARGET;
    if (options->all)
        least = most = 0;
    if (argc - optind > most)
        refuse("one argument too many: ", argv[optind + most]);
    for (int i = optind; i < CORE_MAX(argc, optind + least); i++) {
        if (!argv[i] || !*argv[i])
            refuse("a file or a name must follow ", command->name);
    }
    return argv + optind;
}

static int run_program(char **argv)
{
    bool survive = *argv && strcmp(*argv, "--survive") == 0;
    argv += survive;
    if (*argv && (strcmp(*argv, "--help") == 0 || strcmp(*argv, "-h") == 0))
        help(&commands[0]);
    if (*argv && strcmp(*argv, "--") == 0)
        argv++;
    else if (*argv && **argv == '-')
        refuse("this option is unknown here: ", *argv);
    if (!*argv)
        refuse("a program must follow ", "run");
    return tool_run(argv, survive);
}

/* Collective. */
static int64_t run_on_target(const struct command *command, struct tool_options *options)
{
    int error = store_power_loss_check();
    if (!error)
        error = core_hints_read(CORE_FILE, options->target, MPI_INFO_NULL, core_job.rank == 0,
                                &options->hints);
    if (core_job.started)
        error = core_agree(MPI_COMM_WORLD, error);
    if (error)
        return core_job.rank == 0 ? tool_report(error) : TOOL_USAGE;
    int64_t status = TOOL_DONE;
    if (command->collective || core_job.rank == 0)
        status = command->run(options);
    tool_progress_end();
    if (fflush(stdout) || ferror(stdout))
        status = tool_report(core_fail_errno(errno, "cannot write the output"));
    if (core_job.started)
        core_allreduce_max(MPI_COMM_WORLD, &status, 1);
    return status;
}

/* Collective. One target's failure does not keep the others from their turn. */
static int run_command(const struct command *command, struct tool_options *options, char **targets)
{
    int64_t status = TOOL_DONE;
    do {
        options->target = *targets;
        int64_t own = run_on_target(command, options);
        status = CORE_MAX(status, own);
    } while (*targets && *++targets);
    return (int)status;
}

static int run_alone(const struct command *command, struct tool_options *options, char **targets,
                     enum tool_launch launch)
{
    int status = run_command(command, options, targets);
    if (status == TOOL_FAILED && launch == TOOL_WITHIN_RANK)
        core_warn("started by a rank's script or program, this saw only the stores of %s: for "
                  "those of all hosts, start it by mpiexec itself or by `exec`",
                  core_host_name());
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        refuse("a command must follow ", "mpipmem");
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
        strcmp(argv[1], "help") == 0)
        help(NULL);
    if (strcmp(argv[1], "--version") == 0)
        return puts("mpipmem " PACKAGE_VERSION) < 0;
    const struct command *command = commands;
    while (strcmp(command->name, argv[1]) != 0) {
        if (++command == commands + CORE_COUNT(commands))
            refuse("there is no command ", argv[1]);
    }
    if (!command->run)
        return run_program(argv + 2);

    enum tool_launch launch = tool_how_launched(argv);
    struct tool_options options = {.version = CORE_VERSION_LATEST};
    char **targets = parse(command, argc - 1, argv + 1, &options);
    tool_progress_start();
    core_rpc_register(CORE_SERVICE_RECOVERY, cache_agent_serve);
    if (launch != TOOL_IS_RANK)
        return run_alone(command, &options, targets, launch);

    if (core_job_start(&argc, &argv, MPI_THREAD_SINGLE, NULL))
        return TOOL_FAILED;
    store_power_loss_join_job();
    int status = run_command(command, &options, targets);
    core_job_finish();
    return status;
}
