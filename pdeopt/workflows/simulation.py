"""The forward problem: the field and the readings of given sources."""

from pathlib import Path

import numpy as np

from pdeopt.errors import InputError
from pdeopt.meshes import Domain
from pdeopt.meshes.cells import Locator
from pdeopt.problems.fem.picture import Raster, write_field, write_picture
from pdeopt.problems.sources import make_shape
from pdeopt.problems.transport.operator import Operator
from pdeopt.readings.case import Case
from pdeopt.study.schema import Study
from pdeopt.wording import format_point
from pdeopt.workflows.setup import Setup


class Simulation:
    """`field` is under the first reading's condition, or at the last reading's time. `predicted` has no noise."""

    def __init__(self, domain: Domain, case: Case) -> None:
        assert isinstance(case.study, Study)
        study, readings, d = case.study, case.readings, domain.cells.dim
        self.readings, self._field_scale = readings, case.field_scale
        self.sources, self.strengths = _given(domain, study)
        if study.fitted:
            raise InputError(
                f"the constant {next(iter(study.fitted))} is to be fitted; give it a number to simulate with"
            )
        setup = Setup(domain, case)
        self.transport, centres = setup.transport, self.sources[:, :d]
        hull = np.array([centres.min(axis=0), centres.max(axis=0)]) if len(centres) else domain.cells.box[[0, 0]]
        if readings is None or study.readings is None:
            operator = Operator(self.transport, "few")
            operator.set(case.values)
            load = make_shape(self.transport, study.sources.width, hull).total_load(centres, self.strengths)
            self.field = operator.field(case.values, load)[:, 0]
            operator.close()
            return
        model = setup.model(self.transport, study, readings, hull)
        shown = 0 if readings.time is None else int(readings.time.argmax())
        at_sensors, self.field = model.run(self.sources, self.strengths, shown)
        background = 0.0 if isinstance(study.readings.background, str) else study.readings.background
        self.predicted = study.readings.scale * at_sensors + background
        model.experiment.close()

    def write(self, folder: Path) -> float:
        """Write the field and its picture, and return the field's integral."""
        field = self._field_scale * self.field
        write_field(self.transport.V, folder, field)
        cells = self.transport.domain.cells
        raster = Raster(
            self.transport.V, cells, np.mean(self.sources[:, cells.dim - 1] if len(self.sources) else cells.box[:, -1])
        )
        sensors = {"start": self.readings.start, "end": self.readings.end} if self.readings else {}
        write_picture(cells.comm, folder, raster.frame | sensors | {"field": raster.image(field)})
        return self.transport.integral(field)


def _given(domain: Domain, study: Study) -> tuple[np.ndarray, np.ndarray]:
    """Return the sources and strengths of `sources.given`."""
    d, given = domain.cells.dim, study.sources.given
    form = ", ".join("xyz"[:d]) + ", strength"
    if given is None:
        raise InputError(f"sources.given is missing; add the sources to simulate, as given = [[{form}]]")
    for row in given:
        if len(row) not in ((d + 1, d + 3) if study.time else (d + 1,)):
            raise InputError(
                f"sources.given has {row}; give [{form}]" + (f" or [{form}, on, off]" if study.time else "")
            )
        if len(row) > d + 1 and not 0 <= row[-2] <= row[-1]:
            raise InputError(f"sources.given has {row}; its times must be 0 <= on <= off")
    rows = np.array([[*row, 0, np.inf][: d + 3] for row in given], float).reshape(len(given), d + 3)
    found = Locator(domain.cells, domain.cells.near(rows[:, :d])).find(rows[:, :d]).inside
    if not found.all():
        raise InputError(
            f"sources.given has a source at {format_point(rows[found.argmin(), :d])}, outside the mesh; move it inside"
        )
    return np.delete(rows, d, axis=1)[:, : d + 2 * bool(study.time)], rows[:, d]
