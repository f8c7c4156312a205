"""Small nonlinear programs on functions that cost no solve, by SciPy's SLSQP.

Variables, objectives and constraints should all be scaled to about 1, as SLSQP's tests are absolute.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from pdeopt.engine.nonnegative import least_distance_residual
from pdeopt.engine.rows import most_rows
from pdeopt.engine.sides import ROUNDING

ACCURACY = 1e-8
FAR = 1e5  # times the largest violation. A longer step to mend it counts as none
MOST_ITERATIONS = 50
MOST_ROUNDS = 8  # of adding violated rows to those that SLSQP is shown

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Region(NamedTuple):
    """The points z between `lower` and `upper` whose m `rows` are at most 0, or are 0 where they are `equal`."""

    rows: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # (m,), and their Jacobian
    equal: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def violations(self, z: np.ndarray) -> np.ndarray:
        values = self.rows(z)[0]
        return np.where(self.equal, np.abs(values), np.maximum(values, 0))


def remembering[T](function: Callable[[np.ndarray], T]) -> Callable[[np.ndarray], T]:
    """The function, which now answers at once if it is asked about the same point again."""
    cached = lru_cache(1)(lambda key: function(np.frombuffer(key)))
    return lambda z: cached(z.tobytes())


def lowest(objective: Objective, region: Region, start: np.ndarray) -> np.ndarray:
    """A local minimiser within the region, if SLSQP finds one. The caller checks the point that it gets."""
    most, z = most_rows(len(start)), start
    values, jacobian = region.rows(start)
    equal = np.flatnonzero(region.equal)[_independent(jacobian[region.equal])]
    shown = np.zeros(len(values), bool)
    for _ in range(MOST_ROUNDS):
        hidden = np.flatnonzero(~shown & ~region.equal)
        shown[hidden[np.argsort(-values[hidden], kind="stable")[:most]]] = True
        z = _slsqp(objective, region, equal, np.flatnonzero(shown), start)
        values = region.rows(z)[0]
        if not (values[~shown & ~region.equal] > ACCURACY).any():
            break
    return mended(region, z, steps=3)


def relaxed(region: Region, hard: np.ndarray, slack: float) -> Region:
    """The region in which each row that is not `hard` may be violated by `slack`. Such an equality becomes two rows."""
    mirrored = region.equal & ~hard

    def rows(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = region.rows(z)
        return np.append(values - slack * ~hard, -values[mirrored] - slack), np.vstack([jacobian, -jacobian[mirrored]])

    return region._replace(rows=rows, equal=np.append(region.equal & hard, np.zeros(mirrored.sum(), bool)))


def least_violating(region: Region, start: np.ndarray, hard: np.ndarray) -> np.ndarray:
    """A local minimiser of the largest violation t, among the points that meet the rows which are `hard`."""
    exact = relaxed(region, hard, 0.0)
    soft = np.append(~hard, np.ones(len(exact.equal) - len(hard)))

    def rows(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = exact.rows(point[:-1])
        return values - soft * point[-1], np.column_stack([jacobian, -soft])

    elastic = Region(rows, exact.equal, np.append(region.lower, 0), np.append(region.upper, np.inf))
    worst = region.violations(start)[~hard].max(initial=0.0)
    return lowest(lambda point: (point[-1], np.eye(len(point))[-1]), elastic, np.append(start, worst))[:-1]


def mended(region: Region, z: np.ndarray, steps: int = 8) -> np.ndarray:
    """The least violating point of some Newton steps from z, each the shortest that meets the linearised rows."""
    best, least = z, np.inf
    for _ in range(steps + 1):
        values, jacobian = region.rows(z)
        worst = np.where(region.equal, np.abs(values), values).max(initial=0.0)
        if worst < least:
            best, least = z, worst
        if worst <= ROUNDING or (step := _shortest_step(region, z, values, jacobian, worst)) is None:
            break
        z = (z + step).clip(region.lower, region.upper)
    return best


def _shortest_step(
    region: Region, z: np.ndarray, values: np.ndarray, jacobian: np.ndarray, worst: float
) -> np.ndarray | None:
    """Return the shortest step that meets the bounds and the linearised rows, if there is one."""
    axes = np.eye(len(z))
    normals = np.vstack([jacobian, -jacobian[region.equal], axes, -axes])
    excess = np.concatenate([values, -values[region.equal], z - region.upper, region.lower - z]) / worst
    near = excess > -FAR
    residual = least_distance_residual(np.vstack([-normals[near].T, excess[near]]))
    return -worst * residual[:-1] / residual[-1] if -residual[-1] > FAR**-2 else None


def _slsqp(objective: Objective, region: Region, equal: np.ndarray, unequal: np.ndarray, z: np.ndarray) -> np.ndarray:
    remembered = remembering(region.rows)

    def rows(z: np.ndarray, part: int, which: np.ndarray) -> np.ndarray:
        return -remembered(z)[part][which]

    constraints = [
        {"type": kind, "fun": lambda z, i: rows(z, 0, i), "jac": lambda z, i: rows(z, 1, i), "args": (which,)}
        for kind, which in (("eq", equal), ("ineq", unequal))
        if len(which)
    ]
    options = {"ftol": ACCURACY, "maxiter": MOST_ITERATIONS}
    bounds = scipy.optimize.Bounds(region.lower, region.upper)
    end = scipy.optimize.minimize(
        objective, z, jac=True, method="SLSQP", bounds=bounds, constraints=constraints, options=options
    ).x
    return end.clip(region.lower, region.upper) if np.isfinite(end).all() else z


def _independent(jacobian: np.ndarray) -> np.ndarray:
    """The rows that do not repeat others. SLSQP gives up on equalities that do."""
    if not jacobian.size:
        return np.empty(0, int)
    R, order = scipy.linalg.qr(jacobian.T, mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(np.abs(R.diagonal()) > 1e-10 * abs(R[0, 0]))])
