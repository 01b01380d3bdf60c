#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int me, ranks;

int run_cases(int argc, char **argv, const struct test_case *cases, size_t count)
{
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){0});
    MPI_Comm_rank(WORLD, &me);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(argc > 1);
    for (int arg = 1; arg < argc; arg++) {
        size_t i = 0;
        while (i < count && strcmp(cases[i].name, argv[arg]) != 0)
            i++;
        CHECK(i < count);
        cases[i].run();
        MPI_Barrier(WORLD);
    }
    return MPI_Finalize();
}

int count_of(const MPI_Status *status, MPI_Datatype type)
{
    int count = 0;
    MPI_Get_count(status, type, &count);
    return count;
}

MPI_Datatype committed(MPI_Datatype type)
{
    MPI_Type_commit(&type);
    return type;
}

void check_hint(MPI_File fh, const char *key, const char *expected)
{
    MPI_Info info = MPI_INFO_NULL;
    char value[MPI_MAX_INFO_VAL + 1] = "";
    int found = 0;
    CHECK_MPI(MPI_File_get_info(fh, &info));
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
    MPI_Info_free(&info);
    if (strcmp(value, expected) != 0)
        fprintf(stderr, "%s is '%s', not '%s'\n", key, value, expected);
    CHECK(strcmp(value, expected) == 0);
}

MPI_File open_cached(MPI_Comm comm, const char *path, int amode)
{
    MPI_File fh = MPI_FILE_NULL;
    CHECK_MPI(MPI_File_open(comm, path, amode, MPI_INFO_NULL, &fh));
    check_hint(fh, "pmem_cache", "enable");
    return fh;
}

void check_file(const char *path, const void *bytes, size_t size)
{
    char *real = malloc(size + 1);
    FILE *file = fopen(path, "rb");
    CHECK(real && file);
    CHECK_EQ(fread(real, 1, size + 1, file), size);
    CHECK(memcmp(real, bytes, size) == 0);
    CHECK(fclose(file) == 0);
    free(real);
}
