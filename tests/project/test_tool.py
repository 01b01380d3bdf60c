"""The command lines of the installed programs."""

import json
import re
import subprocess

import pytest
from cache.crashes import MIB, OPEN, crash, script
from project.terminal import HASTE, on_a_terminal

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
        "recover a --all",
        "rm",
        "verify a b",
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


@pytest.mark.parametrize("command, verb", [("restore", "restoring"), ("verify", "verifying")])
def test_long_work_shows_its_progress(cluster, command, verb):
    script(cluster, 1, OPEN, f"write,0,0,{24 * MIB},1", "close,0", failsafe="checkpoint")
    line = rf"{verb}: (\d+)% of 24\.0 MiB"

    log = cluster.tool(command, "data", env=HASTE)
    logged = [int(percent) for percent in re.findall(line, log.stderr)]
    assert re.fullmatch(f"({line}\n)+", log.stderr) and "%" not in log.stdout
    assert logged == sorted(set(logged)) and 0 < logged[0] <= logged[-1] < 100

    # On a terminal it is redrawn more often, and erased before the result.
    screen = on_a_terminal(cluster, command, "data", env=HASTE)
    assert re.fullmatch(rf"(\r{line}\x1b\[K)+\r\x1b\[K" + "data: [ a-z1]+\r\n", screen)
    assert screen.count("%") > len(logged)
