"""A localisation's answer, as result.json and the results folder hold it. docs/results.md lists the entries."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.inference.attribution import Attribution
from pdeopt.inference.diagnosis import Diagnosis, separations
from pdeopt.inference.estimate import Estimate
from pdeopt.inference.resampling import matched
from pdeopt.inference.sources import SourceFit
from pdeopt.inference.uncertainty import Interval, Uncertainty
from pdeopt.readings import geojson
from pdeopt.readings.writing import describing_columns, unit_columns, write_table
from pdeopt.tables.table import spans
from pdeopt.workflows.candidate_entries import candidate_entries, doubtful_sources, named, with_unlisted
from pdeopt.workflows.caveats import caveats
from pdeopt.workflows.fit_entries import discounted, fit_entries, misses
from pdeopt.workflows.steadiness import intermittency_warning, with_intermittency
from pdeopt.workflows.study_models import StudyModels

MOST_ALTERNATIVES = 5  # More would not help a reader, who by then knows that the answer is open.
NEAR = 0.01  # of the region. An alternative that is this close is the same answer, however small the intervals are.


@dataclass(frozen=True)
class Answer:
    models: StudyModels
    pool: np.ndarray  # For each given reading, the one that stands for it in the fit.
    estimate: Estimate
    fit: SourceFit
    diagnosis: Diagnosis
    discretisation: str | None  # What the mesh's error was judged by.
    attribution: Attribution | None = None  # With candidates, unless the run was cut short.

    @property
    def uncertainty(self) -> Uncertainty:
        return self.diagnosis.uncertainty

    @property
    def _index(self) -> np.ndarray:
        """Row i has the places among the unknowns of source i's parameters and of its strength."""
        k, p = self.fit.sources.shape
        return np.arange(k * (p + 1)).reshape(k, p + 1)

    def write(self, folder: Path) -> dict[str, Any]:
        """Write the files, and return the entries for result.json."""
        models, estimate, fit, uncertainty = self.models, self.estimate, self.fit, self.uncertainty
        given, readings, problem = models.case.readings, models.readings, estimate.problem(models)
        assert given is not None
        scatter = given.weight @ (given.value - readings.value[self.pool]) ** 2 / 2  # It is about the pooled means.
        residuals = misses(fit.predicted[self.pool], given.value, given.below)
        sources = [self._source(index) for index in self._index]
        if sources and problem.response.free and estimate.candidates is None:
            for source, separation in zip(sources, separations(problem, fit, uncertainty), strict=True):
                source["separation"] = separation
        constants = {name: self._index.size + i for i, name in enumerate(estimate.constants)}
        strengths = self._index[:, -1]
        total = uncertainty.of(strengths[0]) if len(strengths) == 1 else uncertainty.of_sum(strengths)
        entries: dict[str, Any] = fit_entries(uncertainty, residuals) | {
            "job": "localisation",
            "units": models.case.units,
            "objective": fit.value + scatter,
            "sources": sources,
            "total": _entry("strength", total),
            "constants": {name: _entry("value", uncertainty.of(i)) for name, i in constants.items()},
            "backgrounds": dict(
                zip(readings.names if len(fit.backgrounds) != 1 else ["shared"], fit.backgrounds, strict=False)
            ),
            "route": "stored" if problem.response.free else "solved",
            "discretisation": self.discretisation,
            "counts": self._counts(scatter),
            "alternatives": self._alternatives(scatter),
        }
        if candidates := models.case.candidates:
            entries |= candidate_entries(candidates, self.attribution, problem, fit, uncertainty)
            entries["sources"] = sources = named(sources, entries["candidates"])
            for other in entries["alternatives"]:
                other["sources"] = named(other["sources"], entries["candidates"])
        diagnosis, unsteady = with_unlisted(self.diagnosis, entries), intermittency_warning(given)
        entries |= self._verdict(entries, with_intermittency(diagnosis) if unsteady else diagnosis)
        entries |= models.write(folder, estimate, fit, uncertainty)
        entries["notes"] = given.notes + entries["notes"]
        if (far := discounted(estimate.misfit)).any():
            rows = f"{readings.path}, {spans(readings.rows[far])}"
            entries["notes"].append(f"{rows}: far off the fit, and so all but ignored as outliers")
        entries["warnings"] = [
            *filter(None, [unsteady]),
            *doubtful_sources(entries),
            *caveats(entries, models.case.study, problem, fit, uncertainty),
        ]
        if estimate.constants:
            entries["x"] = list(estimate.constants.values())
        else:
            entries |= {"x": fit.x, "names": problem.hints.names, "bounds": problem.bounds}
        if models.comm.rank == 0:
            columns = {"row": given.rows, **describing_columns(given), "weight": given.weight, "value": given.value}
            columns |= {"detected": ~given.below} if given.below.any() else {}
            columns |= {"predicted": fit.predicted[self.pool], "residual": residuals}
            write_table(folder / "residuals.csv", columns | unit_columns(models.case.units, len(residuals)))
            if site := models.case.study.site:
                features = geojson(site, sources, [source["outline"] for source in sources], readings)
                (folder / "sources.geojson").write_text(json.dumps(features, default=np.ndarray.tolist))
        return entries

    def _verdict(self, entries: dict[str, Any], diagnosis: Diagnosis) -> dict[str, Any]:
        """Other minima or candidates that fit as well leave the answer open too."""
        space = self.models.space
        has_rivals = entries["alternatives"] or any(doubtful_sources(entries))
        verdict = diagnosis.verdict(self._index[:, [*range(space.dim), -1]].ravel())
        names = [f"{name}{i + 1}" for i in range(self.estimate.count) for name in (*space.names, "strength")]
        flags = zip(
            [*names, *self.estimate.constants], self.uncertainty.undetermined, strict=False
        )  # Nuisances follow.
        return {
            "verdict": "undetermined" if verdict == "explained" and has_rivals else verdict,
            "unexplained": diagnosis.unexplained,
            "causes": diagnosis.causes,
            "undetermined": [name for name, is_open in flags if is_open],
        }

    def _source(self, index: np.ndarray) -> dict[str, Any]:
        uncertainty, space = self.uncertainty, self.models.space
        axes = [_entry("position", uncertainty.of(i)) for i in index[: space.dim]]
        source: dict[str, Any] = {key: np.array([axis[key] for axis in axes]) for key in axes[0]}
        for name, i in zip([*space.names[space.dim :], "strength"], index[space.dim :], strict=True):
            source |= _entry(name, uncertainty.of(i))
        if (times := self.models.readings.time) is not None and "off" in source:
            source["still_on"] = bool(source["off"] >= times.max())
        source["region"] = uncertainty.region(index[: space.dim])
        values, vectors = np.linalg.eigh(source["region"][:2, :2])
        angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
        circle = np.c_[np.cos(angles), np.sin(angles)]
        source["outline"] = source["position"][:2] + (circle * np.sqrt(np.maximum(values, 0))) @ vectors.T
        for name, shift in ("mesh_error", uncertainty.shifts[0]), ("box_error", self.diagnosis.box_error):
            if shift is not None:
                source[name] = {
                    "position": np.linalg.norm(shift[index[: space.dim]]),
                    "strength": abs(shift[index[-1]]),
                }
        if site := self.models.case.study.site:
            source["longitude"], source["latitude"] = site.to_degrees(source["position"][None])[0]
        return source

    def _counts(self, scatter: float) -> list[dict[str, Any]]:
        if not (counts := self.estimate.counts):
            return []
        return [
            {
                "count": fit.count,
                "objective": fit.squares / 2 + scatter,
                "correlation": fit.correlation,
                "case_for_more": None if fit is counts.fits[-1] else counts.case_for_more(fit),
            }
            for fit in counts.fits
        ]

    def _alternatives(self, scatter: float) -> list[dict[str, Any]]:
        """Return other minima that fit about as well, and lie outside the intervals of this one and of each other."""
        problem, d = self.estimate.problem(self.models), self.models.space.dim
        seen, found = [self.fit.sources[:, :d].ravel()], []
        ends = np.array([self.uncertainty.of_sum(np.array([i])).ends for i in self._index[:, :d].flat]).reshape(-1, 2)
        reach = np.maximum(
            np.abs(ends - seen[0][:, None]).max(axis=1),
            NEAR * np.ptp(self.models.space.box, axis=0).max() * (self.estimate.candidates is None),
        )
        for other in map(problem.fit, self.estimate.minima[1 : 1 + 2 * MOST_ALTERNATIVES]):
            if not self.uncertainty.fits_as_well(other.value):
                continue
            rows = matched(other, self.fit, d)
            if all((np.abs(rows[:, :d].ravel() - positions) > reach).any() for positions in seen):
                seen.append(rows[:, :d].ravel())
                sources = [{"position": row[:d], "strength": row[-1]} for row in rows]
                found.append({"objective": other.value + scatter, "sources": sources})
        return found[:MOST_ALTERNATIVES]


def _entry(name: str, interval: Interval) -> dict[str, Any]:
    return {name: interval.value, f"{name}_std": interval.std, f"{name}_interval": interval.ends}
