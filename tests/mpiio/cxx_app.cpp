// A C++ program that includes the public headers, and writes the file "cxx".
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpipmem.h>
#include <mpipmem_compat.h>

#include <cstdint>
#include <string>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    // Links only if the header gives its functions C linkage.
    int (*volatile function)(MPI_Win, int64_t *) = mpipmem_win_version;
    const std::string text = function ? "from C++" : "";
    MPI_File file = MPI_FILE_NULL;
    int error = MPI_File_open(MPI_COMM_SELF, "cxx", MPI_MODE_CREATE | MPI_MODE_WRONLY,
                              MPI_INFO_NULL, &file) ||
                MPI_File_write(file, text.data(), static_cast<int>(text.size()), MPI_CHAR,
                               MPI_STATUS_IGNORE) ||
                MPI_File_close(&file);
    MPI_Finalize();
    return error;
}
