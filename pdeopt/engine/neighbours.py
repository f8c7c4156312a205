"""Which points of the history a local model around a descent's centre rests on, and which directions they leave out."""

import numpy as np

from pdeopt.engine.history import History, Sample
from pdeopt.engine.strategy import Task
from pdeopt.engine.symmetry import aligned

MOST_OBSERVATIONS = 640  # values and derivatives in a local process, whose cost grows with the cube of their number
COINCIDENT = 1e-10  # A point this near to the centre adds only rounding errors.
CROWDED = 0.05  # Two points count as one if they are this share of their distance from the centre apart.


def capacity(dim: int, gradients: bool, workers: int = 1) -> int:
    """Return how many points a local process holds. Many workers bring more that are near enough to help."""
    if gradients:
        wanted = int(np.clip(workers / 2, 2 * dim + 8, 4 * dim + 16))
        return max(min(wanted, MOST_OBSERVATIONS // (dim + 1)), 2)
    return max(min((dim + 1) * (dim + 2) + 6, 160), 2 * dim + 1)  # A quadratic has half as many coefficients.


def for_objective(task: Task, centre: int, lengths: np.ndarray | None) -> Sample:
    """Return the centre, and then the points that are nearest to it in these (d, d) length scales."""
    history, u = task.history, task.history.X[centre]
    steps = aligned(history.X, u, task.blocks) - u
    scaled = steps if lengths is None else steps @ np.linalg.inv(lengths)
    count = capacity(history.dim, history.evaluations[centre].gradient is not None, task.workers)
    nearest = _nearest_first(history, steps, np.linalg.norm(scaled, axis=1))[: 4 * count]
    nearest = nearest[_apart(scaled[nearest])][: count - 1]
    return history.sample(np.append(centre, nearest), u, task.blocks)


def for_constraints(history: History, centre: int) -> np.ndarray:
    """Return the centre's row, and then those of the nearest points.

    Blocks are not reordered here, since that would reorder the rows of the constraints in a way that is unknown.
    """
    steps, lacks_derivatives = history.X - history.X[centre], history.lacks_derivatives(centre)
    distances = np.linalg.norm(steps, axis=1)
    nearest = _nearest_first(history, steps, distances)[: capacity(history.dim, not lacks_derivatives) - 1]
    # Points far beyond the nearest few would blur what those tell. With values alone, it takes d to tell a slope.
    few, far = (history.dim, 100) if lacks_derivatives else (2, 10)
    if len(nearest) > few:
        nearest = nearest[distances[nearest] <= far * distances[nearest[few]]]
    return np.append(centre, nearest)


def unexplored(steps: np.ndarray, radius: float) -> np.ndarray | None:
    """Return a unit direction along which the steps within a few radii hardly vary, if there is one."""
    lengths = np.linalg.norm(steps, axis=1)
    near = lengths <= 4 * radius
    scaled = steps[near] / np.maximum(lengths[near, None], radius)
    cover, directions = np.linalg.eigh(scaled.T @ scaled)
    return directions[:, 0] if cover[0] < 1e-3 else None


def _nearest_first(history: History, steps: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the rows that have succeeded, without those that coincide with the centre."""
    usable = np.flatnonzero(~np.isnan(history.y) & (np.abs(steps).max(axis=1, initial=0.0) >= COINCIDENT))
    return usable[np.argsort(distances[usable], kind="stable")]


def _apart(steps: np.ndarray) -> np.ndarray:
    """Return which of the steps, shortest first, end well apart from all shorter ones.

    From afar, the last points of another descent are one point. They would fill a process and tell it nothing.
    """
    products = steps @ steps.T
    squares = products.diagonal()
    crowded = squares[:, None] + squares - 2 * products < CROWDED**2 * squares[:, None]
    return ~np.tril(crowded, -1).any(axis=1)
