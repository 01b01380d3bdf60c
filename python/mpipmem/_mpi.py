"""Calls into the library with mpi4py's objects. Importing this starts MPI, as mpi4py.MPI does."""

from __future__ import annotations

import contextlib
import ctypes
import os
import weakref
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy
from mpi4py import MPI
from numpy.typing import NDArray

from . import _library


class Error(MPI.Exception):
    """A failure in the library. Get_error_class() gives its MPI class, and str() its cause."""

    def __init__(self, code: int = MPI.ERR_OTHER, text: str | None = None) -> None:
        super().__init__(code)
        # MPI reuses the library's codes, and forgets them at its end.
        self._text = text or MPI.Get_error_string(code)
        self._class = code if text else MPI.Get_error_class(code)

    def __str__(self) -> str:
        return self._text

    def __reduce__(self) -> tuple[type[Error], tuple[int, str]]:
        return type(self), (self._class, self._text)

    def Get_error_class(self) -> int:
        return self._class

    def Get_error_string(self) -> str:
        return self._text


def library() -> ctypes.CDLL:
    """The library, provided that MPI is running on it."""
    loaded = _library.library
    if loaded and loaded.mpipmem_python_is_started():
        return loaded
    if loaded and (MPI.Is_finalized() or not MPI.Is_initialized()):
        raise Error(text="mpipmem: MPI has not been initialized, or has been finalized")
    raise Error(text=_library.TOO_LATE)


def call(function: str, *arguments: object) -> None:
    """Calls mpipmem_FUNCTION. Plain integers are passed as C ints."""
    if code := getattr(library(), f"mpipmem_{function}")(*arguments):
        raise Error(code)


def handle(of: MPI.Comm | MPI.Info | MPI.Win | MPI.Datatype) -> ctypes.c_int | ctypes.c_void_p:
    """MPICH's handles are integers, and Open MPI's pointers."""
    is_int = MPI._sizeof(of) == ctypes.sizeof(ctypes.c_int)
    return ctypes.c_int(of.handle) if is_int else ctypes.c_void_p(of.handle)


def encode(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"a name or a key must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"a name or a key cannot hold a null character, as {text!r} does")
    return os.fsencode(text)


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return "enable" if value else "disable"
    if isinstance(value, (list, tuple)):
        return ",".join(map(str, value))
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


@contextlib.contextmanager
def info_of(hints: Mapping[str, object], plain: Collection[str] = ()) -> Iterator[MPI.Info]:
    """Keys get the prefix pmem_, unless they are in `plain`. A value of None is left out."""
    info = MPI.Info.Create()
    try:
        for key, value in hints.items():
            if value is not None:
                name = key if key in plain else f"pmem_{key.removeprefix('pmem_')}"
                info.Set(name, _spell(value))
        yield info
    finally:
        info.Free()


def intracomm(comm: MPI.Comm | None) -> MPI.Intracomm:
    library()
    if comm is None:
        return MPI.COMM_WORLD
    if not isinstance(comm, MPI.Comm):
        raise TypeError(f"comm must be an mpi4py communicator, not {type(comm).__name__}")
    if comm == MPI.COMM_NULL or comm.Is_inter():
        raise ValueError("comm must be an intracommunicator")
    return MPI.Intracomm(comm)


@contextlib.contextmanager
def returning_errors(comm: MPI.Comm) -> Iterator[None]:
    """What is made on `comm` meanwhile inherits a handler that lets errors become exceptions."""
    before = comm.Get_errhandler()
    comm.Set_errhandler(MPI.ERRORS_RETURN)
    try:
        yield
    finally:
        comm.Set_errhandler(before)
        before.Free()


def own(address: int, nbytes: int) -> NDArray[numpy.uint8]:
    """Memory that the library has handed over. It is freed with the last array that views it."""
    memory: Any = (ctypes.c_char * nbytes).from_address(address)
    free = library().mpipmem_python_free
    weakref.finalize(memory, free, ctypes.c_void_p(address), ctypes.c_size_t(nbytes)).atexit = False
    return numpy.frombuffer(memory, numpy.uint8)


def hold(anything: object) -> None:
    """Keeps an object whose memory the library uses, even while the interpreter ends: mpi4py calls
    MPI_Finalize only after that."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(anything))


def release(anything: object) -> None:
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(anything))


if _library.library:
    _library.library.mpipmem_python_is_started.restype = ctypes.c_bool
