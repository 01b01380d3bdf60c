/* An ordinary parallel HDF5 program: chunked, collective, extended, reopened, and with the last
 * close left to MPI_Finalize. Usage: hdf5_app FILE */
#include <hdf5.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 240, COLUMNS = 1200, POINTS = 50 };

#define H5(call) checked((hid_t)(call), #call)

static int me, ranks;

static hid_t checked(hid_t result, const char *call)
{
    if (result < 0) {
        fprintf(stderr, "%s failed\n", call);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    return result;
}

static double cell(hsize_t row, hsize_t column)
{
    return (double)row + (double)column / COLUMNS;
}

/* Writes, or reads and compares, every `ranks`-th column of ROWS rows. */
static void transfer_columns(hid_t set, hsize_t first_row, int first_column, int writes)
{
    static double values[ROWS * COLUMNS];
    static double read[ROWS * COLUMNS];
    hsize_t start[] = {first_row, (hsize_t)first_column};
    hsize_t stride[] = {1, (hsize_t)ranks};
    hsize_t count[] = {ROWS, (hsize_t)(COLUMNS / ranks)};
    for (hsize_t i = 0; i < ROWS * count[1]; i++)
        values[i] = cell(first_row + i / count[1], start[1] + i % count[1] * stride[1]);
    hid_t file = H5(H5Dget_space(set));
    hid_t memory = H5(H5Screate_simple(2, count, NULL));
    hid_t together = H5(H5Pcreate(H5P_DATASET_XFER));
    H5(H5Sselect_hyperslab(file, H5S_SELECT_SET, start, stride, count, NULL));
    H5(H5Pset_dxpl_mpio(together, H5FD_MPIO_COLLECTIVE));
    H5(writes ? H5Dwrite(set, H5T_NATIVE_DOUBLE, memory, file, together, values)
              : H5Dread(set, H5T_NATIVE_DOUBLE, memory, file, together, read));
    for (hsize_t i = 0; !writes && i < ROWS * count[1]; i++)
        checked(read[i] == values[i] ? 0 : -1, "reading back");
    H5Pclose(together);
    H5Sclose(memory);
    H5Sclose(file);
}

static hid_t create_grid(hid_t file, const char *name, int compressed)
{
    hid_t space =
        H5(H5Screate_simple(2, (hsize_t[]){ROWS, COLUMNS}, (hsize_t[]){H5S_UNLIMITED, COLUMNS}));
    hid_t layout = H5(H5Pcreate(H5P_DATASET_CREATE));
    H5(H5Pset_chunk(layout, 2, (hsize_t[]){50, 250}));
    if (compressed)
        H5(H5Pset_deflate(layout, 1));
    hid_t set =
        H5(H5Dcreate2(file, name, H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, layout, H5P_DEFAULT));
    H5Pclose(layout);
    H5Sclose(space);
    return set;
}

/* Independent writes of single points, in descending order. */
static void write_points(hid_t file)
{
    hsize_t where[POINTS];
    int values[POINTS];
    for (int i = 0; i < POINTS; i++) {
        values[i] = (POINTS - 1 - i) * ranks + me;
        where[i] = (hsize_t)values[i];
    }
    hid_t space = H5(H5Screate_simple(1, (hsize_t[]){POINTS * (hsize_t)ranks}, NULL));
    hid_t memory = H5(H5Screate_simple(1, (hsize_t[]){POINTS}, NULL));
    hid_t set = H5(
        H5Dcreate2(file, "points", H5T_NATIVE_INT, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    H5(H5Sselect_elements(space, H5S_SELECT_SET, POINTS, where));
    H5(H5Dwrite(set, H5T_NATIVE_INT, memory, space, H5P_DEFAULT, values));
    H5Dclose(set);
    H5Sclose(memory);
    H5Sclose(space);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    checked(argc == 2 && COLUMNS % ranks == 0 ? 0 : -1, "usage");
    hid_t access = H5(H5Pcreate(H5P_FILE_ACCESS));
    H5(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));

    hid_t file = H5(H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, access));
    for (int compressed = 0; compressed < 2; compressed++) {
        hid_t set = create_grid(file, compressed ? "compressed" : "grid", compressed);
        transfer_columns(set, 0, me, 1);
        H5Dclose(set);
    }
    H5(H5Fclose(file));

    file = H5(H5Fopen(argv[1], H5F_ACC_RDWR, access));
    hid_t grid = H5(H5Dopen2(file, "grid", H5P_DEFAULT));
    transfer_columns(grid, 0, (me + 1) % ranks, 0);
    H5(H5Dset_extent(grid, (hsize_t[]){2 * (hsize_t)ROWS, COLUMNS}));
    transfer_columns(grid, ROWS, me, 1);
    H5(H5Fflush(file, H5F_SCOPE_GLOBAL));
    transfer_columns(grid, ROWS, (me + 1) % ranks, 0);
    H5Dclose(grid);
    write_points(file);
    H5Pclose(access);
    return MPI_Finalize();
}
