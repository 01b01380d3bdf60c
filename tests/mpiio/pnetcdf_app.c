/* An ordinary PnetCDF program: collective, independent and nonblocking access, records, and a
 * header that grows so that the data must move. Usage: pnetcdf_app FILE */
#if __has_include(<pnetcdf.h>) /* few systems have it for MPICH, so linters may not */
#include <mpi.h>
#include <pnetcdf.h>
#include <stdio.h>

enum { ROWS = 300, WIDTH = 500, RECORDS = 3 };

#define NC(call) check(call, #call)

static int me, ranks;
static float values[ROWS * WIDTH];

static void check(int error, const char *call)
{
    if (error) {
        fprintf(stderr, "%s: %s\n", call, ncmpi_strerror(error));
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static float value(int record, int rank, int i)
{
    return (float)(record * 7 + rank * 1000 + i % 997);
}

/* Every rank owns a band of columns. Each record is written in another mode. */
static void write_record(int file, int field, int record)
{
    const MPI_Offset start[] = {record, 0, (MPI_Offset)me * WIDTH};
    const MPI_Offset count[] = {1, ROWS, WIDTH};
    for (int i = 0; i < ROWS * WIDTH; i++)
        values[i] = value(record, me, i);
    if (record == 0) {
        NC(ncmpi_put_vara_float_all(file, field, start, count, values));
    } else if (record == 1) {
        NC(ncmpi_begin_indep_data(file));
        NC(ncmpi_put_vara_float(file, field, start, count, values));
        NC(ncmpi_end_indep_data(file));
    } else {
        int request = NC_REQ_NULL;
        int status = NC_NOERR;
        NC(ncmpi_iput_vara_float(file, field, start, count, values, &request));
        NC(ncmpi_wait_all(file, 1, &request, &status));
        NC(status);
    }
}

static void read_neighbour(int file, int field, int record, int independent)
{
    int next = (me + 1) % ranks;
    const MPI_Offset start[] = {record, 0, (MPI_Offset)next * WIDTH};
    const MPI_Offset count[] = {1, ROWS, WIDTH};
    MPI_Barrier(MPI_COMM_WORLD);
    if (independent) {
        NC(ncmpi_begin_indep_data(file));
        NC(ncmpi_get_vara_float(file, field, start, count, values));
        NC(ncmpi_end_indep_data(file));
    } else {
        NC(ncmpi_get_vara_float_all(file, field, start, count, values));
    }
    for (int i = 0; i < ROWS * WIDTH; i++)
        check(values[i] == value(record, next, i) ? NC_NOERR : NC_EINVAL, "reading back");
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &me);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    check(argc == 2 ? NC_NOERR : NC_EINVAL, "usage");
    int file = 0;
    int field = 0;
    int dims[3];
    NC(ncmpi_create(MPI_COMM_WORLD, argv[1], NC_CLOBBER | NC_64BIT_DATA, MPI_INFO_NULL, &file));
    NC(ncmpi_def_dim(file, "time", NC_UNLIMITED, &dims[0]));
    NC(ncmpi_def_dim(file, "y", ROWS, &dims[1]));
    NC(ncmpi_def_dim(file, "x", (MPI_Offset)ranks * WIDTH, &dims[2]));
    NC(ncmpi_def_var(file, "field", NC_FLOAT, 3, dims, &field));
    NC(ncmpi_enddef(file));
    for (int record = 0; record < RECORDS; record++) {
        write_record(file, field, record);
        read_neighbour(file, field, record, record != 1);
    }
    NC(ncmpi_close(file));

    int mask = 0;
    NC(ncmpi_open(MPI_COMM_WORLD, argv[1], NC_WRITE, MPI_INFO_NULL, &file));
    NC(ncmpi_redef(file));
    NC(ncmpi_put_att_float(file, NC_GLOBAL, "long", NC_FLOAT, 2000, (float[2000]){1}));
    NC(ncmpi_def_var(file, "mask", NC_INT, 2, dims + 1, &mask));
    NC(ncmpi_def_var_fill(file, mask, 0, NULL));
    NC(ncmpi_enddef(file));
    for (int record = 0; record < RECORDS; record++)
        read_neighbour(file, field, record, record == 1);
    NC(ncmpi_close(file));
    return MPI_Finalize();
}
#endif
