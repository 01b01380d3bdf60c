"""Persistent RMA windows."""

from __future__ import annotations

import operator
from ctypes import byref, c_int, c_int64
from typing import Any

import numpy
from mpi4py import MPI
from numpy.typing import DTypeLike, NDArray

from . import _mpi
from ._mpi import Error, call, handle


class Window(MPI.Win):
    """An mpi4py Win whose memory can be persisted. Making it again under its name restores it.

    Making one is collective. Keywords are hints without their prefix, such as failsafe="log".
    """

    _memory: NDArray[numpy.uint8] | None = None

    @classmethod
    def allocate(
        cls,
        name: str,
        nbytes: int,
        comm: MPI.Comm | None = None,
        *,
        disp_unit: int = 1,
        **hints: object,
    ) -> Window:
        """MPI_Win_allocate. A new window is zeroed."""
        window = cls._make(MPI.Win.Allocate, operator.index(nbytes), disp_unit, name, comm, hints)
        _mpi.library().mpipmem_python_take_window_memory(handle(window))
        window._memory = _mpi.own(window.Get_attr(MPI.WIN_BASE) or 0, operator.index(nbytes))
        return window

    @classmethod
    def create(
        cls,
        name: str,
        array: NDArray[Any],
        comm: MPI.Comm | None = None,
        *,
        disp_unit: int = 1,
        **hints: object,
    ) -> Window:
        """MPI_Win_create on the caller's array, which is overwritten if there is a version."""
        if not isinstance(array, numpy.ndarray) or array.dtype.hasobject:
            raise TypeError("a window's memory must be a NumPy array of plain data")
        if not (array.flags.c_contiguous and array.flags.writeable):
            raise ValueError("a window's memory must be writable, and contiguous in C order")
        memory = array.reshape(-1).view(numpy.uint8)
        window = cls._make(MPI.Win.Create, memory, disp_unit, name, comm, hints)
        window._memory = memory
        return window

    @classmethod
    def _make(
        cls,
        make: Any,
        memory: object,
        disp_unit: int,
        name: str,
        comm: MPI.Comm | None,
        hints: dict[str, object],
    ) -> Window:
        comm = _mpi.intracomm(comm)
        _mpi.encode(name)
        if not name:
            raise ValueError("a persistent window needs a name")
        with _mpi.info_of({**hints, "name": name}) as info, _mpi.returning_errors(comm):
            try:
                window = cls(make(memory, disp_unit, info, comm))
            except MPI.Exception as error:
                raise Error(error.Get_error_code()) from None
        window.Set_errhandler(MPI.ERRORS_RETURN)
        _mpi.hold(window)
        _mpi.library().mpipmem_python_free_window_at_end(handle(window))
        return window

    @staticmethod
    def delete(name: str, comm: MPI.Comm | None = None, **hints: object) -> None:
        """Collective. Deletes a window that is not open."""
        comm = _mpi.intracomm(comm)
        with _mpi.info_of(hints) as info, _mpi.returning_errors(comm):
            call("win_delete", handle(comm), _mpi.encode(name), handle(info))

    def array(self, dtype: DTypeLike = numpy.uint8) -> NDArray[Any]:
        """This rank's memory as a flat array, which stays valid after Free()."""
        if self._memory is None:
            raise Error(MPI.ERR_WIN, "mpipmem: use Window.allocate or Window.create")
        return self._memory.view(dtype)

    def _handle(self) -> object:
        if self == MPI.WIN_NULL or MPI.Is_finalized():
            raise Error(MPI.ERR_WIN, "mpipmem: the window has been freed")
        return handle(self)

    @property
    def version(self) -> int:
        """How many persists this rank's memory reflects."""
        version = c_int64()
        call("win_version", self._handle(), byref(version))
        return version.value

    def Fence_persist(self, assertion: int = 0) -> None:
        """Fence(), then one version on all ranks or on none."""
        call("win_fence_persist", operator.index(assertion), self._handle())

    def Wait_persist(self) -> None:
        """Wait(), then a version of this rank's memory."""
        call("win_wait_persist", self._handle())

    def Test_persist(self) -> bool:
        """Test(), then a version of this rank's memory if that was true."""
        flag = c_int()
        call("win_test_persist", self._handle(), byref(flag))
        return bool(flag)

    def Flush_persist(self, rank: int) -> None:
        """Flush(), then a version of the memory of `rank`."""
        call("win_flush_persist", operator.index(rank), self._handle())

    def Unlock_persist(self, rank: int) -> None:
        """The same, then Unlock(): the version is made while the lock is held."""
        call("win_unlock_persist", operator.index(rank), self._handle())

    fence_persist = Fence_persist
    wait_persist = Wait_persist
    test_persist = Test_persist
    flush_persist = Flush_persist
    unlock_persist = Unlock_persist

    def Free(self) -> None:
        """Collective. Keeps the versions, and makes none."""
        self._handle()
        try:
            super().Free()
        except MPI.Exception as error:
            raise Error(error.Get_error_code()) from None
        finally:
            if self == MPI.WIN_NULL and self._memory is not None:
                _mpi.release(self)

    def free(self) -> None:
        """Free(), unless that has been done."""
        if self != MPI.WIN_NULL and not MPI.Is_finalized():
            self.Free()
