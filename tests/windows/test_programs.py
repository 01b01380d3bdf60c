"""The programs that check themselves, and the examples."""

import pytest


@pytest.mark.parametrize(
    "case",
    ["every_call", "busy_target", "common_version", "dynamic_regions", "attributes", "listing"],
)
def test_calls(cluster, case):
    cluster.run(3, "tests/windows/calls", case)


def test_passive_target_with_ring_copies(cluster):
    cluster.spread().run(3, "tests/windows/calls", "busy_target", failsafe="log")


def test_a_program_for_the_research_library(cluster):
    for rank in "01":
        (cluster.shm / "100%" / rank).mkdir(parents=True)
    result = cluster.run(2, "tests/windows/compat", cluster.shm / "100%")
    assert "not known" not in result.stderr
    assert not list(cluster.shm.glob("100%/*/sets/*"))


@pytest.mark.parametrize("example", ["halo", "many_to_one"])
def test_an_example_resumes_after_a_power_cut(cluster, example):
    program = f"examples/{example}"
    expected = cluster.spread().run(3, program, 100).stdout
    assert not cluster.stored()
    cluster.run(3, program, 100, flush="cpu", test_power_loss="1:300", check=False)
    if example == "many_to_one":
        cluster.lose(1, 2)
    resumed = cluster.run(3, program, 100).stdout
    assert resumed.startswith("resuming after") and resumed.endswith(expected)
