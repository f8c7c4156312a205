"""A localisation's field for ParaView, and the arrays that the report's maps are drawn from."""

from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.inference.estimate import Estimate
from pdeopt.inference.sensor_design import next_sensor, smallest_seen
from pdeopt.inference.sources import SourceFit
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.problems.fem.picture import Raster, write_field, write_picture
from pdeopt.problems.transport.model import Model
from pdeopt.problems.transport.responses import Stored
from pdeopt.workflows.fit_entries import fit_arrays
from pdeopt.workflows.hierarchy import Hierarchy
from pdeopt.workflows.site_arrays import site_arrays

# The next sensor is only advice, so it is judged under a few conditions, with so many unknowns in all, and on a
# coarser model once the unknowns times the time steps are many.
CONDITIONS, WORK, FINE_ENOUGH = 8, 300_000, 100_000


def write_maps(
    folder: Path, models: Hierarchy, estimate: Estimate, fit: SourceFit, uncertainty: Uncertainty, field_scale: float
) -> dict[str, Any]:
    """Write the files, and return what the maps tell, for result.json."""
    readings, response = models.readings, models.response(estimate.level, estimate.constants)
    shown, field = models.own_field(estimate.constants, estimate.corrected_at or fit)
    raster = _raster(models.own)
    write_field(models.own.transport.V, folder, field_scale * field)
    when = readings.conditions[readings.condition[shown]] if readings.time is None else {"t": readings.time[shown]}
    entries: dict[str, Any] = {"field_at": when, "next_sensor": None, "smallest_seen": None}
    arrays = raster.frame | fit_arrays(uncertainty, readings.names, readings.sensor)
    arrays |= {"field": raster.image(field) * estimate.misfit.scale, "region": models.space.box}
    if estimate.count:
        model = _quick_model(models, estimate)
        candidates = raster if model.transport is models.own.transport else _raster(model)
        fields = np.array([candidates.sample(field) for field in _fields_with_derivatives(model, fit, shown)])
        if best := next_sensor(models.space, fit, uncertainty, candidates.points, fields):
            entries["next_sensor"] = {"position": best[0], "deviation_ratio": best[1]}
    if isinstance(response, Stored) and response.catalogue is not None:
        (sources, responses), last = response.catalogue, models.space.last_time
        always_on = responses if last is None else responses[(sources[:, -2] == 0) & (sources[:, -1] == last)]
        smallest = response.lattice.image(smallest_seen(always_on, uncertainty))
        arrays["smallest_seen"] = smallest if smallest.ndim == 2 else np.fmax.reduce(smallest, axis=2)
        entries["smallest_seen"] = np.nanquantile(smallest, 0.5, method="lower")
    write_picture(models.own.transport.dofs.comm, folder, arrays | site_arrays(models.setup.case, models.space.box))
    return entries


def _raster(model: Model) -> Raster:
    """Return the grid of a picture, which in 3D lies at the sensors' median height."""
    transport = model.transport
    return Raster(transport.V, transport.domain.cells, np.median(model.experiment.readings.start[:, -1]))


def _quick_model(models: Hierarchy, estimate: Estimate) -> Model:
    """Return the model that was searched or, if that is large, the coarser one that its error was judged by."""
    model = models.response(estimate.level, estimate.constants).model
    if estimate.level < models.own_level or model.transport.unknowns * model.experiment.steps <= FINE_ENOUGH:
        return model
    reference = models.reference(models.own_level)
    return reference.model.at(estimate.constants) if reference and reference.resolution.factor > 0 else model


def _fields_with_derivatives(model: Model, fit: SourceFit, strongest: int) -> list[np.ndarray]:
    """Return the fields for `next_sensor`, at the strongest reading and, if steady, under a few other conditions."""
    readings, d = model.experiment.readings, model.transport.dim
    first = np.unique(readings.condition, return_index=True)[1]
    directions = model.experiment.forward_runs // len(readings.conditions)  # A meandering wind has several.
    room = WORK // (model.transport.unknowns * directions) if readings.time is None else 0
    spread = first[np.linspace(0, len(first) - 1, min(len(first), CONDITIONS, room)).round().astype(int)]
    loads = model.shape.loads(fit.sources[:, :d], derivatives=True)
    times = np.repeat(fit.sources[:, d:], 1 + d, axis=0)
    shown = [strongest, *spread[readings.condition[spread] != readings.condition[strongest]]]
    return [model.experiment.fields(loads, times, reading) for reading in shown]
