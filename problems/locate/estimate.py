"""An estimate of the sources, and how one made on a coarse stand-in becomes that of the study's own model.

The *defect* is what the sensors read of the estimate in the study's own model, less what they read of it in the
stand-in. With the defect added, the stand-in is exact at the estimate, and its error nearby is of second order. So a
refit on the stand-in and one forward run of the own model, in turn, converge in two or three rounds (defect
correction). At the end the own model's residuals are orthogonal to the stand-in's Jacobian.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from pdeopt.problems.locate.calibration import Calibration
from pdeopt.problems.locate.descent import descend
from pdeopt.problems.locate.exchange import exchanged
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.survey import Survey

TRUSTED = 0.05  # the largest defect of a usable stand-in, as a share of what the sources add to the readings
SMOOTH = 0.5  # its largest roughness
SETTLED = 0.05  # a refit that would move the estimate by less than this many deviations is left out
ROUNDING = 2e-7  # of the signal: the least deviation, for readings without noise
ROUNDS = 8  # with one stand-in
MOST_RIVALS = 3  # other minima that are tried in the own model


@dataclass(frozen=True)
class Snapshot:
    """The whole field in the study's own model, when one reading was taken."""

    reading: int
    field: np.ndarray


@dataclass(frozen=True)
class Estimate:
    """`problem` is at these values of the fitted `constants`. `rivals` are other minima of it, best first."""

    problem: Localisation
    x: np.ndarray
    constants: dict[str, float] = field(default_factory=dict)
    rivals: list[np.ndarray] = field(default_factory=list)
    snapshot: Snapshot | None = None

    @classmethod
    def calibrated(cls, calibration: Calibration, values: np.ndarray) -> "Estimate":
        """The best layout at these constants."""
        calibration.ensure(values)
        best, *rivals = [x for _, x in calibration.minima]
        return cls(calibration.inner, best, calibration.named(values), rivals)

    def evaluated(self) -> Localisation:
        """The problem, left at x."""
        self.problem.ensure(self.x)
        return self.problem

    @property
    def distance(self) -> float:
        """|r|."""
        return float(np.linalg.norm(self.evaluated().fit.residuals))


def refitted(survey: Survey, estimate: Estimate) -> Estimate:
    """The nearest minimum, over the constants too."""
    problem = estimate.problem
    if not estimate.constants:
        return replace(estimate, x=descend(problem, estimate.x, 1e-10), snapshot=None)
    calibration = Calibration(survey, problem.count, problem.defect)
    return Estimate.calibrated(calibration, descend(calibration, np.array(list(estimate.constants.values())), 1e-6))


def corrected(survey: Survey, estimate: Estimate) -> Estimate:
    """With the defect at its x, from one run of the own model."""
    problem = estimate.evaluated()
    survey.set_constants(estimate.constants)
    reading = problem.strongest_reading()
    predicted, whole = survey.own.run(problem.sites, problem.fit.strengths, reading)
    defect = problem.defect + predicted - problem.field_at_sensors
    return replace(estimate, problem=problem.with_defect(defect), snapshot=Snapshot(reading, whole))


def is_trusted(estimate: Estimate) -> bool:
    """Whether the stand-in of a corrected estimate is close enough to the own model, in its values and its slopes."""
    defect, signal = _sizes(estimate)
    return defect <= TRUSTED * signal and _roughness(estimate.evaluated()) <= SMOOTH


def finished(survey: Survey, estimate: Estimate) -> Estimate:
    """The estimate of the study's own model. If a stand-in proves too coarse after all, a finer model is searched."""
    while survey.coarse:
        if (settled := _settled(survey, estimate)) and is_trusted(best := _best_of_rivals(survey, settled)):
            return best
        survey.refine()
        survey.set_constants(estimate.constants)
        estimate = _searched_anew(survey, estimate)
    return estimate


def _searched_anew(survey: Survey, estimate: Estimate) -> Estimate:
    problem = survey.problem(estimate.problem.count).trial(estimate.x, *estimate.rivals[:MOST_RIVALS])
    best, *rivals = [x for _, x in problem.search()]
    return refitted(survey, Estimate(problem, exchanged(problem, best), estimate.constants, rivals))


def _roughness(problem: Localisation) -> float:
    """The most that a source's slopes change from one cell to the next, as a share of them; less for a wide source.

    It is large where a sensor is within a cell or two of a narrow source, or of its plume. The defect there can be
    small by chance, or beside the other readings, while the slopes lead to a false minimum.
    """
    cells, (low, high), worst = problem.transport.domain.cells, problem.placement.box, 0.0
    for site in problem.sites[problem.fit.strengths != 0]:
        centre = site[: cells.dim]
        lengths = cells.lengths_at(centre)
        second = first = 0.0
        for axis in np.flatnonzero(high > low):
            step = min(lengths[axis], (high - low)[axis] / 2)
            three = np.tile(site, (3, 1))
            three[:, axis] = np.clip(site[axis], low[axis] + step, high[axis] - step) + step * np.arange(-1, 2)
            before, middle, after = problem.effect(problem.route.respond(three, slopes=False)[:, 0])
            second += np.sum((before - 2 * middle + after) ** 2)
            first += np.sum((after - before) ** 2) / 4
        resolved = 1 + (2 * problem.transport.study.sources.width / lengths.max()) ** 2
        worst = max(worst, np.sqrt(second / first) / resolved if first else 0.0)
    return worst


def _settled(survey: Survey, estimate: Estimate, to_beat: float = np.inf) -> Estimate | None:
    """None if the corrections do not settle, or if |r| will not end below `to_beat`."""
    for _ in range(ROUNDS):
        strengths = estimate.evaluated().fit.strengths
        estimate = corrected(survey, estimate)
        problem = estimate.evaluated()
        if not problem.count:
            return estimate
        # The strengths adjust to the new defect at once, which counts as a move too.
        adjusted = problem.effect((strengths - problem.fit.strengths)[None] @ problem.responses[:, 0])
        better = refitted(survey, estimate)
        if better.distance >= to_beat:
            return None
        gain = max(estimate.distance**2 - better.distance**2, 0)
        if np.sqrt(np.sum(adjusted**2) + gain) <= SETTLED * _noise(better):
            return estimate
        estimate = better
    return None


def _best_of_rivals(survey: Survey, estimate: Estimate) -> Estimate:
    """Another minimum has another defect, so one that loses by less than a defect may win in the own model."""
    if estimate.constants:  # a refit over the constants searches all layouts anew
        return estimate
    best, residuals = estimate, estimate.evaluated().fit.residuals
    reach = estimate.distance + _sizes(estimate)[0]
    for x in [exchanged(estimate.problem, estimate.x), *estimate.rivals[:MOST_RIVALS]]:
        others = [other for other in (estimate.x, *estimate.rivals) if other is not x]
        rival = refitted(survey, Estimate(estimate.problem, x, rivals=others))
        differs = np.linalg.norm(rival.evaluated().fit.residuals - residuals) > _noise(estimate) / 2
        if differs and rival.distance < reach:
            best = _settled(survey, rival, to_beat=best.distance) or best
    return best


def _noise(estimate: Estimate) -> float:
    """The deviation of one residual."""
    return estimate.distance / np.sqrt(max(estimate.problem.freedom, 1)) + ROUNDING * _sizes(estimate)[1]


def _sizes(estimate: Estimate) -> tuple[float, float]:
    """What the defect, and what the sources, change the residuals by."""
    problem = estimate.evaluated()
    changes = np.array([problem.defect, problem.fit.strengths @ problem.responses[:, 0]])
    defect, signal = np.linalg.norm(changes * problem.fit.slope * problem.misfit.scale, axis=1)
    return float(defect), float(signal)
