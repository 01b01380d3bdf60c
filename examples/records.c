/* A plain MPI-IO program, with no word of mpipmem, that appends numbered records to one file.
 *
 *     mpicc records.c $(pkg-config --cflags --libs mpipmem) -o records
 *     mpiexec -n 2 ./records write data 1000    # each rank writes 1000 records
 *     mpiexec -n 2 ./records check data 1000    # on the same number of ranks
 *
 * The check prints "2000 of 2000 records are there". A long write says how far all ranks have come:
 * scripts/demo kills one, and recovers the file. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { REPORT_EVERY = 20000 };

struct record {
    char text[64];
};

static struct record make_record(long number, int rank)
{
    struct record record;
    char words[sizeof record.text];
    int length = snprintf(words, sizeof words, "record %ld of rank %d", number, rank);
    memset(record.text, ' ', sizeof record.text);
    memcpy(record.text, words, length);
    record.text[sizeof record.text - 1] = '\n';
    return record;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 4 || (strcmp(argv[1], "write") != 0 && strcmp(argv[1], "check") != 0)) {
        fprintf(stderr, "usage: records write|check FILE COUNT\n");
        MPI_Finalize();
        return 2;
    }
    int writing = strcmp(argv[1], "write") == 0;
    long count = strtol(argv[3], NULL, 10), wrong = 0;

    MPI_File file;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, argv[2],
                  writing ? MPI_MODE_WRONLY | MPI_MODE_CREATE : MPI_MODE_RDONLY, MPI_INFO_NULL,
                  &file);
    for (long number = 0; number < count; number++) {
        struct record record = make_record(number, rank), found = {{0}};
        MPI_Offset offset = (MPI_Offset)(number * ranks + rank) * (MPI_Offset)sizeof record;
        if (!writing) {
            MPI_File_read_at(file, offset, &found, sizeof found, MPI_BYTE, MPI_STATUS_IGNORE);
            wrong += memcmp(&found, &record, sizeof record) != 0;
            continue;
        }
        MPI_File_write_at(file, offset, &record, sizeof record, MPI_BYTE, MPI_STATUS_IGNORE);
        if ((number + 1) % REPORT_EVERY == 0 && MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS &&
            rank == 0) {
            printf("written %ld\n", number + 1);
            fflush(stdout);
        }
    }
    MPI_File_close(&file);

    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (!writing && rank == 0)
        printf("%ld of %ld records are there\n", count * ranks - wrong, count * ranks);
    MPI_Finalize();
    return wrong != 0;
}
