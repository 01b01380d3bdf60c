/* Inside a state: a set (store/set/set.h), and what the program was handed for each of its objects.
 */
#ifndef STATE_STATE_H
#define STATE_STATE_H

#include "state/thread_pool.h"
#include "store/set/set.h"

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

struct mpipmem_state {
    MPI_Comm comm; /* carries the program's error handler */
    struct store_set *set;
    struct state_entry *entries;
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

#endif
