/*
 * Moving typed memory through a view, in bounded space.
 *
 * The file side turns a range of the view into batches of strided runs for the engine. Memory that
 * is one block goes to it directly; any other is gathered or scattered through a stage.
 */
#include "core/base/error.h"
#include "mpiio-cache/format/extent.h"
#include "mpiio-cache/mpiio/view.h"

#include <stdlib.h>
#include <string.h>

enum { BATCH_RUNS = 1024 };

/* Large enough that a write which the engine can make atomic is never cut in two. */
#define STAGE_BYTES (2 * CACHE_ATOMIC_MAX)

/* Ends a walk, and is no error class. */
enum { END_OF_FILE = -1 };

struct transfer {
    const struct cache_view *view;
    struct cache *cache;
    bool writes;
};

/* ---- The file side ---- */

struct batch {
    const struct transfer *transfer;
    char *data;
    int64_t moved;           /* bytes of `data` that earlier batches moved */
    int64_t bytes;           /* in `runs` */
    struct layout_node open; /* the next run, which may still grow */
    size_t count;
    struct cache_extent runs[BATCH_RUNS];
};

static int call_engine(const struct transfer *transfer, const struct cache_extent *runs,
                       size_t count, char *data, int64_t bytes, int64_t *moved)
{
    *moved = bytes;
    return transfer->writes ? cache_write(transfer->cache, runs, count, data)
                            : cache_read(transfer->cache, runs, count, data, moved);
}

static int submit(struct batch *batch)
{
    int64_t moved, bytes = batch->bytes;
    int error = call_engine(batch->transfer, batch->runs, batch->count, batch->data + batch->moved,
                            bytes, &moved);
    if (error)
        return error;
    batch->moved += moved;
    batch->bytes = 0;
    batch->count = 0;
    return moved < bytes ? END_OF_FILE : 0;
}

static int close_run(struct batch *batch)
{
    const struct layout_node *open = &batch->open;
    /* The engine takes blocks that overlap only as separate runs. */
    int64_t step = open->stride >= open->length ? open->count : 1;
    int error = 0;
    for (int64_t i = 0; i < open->count; i += step) {
        if (batch->count == BATCH_RUNS && (error = submit(batch)))
            return error;
        batch->runs[batch->count++] = (struct cache_extent){
            open->offset + i * open->stride, open->length, step > 1 ? open->stride : 0, step};
        batch->bytes += step * open->length;
    }
    return 0;
}

static int add_run(void *context, const struct layout_node *run)
{
    struct batch *batch = context;
    if (batch->open.count > 0 && cache_layout_absorb(&batch->open, run))
        return 0;
    int error = close_run(batch);
    batch->open = *run;
    return error;
}

/* Not inlined, so that contiguous accesses need not make room for a batch. */
static __attribute__((noinline)) int move_runs(const struct transfer *transfer, int64_t position,
                                               char *data, int64_t bytes, int64_t *moved)
{
    struct batch batch; /* its runs are not worth clearing */
    memset(&batch, 0, offsetof(struct batch, runs));
    batch.transfer = transfer;
    batch.data = data;
    int error = cache_layout_walk(&transfer->view->tiles, position, bytes, add_run, &batch);
    if (!error && !(error = close_run(&batch)))
        error = submit(&batch);
    *moved = batch.moved;
    return error == END_OF_FILE ? 0 : error;
}

/* Moves `bytes` packed bytes, at least one, to or from `position` of the view. */
static int move_packed(const struct transfer *transfer, int64_t position, char *data, int64_t bytes,
                       int64_t *moved)
{
    const struct layout_node *tiles = &transfer->view->tiles;
    if (!layout_piece_is_dense(tiles))
        return move_runs(transfer, position, data, bytes, moved);
    const struct cache_extent run = {tiles->offset + position, bytes, 0, 1};
    return call_engine(transfer, &run, 1, data, bytes, moved);
}

/* ---- The memory side ---- */

/* A window on the file's bytes, which slides along the range of the view that is accessed. */
struct stage {
    const struct transfer *transfer;
    uintptr_t base; /* of the memory */
    char *bytes;
    int64_t position, end; /* in the view: of the window, and of the range */
    int64_t used, filled;  /* of the window; for a write, `filled` is its room */
    int64_t moved;         /* bytes of memory */
};

/* Slides the window past what was used. An element that was cut off is read again. */
static int slide(struct stage *stage)
{
    int64_t written;
    int error = 0;
    if (stage->transfer->writes && stage->used > 0)
        error = move_packed(stage->transfer, stage->position, stage->bytes, stage->used, &written);
    stage->position += stage->used;
    stage->used = 0;
    stage->filled = CORE_MIN(STAGE_BYTES, stage->end - stage->position);
    if (!stage->transfer->writes)
        error = move_packed(stage->transfer, stage->position, stage->bytes, stage->filled,
                            &stage->filled);
    return error;
}

static int stage_block(struct stage *stage, char *memory, int64_t length, enum cache_form form)
{
    int64_t native = cache_form_native_size(form), external = cache_form_external_size(form);
    for (int64_t left = length / native; left > 0;) {
        if (stage->filled - stage->used < external) {
            int error = slide(stage);
            if (error || stage->filled < external)
                return error ? error : END_OF_FILE;
        }
        int64_t count = CORE_MIN(left, (stage->filled - stage->used) / external);
        if (stage->transfer->writes)
            cache_form_encode(form, stage->bytes + stage->used, memory, count);
        else
            cache_form_decode(form, memory, stage->bytes + stage->used, count);
        stage->used += count * external;
        stage->moved += count * native;
        memory += count * native;
        left -= count;
    }
    return 0;
}

/* Copies as many of `count` unconverted blocks as the window holds whole, and says how many. */
static int64_t stage_whole_blocks(struct stage *stage, char *memory, const struct layout_node *run,
                                  int64_t count)
{
    int64_t room = stage->filled - stage->used;
    if (count * run->length > room)
        count = room / run->length;
    bool writes = stage->transfer->writes;
    char *window = stage->bytes + stage->used;
    char *to = writes ? window : memory, *from = writes ? memory : window;
    int64_t to_step = writes ? run->length : run->stride;
    int64_t from_step = writes ? run->stride : run->length;
    cache_copy_runs(to, to_step, from, from_step, run->length, count);
    stage->used += count * run->length;
    stage->moved += count * run->length;
    return count;
}

static int stage_run(void *context, const struct layout_node *run)
{
    struct stage *stage = context;
    int error = 0;
    for (int64_t i = 0, done; i < run->count && !error; i += done) {
        char *memory = (char *)(stage->base + run->offset + i * run->stride);
        done = run->form == CACHE_FORM_BYTES
                   ? stage_whole_blocks(stage, memory, run, run->count - i)
                   : 0;
        if (done == 0) {
            error = stage_block(stage, memory, run->length, run->form);
            done = 1;
        }
    }
    return error;
}

static int move_staged(const struct transfer *transfer, int64_t position,
                       const struct cache_buffer *buffer, int64_t *moved)
{
    struct stage stage = {.transfer = transfer,
                          .base = buffer->base,
                          .bytes = malloc(CORE_MIN(STAGE_BYTES, buffer->file_bytes)),
                          .position = position,
                          .end = position + buffer->file_bytes};
    if (!stage.bytes)
        return core_fail_memory();
    int error =
        cache_layout_walk(&buffer->data, 0, layout_piece_size(&buffer->data), stage_run, &stage);
    if (!error && transfer->writes)
        error = slide(&stage);
    free(stage.bytes);
    *moved = stage.moved;
    return error == END_OF_FILE ? 0 : error;
}

int cache_view_transfer(const struct cache_view *view, struct cache *cache, bool writes,
                        int64_t position, const struct cache_buffer *buffer, int64_t *moved)
{
    const struct transfer transfer = {view, cache, writes};
    if (!layout_piece_is_dense(&buffer->data) || buffer->data.form != CACHE_FORM_BYTES)
        return move_staged(&transfer, position, buffer, moved);
    return move_packed(&transfer, position, (char *)(buffer->base + buffer->data.offset),
                       buffer->file_bytes, moved);
}

int cache_buffer_make(struct cache_buffer *buffer, const struct cache_view *view,
                      const void *address, MPI_Count count, MPI_Datatype type, MPI_Comm comm)
{
    buffer->typed = NULL;
    if (count < 0)
        return core_fail(MPI_ERR_COUNT, "the count is %lld", (long long)count);
    const struct cache_layout *layout;
    int error = cache_layout_of(type, comm, &layout);
    if (!error && view->datarep == CACHE_DATAREP_EXTERNAL32) {
        error = cache_layout_decode(type, CACHE_LAYOUT_TYPED, &buffer->typed);
        layout = buffer->typed;
    }
    if (error)
        return error;

    int64_t bytes;
    if (__builtin_mul_overflow(layout->size, count, &bytes) || bytes > CACHE_OFFSET_MAX)
        return core_fail(MPI_ERR_COUNT, "%lld items are too many to address", (long long)count);
    buffer->base = (uintptr_t)address;
    buffer->data = cache_layout_tile(layout, count);
    buffer->file_bytes = buffer->typed ? cache_layout_external_size(&buffer->data) : bytes;
    if (!address && bytes > 0 && cache_layout_order(&layout->root).first == 0)
        return core_fail(MPI_ERR_BUFFER, "the buffer is a null pointer");
    if (view->etype_size > 1 && buffer->file_bytes % view->etype_size != 0)
        return core_fail(MPI_ERR_IO, "the data is not a whole number of etypes");
    return 0;
}
