"""MPIPMEM_REPORT. tests/unit/test_advice.c has the rules that depend on time."""

import json
import re

from cache.crashes import MIB, OPEN, script, start_script
from state.script import OBJECTS, PROGRAM

from harness import BUILD, wait_until

NOTHING_BUT_A_CRASH = dict(
    as_of="write", crash=True, power_loss=False, lost_stores=0, all_stores_lost=False
)


def read(cluster):
    report = json.loads((cluster.dir / "report.json").read_text())
    report["hints"] = {entry["hint"]: entry["text"] for entry in report["hints"]}
    for kind in ("files", "windows", "states", "solvers"):
        prefix = f"{cluster.dir}/"
        report[kind] = {entry["name"].removeprefix(prefix): entry for entry in report[kind]}
    return report


def report_of(cluster, ranks, *steps, program="tests/cache/script", **hints):
    result = cluster.run(ranks, program, *steps, report="report.json", **hints)
    assert "report on" not in result.stderr
    return read(cluster)


def test_one_summary_covers_all_ranks_and_opens(cluster):
    steps = (OPEN, "0/write,0,0,1000,1", "2/write,0,1000,24,2", "sync,0", "read,0,0,10,1")
    steps += ("close,0", "1/open,1,self,ro,./data", "1/read,1,0,5,1", "1/close,1")
    report = report_of(cluster.spread(), 3, *steps)
    assert list(report["files"]) == ["data"] and report["ranks"] == 3
    file = report["files"]["data"]
    assert (file["bytes_written"], file["bytes_read"], file["syncs"]) == (1024, 35, 1)
    assert 0 < file["seconds_blocked"] <= report["seconds_blocked"] <= report["seconds"]
    assert (file["survives"], file["bypassed"]) == (NOTHING_BUT_A_CRASH, None)
    assert [store["medium"] for store in report["stores"]] == ["tmpfs"] * 3

    result = script(cluster, 3, *steps, report=1)
    assert result.stderr.count("report on script: 3 ranks") == 1 and not result.stdout
    assert re.search(r"1\.0 KiB +35 B .* file data: survives a crash\n", result.stderr), result
    assert "No file was cached" not in result.stderr


def test_nothing_is_reported_unless_asked_for(cluster):
    for hints in ({}, {"report": ""}, {"report": 0}):
        assert not script(cluster, 1, OPEN, "close,0", **hints).stderr
    assert [path.name for path in cluster.dir.iterdir()] == ["data"]


def test_one_rank_may_ask_alone(cluster):
    wrapper = '[ "$PMI_RANK$PMIX_RANK" = 2 ] && export MPIPMEM_REPORT=report.json; exec "$@"'
    command = (BUILD / "tests/cache/script", OPEN, "write,0,0,7,1")
    cluster.run(3, "sh", "-c", wrapper, "sh", *command)
    assert read(cluster)["files"]["data"]["bytes_written"] == 21


def test_what_each_file_would_survive(cluster):
    steps = (
        "open,0,world,rw,all,pmem_failsafe=all,pmem_commit=close",
        "open,1,world,rw,none,pmem_failsafe=none",
        f"open,2,world,rw,disk,pmem_path={cluster.dir}/store",
        "close,1",
        "open,3,world,ro,none,pmem_failsafe=log",
    )
    files = report_of(cluster.spread(), 2, *steps)["files"]
    protected = {"as_of": "close", "lost_stores": 1, "all_stores_lost": True}
    assert files["all"]["survives"] == NOTHING_BUT_A_CRASH | protected
    assert files["none"]["survives"] == NOTHING_BUT_A_CRASH | {"crash": False}
    on_tmpfs = "tmpfs" in cluster.run(None, "stat", "-fc%T", ".").stdout
    assert files["disk"]["survives"] == NOTHING_BUT_A_CRASH | {"power_loss": not on_tmpfs}


def test_a_drain_in_the_background_is_timed(cluster):
    steps = (OPEN, f"write,0,0,{MIB},1", "close,0", "pause,go")
    job = start_script(cluster, 1, *steps, drain="background", report="report.json")
    job.wait_for("paused go")
    wait_until(lambda: (cluster.dir / "data").read_bytes() == b"\1" * MIB, "the drain")
    (cluster.dir / "go").touch()
    assert job.wait().returncode == 0
    report = read(cluster)
    assert report["files"]["data"]["seconds_in_background"] > 0
    assert "pmem_drain" not in report["hints"]

    waited = report_of(cluster, 1, *steps[:3], writeback="sync")["files"]["data"]
    assert waited["seconds_in_background"] == 0


def test_each_bypass_has_its_reason(cluster):
    steps = (
        'open,0,world,rw,a "b"\n,pmem_cache=disable',
        "open,1,world,rw,/dev/null",
        "open,2,world,rw,spread",
        "?open,3,world,ro,absent",
    )
    report = report_of(cluster.spread(), 2, *steps, threads="disable")
    reasons = {name: file["bypassed"] for name, file in report["files"].items()}
    assert reasons.pop('a "b"\n') == "pmem_cache=disable"
    assert "no regular file" in reasons.pop("/dev/null")
    assert "manager threads" in reasons.pop("spread")
    assert not reasons and report["cached_files"] == 0
    assert report["files"]["spread"]["bytes_written"] is None

    text = script(cluster, 2, *steps, threads="disable", report=1).stderr
    assert text.count(" bypassed the cache: ") == 3 and "No file was cached.\n" in text


def test_a_bypass_of_an_open_file_has_its_reason(cluster):
    steps = ("0/open,1,self,rw,data", "barrier", OPEN, "write,0,0,9,1", "close,0", "0/close,1")
    file = report_of(cluster.spread(), 2, *steps)["files"]["data"]
    assert "open twice" in file["bypassed"] and file["bytes_direct"] == 18

    steps = (OPEN, "write,0,0,9,1", "pause,go", "sync,0")
    job = start_script(cluster, 1, *steps, report="report.json")
    job.wait_for("paused go")
    cluster.lose(0)
    (cluster.dir / "go").touch()
    assert job.wait().returncode == 0
    assert "deleted" in read(cluster)["files"]["data"]["bypassed"]


def test_a_job_without_mpi_io_is_told_so(cluster):
    text = script(cluster, 2, "barrier", report=1).stderr
    assert "No file was cached: none was opened by MPI-IO, and POSIX" in text


def test_a_small_cache_shows_in_waits_and_evictions(cluster):
    writes = [f"write,0,{i * MIB // 2},{MIB // 2},1" for i in range(12)]
    report = report_of(cluster, 1, OPEN, *writes, writeback="sync")
    (store,) = report["stores"]
    assert 6 * MIB <= store["cache_peak_bytes"] < 8 * MIB
    assert not store["waits_for_room"] and "pmem_cache_size" not in report["hints"]

    report = report_of(cluster, 1, OPEN, *writes, writeback="sync", cache_size="2M")
    (store,) = report["stores"]
    assert MIB < store["cache_peak_bytes"] <= store["cache_size"] == 2 * MIB
    assert store["waits_for_room"] and store["seconds_waiting"] > 0
    assert "from 2.0 MiB" in report["hints"]["pmem_cache_size"]

    reads = [f"read,0,{i * 7 % 48 * MIB // 8},64,1" for i in range(48)]
    for passes, advised in ((1, False), (8, True)):
        report = report_of(cluster, 1, "open,0,world,ro,data", *reads * passes, cache_size="1M")
        assert report["stores"][0]["evictions"] > 0
        assert ("pmem_cache_size" in report["hints"]) == advised


def test_a_small_journal_is_named(cluster):
    writes = [f"0/write,0,{i * MIB // 2},{MIB // 2},1" for i in range(12)]
    cluster.spread().hint(failsafe="log", writeback="sync")
    assert "pmem_log_size" not in report_of(cluster, 2, OPEN, *writes)["hints"]
    assert "pmem_log_size" in report_of(cluster, 2, OPEN, *writes, log_size="2M")["hints"]


def test_states_count_their_commits_and_their_room(cluster):
    each = 24 + 150000 + 20000
    steps = f"open:s {OBJECTS} run:3 close".split()
    report = report_of(cluster.spread(), 2, *steps, program=PROGRAM, failsafe="all")
    state = report["states"]["s"]
    assert (state["commits"], state["bytes_read"]) == (3, 0) and state["seconds_blocked"] > 0
    assert 2 * each < state["bytes_written"] < 2 * 3 * each
    protected = {"as_of": "commit", "lost_stores": 1, "all_stores_lost": True}
    assert state["survives"] == NOTHING_BUT_A_CRASH | protected
    # Each store has two versions of its own rank and of its neighbour.
    assert all(store["states_peak_bytes"] > 4 * each for store in report["stores"])

    state = report_of(cluster, 2, *steps[:-2], program=PROGRAM)["states"]["s"]
    assert (state["commits"], state["bytes_written"], state["bytes_read"]) == (0, 0, 2 * each)


def test_windows_and_solves_are_listed(cluster):
    (window,) = report_of(cluster, 2, "4", program="examples/halo")["windows"].values()
    assert window["commits"] > 0 and window["bytes_written"] > 0

    solve = ("--poisson", 10, "--json")
    result = cluster.run(2, "mpipmem-pcg", *solve, report="report.json")
    solver, kept = read(cluster)["solvers"]["pcg"], json.loads(result.stdout)["iterations"]
    assert kept <= solver["commits"] <= kept + 1 and solver["bytes_written"] >= kept * 2 * 8000
    assert solver["survives"] == NOTHING_BUT_A_CRASH | {"as_of": "commit"}
    report = report_of(cluster, 2, *solve, "--protect", "none", program="mpipmem-pcg")
    assert not report["solvers"]["pcg"]["survives"]["crash"]


def test_the_text_keeps_to_a_page(cluster):
    steps = [step for i in range(25) for step in (f"open,0,world,rw,f{i}", "close,0")]
    text = script(cluster, 1, *steps, report=1).stderr
    assert text.count(" file f") == 20 and "and 5 more files" in text
    assert len(report_of(cluster, 1, *steps)["files"]) == 25


def test_a_path_that_cannot_be_written_loses_no_report(cluster):
    for path in ("no/such/report.json", "/dev/full"):
        text = script(cluster, 1, OPEN, report=path).stderr
        assert re.search(f"cannot write .*{path}: .*report on script.*file data", text, re.DOTALL)


def test_the_tool_leaves_the_jobs_report_alone(cluster):
    cluster.run(2, "mpipmem", "recover", "--all", report="report.json")
    assert not (cluster.dir / "report.json").exists()
