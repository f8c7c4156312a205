"""The model's side of a `Misfit` or a `Prior`: the values that it predicts for them, and their derivatives.

A field is any scalar expression. In each cell that holds a sensor it is interpolated by a polynomial of its own degree,
and the sensor reads that. So a polynomial field is read exactly, and any other to a higher order than the state has.
"""

import warnings
from functools import cached_property

import basix
import numpy as np
import scipy.sparse as sp
import ufl
from dolfinx import fem
from ufl.algorithms import estimate_total_polynomial_degree, expand_derivatives
from ufl.classes import Expr, Zero

from pdeopt.errors import InputError, SolveFailed
from pdeopt.meshes.cells import Cells
from pdeopt.problems.fem.sensors import cellwise_sensor_matrix
from pdeopt.problems.pde.assembly import JIT, Watch
from pdeopt.problems.pde.misfit import Misfit
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.symbolic import contents, depends, partials
from pdeopt.problems.pde.time import TimeSteps
from pdeopt.readings import Readings

HIGHEST_DEGREE = 6  # That is exact for the cube of a quadratic state, and keeps the compiled expressions small.


class Sensors:
    """A `Misfit` on its mesh. A reading between two steps is compared with the straight line between their fields.

    A method that is given a step n reads u_n from the state. Its results are this rank's share.
    """

    def __init__(self, misfit: Misfit, state: State) -> None:
        self._state, self._field, msh = state, expand_derivatives(misfit.field), state.V.mesh
        if msh.geometry.dim != msh.topology.dim:
            raise InputError("Misfit: sensors cannot be placed on a curve or a surface in space; use a form")
        if depends(self._field, state.previous):
            raise InputError("Misfit: the field depends on previous; write it in the state u alone, or use OverTime")
        self.readings = readings = misfit.readings(msh.geometry.dim, timed=state.time is not None)
        for note in readings.notes if state.comm.rank == 0 else ():
            warnings.warn(note, stacklevel=4)
        degree = min(int(np.max(estimate_total_polynomial_degree(self._field))), HIGHEST_DEGREE)
        # Its points lie inside the cell, since a field such as 1 / u may be undefined on a wall.
        variant = basix.LagrangeVariant.gl_centroid
        element = basix.create_element(basix.ElementFamily.P, msh.basix_cell(), degree, variant, discontinuous=True)
        self._points = element.points
        self._cells, self._weights = cellwise_sensor_matrix(
            element, Cells(msh), readings.start, readings.end, readings.labels
        )
        self._shares = _time_shares(readings, state.time)
        self._value = self._compiled(self._field)
        by_state = expand_derivatives(ufl.derivative(self._field, state.u, ufl.TestFunction(state.V)))
        self._by_state, self._watch = self._compiled(by_state), Watch.of(by_state, state.comm)
        self._matrix = sp.csr_array((len(readings.start), state.dofs.local))

    def values(self, n: int) -> np.ndarray | float:
        """Return what step n adds to the (m,) predictions."""
        shares = self._at(n)
        return shares @ (self._weights @ self._evaluated(self._value, 1)[:, 0]) if shares.nnz else 0.0

    def load(self, n: int, weights: np.ndarray) -> np.ndarray | float:
        """Return the derivative of a weighted sum of the predictions by u_n, on the owned rows."""
        shares = self._at(n)
        return self._state.dofs.collect(weights @ shares @ self._state_matrix()) if shares.nnz else 0.0

    def derivatives(self, n: int, tangents: np.ndarray | None = None) -> np.ndarray | None:
        """Return what step n adds to the (m, d) Jacobian, if anything. Without du_n/dp, the state is held fixed."""
        shares = self._at(n)
        if not shares.nnz or (tangents is None and self._by_parameters is None):
            return None
        at_places = self._weights @ self._evaluated(self._by_parameters, len(self._state.parameters.names))
        if tangents is not None:
            at_places += self._state_matrix() @ self._state.dofs.share(tangents)
        return shares @ at_places

    def _at(self, n: int) -> sp.csr_array:
        """Return the (m, places) matrix of the shares that the field at step n has in the readings."""
        row, shape = slice(*self._shares.indptr[n : n + 2]), (len(self.readings.place), len(self.readings.start))
        if row.start == row.stop:
            return self._no_shares
        which = self._shares.indices[row]
        return sp.csr_array((self._shares.data[row], (which, self.readings.place[which])), shape)

    @cached_property
    def _no_shares(self) -> sp.csr_array:
        return sp.csr_array((len(self.readings.place), len(self.readings.start)))

    @cached_property
    def _by_parameters(self) -> fem.Expression | None:
        return self._compiled(ufl.as_vector(partials(self._field, self._state.parameters.items)))

    def _state_matrix(self) -> sp.csr_array:
        """Return the derivative of the field at the places by the state's local rows."""
        if self._by_state is not None and self._watch.changed():
            dofmap = self._state.V.dofmap
            width = dofmap.bs * dofmap.list.shape[1]
            rows = (dofmap.bs * dofmap.list[self._cells][..., None] + np.arange(dofmap.bs)).reshape(-1, width)
            entries = self._evaluated(self._by_state, width)
            layout = (
                entries.ravel(),
                np.repeat(rows, len(self._points), axis=0).ravel(),
                width * np.arange(len(entries) + 1),
            )
            self._matrix = self._weights @ sp.csr_array(layout, (len(entries), self._state.dofs.local))
        return self._matrix

    def _compiled(self, expression: Expr) -> fem.Expression | None:
        if isinstance(expression, Zero):
            return None
        return fem.Expression(expression, self._points, self._state.comm, jit_options=JIT)

    def _evaluated(self, expression: fem.Expression | None, width: int) -> np.ndarray:
        """Return a row for each point in each of the cells."""
        if expression is None or not len(self._cells):
            return np.zeros((self._weights.shape[1], width))
        return expression.eval(self._state.V.mesh, self._cells).reshape(-1, width)


class Priors:
    """A vector of expressions in the parameters alone. They are too small to be worth compiling."""

    def __init__(self, expressions: list[Expr], state: State) -> None:
        self._vector = vector = ufl.as_vector(expressions) if expressions else None
        self._components = expressions
        self._size = len(state.parameters.names)
        columns = partials(vector, state.parameters.items) if vector is not None else []
        entries = ((i, j, column[i]) for j, column in enumerate(columns) for i in range(len(expressions)))
        self._derivatives = [entry for entry in entries if not isinstance(entry[2], Zero)]

    def values(self) -> np.ndarray:
        return np.array(self._numbers(self._components))

    def jacobian(self) -> np.ndarray:
        jacobian = np.zeros((len(self._components), self._size))
        if self._derivatives:
            rows, columns, expressions = zip(*self._derivatives, strict=True)
            jacobian[rows, columns] = self._numbers(expressions)
        return jacobian

    def _numbers(self, expressions: list[Expr] | tuple[Expr, ...]) -> list[float]:
        constants = contents(self._vector, fem.Constant) if expressions else ()
        numbers = {constant: constant.value.tolist() for constant in constants}
        try:
            return [float(expression((), numbers)) for expression in expressions]
        except (ArithmeticError, ValueError, TypeError):
            raise SolveFailed("a prior's expression has no real value") from None


def _time_shares(readings: Readings, time: TimeSteps | None) -> sp.csr_array:
    """Return, as (steps + 1, readings), the share of each state in each reading."""
    m = len(readings.value)
    steps = time.steps if time else 1
    if (readings.time is None) != (time is None):
        fix = "have no times, which a transient problem needs" if time else "have times, but the problem is steady"
        raise InputError(f"{readings.path}: the readings {fix}")
    position = np.ones(m)
    if time and readings.time is not None:
        position = (readings.time - time.start) / time.dt
        outside = (position < -1e-9 * steps) | (position > (1 + 1e-9) * steps)
        if outside.any():
            raise InputError(
                f"{readings.path}, row {readings.rows[outside][0]}: the time {readings.time[outside][0]:g} is outside "
                f"the steps, from {time.start:g} to {time.start + steps * time.dt:g}; take more steps, or drop the row"
            )
    before = np.clip(np.floor(position), 0, steps - 1).astype(int)
    late = position - before
    rows = np.concatenate([before, before + 1])
    columns = np.tile(np.arange(m), 2)
    shares = sp.csr_array((np.concatenate([1 - late, late]), (rows, columns)), shape=(steps + 1, m))
    shares.eliminate_zeros()
    return shares
