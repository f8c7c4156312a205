"""What a reader must know before relying on the sources that a study has found."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.problem import SourceSpace
from pdeopt.study.schema import OpenAirStudy, Study
from pdeopt.workflows.fit_entries import fit_warnings

CLOSE_CALL = 1.3  # The case for another count is within this factor of convincing, which other noise could undo.
FEW = 8  # degrees of freedom estimate a variance only to a factor of two.
FAR_BETTER = 0.01  # of the misfit. A fit of noise never gains that much.
NOTABLE_MOVE, NOTABLE_CHANGE = 0.003, 0.02  # of the region's diagonal and of a strength. Less would not show on a map.


def caveats(
    entries: dict[str, Any],
    study: Study | OpenAirStudy,
    problem: SourceProblem,
    fit: SourceFit,
    uncertainty: Uncertainty,
) -> Iterator[str]:
    yield from bound_warnings(problem.response.space, fit.sources, fit.strengths)
    yield from fit_warnings(uncertainty)
    if not isinstance(study, OpenAirStudy):
        yield from _on_resolution(entries, study, problem.response.space)
    for name, constant in entries["constants"].items():
        if np.isclose(constant["value"], [study.fitted[name].low, study.fitted[name].high], 1e-5, 0).any():
            yield f"The constant {name} is at the limit {constant['value']:g} of its range."
    if entries["counts"]:
        yield from _on_count(entries, study, problem, uncertainty)
    if entries["smallest_seen"] == np.inf:
        yield "The sensors would see no source at all in more than half of the region."
    if not entries["sources"] and entries["unexplained"]:
        yield "The readings are not mere noise. Check the wind, the region, the background and the strengths' range."
    if entries["alternatives"]:
        yield "Other layouts fit about as well, and the intervals do not cover them."


def bound_warnings(space: SourceSpace, sources: np.ndarray, strengths: np.ndarray) -> Iterator[str]:
    """Say where the study's limits, and not its data, decide the answer."""
    (low, high), (weakest, strongest) = space.box, space.strength
    for number, (centre, strength) in enumerate(zip(sources[:, : space.dim], strengths, strict=True), 1):
        if strength == 0 and weakest < strongest:
            yield f"Source {number} has no strength, so its position means nothing: fewer sources do."
            continue
        if not space.listed and (np.minimum(centre - low, high - centre) < 1e-6 * (high - low))[low < high].any():
            yield f"Source {number} lies on the edge of the region searched; a wider one may fit better."
        if weakest < strongest and strength in (weakest, strongest):
            yield f"Source {number} is at the limit {strength:g} of sources.strength."


def _on_count(
    entries: dict[str, Any], study: Study | OpenAirStudy, problem: SourceProblem, uncertainty: Uncertainty
) -> Iterator[str]:
    counts, has_mesh = entries["counts"], not isinstance(study, OpenAirStudy)
    case = counts[problem.count]["case_for_more"]
    if not uncertainty.as_given and problem.with_count(problem.count + 1).dof < FEW:
        yield "There are too few readings to count sources reliably. Add readings or their sigma, or give the count."
    elif case is None and problem.count == len(entries.get("candidates", ())):
        return
    elif case is None:
        yield "No larger count was tried: sources.max_count, or the number of readings, sets the limit."
    elif case > 1 / CLOSE_CALL or (problem.count and counts[problem.count - 1]["case_for_more"] < CLOSE_CALL):
        advice = " A diffusivity that is too small splits a source in two: try fitting it."
        yield "The count is a close call." + (advice if has_mesh and not study.fitted else "")
    chosen, best = counts[problem.count], min(counts, key=lambda entry: entry["objective"])
    if (
        has_mesh
        and best["objective"] < FAR_BETTER * chosen["objective"]
        and problem.with_count(best["count"]).dof >= FEW
    ):
        yield "More sources fit far better, but the mesh's error could explain that. Refine the mesh."


def _on_resolution(entries: dict[str, Any], study: Study, space: SourceSpace) -> Iterator[str]:
    if entries["discretisation"] is None:
        yield "The mesh's error is unknown: the study is too large, or fails, at another resolution. Try one by hand."
    what = "the mesh or the time steps" if study.time else "the mesh"
    causes = {
        "mesh_error": ("The resolution is too coarse", f"Refine {what}"),
        "box_error": ("The box is too small", "Move its open sides further out"),
    }
    diagonal = np.linalg.norm(np.ptp(space.box, axis=0))
    for number, source in enumerate(entries["sources"], 1):
        for key, (cause, remedy) in causes.items():
            moved, changed = source.get(key, {}).get("position", 0), source.get(key, {}).get("strength", 0)
            far = moved > max(NOTABLE_MOVE * diagonal, np.linalg.norm(source["position_std"]) / 2)
            if far or changed > max(NOTABLE_CHANGE * abs(source["strength"]), source["strength_std"] / 2):
                share = f"it accounts for about {moved:.2g} in position and {changed:.2g} in strength"
                yield f"{cause} for source {number}: {share}. {remedy}."
