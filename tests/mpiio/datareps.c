/* Data representations, and handles that go through the MPI underneath beside cached ones. */
#include "cases.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>

static MPI_File open_external(const char *path, MPI_Datatype etype, MPI_Datatype filetype)
{
    MPI_File fh = open_cached(MPI_COMM_SELF, path, CREATE);
    CHECK_MPI(MPI_File_set_size(fh, 0));
    CHECK_MPI(MPI_File_set_view(fh, 0, etype, filetype, "external32", MPI_INFO_NULL));
    check_hint(fh, "pmem_cache", "enable");
    return fh;
}

/* One value must take exactly these bytes, and come back from them. */
static void check_encoding(MPI_Datatype type, const void *value, const char *bytes, size_t size)
{
    MPI_File fh = open_external("value", type, type);
    MPI_Aint extent = 0;
    MPI_Status status;
    long double back[2];
    memset(back, 0x55, sizeof back);
    CHECK_MPI(MPI_File_get_type_extent(fh, type, &extent));
    CHECK_EQ(extent, size);
    CHECK_MPI(MPI_File_write(fh, value, 1, type, &status));
    CHECK_EQ(count_of(&status, type), 1);
    CHECK_MPI(MPI_File_read_at(fh, 0, back, 1, type, &status));
    CHECK_EQ(count_of(&status, type), 1);
    CHECK_MPI(MPI_File_close(&fh));
    check_file("value", bytes, size);
    if (type == MPI_LONG_DOUBLE) { /* which has padding of its own */
        CHECK(back[0] == *(const long double *)value);
        return;
    }
    char packed[2][32] = {{0}};
    MPI_Pack(value, 1, type, packed[0], 32, &(int){0}, MPI_COMM_SELF);
    MPI_Pack(back, 1, type, packed[1], 32, &(int){0}, MPI_COMM_SELF);
    CHECK(memcmp(packed[0], packed[1], 32) == 0);
}

#define ENCODES(type, c_type, value, bytes)                                                        \
    check_encoding(type, &(c_type){value}, bytes, sizeof(bytes) - 1)

static void external_values(void)
{
    if (me > 0)
        return;
    ENCODES(MPI_CHAR, char, 'x', "x");
    ENCODES(MPI_WCHAR, wchar_t, 0x20ac, "\x20\xac");
    ENCODES(MPI_SHORT, short, -2, "\xff\xfe");
    ENCODES(MPI_INT, int, 0x01020304, "\1\2\3\4");
    ENCODES(MPI_LONG, long, -2, "\xff\xff\xff\xfe");
    ENCODES(MPI_UNSIGNED_LONG, unsigned long, 0xfffffffe, "\xff\xff\xff\xfe");
    ENCODES(MPI_LONG_LONG, long long, 258, "\0\0\0\0\0\0\1\2");
    ENCODES(MPI_FLOAT, float, -1.5F, "\xbf\xc0\0\0");
    ENCODES(MPI_DOUBLE, double, 1.5, "\x3f\xf8\0\0\0\0\0\0");
    ENCODES(MPI_LONG_DOUBLE, long double, 1.5L, "\x3f\xff\x80\0\0\0\0\0\0\0\0\0\0\0\0\0");
    ENCODES(MPI_C_FLOAT_COMPLEX, float complex, 1.0F + 2.0F * I, "\x3f\x80\0\0\x40\0\0\0");
    struct {
        short value;
        int index;
    } pair = {1, 2};
    check_encoding(MPI_SHORT_INT, &pair, "\0\1\0\0\0\2", 6);
    MPI_Datatype kind = MPI_DATATYPE_NULL;
    MPI_Type_create_f90_complex(6, MPI_UNDEFINED, &kind);
    ENCODES(kind, float complex, 1.0F + 2.0F * I, "\x3f\x80\0\0\x40\0\0\0");
}

/* Strides in elements shrink with the element; those in bytes don't. */
static void external_views(void)
{
    if (me > 0)
        return;
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Offset offset = 0;
    MPI_Status status;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &type);
    MPI_File fh = open_external("scaled", MPI_LONG, committed(type));
    MPI_Type_free(&type);
    CHECK_MPI(MPI_File_write(fh, (long[]){1, 2, 3}, 3, MPI_LONG, &status));
    CHECK_MPI(MPI_File_get_position(fh, &offset));
    CHECK_EQ(offset, 3);
    MPI_Type_create_hvector(2, 1, 8, MPI_LONG, &type);
    CHECK_MPI(MPI_File_set_view(fh, 0, MPI_LONG, committed(type), "external32", MPI_INFO_NULL));
    MPI_Type_free(&type);
    long back[4] = {0, 0, 0, 9};
    CHECK_MPI(MPI_File_read(fh, back, 4, MPI_LONG, &status));
    CHECK_EQ(count_of(&status, MPI_LONG), 3);
    CHECK(memcmp(back, (long[]){1, 2, 3, 9}, sizeof back) == 0);
    CHECK_MPI(MPI_File_close(&fh));
    check_file("scaled", "\0\0\0\1\0\0\0\0\0\0\0\2\0\0\0\3", 16);
}

/* Records of 13 bytes, enough of them to straddle every internal buffer. */
static void external_records(void)
{
    enum { RECORDS = 700000 };
    struct record {
        char tag;
        double weight;
        long id;
    };
    if (me > 0)
        return;
    MPI_Datatype type = MPI_DATATYPE_NULL;
    MPI_Type_create_struct(
        3, (int[]){1, 1, 1},
        (MPI_Aint[]){0, offsetof(struct record, weight), offsetof(struct record, id)},
        (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_LONG}, &type);
    MPI_Type_commit(&type);
    struct record *records = calloc(RECORDS + 1, sizeof *records);
    CHECK(records);
    for (int i = 0; i < RECORDS; i++)
        records[i] = (struct record){(char)i, i / 4.0, -i};
    MPI_File fh = open_external("records", MPI_BYTE, MPI_BYTE);
    MPI_Status status;
    MPI_Offset size = 0;
    CHECK_MPI(MPI_File_write(fh, records, RECORDS, type, &status));
    CHECK_MPI(MPI_File_get_size(fh, &size));
    CHECK_EQ(size, 13L * RECORDS);
    memset(records, 0, RECORDS * sizeof *records);
    CHECK_MPI(MPI_File_read_at(fh, 0, records, RECORDS + 1, type, &status));
    CHECK_EQ(count_of(&status, type), RECORDS);
    for (int i = 0; i < RECORDS; i++)
        CHECK(records[i].tag == (char)i && records[i].weight == i / 4.0 && records[i].id == -i);
    CHECK_MPI(MPI_File_close(&fh));
    MPI_Type_free(&type);
    free(records);
}

/* Each rank writes through one handle and reads its neighbour's int through the other. */
static void check_coherent(MPI_File writer, MPI_File reader, int round)
{
    int value = round * 100 + me;
    int next = (me + 1) % ranks;
    CHECK_MPI(MPI_File_write_at(writer, me, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
    MPI_Barrier(WORLD);
    CHECK_MPI(MPI_File_read_at(reader, next, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQ(value, round * 100 + next);
    MPI_Barrier(WORLD);
}

static MPI_File open_ints(const char *path, MPI_Info info)
{
    MPI_File fh = MPI_FILE_NULL;
    CHECK_MPI(MPI_File_open(WORLD, path, CREATE, info, &fh));
    CHECK_MPI(MPI_File_set_view(fh, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    return fh;
}

static void disabled_beside_cached(void)
{
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "pmem_cache", "disable");
    MPI_File cached = open_ints("beside", MPI_INFO_NULL);
    check_coherent(cached, cached, 0);
    MPI_File plain = open_ints("beside", info);
    check_hint(plain, "pmem_cache", "disable");
    for (int round = 1; round < 5; round++)
        check_coherent(round % 2 ? cached : plain, round % 2 ? plain : cached, round);
    CHECK_MPI(MPI_File_close(&cached));
    CHECK_MPI(MPI_File_close(&plain));
    MPI_Info_free(&info);
}

static void unknown_datarep(void)
{
    MPI_File fh = open_ints("unknown", MPI_INFO_NULL);
    CHECK_FAILS(MPI_ERR_UNSUPPORTED_DATAREP,
                MPI_File_set_view(fh, 0, MPI_INT, MPI_INT, "nobody's", MPI_INFO_NULL));
    check_hint(fh, "pmem_cache", "enable");
    check_coherent(fh, fh, 1);
    CHECK_MPI(MPI_File_close(&fh));
}

/* Needs user_datarep.c between the library and MPI. */
static void user_datarep(void)
{
    MPI_File cached = open_ints("user", MPI_INFO_NULL);
    MPI_File fh = open_ints("user", MPI_INFO_NULL);
    check_coherent(fh, cached, 0);
    CHECK_MPI(MPI_File_set_view(fh, 0, MPI_INT, MPI_INT, "user", MPI_INFO_NULL));
    check_hint(fh, "pmem_cache", "disable");
    for (int round = 1; round < 5; round++)
        check_coherent(round % 2 ? cached : fh, round % 2 ? fh : cached, round);
    MPI_Offset end = 0;
    CHECK_MPI(MPI_File_seek_shared(fh, 0, MPI_SEEK_END));
    CHECK_MPI(MPI_File_write_ordered(fh, &me, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_MPI(MPI_File_get_size(cached, &end));
    CHECK_EQ(end, 8L * ranks);
    CHECK_MPI(MPI_File_set_view(fh, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    check_coherent(cached, fh, 5);
    CHECK_MPI(MPI_File_close(&fh));
    CHECK_MPI(MPI_File_close(&cached));
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        {"external_values", external_values},   {"external_views", external_views},
        {"external_records", external_records}, {"disabled_beside_cached", disabled_beside_cached},
        {"unknown_datarep", unknown_datarep},   {"user_datarep", user_datarep},
    };
    return run_cases(argc, argv, cases, COUNT_OF(cases));
}
