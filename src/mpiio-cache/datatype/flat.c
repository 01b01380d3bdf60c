/* The algebra of pieces: repeating, joining and walking them. */
#include "mpiio-cache/datatype/flat.h"

#include "core/base/error.h"

#include <stdlib.h>

bool cache_layout_repeat(struct layout_node *piece, int64_t count, int64_t stride)
{
    if (count == 0 || piece->count == 0) {
        *piece = (struct layout_node){0};
    } else if (count == 1) {
        return true;
    } else if (layout_piece_is_dense(piece) && stride == piece->length) {
        piece->length *= count;
    } else if (piece->count == 1) {
        piece->count = count;
        piece->stride = stride;
    } else if (piece->count * piece->stride == stride) {
        piece->count *= count;
    } else {
        return false;
    }
    return true;
}

bool cache_layout_absorb(struct layout_node *piece, const struct layout_node *next)
{
    if (piece->inner != next->inner || piece->form != next->form)
        return false;
    int64_t gap = next->offset - (piece->offset + (piece->count - 1) * piece->stride);
    if (layout_piece_is_dense(piece) && layout_piece_is_dense(next) && gap == piece->length) {
        piece->length += next->length;
        return true;
    }
    if (piece->length != next->length || (piece->count > 1 && piece->stride != gap) ||
        (next->count > 1 && next->stride != gap))
        return false;
    piece->stride = gap;
    piece->count += next->count;
    return true;
}

int cache_layout_append(struct layout_list *list, const struct layout_node *piece)
{
    if (piece->count == 0)
        return 0;
    int64_t before = 0;
    if (list->count > 0) {
        struct layout_node *last = &list->pieces[list->count - 1];
        if (cache_layout_absorb(last, piece))
            return 0;
        before = last->before + layout_piece_size(last);
    }
    struct layout_node *pieces = core_grow(list->pieces, list->count, sizeof *pieces);
    if (!pieces)
        return core_fail_memory();
    list->pieces = pieces;
    list->pieces[list->count] = *piece;
    list->pieces[list->count++].before = before;
    return 0;
}

int cache_layout_close_list(struct layout_list *list, struct cache_layout *owner,
                            struct layout_node *piece)
{
    *piece = (struct layout_node){0};
    if (list->count == 0)
        return 0;
    struct layout_list *kept = malloc(sizeof *kept);
    if (!kept) {
        free(list->pieces);
        return core_fail_memory();
    }
    *kept = *list;
    kept->next = owner->lists;
    owner->lists = kept;
    const struct layout_node *last = &kept->pieces[kept->count - 1];
    piece->length = last->before + layout_piece_size(last);
    piece->count = 1;
    piece->inner = kept;
    return 0;
}

struct layout_node cache_layout_tile(const struct cache_layout *layout, int64_t count)
{
    struct layout_node tiles = layout->root;
    if (cache_layout_repeat(&tiles, count, layout->extent))
        return tiles;
    return (struct layout_node){
        .length = layout->size, .stride = layout->extent, .count = count, .inner = &layout->alone};
}

void cache_layout_free(struct cache_layout *layout)
{
    if (!layout)
        return;
    while (layout->lists) {
        struct layout_list *list = layout->lists;
        layout->lists = list->next;
        free(list->pieces);
        free(list);
    }
    free(layout);
}

/* ---- Walking ---- */

struct walk {
    layout_piece_visitor *visit;
    void *context;
};

static int walk_piece(const struct walk *walk, const struct layout_node *piece, int64_t base,
                      int64_t skip, int64_t take);

/* The piece of `list` that holds `position`. */
static const struct layout_node *piece_at(const struct layout_list *list, int64_t position)
{
    size_t low = 0;
    size_t high = position == 0 ? 1 : list->count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (list->pieces[middle].before <= position)
            low = middle;
        else
            high = middle;
    }
    return &list->pieces[low];
}

static int walk_list(const struct walk *walk, const struct layout_list *list, int64_t base,
                     int64_t skip, int64_t take)
{
    const struct layout_node *piece = piece_at(list, skip);
    int error = 0;
    for (skip -= piece->before; take > 0 && !error; piece++, skip = 0) {
        int64_t part = CORE_MIN(layout_piece_size(piece) - skip, take);
        error = walk_piece(walk, piece, base, skip, part);
        take -= part;
    }
    return error;
}

static int walk_piece(const struct walk *walk, const struct layout_node *piece, int64_t base,
                      int64_t skip, int64_t take)
{
    int64_t at = base + piece->offset;
    if (skip >= piece->length) {
        at += skip / piece->length * piece->stride;
        skip %= piece->length;
    }
    int error = 0;
    for (; take > 0 && !error; skip = 0) {
        struct layout_node run = {.offset = at + skip,
                                  .length = CORE_MIN(piece->length - skip, take),
                                  .stride = piece->stride,
                                  .count = 1,
                                  .form = piece->form};
        if (piece->inner) {
            error = walk_list(walk, piece->inner, at, skip, run.length);
        } else {
            if (skip == 0 && take > run.length)
                run.count = take / run.length;
            error = walk->visit(walk->context, &run);
        }
        take -= layout_piece_size(&run);
        at += run.count * piece->stride;
    }
    return error;
}

int cache_layout_walk(const struct layout_node *piece, int64_t skip, int64_t take,
                      layout_piece_visitor *visit, void *context)
{
    const struct walk walk = {visit, context};
    return take > 0 ? walk_piece(&walk, piece, 0, skip, take) : 0;
}

/* ---- Order ---- */

/* Extends `order` by the blocks of `next`, moved by `shift`. */
static void follow(struct layout_order *order, struct layout_order next, int64_t shift)
{
    order->decreases |= next.decreases || next.first + shift < order->last;
    order->overlaps |= next.overlaps || next.first + shift < order->end;
    order->last = next.last + shift;
    order->end = CORE_MAX(order->end, next.end + shift);
}

struct layout_order cache_layout_order(const struct layout_node *piece)
{
    struct layout_order item = {.end = piece->length};
    if (piece->inner) {
        item = cache_layout_order(&piece->inner->pieces[0]);
        for (size_t i = 1; i < piece->inner->count; i++)
            follow(&item, cache_layout_order(&piece->inner->pieces[i]), 0);
    }
    /* Every pair of neighbours is like the first; the last item gives the bounds. */
    struct layout_order order = item;
    if (piece->count > 1)
        follow(&order, item, piece->stride);
    if (piece->count > 2)
        follow(&order, item, (piece->count - 1) * piece->stride);
    order.first += piece->offset;
    order.last += piece->offset;
    order.end += piece->offset;
    return order;
}
