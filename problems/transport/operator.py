"""The transport equation assembled for one set of values: factorised once, for forward and adjoint solves."""

import dolfinx.fem.petsc
import numpy as np
import scipy.sparse as sp
from dolfinx import fem
from petsc4py import PETSc

from pdeopt.errors import InputError
from pdeopt.problems.fem.gathered import Solver, solver_for
from pdeopt.problems.fem.solver_choice import Use
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.wording import format_point

SINGULAR = (
    "the problem is singular{}: nothing takes the substance out, so it has no steady state. Give a boundary a `value` "
    'or a `transfer`, make one "open" where the wind leaves, or set physics.decay above 0'
)


class Operator:
    """Loads and fields are (local dofs, k) arrays; see `dofs`. Unless said otherwise, the boundary data are zero."""

    def __init__(self, transport: Transport, use: Use) -> None:
        self.transport, self._dofs, self._use = transport, transport.dofs, use
        self._state: tuple[Values, float] | None = None
        self._matrix: PETSc.Mat | None = None
        self._solver: Solver | None = None  # made for the first solve

    def expect(self, use: Use) -> None:
        """Choose the solver anew. The matrix stays."""
        if self._solver is not None:
            self._solver.close()
        self._solver, self._use = None, use

    def set(self, values: Values, rate: float = 0.0) -> None:
        """Assemble for these values of the formulas' names, unless that is done already."""
        if self._state == (values, rate):
            return
        transport, self._state = self.transport, None
        transport.coefficients.check(values)
        self.transport.set(values, rate)
        self._stabilised = transport.wind_dominates(values)
        form = transport.form("operator", self._stabilised)
        if self._matrix is None:
            self._matrix = dolfinx.fem.petsc.create_matrix(form)
        self._matrix.zeroEntries()
        dolfinx.fem.petsc.assemble_matrix(self._matrix, form, bcs=transport.bcs).assemble()
        self._refuse_singular(self._matrix, values)
        self._stabiliser = transport.stabiliser() if self._stabilised else None
        self._mass = transport.local_matrix(transport.form("mass", self._stabilised)) if rate else None
        self._state = dict(values), rate

    @property
    def mass(self) -> sp.csr_array:
        """What `rate` multiplies."""
        assert self._mass is not None
        return self._mass

    def stabilise(self, loads: np.ndarray, transpose: bool = False) -> np.ndarray:
        """Apply Z, which turns a source's load into a right-hand side, or its transpose to an adjoint field."""
        if self._stabiliser is None:
            return loads
        S, D = self._stabiliser
        if transpose:
            return loads + self._dofs.share(self._dofs.collect(S.T @ loads)) / D[:, None]
        return loads + S @ (self._dofs.share(self._dofs.collect(loads)) / D[:, None])

    def solve(self, right: np.ndarray, transpose: bool = False) -> np.ndarray:
        if self._solver is None:
            self._solver = solver_for(self._matrix, self.transport.dim, self._use, self.transport.petsc_options)
        b = np.array(right, order="F")
        b[self.transport.fixed_dofs] = 0
        self.transport.tally.solves += b.shape[1]
        return self._dofs.share(self._solver.solve(self._dofs.collect(b), transpose))

    def forward(self, loads: np.ndarray) -> np.ndarray:
        """Return the steady fields of these sources."""
        return self.solve(self.stabilise(loads))

    def adjoint(self, loads: np.ndarray) -> np.ndarray:
        """Apply the transpose of `forward`."""
        return self.stabilise(self.solve(loads, transpose=True), transpose=True)

    def driven(self, values: Values, right: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the field (local dofs, 1) that the boundary data make, with `right` added to the right-hand side."""
        assert self._state is not None
        if not self.transport.driven:
            return np.zeros((self._dofs.local, 1))
        self.transport.set(values, self._state[1])
        lift = self.transport.set_lift(values)
        data = fem.assemble_vector(self.transport.form("data", self._stabilised)).array
        return lift[:, None] + self.solve(data[:, None] + right)

    def field(self, values: Values, load: np.ndarray) -> np.ndarray:
        """Return the steady field (local dofs, 1) of one load together with the boundary data."""
        return self.driven(values, self.stabilise(load)) if self.transport.driven else self.forward(load)

    def close(self) -> None:
        self.expect(self._use)
        if self._matrix is not None:
            self._matrix.destroy()
        self._matrix = self._state = None

    def _refuse_singular(self, A: PETSc.Mat, values: Values) -> None:
        """Refuse A if a constant on a piece of the mesh solves the equation or its adjoint. No solver would."""
        ones, sums = A.createVecs()
        A.getDiagonal(sums)
        size = np.abs(sums.array_r)
        ones.set(1)
        leaking = np.zeros((len(size), 2))
        for column, multiply in zip(leaking.T, (A.mult, A.multTranspose), strict=True):
            multiply(ones, sums)
            column[:] = np.abs(sums.array_r) > 1e-13 * size
        ones.destroy()
        sums.destroy()
        where = "".join(f" ({name} = {value:g})" for name, value in values.items())
        if self._dofs.total(np.sum(~np.isfinite(size))):
            raise InputError(f"a formula in [physics] or [boundary] is undefined in part of a cell{where}")
        domain, leaking = self.transport.domain, self._dofs.share(leaking)
        for cells in domain.pieces:
            if not self._dofs.total(leaking[self.transport.V.dofmap.list[cells]].sum(axis=(0, 1))).all():
                low, high = map(format_point, domain.cells.box_of(cells))
                where += f" in the piece from {low} to {high}, which shares no node with the rest of the mesh"
                raise InputError(SINGULAR.format(where))
        if not self._dofs.total(leaking.sum(axis=0)).all():
            raise InputError(SINGULAR.format(where))
