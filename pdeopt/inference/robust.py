"""Which readings are outliers: the weights of the robust misfit, and the spikes that the plume misfit leaves out."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from pdeopt.inference.estimate import Estimate, Models
from pdeopt.inference.minima import best_fit, moved, searched
from pdeopt.inference.misfit import SCATTER, Misfit, peak_of
from pdeopt.inference.nuisance import JointProblem
from pdeopt.problem import Fit, Minimiser

TRIMMED = 0.1  # of the readings may be wild. Beyond that, the model is the likelier culprit.
ROUNDS = 8  # The weights usually settle in two or three.
SAME_CORNER, SAME_WEIGHT = 0.1, 0.05  # Smaller changes, relative and absolute, hardly move a fit.
# A spike is so many times as far off as nine in ten of the readings in a plume, which is 6.6 standard deviations of
# Gaussian errors. It is also so many times a plume's usual scatter off, however closely the others are fitted.
WILD = 4.0
SPIKE_ROUNDS = 4  # The largest spikes can hide smaller ones, and a source whose absence hides them too.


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


def without_spikes(models: Models, estimate: Estimate) -> Estimate | None:
    """Return the estimate to search again without the spikes that its best fit shows, or None if they are out already.

    Spikes hardly move a fit of plumes. But a few large residuals make few readings count as independent, which would
    leave the count and the sources open. All the readings are judged anew, so that a better fit can bring one back.
    """
    assert estimate.nuisance is not None
    misfit, predicted = estimate.misfit, estimate.problem(models).fit(estimate.minima[0]).predicted
    whole = replace(misfit, robust_weight=np.ones(len(predicted)), ceiling=np.full(len(predicted), np.inf))
    sizes = np.abs(replace(whole, root=np.ones(len(predicted))).compare(predicted)[0])
    in_plume = (np.maximum(misfit.measured, predicted) > misfit.level + misfit.knee) & (misfit.robust_weight > 0)
    usual = np.quantile(sizes[in_plume], 1 - TRIMMED, method="higher") if in_plume.any() else 0.0
    excess = misfit.measured - misfit.level  # One that towers over all others is a spike however poor the fit is.
    weights = 1.0 * (sizes <= WILD * np.where(excess > peak_of(excess), SCATTER, max(usual, SCATTER)))
    if np.array_equal(weights, misfit.robust_weight):
        return None
    nuisance = replace(estimate.nuisance, values=0 * estimate.nuisance.values)
    fresh = replace(
        estimate, misfit=replace(whole, robust_weight=weights), nuisance=nuisance, scouted=False, counts=None
    )
    return fresh.with_joint(JointProblem.before_any_source(fresh.problem(models), nuisance))
