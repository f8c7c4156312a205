"""Compiled forms that are assembled again only when a number in them has changed.

Vectors hold the rows that this rank owns. An empty form is zero, and costs nothing.
"""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.fem import petsc
from mpi4py import MPI
from petsc4py import PETSc
from ufl.classes import Expr

from pdeopt.problems.fem.dofs import Dofs
from pdeopt.problems.pde.symbolic import Symbolic, contents

# Unless it may forget errno, the compiler calls exp and pow again for every use.
JIT = {"cffi_extra_compile_args": ["-O3", "-g0", "-fno-math-errno"]}


def arrays_in(items: Sequence[Symbolic], ignoring: Iterable[Expr] = ()) -> list[np.ndarray]:
    """Views of the numbers in the constants and functions of some forms or expressions."""

    def found(kind: type) -> set:
        return {terminal for item in items for terminal in contents(item, kind)}.difference(ignoring)

    constants = [constant.value for constant in found(fem.Constant)]
    return constants + [function.x.array for function in found(fem.Function)]


class Watch:
    """Sees a change in some arrays on any rank, be it the problem's doing or its user's."""

    def __init__(self, comm: MPI.Comm, arrays: list[np.ndarray]) -> None:
        self._comm = comm
        self._arrays = arrays
        self._seen: list[bytes] | None = None

    @classmethod
    def of(cls, item: Symbolic, comm: MPI.Comm) -> Self:
        """Constants are the same on all ranks, which therefore need to confer only about functions."""
        return cls(comm if contents(item, fem.Function) else MPI.COMM_SELF, arrays_in([item]))

    def remember(self) -> None:
        self._seen = [array.tobytes() for array in self._arrays]

    def changed(self) -> bool:
        """Since they were last remembered, which this does too. Collective."""
        before = self._seen
        self.remember()
        changed = self._seen != before
        return self._comm.allreduce(changed, MPI.LOR) if self._comm.size > 1 else changed


def compile_form(form: ufl.Form) -> fem.Form | None:
    return None if form.empty() else fem.form(form, jit_options=JIT)


class Vector:
    def __init__(self, form: ufl.Form, dofs: Dofs) -> None:
        self._form = compile_form(form)
        self._dofs = dofs
        self._watch = Watch.of(form, dofs.comm)
        self._values = np.zeros(dofs.owned)

    def values(self) -> np.ndarray:
        """Not to be written to."""
        if self._form is not None and self._watch.changed():
            self._values = self._dofs.collect(fem.assemble_vector(np.zeros(self._dofs.local), self._form))
        return self._values


class Matrix:
    def __init__(self, form: ufl.Form, comm: MPI.Comm) -> None:
        self._form = compile_form(form)
        self._watch = Watch.of(form, comm)
        self.mat: PETSc.Mat = petsc.create_matrix(self._form)
        self._x, self._y = self.mat.createVecs()

    def update(self) -> bool:
        """Whether it had to be assembled."""
        if not self._watch.changed():
            return False
        self.mat.zeroEntries()
        petsc.assemble_matrix(self.mat, self._form)
        self.mat.assemble()
        return True

    def times(self, x: np.ndarray, transpose: bool = False) -> np.ndarray:
        """With the matrix of the last `update`."""
        multiply = self.mat.multTranspose if transpose else self.mat.mult
        self._x.array[:] = x
        multiply(self._x, self._y)
        return self._y.array_r.copy()

    def close(self) -> None:
        for item in self.mat, self._x, self._y:
            item.destroy()


class Partials:
    """Derivatives by all the parameters, from `Parameters.gradient_form`."""

    def __init__(self, form: ufl.Form, size: int) -> None:
        self._form = compile_form(form)
        self._size = size

    def values(self) -> np.ndarray | float:
        """This rank's share."""
        return 0.0 if self._form is None else fem.assemble_vector(np.zeros(self._size), self._form)
