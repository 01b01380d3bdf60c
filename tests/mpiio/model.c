/* Random views, memory types and calls against a byte model. Usage: model FILE SEED VIEWS
 *
 * Every rank draws the same numbers and so follows all ranks' calls in its model. What a step
 * writes depends only on the step and the file offset, so writes that overlap agree.
 */
#include "cases.h"
#include "random_type.h"

#include <stdbool.h>
#include <string.h>

enum { MAX_RANKS = 4, MAX_FILE = 48 << 20, MAX_START = 5 << 20, STEPS = 8, UNTOUCHED = 0xa5 };

enum pointer { EXPLICIT, INDIVIDUAL, SHARED, ORDERED };
enum style { BLOCKING, NONBLOCKING, COLLECTIVE, NONBLOCKING_COLLECTIVE, SPLIT };

struct view {
    struct mapped_type filetype;
    int64_t disp, pointer; /* the pointer counts bytes */
};

struct request {
    struct mapped_type memory;
    int count;
    int64_t start; /* in bytes of the view */
};

static struct {
    const char *path;
    MPI_File fh;
    int me, ranks;
    unsigned char bytes[MAX_FILE];
    int64_t size, shared, etype_size;
    MPI_Datatype etype;
    bool one_view; /* as the shared pointer needs */
    struct view views[MAX_RANKS];
    unsigned step;
} model;

static int64_t file_offset(const struct view *view, int64_t position)
{
    return view->disp + offset_of(&view->filetype, position);
}

static unsigned char content(int64_t offset)
{
    return (unsigned char)(((uint64_t)offset + model.step * UINT64_C(7919)) * 2654435761U >> 13);
}

/* ---- Every spelling of a read and a write ---- */

#if MPI_VERSION >= 4
#define CALL(name, ...) (large ? MPI_File_##name##_c(__VA_ARGS__) : MPI_File_##name(__VA_ARGS__))
#else
#define CALL(name, ...) ((void)large, MPI_File_##name(__VA_ARGS__))
#endif
#define EITHER(i, name, ...)                                                                       \
    (writes ? CALL(i##write##name, __VA_ARGS__) : CALL(i##read##name, __VA_ARGS__))
#define END(name)                                                                                  \
    (writes ? MPI_File_write##name(model.fh, call->buffer, status)                                 \
            : MPI_File_read##name(model.fh, call->buffer, status))
#define DATA call->buffer, call->count, call->type

struct call {
    enum pointer pointer;
    enum style style;
    bool writes, large;
    MPI_Offset offset;
    void *buffer;
    int count;
    MPI_Datatype type;
};

static int call_explicit(const struct call *call, MPI_Status *status, MPI_Request *request)
{
    bool writes = call->writes;
    bool large = call->large;
    switch (call->style) {
    case BLOCKING:
        return EITHER(, _at, model.fh, call->offset, DATA, status);
    case NONBLOCKING:
        return EITHER(i, _at, model.fh, call->offset, DATA, request);
    case COLLECTIVE:
        return EITHER(, _at_all, model.fh, call->offset, DATA, status);
    case NONBLOCKING_COLLECTIVE:
        return EITHER(i, _at_all, model.fh, call->offset, DATA, request);
    default:
        return EITHER(, _at_all_begin, model.fh, call->offset, DATA) || END(_at_all_end);
    }
}

static int call_individual(const struct call *call, MPI_Status *status, MPI_Request *request)
{
    bool writes = call->writes;
    bool large = call->large;
    switch (call->style) {
    case BLOCKING:
        return EITHER(, , model.fh, DATA, status);
    case NONBLOCKING:
        return EITHER(i, , model.fh, DATA, request);
    case COLLECTIVE:
        return EITHER(, _all, model.fh, DATA, status);
    case NONBLOCKING_COLLECTIVE:
        return EITHER(i, _all, model.fh, DATA, request);
    default:
        return EITHER(, _all_begin, model.fh, DATA) || END(_all_end);
    }
}

/* Ranks take turns, so that the model knows their order. */
static int call_shared(const struct call *call, MPI_Status *status, MPI_Request *request)
{
    bool writes = call->writes;
    bool large = call->large;
    int error = MPI_SUCCESS;
    for (int turn = 0; turn < model.ranks; turn++) {
        if (turn == model.me && call->style == BLOCKING)
            error = EITHER(, _shared, model.fh, DATA, status);
        else if (turn == model.me)
            error = EITHER(i, _shared, model.fh, DATA, request);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return error;
}

static int call_ordered(const struct call *call, MPI_Status *status)
{
    bool writes = call->writes;
    bool large = call->large;
    if (call->style == BLOCKING)
        return EITHER(, _ordered, model.fh, DATA, status);
    return EITHER(, _ordered_begin, model.fh, DATA) || END(_ordered_end);
}

/* Makes the call and gives the bytes that its status reports. */
static int64_t make_call(const struct call *call)
{
    MPI_Status status;
    MPI_Request request = MPI_REQUEST_NULL;
    CHECK_MPI(call->pointer == EXPLICIT     ? call_explicit(call, &status, &request)
              : call->pointer == INDIVIDUAL ? call_individual(call, &status, &request)
              : call->pointer == SHARED     ? call_shared(call, &status, &request)
                                            : call_ordered(call, &status));
    for (int done = request == MPI_REQUEST_NULL; !done;)
        CHECK_MPI(MPI_Test(&request, &done, &status));
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    return bytes;
}

/* ---- One step ---- */

static int64_t size_of(const struct request *request)
{
    return request->count * request->memory.size;
}

/* How many bytes of the view certainly lie within the model. */
static int64_t capacity(const struct view *view)
{
    return ((MAX_FILE - view->disp) / view->filetype.extent - 1) * view->filetype.size / 2;
}

static struct request draw_request(struct view *view, const struct call *call)
{
    struct request request = {.memory = random_type(model.etype, DISJOINT_TYPE)};
    int64_t explicit = 0;
    int64_t *pointer = call->pointer == EXPLICIT     ? &explicit
                       : call->pointer == INDIVIDUAL ? &view->pointer
                                                     : &model.shared;
    explicit = random_below(1 + (int)(capacity(view) / 64 / model.etype_size)) * model.etype_size;
    int64_t bytes = random_below(random_below(8) ? 300 : random_below(24) ? 60000 : 3 << 20);
    int64_t widest = request.memory.size + llabs(request.memory.extent);
    if (*pointer + bytes + request.memory.size < capacity(view) && random_below(16))
        request.count = 1 + (int)(bytes / widest);
    request.start = *pointer;
    *pointer += size_of(&request);
    return request;
}

/* Allocates the memory that `request` spans; `*origin` is the address to give to MPI. */
static unsigned char *allocate(const struct request *request, int64_t *span, int64_t *origin)
{
    int64_t low = 0;
    int64_t high = 0;
    for (int64_t i = 0; i < size_of(request); i++) {
        int64_t at = offset_of(&request->memory, i);
        low = at < low ? at : low;
        high = at > high ? at : high;
    }
    *span = high - low + 1;
    *origin = -low;
    unsigned char *memory = malloc((size_t)*span);
    CHECK(memory);
    return memset(memory, UNTOUCHED, (size_t)*span);
}

static void run_request(struct call *call, const struct request *request, const struct view *view)
{
    int64_t span = 0;
    int64_t origin = 0;
    unsigned char *memory = allocate(request, &span, &origin);
    unsigned char *expected = allocate(request, &span, &origin);
    int64_t bytes = 0;
    for (; bytes < size_of(request); bytes++) {
        int64_t offset = file_offset(view, request->start + bytes);
        if (!call->writes && offset >= model.size)
            break;
        expected[origin + offset_of(&request->memory, bytes)] =
            call->writes ? content(offset) : model.bytes[offset];
    }
    if (call->writes)
        memcpy(memory, expected, (size_t)span);
    call->offset = request->start / model.etype_size;
    call->buffer = memory + origin;
    call->count = request->count;
    call->type = request->memory.type;
    CHECK_EQ(make_call(call), bytes);
    CHECK(memcmp(memory, expected, (size_t)span) == 0);
    free(memory);
    free(expected);
}

static void apply_write(const struct request *request, const struct view *view)
{
    for (int64_t i = 0; i < size_of(request); i++) {
        int64_t offset = file_offset(view, request->start + i);
        model.bytes[offset] = content(offset);
        model.size = offset < model.size ? model.size : offset + 1;
    }
}

static void access_step(void)
{
    struct call call = {.pointer = (enum pointer)random_below(model.one_view ? 4 : 2)};
    call.style = (enum style)random_below(call.pointer < SHARED ? 5 : 2);
    call.writes = random_below(2);
    call.large = random_below(2);
    for (int rank = 0; rank < model.ranks; rank++) {
        struct request request = draw_request(&model.views[rank], &call);
        if (rank == model.me)
            run_request(&call, &request, &model.views[rank]);
        if (call.writes)
            apply_write(&request, &model.views[rank]);
        free_mapped_type(&request.memory);
    }
}

/* The first etype of the view that starts at or after the end of the file. */
static int64_t end_of(const struct view *view)
{
    int64_t tiles = (model.size - view->disp - view->filetype.offsets[0]) / view->filetype.extent;
    int64_t position = tiles > 0 ? tiles * view->filetype.size : 0;
    while (file_offset(view, position) < model.size)
        position += model.etype_size;
    return position;
}

static void seek_step(void)
{
    static const int whences[] = {MPI_SEEK_SET, MPI_SEEK_CUR, MPI_SEEK_END};
    bool shared = model.one_view && random_below(2);
    for (int rank = 0; rank < (shared ? 1 : model.ranks); rank++) {
        struct view *view = &model.views[rank];
        int64_t *pointer = shared ? &model.shared : &view->pointer;
        int whence = random_below(3);
        int64_t from = (int64_t[]){0, *pointer, end_of(view)}[whence] / model.etype_size;
        int64_t to = llabs(from + random_below(200) - 150);
        *pointer = to * model.etype_size;
        if (shared)
            CHECK_MPI(MPI_File_seek_shared(model.fh, to - from, whences[whence]));
        else if (rank == model.me)
            CHECK_MPI(MPI_File_seek(model.fh, to - from, whences[whence]));
    }
}

static void resize_step(void)
{
    int64_t size = random_below(2 * MAX_START);
    bool exactly = random_below(2);
    CHECK_MPI(exactly ? MPI_File_set_size(model.fh, size) : MPI_File_preallocate(model.fh, size));
    if (exactly && size < model.size)
        memset(model.bytes + size, 0, (size_t)(model.size - size));
    if (exactly || size > model.size)
        model.size = size;
}

static void check_positions(void)
{
    const struct view *view = &model.views[model.me];
    MPI_Offset value = 0;
    CHECK_MPI(MPI_File_get_size(model.fh, &value));
    CHECK_EQ(value, model.size);
    CHECK_MPI(MPI_File_get_position_shared(model.fh, &value));
    CHECK_EQ(value * model.etype_size, model.shared);
    CHECK_MPI(MPI_File_get_position(model.fh, &value));
    CHECK_EQ(value * model.etype_size, view->pointer);
    CHECK_MPI(MPI_File_get_byte_offset(model.fh, value, &value));
    CHECK_EQ(value, file_offset(view, view->pointer));
}

static void step(void)
{
    int kind = random_below(32);
    model.step++;
    if (kind == 0)
        resize_step();
    else if (kind == 1)
        CHECK_MPI(MPI_File_set_atomicity(model.fh, random_below(2)));
    else if (kind < 6)
        seek_step();
    else
        access_step();
    MPI_Barrier(MPI_COMM_WORLD);
    check_positions();
    MPI_Barrier(MPI_COMM_WORLD);
}

/* ---- Views, and the real file ---- */

static void use_random_view(void)
{
    model.etype = (MPI_Datatype[]){MPI_BYTE, MPI_SHORT, MPI_INT, MPI_DOUBLE}[random_below(4)];
    int etype_size = 0;
    MPI_Type_size(model.etype, &etype_size);
    model.etype_size = etype_size;
    model.one_view = random_below(2);
    model.shared = 0;
    for (int rank = 0; rank < model.ranks; rank++) {
        struct view *view = &model.views[rank];
        if (rank > 0 && model.one_view)
            *view = model.views[0];
        else
            *view = (struct view){.filetype = random_type(model.etype, ASCENDING_TYPE)};
        if (rank == 0 || !model.one_view)
            view->disp = random_below(random_below(2) ? 64 : MAX_START);
    }
    const struct view *mine = &model.views[model.me];
    CHECK_MPI(MPI_File_set_view(model.fh, mine->disp, model.etype, mine->filetype.type, "native",
                                MPI_INFO_NULL));
    for (int i = 0; i < STEPS; i++)
        step();
    for (int rank = 0; rank < (model.one_view ? 1 : model.ranks); rank++)
        free_mapped_type(&model.views[rank].filetype);
}

static void check_real_file(void)
{
    if (model.me == 0) {
        static unsigned char real[MAX_FILE];
        FILE *file = fopen(model.path, "rb");
        CHECK(file);
        CHECK_EQ(fread(real, 1, sizeof real, file), model.size);
        CHECK(memcmp(real, model.bytes, (size_t)model.size) == 0);
        CHECK(fclose(file) == 0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &model.me);
    MPI_Comm_size(MPI_COMM_WORLD, &model.ranks);
    CHECK(argc == 4 && model.ranks <= MAX_RANKS);
    model.path = argv[1];
    random_seed(strtoull(argv[2], NULL, 10));
    model.fh = MPI_FILE_NULL;
    for (long views = strtol(argv[3], NULL, 10); views > 0; views--) {
        if (model.fh == MPI_FILE_NULL)
            model.fh = open_cached(MPI_COMM_WORLD, model.path, MPI_MODE_CREATE | MPI_MODE_RDWR);
        use_random_view();
        int next = views == 1 ? 0 : random_below(16);
        if (next < 2) {
            CHECK_MPI(next == 0 ? MPI_File_close(&model.fh) : MPI_File_sync(model.fh));
            check_real_file();
        }
    }
    MPI_Finalize();
    return 0;
}
