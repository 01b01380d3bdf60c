#include "config.h"

#include "bench.h"

#include <fnmatch.h>
#include <ftw.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SUITES_MAX = 64, FIGURES_MAX = 256, SAMPLES_MAX = 101, TEXT_MAX = 96 };

static struct suite {
    const char *name, *summary;
    void (*run)(const struct bench *);
} suites[SUITES_MAX];
static int suite_count;

/* The figures of the suite that is running. */
static struct figure {
    char group[TEXT_MAX], variant[TEXT_MAX], unit[TEXT_MAX];
    double samples[SAMPLES_MAX];
    int count;
} figures[FIGURES_MAX];
static int figure_count;

static struct bench settings = {.repeats = 5, .dir = ".", .store = "/dev/shm"};
static const char *running;
static bool json, reported;

void bench_register(const char *name, const char *summary, void (*run)(const struct bench *))
{
    if (suite_count < SUITES_MAX)
        suites[suite_count++] = (struct suite){name, summary, run};
}

void bench_require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "mpipmem-bench: %s: failed: %s\n", running, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

void bench_require_mpi(int code, const char *call)
{
    if (code == MPI_SUCCESS)
        return;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    fprintf(stderr, "mpipmem-bench: %s\n", text);
    bench_require(false, call);
}

MPI_Info bench_info(const struct bench *bench, bool spread)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", bench->store, spread ? "%r" : "all");
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_path", path);
    MPI_Info_set(info, "pmem_flush", "cpu");
    return info;
}

double bench_start(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

double bench_stop(double start)
{
    double time = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &time, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return time;
}

/* ---- The report ---- */

void bench_sample(const char *group, const char *variant, const char *unit, double value)
{
    struct figure *figure = figures;
    while (figure < figures + figure_count &&
           (strcmp(figure->group, group) != 0 || strcmp(figure->variant, variant) != 0))
        figure++;
    if (figure == figures + figure_count) {
        bench_require(figure_count++ < FIGURES_MAX, "too many figures");
        snprintf(figure->group, TEXT_MAX, "%s", group);
        snprintf(figure->variant, TEXT_MAX, "%s", variant);
        snprintf(figure->unit, TEXT_MAX, "%s", unit);
        figure->count = 0;
    }
    bench_require(figure->count < SAMPLES_MAX, "too many samples");
    figure->samples[figure->count++] = value;
}

static void open_json_entry(void)
{
    printf("%s\n  {\"suite\": \"%s\", ", reported ? "," : "", running);
    reported = true;
}

void bench_skip(const char *reason)
{
    if (settings.rank != 0)
        return;
    if (json)
        open_json_entry();
    printf(json ? "\"skipped\": \"%s\"}" : "  skipped: %s\n", reason);
}

static int compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double bench_median(double samples[], int count)
{
    qsort(samples, count, sizeof(double), compare_doubles);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

static void print_figure(struct figure *figure, struct figure *baseline)
{
    double middle = bench_median(figure->samples, figure->count);
    double base = bench_median(baseline->samples, baseline->count);
    double least = figure->samples[0], most = figure->samples[figure->count - 1];
    bool comparable = base != 0 && strcmp(figure->unit, baseline->unit) == 0;
    if (json) {
        open_json_entry();
        printf("\"group\": \"%s\", \"variant\": \"%s\", \"unit\": \"%s\", \"samples\": %d, "
               "\"median\": %.6g, \"min\": %.6g, \"max\": %.6g, \"ratio\": ",
               figure->group, figure->variant, figure->unit, figure->count, middle, least, most);
        if (comparable)
            printf("%.6g}", middle / base);
        else
            printf("null}");
        return;
    }
    if (figure == baseline)
        printf("  %s\n", figure->group);
    printf("    %-36s %10.4g %-8s (%.4g to %.4g)", figure->variant, middle, figure->unit, least,
           most);
    if (comparable && figure != baseline)
        printf("  x%.3f", middle / base);
    printf("\n");
}

static void print_figures(void)
{
    bool printed[FIGURES_MAX] = {0};
    for (int first = 0; first < figure_count; first++) {
        for (int i = first; i < figure_count && (i > first || !printed[first]); i++) {
            if (strcmp(figures[i].group, figures[first].group) == 0) {
                print_figure(&figures[i], &figures[first]);
                printed[i] = true;
            }
        }
    }
    fflush(stdout);
}

/* ---- Running ---- */

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    remove(path);
    return 0;
}

static void run_suite(const struct suite *suite)
{
    int job = getpid();
    MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD);
    char paths[2][PATH_MAX];
    running = suite->name;
    for (int i = 0; i < 2; i++) {
        snprintf(paths[i], PATH_MAX, "%s/mpipmem-bench-%d-%s", i ? settings.store : settings.dir,
                 job, i ? "stores" : "files");
        mkdir(paths[i], 0700);
        bench_require(access(paths[i], W_OK) == 0, paths[i]);
    }
    struct bench bench = settings;
    bench.dir = paths[0];
    bench.store = paths[1];
    if (settings.rank == 0 && !json)
        printf("%s: %s\n", suite->name, suite->summary);

    figure_count = 0;
    suite->run(&bench);
    if (settings.rank == 0)
        print_figures();
    /* No rank still uses the directories when they go, and none makes them again too soon. */
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < 2; i++)
        nftw(paths[i], remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void print_help(void)
{
    puts("usage: mpiexec -n 2 mpipmem-bench [OPTION]... [SUITE]...\n"
         "Measures mpipmem beside its baselines. A SUITE may be a glob; the default is all.\n\n"
         "  --json       print a JSON list of the figures\n"
         "  --repeats N  samples of each figure (5)\n"
         "  --quick      small sizes: shows that the suites work, and measures nothing of use\n"
         "  --dir DIR    where real files go (.)\n"
         "  --store DIR  where stores go (/dev/shm)\n"
         "  --help, --version\n\nSuites:");
    for (int i = 0; i < suite_count; i++)
        printf("  %-20s %s\n", suites[i].name, suites[i].summary);
}

static void refuse(const char *problem, const char *word)
{
    fprintf(stderr, "mpipmem-bench: %s: %s (see --help)\n", problem, word);
    exit(2);
}

static void parse_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},        {"repeats", required_argument, NULL, 'r'},
        {"quick", no_argument, NULL, 'q'},       {"dir", required_argument, NULL, 'd'},
        {"store", required_argument, NULL, 's'}, {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},     {0},
    };
    char *end;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        switch (option) {
        case 'j':
            json = true;
            break;
        case 'r':
            settings.repeats = (int)strtol(optarg, &end, 10);
            if (*end || settings.repeats < 1 || settings.repeats > SAMPLES_MAX)
                refuse("--repeats takes 1 to 101", optarg);
            break;
        case 'q':
            settings.quick = true;
            break;
        case 'd':
            settings.dir = optarg;
            break;
        case 's':
            settings.store = optarg;
            break;
        case 'h':
            print_help();
            exit(0);
        case 'v':
            puts("mpipmem-bench " PACKAGE_VERSION);
            exit(0);
        default:
            exit(2);
        }
    }
}

static int compare_suites(const void *left, const void *right)
{
    return strcmp(((const struct suite *)left)->name, ((const struct suite *)right)->name);
}

int main(int argc, char **argv)
{
    qsort(suites, suite_count, sizeof *suites, compare_suites);
    parse_options(argc, argv);
    bool chosen[SUITES_MAX] = {0};
    for (int word = optind; word < argc; word++) {
        bool matched = false;
        for (int i = 0; i < suite_count; i++) {
            if (fnmatch(argv[word], suites[i].name, 0) == 0)
                matched = chosen[i] = true;
        }
        if (!matched)
            refuse("no such suite", argv[word]);
    }
    bool all = optind == argc;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &settings.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &settings.ranks);
    if (json && settings.rank == 0)
        printf("[");
    for (int i = 0; i < suite_count; i++) {
        if (all || chosen[i])
            run_suite(&suites[i]);
    }
    if (json && settings.rank == 0)
        printf("\n]\n");
    MPI_Finalize();
    return 0;
}
