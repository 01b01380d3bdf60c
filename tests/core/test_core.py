import signal

import pytest


def test_managers_answer_calls(cluster):
    cluster.run(3, "tests/core/calls")


def lines_after(cluster, setting, action="write"):
    store = cluster.shm / "store"
    run = cluster.run(None, "tests/core/power", action, store, check=False, test_power_loss=setting)
    lines = cluster.run(None, "tests/core/power", "read", store).stdout.split()
    assert cluster.stored() == []
    return run.returncode, [int(count) for count in lines]


def test_a_power_cut_keeps_only_what_was_fenced(cluster):
    assert lines_after(cluster, "") == (0, [64, 64, 64])
    assert lines_after(cluster, "1") == (0, [64, 0, 0])
    assert lines_after(cluster, "1:2") == (-signal.SIGKILL, [0, 0, 0])
    _, (fenced, flushed, neither) = chosen = lines_after(cluster, "2")
    assert fenced == 64 and 0 < flushed < 64 and 0 < neither < 64
    assert lines_after(cluster, "2") == chosen != lines_after(cluster, "4")


def test_views_of_a_file_share_its_fate(cluster):
    assert lines_after(cluster, "", "views") == (0, [64, 64, 64])
    assert lines_after(cluster, "1", "views") == (0, [0, 64, 64])
    assert lines_after(cluster, "1:2", "views") == (-signal.SIGKILL, [0, 0, 0])


@pytest.mark.parametrize("hints", [{}, {"flush": "cpu"}, {"failsafe": "checkpoint"}], ids=str)
def test_calls_leave_the_vector_registers_clean(cluster, hints):
    result = cluster.run(None, "tests/core/vectors", check=False, **hints)
    if result.returncode == 77:
        pytest.skip("this CPU does not tell which registers are in use")
    assert result.returncode == 0, result


def files_after(cluster, seed, steps):
    """The first letter of each page of each file, after steps that begin with `old` as "abc"."""
    for path in cluster.dir.iterdir():
        path.unlink()
    (cluster.dir / "old").write_bytes(b"a" * 4096 + b"b" * 4096 + b"c" * 4096)
    cluster.run(None, "tests/core/files", *steps.split(), test_power_loss=seed)
    return {path.name: path.read_text()[::4096] for path in cluster.dir.iterdir()}


def test_a_power_cut_keeps_only_what_was_flushed_to_real_files(cluster):
    for steps, files in {
        "write,old,0,x flush,old write,old,1,y write,old,4,z": {"old": "xbc"},
        "resize,old,1 write,old,2,x": {"old": "abc"},
        "resize,old,1 flush,old write,old,2,x": {"old": "a"},
        "write,new,0,x flush,new remove,old": {"old": "abc"},
        "write,new,0,x flush-names": {"old": "abc", "new": ""},
        "write,new,0,x flush,new flush-names rename,new,old": {"old": "abc", "new": "x"},
        "write,new,0,x rename,new,old flush-names": {"old": ""},
        "write,old,0,x remove,old": {"old": "abc"},
    }.items():
        assert files_after(cluster, 1, steps) == files, steps
    mixed = {files_after(cluster, 2 * n, "write,old,0,x write,old,1,y")["old"] for n in range(16)}
    assert mixed == {"abc", "xbc", "ayc", "xyc"}
