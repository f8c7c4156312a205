"""A check in 14 evaluations that are all known beforehand, so that they can run side by side.

At each of two points, the slope along a random direction is compared with central differences at three steps. Their
disagreement with each other measures noise and curvature alike, and only a miss far beyond it counts.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pdeopt.check.differences import EPS
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.space import Space

STEPS = np.array([1e-3, 1.07e-4, 0.93e-5])  # in the unit cube; uneven, so that rounded values cannot agree by chance
TOLERANCE = 1e-3
CENTRES = 2
_OFFSETS = np.r_[STEPS, -STEPS]


def quick_points(bounds: Any, seed: int, log: Any = None) -> list[Proposal]:
    """What to evaluate. The first two want a gradient, the rest a value alone."""
    space, rng = Space(bounds, log=log), np.random.default_rng(seed)
    if not space.dim:
        return []
    centres = rng.uniform(0.1, 0.9, (CENTRES, space.dim))
    directions = rng.uniform(0.5, 1, centres.shape) * rng.choice([-1, 1], centres.shape)
    around = (centres[:, None] + _OFFSETS[:, None] * directions[:, None]).reshape(-1, space.dim)
    return [
        *(Proposal(x, "check") for x in space.from_unit(centres)),
        *(Proposal(x, "check", -np.inf) for x in space.from_unit(around)),
    ]


def quick_verdict(evaluations: Sequence[Evaluation]) -> str | None:
    """Given the evaluations of `quick_points`, in their order: why the gradient is wrong, or None if nothing shows."""
    count = len(_OFFSETS)
    comparisons = [
        _compare(centre, evaluations[CENTRES + n * count :][:count]) for n, centre in enumerate(evaluations[:CENTRES])
    ]
    margins = [margin for margin, _ in comparisons]
    if not margins or (min(margins) < 10 and max(margins) < 1000):
        return None
    _, ratio = max(comparisons)
    return f"along a random direction, the gradient gives {ratio:.4g} times the slope that the values show"


def _compare(centre: Evaluation, around: Sequence[Evaluation]) -> tuple[float, float]:
    """Return by how many uncertainties the gradient misses, and the ratio of its slope to the measured one."""
    if centre.gradient is None or not np.isfinite([e.value for e in (centre, *around)]).all():
        return 0.0, 1.0
    ahead, behind = np.split(np.array([e.value - centre.value for e in around]), 2)
    x_ahead, x_behind = np.split(np.array([e.x for e in around]), 2)
    moves = (x_ahead - x_behind) / (2 * STEPS[:, None])  # the direction, in the parameters' own units
    measured = (ahead - behind) / (2 * STEPS)
    claimed = moves @ centre.gradient
    misses = measured - claimed
    if np.abs(misses).min() <= TOLERANCE * np.abs(moves[0] * centre.gradient).sum():
        return 0.0, 1.0
    bend = (ahead + behind) / STEPS  # proportional to the step, but for noise and kinks
    roughness = abs(bend[2] - bend[1] * STEPS[2] / STEPS[1])
    if not (ahead[2] or behind[2]):  # the value may be rounded more coarsely than the shortest step resolves
        roughness = abs(claimed[2])
    uncertainty = max(np.ptp(misses), roughness, 4 * EPS * abs(centre.value) / STEPS[2])
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(abs(misses[1]) / np.float64(uncertainty)), float(claimed[1] / measured[1])
