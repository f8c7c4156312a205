"""What a steady study's candidates add to its answer."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pdeopt.errors import InputError
from pdeopt.inference.attribution import Attribution
from pdeopt.inference.diagnosis import Diagnosis
from pdeopt.inference.listed import nearest, on_throughout
from pdeopt.inference.sensor_design import smallest_seen
from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.problem import SourceSpace
from pdeopt.readings.candidates import Candidates
from pdeopt.wording import format_estimate

LIKELY = 0.87  # A less probable source may have a rival that fits about as well, by the 95% test for alternatives.


def positions_within(candidates: Candidates, space: SourceSpace, count: int) -> np.ndarray:
    """Return the candidates' positions, unless the model cannot have so many sources there."""
    if count > len(candidates.names):
        raise InputError(f"sources.count = {count}, but the table of candidates has only {len(candidates.names)}")
    allowed, _ = space.project(np.clip(candidates.positions, *space.box))
    candidates.refuse_outside(allowed, space.box)
    _, firsts, place = np.unique(allowed, axis=0, return_index=True, return_inverse=True)
    for i, first in enumerate(firsts[place]):
        if first != i:
            twin = candidates.names[first]
            raise InputError(f"{candidates.labels[i]} is at the same place as {twin!r}; list the two as one")
    return allowed


def candidate_entries(
    candidates: Candidates, attribution: Attribution | None, problem: SourceProblem, fit: SourceFit, sure: Uncertainty
) -> dict[str, Any]:
    """Return the entries for result.json. A run that was cut short before its attribution has no probabilities."""
    space, chosen = problem.response.space, nearest(candidates.positions, fit.sources)
    places, _ = space.sources(on_throughout(space, candidates.positions))
    smallest = smallest_seen(problem.response.respond(places, derivatives=False)[:, 0], sure)
    entries = [
        {
            "name": name,
            "position": candidates.positions[i],
            "probability": attribution and attribution.probabilities[i],
            "smallest_seen": None if i in chosen else smallest[i],
        }
        for i, name in enumerate(candidates.names)
    ]
    unlisted = attribution.unlisted if attribution else np.zeros((0, 1))
    return {
        "candidates": entries,
        "unlisted": [{"position": row[: space.dim], "strength": row[-1]} for row in unlisted],
    }


def named(sources: list[dict[str, Any]], candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the sources' entries, each with the name and the probability of its candidate."""
    positions = np.array([candidate["position"] for candidate in candidates])
    own = (candidates[nearest(positions, source["position"][None])[0]] for source in sources)
    return [
        {"source": candidate["name"], "probability": candidate["probability"], **source}
        for source, candidate in zip(sources, own, strict=True)
    ]


def with_unlisted(diagnosis: Diagnosis, entries: dict[str, Any]) -> Diagnosis:
    """Return the diagnosis, which is "unexplained" if the list of candidates lacks a source."""
    if not (unlisted := entries.get("unlisted")):
        return diagnosis
    places = " and ".join(format_estimate(source["position"][:2]) for source in unlisted)
    cause = f"sources.candidates may lack a source near {places} {entries['units'].get('length', '')}".strip()
    unexplained = "a place that is no candidate fits far better"
    return replace(diagnosis, unexplained=unexplained, causes=[cause, *diagnosis.causes])


def doubtful_sources(entries: dict[str, Any]) -> Iterator[str]:
    """Yield a warning for each source that may well be another candidate."""
    for number, source in enumerate(entries["sources"], 1):
        probability = source.get("probability")
        if probability is not None and probability < LIKELY and source["strength"] and not entries["unlisted"]:
            yield (
                f"Source {number} is {source['source']} with a probability of only {probability:.0%}. "
                "Its strength and interval hold only if it is."
            )
