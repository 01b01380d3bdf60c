"""Transformed programs print what their plain builds print, undisturbed and after crashes."""

import os
import random
import re

import pytest
from ipv.programs import build, methods, resumed_at

from harness import SOURCE, sample

N, STEPS, PARAMETER = 3000, 12, 2

# The cases, in their order in each file. An array is "copied", or versioned in place with at most
# so many whole copies over the run: 0.9 if it is not listed.
ANY = None
CASES = {
    "patterns": {
        "basic": {"u": 0},
        "post_update": {"u": 0, "v": 0},
        "nonuniform": {"u": "copied"},
        "hidden_nonuniform": {"u": "copied"},
        "changing": {"u": 4},
        "gauss_seidel": {},
        "conditional": {"u": "copied", "v": "copied"},
        "guarded": {"u": 0},
        "periodic": {},
        "accumulated_edge": {"u": "copied"},
        "cube": {},
        "particles": {"p": 0},
        "repeated_sweeps": {"u": 0},
        "shifted": {"u": 0},
        "cut_short": {"u": "copied"},
    },
    "pointers": {
        "aliased": {"u": 0},
        "overlapping": {"u": "copied"},
        "pooled": {"u": 0, "v": 0},
        "swapped": {"u": 1.1},
        "swapped_globals": {"current": 1.1},
        "swapped_statics": {"one": 1.1},
        "global_array": {},
        "callers_stack": {"u": 0},
        "row_pointers": {"rows[0]": 0},
        "in_a_structure": {"s->u": 0},
        "unnamed": {"sums": 0},
        "early_break": {"u": 1},
        "break_before_update": {"u": 0, "v": 0},
        "through_a_pointer": {"u": "copied", "v": "copied"},
        "late_library_call": {"u": "copied"},
    },
    "unnamed": {
        "boundary_first": {"v": ANY},
        "sometimes_written": {"once": ANY, "shrinking": ANY, "large": ANY},
        "read_ahead": {"w": ANY},
        "left_early": {"u": ANY, "t": ANY},
        "row_by_row": {},
        "linked_list": {"u": ANY},
        "swapped_structures": {"fields[0].values": ANY, "fields[].values": ANY},
        "aliased_scratch": {"t": ANY},
        "declared_scratch": {"u": 0},
    },
    "messages": {
        "overlapped": {},
        "swapped_halos": {"u": 1.1},
        "moved_in_flight": {"u": "copied"},
        "collectives": {"u": 0, "v": 7, "w": "copied", "x": "copied"},
        "columns": {},
        "absolute_addresses": {"u": 0},
        "independent": {"u": 0},
        "in_groups": {"u": 0},
    },
    "shared": {
        case: {"u": "copied"} for case in ("persistent_requests", "window", "accumulated_into")
    },
    "threads": {
        "parallel_for": {"u": "copied", "v": "copied", "serial": 0},
        "carried_in_a_region": {"model->u": "copied", "history": "copied"},
    },
}


def check_methods(expected, found):
    assert (found or not expected) and set(expected) <= set(found)
    for name, (method, copies) in found.items():
        limit = expected.get(name, 0.9)
        if limit is ANY:
            continue
        assert method == ("copied" if limit == "copied" else "in place"), name
        assert limit == "copied" or copies <= limit, name


def check_cases(workshop, cluster, file, ranks, *flags):
    program = build(workshop, SOURCE / f"tests/ipv/{file}.c", "-O2", *flags)
    cases = CASES[file]
    plain = cluster.run(ranks, program.plain, "all", N, -1, PARAMETER).stdout
    expected = dict(zip(cases, re.findall(r"case \w+\n(?:\w+\n)+", plain), strict=True))

    def run(case, kill_at, **options):
        return cluster.run(ranks, program.transformed, case, N, kill_at, PARAMETER, **options)

    whole = run("all", -1, verbose=1)
    assert whole.stdout == plain
    reports = re.split(r"rank 0: resumed at", whole.stderr)[1:]
    for case, report in zip(cases, reports, strict=True):
        print(case)
        check_methods(cases[case], methods(report))

    choice = random.Random(file)
    for case in cases:
        for step in choice.sample(range(1, STEPS), sample(1, STEPS - 1)):
            power = {} if case == "basic" else {"test_power_loss": choice.choice([1, 2, 5])}
            print(case, step, power)
            assert run(case, step, check=False, **power).returncode != 0
            result = run(case, -1, verbose=1)
            assert result.stdout == expected[case]
            last = STEPS - 1 if case == "left_early" else step
            assert resumed_at(result, (ranks or 1) - 1) == [last]
    assert cluster.stored() == []
    return program.report


def test_patterns_of_updates(workshop, cluster):
    report = check_cases(workshop, cluster, "patterns", None)
    assert re.search(r"patterns.c:7: u: in place: .* at .*patterns.c:10, covers all of it", report)
    assert re.search(r"u: in place: .*; later reads use the working version", report)
    assert re.search(r"u: copied: nonuniform updates: the one at .*patterns.c:\d+", report)
    assert re.search(r"u: traced: .* is conditional", report)


def test_aliases_scalars_and_exits(workshop, cluster):
    report = check_cases(workshop, cluster, "pointers", None)
    assert "sums: saved, though not named" in report
    assert "scratch: not saved" in report
    assert "u: copied: the loop calls through a pointer" in report


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="no core is free")
@pytest.mark.parametrize("file, case", [("patterns", "periodic"), ("pointers", "swapped")])
def test_a_free_core_flushes_large_arrays(workshop, cluster, file, case):
    program = build(workshop, SOURCE / f"tests/ipv/{file}.c", "-O2")
    command = [None, program.transformed, case, 530000]
    cluster.run(*command, 6, PARAMETER, check=False, test_power_loss=3)
    result = cluster.run(*command, -1, PARAMETER, verbose=1, flush="cpu")
    assert result.stdout == cluster.run(None, program.plain, case, 530000, -1, PARAMETER).stdout
    # The commit that was being flushed does not count.
    assert resumed_at(result) == [5] and "flushed by a helper thread" in result.stderr


def test_what_the_pragma_leaves_out(workshop, cluster):
    report = check_cases(workshop, cluster, "unnamed", None)
    assert "warning" not in report and report.count("not saved") == 1


def test_arrays_passed_to_mpi(workshop, cluster):
    check_cases(workshop, cluster, "messages", 3)
    assert "calls MPI_Startall" in check_cases(workshop, cluster, "shared", 2)


def test_openmp(workshop, cluster, openmp):
    report = check_cases(workshop, cluster, "threads", None, "-fopenmp")
    assert re.search(r"u: copied: OpenMP's threads may use it, at .*threads.c:13", report)
    assert "not saved" not in report


@pytest.mark.parametrize(
    "name, ranks, arguments, arrays",
    [
        ("jacobi", 3, [192, 20], {"u": 0.9}),
        ("cg", 2, [500], {"x": 0, "r": 0, "p": 0}),
        ("multigrid", None, [11, 20], {"u": 0.01}),
    ],
)
def test_examples(cluster, name, ranks, arguments, arrays):
    program = build(cluster, SOURCE / f"examples/ipv/{name}.c", "-O2")
    plain = cluster.run(ranks, program.plain, *arguments).stdout
    command = [ranks, program.transformed, *arguments]
    whole = cluster.run(*command, verbose=1)
    assert whole.stdout == plain
    check_methods(arrays, methods(whole.stderr))
    assert all(f": {array}: in place: " in program.report for array in arrays)

    # The power fails at a random persist point, and then again while the program recovers.
    choice = random.Random(name)
    for _ in range(sample(2, 60)):
        for point in choice.randrange(50, 100) * (ranks or 1), choice.randrange(1, 12):
            setting = f"{choice.randrange(100)}:{point}"
            assert cluster.run(*command, check=False, test_power_loss=setting).returncode != 0
        result = cluster.run(*command, verbose=1)
        assert result.stdout == plain and resumed_at(result)[0] > 0
    assert cluster.stored() == []
