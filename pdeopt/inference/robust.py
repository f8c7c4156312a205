"""Setting up the robust misfit: which readings are outliers, and how large the others' errors are."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pdeopt.inference.estimate import Estimate, Models
from pdeopt.inference.minima import best_fit, moved, searched
from pdeopt.inference.misfit import Misfit
from pdeopt.problem import Fit, Minimiser

TRIMMED = 0.1  # of the readings may be wild. Beyond that, the model is the likelier culprit.
ROUNDS = 8  # The weights usually settle in two or three.
SAME_CORNER, SAME_WEIGHT = 0.1, 0.05  # Smaller changes, relative and absolute, hardly move a fit.


def reweighted(misfit: Misfit, fit: Fit, refit: Callable[[Misfit, np.ndarray], Fit]) -> Iterator[tuple[Misfit, Fit]]:
    """Adapt the misfit to the fit, and refit from its x, until the two agree."""
    for _ in range(ROUNDS):
        before, misfit = misfit, misfit.adapted(fit.predicted)
        fit = refit(misfit, fit.x)
        yield misfit, fit
        same_weights = np.allclose(misfit.robust_weight, before.robust_weight, rtol=0, atol=SAME_WEIGHT)
        if same_weights and np.allclose(misfit.corner, before.corner, rtol=SAME_CORNER, atol=0):
            return


def with_robust_weights(models: Models, estimate: Estimate, stage: Minimiser) -> Iterator[Estimate]:
    """Settle the robust misfit of a fit of sources.

    One wild reading can draw a source to its sensor, where it then looks well fitted. So fits that leave out the most
    extreme readings compete too, judged by all their errors but the largest (least trimmed squares).
    """
    misfit, m = estimate.misfit, len(estimate.misfit.measured)
    spare = max(1, int(TRIMMED * m))
    rank = np.argsort(np.argsort(-misfit.errors(np.median(misfit.measured)), kind="stable"))
    fits = []
    for left_out in [0, *np.unique(np.geomspace(1, spare, 4).round())]:
        trimmed = replace(estimate, misfit=replace(misfit, robust_weight=1.0 * (rank >= left_out)), minima=())
        fits.append(best_fit(models, searched(models, trimmed, stage), stage))

    def refit(misfit: Misfit, x: np.ndarray) -> Fit:
        return best_fit(models, moved(models, replace(estimate, misfit=misfit, minima=(x,)), stage), stage)

    best = min(fits, key=lambda fit: np.sum(np.sort(misfit.errors(fit.predicted) ** 2)[:-spare]))
    for adapted, fit in reweighted(misfit, best, refit):
        yield replace(estimate, misfit=adapted, minima=(fit.x,), scouted=False)
