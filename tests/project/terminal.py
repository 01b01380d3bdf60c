"""Runs the tool on a pseudo-terminal."""

import contextlib
import pty
import subprocess

from harness import BUILD, TIMEOUT

# In this environment all work takes long, by the monotonic clock.
HASTE = {"LD_PRELOAD": str(BUILD / "tests/project/.libs/libhaste.so")}


def on_a_terminal(cluster, *arguments, env=None):
    """What the tool, which must say little, leaves there."""
    command = [BUILD / "mpipmem", *arguments]
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen:
        with open(theirs, "wb") as terminal:
            place = {"cwd": cluster.dir, "env": cluster.env | (env or {}), "timeout": TIMEOUT}
            subprocess.run(command, stdout=terminal, stderr=terminal, check=True, **place)
        shown = b""
        with contextlib.suppress(OSError):  # a terminal ends with EIO
            while more := screen.read(4096):
                shown += more
    return shown.decode()
