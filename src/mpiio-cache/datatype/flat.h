/* Layouts: where the bytes of an MPI datatype lie.
 *
 * A layout is a tree of strided pieces. Its size follows the datatype's description, never its
 * counts: a vector of a billion doubles is one piece. Positions "in" a piece count its data bytes
 * in type-map order, as MPI_Pack would.
 */
#ifndef CACHE_DATATYPE_FLAT_H
#define CACHE_DATATYPE_FLAT_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How bytes in memory turn into external32. */
enum cache_form {
    CACHE_FORM_BYTES, /* as they are */
    CACHE_FORM_WORD2, /* words of 2, 4, 8 or 16 bytes, most significant byte first */
    CACHE_FORM_WORD4,
    CACHE_FORM_WORD8,
    CACHE_FORM_WORD16,
    CACHE_FORM_LONG, /* narrowed to 4 bytes */
    CACHE_FORM_UNSIGNED_LONG,
    CACHE_FORM_WCHAR,      /* narrowed to 2 bytes */
    CACHE_FORM_LONG_DOUBLE /* widened to IEEE binary128 */
};

/* `count` items, `stride` bytes apart, the first at `offset`. An item holds `length` data bytes:
 * one contiguous block or, if `inner` is set, that list's pieces. An empty piece is all zero. */
struct layout_node {
    int64_t offset, length, stride, count;
    int64_t before; /* data bytes of the pieces that precede this one in its list */
    const struct layout_list *inner;
    enum cache_form form;
};

struct layout_list {
    struct layout_node *pieces;
    size_t count;
    struct layout_list *next; /* in the layout that owns it */
};

/* What a datatype is decoded for. */
enum cache_layout_use {
    CACHE_LAYOUT_NATIVE,  /* memory, or a native file: all bytes alike */
    CACHE_LAYOUT_TYPED,   /* memory that will be converted: pieces keep their forms */
    CACHE_LAYOUT_EXTERNAL /* an external32 file: portable types scale with their elements */
};

struct cache_layout {
    struct layout_node root;
    int64_t size, extent;
    struct layout_list alone;  /* just the root: the item of a repetition */
    struct layout_list *lists; /* every other list of the tree */
};

/* The order of a piece's blocks, which a file view restricts. */
struct layout_order {
    int64_t first, last; /* where the first and the last block start */
    int64_t end;         /* the highest end of a block */
    bool decreases, overlaps;
};

static inline int64_t layout_piece_size(const struct layout_node *piece)
{
    return piece->length * piece->count;
}

/* Whether the piece is a single block. */
static inline bool layout_piece_is_dense(const struct layout_node *piece)
{
    return !piece->inner && piece->count == 1;
}

/* ---- layout.c: building and walking ---- */

/* Makes `piece` stand for `count` copies of itself, `stride` apart. Returns false, changing
 * nothing, if that takes another level of the tree. */
bool cache_layout_repeat(struct layout_node *piece, int64_t count, int64_t stride);

/* Extends `piece` by `next` if together they form one block or one stride. */
bool cache_layout_absorb(struct layout_node *piece, const struct layout_node *next);

/* Adds `piece` to the end of `list`. Returns an MPI error class, as do the functions below. */
int cache_layout_append(struct layout_list *list, const struct layout_node *piece);

/* Consumes `list`, and gives one piece that stands for it while `owner` lives. */
int cache_layout_close_list(struct layout_list *list, struct cache_layout *owner,
                            struct layout_node *piece);

/* `count` instances of the layout, an extent apart. */
struct layout_node cache_layout_tile(const struct cache_layout *layout, int64_t count);

void cache_layout_free(struct cache_layout *layout);

/* Receives pieces without `inner`; a result other than 0 ends the walk. */
typedef int layout_piece_visitor(void *context, const struct layout_node *run);

/* Visits, in order, the runs that hold `take` bytes from position `skip` of `piece`. */
int cache_layout_walk(const struct layout_node *piece, int64_t skip, int64_t take,
                      layout_piece_visitor *visit, void *context);

/* The order of a piece that is not empty. */
struct layout_order cache_layout_order(const struct layout_node *piece);

/* ---- layout_decode.c ---- */

/* Decodes `type` into a new layout. */
int cache_layout_decode(MPI_Datatype type, enum cache_layout_use use, struct cache_layout **layout);

/* A handle for `type` that lasts until it is released, whoever frees the original. */
int cache_type_copy(MPI_Datatype type, MPI_Datatype *copy);

/* Frees a datatype that MPI handed out, unless it is predefined or null. */
void cache_type_release(MPI_Datatype *type);

/* ---- layout_memo.c ---- */

/* MPI_ERR_TYPE unless `type` is committed. `comm` must return its errors. */
int cache_type_check(MPI_Datatype type, MPI_Comm comm);

/* The native layout of a committed type: decoded at first use, and freed with the type. */
int cache_layout_of(MPI_Datatype type, MPI_Comm comm, const struct cache_layout **layout);

/* ---- layout_external.c ---- */

/* The form of a predefined type of `size` bytes that holds one value. */
enum cache_form cache_form_of(MPI_Datatype type, int64_t size);

/* The bytes that one element of a form takes in memory and in an external32 file. */
int64_t cache_form_native_size(enum cache_form form);
int64_t cache_form_external_size(enum cache_form form);

/* The bytes that a piece of a CACHE_LAYOUT_TYPED layout takes in an external32 file. */
int64_t cache_layout_external_size(const struct layout_node *piece);

/* Convert `count` elements. Neither side need be aligned. */
void cache_form_encode(enum cache_form form, void *external, const void *native, int64_t count);
void cache_form_decode(enum cache_form form, void *native, const void *external, int64_t count);

#endif
