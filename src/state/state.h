/* Inside a state: a set (snapshot/set/set.h), and what the program was handed for its objects. */
#ifndef STATE_STATE_H
#define STATE_STATE_H

#include "snapshot/set/set.h"
#include "state/blocks.h"
#include "state/thread_pool.h"

#include <mpipmem/state.h>

struct state_entry {
    struct state_entry *next;
    struct store_object *object;
    enum store_object_kind kind;
    size_t bytes;
    void *memory;          /* tracked memory, which the state owns */
    void *oldptr, *newptr; /* where the program keeps a pair's two pointers */
    void *given;           /* what *oldptr was last set to */
    char key[];
};

struct state_shapes {
    struct state_shape *declared;
    bool changed;              /* those of the added keys may differ from the last commit's */
    struct state_table opened; /* until the first commit: all ranks' blocks in the last one */
    bool *added;               /* at an array's first block there: this rank has added its key */
};

/* In nanoseconds, by core_now. */
struct state_timing {
    int64_t committed;  /* when the last commit ended, or the state was opened */
    int64_t cost;       /* how long it held the program up; 0 before the first */
    int64_t first_half; /* of the commit that has begun */
    int64_t advised;    /* when mpipmem_state_advise was last called */
    int64_t longest_step;
};

struct mpipmem_state {
    MPI_Comm comm; /* carries the program's error handler */
    int rank, ranks;
    struct snapshot_set *kept;
    struct store_set *set; /* that of `kept` */
    struct state_entry *entries;
    struct state_shapes shapes;
    struct state_draft *drafts; /* files that the program was told to write */
    uint64_t draft_count;
    struct state_timing timing;
    struct state_pool *helper;   /* flushes between the halves of a commit; made on first use */
    struct state_pool *flushers; /* NULL unless pmem_flush_threads asks for more than one */
    bool keys_checked;           /* every rank has added all the keys of the opened version */
    bool begun;                  /* between the halves of a commit */
    char name[CORE_NAME_MAX];
};

/* Hands `error` to the state's error handler, or to MPI_COMM_WORLD's if `state` is NULL. */
int state_raise(const mpipmem_state *state, int error);

/* Fails for NULL, which is what a closed state or a failed open leaves, and in a forked child. */
int state_check(const mpipmem_state *state);

/* The same, and for a key that is none. */
int state_check_key(const mpipmem_state *state, const char *key);

/* Puts the state's name before the message of `error`, if there is one. */
int state_name_error(const mpipmem_state *state, int error);

/* The entry of a key that has been added, or NULL. */
struct state_entry *state_find(const mpipmem_state *state, const char *key);

/* Checks the state and the key, and adds an object of any kind. */
int state_add_object(mpipmem_state *state, const struct store_object_options *options,
                     struct state_entry **entry);

/* Frees the entries and their memory, once the set is closed. */
void state_free_entries(mpipmem_state *state);

/* `pointer` is the address of the program's pointer, to any type. */
void state_set_pointer(void *pointer, void *value);

/* Sets the program's pointers to a pair's last and next versions. */
void state_point(struct state_entry *entry);

/* mpipmem_state_commit, but for raising its error. */
int state_commit(mpipmem_state *state);

/* Collective. Ends the commit that has begun, if there is one. */
int state_end_commit(mpipmem_state *state);

/* ---- shapes.c ---- */

/* Collective, at the open: the first for a snapshot of another rank count, the second always. */
snapshot_redivider state_shapes_redivide;
int state_shapes_load(mpipmem_state *state);

/* Before and after an object is added to the set: checks it, and fills it from other blocks. */
int state_shapes_admit(mpipmem_state *state, const struct store_object_options *options);
int state_shapes_restore(mpipmem_state *state, const struct store_object_options *options,
                         struct store_object *object);

/* What mpipmem_state_size gives for a version of another rank count. */
int64_t state_shapes_foreign_size(const mpipmem_state *state, const char *key);

/* Collective, before a commit. Checks the ranks' blocks, and gives the set their list. */
int state_shapes_prepare(mpipmem_state *state);
void state_shapes_committed(mpipmem_state *state);

void state_shapes_forget(mpipmem_state *state, const char *key);
void state_shapes_free(mpipmem_state *state);

/* ---- files.c ---- */

/* The file of this key in the last commit, or NULL. */
const struct store_entry *state_file_find(const mpipmem_state *state, const char *key);

/* Leaves it out of later commits. False if the key is no file's. */
bool state_file_remove(mpipmem_state *state, const char *key);

/* Before a commit, gives the drafts to the set. */
int state_files_prepare(mpipmem_state *state);
void state_files_committed(mpipmem_state *state);

/* Removes the drafts, this run's or a dead one's. */
void state_files_discard(mpipmem_state *state);

#endif
