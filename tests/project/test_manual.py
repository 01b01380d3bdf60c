"""What the manual states: the table of hints, its links, and the Slurm script."""

import re

from cache.crashes import OPEN, crash, script

from harness import BUILD, SOURCE, pages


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
    for page in pages():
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
        cluster.stand_in(name, text)
    cluster.spread().env["SLURM_JOB_ID"] = "7"
    batch = ("bash", SOURCE / "examples/requeue.sbatch", "data", BUILD / "tests/cache/script", OPEN)

    cluster.run(None, *batch, "write,0,0,9,1", "sync,0", "write,0,0,5,2", "die", check=False)
    assert (cluster.dir / "requeued").read_text() == "requeue 7\n"
    assert (cluster.dir / "data").read_bytes() == b"\2" * 5 + b"\1" * 4

    crash(cluster, 2, OPEN, "write,0,0,9,3")
    cluster.lose(0, 1)
    cluster.run(None, *batch, "read,0,0,9,1", "close,0")
    assert (cluster.dir / "requeued").read_text() == "requeue 7\n"
