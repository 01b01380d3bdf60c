"""The I/O chapter call by call. The cases, and most of their checks, are in the C programs."""

import os
import re

import pytest

from harness import BUILD, is_open_mpi

LIBRARY = BUILD / ".libs/libmpipmem.so"
everywhere = pytest.mark.parametrize("several", [False, True], ids=["one store", "several"])


def run_cases(cluster, several, ranks, program, *cases, **options):
    """Runs cases that must print nothing and leave nothing in the stores."""
    if several:
        cluster.spread()
    result = cluster.run(ranks, f"tests/mpiio/{program}", *cases, **options)
    assert "mpipmem" not in result.stderr
    assert cluster.stored() == []


def contents(cluster, *names):
    return [(cluster.dir / name).read_bytes() for name in names]


@everywhere
def test_errors_views_and_modes(cluster, several):
    errors = ["bad_arguments", "collective_errors"]
    views = ["views", "empty_views", "absolute_addresses"]
    modes = ["access_modes", "sequential", "deletion", "hints"]
    run_cases(cluster, several, 3, "semantics", *errors, *views, *modes)


def test_a_wrong_hint_fails_everywhere_and_creates_nothing(cluster):
    stderr = cluster.run(2, "tests/mpiio/semantics", "wrong_hint").stderr
    (line,) = re.findall("mpipmem: .*", stderr)
    assert all(word in line for word in ("pmem_prefetch", "keen", "eager", "lazy"))


def test_prefixes(cluster):
    cases = ["colons"] if is_open_mpi() else ["prefixes", "foreign_names"]
    run_cases(cluster, False, 2, "semantics", *cases)


def test_without_threads_several_stores_fall_back_with_one_warning(cluster):
    result = cluster.spread().run(2, "tests/mpiio/semantics", "fallback", threads="disable")
    assert result.stderr.count("mpipmem:") == 1


def test_external32(cluster):
    cases = ["external_values", "external_views", "external_records", "unknown_datarep"]
    run_cases(cluster, False, 1, "datareps", *cases)


@everywhere
def test_what_goes_underneath_stays_coherent(cluster, several):
    shim = BUILD / "tests/mpiio/.libs/libuserrep.so"
    preload = {"LD_PRELOAD": f"{cluster.env['LD_PRELOAD']}:{LIBRARY}:{shim}"}
    cases = ["disabled_beside_cached", "user_datarep"]
    run_cases(cluster, several, 2, "datareps", *cases, env=preload)


@everywhere
def test_threads(cluster, several):
    run_cases(cluster, several, 2, "concurrency", "threads_share_pointers", "threads_open_files")


@everywhere
def test_ranks_at_once(cluster, several):
    cases = ["atomic_mode", "nonblocking_collectives", "second_handle", "separate_opens"]
    run_cases(cluster, several, 3, "concurrency", *cases)


def test_thousands_of_opens_in_a_row(cluster):
    run_cases(cluster, False, 1, "lifetime", "opens_in_a_row")


@everywhere
def test_hundreds_of_files_at_once(cluster, several):
    run_cases(cluster, several, 2, "lifetime", "opens_at_once")


def test_a_request_over_2_gib(cluster):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 4 << 30:
        pytest.skip("needs 4 GiB of memory")
    run_cases(cluster, False, 1, "lifetime", "huge_request", cache_size="256M")


@everywhere
def test_memory_does_not_grow_with_the_request(cluster, several):
    cluster.env["ASAN_OPTIONS"] += ":quarantine_size_mb=0"  # else freed memory stays
    run_cases(cluster, several, 2, "lifetime", "bounded_memory")


@everywhere
def test_fork_and_finalize(cluster, several):
    cases = ["posix_reader", "forks", "left_open", "closed_within_finalize"]
    run_cases(cluster, several, 3, "lifetime", *cases, writeback="sync")
    assert contents(cluster, "forked", "late") == [b"abc!!!"] * 2
    assert contents(cluster, "self", "world", "last") == [b"abc"] * 3
    assert contents(cluster, "without0", "without1", "without2") == [b"\0bc", b"a\0c", b"ab"]


@everywhere
def test_abort_saves_what_was_written(cluster, several):
    if several:
        cluster.spread()
    result = cluster.run(3, "tests/mpiio/lifetime", "aborts", writeback="sync", check=False)
    assert result.returncode != 0 and "failed:" not in result.stderr
    assert contents(cluster, "aborted") == [b"abc"]
