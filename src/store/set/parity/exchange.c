#include "store/set/parity/exchange.h"

#include "core/base/error.h"
#include "core/rpc/rpc.h"
#include "store/set/pages.h"

#include <stdlib.h>
#include <string.h>

/* A step takes so many rows that what a member receives stays in the CPU's cache. */
enum { STEP_ROWS_MIN = 4, STEP_ROWS_MAX = 128, STEP_PAGES = 512 };

int store_parity_connect(MPI_Comm comm, const int ranks[], int count, MPI_Comm *made)
{
    MPI_Group all, some;
    PMPI_Comm_group(comm, &all);
    PMPI_Group_incl(all, count, ranks, &some);
    int code = PMPI_Comm_create_group(comm, some, 0, made);
    PMPI_Group_free(&some);
    PMPI_Group_free(&all);
    if (code)
        *made = MPI_COMM_NULL;
    else
        PMPI_Comm_set_errhandler(*made, MPI_ERRORS_RETURN);
    return core_from_mpi(code);
}

/* ---- Memory ---- */

/* The most messages that a member receives in a step. It sends as many, from fewer buffers. */
static size_t message_count(const struct store_parity_header *header)
{
    return (size_t)header->parities * (header->members - header->parities);
}

static size_t step_rows(const struct store_parity_header *header)
{
    return CORE_MAX(CORE_MIN(STEP_PAGES / message_count(header), STEP_ROWS_MAX), STEP_ROWS_MIN);
}

int store_parity_exchange_prepare(struct store_parity_exchange *exchange,
                                  const struct store_parity_header *header, bool none)
{
    size_t members = header->members, messages = message_count(header);
    size_t bytes = (messages + members) * step_rows(header) * STORE_PAGE;
    if (exchange->buffer_bytes < bytes) {
        free(exchange->buffers);
        exchange->buffers = aligned_alloc(STORE_PAGE, bytes);
        exchange->buffer_bytes = exchange->buffers ? bytes : 0;
    }
    exchange->header = header;
    exchange->words = store_bits_words(members * header->rows);
    exchange->counted = calloc(members * exchange->words + 1, sizeof *exchange->counted);
    exchange->rows = calloc(store_bits_words(header->rows) + 1, sizeof *exchange->rows);
    exchange->requests = calloc(2 * messages, sizeof(MPI_Request));
    if (!exchange->buffers || !exchange->counted || !exchange->rows || !exchange->requests)
        return core_fail_memory();
    for (size_t i = 0; i < members && !none; i++)
        store_bits_set(exchange->counted + i * exchange->words, 0,
                       header->parities * header->rows + header->member[i].pages);
    return 0;
}

void store_parity_exchange_finish(struct store_parity_exchange *exchange)
{
    store_parity_spans_free(&exchange->spans);
    free(exchange->counted);
    free(exchange->rows);
    free(exchange->requests);
    *exchange = (struct store_parity_exchange){.buffers = exchange->buffers,
                                               .buffer_bytes = exchange->buffer_bytes};
}

void store_parity_exchange_free(struct store_parity_exchange *exchange)
{
    store_parity_exchange_finish(exchange);
    free(exchange->buffers);
    *exchange = (struct store_parity_exchange){0};
}

/* ---- One step ---- */

struct step {
    struct store_parity_exchange *exchange;
    int self;
    size_t first, end; /* rows */
    size_t room;       /* the bytes of one buffer */
    int requests;
};

/* A member's pages in a stripe, within the step's rows. */
struct lane {
    const uint64_t *counted;
    size_t origin; /* the page of row 0 */
    size_t count;  /* of the pages that count */
};

static struct lane lane_of(const struct step *step, int stripe, int member)
{
    const struct store_parity_header *header = step->exchange->header;
    struct lane lane = {.counted = step->exchange->counted + member * step->exchange->words,
                        .origin =
                            store_parity_lane((int)header->members, stripe, member) * header->rows};
    lane.count = store_bits_count(lane.counted, lane.origin + step->first, lane.origin + step->end);
    return lane;
}

/* Gives the lane's pages in one piece: where they lie, or else in `buffer`. */
static const char *pack(const struct step *step, struct lane lane, char *buffer)
{
    const char *pages[STEP_ROWS_MAX] = {0};
    bool adjacent = step->exchange->in_place;
    size_t page = lane.origin + step->first, end = lane.origin + step->end;
    for (size_t i = 0; i < lane.count; i++) {
        page = store_bits_find(lane.counted, page, end, true);
        pages[i] = store_parity_spans_read(&step->exchange->spans, page++, buffer + i * STORE_PAGE);
        adjacent &= (uintptr_t)pages[i] == (uintptr_t)pages[0] + i * STORE_PAGE;
    }
    for (size_t i = 0; i < lane.count && !adjacent; i++)
        if (pages[i] != buffer + i * STORE_PAGE)
            memcpy(buffer + i * STORE_PAGE, pages[i], STORE_PAGE);
    return adjacent ? pages[0] : buffer;
}

/* Messages between two members match by their order, which is that of the sums. */
static int post_receives(struct step *step, const struct store_parity_sum *sum, char **buffer)
{
    struct store_parity_exchange *exchange = step->exchange;
    int code = 0;
    for (int member = 0; member < (int)exchange->header->members && !code; member++) {
        size_t count = sum->weights[member] ? lane_of(step, sum->stripe, member).count : 0;
        if (count)
            code = PMPI_Irecv(*buffer, (int)(count * STORE_PAGE), MPI_BYTE, member, 0,
                              exchange->comm, &exchange->requests[step->requests++]);
        *buffer += count * STORE_PAGE;
    }
    return code;
}

static int post_sends(struct step *step, const struct store_parity_sum sums[], int count)
{
    struct store_parity_exchange *exchange = step->exchange;
    char *buffers = exchange->buffers + message_count(exchange->header) * step->room;
    const char *packed = NULL;
    int code = 0, packed_stripe = -1;
    for (const struct store_parity_sum *sum = sums; sum < sums + count && !code; sum++) {
        struct lane lane = lane_of(step, sum->stripe, step->self);
        if (!sum->weights[step->self] || !lane.count)
            continue;
        if (packed_stripe != sum->stripe)
            packed = pack(step, lane, buffers + sum->stripe * step->room);
        packed_stripe = sum->stripe;
        code = PMPI_Isend(packed, (int)(lane.count * STORE_PAGE), MPI_BYTE, sum->target, 0,
                          exchange->comm, &exchange->requests[step->requests++]);
    }
    return code;
}

/* Adds up what post_receives has put at *buffer, a row at a time. */
static void add_up(const struct step *step, const struct store_parity_sum *sum, char **buffer)
{
    const struct store_parity_exchange *exchange = step->exchange;
    int members = (int)exchange->header->members;
    struct lane lanes[STORE_PARITY_MEMBERS_MAX], own = lane_of(step, sum->stripe, step->self);
    const char *next[STORE_PARITY_MEMBERS_MAX];
    for (int member = 0; member < members; member++) {
        lanes[member] =
            sum->weights[member] ? lane_of(step, sum->stripe, member) : (struct lane){0};
        next[member] = *buffer;
        *buffer += lanes[member].count * STORE_PAGE;
    }
    for (size_t row = step->first;
         (row = store_bits_find(exchange->rows, row, step->end, true)) < step->end; row++) {
        const char *sources[STORE_PARITY_MEMBERS_MAX + 1];
        uint8_t weights[STORE_PARITY_MEMBERS_MAX + 1];
        int count = 0;
        for (int member = 0; member < members; member++) {
            const struct lane *lane = &lanes[member];
            if (lane->count && store_bits_test(lane->counted, lane->origin + row)) {
                weights[count] = sum->weights[member];
                sources[count++] = next[member];
                next[member] += STORE_PAGE;
            }
        }
        if (exchange->base && !count)
            continue;
        if (exchange->base) {
            weights[count] = 1;
            sources[count++] = exchange->base + (own.origin + row) * STORE_PAGE;
        }
        _Alignas(STORE_LINE) char page[STORE_PAGE];
        bool is_copy = count == 1 && weights[0] == 1;
        if (!count)
            memset(page, 0, sizeof page);
        else if (!is_copy)
            store_parity_combine(count, weights, sources, page);
        exchange->take(exchange->context, own.origin + row, is_copy ? sources[0] : page);
    }
}

static int take_step(struct step *step, const struct store_parity_sum sums[], int count)
{
    struct store_parity_exchange *exchange = step->exchange;
    char *buffer = exchange->buffers;
    int code = step->requests = 0;
    for (int i = 0; i < count && !code; i++)
        if (sums[i].target == step->self)
            code = post_receives(step, &sums[i], &buffer);
    if (!code)
        code = post_sends(step, sums, count);
    for (int i = 0; i < step->requests && !code; i++)
        code = core_wait(&exchange->requests[i], MPI_STATUS_IGNORE);
    buffer = exchange->buffers;
    for (int i = 0; i < count && !code; i++)
        if (sums[i].target == step->self)
            add_up(step, &sums[i], &buffer);
    return core_from_mpi(code);
}

/* Finds the rows in which any page counts. */
static void find_rows(struct store_parity_exchange *exchange)
{
    size_t rows = exchange->header->rows, end = exchange->header->members * rows;
    if (!exchange->base) {
        store_bits_set(exchange->rows, 0, rows);
        return;
    }
    for (size_t member = 0; member < exchange->header->members; member++) {
        const uint64_t *counted = exchange->counted + member * exchange->words;
        for (size_t page = 0; (page = store_bits_find(counted, page, end, true)) < end; page++)
            store_bits_set(exchange->rows, page % rows, page % rows + 1);
    }
}

/* The row at which some lane would have more than `most` pages to send, from row `first` on. */
static size_t find_step_end(const struct store_parity_exchange *exchange, size_t first, size_t most)
{
    size_t rows = exchange->header->rows, members = exchange->header->members;
    if (!exchange->base)
        return CORE_MIN(first + most, rows);
    size_t end = rows;
    for (size_t i = 0; i < members * members; i++) {
        const uint64_t *counted = exchange->counted + i / members * exchange->words;
        size_t origin = i % members * rows;
        size_t page = store_bits_find(counted, origin + first, origin + end, true);
        for (size_t count = 0; count < most && page < origin + end; count++)
            page = store_bits_find(counted, page + 1, origin + end, true);
        end = page - origin;
    }
    return end;
}

int store_parity_exchange_run(struct store_parity_exchange *exchange,
                              const struct store_parity_sum sums[], int count)
{
    size_t rows = exchange->header->rows, most = step_rows(exchange->header);
    struct step step = {.exchange = exchange, .room = most * STORE_PAGE};
    PMPI_Comm_rank(exchange->comm, &step.self);
    find_rows(exchange);
    int error = 0;
    while (!error && (step.first = store_bits_find(exchange->rows, step.end, rows, true)) < rows) {
        step.end = find_step_end(exchange, step.first, most);
        error = take_step(&step, sums, count);
    }
    return error;
}
