"""The terms of an objective that compare the model with what is known: readings of the state, and priors."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import ufl
from ufl import classes

from pdeopt.errors import InputError, suggest
from pdeopt.inference import misfit as likelihood
from pdeopt.problems.pde.symbolic import as_floats, components, is_uniform
from pdeopt.problems.pde.terms import Term

if TYPE_CHECKING:  # The readers of tables take a tenth of a second to import, which only a fit should pay.
    from pdeopt.readings import Readings

COMPARISONS, FITTED_BACKGROUNDS = ("squares", "log", "robust"), ("per-sensor", "shared")


class Misfit(Term):
    """Half the weighted sum of the squared differences between readings and a scalar `field`, such as `k * u.dx(0)`.

    The readings come from a `table`, as in a study; or else from `points` (m, d) and `values` (m,), with `times` in a
    transient problem and optionally standard deviations `sigma`. `misfit`, `floor` and `background` mean what they do
    in a study's [readings].
    """

    def __init__(
        self,
        field: classes.Expr,
        table: "str | Path | Readings | None" = None,
        *,
        points: Any = None,
        values: Any = None,
        times: Any = None,
        sigma: Any = None,
        misfit: str = "squares",
        floor: float | None = None,
        background: str | float = 0.0,
    ) -> None:
        from pdeopt.readings import Readings

        no_arrays = all(array is None for array in (points, values, times, sigma))
        from_table = isinstance(table, str | Path | Readings) and no_arrays
        from_arrays = table is None and points is not None and values is not None
        if not from_table and not from_arrays:
            raise InputError("write either Misfit(u, 'readings.csv') or Misfit(u, points=..., values=...)")
        if not isinstance(field, classes.Expr) or field.ufl_shape not in ((), (1,)) or field.ufl_free_indices:
            raise InputError(
                f"Misfit: the field is {field!s:.60}; give a scalar expression, or one component of a vector, such as "
                "u[0]. For several components, add a Misfit for each"
            )
        if misfit not in COMPARISONS:
            raise InputError(f"Misfit: misfit is {misfit!r:.60}; {suggest(str(misfit), COMPARISONS)}")
        if floor is not None and not (misfit == "log" and _is_finite(floor) and floor > 0):
            raise InputError(f"Misfit: floor is {floor!r:.60}; give a positive number, and misfit='log'")
        if not (background in FITTED_BACKGROUNDS if isinstance(background, str) else _is_finite(background)):
            raise InputError(f"Misfit: background is {background!r:.60}; give a number, 'per-sensor' or 'shared'")
        self.field = field[0] if field.ufl_shape else field
        self.file = Path(table).absolute() if isinstance(table, str | Path) else None
        self.background, self._kind, self._floor = background, misfit, floor
        self._table, self._arrays = table, (points, values, times, sigma)

    def readings(self, dim: int, timed: bool) -> "Readings":
        from pdeopt.readings import read_readings

        if isinstance(self._table, str | Path):
            return read_readings(Path(self._table), dim, timed=timed)
        return self._table or _from_arrays(dim, *self._arrays)

    def likelihood(self, readings: "Readings") -> likelihood.Misfit:
        misfit = likelihood.Misfit.of(readings, self._kind, self._floor, self.background)
        if misfit.robust and misfit.absolute:  # Then it is robust from the start, with no need of a second search.
            return replace(misfit, corner=np.full(len(readings.value), likelihood.CORNER))
        return misfit


class Prior(Term):
    """What is known of the parameters beforehand: an `expression` of them has this `mean` and standard deviation.

    It adds ((expression - mean) / sigma)² / 2 for each component. `Prior(ufl.ln(k), 0, 0.3)` is log-normal.
    """

    def __init__(self, expression: classes.Expr, mean: Any, sigma: Any) -> None:
        if not isinstance(expression, classes.Expr) or not is_uniform(expression):
            raise InputError(f"Prior: the expression is {expression!s:.60}; give one of the parameters alone")
        shape = expression.ufl_shape
        try:
            self.mean, self.sigma = (np.broadcast_to(as_floats(item), shape).ravel() for item in (mean, sigma))
        except (TypeError, ValueError):
            raise InputError(f"Prior: give mean and sigma as numbers, or in the expression's shape {shape}") from None
        if not (np.isfinite([self.mean, self.sigma]).all() and (self.sigma > 0).all()):
            raise InputError("Prior: every mean must be finite, and every sigma positive")
        self.field = ufl.as_vector(components(expression))


class Penalty(Prior):
    """A sum of squares that the user has written out, such as `1e-4 * k**2`, as the prior that it amounts to."""

    @classmethod
    def of(cls, expression: classes.Expr) -> "Penalty | None":
        if not (squares := _squares(expression, 1.0)):
            return None
        return cls(ufl.as_vector([root for _, root in squares]), 0, [(2 * factor) ** -0.5 for factor, _ in squares])


def _squares(expression: classes.Expr, factor: float) -> list[tuple[float, classes.Expr]] | None:
    """Return the positive factors c and the expressions e for which `factor` times it is Σ c e², if there are such."""
    match expression, *expression.ufl_operands:
        case classes.Sum(), first, second:
            left, right = _squares(first, factor), _squares(second, factor)
            return left and right and left + right
        case classes.Product(), classes.RealValue() as number, rest if float(number) > 0:
            return _squares(rest, factor * float(number))
        case classes.Division(), rest, classes.RealValue() as number if float(number) > 0:
            return _squares(rest, factor / float(number))
        case classes.Power(), root, classes.RealValue() as exponent if float(exponent) == 2:
            return [(factor, root)]
        case classes.Product() | classes.Dot() | classes.Inner(), root, other if root == other:
            return [(factor, component) for component in components(root)]
    return None


def _is_finite(number: Any) -> bool:
    return isinstance(number, int | float | np.number) and bool(np.isfinite(number))


def _from_arrays(dim: int, points: Any, values: Any, times: Any, sigma: Any) -> "Readings":
    from pdeopt.readings import Readings

    absolute = sigma is not None
    try:
        points = as_floats(points)
        points = points[:, None] if dim == 1 and points.ndim == 1 else np.atleast_2d(points)
        m = len(points)
        values = np.broadcast_to(as_floats(values), m)
        sigma = np.broadcast_to(as_floats(sigma if absolute else 1), m)
        time = np.broadcast_to(as_floats(0 if times is None else times), m)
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
        names=[f"point {i + 1}" for i in first],
        conditions=[{}],
        place=place,
        sensor=place,
        condition=np.zeros(m, int),
        rows=np.arange(1, m + 1),
        value=values,
        weight=sigma**-2,
        absolute=absolute,
        below=np.zeros(m, bool),
        time=None if times is None else time,
        schedule=[],
        notes=[],
    )
