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
