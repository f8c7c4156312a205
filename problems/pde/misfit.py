"""The misfit of the state at sensors: half the weighted sum of the squares of (model - reading)."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import ufl
from dolfinx import fem

from pdeopt.errors import InputError
from pdeopt.meshes.cells import Cells
from pdeopt.problems.fem.sensors import sensor_matrix
from pdeopt.problems.pde.spaces import scalar_parts, standalone
from pdeopt.problems.pde.state import State
from pdeopt.problems.pde.terms import Term
from pdeopt.problems.pde.time import TimeSteps
from pdeopt.readings import Readings, read_readings


class Misfit(Term):
    """`field` is the state or one component of it, such as `u[0]` or the pressure from `ufl.split`.

    The readings come from a `table`, as in a study; or else from `points` (m, d) and `values` (m,), with `times` in a
    transient problem and optionally deviations `sigma`.
    """

    def __init__(
        self,
        field: ufl.classes.Expr,
        table: str | Path | Readings | None = None,
        *,
        points: Any = None,
        values: Any = None,
        times: Any = None,
        sigma: Any = None,
    ) -> None:
        no_arrays = all(array is None for array in (points, values, times, sigma))
        from_table = isinstance(table, str | Path | Readings) and no_arrays
        from_arrays = table is None and points is not None and values is not None
        if not from_table and not from_arrays:
            raise InputError("write either Misfit(u, 'readings.csv') or Misfit(u, points=..., values=...)")
        self.field = field
        self._table = table
        self._arrays = (points, values, times, 1.0 if sigma is None else sigma)
        self.file = Path(table).absolute() if isinstance(table, str | Path) else None

    def readings(self, dim: int, timed: bool) -> Readings:
        if isinstance(self._table, str | Path):
            return read_readings(Path(self._table), dim, timed=timed)
        return self._table or _from_arrays(dim, *self._arrays)


def _from_arrays(dim: int, points: Any, values: Any, times: Any, sigma: Any) -> Readings:
    try:
        points = np.reshape(points, (-1, 1)) if dim == 1 and np.ndim(points) == 1 else points
        points = np.array(points, float, ndmin=2)
        m = len(points)
        values = np.broadcast_to(np.array(values, float), m)
        sigma = np.broadcast_to(np.array(sigma, float), m)
        time = np.broadcast_to(np.array(0 if times is None else times, float), m)
    except (TypeError, ValueError):
        raise InputError("Misfit: give points as (m, d), and m numbers each for values, times and sigma") from None
    if points.ndim != 2 or points.shape[1] < dim or points[:, dim:].any():
        raise InputError(f"Misfit: points has the shape {points.shape}; give a row of {dim} coordinates for each")
    if not all(np.isfinite(array).all() for array in (points, values, sigma, time)) or (sigma <= 0).any():
        raise InputError("Misfit: every point, value and time must be finite, and every sigma positive")
    places, first, place = np.unique(points[:, :dim], axis=0, return_index=True, return_inverse=True)
    labels = [f"Misfit: point {i + 1}" for i in first]
    return Readings(
        path=Path("Misfit"),
        start=places,
        end=places,
        labels=labels,
        names=labels,
        conditions=[{}],
        place=place,
        sensor=place,
        condition=np.zeros(m, int),
        rows=np.arange(1, m + 1),
        value=values,
        weight=sigma**-2,
        absolute=True,
        below=np.zeros(m, bool),
        time=None if times is None else time,
        schedule=[],
        notes=[],
    )


class Sensors:
    """A `Misfit` on its mesh. A reading between two steps is compared with the straight line between their states.

    `model` and `errors` have an entry for each reading.
    """

    def __init__(self, misfit: Misfit, factor: float, state: State) -> None:
        msh = state.V.mesh
        if msh.geometry.dim != msh.topology.dim:
            raise InputError("Misfit: sensors cannot be placed on a curve or a surface in space; use a form")
        readings = misfit.readings(msh.geometry.dim, timed=state.time is not None)
        if state.comm.rank == 0:
            for note in readings.notes:
                warnings.warn(note, stacklevel=4)
        space, rows = standalone(_component_space(state.V, _component(misfit.field, state.u)))
        S = sensor_matrix(space, Cells(msh), readings.start, readings.end, readings.labels)
        self._S = sp.csr_array((S.data, rows[S.indices], S.indptr), shape=(S.shape[0], state.dofs.local))
        self._state = state
        self._readings = readings
        self._shares = _time_shares(readings, state.time)
        self._weight = factor * readings.weight
        self.count = len(readings.value)

    def add_share(self, n: int, model: np.ndarray) -> None:
        """Add what this rank's part of u_n, which the state holds, gives to the model's readings."""
        which, share = self._at(n)
        if len(which):
            at_places = self._S @ self._state.u.x.array
            model[which] += share * at_places[self._readings.place[which]]

    def errors(self, model: np.ndarray) -> np.ndarray:
        """Model minus reading, from each rank's share of the model."""
        errors = self._state.dofs.total(model) - self._readings.value
        errors[self._readings.below & (errors < 0)] = 0  # under the detection limit, as the reading says
        return errors

    def value(self, errors: np.ndarray) -> float:
        return float(self._weight @ errors**2 / 2)

    def load(self, n: int, errors: np.ndarray) -> np.ndarray | float:
        """The derivative of the value by u_n."""
        which, share = self._at(n)
        if not len(which):
            return 0.0
        slopes = share * self._weight[which] * errors[which]
        at_places = np.bincount(self._readings.place[which], slopes, self._S.shape[0])
        return self._state.dofs.collect(at_places @ self._S)

    def residuals(self, errors: np.ndarray) -> np.ndarray:
        return np.sqrt(self._weight) * errors

    def jacobian(self, errors: np.ndarray, tangents: np.ndarray) -> np.ndarray:
        dofs = self._state.dofs
        slopes = dofs.total(self._S @ dofs.share(tangents))[self._readings.place]
        is_felt = ~self._readings.below | (errors > 0)
        return (is_felt * np.sqrt(self._weight))[:, None] * slopes

    def _at(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The readings that u_n has a share in, and those shares."""
        row = slice(self._shares.indptr[n], self._shares.indptr[n + 1])
        return self._shares.indices[row], self._shares.data[row]


def _time_shares(readings: Readings, time: TimeSteps | None) -> sp.csr_array:
    """(steps + 1, readings): the share of each state in each reading."""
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


def _component(field: Any, u: fem.Function) -> int:
    if field is u and u.ufl_shape in ((), (1,)):
        return 0
    if isinstance(field, ufl.classes.Indexed) and field.ufl_operands[0] is u and not field.ufl_free_indices:
        return int(np.ravel_multi_index([int(i) for i in field.ufl_operands[1]], u.ufl_shape))
    raise InputError(
        f"Misfit: the field is {field!s:.60}; give the state if it is scalar, or else one component of it, such as "
        "u[0]. For several components, add a Misfit for each"
    )


def _component_space(V: fem.FunctionSpace, component: int) -> fem.FunctionSpace:
    parts = scalar_parts(V)
    sizes = np.cumsum([np.prod(part.value_shape, dtype=int) for part in parts])
    if sizes[-1] == np.prod(V.value_shape):  # a symmetric tensor has fewer parts than components
        part = parts[np.searchsorted(sizes, component, "right")]
        if part.ufl_element().family_name == "P":
            return part
    raise InputError("Misfit: sensors can read only a component in a Lagrange space; use a form for this one")
