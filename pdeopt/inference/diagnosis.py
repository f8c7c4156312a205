"""The verdict on a fit of sources: what the fit leaves unexplained or open, and the likeliest causes.

docs/uncertainty.md gives the rules. Every test is at a level that rejects a right model only rarely.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Protocol

import numpy as np
from scipy.special import fdtrc

from pdeopt.inference.count import THRESHOLD, neighbours
from pdeopt.inference.estimate import Descend, Estimate
from pdeopt.inference.listed import AtCandidates
from pdeopt.inference.minima import descents
from pdeopt.inference.projection import left_over, squares_left_over
from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.inference.verdict import (
    GROSS,
    Pairs,
    correlation,
    excess,
    is_noise,
    is_patterned,
    nearest_readings,
    variation,
)
from pdeopt.problem import LinearResponse, Minimiser
from pdeopt.wording import format_estimate

FALSE_ALARMS = 0.005  # of the test for wrong constants. With the other tests, under 1% of right models fail.
DOUBT = (
    0.1  # A p-value below this widens the intervals. Most constants that are 10% wrong reach it, and few right ones.
)
USUAL_ERROR = 0.1  # of a constant that is in doubt, at least. The residuals show only the ratios of such errors.
PLAUSIBLE = 0.3  # A suspect constant is thought to be wrong by about this share, which makes the test well posed.
NOTABLE = 0.02  # A constant that is right to within this share, or a direction to about a degree, is right enough.
CONVINCING = 0.5  # of the misfit. A rival model that leaves less than this is named as a cause.
INFORMATIVE = 4.0  # standard deviations make a reading count in full. A fit can seize on a smaller one that is noise.
LOOSE = 4.0  # A strength whose interval reaches past this factor, either way, is not worth quoting.

# What a fit leaves, and the mistakes that rival models stand for, in the same words for every model.
NO_SOURCE_FITS = "the readings are not mere noise, yet no source in the region explains them"
MUCH_IS_LEFT = "the best fit leaves much of what the readings show, and what it leaves is not noise"
REVERSED = "the wind may be reversed; check its `convention`"
SWAPPED = "the wind's x and y may be swapped, as by an angle from x that is taken for a bearing"
REVERSED_AND_SWAPPED = "the wind may be both reversed and swapped; check its `convention`"
OUTSIDE = "a source may lie outside sources.region"


@dataclass(frozen=True)
class Suspect:
    """A constant that the study takes as exact, and how the sensors' field changes with its relative error."""

    name: str
    change: np.ndarray
    advice: Callable[[float], str]  # It says in words what an error of this size means.


class Checks(Protocol):
    """What a model can do to question itself. Any of these may have nothing to offer."""

    def box_error(self, estimate: Estimate, fit: SourceFit) -> np.ndarray:
        """Return the error that the domain's artificial limits cause at the sensors, or an empty array."""

    def suspects(self, estimate: Estimate, fit: SourceFit, is_patterned: bool) -> Sequence[Suspect]: ...

    def rivals(self, estimate: Estimate) -> Mapping[str, Callable[[], LinearResponse | None]]:
        """Return the models that common mistakes would call for, each under the words that name its mistake."""


@dataclass(frozen=True)
class Diagnosis:
    uncertainty: Uncertainty  # It has been widened by what the checks found.
    unexplained: str | None  # What the fit leaves, in words.
    is_gross: bool = False  # That is most of what the readings show.
    causes: list[str] = field(default_factory=list)
    box_error: np.ndarray | None = None  # The shift of the unknowns by the domain's limits, if it was estimated.

    def verdict(self, matters: np.ndarray) -> str:
        """Only the unknowns with the indices `matters` have to be determined."""
        uncertainty = self.uncertainty
        if not uncertainty.stationary:
            return "undetermined"
        if self.unexplained:
            return "unexplained"
        return "undetermined" if uncertainty.undetermined[matters].any() or uncertainty.dof < 1 else "explained"


def diagnosed(
    checks: Checks,
    estimate: Estimate,
    problem: SourceProblem,
    fit: SourceFit,
    sure: Uncertainty,
    coordinates: np.ndarray,
) -> Diagnosis:
    """Judge the residuals, and widen the uncertainty by whatever they and the checks show of the model's errors.

    `coordinates` has a row for each reading, which says where, when and under what condition it was taken.
    """
    misfit, r, known = sure.misfit, fit.residuals, sure.mesh_error
    pairs = cache(lambda: _pairs(estimate, problem, coordinates))
    errors, box_shift, factor = [], None, 1.0
    if fit.strengths.any() and len(box := checks.box_error(estimate, fit)):
        errors.append(misfit.effect(box[None], fit.derivative)[0])
        box_shift, known = sure.shift(errors[0]), np.hypot(known, errors[0])
    beyond = excess(r, known)
    patterned = bool(beyond and not sure.as_given and is_patterned(r, pairs()))
    if patterned:  # Residuals that are alike count as fewer readings, unless the jackknife has found that already.
        alike = correlation(r, pairs())
        factor = np.sqrt(max((1 + alike) / (1 - alike) / sure.inflation, 1))

    is_gross = beyond > GROSS * variation(fit, misfit) and not sure.as_given and not is_noise(r, pairs)
    unexplained, causes, remark = _unexplained(sure, fit, beyond, is_gross), list[str](), ""
    if fit.strengths.any() and beyond and not is_gross:
        wrong, causes = _wrong_constants(checks.suspects(estimate, fit, patterned), sure, known)
        errors += wrong
        remark = "; the intervals also allow for wrong constants, which the residuals suggest" if wrong else ""
        if causes:
            unexplained = unexplained or "the residuals have the pattern that a wrong constant leaves"
    if unexplained and misfit.absolute and not causes and is_noise(r, pairs):
        causes = [f"sigma is about {sure.noise:,.1f} times too small, as the residuals look like noise"]
    widened = sure.widened(errors, factor, left_open(problem, fit, sure), remark)
    return Diagnosis(widened, unexplained, is_gross, causes, box_shift)


def with_causes(
    checks: Checks, estimate: Estimate, diagnosis: Diagnosis, descend: Descend, stage: Minimiser
) -> Iterator[Diagnosis]:
    """Fit the rival models of a fit that is grossly unexplained, and name those that do far better, best first."""
    found: dict[str, float] = {}
    for mistake, rival in checks.rivals(estimate).items() if diagnosis.is_gross else ():
        best = stage.solve(f"{mistake}, {estimate.label()}", np.zeros(0), partial(_fitted, rival, estimate, descend))
        if len(best) and (share := best[0] / diagnosis.uncertainty.fit.value) < CONVINCING:
            place = format_estimate(best[1:])
            found[f"{mistake}: a source at {place} then leaves {share:.1%} of the misfit"] = share
            yield replace(diagnosis, causes=sorted(found, key=found.__getitem__))


def separations(problem: SourceProblem, fit: SourceFit, uncertainty: Uncertainty) -> np.ndarray:
    """Return, for each source, how far apart its two halves could be and still pass for one, in the worst direction."""
    space, needed = problem.response.space, uncertainty.detectable(THRESHOLD)
    angles = np.linspace(0, np.pi, 4, endpoint=False)
    directions = np.zeros((len(angles), fit.sources.shape[1]))
    directions[:, :2] = np.c_[np.cos(angles), np.sin(angles)]
    J, diagonal = uncertainty.unknowns.J[:, uncertainty.prior > 0], np.linalg.norm(np.ptp(space.box, axis=0))
    found = np.full((len(fit.sources), len(angles)), diagonal / 20)
    for _ in range(3):  # What tells two halves from the whole grows with the square of their distance.
        offsets = found[..., None] * directions / 2
        halves, _ = space.sources(np.clip(fit.sources[:, None] + np.array([offsets, -offsets]), *space.bounds(1).T))
        split = problem.response.respond(halves, False)[:, 0].reshape(2, *found.shape, -1).mean(axis=0)
        changes = (split - fit.responses[:, :1]) * fit.strengths[:, None, None]
        effects = problem.misfit.effect(changes.reshape(found.size, -1), fit.derivative)
        visible = np.sqrt(squares_left_over(effects, J)).reshape(found.shape)
        found = np.minimum(found * np.sqrt(needed / np.maximum(visible, 1e-6 * needed)), diagonal)
    return found.max(axis=1)


def _pairs(estimate: Estimate, problem: SourceProblem, coordinates: np.ndarray) -> Pairs:
    """Pair the readings that see much the same or, if it would take solves to tell, those that are nearest."""
    if estimate.counts:
        return estimate.counts.pairs
    response = problem.response.anywhere if isinstance(problem.response, AtCandidates) else problem.response
    return neighbours(catalogue) if (catalogue := response.catalogue) else nearest_readings(coordinates)


def _unexplained(sure: Uncertainty, fit: SourceFit, beyond: float, is_gross: bool) -> str | None:
    if is_gross and not fit.strengths.any():
        return NO_SOURCE_FITS
    if is_gross:
        return MUCH_IS_LEFT
    if sure.refutes_sigma(beyond):
        return f"the residuals are {sure.noise:.3g} times as large as sigma allows"
    return None


def _wrong_constants(suspects: Sequence[Suspect], sure: Uncertainty, known: np.ndarray) -> tuple[list, list[str]]:
    """Test whether the residuals follow the suspects. Return the errors to allow for and, if it is plain, the advice.

    Only the ratio of two suspects may show, as with a diffusivity and a speed. So each is blamed alone in turn.
    """
    if not suspects or sure.dof <= len(suspects):
        return [], []
    r = sure.fit.residuals
    effects = sure.misfit.effect(np.array([suspect.change for suspect in suspects]), sure.fit.derivative)
    J = sure.unknowns.J[:, sure.prior > 0]
    visible = left_over(effects, J)
    basis, sizes, _ = np.linalg.svd(visible.T, full_matrices=False)
    basis = basis[:, (PLAUSIBLE * sizes > sure.noise) & (sizes > 0.01 * sizes[0])]  # The rest could not be seen.
    along, rank = basis.T @ r, basis.shape[1]
    if not rank or not excess(along, known):
        return [], []
    rest = r - basis @ along
    # Each place's readings may share an error, and places may differ in their noise. The larger variance counts.
    leverage = np.sum(np.linalg.qr(np.c_[J, basis])[0] ** 2, axis=1)  # A fit shrinks the residuals that it leans on.
    unshrunk = rest / np.sqrt(np.maximum(1 - leverage, 0.01))
    by_place = np.array([np.bincount(sure.misfit.place, column * unshrunk) for column in basis.T])
    variances, axes = np.linalg.eigh(by_place @ by_place.T)
    variances = np.maximum(variances, max(rest @ rest / (sure.dof - rank), sure.as_given))
    degrees = min(sure.dof - rank, max(by_place.shape[1] - 1, 2))
    chance = fdtrc(rank, degrees, np.mean((along @ axes) ** 2 / variances))
    if chance > DOUBT:
        return [], []
    steps = -(visible @ r) / (np.vecdot(visible, visible) + (sure.noise / PLAUSIBLE) ** 2)
    gains = -steps * (visible @ r)
    blamed = [i for i in np.argsort(-gains) if abs(steps[i]) > NOTABLE and gains[i] > along @ along / 4]
    errors = [max(abs(steps[i]) * (i in blamed), USUAL_ERROR) * effect for i, effect in enumerate(effects)]
    return errors if blamed else [], [suspects[i].advice(steps[i]) for i in blamed if chance < FALSE_ALARMS]


def left_open(problem: SourceProblem, fit: SourceFit, sure: Uncertainty) -> np.ndarray:
    """Flag the unknowns of each source that too few readings see, and each strength that is known too loosely.

    A source can always be put where it fits as many readings as it has unknowns. The linearised fit then looks sharp.
    """
    misfit, is_open = sure.misfit, np.zeros(len(sure.z), bool)
    _, group = np.unique(misfit.repeats, return_inverse=True)
    each = fit.sources.shape[1] + 1
    for i, (strength, responses) in enumerate(zip(fit.strengths, fit.responses, strict=True)):
        signal = np.bincount(group, (strength * responses[0] * misfit.scale * fit.derivative / sure.noise) ** 2)
        own = np.arange(i * each, (i + 1) * each)
        is_open[own] = np.minimum(signal / INFORMATIVE**2, 1).sum() < np.count_nonzero(sure.prior[own]) - 0.5
        ends = np.abs(sure.of_sum(own[-1:]).ends)
        is_open[own[-1]] |= ends.max() > LOOSE * abs(strength) or ends.min() < abs(strength) / LOOSE**2
    return is_open & (sure.prior > 0)


def _fitted(rival: Callable[[], LinearResponse | None], estimate: Estimate, descend: Descend) -> np.ndarray:
    """Return the rival's best value, and the position of its strongest source; or nothing if it cannot be made."""
    if (response := rival()) is None:
        return np.zeros(0)
    problem = SourceProblem(response, estimate.misfit, max(estimate.count, 1))
    best = descents(problem, problem.lattice_starts(), descend)[0]
    return np.r_[best.value, best.sources[np.abs(best.strengths).argmax(), : response.space.dim]]
