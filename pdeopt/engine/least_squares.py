"""Local least squares within bounds: Gauss-Newton steps in a trust region, as in a descent of LAGO's.

Nocedal and Wright, Numerical Optimization, section 10.3. Steps are measured in shares of each parameter's range.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pdeopt.engine.trust_region import box_step, decrease, next_radius
from pdeopt.errors import SolveFailed
from pdeopt.problem import Fit, Fitting

FIRST_STEP = 0.1  # along each axis. A start is meant to be good, so the descent should stay in its basin.
ROUNDING = 1e-15  # of the value. A smaller gain could not be seen.


def least_squares[F: Fit](
    problem: Fitting[F], x: np.ndarray, tolerance: float, count: Callable[[], None] = lambda: None
) -> F:
    """Descend from x until a step gains less than `tolerance` of the value. `count` is called at each evaluation."""
    low, high = problem.bounds.T
    free, size = low < high, (high - low)[low < high]
    count()
    fit = problem.fit(np.clip(x, low, high))
    radius, largest = FIRST_STEP * len(size) ** 0.5, len(size) ** 0.5
    for _ in range(20 + 5 * len(size) if len(size) else 0):  # A descent that needs more is crawling along a kink.
        fit = problem.linearised(fit)
        assert fit.jacobian is not None
        J = fit.jacobian[:, free] * size
        g, H = fit.residuals @ J, J.T @ J
        lower, upper = (low - fit.x)[free] / size, (high - fit.x)[free] / size
        step = box_step(g, H, radius, lower, upper)
        promised, length = decrease(g, H, step), float(np.linalg.norm(step))
        if promised <= ROUNDING * fit.value:
            break
        x = fit.x.copy()
        x[free] = np.where(step <= lower, low[free], np.where(step >= upper, high[free], x[free] + size * step))
        trial = fit  # A failed point counts as a step that gained nothing.
        count()
        with suppress(SolveFailed):
            trial = problem.fit(x)
        gain = fit.value - trial.value
        trusted = gain > promised / 4
        radius = next_radius(radius if trusted else length / 2, gain / promised, length, largest)
        if gain > 0:
            fit = trial
        # Near a minimum the value changes with the square of the step, so a step this short is far past the tolerance.
        if (trusted and gain < tolerance * fit.value) or length < 1e-4 * tolerance**0.5:
            break
    return fit
