/*
 *   hdf5_rows write FILE    appends a row, overwrites a counter and flushes, until it is killed
 *   hdf5_rows check FILE    without MPI: prints the counter, if the rows agree with it
 */
#include "../check.h"

#include <hdf5.h>
#include <string.h>

enum { WIDTH = 1000 };

static int row[WIDTH];

/* Selects one row of the set. */
static void transfer(hid_t rows, hsize_t number, int writes)
{
    hid_t in_file = H5Dget_space(rows), in_memory = H5Screate_simple(1, (hsize_t[]){WIDTH}, NULL);
    H5Sselect_hyperslab(in_file, H5S_SELECT_SET, (hsize_t[]){number, 0}, NULL,
                        (hsize_t[]){1, WIDTH}, NULL);
    CHECK((writes ? H5Dwrite(rows, H5T_NATIVE_INT, in_memory, in_file, H5P_DEFAULT, row)
                  : H5Dread(rows, H5T_NATIVE_INT, in_memory, in_file, H5P_DEFAULT, row)) >= 0);
    H5Sclose(in_memory);
    H5Sclose(in_file);
}

static void write_for_ever(const char *name)
{
    int rank, ranks;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS), layout = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL);
    H5Pset_chunk(layout, 2, (hsize_t[]){1, WIDTH});
    hid_t file = H5Fcreate(name, H5F_ACC_TRUNC, H5P_DEFAULT, access);
    hid_t shape = H5Screate_simple(2, (hsize_t[]){0, WIDTH}, (hsize_t[]){H5S_UNLIMITED, WIDTH});
    hid_t rows = H5Dcreate2(file, "rows", H5T_NATIVE_INT, shape, H5P_DEFAULT, layout, H5P_DEFAULT);
    hid_t counter = H5Dcreate2(file, "counter", H5T_NATIVE_INT, H5Screate(H5S_SCALAR), H5P_DEFAULT,
                               H5P_DEFAULT, H5P_DEFAULT);
    for (int count = 1;; count++) {
        CHECK(H5Dset_extent(rows, (hsize_t[]){count, WIDTH}) >= 0);
        for (int i = 0; i < WIDTH; i++)
            row[i] = count;
        if (count % ranks == rank)
            transfer(rows, count - 1, 1);
        if (rank == 0)
            CHECK(H5Dwrite(counter, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, &count) >= 0);
        CHECK(H5Fflush(file, H5F_SCOPE_GLOBAL) >= 0);
        if (rank == 0)
            puts("flushed");
        fflush(stdout);
    }
}

static void check(const char *name)
{
    int count = 0;
    hsize_t sides[2];
    hid_t file = H5Fopen(name, H5F_ACC_RDONLY, H5P_DEFAULT);
    hid_t rows = H5Dopen2(file, "rows", H5P_DEFAULT);
    hid_t counter = H5Dopen2(file, "counter", H5P_DEFAULT);
    CHECK(H5Dread(counter, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, &count) >= 0);
    CHECK(H5Sget_simple_extent_dims(H5Dget_space(rows), sides, NULL) == 2);
    CHECK(sides[0] == (hsize_t)count);
    for (int number = 0; number < count; number++) {
        transfer(rows, number, 0);
        for (int i = 0; i < WIDTH; i++)
            CHECK(row[i] == number + 1);
    }
    printf("%d\n", count);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    if (strcmp(argv[1], "check") == 0) {
        check(argv[2]);
        return 0;
    }
    MPI_Init(&argc, &argv);
    write_for_ever(argv[2]);
}
