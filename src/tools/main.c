/* The `mpipmem` command: its command line, and its place in an MPI job if it has one. */
#include "config.h"

#include "core/collective.h"
#include "core/error.h"
#include "core/hints_table.h"
#include "core/init.h"
#include "core/job.h"
#include "core/rpc.h"
#include "mpiio-cache/recovery/agent.h"
#include "store/media/power_loss.h"
#include "tools/launch.h"
#include "tools/tool.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

enum target { NO_TARGET, ANY_TARGET, ONE_TARGET };

static const struct command {
    const char *name, *arguments, *summary;
    const char *options; /* their letters in `long_options` */
    enum target target;
    bool collective; /* else rank 0 runs it, and the others serve its calls */
    enum tool_exit (*run)(const struct tool_options *);
} commands[] = {
    {"run", "[--survive] -- PROGRAM ...", "run a program with the library preloaded", "", NO_TARGET,
     false, NULL},
    {"info", "[--hints]", "show the stores, their medium and which failures they survive", "H",
     NO_TARGET, true, tool_info},
    {"ls", "", "list cached files, windows, states and solves, with unsynced bytes", "", NO_TARGET,
     true, tool_ls},
    {"recover", "FILE [--force] | --all",
     "bring FILE up to every write that returned; --force also applies\n      data that is in "
     "doubt or set aside. --all is a job's epilogue: it recovers all files,\n      and copies "
     "windows and states with "
     "pmem_failsafe=checkpoint to the file system",
     "fa", ONE_TARGET, false, tool_recover},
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
    {"prune", "[FILE|NAME|DIR] [--keep N] [--older-than AGE]",
     "remove all but the newest versions; in DIR, those of all but two deleted\n      files; "
     "alone, what dead jobs left that is of no use, and with an AGE such\n      as 7d their "
     "windows, states and solves",
     "ko", ANY_TARGET, true, tool_prune},
    {"rm", "FILE|NAME [--force]",
     "remove a file's cached data, even unsynced, or a window, state or solve;\n"
     "      --force: in every namespace",
     "f", ONE_TARGET, true, tool_rm},
};

static const struct option long_options[] = {
    {"force", no_argument, NULL, 'f'},         {"json", no_argument, NULL, 'j'},
    {"version", required_argument, NULL, 'V'}, {"to", required_argument, NULL, 't'},
    {"keep", required_argument, NULL, 'k'},    {"older-than", required_argument, NULL, 'o'},
    {"hints", no_argument, NULL, 'H'},         {"all", no_argument, NULL, 'a'},
    {"help", no_argument, NULL, 'h'},          {0},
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

/* An option that is also a hint takes the same values. */
static struct core_hints parse_as_hint(const char *key, const char *text, const char *complaint)
{
    struct core_hints hints = {.kind = CORE_FILE};
    if (core_hint_parse(core_hint_find(key), text, &hints))
        refuse(complaint, text);
    return hints;
}

static void parse(const struct command *command, int argc, char **argv,
                  struct tool_options *options)
{
    opterr = 0;
    for (int letter; (letter = getopt_long(argc, argv, "h", long_options, NULL)) != -1;) {
        if (letter == 'h')
            help(command);
        if (!strchr(command->options, letter))
            refuse("this option is unknown here, or lacks its value: ",
                   argv[optind - 1 - (optarg && optarg == argv[optind - 1])]);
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
    if (optind < argc && command->target != NO_TARGET && !options->all)
        options->target = argv[optind++];
    if (optind < argc)
        refuse("one argument too many: ", argv[optind]);
    if (options->target ? !*options->target
                        : (command->target == ONE_TARGET && !options->all) || options->keep)
        refuse("a file or a name must follow ", command->name);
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
static enum tool_exit recover_all(const struct tool_options *options)
{
    enum tool_exit files = tool_recover_files(options), sets = tool_recover_sets(options);
    return CORE_MAX(files, sets);
}

static int64_t run_command(const struct command *command, struct tool_options *options)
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
    if (options->all)
        status = recover_all(options);
    else if (command->collective || core_job.rank == 0)
        status = command->run(options);
    if (fflush(stdout) || ferror(stdout))
        status = tool_report(core_fail_errno(errno, "cannot write the output"));
    if (core_job.started)
        core_allreduce_max(MPI_COMM_WORLD, &status, 1);
    return status;
}

static int run_alone(const struct command *command, struct tool_options *options,
                     enum tool_launch launch)
{
    int status = (int)run_command(command, options);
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
    parse(command, argc - 1, argv + 1, &options);
    core_rpc_register(CORE_SERVICE_RECOVERY, cache_agent_serve);
    if (launch != TOOL_IS_RANK)
        return run_alone(command, &options, launch);

    if (core_job_start(&argc, &argv, MPI_THREAD_SINGLE, NULL))
        return TOOL_FAILED;
    store_power_loss_join_job();
    int status = (int)run_command(command, &options);
    core_job_finish();
    return status;
}
