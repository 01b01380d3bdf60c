"""mpipmem_state_advise. Each answer is two digits: whether to commit, and whether to stop."""

import re
import time

import pytest
from state.script import OBJECTS, run


def advice(cluster, steps, env=None, **hints):
    for name in "SLURM_JOB_ID", "SLURM_JOB_END_TIME":
        cluster.env.pop(name, None)
    result = run(cluster, 2, f"open:s {OBJECTS} {steps} drop", env=env, **hints)
    answers = [re.findall(rf"rank {rank}: advice (\d\d)", result.stdout) for rank in range(2)]
    assert answers[0] == answers[1]
    return " ".join(answers[0]), result.stderr


@pytest.mark.parametrize(
    "hints, answers",
    [
        ({"interval": "1h"}, "00 00"),
        ({"interval": "0.03"}, "10 10"),
        ({"mtbf": "20000d"}, "10 00"),  # the first commit measures the cost
        ({"mtbf": "0.001"}, "10 10"),
    ],
)
def test_a_commit_is_due_after_the_interval(cluster, hints, answers):
    assert advice(cluster, "@1sleep:40 advise run:1 @1sleep:40 advise", **hints) == (answers, "")


@pytest.mark.parametrize("left, answer", [(1, "11"), (3600, "00")])
def test_stop_comes_before_slurms_limit(cluster, left, answer):
    env = {"SLURM_JOB_END_TIME": str(int(time.time()) + left)}
    assert advice(cluster, "advise", env, interval="1h", failsafe="checkpoint")[0] == answer


@pytest.mark.parametrize(
    "squeue, answer",
    [("echo 0:01", "11"), ("echo 1-00:00:01", "00"), ("echo UNLIMITED", "00"), ("false", "00")],
)
def test_an_older_slurm_is_asked(cluster, squeue, answer):
    cluster.stand_in("squeue", squeue)
    answers, said = advice(cluster, "advise", {"SLURM_JOB_ID": "7"}, interval="1h")
    assert answers == answer and ("knows no time limit" in said) == (squeue == "false")
