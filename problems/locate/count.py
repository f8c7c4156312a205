"""How many sources the readings call for.

One more source always lowers the misfit. It is believed if it lowers it by more than noise, the mesh and a wrong
model could. docs/uncertainty.md gives the rule and its reasons.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from pdeopt.problems.locate.descent import descend
from pdeopt.problems.locate.exchange import BETTER, with_one_fewer
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.routes import Stored

THRESHOLD = 22.0  # of the evidence, for each source added
FEWEST = 20  # readings that count as independent, however alike: so a misfit cut to a third always convinces
PATIENCE = 2  # counts tried past the best, at least
SAMPLE = 1000  # readings that the correlation of residuals is measured on


@dataclass(frozen=True)
class Rung:
    """The best fit with one count."""

    count: int
    x: np.ndarray
    squares: float  # |r|²
    mesh_squares: float  # |r|² that the resolution alone could explain
    freedom: int  # readings less unknowns
    correlation: float  # between the residuals of readings that see much the same
    evenness: float  # 1 if the residuals are of one size, less if a few dominate
    plausible: bool  # the readings have `sigma`, and the misfit is no larger than that allows


def agrees_with_sigma(squares: float, freedom: int) -> bool:
    return bool(squares <= chdtri(max(freedom, 1), 0.001))


def evidence(fewer: Rung, more: Rung) -> float:
    """Twice the log likelihood ratio for `more`, counting only readings that are independent."""
    floor = 4 * fewer.mesh_squares
    if more.plausible:
        return (fewer.squares - more.squares) / (1 + floor / THRESHOLD)
    correlation = more.correlation if fewer.count else 0.0  # without a source there is no plume to be wrong about
    share = max(fewer.evenness, more.evenness) * (1 - correlation) / (1 + correlation)
    independent = max(share * more.freedom, min(FEWEST, fewer.freedom))
    return independent * np.log((fewer.squares + floor + 1e-300) / (more.squares + floor + 1e-300))


def margin(rung: Rung, ladder: list[Rung]) -> float:
    """The strongest case for a larger count, over its threshold. Under 1, this count is enough."""
    cases = (evidence(rung, more) / (THRESHOLD * (more.count - rung.count)) for more in ladder[rung.count + 1 :])
    return max(cases, default=0.0)


class Ladder:
    """The best fits with 0, 1, 2, ... sources, until more have stopped helping."""

    def __init__(self, problem: Localisation, most: int, mesh_error: Callable[[Localisation], np.ndarray]) -> None:
        self._problem, self._mesh_error = problem, mesh_error
        self._pairs = _neighbours(problem)
        self.rungs: list[Rung] = []
        for count in range(most + 1):
            if count > 1 and problem.with_count(count).freedom < 2:
                break
            self._add(count)
            if count >= self.chosen.count + PATIENCE and not self._still_falling():
                break

    @property
    def chosen(self) -> Rung:
        """The smallest count that no larger one beats."""
        return next(rung for rung in self.rungs if margin(rung, self.rungs) < 1)

    def improve(self, count: int, x: np.ndarray) -> None:
        """Take a fit from a longer search, if it is better."""
        rung = self._rung(self._problem.with_count(count), x)
        self.rungs[count] = min(rung, self.rungs[count], key=lambda rung: rung.squares)

    def _add(self, count: int) -> None:
        """Each fit gives a start to the one above it, and then to the one below."""
        problem, fewer = self._problem.with_count(count), self._problem.with_count(max(count - 1, 0))
        if count > 1:
            problem = problem.trial(np.r_[self.rungs[-1].x, fewer.one_more(self.rungs[-1].x)[0]])
        self.rungs.append(self._rung(problem, problem.search()[0][1]))
        if count > 1 and problem.stored:
            x = with_one_fewer(fewer, self.rungs[-1].x)
            if 2 * fewer.value(x) < BETTER * self.rungs[-2].squares:
                self.improve(fewer.count, descend(fewer, x, 1e-11))

    def _still_falling(self) -> bool:
        """Several sources of like size each explain only a share, and convince only when all are there."""
        before, last = self.rungs[-2:]
        unexplained = self._problem.misfit.readings.absolute and not last.plausible
        floor = 4 * before.mesh_squares
        return last.squares + floor < (0.9 if unexplained else 0.75) * (before.squares + floor)

    def _rung(self, problem: Localisation, x: np.ndarray) -> Rung:
        problem.ensure(x)
        r, error = problem.fit.residuals, self._mesh_error(problem)
        unit = r / (np.abs(r).max() or 1.0)  # so that powers neither overflow nor vanish
        counted = int(np.count_nonzero(problem.fit.slope))
        return Rung(
            count=problem.count,
            x=x,
            squares=float(r @ r),
            mesh_squares=float(error @ error),
            freedom=max(problem.freedom - len(r) + counted, 1),
            correlation=_correlation(*(unit[some] for some in self._pairs)),
            evenness=_evenness(unit, counted),
            plausible=problem.misfit.readings.absolute and agrees_with_sigma(r @ r, problem.freedom),
        )


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.clip(2 * a @ b / (a @ a + b @ b or 1.0), 0, 0.9))


def _evenness(r: np.ndarray, counted: int) -> float:
    """The kurtosis of Gaussian noise, which is 3, over that of the residuals."""
    return min(1.0, 3 * (r @ r) ** 2 / (counted * np.sum(r**4) or 1.0))


def _neighbours(problem: Localisation) -> tuple[np.ndarray, np.ndarray]:
    """Some readings, and for each the other one whose responses to sources anywhere are most like its own."""
    rng = np.random.default_rng(0)
    if isinstance(problem.route, Stored):
        responses = rng.permutation(problem.route.catalogue[1])[:500]
    else:
        responses = problem.route.respond(problem.with_count(1).drawn(24), slopes=False)[:, 0]
    unit = responses / np.maximum(np.linalg.norm(responses, axis=0), 1e-300)
    some = rng.permutation(unit.shape[1])[: min(SAMPLE, int(5e7 / unit.shape[1]))]
    likeness = unit[:, some].T @ unit
    likeness[np.arange(len(some)), some] = -np.inf
    return some, likeness.argmax(axis=1)
