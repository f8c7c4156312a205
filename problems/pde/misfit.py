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
from pdeopt.problems.dofs import Dofs
from pdeopt.problems.pde.data import standalone
from pdeopt.problems.pde.terms import Term
from pdeopt.problems.pde.time import TimeSteps
from pdeopt.problems.sensors import sensor_matrix
from pdeopt.study.readings import Readings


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
        from_table = isinstance(table, str | Path | Readings) and all(a is None for a in (points, values, times, sigma))
        if not from_table and (table is not None or points is None or values is None):
            raise InputError("write either Misfit(u, 'readings.csv') or Misfit(u, points=..., values=...)")
        self.field, self._table, self._arrays = field, table, (points, values, times, 1.0 if sigma is None else sigma)
        self.file = Path(table).absolute() if isinstance(table, str | Path) else None

    def readings(self, dim: int, timed: bool) -> Readings:
        if isinstance(self._table, str | Path):
            from pdeopt.study import read_readings

            return read_readings(Path(self._table), dim, timed=timed)
        return self._table or _from_arrays(dim, *self._arrays)


def _from_arrays(dim: int, points: Any, values: Any, times: Any, sigma: Any) -> Readings:
    try:
        points = np.reshape(points, (-1, 1)) if dim == 1 and np.ndim(points) == 1 else points
        points = np.array(points, float, ndmin=2)
        m = len(points)
        values, sigma, time = (
            np.broadcast_to(np.array(a, float), m) for a in (values, sigma, 0 if times is None else times)
        )
    except (TypeError, ValueError):
        raise InputError("Misfit: give points as (m, d), and m numbers each for values, times and sigma") from None
    if points.ndim != 2 or points.shape[1] < dim or points[:, dim:].any():
        raise InputError(f"Misfit: points has the shape {points.shape}; give a row of {dim} coordinates for each")
    if not all(np.isfinite(array).all() for array in (points, values, sigma, time)) or (sigma <= 0).any():
        raise InputError("Misfit: every point, value and time must be finite, and every sigma positive")
    places, first, place = np.unique(points[:, :dim], axis=0, return_index=True, return_inverse=True)
    labels = [f"Misfit: point {i + 1}" for i in first]
    return Readings(
        path=Path("Misfit"), start=places, end=places, labels=labels, names=labels, conditions=[{}], place=place,
        sensor=place, condition=np.zeros(m, int), rows=np.arange(1, m + 1), value=values, weight=sigma**-2,
        absolute=True, below=np.zeros(m, bool), time=None if times is None else time, schedule=[], notes=[],
    )  # fmt: skip


class Sensors:
    """A `Misfit` on its mesh. A reading between two steps is compared with the straight line between their states."""

    def __init__(self, misfit: Misfit, factor: float, u: fem.Function, dofs: Dofs, time: TimeSteps | None) -> None:
        V = u.function_space
        self._readings = readings = misfit.readings(V.mesh.geometry.dim, time is not None)
        for note in readings.notes if dofs.comm.rank == 0 else ():
            warnings.warn(note, stacklevel=4)
        space, rows = standalone(_component_space(V, _component(misfit.field, u)))
        S = sensor_matrix(space, Cells(V.mesh), readings.start, readings.end, readings.labels)
        self._S = sp.csr_array((S.data, rows[S.indices], S.indptr), shape=(S.shape[0], dofs.local))
        self._shares, self._weight, self._dofs = _time_shares(readings, time), factor * readings.weight, dofs
        self._model = self._weighted = np.zeros(len(readings.value))
        self.count, self.is_squares = len(readings.value), factor > 0

    def restart(self) -> None:
        self._model = np.zeros_like(self._model)

    def record(self, n: int, field: np.ndarray) -> None:
        """Take the readings that step n has a share in."""
        which, share = self._at(n)
        if len(which):
            self._model[which] += share * (self._S @ field)[self._readings.place[which]]

    def value(self) -> float:
        residual = self._dofs.total(self._model) - self._readings.value
        residual[self._readings.below & (residual < 0)] = 0  # under the detection limit, as the reading says
        self._weighted = self._weight * residual
        return float(self._weighted @ residual / 2)

    def residuals(self) -> np.ndarray:
        """Of the last `value`, which is half the sum of their squares."""
        return self._weighted / np.sqrt(np.where(self._weight > 0, self._weight, 1))

    def jacobian(self, tangents: np.ndarray) -> np.ndarray:
        """Of the residuals of a steady state, whose derivatives by the parameters are the columns of `tangents`."""
        slopes = self._dofs.total(self._S @ self._dofs.share(tangents))[self._readings.place]
        counts = ~self._readings.below | (self._weighted > 0)
        return (counts * np.sqrt(self._weight))[:, None] * slopes

    def load(self, n: int) -> np.ndarray | float:
        """The derivative of the last `value` by u_n."""
        which, share = self._at(n)
        if not len(which):
            return 0.0
        at_places = np.bincount(self._readings.place[which], share * self._weighted[which], self._S.shape[0])
        return self._dofs.collect(at_places @ self._S)

    def _at(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        row = slice(*self._shares.indptr[n : n + 2])
        return self._shares.indices[row], self._shares.data[row]


def _time_shares(readings: Readings, time: TimeSteps | None) -> sp.csr_array:
    """(steps + 1, readings): the share of each state in each reading."""
    m, steps = len(readings.value), time.steps if time else 1
    if (readings.time is None) != (time is None):
        fix = "have no times, which a transient problem needs" if time else "have times, but the problem is steady"
        raise InputError(f"{readings.path}: the readings {fix}")
    position = np.ones(m)
    if time and readings.time is not None:
        position = (readings.time - time.start) / time.dt
        if (outside := np.abs(position - steps / 2) > steps * (0.5 + 1e-9)).any():
            raise InputError(
                f"{readings.path}, row {readings.rows[outside][0]}: the time {readings.time[outside][0]:g} is outside "
                f"the steps, from {time.start:g} to {time.start + steps * time.dt:g}; take more steps, or drop the row"
            )
    before = np.clip(np.floor(position), 0, steps - 1).astype(int)
    late = position - before
    shares = sp.csr_array(
        (np.r_[1 - late, late], (np.r_[before, before + 1], np.tile(np.arange(m), 2))), (steps + 1, m)
    )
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
    parts = scalar_spaces(V)
    sizes = np.cumsum([np.prod(part.value_shape, dtype=int) for part in parts])
    part = parts[np.searchsorted(sizes, component, "right")]
    if part.ufl_element().family_name != "P" or sizes[-1] != np.prod(V.value_shape):
        raise InputError("Misfit: sensors can read only a component in a Lagrange space; use a form for this one")
    return part


def scalar_spaces(V: fem.FunctionSpace) -> list[fem.FunctionSpace]:
    """The parts of a space that have no parts themselves."""
    return [part for i in range(V.num_sub_spaces) for part in scalar_spaces(V.sub(i))] or [V]
