"""The transport equation on one mesh, with its sensors: from sources to what the sensors read.

k sources are a (k, p) array, whose rows hold a centre and then perhaps the times on and off, and (k,) strengths.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pdeopt.problems.sources import Shape
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.experiment import Experiment


@dataclass(frozen=True)
class Model:
    transport: Transport
    experiment: Experiment
    shape: Shape

    def at(self, constants: Mapping[str, float]) -> Self:
        """Return the model at other values of some constants. The two share their matrices."""
        return replace(self, experiment=self.experiment.at(constants))

    def predict(self, sources: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        """Return the (m,) values of the field at the sensors."""
        return self.run(sources, strengths, 0)[0]

    def run(self, sources: np.ndarray, strengths: np.ndarray, reading: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `predict` and `field`, at the cost of the first."""
        return self.experiment.run(*self._loads(sources, strengths), reading)

    def field(self, sources: np.ndarray, strengths: np.ndarray, reading: int) -> np.ndarray:
        """Return the whole field when one reading was taken."""
        return self.experiment.fields(*self._loads(sources, strengths), reading).sum(axis=1)

    def _loads(self, sources: np.ndarray, strengths: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the loads and their times. Sources that are on at the same times make one load."""
        centres, times = np.hsplit(sources, [self.transport.dim])
        if (times != times[:1]).any():
            return self.shape.loads(centres) * strengths, times
        return self.shape.total_load(centres, strengths), times[:1] if times.size else None
