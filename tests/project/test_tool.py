"""The command lines of the installed programs, and the documents that describe them."""

import json
import re
import subprocess

import pytest
from cache.crashes import OPEN, crash, script

from harness import BUILD, SOURCE


@pytest.mark.parametrize("program", ["mpipmem", "mpipmem-pcg", "mpipmem-bench"])
def test_help_version_and_manual(cluster, program):
    assert re.fullmatch(
        rf"{program} \d+\.\d+\.\d+\n", cluster.run(None, program, "--version").stdout
    )
    manual = (SOURCE / "man" / f"{program}.1").read_text().replace("\\-", "-")
    options = set(re.findall(r"--[a-z][a-z-]+", cluster.run(None, program, "--help").stdout))
    assert options and [option for option in options if option not in manual] == []


@pytest.mark.parametrize(
    "line",
    [
        "",
        "frob",
        "recover",
        "recover a b",
        "ls --force",
        "run",
        "run -x a",
        "restore a --version x",
        "prune a --keep 0",
    ],
)
def test_wrong_usage_exits_with_2(cluster, line):
    result = cluster.tool(*line.split(), check=False)
    assert result.returncode == 2 and len(result.stderr.splitlines()) == 1


def test_a_wrong_hint_exits_with_2_and_an_unknown_name_with_1(cluster):
    result = cluster.tool("ls", check=False, flush="always")
    assert result.returncode == 2 and "auto, cpu, msync or none" in result.stderr
    for command in ("verify", "rm", "prune"):
        assert cluster.tool(command, "nothing", check=False).returncode == 1
    assert "the nearest is MPIPMEM_FAILSAFE" in cluster.tool("ls", failsave="log").stderr


def test_info_says_what_a_store_survives(cluster):
    def survives(**hints):
        return re.search("  survives: (.*)", cluster.tool("info", **hints).stdout)[1]

    assert "power loss" not in survives() and "power loss" not in survives(flush="cpu")
    assert not (cluster.shm / "store").exists()
    if "medium: disk" not in cluster.tool("info", path=cluster.dir).stdout:
        pytest.skip("the directory for temporary files is not on a disk")
    assert "power loss" in survives(path=cluster.dir)
    assert "power loss" not in survives(path=cluster.dir, flush="cpu")


def test_info_sees_a_mount_that_is_private_to_the_job(cluster):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    line = f"mount -t tmpfs tmpfs {cluster.shm} && exec {BUILD}/mpipmem info"
    assert "private to the job" in cluster.run(None, "unshare", "--mount", "sh", "-c", line).stdout


def test_odd_names_stay_text_and_private(cluster):
    name = "a \"b'\n$(c)%s\\"
    (cluster.dir / name).touch(0o600)
    crash(
        cluster,
        1,
        f"open,0,world,rw,{name}",
        "write,0,0,9,1",
        "sync,0",
        "write,0,9,1,2",
        failsafe="checkpoint",
    )
    (row,) = cluster.tool("ls").stdout.splitlines()[1:]
    assert row.endswith("/a \"b'\\n$(c)%s\\\\")
    assert [
        path
        for path in [*cluster.dir.rglob("*"), *cluster.shm.rglob("*")]
        if path.stat().st_mode & 0o77
    ] == []
    cluster.tool("recover", name)
    assert (cluster.dir / name).read_bytes() == b"\1" * 9 + b"\2"
    assert json.loads(cluster.tool("versions", name, "--json").stdout)[0]["bytes"] == 9


def test_the_manual_has_the_table_of_hints(cluster):
    manual = (SOURCE / "docs/hints.md").read_text()
    assert cluster.tool("info", "--hints").stdout in manual
    (cluster.dir / "hints").write_text(re.search("```ini\n(.*?)```", manual, re.DOTALL)[1])
    steps = ("open,0,world,rw,a.h5", "0/info,0,pmem_failsafe", "0/info,0,pmem_cache_size")
    result = script(cluster.spread(), 2, *steps, hints="hints")
    assert result.stdout.split() == [
        "pmem_failsafe=node,log,checkpoint",
        f"pmem_cache_size={8 << 30}",
    ]


def test_the_manuals_links_lead_somewhere():
    for page in [SOURCE / "README.md", *(SOURCE / "docs").rglob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page}: {target}"


def test_the_slurm_script_requeues_and_recovers(cluster):
    """Against stand-ins: the first run dies, and the second finds its stores gone."""
    stand_ins = {
        "srun": f'case $1 in --*) shift;; esac; exec timeout 100 {cluster.mpiexec[0]} -n 2 "$@"',
        "scontrol": 'echo "$@" >>requeued',
        "mpipmem": f'exec {BUILD}/mpipmem "$@"',
    }
    for name, text in stand_ins.items():
        (cluster.dir / name).write_text(f"#!/bin/sh\n{text}\n")
        (cluster.dir / name).chmod(0o700)
    cluster.spread().env.update(PATH=f"{cluster.dir}:{cluster.env['PATH']}", SLURM_JOB_ID="7")
    batch = ("bash", SOURCE / "examples/requeue.sbatch", "data", BUILD / "tests/cache/script", OPEN)

    cluster.run(None, *batch, "write,0,0,9,1", "sync,0", "write,0,0,5,2", "die", check=False)
    assert (cluster.dir / "requeued").read_text() == "requeue 7\n"
    assert (cluster.dir / "data").read_bytes() == b"\2" * 5 + b"\1" * 4

    crash(cluster, 2, OPEN, "write,0,0,9,3")
    cluster.lose(0, 1)
    cluster.run(None, *batch, "read,0,0,9,1", "close,0")
    assert (cluster.dir / "requeued").read_text() == "requeue 7\n"
