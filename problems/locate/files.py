"""A localisation's own files in the results folder: the residuals, the field, and the maps for the report."""

from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.problems.locate.coverage import next_sensor, smallest_seen
from pdeopt.problems.locate.estimate import Snapshot
from pdeopt.problems.locate.inquiry import Inquiry
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.routes import Stored
from pdeopt.problems.locate.uncertainty import Uncertainty
from pdeopt.problems.transport.picture import Raster, write_field, write_picture
from pdeopt.study.readings import Readings
from pdeopt.study.writing import describing_columns, write_table

CONDITIONS = 8  # at most, that a further sensor is judged under
FINE_ENOUGH = 100_000  # unknowns × time steps, past which a coarser model can place that sensor
WORK = 300_000  # unknowns, over those conditions


def misses(readings: Readings, predicted: np.ndarray) -> np.ndarray:
    """Predicted less measured; zero where both are under the detection limit."""
    errors = predicted - readings.value
    return np.where(readings.below, np.maximum(errors, 0), errors)


def write_residuals(path: Path, readings: Readings, predicted: np.ndarray) -> None:
    columns = {"row": readings.rows, **describing_columns(readings), "weight": readings.weight, "value": readings.value}
    if readings.below.any():
        columns["detected"] = ~readings.below
    write_table(path, columns | {"predicted": predicted, "residual": misses(readings, predicted)})


def write_maps(
    folder: Path,
    inquiry: Inquiry,
    snapshot: Snapshot | None,
    problem: Localisation,
    uncertainty: Uncertainty,
    mesh_error: np.ndarray,
) -> dict[str, Any]:
    """Returns what the maps tell, for result.json."""
    own, readings = inquiry.survey.own, inquiry.survey.readings
    transport, d = own.transport, own.transport.dim
    if snapshot is None:
        reading = problem.strongest_reading()
        snapshot = Snapshot(reading, own.field(problem.sites, problem.fit.strengths, reading))
    field, shown = snapshot.field, _shown_readings(problem, snapshot.reading)
    raster = Raster(transport, np.median(readings.start[:, -1]))
    write_field(transport, folder, field)

    when = (
        readings.conditions[readings.condition[shown[0]]] if readings.time is None else {"t": readings.time[shown[0]]}
    )
    entries: dict[str, Any] = {"field_at": when, "next_sensor": None, "smallest_seen": None}
    if problem.count and (best := next_sensor(problem, uncertainty, *_sensitivities(inquiry, problem, shown, raster))):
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
    if isinstance(problem.route, Stored) and len(problem.route.lattice.points):
        smallest = smallest_seen(problem, problem.route, uncertainty, mesh_error)
        arrays["smallest_seen"] = smallest if d == 2 else np.fmax.reduce(smallest, axis=2)
        entries["smallest_seen"] = np.nanquantile(smallest, 0.5, method="lower")
    write_picture(transport, folder, arrays)
    return entries


def _sensitivities(
    inquiry: Inquiry, problem: Localisation, shown: list[int], raster: Raster
) -> tuple[np.ndarray, np.ndarray]:
    """The points and fields for `next_sensor`; of a large study, from its coarse model."""
    model, d = problem.route.model, problem.transport.dim
    if model.transport.unknowns * model.study.steps > FINE_ENOUGH and not inquiry.survey.coarse:
        model = inquiry.resolution.coarser_model or model
    if model is not inquiry.survey.own:
        raster = Raster(model.transport, np.median(model.readings.start[:, -1]))
    loads = model.footprint.loads(problem.sites[:, :d], slopes=True)
    times = np.repeat(problem.sites[:, d:], 1 + d, axis=0)
    return raster.points, np.array([raster.sample(model.experiment.fields(loads, times, i)) for i in shown])


def _shown_readings(problem: Localisation, strongest: int) -> list[int]:
    """That one and, in a steady study, one from each of a few other conditions."""
    readings = problem.misfit.readings
    first = np.unique(readings.condition, return_index=True)[1]
    room = WORK // problem.transport.unknowns if readings.time is None else 0
    spread = first[np.linspace(0, len(first) - 1, min(len(first), CONDITIONS, room)).round().astype(int)]
    return [strongest, *(int(i) for i in spread if readings.condition[i] != readings.condition[strongest])]
