"""Compiled forms that are assembled again only when a number in them has changed.

Vectors hold the rows that this rank owns. An empty form is zero, and costs nothing.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import ufl
from dolfinx import fem
from dolfinx.fem import petsc
from mpi4py import MPI
from petsc4py import PETSc
from ufl.classes import Expr

from pdeopt.problems.fem.dofs import Dofs
from pdeopt.problems.pde.symbolic import Symbolic, contents

# Unless it may forget errno, the compiler calls exp and pow again for every use. It would warn of the unused
# tables in a derivative that only FFCx finds to be zero.
JIT = {"cffi_extra_compile_args": ["-O3", "-g0", "-fno-math-errno", "-Wno-unused-variable"]}


def arrays_in(items: Sequence[Symbolic], ignoring: Iterable[Expr] = ()) -> list[np.ndarray]:
    """Return views of the numbers in the constants and functions of some forms or expressions."""

    def found(kind: type) -> set:
        return {terminal for item in items for terminal in contents(item, kind)}.difference(ignoring)

    constants = [constant.value for constant in found(fem.Constant)]
    return constants + [function.x.array for function in found(fem.Function)]


def anywhere(comm: MPI.Comm, flag: bool) -> bool:
    """Return whether the flag is set on any rank. With a buffer that takes one exchange, and with pickle two."""
    if comm.size == 1:
        return flag
    found = np.array(flag, bool)
    comm.Allreduce(MPI.IN_PLACE, found, MPI.LOR)
    return bool(found)


class Watch:
    """Sees a change in some arrays on any rank, be it the problem's doing or its user's."""

    def __init__(self, comm: MPI.Comm, arrays: list[np.ndarray]) -> None:
        self._comm = comm
        self._arrays = arrays
        self._seen: list[bytes] | None = None

    def remember(self) -> None:
        self._seen = [array.tobytes() for array in self._arrays]

    def changed(self) -> bool:
        """Return whether the arrays have changed since they were last remembered, and remember them. Collective."""
        before = self._seen
        self.remember()
        return anywhere(self._comm, self._seen != before)


def compile_form(form: ufl.Form) -> fem.Form | None:
    return None if form.empty() else fem.form(form, jit_options=JIT)


def identity_of(form: ufl.Form) -> tuple:
    """Return a key that two forms share only if they assemble to the same, whatever the values of their data."""
    if form.empty():
        return ()
    spaces = [id(argument.ufl_function_space()) for argument in form.arguments()]
    tags = [id(integral.subdomain_data()) for integral in form.integrals()]
    return form.signature(), *spaces, *tags, *map(id, form.coefficients()), *map(id, form.constants())


class Vector:
    def __init__(self, form: ufl.Form, dofs: Dofs, watch: Watch) -> None:
        self._form = compile_form(form)
        self._dofs = dofs
        self._watch = watch
        self._values = np.zeros(dofs.owned)

    def values(self) -> np.ndarray:
        """Return the assembled rows, which the caller must not write to."""
        if self._form is not None and self._watch.changed():
            self._values = self._dofs.collect(fem.assemble_vector(np.zeros(self._dofs.local), self._form))
        return self._values


class Matrix:
    """Of a square array of forms. A rank holds its rows of the first block, then those of the second, and so on."""

    def __init__(self, blocks: Sequence[Sequence[ufl.Form]], watch: Watch) -> None:
        self._blocks = blocks  # which keeps alive what `identity_of` has named by its address
        compiled = [[compile_form(form) for form in row] for row in blocks]
        self._form = compiled if len(compiled) > 1 else compiled[0][0]
        self._watch = watch
        self.assemblies = 0
        self.mat: PETSc.Mat = petsc.create_matrix(self._form)
        self._right, self._left = self.mat.createVecs()

    def update(self) -> None:
        if self._watch.changed():
            self.mat.zeroEntries()
            petsc.assemble_matrix(self.mat, self._form)
            self.mat.assemble()
            self.assemblies += 1

    def times(self, x: np.ndarray, transpose: bool = False) -> np.ndarray:
        """Multiply by the matrix of the last `update`."""
        given, product = (self._left, self._right) if transpose else (self._right, self._left)
        given.array[:] = x
        (self.mat.multTranspose if transpose else self.mat.mult)(given, product)
        return product.array_r.copy()

    def close(self) -> None:
        for item in self.mat, self._left, self._right:
            item.destroy()
