"""The preconditioned conjugate gradient solver that rebuilds its state after a failure."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_void_p
from dataclasses import dataclass, fields
from typing import Any

import numpy
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray

from . import _mpi
from ._mpi import call, handle

# The options of mpipmem-pcg. Any other keyword is a hint.
_OPTIONS = frozenset(
    "precond symmetrize rtol max_iter protect backend period copies prd_ranks x_period transport "
    "spares name simulate_failure kill".split()
)

_Monitor = ctypes.CFUNCTYPE(None, c_int64, c_double, c_void_p)
_Loader = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_int, c_void_p)

# What a rank gives: row offsets, columns, values, b and x0.
_System = tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]


@dataclass(frozen=True)
class Recovery:
    """The parts that were rebuilt, the iteration in which they failed, and how long it took."""

    ranks: tuple[int, ...]
    iteration: int
    seconds: float


@dataclass(frozen=True)
class Report(Mapping[str, Any]):
    """How a solve went. It is also a mapping, with the keys of `mpipmem-pcg --json`."""

    converged: bool
    reason: str
    iterations: int
    residual: float
    seconds_per_iteration: float
    resumed_at: int | None
    recoveries: list[Recovery]
    first_row: int  # of the x that this rank got
    dead_ranks: int

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Any:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))


def _vector(what: str, values: Any, length: int) -> NDArray[numpy.float64]:
    if numpy.iscomplexobj(values):
        raise TypeError(f"{what} must be real")
    vector = numpy.ascontiguousarray(values, numpy.float64)
    if vector.shape not in ((length,), (length, 1)):
        raise ValueError(f"{what} has the shape {vector.shape}, but this rank has {length} rows")
    return vector


def _convert(rows: Any, b: ArrayLike | None, x0: ArrayLike | None) -> _System:
    if not hasattr(rows, "tocsr"):
        raise TypeError(f"rows must be a scipy.sparse matrix, not {type(rows).__name__}")
    if b is None:
        raise TypeError("b must be given with the rows")
    csr = rows.tocsr()
    if not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    count, entries = csr.shape[0], csr.indptr[-1]
    return (
        numpy.ascontiguousarray(csr.indptr, numpy.int64),
        numpy.ascontiguousarray(csr.indices, numpy.int64),
        _vector("the matrix", csr.data[:entries], entries),
        _vector("b", b, count),
        numpy.zeros(count) if x0 is None else _vector("x0", x0, count),
    )


def _set_rows(solver: c_void_p, first: int, system: _System) -> None:
    pointers = [c_void_p(array.ctypes.data) for array in system]
    call("pcg_set_rows", solver, c_int64(first), c_int64(len(system[3])), *pointers)


def _give_rows(
    solver: c_void_p, comm: MPI.Intracomm, rows: Any, b: ArrayLike | None, x0: ArrayLike | None
) -> list[int]:
    """Collective: input that is wrong on one rank raises on all. Returns each rank's first row."""
    part, parts = c_int(), c_int()
    call("pcg_part", solver, byref(part), byref(parts))
    system, fault, shape = None, None, (0, 0)
    try:
        if part.value >= 0:
            system, shape = _convert(rows, b, x0), rows.shape
        elif rows is not None and rows.shape[0]:
            raise ValueError(f"only the first {parts.value} ranks compute, so rows must be None")
    except (TypeError, ValueError, AttributeError, MemoryError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        fault = kind(f"rank {comm.rank}: {error}")
    everyone = comm.allgather((fault, shape))
    for fault, _ in everyone:
        if fault:
            raise fault
    firsts = [0, *numpy.cumsum([count for _, (count, _) in everyone]).tolist()]
    for rank, (_, (count, columns)) in enumerate(everyone):
        if count and columns != firsts[-1]:
            raise ValueError(
                f"rank {rank}: its rows have {columns} columns, but all ranks together have "
                f"{firsts[-1]} rows: each gives its own rows of a square matrix"
            )
    if system:
        _set_rows(solver, firsts[comm.rank], system)
    return firsts


def _figure(function: str, *arguments: object) -> float:
    value = c_double()
    call(function, *arguments, byref(value))
    return value.value


def _recovery(solver: c_void_p, index: int) -> Recovery:
    count, parts = c_int(), POINTER(c_int)()
    call("pcg_recovery_parts", solver, index, byref(count), byref(parts))
    return Recovery(
        tuple(parts[: count.value]),
        int(_figure("pcg_recovery_get", solver, index, b"iteration")),
        _figure("pcg_recovery_get", solver, index, b"seconds"),
    )


def _results(solver: c_void_p) -> tuple[NDArray[numpy.float64], Report]:
    def get(name: str) -> float:
        return _figure("pcg_get", solver, name.encode())

    converged, reason = c_int(), c_char_p()
    first, count, values = c_int64(), c_int64(), c_void_p()
    call("pcg_outcome", solver, byref(converged), byref(reason))
    call("pcg_solution", solver, byref(first), byref(count), byref(values))
    x = numpy.empty(count.value)
    ctypes.memmove(x.ctypes.data, values, x.nbytes)
    return x, Report(
        converged=bool(converged),
        reason=(reason.value or b"").decode(),
        iterations=int(get("iterations")),
        residual=get("residual"),
        seconds_per_iteration=get("seconds_per_iteration"),
        resumed_at=int(get("resumed_at")) if get("resumed_at") >= 0 else None,
        recoveries=[_recovery(solver, index) for index in range(int(get("recoveries")))],
        first_row=first.value,
        dead_ranks=int(get("dead_ranks")),
    )


def pcg(
    rows: Any,
    b: ArrayLike | None,
    comm: MPI.Comm | None = None,
    *,
    x0: ArrayLike | None = None,
    monitor: Callable[[int, float], object] | None = None,
    loader: Callable[[int], tuple[Any, ArrayLike, ArrayLike | None]] | None = None,
    **options: object,
) -> tuple[NDArray[numpy.float64], Report]:
    """Collective. Solves A x = b, and returns this rank's rows of x, and a report.

    `rows` are this rank's rows of A in scipy.sparse, with all columns; ranks hold consecutive rows.
    Spares and PRD ranks give None for both. The same call, after a crash, resumes. Not converging
    is no error: see the report.

    Keywords are the options of mpipmem-pcg, such as protect="local" or max_iter=100, and hints
    without their prefix. monitor(iteration, residual) is called on one rank. A spare that takes a
    dead rank's place calls loader(rank) for that rank's (rows, b, x0). Neither may communicate.
    """
    comm = _mpi.intracomm(comm)
    if options.get("spares") not in (None, 0, "0") and not loader:
        raise ValueError("spares need a loader, which gives them a dead rank's rows")
    if isinstance(options.get("symmetrize"), bool):
        options["symmetrize"] = "yes" if options["symmetrize"] else "no"
    solver = c_void_p()
    raised: list[BaseException] = []  # by callbacks, as nothing can pass through the library

    def watch(iteration: int, residual: float, _: object) -> None:
        try:
            if monitor and not raised:
                monitor(iteration, residual)
        except BaseException as error:
            raised.append(error)

    def load(_solver: object, part: int, _parts: int, _: object) -> int:
        try:
            assert loader
            _set_rows(solver, firsts[part], _convert(*loader(part)))
        except BaseException as error:
            raised.append(error)
            return MPI.ERR_OTHER
        return MPI.SUCCESS

    watcher, spares_loader = _Monitor(watch), _Loader(load)
    with _mpi.info_of(options, _OPTIONS) as info, _mpi.returning_errors(comm):
        call("pcg_create", handle(comm), handle(info), byref(solver))
    try:
        firsts = _give_rows(solver, comm, rows, b, x0)
        if monitor:
            call("pcg_set_monitor", solver, watcher, None)
        if loader:
            call("pcg_set_loader", solver, spares_loader, None)
        try:
            call("pcg_solve", solver)
        finally:
            if raised:
                raise raised[0]
        return _results(solver)
    finally:
        call("pcg_free", byref(solver))
