"""A settled inquiry as result.json holds it. docs/results.md lists the entries."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.problems.locate.calibration import constant_effects
from pdeopt.problems.locate.caveats import caveats
from pdeopt.problems.locate.count import margin
from pdeopt.problems.locate.estimate import Estimate
from pdeopt.problems.locate.inquiry import Inquiry
from pdeopt.problems.locate.maps import write_maps
from pdeopt.problems.locate.uncertainty import LEVEL, Constants, Uncertainty
from pdeopt.readings import Readings, geojson
from pdeopt.readings.writing import describing_columns, write_table
from pdeopt.tables.table import spans

MOST_ALTERNATIVES = 5


class Answer:
    """Sources are numbered from left to right."""

    def __init__(self, inquiry: Inquiry, estimate: Estimate) -> None:
        sites = estimate.evaluated().sites
        self.x = estimate.x.reshape(sites.shape)[np.lexsort(sites.T[::-1])].ravel()
        self.inquiry, self.survey, self.estimate = inquiry, inquiry.survey, replace(estimate, x=self.x)
        self.problem = problem = self.estimate.evaluated()
        self.dim = problem.transport.dim
        self.uncertainty = Uncertainty(problem, self.x, self._fitted_constants(), inquiry.resolution.error(problem))
        # Row i of `_index` has the places in `uncertainty.z` of source i's site and strength. `_unit` picks them out.
        self._index = np.arange(sites.size + len(sites)).reshape(len(sites), sites.shape[1] + 1)
        self._unit = np.eye(len(self.uncertainty.z))

    def write(self, folder: Path) -> dict[str, Any]:
        """Write the files, and return the entries for result.json."""
        problem, uncertainty, survey = self.problem, self.uncertainty, self.survey
        sources = [self._source(index) for index in self._index]
        predicted = problem.fit.predicted[survey.pool]
        misses = _misses(survey.given, predicted)
        entries = {
            "job": "localisation",
            "objective": problem.fit.value + survey.scatter,
            "sources": sources,
            "total": self._with_interval("strength", self._unit[self._index[:, -1]].sum(axis=0), self.problem.count),
            "constants": self._constants(),
            "backgrounds": self._backgrounds(),
            "uncertainty": {"level": LEVEL, "method": uncertainty.method, "freedom": uncertainty.freedom},
            "readings": len(predicted),
            "rms_residual": np.sqrt(np.mean(misses**2)),
            "route": "stored" if problem.stored else "solved",
            "searched_on": self._stand_in(),
            "discretisation": self.inquiry.resolution.method,
            "counts": self._counts(),
            "alternatives": self._alternatives(),
            "notes": survey.given.notes + survey.own.transport.notes + self._discounted(),
        }
        entries |= write_maps(folder, self.inquiry, self.estimate, uncertainty)
        entries["warnings"] = list(caveats(entries, problem, self.x, uncertainty))
        if survey.study.fitted:
            entries["x"] = list(self.estimate.constants.values())
        else:
            entries |= {"x": self.x, "names": problem.names, "bounds": problem.bounds}
        if problem.transport.dofs.comm.rank == 0:
            _write_residuals(folder / "residuals.csv", survey.given, predicted, misses)
            if site := survey.study.site:
                features = geojson(site, sources, [source["outline"] for source in sources], survey.readings)
                (folder / "sources.geojson").write_text(json.dumps(features, default=np.ndarray.tolist))
        return entries

    def _fitted_constants(self) -> Constants:
        fitted, values = self.survey.study.fitted.values(), np.array(list(self.estimate.constants.values()))
        log = np.array([constant.log for constant in fitted], bool)
        z, bounds = values.copy(), np.array([[constant.low, constant.high] for constant in fitted]).reshape(-1, 2)
        z[log], bounds[log] = np.log(z[log]), np.log(bounds[log])
        effects = constant_effects(self.survey, self.problem, self.estimate.constants)
        return Constants(z, bounds, effects * np.where(log, values, 1)[:, None])

    def _stand_in(self) -> dict[str, Any] | None:
        study = self.survey.searched.study
        return {"cells": study.mesh.cells, "steps": study.time and study.time.steps} if self.survey.coarse else None

    def _with_interval(self, name: str, weights: np.ndarray, count: int = 1) -> dict[str, Any]:
        """A sum of `count` parameters that have the same bounds."""
        value, (deviation, down, up) = weights @ self.uncertainty.z, self.uncertainty.of(weights)
        bounds = count * self.uncertainty.bounds[weights.argmax()] if count else (0, 0)
        return {name: value, f"{name}_std": deviation, f"{name}_interval": np.clip([value - down, value + up], *bounds)}

    def _source(self, index: np.ndarray) -> dict[str, Any]:
        axes = [self._with_interval("position", self._unit[i]) for i in index[: self.dim]]
        source: dict[str, Any] = {key: np.array([axis[key] for axis in axes]) for key in axes[0]}
        for name, i in zip([*self.problem.site_names[self.dim :], "strength"], index[self.dim :], strict=True):
            source |= self._with_interval(name, self._unit[i])
        if (last := self.survey.readings.time) is not None and "off" in source:
            source["still_on"] = bool(source["off"] >= last.max())
        source["region"] = self.uncertainty.region(index[: self.dim])
        values, vectors = np.linalg.eigh(source["region"][:2, :2])
        angles = np.linspace(0, 2 * np.pi, 36, endpoint=False)
        circle = np.c_[np.cos(angles), np.sin(angles)]
        source["outline"] = source["position"][:2] + (circle * np.sqrt(np.maximum(values, 0))) @ vectors.T
        shift = self.uncertainty.mesh_shift[index]
        source["mesh_error"] = {"position": float(np.linalg.norm(shift[: self.dim])), "strength": abs(shift[-1])}
        if site := self.survey.study.site:
            source["longitude"], source["latitude"] = site.to_degrees(source["position"][None])[0]
        return source

    def _constants(self) -> dict[str, Any]:
        constants = {}
        for weights, (name, fitted) in zip(
            self._unit[self._index.size :], self.survey.study.fitted.items(), strict=True
        ):
            constants[name] = estimate = self._with_interval("value", weights)
            if fitted.log:
                estimate["value"], estimate["value_interval"] = (
                    np.exp(estimate["value"]),
                    np.exp(estimate["value_interval"]),
                )
                estimate["value_std"] *= estimate["value"]
        return constants

    def _backgrounds(self) -> dict[str, float]:
        levels = self.problem.fit.levels
        return dict(zip(self.survey.readings.names if len(levels) != 1 else ["shared"], levels, strict=False))

    def _discounted(self) -> list[str]:
        readings, far = self.survey.readings, self.problem.misfit.trust < 0.1
        rows = f"{readings.path}, {spans(readings.rows[far])}"
        return [f"{rows}: far off the fit, and so all but ignored by the robust misfit"] if far.any() else []

    def _counts(self) -> list[dict[str, Any]]:
        rungs = self.inquiry.ladder.rungs if self.inquiry.ladder else []
        return [
            {
                "count": rung.count,
                "objective": rung.squares / 2 + self.survey.scatter,
                "correlation": rung.correlation,
                "case_for_more": margin(rung, rungs) if rung is not rungs[-1] else None,
            }
            for rung in rungs
        ]

    def _alternatives(self) -> list[dict[str, Any]]:
        """Other minima that fit about as well, and that lie outside the intervals of this one and of each other."""
        trial, found, seen = self.problem.trial(), [], [self.uncertainty.z]
        positions = self._index[:, : self.dim].ravel()
        reach = np.array([max(self.uncertainty.of(self._unit[i])[1:]) for i in positions])
        reach = np.maximum(reach, 0.01 * np.ptp(self.problem.placement.box, axis=0).max())
        for x in self.estimate.rivals[: 2 * MOST_ALTERNATIVES]:
            value = trial.value(x)
            z = self.uncertainty.matched(trial)
            if self.uncertainty.fits_as_well(value) and all(
                (np.abs(z - other)[positions] > reach).any() for other in seen
            ):
                seen.append(z)
                sources = [{"position": z[index[: self.dim]], "strength": z[index[-1]]} for index in self._index]
                found.append({"objective": value + self.survey.scatter, "sources": sources})
        return found[:MOST_ALTERNATIVES]


def _misses(readings: Readings, predicted: np.ndarray) -> np.ndarray:
    """Predicted less measured; zero where both are under the detection limit."""
    errors = predicted - readings.value
    return np.where(readings.below, np.maximum(errors, 0), errors)


def _write_residuals(path: Path, readings: Readings, predicted: np.ndarray, misses: np.ndarray) -> None:
    columns = {"row": readings.rows, **describing_columns(readings), "weight": readings.weight, "value": readings.value}
    if readings.below.any():
        columns["detected"] = ~readings.below
    write_table(path, columns | {"predicted": predicted, "residual": misses})
