/* What the standard's I/O chapter says beyond plain reads and writes: errors, modes and hints. */
#include "cases.h"

#include <stdint.h>
#include <string.h>
#include <unistd.h>

static int handled; /* the class of the last error that reached the handler */

static void handler(MPI_File *fh, int *error, ...)
{
    (void)fh;
    MPI_Error_class(*error, &handled);
}

#define CHECK_RAISES(class, call)                                                                  \
    do {                                                                                           \
        handled = MPI_SUCCESS;                                                                     \
        CHECK_FAILS(class, call);                                                                  \
        CHECK_EQ(handled, class);                                                                  \
    } while (0)

static void watch(MPI_File fh)
{
    MPI_Errhandler watcher = MPI_ERRHANDLER_NULL;
    MPI_File_create_errhandler(handler, &watcher);
    CHECK_MPI(MPI_File_set_errhandler(fh, watcher));
    MPI_Errhandler_free(&watcher);
}

static MPI_File open_watched(const char *path, int amode)
{
    MPI_File fh = open_cached(WORLD, path, amode);
    watch(fh);
    return fh;
}

static int set_view(MPI_File fh, MPI_Offset disp, MPI_Datatype etype, MPI_Datatype filetype)
{
    return MPI_File_set_view(fh, disp, etype, filetype, "native", MPI_INFO_NULL);
}

static void bad_arguments(void)
{
    MPI_File fh = open_watched("bad", CREATE);
    MPI_Status status;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Offset offset = 0;
    MPI_Datatype loose = MPI_DATATYPE_NULL;
    int data[4] = {0};
    MPI_Type_vector(2, 1, 2, MPI_INT, &loose);
    CHECK_MPI(set_view(fh, 0, MPI_INT, MPI_INT));
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_write_at(fh, -1, data, 1, MPI_INT, &status));
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_write_at(fh, INT64_MAX / 2, data, 1, MPI_INT, &status));
    CHECK_RAISES(MPI_ERR_COUNT, MPI_File_write(fh, data, -1, MPI_INT, &status));
    CHECK_RAISES(MPI_ERR_BUFFER, MPI_File_write(fh, NULL, 1, MPI_INT, &status));
    CHECK_RAISES(MPI_ERR_TYPE, MPI_File_read(fh, data, 1, MPI_DATATYPE_NULL, &status));
    CHECK_RAISES(MPI_ERR_TYPE, MPI_File_write(fh, data, 1, loose, &status));
    CHECK_RAISES(MPI_ERR_IO, MPI_File_write_shared(fh, data, 3, MPI_BYTE, &status));
    CHECK_RAISES(MPI_ERR_COUNT, MPI_File_iread(fh, data, -1, MPI_INT, &request));
    CHECK(request == MPI_REQUEST_NULL);
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_seek(fh, -1, MPI_SEEK_CUR));
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_seek(fh, 0, -77));
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_seek_shared(fh, -1, MPI_SEEK_END));
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_get_byte_offset(fh, -1, &offset));
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_set_size(fh, -1));
    CHECK_RAISES(MPI_ERR_IO, MPI_File_read_all_end(fh, data, &status));
    CHECK_MPI(MPI_File_read_at_all_begin(fh, 0, data, 1, MPI_INT));
    CHECK_RAISES(MPI_ERR_IO, MPI_File_read_all_begin(fh, data, 1, MPI_INT));
    CHECK_MPI(MPI_File_read_at_all_end(fh, data, &status));
    CHECK_MPI(MPI_File_get_position(fh, &offset));
    CHECK_EQ(offset, 0);
    CHECK_MPI(MPI_File_close(&fh));
    check_file("bad", "", 0);
    MPI_Type_free(&loose);
}

/* What is wrong on one rank fails on all, and changes nothing. */
static void collective_errors(void)
{
    MPI_File fh = open_watched("collective", CREATE);
    int data = 0;
    int count = me == ranks - 1 ? -1 : 0;
    CHECK_RAISES(MPI_ERR_COUNT, MPI_File_write_all(fh, &data, count, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_write_at_all_begin(fh, count, &data, 0, MPI_INT));
    CHECK_RAISES(MPI_ERR_COUNT,
                 MPI_File_write_ordered(fh, &data, 2 * count + 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_RAISES(MPI_ERR_ARG, set_view(fh, count, MPI_INT, MPI_INT));
    CHECK_RAISES(MPI_ERR_ARG, MPI_File_preallocate(fh, count));
    if (ranks > 1) {
        CHECK_RAISES(MPI_ERR_NOT_SAME, MPI_File_set_size(fh, me));
        CHECK_RAISES(MPI_ERR_NOT_SAME, MPI_File_set_atomicity(fh, me));
        CHECK_RAISES(MPI_ERR_NOT_SAME, MPI_File_seek_shared(fh, me, MPI_SEEK_SET));
    }
    MPI_Offset offset = 0;
    CHECK_MPI(MPI_File_get_byte_offset(fh, 3, &offset));
    CHECK_EQ(offset, 3);
    CHECK_MPI(MPI_File_get_position_shared(fh, &offset));
    CHECK_EQ(offset, 0);
    CHECK_MPI(MPI_File_close(&fh));
    check_file("collective", "", 0);
}

static int try_filetype(MPI_File fh, int first, int second)
{
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_indexed(2, (int[]){2, 2}, (int[]){first, second}, MPI_INT, &type);
    int error = set_view(fh, 0, MPI_INT, committed(type));
    MPI_Type_free(&type);
    return error;
}

static void views(void)
{
    MPI_File fh = open_watched("views", CREATE);
    CHECK_MPI(MPI_File_write_at_all(fh, 0, (int[]){10, 11, 12, 13, 14}, me ? 0 : 5, MPI_INT,
                                    MPI_STATUS_IGNORE));
    CHECK_RAISES(MPI_ERR_IO, try_filetype(fh, -2, 2));
    CHECK_RAISES(MPI_ERR_IO, try_filetype(fh, 4, 0));
    CHECK_RAISES(MPI_ERR_IO, try_filetype(fh, 0, 1));
    CHECK_RAISES(MPI_ERR_ARG, set_view(fh, 0, MPI_INT, MPI_SHORT));
    CHECK_RAISES(MPI_ERR_ARG, set_view(fh, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT));
    CHECK_MPI(MPI_File_close(&fh));

    /* A view may overlap itself if it is only read, and outlives the types it was made of. */
    fh = open_cached(WORLD, "views", MPI_MODE_RDONLY);
    CHECK_MPI(try_filetype(fh, 0, 1));
    int data[8] = {0};
    MPI_Status status;
    CHECK_MPI(MPI_File_read(fh, data, 8, MPI_INT, &status));
    CHECK_EQ(count_of(&status, MPI_INT), 7);
    CHECK(memcmp(data, (int[]){10, 11, 11, 12, 13, 14, 14, 0}, sizeof data) == 0);

    MPI_Offset disp = -1;
    MPI_Datatype etype = MPI_DATATYPE_NULL;
    MPI_Datatype filetype = MPI_DATATYPE_NULL;
    char datarep[MPI_MAX_DATAREP_STRING];
    CHECK_MPI(MPI_File_get_view(fh, &disp, &etype, &filetype, datarep));
    CHECK(disp == 0 && etype == MPI_INT && strcmp(datarep, "native") == 0);
    CHECK_MPI(set_view(fh, 4, etype, filetype));
    MPI_Type_free(&filetype);
    CHECK_MPI(MPI_File_get_byte_offset(fh, 4, &disp));
    CHECK_EQ(disp, 16);
    CHECK_MPI(MPI_File_close(&fh));
}

static void empty_views(void)
{
    MPI_File fh = open_cached(WORLD, "empty", CREATE);
    MPI_Datatype nothing = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(0, MPI_INT, &nothing);
    MPI_Type_commit(&nothing);
    MPI_Status status;
    int data = 7;
    CHECK_MPI(set_view(fh, 0, MPI_INT, me == 0 ? MPI_INT : nothing));
    CHECK_MPI(MPI_File_write_all(fh, &data, me == 0, MPI_INT, &status));
    CHECK_EQ(count_of(&status, MPI_INT), me == 0);
    CHECK_MPI(set_view(fh, 0, nothing, nothing));
    CHECK_MPI(MPI_File_write_all(fh, NULL, 5, nothing, &status));
    CHECK_MPI(set_view(fh, 0, MPI_INT, nothing));
    CHECK_MPI(MPI_File_read_all(fh, &data, 1, MPI_INT, &status));
    CHECK_EQ(count_of(&status, MPI_INT), 0);
    CHECK_MPI(MPI_File_write(fh, (int[]){8}, 1, MPI_INT, &status));
    CHECK_EQ(count_of(&status, MPI_INT), 0);
    CHECK_MPI(MPI_File_seek(fh, 0, MPI_SEEK_END));
    CHECK_MPI(MPI_File_close(&fh));
    check_file("empty", &data, sizeof data);
    MPI_Type_free(&nothing);
}

static void absolute_addresses(void)
{
    static char first[] = "bot";
    char second[] = "tom";
    MPI_Aint at[2];
    MPI_Get_address(first, &at[0]);
    MPI_Get_address(second, &at[1]);
    MPI_Datatype both = MPI_DATATYPE_NULL;
    MPI_Type_create_hindexed_block(2, 3, at, MPI_CHAR, &both);
    MPI_File fh = open_cached(WORLD, "bottom", CREATE);
    CHECK_MPI(MPI_File_write_all(fh, MPI_BOTTOM, me == 0, committed(both), MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(&fh));
    check_file("bottom", "bottom", 6);
    MPI_Type_free(&both);
}

static void access_modes(void)
{
    char byte = 0;
    MPI_Offset offset = 0;
    MPI_File fh = open_watched("modes", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY);
    CHECK_MPI(MPI_File_write_at_all(fh, 0, "abc", me ? 0 : 3, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_RAISES(MPI_ERR_ACCESS, MPI_File_read(fh, &byte, 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(&fh));
    CHECK_FAILS(MPI_ERR_FILE_EXISTS,
                MPI_File_open(WORLD, "modes", CREATE | MPI_MODE_EXCL, MPI_INFO_NULL, &fh));

    fh = open_watched("modes", MPI_MODE_RDONLY | MPI_MODE_UNIQUE_OPEN);
    CHECK_RAISES(MPI_ERR_READ_ONLY, MPI_File_write(fh, &byte, 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_RAISES(MPI_ERR_READ_ONLY, MPI_File_set_size(fh, 0));
    CHECK_MPI(MPI_File_sync(fh));
    CHECK_MPI(MPI_File_close(&fh));

    fh = open_cached(WORLD, "modes", MPI_MODE_WRONLY | MPI_MODE_APPEND);
    CHECK_MPI(MPI_File_get_position(fh, &offset));
    CHECK_EQ(offset, 3);
    if (me == ranks - 1)
        CHECK_MPI(MPI_File_write_shared(fh, "d", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(&fh));
    check_file("modes", "abcd", 4);

    fh = open_cached(WORLD, "modes", MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE);
    CHECK_MPI(MPI_File_write_at(fh, me, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(&fh));
    MPI_Barrier(WORLD);
    CHECK(access("modes", F_OK) != 0);
    CHECK_FAILS(MPI_ERR_NO_SUCH_FILE,
                MPI_File_open(WORLD, "modes", MPI_MODE_RDONLY, MPI_INFO_NULL, &fh));
    CHECK(fh == MPI_FILE_NULL);
}

static void sequential(void)
{
    MPI_File fh = open_watched("tape", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_SEQUENTIAL);
    char letter = (char)('a' + me);
    CHECK_RAISES(MPI_ERR_UNSUPPORTED_OPERATION,
                 MPI_File_write(fh, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_RAISES(MPI_ERR_UNSUPPORTED_OPERATION, MPI_File_seek_shared(fh, 0, MPI_SEEK_SET));
    CHECK_RAISES(MPI_ERR_ARG, set_view(fh, 0, MPI_CHAR, MPI_CHAR));
    if (me == ranks - 1)
        CHECK_MPI(MPI_File_write_shared(fh, "> ", 2, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(set_view(fh, MPI_DISPLACEMENT_CURRENT, MPI_CHAR, MPI_CHAR));
    CHECK_MPI(MPI_File_write_ordered(fh, &letter, 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(&fh));
    check_file("tape", "> abcdefgh", 2 + (size_t)ranks);
}

static void deletion(void)
{
    MPI_File fh = open_cached(WORLD, "doomed", CREATE);
    CHECK_MPI(MPI_File_write_at(fh, me, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(&fh));
    if (me == 0) {
        CHECK_MPI(MPI_File_delete("doomed", MPI_INFO_NULL));
        CHECK(access("doomed", F_OK) != 0);
        CHECK(MPI_File_delete("doomed", MPI_INFO_NULL) != MPI_SUCCESS);
    }
    MPI_Barrier(WORLD);
    fh = open_cached(WORLD, "doomed", CREATE);
    CHECK_MPI(MPI_File_close(&fh));
    check_file("doomed", "", 0);
}

static MPI_Info info_with(const char *key, const char *value)
{
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static void hints(void)
{
    MPI_File fh = MPI_FILE_NULL;
    MPI_Info info = info_with("pmem_writeback", " SYNC ");
    MPI_Info_set(info, "cb_buffer_size", "1048576");
    CHECK_MPI(MPI_File_open(WORLD, "hints", CREATE, info, &fh));
    check_hint(fh, "pmem_writeback", "sync");
    check_hint(fh, "pmem_prefetch", "lazy");
    check_hint(fh, "cb_buffer_size", "1048576");
    /* Only some ranks need give hints, and those of an open file stay as they are. */
    MPI_Info_set(info, "pmem_writeback", "background");
    CHECK_MPI(MPI_File_set_info(fh, info));
    MPI_Info_delete(info, "cb_buffer_size");
    CHECK_MPI(MPI_File_set_view(fh, 0, MPI_INT, MPI_INT, "internal", me ? MPI_INFO_NULL : info));
    check_hint(fh, "pmem_writeback", "sync");
    CHECK_MPI(MPI_File_close(&fh));

    MPI_Info_set(info, "pmem_cache", "disable");
    CHECK_MPI(MPI_File_open(WORLD, "hints", CREATE, info, &fh));
    check_hint(fh, "pmem_cache", "disable");
    CHECK_MPI(MPI_File_write_at(fh, 0, "plain", 5, MPI_CHAR, MPI_STATUS_IGNORE));
    check_file("hints", "plain", 5);
    CHECK_MPI(MPI_File_close(&fh));
    MPI_Info_free(&info);
}

static void wrong_hint(void)
{
    MPI_File fh = MPI_FILE_NULL;
    MPI_Info info = info_with("pmem_prefetch", me == ranks - 1 ? "keen" : "lazy");
    watch(MPI_FILE_NULL);
    CHECK_RAISES(MPI_ERR_INFO_VALUE, MPI_File_open(WORLD, "unborn", CREATE, info, &fh));
    CHECK(fh == MPI_FILE_NULL && access("unborn", F_OK) != 0);
    MPI_Info_free(&info);
}

static void prefixes(void)
{
    MPI_File plain = open_cached(WORLD, "named", CREATE);
    MPI_File prefixed = open_cached(WORLD, "ufs:named", CREATE);
    char byte = 0;
    CHECK_MPI(MPI_File_write_at(prefixed, me, "p", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_read_at(plain, me, &byte, 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_EQ(byte, 'p');
    CHECK_MPI(MPI_File_close(&prefixed));
    CHECK_MPI(MPI_File_close(&plain));
    check_file("named", "pppppppp", (size_t)ranks);
    CHECK(access("ufs:named", F_OK) != 0);
    MPI_Barrier(WORLD);
    if (me == 0) {
        CHECK_MPI(MPI_File_delete("ufs:named", MPI_INFO_NULL));
        CHECK(access("named", F_OK) != 0);
    }
}

/* To Open MPI, a prefix is part of the name. */
static void colons(void)
{
    MPI_File fh = open_cached(WORLD, "ufs:literal", CREATE);
    CHECK_MPI(MPI_File_write_at(fh, me, "c", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_close(&fh));
    check_file("ufs:literal", "cccccccc", (size_t)ranks);
    CHECK(access("literal", F_OK) != 0);
}

/* ROMIO's "testfs:" stores nothing, and a device is no file. */
static void foreign_names(void)
{
    const char *names[] = {"testfs:elsewhere", "/dev/null"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        MPI_File fh = MPI_FILE_NULL;
        CHECK_MPI(MPI_File_open(WORLD, names[i], MPI_MODE_WRONLY, MPI_INFO_NULL, &fh));
        check_hint(fh, "pmem_cache", "disable");
        CHECK_MPI(MPI_File_write_at(fh, 0, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE));
        MPI_File_close(&fh);
    }
    CHECK(access("elsewhere", F_OK) != 0);
}

/* For a run in which no store can be had. */
static void fallback(void)
{
    for (int i = 0; i < 2; i++) {
        MPI_File fh = MPI_FILE_NULL;
        CHECK_MPI(MPI_File_open(WORLD, "fallback", CREATE, MPI_INFO_NULL, &fh));
        check_hint(fh, "pmem_cache", "disable");
        CHECK_MPI(MPI_File_write_at_all(fh, me, "f", 1, MPI_CHAR, MPI_STATUS_IGNORE));
        CHECK_MPI(MPI_File_close(&fh));
    }
    MPI_Barrier(WORLD);
    check_file("fallback", "ffffffff", (size_t)ranks);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        {"bad_arguments", bad_arguments},
        {"collective_errors", collective_errors},
        {"views", views},
        {"empty_views", empty_views},
        {"absolute_addresses", absolute_addresses},
        {"access_modes", access_modes},
        {"sequential", sequential},
        {"deletion", deletion},
        {"hints", hints},
        {"wrong_hint", wrong_hint},
        {"prefixes", prefixes},
        {"colons", colons},
        {"foreign_names", foreign_names},
        {"fallback", fallback},
    };
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
