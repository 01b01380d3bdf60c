"""Each script has its own namespace, and may adopt a state of the one that all scripts shared."""

import shutil

import pytest

# Code from -c has no script, and so the interpreter's namespace, as every script once had.
COUNT = """\
import mpipmem
with mpipmem.State("s") as state:
    print(state.version)
    state.array("u", 1)
    state.commit()
"""


def count(python, *command, **options):
    result = python.run(None, *command, **options)
    return int(result.stdout), "adopts" in result.stderr


def test_a_script_keeps_its_namespace_however_it_is_started(cluster, python):
    for name in ("a.py", "b.py"):
        python.write(COUNT, name, preamble="")
    assert count(python, "a.py") == (0, False)
    assert count(python, "-uX", "utf8", "-m", "mpi4py", cluster.dir / "a.py") == (1, False)
    for script, version in (("b.py", "0\n"), ("a.py", "2\n")):
        assert cluster.tool("run", "--", python.program, script).stdout == version


@pytest.mark.parametrize("left", ["untagged", "on the file system"])
def test_the_first_script_adopts_an_old_state(cluster, python, left):
    def age():
        if left == "on the file system":
            shutil.rmtree(cluster.shm / "store")

    for name in ("a.py", "b.py"):
        python.write(COUNT, name, preamble="")
    cluster.hint(failsafe="node" if left == "untagged" else "checkpoint")
    assert count(python, "-c", COUNT) == (0, False)
    if left == "untagged":  # as the first release left it
        (tag,) = cluster.shm.rglob("tag")
        tag.unlink()
    for script, expected in (("a.py", (1, True)), ("b.py", (0, False)), ("a.py", (2, False))):
        age()
        assert count(python, script) == expected
