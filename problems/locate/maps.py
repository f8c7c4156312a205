"""The field for ParaView, and the arrays that the report's maps are drawn from."""

from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.problems.locate.coverage import next_sensor, smallest_seen
from pdeopt.problems.locate.estimate import Estimate, Snapshot
from pdeopt.problems.locate.inquiry import Inquiry
from pdeopt.problems.locate.model import Model
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.routes import Stored
from pdeopt.problems.locate.uncertainty import Uncertainty
from pdeopt.problems.transport.picture import Raster, write_field, write_picture

CONDITIONS = 8  # at most, that a further sensor is judged under
WORK = 300_000  # unknowns, over those conditions
FINE_ENOUGH = 100_000  # unknowns × time steps, past which a coarser model can place that sensor


def write_maps(folder: Path, inquiry: Inquiry, estimate: Estimate, uncertainty: Uncertainty) -> dict[str, Any]:
    """Returns what the maps tell, for result.json."""
    own, readings, problem = inquiry.survey.own, inquiry.survey.readings, estimate.evaluated()
    snapshot, raster = estimate.snapshot or _snapshot(own, problem), _raster(own)
    write_field(own.transport, folder, snapshot.field)
    shown = snapshot.reading
    when = readings.conditions[readings.condition[shown]] if readings.time is None else {"t": readings.time[shown]}
    entries: dict[str, Any] = {"field_at": when, "next_sensor": None, "smallest_seen": None}
    arrays = raster.frame | {
        "field": raster.image(snapshot.field) * problem.misfit.scale,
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
    if problem.count:
        model = _quick_model(inquiry)
        candidates = raster if model is own else _raster(model)
        fields = np.array([candidates.sample(field) for field in _fields_with_slopes(model, problem, shown)])
        if best := next_sensor(problem, uncertainty, candidates.points, fields):
            entries["next_sensor"] = {"position": best[0], "deviation_ratio": best[1]}
    if isinstance(problem.route, Stored) and len(problem.route.lattice.points):
        smallest = smallest_seen(problem, problem.route, uncertainty)
        arrays["smallest_seen"] = smallest if smallest.ndim == 2 else np.fmax.reduce(smallest, axis=2)
        entries["smallest_seen"] = np.nanquantile(smallest, 0.5, method="lower")
    write_picture(own.transport, folder, arrays)
    return entries


def _snapshot(model: Model, problem: Localisation) -> Snapshot:
    reading = problem.strongest_reading()
    return Snapshot(reading, model.field(problem.sites, problem.fit.strengths, reading))


def _raster(model: Model) -> Raster:
    """In 3D, at the sensors' median height."""
    return Raster(model.transport, np.median(model.readings.start[:, -1]))


def _quick_model(inquiry: Inquiry) -> Model:
    """The one that was searched or, if that is large, the coarser one that its error was judged by."""
    model = inquiry.survey.searched
    if inquiry.survey.coarse or model.transport.unknowns * model.study.steps <= FINE_ENOUGH:
        return model
    return inquiry.resolution.coarser_model or model


def _fields_with_slopes(model: Model, problem: Localisation, strongest: int) -> list[np.ndarray]:
    """As `next_sensor` wants them: at the strongest reading and, in a steady study, under a few other conditions."""
    condition, d = model.readings.condition, model.transport.dim
    first = np.unique(condition, return_index=True)[1]
    room = 0 if model.study.time else WORK // problem.transport.unknowns
    spread = first[np.linspace(0, len(first) - 1, min(len(first), CONDITIONS, room)).round().astype(int)]
    loads = model.footprint.loads(problem.sites[:, :d], slopes=True)
    times = np.repeat(problem.sites[:, d:], 1 + d, axis=0)
    shown = [strongest, *spread[condition[spread] != condition[strongest]]]
    return [model.experiment.fields(loads, times, reading) for reading in shown]
