"""A function that knows whether a copy may have been made of it.

A copy of a control does not follow the control, so an equation that holds one has a wrong gradient, and no Taylor test
shows that. A Parameter gives its copies away by being NaN at first. A Field has to hold its start, so it is traced.
"""

from typing import Any

import numpy as np
from dolfinx import fem, la
from mpi4py import MPI


class Traced(fem.Function):
    _read = False  # It has been copied, interpolated, or put into a compiled form or expression.
    _exposed = False  # Its array has been handed out, which may have been for writing.
    _trusted = False

    def may_have_filled(self, arrays: list[np.ndarray]) -> bool:
        """Return whether any of these arrays of other functions may have been computed from its values. Collective."""
        is_equal = np.array([self._exposed and np.array_equal(array, self._x.array) for array in arrays])
        comm = self.function_space.mesh.comm
        is_suspect = comm.allreduce(self._read or np.all(comm.allgather(is_equal), axis=0).any(), MPI.LOR)
        return is_suspect and not self._trusted

    def trust_copies(self) -> None:
        """From its first problem on, it holds results, and what is computed from those is meant as data."""
        self._trusted = True

    @property
    def _cpp_object(self) -> Any:
        """DOLFINx reaches a function's values through this attribute."""
        self._read = True
        return self._cpp

    @_cpp_object.setter
    def _cpp_object(self, function: Any) -> None:
        self._cpp = function

    @property
    def x(self) -> la.Vector:
        self._exposed = True
        return self._x

    @property
    def name(self) -> str:
        return self._cpp.name

    @name.setter
    def name(self, name: str) -> None:
        self._cpp.name = name

    def interpolate(self, *source: Any, **where: Any) -> None:
        """Writing to the field does not count as reading it."""
        was_read = self._read
        super().interpolate(*source, **where)
        self._read = was_read

    def copy(self) -> fem.Function:
        self._read = True
        return super().copy()
