"""Finds libmpipmem, and loads it so that it comes between mpi4py and MPI."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import importlib.util
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

NAME = "libmpipmem.so.1"
TOO_LATE = (
    "MPI was started without mpipmem, so no file is cached and nothing persists: import mpipmem "
    "before mpi4py.MPI and whatever imports that, or start Python with `mpipmem run --`"
)


class _SymbolInfo(ctypes.Structure):
    _fields_ = [
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    ]


def _file_of(symbol: str, scope: ctypes.CDLL) -> Path | None:
    """The file that defines a symbol, among a library and those that it depends on."""
    info = _SymbolInfo()
    if hasattr(scope, symbol) and _process.dladdr(scope[symbol], ctypes.byref(info)):
        return Path(os.fsdecode(info.file))
    return None


def _directories() -> Iterator[Path]:
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        command = ["pkg-config", "--variable=libdir", "mpipmem"]
        said = os.fsdecode(subprocess.check_output(command, stderr=subprocess.DEVNULL)).strip()
        yield Path(said.replace("\\ ", " "))
    if tool := shutil.which("mpipmem"):
        for prefix in (Path(tool).parent.parent, Path(tool).resolve().parent.parent):
            yield from (prefix / "lib", prefix / "lib64", *prefix.glob("lib/*-linux-*"))


def _find() -> Path:
    for directory in _directories():
        if (directory / NAME).exists():
            return directory.absolute() / NAME
    raise ImportError(
        f"cannot find {NAME}: install the mpipmem library, and put its PREFIX/bin on the PATH or "
        "its PREFIX/lib/pkgconfig on PKG_CONFIG_PATH"
    )


def _load() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    except OSError as error:
        raise ImportError(f"cannot load the mpipmem library: {error}") from None
    if not hasattr(loaded, "mpipmem_python_is_started"):
        raise ImportError(f"{path} is older than this package: install both from one source tree")
    return loaded


def _give_mpich_its_usual_name(loaded: ctypes.CDLL) -> None:
    """python/local.mk says why."""
    alias = path.parent / "mpipmem/mpich-alias.so"
    mpi = _file_of("PMPI_Get_version", loaded)
    if mpi and mpi.name.startswith("libmpich.so") and alias.exists():
        ctypes.CDLL(str(alias))


def _require_one_mpi(loaded: ctypes.CDLL) -> None:
    """With two in the process, mpi4py would crash on its first call."""
    module = importlib.util.find_spec("mpi4py.MPI")
    ours = _file_of("PMPI_Get_version", loaded)
    remedy = (
        f"{path} was built for the MPI in {ours}: configure mpipmem with mpi4py's MPICC, or run "
        "`MPICC=... pip install --force-reinstall --no-cache-dir --no-binary mpi4py mpi4py`"
    )
    if not module or not module.origin:
        raise ImportError(f"mpi4py has no module for this MPI. {remedy}")
    try:
        theirs = _file_of("PMPI_Get_version", ctypes.CDLL(module.origin))
    except OSError as error:
        raise ImportError(f"mpi4py cannot load its MPI ({error}). {remedy}") from None
    if ours and theirs and not ours.samefile(theirs):
        raise ImportError(f"mpi4py uses the MPI in {theirs}, but {remedy}")


def _watch_names(loaded: ctypes.CDLL) -> None:
    """A file that drains in the background may be renamed or deleted, if the cache hears first."""
    before_rename = loaded.mpipmem_python_before_rename
    before_rename.restype = ctypes.c_char_p

    def tell(old: bytes, new: bytes | None) -> None:
        if refusal := before_rename(old, new):
            raise OSError(errno.EIO, os.fsdecode(refusal))

    def resolve(name: str | bytes, directory: int | None) -> bytes:
        start = "." if directory in (None, -1) else f"/proc/self/fd/{directory}"
        return os.path.join(os.fsencode(start), os.fsencode(name))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.rename":
            tell(resolve(arguments[0], arguments[2]), resolve(arguments[1], arguments[3]))
        elif event == "os.remove":
            tell(resolve(*arguments), None)

    sys.addaudithook(audit)


def find_tool() -> str:
    """The `mpipmem` that was installed with the library, or else the one on the PATH."""
    beside = os.pathsep.join(str(prefix / "bin") for prefix in list(path.parents)[1:3])
    tool = shutil.which("mpipmem", path=beside) or shutil.which("mpipmem")
    if not tool:
        raise FileNotFoundError(f"the mpipmem tool is neither beside {path} nor on the PATH")
    return tool


_process = ctypes.CDLL(None)
if not hasattr(_process, "dladdr"):  # before glibc 2.34
    ctypes.CDLL("libdl.so.2", ctypes.RTLD_GLOBAL)
_preloaded = _file_of("mpipmem_state_open", _process)
path = _preloaded or _find()

# None if it is too late: mpi4py's calls are bound to MPI when its module is loaded.
library: ctypes.CDLL | None = None
if "mpi4py.MPI" in sys.modules and not _preloaded:
    warnings.warn(TOO_LATE, RuntimeWarning, stacklevel=1)
else:
    library = _load()
    _give_mpich_its_usual_name(library)
    _require_one_mpi(library)
    if _file_of("rename", _process) != _file_of("rename", library):
        _watch_names(library)
