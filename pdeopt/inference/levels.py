"""Coarse and fine levels: how an estimate that was made on a coarse model becomes that of the study's own.

The *defect* is what the sensors read of the estimate in the study's own model, less what they read of it in the coarse
one. With the defect added, the coarse model is exact at the estimate, and its error nearby is of second order. So a
refit on the coarse model and one forward run of the own model, in turn, converge in two or three rounds (defect
correction). At the end the own model's residuals are orthogonal to the coarse model's Jacobian.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pdeopt.inference.estimate import Estimate, Models
from pdeopt.inference.minima import PRECISE, descents, distinct, exchanged, moved, refitted
from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.problem import Minimiser

# Within these two limits, a coarse model's minima were those of the own model in the benchmark of random studies.
LARGEST_DEFECT = 0.05  # as a share of what the sources add to the readings.
LARGEST_ROUGHNESS = 0.5
SETTLED = 0.05  # standard deviations. A refit that would move the estimate by less is not worth another solve.
ROUNDING = 2e-7  # of the signal stands for the noise of readings that have none. Solves are about that exact.
ROUNDS = 8  # Corrections that have not settled by then are not contracting.
MOST_OTHERS = 3  # minima are tried in the own model, at a few solves each.


def checked(models: Models, estimate: Estimate, stage: Minimiser) -> Iterator[Estimate]:
    """Correct a coarse estimate once, and say whether its level is adequate."""
    estimate = _corrected(models, estimate, stage)
    yield replace(estimate, adequate=_is_adequate(models, estimate))


def finished(models: Models, estimate: Estimate, stage: Minimiser) -> Iterator[Estimate]:
    """Leave a false minimum, and make the estimate that of the own level. Its level may yet prove too coarse."""
    problem = estimate.problem(models)
    if problem.response.free and not estimate.constants:
        # The main search sets aside a start that cannot win, but one that loses narrowly is an alternative.
        best, *others = descents(problem, estimate.minima, stage.descend)
        minima = distinct(problem, [exchanged(problem, best, stage.descend), best, *others])
        estimate = replace(estimate, minima=tuple(fit.x for fit in minima))
    if estimate.nuisance and estimate.count:
        estimate = moved(models, estimate, stage)
    yield estimate
    if estimate.level == models.own_level:
        return
    if settled := _settled(models, estimate, stage):
        yield settled
        settled = _best_of_minima(models, settled, stage)
    yield settled if settled and _is_adequate(models, settled) else replace(estimate, adequate=False)


def _corrected(models: Models, estimate: Estimate, stage: Minimiser) -> Estimate:
    problem, fit = _best(models, estimate)
    where = np.r_[fit.x, fit.strengths, list(estimate.constants.values())]
    own = stage.solve("own level", where, lambda: models.own_readings(estimate.constants, fit))
    return replace(estimate, defect=own - problem.response.base - fit.signal, corrected_at=fit)


def _settled(models: Models, estimate: Estimate, stage: Minimiser, to_beat: float = np.inf) -> Estimate | None:
    """Return None if the corrections do not settle, or if the objective will not end below `to_beat`."""
    for _ in range(ROUNDS):
        estimate = _corrected(models, estimate, stage)
        if not estimate.count:
            return estimate
        problem, fit = _best(models, estimate)
        assert estimate.corrected_at is not None
        # The strengths adjust to the new defect at once, which counts as a move too.
        adjusted = problem.misfit.effect((estimate.corrected_at.signal - fit.signal)[None], fit.derivative)
        better = refitted(models, estimate, stage)
        _, better_fit = _best(models, better)
        if better_fit.value >= to_beat:
            return None
        move = np.sqrt(np.sum(adjusted**2) + 2 * max(fit.value - better_fit.value, 0))
        if move <= SETTLED * _noise(problem, better_fit):
            return estimate
        estimate = better
    return None


def _best_of_minima(models: Models, estimate: Estimate, stage: Minimiser) -> Estimate:
    """Another minimum has another defect, so one that loses by less than a defect may win in the own model."""
    if estimate.constants:  # A refit over the constants searches all the sources' minima anew.
        return estimate
    best, (problem, fit) = estimate, _best(models, estimate)
    reach = np.linalg.norm(fit.residuals) + _size(problem, fit, estimate.defect)
    for x in [exchanged(problem, fit, stage.descend).x, *estimate.minima[1 : 1 + MOST_OTHERS]]:
        other = stage.descend(problem, x, PRECISE)
        differs = np.linalg.norm(other.residuals - fit.residuals) > _noise(problem, fit) / 2
        if differs and np.linalg.norm(other.residuals) < reach:
            trial = replace(estimate, minima=(other.x, *(start for start in estimate.minima if start is not x)))
            best = _settled(models, trial, stage, to_beat=_best(models, best)[1].value) or best
    return best


def _is_adequate(models: Models, estimate: Estimate) -> bool:
    """Return whether a corrected estimate's level is close enough to the own, in its values and their derivatives."""
    problem, fit = _best(models, estimate)
    if not estimate.count:  # The correction is then exact.
        return True
    is_close = _size(problem, fit, estimate.defect) <= LARGEST_DEFECT * _size(problem, fit, fit.signal)
    return is_close and _roughness(problem, fit) <= LARGEST_ROUGHNESS


def _roughness(problem: SourceProblem, fit: SourceFit) -> float:
    """Return the most that a source's derivatives change from one cell to the next, as a share of them.

    It is large where a sensor is within a cell or two of a narrow source, or of its plume. The defect there can be
    small by chance, or beside the other readings, while the derivatives lead to a false minimum.
    """
    response, worst = problem.response, 0.0
    low, high = response.space.box
    for source in fit.sources[fit.strengths != 0]:
        lengths = response.cell_size(source[: len(low)])
        second = first = 0.0
        for axis in np.flatnonzero(high > low):
            step = min(lengths[axis], (high - low)[axis] / 2)
            three = np.tile(source, (3, 1))
            three[:, axis] = np.clip(source[axis], low[axis] + step, high[axis] - step) + step * np.arange(-1, 2)
            before, middle, after = problem.misfit.effect(response.respond(three, False)[:, 0], fit.derivative)
            second += np.sum((before - 2 * middle + after) ** 2)
            first += np.sum((after - before) ** 2) / 4
        resolved = 1 + (2 * response.space.width / lengths.max()) ** 2  # A wide source smooths the mesh's error away.
        worst = max(worst, np.sqrt(second / first) / resolved if first else 0.0)
    return worst


def _best(models: Models, estimate: Estimate) -> tuple[SourceProblem, SourceFit]:
    problem = estimate.problem(models)
    return problem, problem.fit(estimate.minima[0])


def _noise(problem: SourceProblem, fit: SourceFit) -> float:
    """Return the standard deviation of one residual."""
    return np.sqrt(2 * fit.value / max(fit.dof, 1)) + ROUNDING * _size(problem, fit, fit.signal)


def _size(problem: SourceProblem, fit: SourceFit, change: np.ndarray | float) -> float:
    """Return the norm of what a change of the field at the sensors does to the residuals."""
    return float(np.linalg.norm(change * fit.derivative * problem.misfit.scale))
