"""Persistent memory under mpi4py programs: states, windows, the solver, and the MPI-IO cache.

Import this before mpi4py.MPI. The import loads the library, and does not start MPI: the first use
of State, Window, pcg or Error does, as it imports mpi4py.MPI.
"""

import importlib
from typing import TYPE_CHECKING

from ._load import load

__all__ = ["Advice", "Error", "Recovery", "Report", "State", "Window", "load", "pcg"]

_MODULES = {
    "Advice": "_state",
    "Error": "_mpi",
    "Recovery": "_solver",
    "Report": "_solver",
    "State": "_state",
    "Window": "_window",
    "pcg": "_solver",
}

if TYPE_CHECKING:
    from ._mpi import Error
    from ._solver import Recovery, Report, pcg
    from ._state import Advice, State
    from ._window import Window
else:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})
