"""Which candidates are the sources, how probable each one is, and whether the list of candidates lacks a source.

The best set of candidates is weighed against the sets next to it: those with one source moved to another candidate
and, if the count is open, those with one source more or less. A set has the weight exp(-e/2), where its *excess* e is
twice the log likelihood ratio of the best set to it. docs/uncertainty.md gives the rules.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pdeopt.inference.count import THRESHOLD, CountFit, catalogue_of, evidence, neighbours
from pdeopt.inference.estimate import Estimate, Models
from pdeopt.inference.listed import nearest, on_throughout
from pdeopt.inference.minima import PRECISE, best_fit, moved, searched
from pdeopt.inference.nuisance import SETTLING, JointProblem, bend
from pdeopt.inference.projection import left_over
from pdeopt.inference.resampling import source_uncertainty
from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.inference.verdict import MESH_MARGIN
from pdeopt.problem import Minimiser

REFITTED = 6  # of the best moves get their own nuisance parameters and times. The rest are too far behind to catch up.
CLEAR = 2.0  # times a free source's 95% region must hold no candidate, as regions of real plumes are a little small.


class Move(NamedTuple):
    """The fit with one source moved to another candidate."""

    source: int
    fit: SourceFit
    loss: float  # How far its objective is above that of the fit that it came from.


@dataclass(frozen=True)
class Attribution:
    probabilities: np.ndarray  # For each candidate, that it is a source.
    unlisted: np.ndarray  # (u, p + 1): the parameters and strength of sources that fit far better than any candidate.


def best_set(models: Models, estimate: Estimate, stage: Minimiser) -> Iterator[tuple[Estimate, list[Move]]]:
    """Move sources for as long as that helps. Yield each estimate with its moves, which are its other minima too."""
    for _ in range(estimate.count + 1):
        fit = best_fit(models, estimate, stage)
        moves = _moves(models, estimate, fit, stage)
        yield replace(estimate, minima=(fit.sources.ravel(), *(move.fit.x for move in moves))), moves
        if not moves or moves[0].loss >= 0 or estimate.constants:  # Their search has tried every set already.
            return
        estimate = moved(models, replace(estimate, minima=(moves[0].fit.x,)), stage)


def attributed(
    models: Models, estimate: Estimate, fit: SourceFit, moves: list[Move], sure: Uncertainty, stage: Minimiser
) -> Attribution:
    """Return the probabilities for the estimate's linearised fit, whose uncertainty is `sure`."""
    problem, positions = estimate.problem(models), estimate.candidates
    assert positions is not None
    pairs = estimate.nuisance.pairs if estimate.nuisance else neighbours(catalogue_of(estimate.anywhere(models), stage))
    own = CountFit.of(estimate, fit, pairs, float(np.sum((MESH_MARGIN * sure.mesh_error) ** 2)))

    def judged(other: Estimate, its_fit: SourceFit) -> CountFit:
        return CountFit.of(other, its_fit, pairs, own.mesh_squares)

    sets = [(_members(fit, positions), 0.0)]
    sets += [(_members(move.fit, positions), _excess(move, problem, fit, sure, estimate)) for move in moves]
    for other in _resized(problem, fit, positions) if estimate.counts else ():
        its = judged(replace(estimate, count=len(other.sources)), other)
        excess = THRESHOLD - evidence(own, its) if its.count > own.count else evidence(its, own) - THRESHOLD
        sets.append((_members(other, positions), max(excess, 0)))

    # Sources that may lie anywhere are one more set. It takes as much evidence as a further source would.
    unlisted = np.zeros((0, fit.sources.shape[1] + 1))
    rivals = [(evidence(own, judged(*each)), *each) for each in _anywhere(models, estimate, fit, stage)]
    if rivals:
        case, free, its_fit = max(rivals, key=lambda rival: rival[0] - THRESHOLD * rival[1].count)
        case -= THRESHOLD * max(free.count - estimate.count, 1)
        if case > 0 and (is_unlisted := _is_unlisted(models, free, its_fit, positions)).any():
            unlisted = np.c_[its_fit.sources, its_fit.strengths][is_unlisted]
            sets.append((_members(replace(its_fit, strengths=its_fit.strengths * ~is_unlisted), positions), -case))
    probabilities = np.zeros(len(positions))
    for (members, _), weight in zip(sets, softmax([-excess / 2 for _, excess in sets]), strict=True):
        probabilities[members] += weight
    return Attribution(np.minimum(probabilities, 1), unlisted)


def _members(fit: SourceFit, positions: np.ndarray) -> np.ndarray:
    """Return the indices of the candidates that are sources in a fit."""
    return np.unique(nearest(positions, fit.sources[fit.strengths != 0]))


def _moves(models: Models, estimate: Estimate, fit: SourceFit, stage: Minimiser) -> list[Move]:
    """Return every move of one source to a candidate that has none, best first."""
    problem, positions = estimate.problem(models), estimate.candidates
    assert positions is not None
    vacant, fits = np.delete(positions, nearest(positions, fit.sources), axis=0), []
    for i, source in enumerate(fit.sources if len(vacant) else ()):
        others = np.c_[vacant, np.tile(source[positions.shape[1] :], (len(vacant), 1))]
        for other, response in zip(others, problem.response.respond(others, derivatives=False), strict=True):
            sources, responses = fit.sources.copy(), fit.responses[:, :1].copy()
            sources[i], responses[i] = other, response[:1]
            fits.append((i, problem.fit(sources.ravel(), responses)))
    fits.sort(key=lambda pair: pair[1].value)

    # Fitted constants would need solves, so they give way only as far as they do linearly, and without their bounds.
    by_constants = models.ranges.effects(estimate.constants, problem, fit)

    def value(other: SourceFit) -> float:
        return np.sum(left_over(other.residuals[None], problem.unexplained(other, by_constants).T) ** 2) / 2

    def refitted(source: int, other: SourceFit) -> Move:
        if nuisance := estimate.nuisance:
            joint = JointProblem(problem, nuisance)
            found = stage.descend(joint, np.r_[other.x, nuisance.values], SETTLING)
            priors = np.sum((nuisance.noise * nuisance.values / nuisance.std) ** 2) / 2
            return Move(source, found.sources, found.value - fit.value - priors)
        other = stage.descend(problem, other.x, PRECISE) if problem.response.space.last_time else other
        return Move(source, other, value(other) - value(fit))

    moves = [refitted(*pair) for pair in fits[:REFITTED]]
    moves += [Move(source, other, value(other) - value(fit)) for source, other in fits[REFITTED:]]
    return sorted(moves, key=lambda move: move.loss)


def _excess(move: Move, problem: SourceProblem, fit: SourceFit, sure: Uncertainty, estimate: Estimate) -> float:
    """Return the move's loss, less what the mesh's error could account for, in units of the fit's errors.

    In the open air a bent plume also blurs a source's place, and no readings tell two places within that blur apart.
    Variances add, and so the reciprocals of the two excesses do.
    """
    of_mesh = MESH_MARGIN * np.linalg.norm(sure.mesh_error) * np.linalg.norm(move.fit.residuals - fit.residuals)
    excess = float(2 * max(move.loss - of_mesh, 0) / ((sure.t_over_normal * sure.noise) ** 2 * sure.inflation))
    if not estimate.nuisance or not excess:
        return excess
    place = move.fit.sources[move.source]
    left = np.flatnonzero(~(fit.sources[:, None] == move.fit.sources).all(axis=2).any(axis=1))
    blur = bend(problem.sensitivities(fit), fit.strengths)[left].max(initial=0)
    distance = np.linalg.norm(fit.sources[left] - place, axis=1).min(initial=np.inf)
    return 1 / (1 / excess + (blur / distance) ** 2)


def _resized(problem: SourceProblem, fit: SourceFit, positions: np.ndarray) -> Iterator[SourceFit]:
    """Yield the fits with one source less, and those with one more, which is on throughout."""
    for i in range(problem.count):
        kept = np.arange(problem.count) != i
        yield problem.with_count(problem.count - 1).fit(fit.sources[kept].ravel(), fit.responses[kept])
    vacant = np.delete(positions, nearest(positions, fit.sources), axis=0)
    for source in on_throughout(problem.response.space, vacant):
        yield problem.with_count(problem.count + 1).fit(np.r_[fit.sources.ravel(), source])


def _anywhere(
    models: Models, estimate: Estimate, fit: SourceFit, stage: Minimiser
) -> Iterator[tuple[Estimate, SourceFit]]:
    """Yield the best fits of sources that may lie anywhere, for the estimate's count or each one up to the next."""
    problem, x = estimate.anywhere(models), fit.sources.ravel()
    starts = {estimate.count: (x,)}
    if estimate.counts:
        starts[estimate.count + 1] = (np.r_[x, problem.one_more(problem.fit(x, fit.responses))[0]],)
    for count in range(1, estimate.count + 2) if estimate.counts else [estimate.count]:
        other = replace(estimate, candidates=None, count=count, minima=starts.get(count, ()))
        if other.problem(models).dof >= 2:  # With fewer, any readings could be fitted.
            other = searched(models, other, stage)
            yield other, best_fit(models, other, stage)


def _is_unlisted(models: Models, estimate: Estimate, fit: SourceFit, positions: np.ndarray) -> np.ndarray:
    """Flag the sources of a fit anywhere that no candidate could be, as seen from above."""
    fit = estimate.problem(models).linearised(fit)
    sure = source_uncertainty(models, estimate, fit, models.mesh_error(estimate, fit), converged=True)
    near = []
    for i, source in enumerate(fit.sources):
        offsets, region = positions[:, :2] - source[:2], sure.region(i * (len(source) + 1) + np.arange(2))
        near.append(np.vecdot(offsets @ np.linalg.pinv(region), offsets) <= CLEAR**2)
    return ~np.any(near, axis=1) & (fit.strengths != 0)
