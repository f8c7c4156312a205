"""The model's side of a `Misfit`: the values that it predicts for the readings, and their derivatives.

A field is any scalar expression. In each cell that holds a sensor it is interpolated by a polynomial of its own degree,
and the sensor reads that. So a polynomial field is read exactly, and any other to a higher order than the state has.
A sensor stays where it is in space, so a mesh that moves by d carries the field past it, and it reads -d · grad more.
"""

import warnings
from typing import TYPE_CHECKING

import basix
import numpy as np
import scipy.sparse as sp
from ufl.algorithms import estimate_total_polynomial_degree, expand_derivatives

from pdeopt.errors import InputError, SolveFailed
from pdeopt.meshes.cells import Cells, tabulate
from pdeopt.problems.fem.dofs import rows_of_nodes
from pdeopt.problems.fem.sensors import locate_samples, sensor_samples
from pdeopt.problems.pde.graph import Graph
from pdeopt.problems.pde.misfit import Misfit
from pdeopt.problems.pde.sampling import Sampled, Sampling
from pdeopt.problems.pde.symbolic import depends
from pdeopt.problems.pde.time import TimeSteps
from pdeopt.problems.pde.variables import Arrays, Variable, add

if TYPE_CHECKING:
    from pdeopt.readings import Readings

HIGHEST_DEGREE = 6  # That is exact for the cube of a quadratic state, and keeps the compiled expressions small.


class Sensors:
    """A `Misfit` on its mesh. A reading between two steps is compared with the straight line between their fields.

    A method that is given a step n reads that step from the variables.
    """

    def __init__(self, misfit: Misfit, graph: Graph) -> None:
        field, time, self._mesh = expand_derivatives(misfit.field), graph.statement.time, graph.store.mesh
        msh, self._geometry = self._mesh, graph.geometry
        if msh.geometry.dim != msh.topology.dim:
            raise InputError("Misfit: sensors cannot be placed on a curve or a surface in space; use a form")
        if time and depends(field, time.previous):
            raise InputError("Misfit: the field depends on previous; write it in the state u alone, or use OverTime")
        self.readings = readings = misfit.readings(msh.geometry.dim, timed=time is not None)
        for note in readings.notes if msh.comm.rank == 0 else ():
            warnings.warn(note, stacklevel=6)
        self._shares = _time_shares(readings, time)
        with_start = {*graph.statement.clock, *(each.state.function for each in graph.evolving)}
        if self._shares.indptr[1] and depends(field, graph.by_step - with_start):
            raise InputError(
                f"{readings.path}: a reading comes before the end of the first step, but the field holds something "
                "without an initial value, such as a state without previous; drop that reading"
            )
        degree = min(int(np.max(estimate_total_polynomial_degree(field))), HIGHEST_DEGREE)
        # Its points lie inside the cell, since a field such as 1 / u may be undefined on a wall.
        family, variant = basix.ElementFamily.P, basix.LagrangeVariant.gl_centroid
        self._element = basix.create_element(family, msh.basix_cell(), degree, variant, discontinuous=True)
        cells = Cells(msh)
        self._samples = sensor_samples(cells, readings.start, readings.end)
        self._sampled = Sampled(field, self._place(cells), graph.stepping)
        self._moved = graph.stepping.watch([])
        self._is_lost = False  # The last search for the sensors has failed.

    def add_readings(self, n: int, predictions: np.ndarray, direction: Arrays | None) -> None:
        """Add this rank's share of what step n gives to the (m,) predictions, or to their change in a direction."""
        which, shares = self._at(n)
        if not len(which):
            return
        self._follow_mesh()
        if direction is None:
            at_places = self._sampled.values()
        else:
            changes = (matrix @ w.dofs.share(direction[w]) for w, matrix in self._jacobians() if w in direction)
            at_places = sum(changes, np.zeros(len(self.readings.start)))
        predictions[which] += shares * at_places[self.readings.place[which]]

    def pull_back(self, n: int, weights: np.ndarray, load: Arrays) -> None:
        """Add the derivatives of step n's share in a weighted sum of the predictions."""
        which, shares = self._at(n)
        if len(which):
            self._follow_mesh()
            at_places = np.bincount(self.readings.place[which], shares * weights[which], len(self.readings.start))
            for w, matrix in self._jacobians():
                add(load, w, w.dofs.collect(at_places @ matrix))

    def _at(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the readings in which the field at step n has a share, and those shares."""
        row = slice(*self._shares.indptr[n : n + 2])
        return self._shares.indices[row], self._shares.data[row]

    def _jacobians(self) -> list[tuple[Variable, sp.csr_array]]:
        found = [(w, self._sampled.jacobian(w)) for w in self._sampled.inputs]
        return [*found, (self._geometry, self._carried_past(self._geometry))] if self._geometry else found

    def _follow_mesh(self) -> None:
        if self._geometry and (self._moved.changed() or self._is_lost):
            self._is_lost = True
            try:
                self._sampled.sampling = self._place(Cells(self._mesh))
            except InputError as error:
                raise SolveFailed(f"after the displacement, {str(error).partition(';')[0]}") from None
            self._is_lost = False

    def _place(self, cells: Cells) -> Sampling:
        self._found = sensor, weight, cell, X = locate_samples(cells, *self._samples, self.readings.labels)
        self._cells, size = cells, self._element.dim
        used, self._number = np.unique(cell, return_inverse=True)
        entries = weight[:, None] * tabulate(self._element, X, 0)[0]
        where = np.repeat(sensor, size), (size * self._number[:, None] + np.arange(size)).ravel()
        weights = sp.csr_array((entries.ravel(), where), (len(self.readings.start), size * len(used)))
        return Sampling(self._mesh, self._element.points, used.astype(np.int32), weights)

    def _carried_past(self, geometry: Variable) -> sp.csr_array:
        """Return the derivative of -d · grad(polynomial) at the places by the displacement's local rows."""
        (sensor, weight, cell, X), dim = self._found, self._mesh.geometry.dim
        values = self._sampled.sampling.at_points(self._sampled.compiled).reshape(-1, self._element.dim)[self._number]
        by_reference = np.einsum("asn,sn->sa", tabulate(self._element, X, 1)[1:], values)
        J = self._cells.jacobian(cell, X[:, None]).reshape(-1, dim, dim)
        gradient = np.linalg.solve(J.swapaxes(1, 2), by_reference[..., None])[..., 0]
        basis = tabulate(geometry.space.element.basix_element, X, 0)[0]
        entries = -weight[:, None, None] * basis[..., None] * gradient[:, None]
        columns = rows_of_nodes(geometry.space.dofmap.list[cell], dim)
        where = np.repeat(sensor, basis.shape[1] * dim), columns
        return sp.csr_array((entries.ravel(), where), (len(self.readings.start), geometry.dofs.local))


def _time_shares(readings: "Readings", time: TimeSteps | None) -> sp.csr_array:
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
