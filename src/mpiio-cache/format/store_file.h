/* What parts and journals have in common: their folder in a store, their names and their head. */
#ifndef CACHE_FORMAT_STORE_FILE_H
#define CACHE_FORMAT_STORE_FILE_H

#include "mpiio-cache/format/v1.h"
#include "store/media/lock.h"
#include "store/media/map.h"

enum { CACHE_PIECE_NAME_MAX = 64 };

/* Slots and journals leave this much of the medium to write buffers, which cannot do without. */
#define CACHE_RESERVE (4 * CORE_MIB)

/* A piece's name tells this much, even if its contents are damaged. */
struct cache_label {
    uint64_t id;
    uint32_t index, copy;
};

enum cache_shelf {
    CACHE_IN_USE,
    CACHE_NEW,   /* being made: of no worth once its maker is gone */
    CACHE_ASIDE, /* kept for the user to decide on */
};

struct cache_piece {
    struct store *folder;
    struct cache_label label;
    enum cache_shelf shelf;
    struct store_lock *lock; /* shared, by every process that uses the piece */
    struct store_map map;
    const struct cache_plan *plan;
    struct cache_status *status;
};

/* The store's folder for the file whose canonical name is `file`. */
void cache_folder_name(const char *file, char name[CACHE_PIECE_NAME_MAX]);
bool cache_folder_is(const char *name);

/*
 * A folder's gate admits one process at a time that may add, recover or remove pieces. If it is
 * taken, this is MPI_ERR_FILE_IN_USE. Leaving removes the folder if it is empty.
 */
struct cache_gate {
    struct store *store, *folder;
    struct store_lock *lock;
    char name[CACHE_PIECE_NAME_MAX];
};
int cache_gate_enter(const struct store *store, const char *folder, struct cache_gate *gate);
void cache_gate_leave(struct cache_gate *gate);

void cache_piece_name(struct cache_label label, enum cache_shelf shelf,
                      char name[CACHE_PIECE_NAME_MAX]);
bool cache_piece_parse(const char *name, struct cache_label *label, enum cache_shelf *shelf);

/* Makes and locks a CACHE_NEW, CACHE_IDLE piece: `size` bytes mapped, the first `bytes` usable. */
int cache_piece_create(const struct store *folder, const struct cache_plan *plan, size_t size,
                       size_t bytes, struct cache_piece *piece);

/* Gives a CACHE_NEW piece another plan. */
int cache_piece_replan(struct cache_piece *piece, const struct cache_plan *plan);

/*
 * Maps a piece to its present length, and checks its plan and status. A damaged piece is
 * MPI_ERR_IO, and one of a later format MPI_ERR_UNSUPPORTED_DATAREP. Close it in either case.
 */
int cache_piece_open(const struct store *folder, const char *name, struct cache_piece *piece);

/* Maps `size` bytes of it instead. */
int cache_piece_remap(struct cache_piece *piece, size_t size);

/* Whether a dead piece was kept for recovery, and its store survives all that it has met. */
bool cache_piece_is_sound(const struct cache_piece *piece);

int cache_piece_lock(struct cache_piece *piece);
int cache_piece_shelve(struct cache_piece *piece, enum cache_shelf shelf);
int cache_piece_remove(const struct cache_piece *piece);

/* Removes the folder of a piece, unless something is left in it. */
void cache_piece_remove_folder(const struct cache_piece *piece);

/* The path of the store that holds it. */
void cache_piece_store_path(const struct cache_piece *piece, char path[PATH_MAX]);

void cache_piece_close(struct cache_piece *piece);

int cache_piece_damaged(const struct cache_piece *piece, const char *what);

static inline uint64_t cache_piece_get(const cache_word *word)
{
    return atomic_load_explicit(word, memory_order_acquire) & CACHE_WORD_MAX;
}

/* Sets a word of the status durably. The fence covers this thread's earlier flushes too. */
int cache_piece_set(const struct cache_piece *piece, cache_word *word, uint64_t value);

/* Sets the stamp durably. One that a crash tears, or that is damaged, reads as knowing nothing. */
int cache_piece_set_stamp(const struct cache_piece *piece, struct cache_stamp stamp);
struct cache_stamp cache_piece_stamp(const struct cache_piece *piece);

/* Sets up a mutex in a piece's scratch area, for all processes that map it. */
void cache_piece_init_mutex(pthread_mutex_t *mutex);

#endif
