"""Compiled forms that are assembled again only when a number in them has changed.

Vectors hold the rows that this rank owns. An empty form is zero, and costs nothing.
"""

from collections.abc import Sequence

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.fem import petsc
from mpi4py import MPI
from petsc4py import PETSc
from ufl.classes import Expr, Zero

from pdeopt.problems.dofs import Dofs
from pdeopt.problems.pde.symbolic import Symbolic, contents, partials, separate

# Unless it may forget errno, the compiler calls exp and pow again for every use.
JIT = {"cffi_extra_compile_args": ["-O3", "-g0", "-fno-math-errno"]}


class Watch:
    """Sees a change in the constants and functions of some forms, be it the problem's doing or its user's."""

    def __init__(
        self, comm: MPI.Comm, *items: Symbolic, ignoring: Sequence[Expr] = (), bcs: Sequence[fem.DirichletBC] = ()
    ) -> None:
        constants, functions = (
            {found for item in items for found in contents(item, kind)} - set(ignoring)
            for kind in (fem.Constant, fem.Function)
        )
        self._arrays = [constant.value for constant in constants] + [function.x.array for function in functions]
        self._arrays += [bc.g.x.array if hasattr(bc.g, "x") else bc.g.value for bc in bcs]
        self._comm = comm if (functions or bcs) and comm.size > 1 else None
        self._seen: list[np.ndarray] | None = None

    def changed(self) -> bool:
        """Since the last call. Collective."""
        changed = self._seen is None or not all(map(np.array_equal, self._arrays, self._seen))
        if changed:
            self._seen = [array.copy() for array in self._arrays]
        return bool(self._comm.allreduce(changed)) if self._comm else changed


def compile_form(form: ufl.Form) -> fem.Form | None:
    return None if form.empty() else fem.form(form, jit_options=JIT)


class Vector:
    def __init__(self, form: ufl.Form, dofs: Dofs) -> None:
        self._form, self._dofs, self._watch = compile_form(form), dofs, Watch(dofs.comm, form)
        self._values = np.zeros(dofs.owned)

    def __call__(self) -> np.ndarray:
        """Not to be written to."""
        if self._form is not None and self._watch.changed():
            self._values = self._dofs.collect(fem.assemble_vector(np.zeros(self._dofs.local), self._form))
        return self._values


class Matrix:
    def __init__(self, form: ufl.Form, comm: MPI.Comm) -> None:
        self._form, self._watch = compile_form(form), Watch(comm, form)
        self.A: PETSc.Mat = petsc.create_matrix(self._form)
        self._x, self._y = self.A.createVecs()

    def update(self) -> bool:
        """Whether it had to be assembled."""
        if changed := self._watch.changed():
            self.A.zeroEntries()
            petsc.assemble_matrix(self.A, self._form)
            self.A.assemble()
        return changed

    def times(self, x: np.ndarray, transpose: bool = False) -> np.ndarray:
        self._x.array[:] = x
        (self.A.multTranspose if transpose else self.A.mult)(self._x, self._y)
        return self._y.array_r.copy()

    def close(self) -> None:
        for item in self.A, self._x, self._y:
            item.destroy()


class Partials:
    """The derivatives of a scalar form by all the parameters, in one assembly against a constant test function.

    Those that depend on any of `varying` come from `now`, the others from `fixed`. The values are this rank's share.
    """

    def __init__(
        self, form: ufl.Form, parameters: Sequence[fem.Constant], R: fem.FunctionSpace, varying: Sequence[Expr] = ()
    ) -> None:
        q, integrals = ufl.TestFunction(R), []
        self._size = q.ufl_shape[0]
        for integral in form.integrals():
            side = q("+") if integral.integral_type() == "interior_facet" else q
            slopes = enumerate(partials(integral.integrand(), parameters))
            integrals += [integral.reconstruct(slope * side[i]) for i, slope in slopes if not isinstance(slope, Zero)]
        self._now, self._fixed = map(compile_form, separate(ufl.Form(integrals), varying))

    def now(self) -> np.ndarray:
        return self._assemble(self._now)

    def fixed(self) -> np.ndarray:
        return self._assemble(self._fixed)

    def _assemble(self, form: fem.Form | None) -> np.ndarray:
        return np.zeros(self._size) if form is None else fem.assemble_vector(np.zeros(self._size), form)


def constants_space(V: fem.FunctionSpace, size: int) -> fem.FunctionSpace:
    """Vectors that are the same everywhere on the mesh of V."""
    return fem.functionspace(V.mesh, basix.ufl.real_element(V.mesh.basix_cell(), (size,)))
