/* Runs its arguments as a script of state calls, on every rank or, with `@R` before one, on rank R.
 *
 * Each object's bytes are a known function of the rank, the key and the version, so the program
 * checks for itself that whatever it is handed belongs to the version that the state reports.
 * Exit 0: done. 1: a call failed, which each rank that saw it prints. 3: wrong bytes. */
#include <inttypes.h>
#include <limits.h>
#include <mpipmem.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_OBJECTS = 16, GHOST_BYTES = 8 };

struct object {
    char kind; /* c: copied, t: tracked, s: tracked, with sparse changes, p: pair, d: direct */
    const char *key;
    size_t bytes;
    int64_t born; /* the version at which it was all zeros */
    unsigned char *data, *next;
};

static struct object objects[MAX_OBJECTS];
static size_t object_count;
static mpipmem_state *state;
static MPI_Info info;
static int rank;
static int64_t written; /* the version that the objects hold */

/* The last version up to `version` that wrote a byte. Tracked objects mix a dense stretch, a
 * moving one and scattered pages. */
static int64_t last_writer(const struct object *object, size_t at, int64_t version)
{
    size_t page = at / 4096;
    if (object->kind == 's')
        return version - (version + (int64_t)((page * 7 + (size_t)rank * 3) % 11)) % 11;
    if (object->kind != 't' || at < object->bytes / 4)
        return version;
    size_t turn = at < object->bytes / 2 ? page / 4 : page * 5;
    return version - (version + (int64_t)(turn % 7)) % 7;
}

static unsigned char byte_of(const struct object *object, size_t at, int64_t version)
{
    version = last_writer(object, at, version);
    if (version <= object->born)
        return 0;
    return (unsigned char)(at % 251 + (size_t)version * 3 + (size_t)rank * 17 +
                           (unsigned char)object->key[0]);
}

static void check(const struct object *object)
{
    for (size_t at = object->kind == 'p' ? GHOST_BYTES : 0; at < object->bytes; at++)
        if (object->data[at] != byte_of(object, at, written)) {
            printf("rank %d: byte %zu of %s is not of version %" PRId64 "\n", rank, at, object->key,
                   written);
            MPI_Abort(MPI_COMM_WORLD, 3);
        }
}

/* With `receive`, the bytes arrive as a message. */
static void write_next(struct object *object, bool receive)
{
    unsigned char *target = object->kind == 'p' ? object->next : object->data;
    unsigned char *staged = receive ? malloc(object->bytes + 1) : target;
    if (object->kind == 'p' && object->bytes >= GHOST_BYTES)
        memset(object->data, 0xee, GHOST_BYTES);
    for (size_t at = 0; at < object->bytes; at++)
        if (receive || last_writer(object, at, written + 1) == written + 1)
            staged[at] = byte_of(object, at, written + 1);
    if (!receive)
        return;
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int after = (rank + 1) % ranks;
    int before = (rank + ranks - 1) % ranks;
    int count = (int)object->bytes;
    MPI_Sendrecv_replace(staged, count, MPI_BYTE, after, 0, before, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    MPI_Sendrecv(staged, count, MPI_BYTE, before, 0, target, count, MPI_BYTE, after, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    free(staged);
}

static int say_version(const char *what)
{
    int64_t version;
    int code = mpipmem_state_version(state, &version);
    if (code == MPI_SUCCESS)
        printf("rank %d: %s %" PRId64 "\n", rank, what, version);
    return code;
}

/* Commits until the objects hold version `goal`. */
static int advance(int64_t goal, int (*commit)(mpipmem_state *), bool receive)
{
    while (written < goal) {
        for (size_t i = 0; i < object_count; i++)
            write_next(&objects[i], receive);
        int code = commit(state);
        if (code != MPI_SUCCESS)
            return code;
        written++;
        say_version("committed");
        for (size_t i = 0; i < object_count; i++)
            check(&objects[i]);
    }
    return MPI_SUCCESS;
}

static int add(char kind, const char *key, size_t bytes, int64_t born)
{
    struct object *object = &objects[object_count];
    *object = (struct object){.kind = kind, .key = key, .bytes = bytes, .born = born};
    int code;
    if (kind == 'c') {
        /* The rooms last until the end, in a chain that shows the leak check that they are known.
         */
        static void *volatile rooms;
        void **room = calloc(sizeof *room + bytes + 1, 1);
        *room = rooms;
        rooms = room;
        object->data = (unsigned char *)(room + 1) + 1; /* misaligned on purpose */
        code = mpipmem_state_add(state, key, object->data, bytes);
    } else if (kind == 't' || kind == 's') {
        code = mpipmem_state_alloc(state, key, bytes, (void *)&object->data);
    } else if (kind == 'd') {
        code = mpipmem_state_alloc_direct(state, key, bytes, (void *)&object->data);
    } else {
        code = mpipmem_state_alloc_pair(state, key, bytes, (void *)&object->data,
                                        (void *)&object->next);
    }
    if (code == MPI_SUCCESS)
        check(&objects[object_count++]);
    return code;
}

static int open_state(const char *name)
{
    object_count = 0;
    int code = mpipmem_state_open(MPI_COMM_WORLD, name, info, &state);
    if (code != MPI_SUCCESS)
        return code;
    mpipmem_state_version(state, &written);
    return say_version("opened");
}

static int remove_object(const char *key)
{
    for (size_t i = 0; i < object_count; i++)
        if (strcmp(objects[i].key, key) == 0)
            objects[i].bytes = 0;
    return mpipmem_state_remove(state, key);
}

/* A step that fails to commit and is then done again may have left anything in *newptr. */
static int commit_scribbles(mpipmem_state *scribbled)
{
    for (size_t i = 0; i < object_count; i++)
        if (objects[i].kind == 'p')
            memset(objects[i].next, 0x55, objects[i].bytes);
    return mpipmem_state_commit_begin(scribbled);
}

/* Writes each pair's ghost cells, or changes one page in 128 of each tracked object. */
static int touch(char kind)
{
    for (struct object *object = objects; object < objects + object_count; object++) {
        size_t end = kind == 'p' ? GHOST_BYTES : object->bytes, step = kind == 'p' ? 1 : 128 * 4096;
        for (size_t at = 0; object->kind == kind && at < end && at < object->bytes; at += step)
            object->data[at]++;
    }
    return MPI_SUCCESS;
}

/* To this process the store is now full: no file may grow past `bytes`. */
static int limit_files(rlim_t bytes)
{
    (void)signal(SIGXFSZ, SIG_IGN);
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes;
    return setrlimit(RLIMIT_FSIZE, &limit) == 0 ? MPI_SUCCESS : MPI_ERR_OTHER;
}

/* A file's length and bytes follow from the version that wrote it. */
static int use_file(const char *key, int64_t version, bool write)
{
    char path[PATH_MAX];
    int64_t size;
    int code = mpipmem_state_file(state, key, write ? MPI_MODE_WRONLY : MPI_MODE_RDONLY, path,
                                  sizeof path);
    if (code != MPI_SUCCESS || (code = mpipmem_state_size(state, key, &size)) != MPI_SUCCESS)
        return code;
    const struct object model = {.kind = 'c', .key = key};
    int64_t bytes = version < 0 ? -1 : version % 4 * (30011 + rank);
    FILE *file = fopen(path, write ? "wx" : "r");
    bool right = write ? file != NULL : size == bytes && (bytes < 0 ? !*path : file != NULL);
    for (int64_t at = 0; right && at < bytes; at++) {
        int byte = byte_of(&model, (size_t)at, version);
        right = (write ? fputc(byte, file) : fgetc(file)) == byte;
    }
    if (file) {
        struct stat status;
        right &= (write || fgetc(file) == EOF) && !fstat(fileno(file), &status);
        printf("rank %d: inode %ju\n", rank, right ? (uintmax_t)status.st_ino : 0);
        right &= fclose(file) == 0;
    }
    if (!right) {
        printf("rank %d: the file %s is not of version %" PRId64 "\n", rank, key, version);
        MPI_Abort(MPI_COMM_WORLD, 3);
    }
    return MPI_SUCCESS;
}

static int say_size(const char *key)
{
    int64_t bytes;
    int code = mpipmem_state_size(state, key, &bytes);
    if (code == MPI_SUCCESS)
        printf("rank %d: size of %s %" PRId64 "\n", rank, key, bytes);
    return code;
}

static int say_advice(void)
{
    int commit, stop, code = mpipmem_state_advise(state, &commit, &stop);
    if (code == MPI_SUCCESS)
        printf("rank %d: advice %d%d\n", rank, commit, stop);
    return code;
}

/* Waits for the test to make this file, or to end the job. */
static int await_file(const char *path)
{
    printf("rank %d: awaits %s\n", rank, path);
    while (access(path, F_OK) != 0)
        usleep(2000);
    return MPI_SUCCESS;
}

static int64_t number(const char *text)
{
    return strtoll(text, NULL, 10);
}

static int run_call(const char *verb, const char *const word[3])
{
    if (!strcmp(verb, "copied") || !strcmp(verb, "tracked") || !strcmp(verb, "pair") ||
        !strcmp(verb, "direct") || !strcmp(verb, "sparse"))
        return add(verb[0], word[0], (size_t)number(word[1]), number(word[2]));
    if (!strcmp(verb, "run") || !strcmp(verb, "receive"))
        return advance(number(word[0]), mpipmem_state_commit, !strcmp(verb, "receive"));
    if (!strcmp(verb, "overlap"))
        return advance(number(word[0]), mpipmem_state_commit_begin, false);
    if (!strcmp(verb, "write") || !strcmp(verb, "read"))
        return use_file(word[0], *word[1] ? number(word[1]) : written, !strcmp(verb, "write"));
    if (!strcmp(verb, "route")) /* asks for a path, and writes nothing */
        return mpipmem_state_file(
            state, word[0], (int)number(word[1]) ? (int)number(word[1]) : MPI_MODE_WRONLY,
            (char[PATH_MAX]){0}, *word[2] ? (size_t)number(word[2]) : PATH_MAX);
    if (!strcmp(verb, "size"))
        return say_size(word[0]);
    if (!strcmp(verb, "advise"))
        return say_advice();
    if (!strcmp(verb, "sleep"))
        return usleep((useconds_t)number(word[0]) * 1000);
    if (!strcmp(verb, "await"))
        return await_file(word[0]);
    if (!strcmp(verb, "scribble"))
        return commit_scribbles(state);
    if (!strcmp(verb, "ghosts") || !strcmp(verb, "poke"))
        return touch(verb[0] == 'g' ? 'p' : 't');
    if (!strcmp(verb, "hold"))
        return mpipmem_state_hold_pair(state, word[0]);
    if (!strcmp(verb, "commit")) /* the objects as they are */
        return mpipmem_state_commit(state);
    if (!strcmp(verb, "behind")) { /* expect the bytes of the version before */
        written--;
        return MPI_SUCCESS;
    }
    if (!strcmp(verb, "end"))
        return mpipmem_state_commit_end(state);
    if (!strcmp(verb, "version"))
        return say_version("version");
    if (!strcmp(verb, "open"))
        return open_state(word[0]);
    if (!strcmp(verb, "remove"))
        return remove_object(word[0]);
    if (!strcmp(verb, "close"))
        return mpipmem_state_close(&state);
    if (!strcmp(verb, "drop"))
        return mpipmem_state_drop(&state);
    if (!strcmp(verb, "hint"))
        return MPI_Info_set(info, word[0], word[1]);
    if (!strcmp(verb, "limit"))
        return limit_files((rlim_t)number(word[0]));
    if (!strcmp(verb, "fatal"))
        return MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    if (!strcmp(verb, "null"))
        return mpipmem_state_add(state, "null", NULL, 8);
    return !strcmp(verb, "die") ? raise(SIGKILL) : MPI_ERR_UNKNOWN;
}

static bool run_step(char *step);

static void *run_on_thread(void *step)
{
    return run_step(step) ? step : NULL;
}

/* A step is `[@R][&][-]verb:word:...`. With &, a new thread takes it. After a failure the script
 * stops, unless the step has the -. */
static bool run_step(char *step)
{
    if (*step == '@' && strtol(step + 1, &step, 10) != rank)
        return true;
    if (*step == '&') {
        pthread_t thread;
        void *done = NULL;
        if (pthread_create(&thread, NULL, run_on_thread, step + 1) == 0)
            pthread_join(thread, &done);
        return done != NULL;
    }
    bool may_fail = *step == '-';
    step += may_fail;
    const char *verb = strsep(&step, ":");
    const char *word[3];
    for (int i = 0; i < 3; i++)
        word[i] = step ? strsep(&step, ":") : "";
    int code = run_call(verb, word);
    if (code == MPI_SUCCESS)
        return true;
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Error_string(code, text, &length);
    printf("rank %d: %s failed: %s\n", rank, verb, text);
    return may_fail;
}

int main(int argc, char **argv)
{
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    static char line[BUFSIZ];
    (void)setvbuf(stdout, line, _IOLBF, sizeof line);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Info_create(&info);
    int failed = 0;
    for (int i = 1; i < argc && !failed; i++) {
        int mine = !run_step(argv[i]);
        MPI_Allreduce(&mine, &failed, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    if (state && failed)
        mpipmem_state_close(&state);
    MPI_Info_free(&info);
    MPI_Finalize();
    return failed;
}
