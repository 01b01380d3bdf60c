"""The PETSc plug-in, beside PETSc's own `cg`."""

import re

import pytest

from harness import BUILD, configured

PLUG_IN = f"-dll_append {BUILD}/.libs/libmpipmem_petsc.so -ksp_type esrcg"


def attempt(cluster, options, ranks=2, solver=PLUG_IN):
    if not configured("PETSC_LIBS"):
        pytest.skip("built without PETSc")
    words = f"{solver} -ksp_rtol 1e-9 {options}".split()
    return cluster.run(ranks, "tests/solver/petsc_app", *words, check=False)


def compare(cluster, options, own="", ranks=2, slack=0):
    """Checks that each solve ends as it does with `cg`. Returns both runs."""
    plain = attempt(cluster, options, ranks, "-ksp_type cg")
    result = attempt(cluster, f"{options} {own}", ranks)
    assert result.returncode == 0 and cluster.stored() == [], (options, result)
    expected, got = (re.findall(r"solve: (\d+) (\S+) (\S+)", r.stdout) for r in (plain, result))
    assert expected, plain
    for (its, reason, residual), ours in zip(expected, got, strict=True):
        assert abs(int(ours[0]) - int(its)) <= slack and ours[1] == reason, (options, ours, its)
        assert not float(ours[2]) > 3 * float(residual), (options, ours, residual)
    return plain, result


def test_monitors_and_norms_are_those_of_cg(cluster):
    for options in [
        "-pc_type jacobi -guess -solves 2",
        "-pc_type gamg -ksp_norm_type unpreconditioned",
        "-pc_type bjacobi -sub_pc_type icc -ksp_norm_type natural -shell",
        "-pc_type sor -ksp_norm_type none -ksp_max_it 7 -ghosted",
        "-pc_type none -nest -scale -1 -ksp_atol 1e-3",
    ]:
        runs = compare(cluster, f"{options} -ksp_monitor -ksp_monitor_true_residual")
        expected, got = (
            [float(n) for n in re.findall(r"norm (\d\.\d+e\S+)", run.stdout)] for run in runs
        )
        assert expected and got == pytest.approx(expected, rel=1e-3, abs=1e-10), options


def test_each_way_of_stopping_is_that_of_cg(cluster):
    for options, reason in [
        ("-pc_type jacobi -ksp_max_it 5", "DIVERGED_ITS"),
        ("-pc_type none -shift -1", "DIVERGED_INDEFINITE_MAT"),
        ("-pc_type jacobi -shift -4.005", "DIVERGED_INDEFINITE_PC"),
        ("-pc_type bjacobi -sub_pc_type lu -scale 0", "DIVERGED_PC_FAILED"),
        ("-pc_type jacobi -ksp_divtol 1.01", "DIVERGED_DTOL"),
    ]:
        assert reason in compare(cluster, options)[1].stdout


def test_a_killed_program_resumes_in_mid_solve(cluster):
    cluster.spread()
    for options, own, lost in [
        ("-pc_type jacobi -guess", "", []),
        ("-pc_type gamg", "-ksp_esrcg_failsafe log", [1]),
        ("-pc_type jacobi", "-ksp_esrcg_failsafe log -ksp_esrcg_backend pmemobj", [0]),
        ("-pc_type bjacobi -sub_pc_type icc", "-ksp_esrcg_backend window", []),
    ]:
        options += " -solves 3"
        assert attempt(cluster, f"{options} {own} -die_solve 1 -die_at 5", 3).returncode != 0
        cluster.lose(*lost)
        _, result = compare(cluster, options, f"{own} -ksp_view", ranks=3, slack=1)
        assert result.stderr.count("resumes at iteration 4") == 1, (options, result)
        assert result.stdout.count("resumed at iteration 4") == 1 and "type: esrcg" in result.stdout


def test_another_matrix_does_not_take_the_state(cluster):
    assert attempt(cluster, "-pc_type jacobi -ksp_esrcg_kill 1@9").returncode != 0
    other = attempt(cluster, "-pc_type jacobi -shift 1e-6")
    assert other.returncode == 0 and "resumes" not in other.stderr, other
    assert "resumes at iteration 8" in compare(cluster, "-pc_type jacobi")[1].stderr


def test_recovery_in_memory_and_wrong_options(cluster):
    own = "-ksp_esrcg_protect memory -ksp_esrcg_simulate_failure 1@4 -ksp_view"
    assert "recoveries: 1" in compare(cluster, "-pc_type gamg", own, slack=1)[1].stdout
    for own, phrase in ("protect prd", "-ksp_esrcg_failsafe log"), ("period 0", "period '0'"):
        result = attempt(cluster, f"-ksp_esrcg_{own}")
        assert result.returncode != 0 and phrase in result.stdout + result.stderr, result


def test_a_checkpoint_serves_another_number_of_ranks(cluster):
    cluster.spread().hint(failsafe="checkpoint", checkpoint_every=20)
    assert attempt(cluster, "-pc_type jacobi -ksp_esrcg_kill 1@30").returncode != 0
    cluster.lose(0, 1)
    _, result = compare(cluster, "-pc_type jacobi", ranks=3, slack=1)
    assert "resumes at iteration 20" in result.stderr


def test_an_error_on_one_rank_ends_the_job(cluster):
    result = attempt(cluster, "-pc_type jacobi -shell -fail_at 6")
    assert result.returncode != 0 and "as asked" in result.stderr, result
    assert "resumes at iteration 5" in compare(cluster, "-pc_type jacobi -shell")[1].stderr
