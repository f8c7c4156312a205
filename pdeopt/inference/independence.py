"""How many readings count as independent, given that neighbours' residuals are alike and a few may dominate."""

import numpy as np

from pdeopt.inference.verdict import Pairs, correlation
from pdeopt.problem import Fit

FEWEST = 20  # readings count as independent, however alike they are. So a misfit cut to a third always convinces.


def evenness(fit: Fit) -> float:
    """Return 1 if the residuals are of one size, and less if a few dominate."""
    unit = fit.residuals / (np.abs(fit.residuals).max() or 1.0)  # Its powers neither overflow nor vanish.
    fourth = np.count_nonzero(fit.derivative) * np.sum((unit**2) ** 2)
    return float(min(1.0, 3 * (unit @ unit) ** 2 / (fourth or 1.0)))  # Gauss's kurtosis is 3.


def independent_share(even: float, alike: float) -> float:
    """Return the share of the readings that are independent, for an evenness and a correlation of their residuals."""
    return even * (1 - alike) / (1 + alike)


def independent_readings(fit: Fit, pairs: Pairs) -> float:
    counted = max(int(np.count_nonzero(fit.derivative)), 1)
    return max(independent_share(evenness(fit), correlation(fit.residuals, pairs)) * counted, min(FEWEST, counted))
