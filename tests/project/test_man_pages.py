"""The section 3 pages, which are made from the public headers."""

import re

from harness import SOURCE, configured


def test_every_public_call_has_a_page(cluster, prefix):
    headers = "".join(path.read_text() for path in (prefix / "include").rglob("*.h"))
    calls = re.findall(r"(?m)^int (mpipmem_\w+)\(", headers)
    man3 = prefix / "share/man/man3"
    assert [call for call in calls if not (man3 / f"{call}.3").exists()] == []
    assert "(in)\nas for MPI_Win_fence" in (man3 / "mpipmem_win_fence_persist.3").read_text()
    assert (man3 / "MPI_Win_Get_pmem.3").read_text() == ".so man3/mpipmem_win_put.3\n"

    state = (SOURCE / "include/mpipmem/state.h").read_text()
    (cluster.dir / "state.h").write_text(state.replace("int *stop)", "int *halt)"))
    generate = (configured("PYTHON"), SOURCE / "scripts/man3.py", "1", ".", "state.h")
    result = cluster.run(None, *generate, check=False)
    assert result.returncode == 1
    assert "mpipmem_state_advise: the parameter halt is not described" in result.stderr
