"""The way out of a false minimum with several sources: add one where the residuals ask for it, and drop another.

In such a minimum two sources share the work of one, and a third is missing. No small step leads from there to the
right layout, and with many sources random restarts do not either.
"""

import numpy as np

from pdeopt.problems.locate.descent import descend
from pdeopt.problems.locate.problem import Localisation

WORTH_TRYING = 0.1  # the share of the misfit that one more source must promise to take
BETTER = 0.99  # an exchange must cut the misfit to this share
DROPS = 3  # sources that are tried as the one to go


def exchanged(problem: Localisation, x: np.ndarray) -> np.ndarray:
    """From the minimum x, a lower one if exchanges find any, and else x itself. So too if x is no minimum."""
    trial, larger = problem.trial(), problem.with_count(problem.count + 1)
    if not problem.stored or larger.freedom < 1 or trial.value(descend(trial, x, 1e-2)) < BETTER * trial.value(x):
        return x
    for _ in range(problem.count):
        value = trial.value(x)
        site, gain = trial.one_more(x)
        if gain <= WORTH_TRYING * 2 * value:
            break
        best = with_one_fewer(trial, descend(larger, np.r_[x, site], 1e-3))
        if trial.value(best) > BETTER * value:
            break
        x = descend(trial, best, 1e-11)
    return x


def with_one_fewer(problem: Localisation, larger: np.ndarray) -> np.ndarray:
    """A rough minimum of the problem, from the fit of one more source than it has."""
    sites = larger.reshape(problem.count + 1, -1)
    starts = sorted((np.delete(sites, i, axis=0).ravel() for i in range(len(sites))), key=problem.value)
    return min((descend(problem, start, 1e-3) for start in starts[:DROPS]), key=problem.value)
