"""Which runs of an application resume, and what becomes of the states of the others."""

import functools
import platform
import re
import shutil
import signal

import pytest
from ipv.programs import build, resumed_at

from harness import SOURCE, Cluster, configured

MODEL = SOURCE / "tests/ipv/model"
FILES = ["main.c", "physics.c", "timers.c"]


@functools.cache
def make(workshop):
    """Builds the model as a makefile would, file by file and with a library; and a plain copy."""
    shutil.copytree(MODEL, workshop.dir, dirs_exist_ok=True)
    workshop.run(None, configured("MPICC"), "-O1", *FILES, "-o", "plain", "-lm")
    workshop.run(None, "mpipmem-ipv", "-O1", "-c", *FILES)
    workshop.run(None, "ar", "rcs", "libmodel.a", "physics.o", "timers.o")
    return workshop.run(None, "mpipmem-ipv", "main.o", "-L.", "-lmodel", "-lm", "-o", "app").stderr


class Model:
    def __init__(self, workshop, cluster):
        self.report = make(workshop)
        self.built, self.cluster = workshop.dir, cluster
        self.program = workshop.dir / "app"

    def rebuild(self, *flags, edit=("", ""), others=("physics.o", "timers.o")):
        (self.cluster.dir / "main.c").write_text((MODEL / "main.c").read_text().replace(*edit))
        self.program = self.cluster.dir / "app"
        objects = [self.built / name for name in others]
        command = ["-O1", "-I", MODEL, *flags, "main.c", *objects, "-lm", "-o", "app"]
        return self.cluster.run(None, "mpipmem-ipv", *command).stderr

    def start(self, ranks=None, **settings):
        env = {key: str(value) for key, value in settings.items()}
        return self.cluster.start(ranks, self.program, env=env, verbose=1)

    def kill(self, at, ranks=None, **settings):
        result = self.start(ranks, KILL=at, **settings).wait()
        assert result.returncode != 0
        return result

    def finish(self, resumes_at, ranks=None, **settings):
        """Checks a whole run against the plain build. Returns its warnings."""
        result = self.start(ranks, **settings).wait()
        assert result.stdout == plain(self.built, ranks, **settings), result
        assert resumed_at(result) == [resumes_at], result
        return [line for line in result.stderr.splitlines() if re.search("afresh|warning", line)]

    def states(self):
        return sorted(set(re.findall(r"main\.c-main-\S+", self.cluster.tool("ls").stdout)))


@functools.cache
def plain(built, ranks, **settings):
    with Cluster() as cluster:
        env = {key: str(value) for key, value in settings.items()}
        return cluster.run(ranks, built / "plain", env=env).stdout


@pytest.fixture
def model(workshop, cluster):
    return Model(workshop, cluster)


def test_other_files_are_saved_and_their_timers_overlooked(model):
    assert "memory: saved, though not named" in model.report
    model.kill(6)
    assert model.finish(6) == []
    assert model.cluster.stored() == []
    history = (model.cluster.dir / "history.txt").read_text()
    assert re.findall(r"^\d+", history, re.MULTILINE) == [str(step) for step in range(10)]


def test_another_problem_leaves_the_state_and_says_why(model):
    model.kill(6)
    for settings, reason in [
        ({"VISCOSITY": 0.2}, "other values of viscosity"),
        ({"DT": 0.25}, "other values of run->dt"),
        ({"SHAPE": 1}, "other values of shape"),
        ({"SIZE": 1001}, "other values of n, "),
        ({"STEPS": 8}, "its run->steps was 10, and is now only 8"),
        ({"ranks": 2}, "it ran on 1 ranks, not 2"),
    ]:
        (line,) = model.finish(0, **settings)
        assert f"leaving {model.states()[0]} at commit 6" in line and reason in line
    assert model.finish(6, STEPS=14) == []


def test_an_input_of_one_rank_counts_for_all(model):
    model.kill(4, 2)
    (line,) = model.finish(0, 2, FORCING=2)
    assert "other values of forcing" in line
    model.finish(4, 2)


def test_a_sweep_shares_a_directory(model):
    running = model.start(PAUSE=3)
    running.wait_for("paused")
    model.kill(5, VISCOSITY=0.2)
    model.kill(7, VISCOSITY=0.3)
    assert "another job is using it" in model.finish(0, STEPS=11)[0]
    running.kill()
    assert len(model.states()) == 3
    model.finish(5, VISCOSITY=0.2)
    model.finish(3)
    model.cluster.tool("rm", *model.states())
    assert model.cluster.stored() == []


def test_edits(model):
    model.kill(6)
    model.rebuild(edit=("    FILE *history", '    fputs("hello\\n", stderr);\n\n    FILE *history'))
    model.kill(7)
    assert len(model.states()) == 1
    model.rebuild(edit=("advance(run, n);", "advance(run, n > 0 ? n : 0);"))
    assert "code has changed" in model.finish(0)[0]
    assert "viscosity" in model.finish(0, VISCOSITY=0.2, MPIPMEM_RESUME="force")[0]
    model.kill(8, MPIPMEM_RESUME="force")

    # A state's name overrides even its inputs, but not its layout.
    (name,) = model.states()
    refused = model.start(SIZE=999, MPIPMEM_RESUME=name).wait()
    assert refused.returncode != 0 and "other sizes" in refused.stderr
    assert "no such state" in model.start(MPIPMEM_RESUME=name + "0").wait().stderr
    assert "it takes auto, never" in model.start(MPIPMEM_RESUME="yes").wait().stderr
    assert resumed_at(model.start(VISCOSITY=0.2, MPIPMEM_RESUME=name).wait()) == [8]


def test_code_out_of_sight_is_not_guessed_at(model):
    model.cluster.run(None, configured("MPICC"), "-c", MODEL / "physics.c")
    others = (model.cluster.dir / "physics.o", "timers.o")
    report = model.rebuild(others=others)
    assert re.search(r"warning: .* calls advance at main.c:\d+, .* add trust\(advance\)", report)
    assert "a later run will not resume" in model.kill(6).stderr
    assert "leaving" in model.finish(0, VISCOSITY=0.2)[1]
    assert "MPIPMEM_RESUME=force" in model.finish(0)[1]
    assert "warning" not in model.rebuild("-DCLAUSES=trust(advance)", others=others)
    assert resumed_at(model.start().wait()) == [6]


def test_every_and_keep(model):
    model.rebuild("-DCLAUSES=every(n / 250) keep")
    model.kill(7)
    assert "resumed at 1, 1 commits" in model.kill(10).stderr
    model.finish(2)
    assert model.cluster.stored() == []


def test_every_auto(model):
    """The first commit measures their cost, and the next is due only seconds later."""
    model.rebuild("-DCLAUSES=every(auto)")
    model.kill(7, 2, MPIPMEM_MTBF=10**9)
    model.finish(1, 2)


def test_all_stores_can_be_lost_at_level_3(model):
    model.cluster.spread().hint(failsafe="all")
    running = model.start(2, PAUSE=1)
    running.wait_for("paused")
    running.signal(signal.SIGTERM)
    running.wait()
    model.cluster.lose(0, 1)
    model.finish(1, 2)
    assert model.cluster.stored() == [] and not list(model.cluster.dir.glob("*.versions/*"))


def test_a_lost_store_can_be_given_up(model):
    model.cluster.spread()
    (model.cluster.dir / "hints").write_text("pmem_version = none\n")
    for advice in {"MPIPMEM_RESUME": "never"}, {"MPIPMEM_HINTS": "hints"}:
        model.kill(4, 2)
        model.cluster.lose(1)
        failed = model.start(2).wait()
        assert failed.returncode != 0 and "MPIPMEM_RESUME=never" in failed.stderr
        model.finish(0, 2, **advice)
    assert model.cluster.stored() == []


def test_cxx(cluster):
    program = build(cluster, SOURCE / "tests/ipv/vectors.cpp", "-O1")
    assert "warning" not in program.report and "raw: in place" in program.report
    expected = cluster.run(None, program.plain, -1, "kill").stdout
    history = cluster.dir / "history.txt"
    lines = history.read_text()
    for step, how, commits in (5, "kill", [5, 0]), (7, "throw", [7, 0]), (109, "kill", [0, 9]):
        history.unlink()
        assert cluster.run(None, program.transformed, step, how, check=False).returncode != 0
        result = cluster.run(None, program.transformed, -1, how, verbose=1)
        assert result.stdout == expected and resumed_at(result) == commits
        assert history.read_text() == lines * (1 if step < 100 else 2)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the state holds a hash of Clang's text")
def test_a_state_of_format_1_is_resumed(cluster):
    archive = SOURCE / "tests/fixtures/ipv-format1.tar.gz"
    cluster.run(None, "tar", "-xzf", archive, "--no-same-owner", "-C", cluster.shm)
    shutil.move(cluster.shm / "loop.c", cluster.dir)
    cluster.hint(namespace="fixture")
    cluster.run(None, "mpipmem-ipv", "-O2", "loop.c", "-o", "loop")
    program = cluster.dir / "loop"
    other = cluster.run(None, program, -1, 3, verbose=1)
    assert resumed_at(other) == [0] and "which is in format 1" in other.stderr

    assert cluster.run(None, program, 9, 2, check=False).stdout == "7\n8\n"
    resumed = cluster.run(None, program, -1, 2).stdout
    assert resumed.startswith("9\n") and cluster.stored() == []
    assert cluster.run(None, program, -1, 2).stdout.endswith("8\n" + resumed)
