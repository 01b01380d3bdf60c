"""What programs of earlier releases rely on, beyond the names that the library exports."""

import pytest

from harness import configured, is_open_mpi

FIRST_HANDLES = r"""
#include <mpi.h>
#include <stdio.h>
int main(void)
{
    MPI_Comm comm;
    MPI_Init(NULL, NULL);
    for (int i = 0; i < 8; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        printf("%x\n", (unsigned)comm);
    }
    return MPI_Finalize();
}
"""


@pytest.mark.skipif(is_open_mpi(), reason="its handles are addresses, which no state holds")
def test_a_programs_communicators_keep_their_numbers(cluster):
    """A pragma loop's state knows its problem by them too. The first release took four."""
    (cluster.dir / "handles.c").write_text(FIRST_HANDLES)
    cluster.run(None, *configured("MPICC").split(), "handles.c", "-o", "handles")
    plain = cluster.run(None, cluster.dir / "handles").stdout.split()
    assert cluster.tool("run", "--", cluster.dir / "handles").stdout.split()[:4] == plain[4:]
