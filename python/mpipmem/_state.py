"""States: NumPy arrays and files that all ranks commit together."""

from __future__ import annotations

import ctypes
import math
import operator
import os
from collections.abc import Iterable, Sequence
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Literal, NamedTuple, SupportsIndex, Union

import numpy
from mpi4py import MPI
from numpy.typing import DTypeLike, NDArray

from . import _mpi
from ._mpi import Error, call, encode, handle

Shape = Union[SupportsIndex, Sequence[SupportsIndex]]

_PATH_MAX = 4096

# Those that a `with` left open for an exception.
_interrupted: list[State] = []


class Advice(NamedTuple):
    """Whether a commit is due, and whether the job is about to be ended."""

    commit: bool
    stop: bool

    def __bool__(self) -> bool:
        return self.commit


def _axes(what: str, value: Any, dims: int | None = None) -> tuple[int, ...]:
    """A number stands for each of `dims` axes."""
    many = isinstance(value, Iterable)
    axes = tuple(map(operator.index, value if many else [value] * (1 if dims is None else dims)))
    if dims is not None and len(axes) != dims:
        raise ValueError(f"{what} is {axes}, but the array has {dims} dimensions")
    if not all(0 <= axis < 2**63 for axis in axes):
        raise ValueError(f"{what} cannot be {axes}: its numbers are from 0 to 2**63 - 1")
    return axes


def _check_dtype(dtype: numpy.dtype[Any]) -> None:
    if dtype.hasobject or dtype.itemsize == 0 or dtype.subdtype:
        raise TypeError(f"{dtype} cannot be stored: it must be plain data, of a fixed size")


class State:
    """Named arrays that all ranks commit together, and find again after a crash.

    Making one is collective. It opens the newest whole version of `name`, or starts at version 0.
    Keywords are hints without their prefix, such as failsafe="log".
    """

    def __init__(self, name: str, comm: MPI.Comm | None = None, **hints: object) -> None:
        comm = _mpi.intracomm(comm)
        self.name = name
        self._handle = c_void_p()
        self._arrays: dict[str, NDArray[Any]] = {}
        self._vote: MPI.Request | None = None
        self._raised = numpy.zeros(1, numpy.intc)
        for earlier in list(_interrupted):
            if earlier.name == name and earlier._comm.Compare(comm) == MPI.CONGRUENT:
                earlier.close()
        with _mpi.info_of(hints) as info, _mpi.returning_errors(comm):
            call("state_open", handle(comm), encode(name), handle(info), byref(self._handle))
        self._comm: MPI.Intracomm = comm.Dup()
        _mpi.hold(self)

    def _call(self, function: str, *arguments: object) -> None:
        call(f"state_{function}", self._open_handle(), *arguments)

    def _open_handle(self) -> c_void_p:
        if self.closed:
            raise Error(MPI.ERR_ARG, f'mpipmem: state "{self.name}" is closed')
        return self._handle

    @property
    def closed(self) -> bool:
        return not self._handle

    @property
    def version(self) -> int:
        """The number of commits so far, earlier runs' included."""
        version = c_int64()
        self._call("version", byref(version))
        return version.value

    def size(self, key: str) -> int | None:
        """This rank's bytes of a key in the last commit, or None."""
        nbytes = c_int64()
        self._call("size", encode(key), byref(nbytes))
        return nbytes.value if nbytes.value >= 0 else None

    def array(
        self,
        key: str,
        shape: Shape,
        dtype: DTypeLike = float,
        *,
        global_shape: Shape | None = None,
        start: Shape | None = None,
        ghosts: Shape = 0,
    ) -> NDArray[Any]:
        """An array in tracked memory: as last committed, or else zeroed. Change it in place.

        With `global_shape` it is this rank's block of a global array: `shape` cells from `start`
        on, and `ghosts` more on both sides of each axis, which the result includes. The shape ()
        with global_shape=() is one value that all ranks share.
        """
        cells, count = numpy.dtype(dtype), _axes("shape", shape)
        _check_dtype(cells)
        padding = _axes("ghosts", ghosts, len(count))
        padded = tuple(n + 2 * g for n, g in zip(count, padding))
        nbytes = math.prod(padded) * cells.itemsize
        if nbytes >= 2**63:
            raise ValueError(f"an array of shape {padded} is too large")
        self._declare(key, cells, count, global_shape, start, padding)
        address = c_void_p()
        self._call("alloc", encode(key), c_size_t(nbytes), byref(address))
        _mpi.library().mpipmem_python_take_state_memory(self._handle, encode(key))
        memory = self._arrays[key] = _mpi.own(address.value or 0, nbytes)
        return numpy.ndarray(padded, cells, memory)

    def add(
        self,
        key: str,
        array: NDArray[Any],
        *,
        global_shape: Shape | None = None,
        start: Shape | None = None,
        ghosts: Shape = 0,
    ) -> None:
        """Has each commit copy an array of the caller's, which is overwritten now if the last
        commit holds the key. The keywords are those of array(); `array` includes its ghosts."""
        if not isinstance(array, numpy.ndarray):
            raise TypeError(f"{key!r} must be a NumPy array, not {type(array).__name__}")
        if not (array.flags.c_contiguous and array.flags.writeable):
            raise ValueError(f"{key!r} must be writable, and contiguous in C order")
        _check_dtype(array.dtype)
        padding = _axes("ghosts", ghosts, array.ndim)
        count = _axes("the shape without ghosts", [n - 2 * g for n, g in zip(array.shape, padding)])
        self._declare(key, array.dtype, count, global_shape, start, padding)
        self._call("add", encode(key), c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        self._arrays[key] = array

    def _declare(
        self,
        key: str,
        dtype: numpy.dtype[Any],
        count: tuple[int, ...],
        global_shape: Shape | None,
        start: Shape | None,
        ghosts: tuple[int, ...],
    ) -> None:
        if global_shape is None:
            if start is not None or any(ghosts):
                raise ValueError(f"start and ghosts of {key!r} need a global_shape")
            return
        dims = len(count)
        whole = _axes("global_shape", _axes("global_shape", global_shape), dims)
        if start is None and count != whole and all(count):
            raise ValueError(f"{key!r} is only a part of {whole}, so it needs a start")
        first = _axes("start", 0 if start is None else start, dims)
        if any(g >= 2**31 for g in ghosts):
            raise ValueError(f"ghosts cannot be {ghosts}")
        if dtype.kind in "biufc" and dtype.isnative and dtype != numpy.float16:
            datatype = MPI.Datatype.fromcode(dtype.char)
        else:
            datatype = MPI.BYTE.Create_contiguous(dtype.itemsize)
        try:
            axes = [(c_int64 * dims)(*values) for values in (whole, first, count)]
            self._call("shape", encode(key), handle(datatype), dims, *axes, (c_int * dims)(*ghosts))
        finally:
            datatype.free()

    def file(self, key: str, mode: Literal["r", "w"] = "r") -> Path | None:
        """A file of this rank's in the store. "w": a new path, to write and close before the next
        commit. "r": the last commit's file, which must not be changed, or None."""
        if mode not in ("r", "w"):
            raise ValueError(f'mode must be "r" or "w", not {mode!r}')
        path = ctypes.create_string_buffer(_PATH_MAX)
        flag = MPI.MODE_WRONLY if mode == "w" else MPI.MODE_RDONLY
        self._call("file", encode(key), flag, path, c_size_t(_PATH_MAX))
        return Path(os.fsdecode(path.value)) if path.value else None

    def remove(self, key: str) -> None:
        """Leaves an array or a file out of later commits. The array stays valid."""
        self._call("remove", encode(key))
        self._arrays.pop(key, None)

    def commit(self) -> None:
        """Collective. Makes the next version of all keys on all ranks, or of none."""
        self._call("commit")

    def advise(self) -> Advice:
        """Collective, and cheap enough for every step. `stop` implies `commit`."""
        commit, stop = c_int(), c_int()
        self._call("advise", byref(commit), byref(stop))
        return Advice(bool(commit), bool(stop))

    def close(self) -> None:
        """Collective. Keeps the last commit, and makes none. The arrays stay valid."""
        if not self.closed:
            self._finish("state_close")

    def drop(self) -> None:
        """Collective. Closes and deletes, from the stores and from the file system."""
        self._open_handle()
        self._finish("state_drop")

    def _finish(self, function: str) -> None:
        _mpi.library()
        if self._vote:
            self._vote.Wait()
        try:
            call(function, byref(self._handle))
        finally:
            if self.closed:
                if self in _interrupted:
                    _interrupted.remove(self)
                self._arrays.clear()
                self._comm.Free()
                _mpi.release(self)

    def __enter__(self) -> State:
        self._open_handle()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Closing is collective, and an exception may be one rank's alone, which must not wait for
        the others. So it only tells them. Then all leave the state open, until it is closed, its
        name is opened again or MPI ends."""
        if self.closed or MPI.Is_finalized():
            return
        if self._vote:
            self._vote.Wait()
        self._raised[0] = kind is not None and self._comm.size > 1
        raised = bool(self._raised[0])
        self._vote = self._comm.Iallreduce(MPI.IN_PLACE, self._raised, MPI.MAX)
        if not raised:
            self._vote.Wait()
        if not (raised or self._raised[0]):
            self.close()
        elif self not in _interrupted:
            _interrupted.append(self)

    def __reduce__(self) -> str:
        raise TypeError("a State cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<mpipmem.State {self.name!r}{', closed' if self.closed else ''}>"
