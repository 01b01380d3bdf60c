"""The first rounds of `make soak`."""

import re
import shutil
import sys

from soak.__main__ import judge
from soak.rounds import KINDS

from harness import SOURCE, TIMEOUT, Cluster


def test_a_round_of_each_kind(cluster):
    command = (sys.executable, "-m", "soak", "--workers", 1, "--rounds", len(KINDS))
    env = {"PYTHONPATH": str(SOURCE / "tests"), "LD_PRELOAD": ""}
    table = cluster.run(None, *command, env=env, timeout=3 * TIMEOUT).stdout
    assert len(re.findall(r" (1 +0|0 +1) +0 +[\d.]+$", table, re.MULTILINE)) == len(KINDS), table


def test_a_loss_is_noticed_and_named_by_its_seed(monkeypatch, capsys):
    monkeypatch.setattr(Cluster, "lose", lambda cluster, *_: shutil.rmtree(cluster.shm))
    seed = [kind for kind, _ in KINDS].index("state, stores lost")
    assert judge(seed) == "failed"
    said = capsys.readouterr().out
    assert f"seed {seed} (state, stores lost) failed" in said and "came back at 0" in said
