/*
 * Hints: the settings of one file, window or state. They come from the environment, the hints
 * file and an MPI_Info, each overriding the one before. hints_table.c describes each of them.
 */
#ifndef CORE_HINTS_H
#define CORE_HINTS_H

#include <limits.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum core_kind { CORE_FILE = 1, CORE_WINDOW = 2, CORE_STATE = 4 };

enum core_flush { CORE_FLUSH_AUTO, CORE_FLUSH_CPU, CORE_FLUSH_MSYNC, CORE_FLUSH_NONE };
enum core_level { CORE_LEVEL_NODE = 1, CORE_LEVEL_LOG = 2, CORE_LEVEL_CHECKPOINT = 4 };
enum core_prefetch { CORE_PREFETCH_LAZY, CORE_PREFETCH_EAGER };
enum core_writeback { CORE_WRITEBACK_BACKGROUND, CORE_WRITEBACK_SYNC };
enum core_commit { CORE_COMMIT_WRITE, CORE_COMMIT_SYNC, CORE_COMMIT_CLOSE };
enum core_drain { CORE_DRAIN_WAIT, CORE_DRAIN_BACKGROUND };
enum core_format { CORE_FORMAT_FULL, CORE_FORMAT_DELTA };
enum core_redundancy { CORE_REDUNDANCY_COPY, CORE_REDUNDANCY_PARITY };
enum core_recover {
    CORE_RECOVER_STRICT,
    CORE_RECOVER_PARTIAL,
    CORE_RECOVER_DISCARD,
    CORE_RECOVER_VERSION
};
enum core_track {
    CORE_TRACK_AUTO,
    CORE_TRACK_UFFD,
    CORE_TRACK_COMPARE,
    CORE_TRACK_COPY,
    CORE_TRACK_MPROTECT
};

#define CORE_KEEP_ALL INT64_MAX
#define CORE_COPIES_MAX 16
#define CORE_NAME_MAX 256

/* pmem_version is one of these, or a number from 0. */
enum {
    CORE_VERSION_AS_IS = -1, /* a file's default */
    CORE_VERSION_LATEST = -2,
    CORE_VERSION_NONE = -3,
    CORE_VERSION_COMMON = -4,
};

/* Defaults are filled in, except those that depend on the store or the file, as noted. */
struct core_hints {
    enum core_kind kind;
    bool path_given;         /* if not, a store that cannot be used is no error for a file */
    char path[PATH_MAX];     /* not expanded: see core_path_expand */
    int64_t flush;           /* enum core_flush; the store resolves CORE_FLUSH_AUTO */
    int64_t cache;           /* bool */
    int64_t cache_size;      /* 0: a share of the store */
    int64_t prefetch;        /* enum core_prefetch */
    int64_t writeback;       /* enum core_writeback */
    int64_t writeback_after; /* seconds */
    int64_t commit;          /* enum core_commit */
    int64_t drain;           /* enum core_drain */
    int64_t failsafe;        /* a set of enum core_level */
    int64_t copies;
    int64_t redundancy; /* enum core_redundancy */
    int64_t group;
    int64_t log_size; /* 0: a share of the store */
    bool checkpoint_dir_given;
    char checkpoint_dir[PATH_MAX]; /* "": beside the file */
    int64_t checkpoint_every;      /* a count or, if negative, nanoseconds */
    int64_t checkpoint_format;     /* enum core_format */
    int64_t keep;
    int64_t version;
    int64_t recover;          /* enum core_recover */
    char name[CORE_NAME_MAX]; /* "": unset */
    bool namespace_given;
    char namespace_[PATH_MAX];
    int64_t interval;   /* in nanoseconds; 0: auto */
    int64_t mtbf;       /* in nanoseconds */
    int64_t threads;    /* bool */
    int64_t track;      /* enum core_track */
    int64_t huge_pages; /* bool */
    int64_t flush_threads;
};

/*
 * Reads the hints of the object called `name`, which the hints file's sections are matched against
 * (NULL matches none). A wrong value is MPI_ERR_INFO_VALUE. Prints only warnings, and only if
 * `warn`. With MPI_INFO_NULL it needs no MPI.
 */
int core_hints_read(enum core_kind kind, const char *name, MPI_Info info, bool warn,
                    struct core_hints *hints);

/*
 * Collective core_hints_read: it fails on all ranks or none, and prints one line if it does. Hints
 * that shape what the ranks do together must be the same on all of them.
 */
int core_hints_load(MPI_Comm comm, enum core_kind kind, const char *name, MPI_Info info,
                    struct core_hints *hints);

/* Collective core_agree that also prints the error's message, once. */
int core_hints_refuse(MPI_Comm comm, int error);

/* Whether `info` has `key`. If so, copies its value, trimmed, to `value`. */
bool core_info_get(MPI_Info info, const char *key, char value[MPI_MAX_INFO_VAL + 1]);

/*
 * Sets in `info` each hint that applies to the object's kind and has a value. Programs hand that on
 * to their next open, so a value that concerns this object alone is repeated under "mpipmem_own_",
 * and core_hints_read passes over a hint that still has that value.
 */
void core_hints_report(const struct core_hints *hints, MPI_Info info);

/* Prints the same as " key=value" words. */
void core_hints_print(const struct core_hints *hints, FILE *out);

/* With MPIPMEM_VERBOSE, prints a line with `name` and the hints. */
void core_hints_log(const struct core_hints *hints, const char *name);

/* What MPI_Init needs from the environment. A wrong value is reported when an object is opened. */
bool core_hints_want_threads(void);
void core_hints_job_path(char path[PATH_MAX]);

#endif
