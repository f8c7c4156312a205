"""The verdict on a fit whose model declares its own errors, as nuisance parameters. docs/atmosphere.md has the rules.

Such a model leaves much of each reading unexplained even where its answer is right, as when each minute's wind is a
little off. So it is judged by the pattern that it leaves, by how far it bends its constants, and by its rivals.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from pdeopt.inference.count import THRESHOLD
from pdeopt.inference.diagnosis import MUCH_IS_LEFT, NO_SOURCE_FITS, Checks, Diagnosis, left_open
from pdeopt.inference.estimate import Estimate
from pdeopt.inference.independence import independent_readings
from pdeopt.inference.nuisance import SCOUTING, JointFit, JointProblem, Nuisance
from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.inference.verdict import FALSE_ALARMS, correlation, is_noise
from pdeopt.problem import Minimiser
from pdeopt.wording import format_estimate

PATTERNED = 0.3  # of the squares of what the sources add. The patterns left of measured plumes reached half of this.
BEATEN = 6.0  # Twice the log likelihood ratio at which a rival is twenty times as likely as the study's own model.
NEARLY = 0.8  # of the best rival's gain. One that gains less would only distract from it.
PROMISING = 1 / 3  # of what the fit explains. A rival whose best start explains less does not catch up in a descent.


def diagnosed(nuisance: Nuisance, problem: SourceProblem, fit: SourceFit, sure: Uncertainty) -> Diagnosis:
    """Judge the residuals and the nuisance parameters. The uncertainty allows for both already."""
    r, pairs, is_open = fit.residuals, nuisance.pairs, left_open(problem, fit, sure)
    signal = problem.size_of_signal(fit) ** 2
    alike = correlation(r, pairs) - 2 / np.sqrt(len(pairs[0]) / 2)  # Noise could give two standard deviations of it.
    gain = np.log((_without_sources(problem).value + 1e-300) / (fit.value + 1e-300))
    departures, unexplained = (nuisance.values / nuisance.std) ** 2, None
    if independent_readings(fit, pairs) * gain < THRESHOLD:
        is_open[: len(is_open) - len(departures)] = True
        if not is_noise(
            _without_sources(replace(problem, misfit=problem.misfit.as_squares())).residuals, lambda: pairs
        ):
            unexplained = NO_SOURCE_FITS
    elif alike * (r @ r) > PATTERNED * signal:
        unexplained = MUCH_IS_LEFT
    elif departures.sum() > chdtri(len(departures), FALSE_ALARMS):
        name, size = list(nuisance.priors)[departures.argmax()], np.sqrt(departures.max())
        unexplained = f"the fit moves the model's constant {name!r} by {size:.1f} standard deviations"
    causes = ["a wrong wind, region or background, or ground that is not open"] if unexplained else []
    return Diagnosis(sure.widened([], 1.0, is_open & (sure.prior > 0)), unexplained, bool(unexplained), causes)


def with_rivals(
    checks: Checks, estimate: Estimate, own: JointProblem, fit: SourceFit, diagnosis: Diagnosis, stage: Minimiser
) -> Iterator[Diagnosis]:
    """Fit the rival models. One that does better makes the fit unexplained, and is named as a cause, best first."""
    if not (fit.strengths.any() or diagnosis.unexplained):
        return
    value, found = own.fit(np.r_[fit.x, own.nuisance.values]).value, dict[str, float]()
    empty = _without_sources(own.problem).value
    wanted = np.inf if diagnosis.unexplained else empty - PROMISING * (empty - fit.value)
    for mistake, rival in checks.rivals(estimate).items():
        if (response := rival()) is None:
            continue
        best = _fitted(own, SourceProblem(response, estimate.misfit, max(estimate.count, 1)), fit, wanted, stage)
        if best and 2 * (value - best.value) > BEATEN * own.nuisance.noise**2:
            place = format_estimate(best.sources.sources[np.abs(best.strengths).argmax()])
            found[f"{mistake}: a source at {place} then leaves {best.value / value:.1%} of the misfit"] = best.value
            unexplained = diagnosis.unexplained or "another wind or region fits the readings better"
            worst_named = value - NEARLY * (value - min(found.values()))
            causes = [cause for cause in sorted(found, key=found.__getitem__) if found[cause] <= worst_named]
            yield replace(diagnosis, unexplained=unexplained, causes=causes)


def _fitted(
    own: JointProblem, rival: SourceProblem, fit: SourceFit, wanted: float, stage: Minimiser
) -> JointFit | None:
    """Return a rival's minimum, or None if it has no start under the value `wanted` or only finds the fit's region.

    A rival with a wider region starts from the fit itself if that is held by a bound, and else only if all is wanted.
    """
    (low, high), nuisance = own.problem.response.space.box[:, :2], own.nuisance
    is_wider = not np.array_equal(rival.response.space.box, own.problem.response.space.box)
    starts = [] if is_wider and np.isfinite(wanted) else rival.lattice_starts()[:2]
    points = [np.r_[x, 0 * nuisance.values] for x in starts if rival.fit(x).value < wanted]
    if is_wider and ((fit.sources[:, :2] == low) | (fit.sources[:, :2] == high)).any():
        points.append(np.r_[fit.x, nuisance.values])
    fits = [stage.descend(JointProblem(rival, nuisance), x, SCOUTING / 10) for x in points]
    if is_wider:
        fits = [
            each
            for each in fits
            if ((each.sources.sources[:, :2] - low) * (high - each.sources.sources[:, :2]) < 0).any()
        ]
    return min(fits, key=lambda each: each.value, default=None)


def _without_sources(problem: SourceProblem) -> SourceFit:
    """The backgrounds may then be as high as the readings' medians."""
    misfit = problem.misfit.with_ceilings(np.zeros(len(problem.base)))
    return replace(problem, misfit=misfit, count=0).fit(np.zeros(0))
