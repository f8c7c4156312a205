"""A settled inquiry as the results folder holds it: entries for result.json, the residuals, the field and the maps."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.problems.locate.count import margin
from pdeopt.problems.locate.coverage import next_sensor, smallest_seen
from pdeopt.problems.locate.inquiry import Inquiry
from pdeopt.problems.locate.routes import Stored
from pdeopt.problems.locate.uncertainty import LEVEL, Uncertainty
from pdeopt.problems.transport.picture import Raster, write_field, write_picture
from pdeopt.study import geojson, write_table

RIVALS = 5
CLOSE_CALL = 1.3  # the case for another count is within this factor of convincing
CONDITIONS = 8  # at most, that a further sensor is judged under
WORK = 300_000  # unknowns, over those conditions


class Answer:
    """Sources are numbered from left to right."""

    def __init__(self, inquiry: Inquiry) -> None:
        self.inquiry, self.survey, self.problem = inquiry, inquiry.survey, inquiry.fitted
        layout = inquiry.x.reshape(self.problem.sites.shape)
        self.x = layout[np.lexsort(self.problem.sites.T[::-1])].ravel()
        self.problem.value(self.x)
        self.mesh_error = inquiry.resolution.error(self.problem)
        self.uncertainty = Uncertainty(self.problem, self.x, inquiry.constants(), self.mesh_error)
        self.dim = self.problem.transport.dim
        self._index = np.arange(self.problem.count * (layout.shape[1] + 1)).reshape(-1, layout.shape[1] + 1)
        self._unit = np.eye(len(self.uncertainty.z))

    def write(self, folder: Path) -> dict[str, Any]:
        """Write the files, and return the entries for result.json."""
        problem, uncertainty, readings = self.problem, self.uncertainty, self.survey.readings
        sources = [self._source(index) for index in self._index]
        entries = {
            "job": "localisation",
            "objective": problem.fit.value,
            "sources": sources,
            "total": self._estimate("strength", self._unit[self._index[:, -1]].sum(axis=0), self.problem.count),
            "constants": self._constants(),
            "backgrounds": self._backgrounds(),
            "uncertainty": {"level": LEVEL, "method": uncertainty.method, "freedom": uncertainty.freedom},
            "readings": len(readings.value),
            "rms_residual": np.sqrt(np.mean(self._errors() ** 2)),
            "route": "stored" if problem.cheap else "solved",
            "discretisation": self.inquiry.resolution.method,
            "counts": self._counts(),
            "notes": readings.notes + problem.transport.notes,
        }
        entries |= self._write_maps(folder) | {"alternatives": self._alternatives()}
        entries["warnings"] = self._warnings(sources, entries)
        if self.inquiry.values.size == 0:
            entries |= {"x": self.x, "names": problem.names}
        if problem.transport.dofs.comm.rank == 0:
            self._write_residuals(folder / "residuals.csv")
            if site := self.survey.study.site:
                plain = json.loads(json.dumps(sources, default=np.ndarray.tolist))
                features = geojson(site, plain, [source["outline"] for source in sources], readings)
                (folder / "sources.geojson").write_text(json.dumps(features), encoding="utf-8")
        return entries

    def _estimate(self, name: str, weights: np.ndarray, count: int = 1) -> dict[str, Any]:
        """A sum of `count` parameters that have the same bounds."""
        value, (deviation, down, up) = weights @ self.uncertainty.z, self.uncertainty.of(weights)
        bounds = count * self.uncertainty.bounds[weights.argmax()] if count else (0, 0)
        return {name: value, f"{name}_std": deviation, f"{name}_interval": np.clip([value - down, value + up], *bounds)}

    def _source(self, index: np.ndarray) -> dict[str, Any]:
        axes = [self._estimate("position", self._unit[i]) for i in index[: self.dim]]
        source: dict[str, Any] = {key: np.array([axis[key] for axis in axes]) for key in axes[0]}
        for name, i in zip([*self.problem.site_names[self.dim :], "strength"], index[self.dim :], strict=True):
            source |= self._estimate(name, self._unit[i])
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
            constants[name] = estimate = self._estimate("value", weights)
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

    def _errors(self) -> np.ndarray:
        """Predicted less measured; zero where both are under the detection limit."""
        readings = self.survey.readings
        errors = self.problem.fit.predicted - readings.value
        return np.where(readings.below, np.maximum(errors, 0), errors)

    def _counts(self) -> list[dict[str, Any]]:
        rungs = self.inquiry.ladder.rungs if self.inquiry.ladder else []
        return [
            {
                "count": rung.count,
                "objective": rung.squares / 2,
                "case_for_more": margin(rung, rungs) if rung is not rungs[-1] else None,
            }
            for rung in rungs
        ]

    def _alternatives(self) -> list[dict[str, Any]]:
        """Other minima that fit about as well, and that lie outside the intervals of this one and of each other."""
        trial, found, seen = self.problem.with_count(self.problem.count), [], [self.uncertainty.z]
        positions = self._index[:, : self.dim].ravel()
        reach = np.array([max(self.uncertainty.of(self._unit[i])[1:]) for i in positions])
        reach = np.maximum(reach, 0.01 * np.ptp(self.problem.placement.box, axis=0).max())
        for x in self.inquiry.rivals[: 2 * RIVALS]:
            value = trial.value(x)
            z = self.uncertainty.matched(trial)
            if self.uncertainty.fits_as_well(value) and all(
                (np.abs(z - other)[positions] > reach).any() for other in seen
            ):
                seen.append(z)
                sources = [{"position": z[index[: self.dim]], "strength": z[index[-1]]} for index in self._index]
                found.append({"objective": value, "sources": sources})
        return found[:RIVALS]

    def _warnings(self, sources: list[dict[str, Any]], entries: dict[str, Any]) -> list[str]:
        problem, study, uncertainty = self.problem, self.survey.study, self.uncertainty
        warnings = problem.bound_warnings(problem.sites, problem.fit.strengths)
        if uncertainty.freedom < 1:
            warnings.append("There are no more readings than unknowns, so many layouts fit them. Add readings.")
        elif self.survey.readings.absolute and not uncertainty.as_given:
            warnings.append(
                f"The residuals are {uncertainty.noise:.3g} times as large as sigma says; the intervals allow for that."
            )
        size = np.linalg.norm(np.ptp(problem.placement.box, axis=0))
        for number, source in enumerate(sources, 1):
            moved, changed = source["mesh_error"]["position"], source["mesh_error"]["strength"]
            if moved > max(0.003 * size, np.linalg.norm(source["position_std"]) / 2) or changed > max(
                0.02 * abs(source["strength"]), source["strength_std"] / 2
            ):
                warnings.append(
                    f"The resolution is too coarse for source {number}: it accounts for about {moved:.2g} in position and "
                    f"{changed:.2g} in strength. Refine the mesh" + (" or the time steps." if study.time else ".")
                )
        if entries["discretisation"] is None:
            warnings.append("The mesh is too large for an estimate of its error. Compare with a run on a coarser one.")
        for name, constant in entries["constants"].items():
            if np.isclose(constant["value"], [study.fitted[name].low, study.fitted[name].high], 1e-5, 0).any():
                warnings.append(f"The constant {name} is at the limit {constant['value']:g} of its range.")
        if entries["counts"] and problem.count == entries["counts"][-1]["count"]:
            warnings.append("No larger count was tried: sources.max_count, or the number of readings, sets the limit.")
        cases = {entry["count"]: entry["case_for_more"] or 0 for entry in entries["counts"]}
        if cases and (cases[problem.count] > 1 / CLOSE_CALL or cases.get(problem.count - 1, np.inf) < CLOSE_CALL):
            advice = "" if study.fitted else " A diffusivity that is too small splits a source in two: try fitting it."
            warnings.append("The count is a close call." + advice)
        if entries["alternatives"]:
            warnings.append("Other layouts fit about as well, and the intervals do not cover them.")
        return warnings

    def _write_maps(self, folder: Path) -> dict[str, Any]:
        problem, readings, d = self.problem, self.survey.readings, self.dim
        transport, experiment, strengths = problem.transport, self.survey.experiment, problem.fit.strengths
        signal = np.abs(strengths @ problem.responses[:, 0]) * np.sqrt(readings.weight)
        shown = self._shown_readings(signal)
        raster = Raster(transport, np.median(readings.start[:, -1]))
        loads = self.survey.footprint.loads(problem.sites[:, :d], slopes=True)
        times = np.repeat(problem.sites[:, d:], 1 + d, axis=0)
        sampled = []
        for reading in shown[::-1]:
            fields = experiment.fields(loads, times, reading)
            sampled.append(raster.sample(fields))
        field = fields[:, 0] + fields[:, 1 :: 1 + d] @ strengths
        write_field(transport, folder, field)

        when = (
            dict(readings.conditions[readings.condition[shown[0]]])
            if readings.time is None
            else {"t": readings.time[shown[0]]}
        )
        entries: dict[str, Any] = {"field_at": when, "next_sensor": None}
        if problem.count and (best := next_sensor(problem, self.uncertainty, raster.points, np.array(sampled))):
            entries["next_sensor"] = {"position": best[0], "deviation_ratio": best[1]}
        arrays = raster.frame | {
            "field": raster.image(field) * problem.misfit.scale,
            "region": problem.placement.box,
            "start": readings.start,
            "end": readings.end,
            "names": np.array(readings.names),
            "sensor": readings.sensor,
            "measured": readings.value,
            "predicted": problem.fit.predicted,
            "below": readings.below,
            "logarithmic": problem.misfit.kind == "log",
        }
        if isinstance(problem.route, Stored):
            smallest = smallest_seen(problem, problem.route, self.uncertainty, self.mesh_error)
            arrays["smallest_seen"] = smallest if d == 2 else np.fmax.reduce(smallest, axis=2)
            entries["smallest_seen"] = np.nanmedian(smallest) if np.isfinite(smallest).any() else None
        write_picture(transport, folder, arrays)
        return entries

    def _shown_readings(self, signal: np.ndarray) -> list[int]:
        """A reading from each of a few conditions or times, first the one at which the sensors saw most."""
        readings = self.survey.readings
        _, first, group = np.unique(readings.condition if readings.time is None else readings.time, True, True)
        strongest = int(np.bincount(group, signal).argmax())
        room = WORK // self.problem.transport.V.dofmap.index_map.size_global if readings.time is None else 0
        spread = np.linspace(0, len(first) - 1, min(len(first), CONDITIONS, room)).round().astype(int)
        return first[[strongest, *(i for i in spread if i != strongest)]].tolist()

    def _write_residuals(self, path: Path) -> None:
        readings = self.survey.readings
        columns: dict[str, Any] = {"row": readings.rows, "sensor": [readings.names[i] for i in readings.sensor]}
        columns |= zip("xyz", readings.start[readings.place].T, strict=False)
        if not np.array_equal(readings.start, readings.end):
            columns |= zip(("x2", "y2", "z2"), readings.end[readings.place].T, strict=False)
        columns |= readings.carried | {"weight": readings.weight, "value": readings.value}
        if readings.below.any():
            columns["detected"] = ~readings.below
        write_table(path, columns | {"predicted": self.problem.fit.predicted, "residual": self._errors()})
