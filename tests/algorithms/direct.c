/*
 * direct write|cache|read|errors: direct memory of 64 lines.
 *   write   sets every line, and persists a range that touches lines 3 and 4
 *   cache   sets every line in turn, using line 0 again after each, and persists nothing
 *   read    prints the numbers of the lines that are set
 */
#include "../check.h"

#include <mpipmem.h>
#include <string.h>

enum { LINE = 64, LINES = 64 };

static void check_errors(mpipmem_state *state, char *memory)
{
    char outside = 0, *other;
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_state_persist(state, &outside, 1));
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_state_persist(state, memory + 1, LINES * LINE));
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_state_persist(state, memory + 1, SIZE_MAX));
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_state_persist(NULL, memory, 1));
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_state_alloc_direct(state, "lines", 8, &other));
    CHECK_FAILS(MPI_ERR_ARG, mpipmem_state_alloc_direct(state, "other", 8, NULL));
    CHECK_MPI(mpipmem_state_persist(state, memory, LINES * LINE));
    CHECK_MPI(mpipmem_state_persist(state, NULL, 0));
    CHECK_MPI(mpipmem_state_commit_begin(state));
    CHECK_FAILS(MPI_ERR_PENDING, mpipmem_state_persist(state, memory, 1));
    CHECK_MPI(mpipmem_state_commit_end(state));
}

int main(int argc, char **argv)
{
    mpipmem_state *state;
    char *memory;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_MPI(mpipmem_state_open(MPI_COMM_WORLD, "direct", MPI_INFO_NULL, &state));
    CHECK_MPI(mpipmem_state_alloc_direct(state, "lines", LINES * LINE, &memory));
    CHECK_MPI(mpipmem_state_commit(state));
    if (strcmp(argv[1], "write") == 0) {
        memset(memory, 1, LINES * LINE);
        CHECK_MPI(mpipmem_state_persist(state, memory + 4 * LINE - 4, 8));
        CHECK_MPI(mpipmem_state_commit(state));
    } else if (strcmp(argv[1], "cache") == 0) {
        for (int line = 0; line < LINES; line++) {
            memory[line * LINE] = 1;
            mpipmem_test_access(memory + line * LINE, 1);
            mpipmem_test_access(memory, 1);
        }
    } else if (strcmp(argv[1], "read") == 0) {
        for (int line = 0; line < LINES; line++)
            if (memory[line * LINE])
                printf("%d\n", line);
    } else {
        check_errors(state, memory);
    }
    CHECK_MPI(mpipmem_state_close(&state));
    return MPI_Finalize();
}
