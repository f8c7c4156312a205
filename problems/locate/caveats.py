"""What a reader must know before relying on an answer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pdeopt.problems.locate.descent import descend
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.uncertainty import Uncertainty

CLOSE_CALL = 1.3  # the case for another count is within this factor of convincing
FEW = 8  # readings to spare, with one more source
FAR_BETTER = 0.01  # of the misfit
PATTERN = 0.6  # correlation between neighbouring residuals
NOTABLE_MOVE, NOTABLE_CHANGE = 0.003, 0.02  # by the mesh: of the region's diagonal, and of a strength


def caveats(entries: dict[str, Any], problem: Localisation, x: np.ndarray, uncertainty: Uncertainty) -> Iterator[str]:
    study = problem.transport.study
    yield from problem.bound_warnings(problem.sites, problem.fit.strengths)
    if uncertainty.freedom < 1:
        yield "There are no more readings than unknowns, so many layouts fit them. Add readings."
    elif problem.misfit.readings.absolute and not uncertainty.as_given:
        yield f"The residuals are {uncertainty.noise:.3g} times as large as sigma says; the intervals allow for that."
    if problem.stored and _gain_of_descending(problem, x) > uncertainty.noise**2 / 2:
        yield "The search was cut short: the fit can still improve. Run it again, with more budget or time."
    yield from _on_resolution(entries, problem)
    for name, constant in entries["constants"].items():
        if np.isclose(constant["value"], [study.fitted[name].low, study.fitted[name].high], 1e-5, 0).any():
            yield f"The constant {name} is at the limit {constant['value']:g} of its range."
    if entries["counts"]:
        yield from _on_count(entries["counts"], problem, uncertainty)
    if entries["smallest_seen"] == np.inf:
        yield "The sensors would see no source at all in more than half of the region."
    if entries["alternatives"]:
        yield "Other layouts fit about as well, and the intervals do not cover them."


def _gain_of_descending(problem: Localisation, x: np.ndarray) -> float:
    trial = problem.trial()
    gain = problem.fit.value - trial.value(descend(trial, x, 1e-2))
    return gain if gain > 1e-12 * np.sum((problem.fit.slope * problem.misfit.readings.value) ** 2) else 0.0


def _on_count(counts: list[dict[str, Any]], problem: Localisation, uncertainty: Uncertainty) -> Iterator[str]:
    case = counts[problem.count]["case_for_more"]
    if not uncertainty.as_given and problem.with_count(problem.count + 1).freedom < FEW:
        yield "There are too few readings to count sources reliably. Add readings or their sigma, or give the count."
    elif case is None:
        yield "No larger count was tried: sources.max_count, or the number of readings, sets the limit."
    elif case > 1 / CLOSE_CALL or (problem.count and counts[problem.count - 1]["case_for_more"] < CLOSE_CALL):
        advice = " A diffusivity that is too small splits a source in two: try fitting it."
        yield "The count is a close call." + ("" if problem.transport.study.fitted else advice)
    chosen, best = counts[problem.count], min(counts, key=lambda entry: entry["objective"])
    if best["objective"] < FAR_BETTER * chosen["objective"] and problem.with_count(best["count"]).freedom >= FEW:
        yield "More sources fit far better, but the mesh's error could explain that. Refine the mesh."
    if not problem.count and counts[0]["correlation"] > PATTERN:
        yield "The readings are not mere noise, yet no source explains them. Check the background, wind and strengths."


def _on_resolution(entries: dict[str, Any], problem: Localisation) -> Iterator[str]:
    if entries["discretisation"] is None:
        yield "The mesh's error is unknown: the study is too large, or fails, at another resolution. Try one by hand."
    what = "the mesh or the time steps" if problem.transport.study.time else "the mesh"
    diagonal = np.linalg.norm(np.ptp(problem.placement.box, axis=0))
    for number, source in enumerate(entries["sources"], 1):
        moved, changed = source["mesh_error"]["position"], source["mesh_error"]["strength"]
        far = moved > max(NOTABLE_MOVE * diagonal, np.linalg.norm(source["position_std"]) / 2)
        if far or changed > max(NOTABLE_CHANGE * abs(source["strength"]), source["strength_std"] / 2):
            yield (
                f"The resolution is too coarse for source {number}: it accounts for about {moved:.2g} in position "
                f"and {changed:.2g} in strength. Refine {what}."
            )
