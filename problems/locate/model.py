"""A study's PDE on one mesh, with its sensors: from a layout of sources to what they read.

A layout is (k, p) sites and (k,) strengths. A site is a centre, followed by the times on and off if it has those.
"""

from functools import cached_property

import numpy as np

from pdeopt.problems.fem.sensors import sensor_matrix
from pdeopt.problems.locate.experiment import Experiment
from pdeopt.problems.locate.steady import Steady
from pdeopt.problems.locate.transient import Transient
from pdeopt.problems.sources import Footprint, make_footprint
from pdeopt.problems.transport.equation import Transport
from pdeopt.readings.readings import Readings


class Model:
    """For centres within the (2, d) box `hull`.

    Making one refuses sensors outside the mesh, formulas that fail, and a singular problem. It solves nothing.
    """

    def __init__(self, transport: Transport, readings: Readings, hull: np.ndarray) -> None:
        self.transport, self.readings, self.hull, self.study = transport, readings, hull, transport.study
        sensors = sensor_matrix(transport.V, transport.domain.cells, readings.start, readings.end, readings.labels)
        kind = Transient if self.study.time else Steady
        self.experiment: Experiment = kind(transport, readings, sensors)
        for condition in range(len(readings.conditions)):
            transport.coefficients.check(self.experiment.values(condition))
        for name, fitted in self.study.fitted.items():
            for end in (fitted.low, fitted.high):
                transport.coefficients.check({**self.experiment.values(0), name: end})
        self.experiment.assemble()

    @cached_property
    def footprint(self) -> Footprint:
        return make_footprint(self.transport, self.study.sources.width, self.hull)

    def predict(self, sites: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """(m,): the field at the sensors."""
        return self.run(sites, strengths, 0)[0]

    def run(self, sites: np.ndarray, strengths: np.ndarray, reading: int) -> tuple[np.ndarray, np.ndarray]:
        """`predict` and `field` at the cost of the first."""
        return self.experiment.run(*self._loads(sites, strengths), reading)

    def field(self, sites: np.ndarray, strengths: np.ndarray, reading: int) -> np.ndarray:
        """The whole field, when one reading was taken."""
        return self.experiment.fields(*self._loads(sites, strengths), reading).sum(axis=1)

    def close(self) -> None:
        self.experiment.close()

    def _loads(self, sites: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Loads and their times. Sources that are on at the same times make one load."""
        centres, times = np.hsplit(sites, [self.transport.dim])
        if (times != times[:1]).any():
            return self.footprint.loads(centres) * strengths, times
        return self.footprint.total_load(centres, strengths), times[:1] if times.size else None
