"""One round of the soak: a job is killed at a random moment, and what it was promised is checked.

A seed gives the kind, the ranks, the hints and the victims. The moment also depends on the machine.
"""

import contextlib
from functools import partial

from soak import files, sets, solves
from soak.chance import Chance, TooLate

from harness import Cluster

KINDS = [
    ("file, killed", partial(files.writes, losing=False)),
    ("file, stores lost", partial(files.writes, losing=True)),
    ("file, free-running writers", files.free_running),
    ("file, recovery killed", files.killed_recovery),
    ("file, bits flipped", files.flipped_bits),
    ("file, HDF5 under commit=sync", files.hdf5),
    ("file, rewritten under commit=close", files.restart_file),
    ("file, background drain", files.background_writes),
    ("file, background drain and renames", files.background_renames),
    ("file, level 3 on empty stores", files.empty_stores),
    ("file, all stores and the file lost", files.versions),
    ("window, killed", sets.window),
    ("window, stores lost", partial(sets.window, redundancy="copy")),
    ("window, stores lost under parity", partial(sets.window, redundancy="parity")),
    ("window, level 3 on empty stores", sets.window_versions),
    ("state, killed", sets.states),
    ("state, stores lost", partial(sets.states, redundancy="copy")),
    ("state, stores lost under parity", partial(sets.states, redundancy="parity")),
    ("state, recovery killed", sets.killed_rebuilding),
    ("state, bits flipped", sets.flipped_bits),
    ("state, level 3 on empty stores", sets.state_versions),
    ("state, on other ranks", sets.redivided_state),
    ("solver, killed", partial(solves.resume, losing=False)),
    ("solver, stores lost", partial(solves.resume, losing=True)),
    ("solver, a spare takes over", solves.spare),
]


def kind_of(seed):
    return KINDS[seed % len(KINDS)]


def play(seed, keep=False):
    """Raises an exception if a promise is broken. With `keep`, the files then stay."""
    _, crash_and_check = kind_of(seed)
    chance = Chance(seed)
    for _ in range(50):
        with contextlib.ExitStack() as cleanup:
            cluster = cleanup.enter_context(Cluster())
            try:
                return crash_and_check(cluster, chance)
            except TooLate:
                continue
            except AssertionError as failure:
                if keep:
                    cleanup.pop_all()
                    failure.args += (f"kept: {cluster.dir} and {cluster.shm}",)
                raise
    raise AssertionError("the job always ended before the kill")
