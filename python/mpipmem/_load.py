"""Reads a state's arrays without an MPI job."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._library import find_tool

if TYPE_CHECKING:
    from numpy.typing import NDArray


def load(source: str | os.PathLike[str], **hints: object) -> dict[str, NDArray[Any]]:
    """Returns {key: whole array} for each key with a shape in a state's newest version.

    `source` is the state's NAME.versions directory, or its name, which finds it in this host's
    stores too. Of the hints, `namespace` chooses among several runs. The arrays pass through files
    in the temporary directory. Raises OSError if they cannot be had.
    """
    import numpy

    # Without a launcher's variables, the tool works alone even if this process is a rank.
    launcher = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_")
    environment = {key: value for key, value in os.environ.items() if not key.startswith(launcher)}
    for key, value in hints.items():
        if value is not None:
            environment[f"MPIPMEM_{key.removeprefix('pmem_').upper()}"] = str(value)
    with tempfile.TemporaryDirectory(prefix="mpipmem-load-") as directory:
        done = subprocess.run(
            [find_tool(), "export", "--to", directory, "--", os.fspath(source)],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode:
            raise OSError(done.stderr.strip() or f"mpipmem export ended with {done.returncode}")
        sys.stderr.write(done.stderr)
        return {
            urllib.parse.unquote(file.name.removesuffix(".npy")): numpy.load(file)
            for file in sorted(Path(directory).iterdir())
            if file.name.endswith(".npy")
        }
