"""The forward problem in the open air: the readings of given sources, and a picture of their field."""

from pathlib import Path

import numpy as np
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.problems.fem.picture import write_picture
from pdeopt.readings.case import Case
from pdeopt.workflows.open_air import open_air, picture_of


class OpenAirSimulation:
    """`predicted` has no noise. The model's uncertain constants are all at their priors' means."""

    def __init__(self, case: Case, comm: MPI.Comm) -> None:
        given, section = case.study.sources.given, case.study.readings
        assert section is not None
        if given is None or any(len(row) != 4 for row in given):
            raise InputError("sources.given must list the sources to simulate, as given = [[x, y, z, strength]]")
        rows = np.array(given, float).reshape(-1, 4)
        self._case, self._comm, self.readings = case, comm, case.readings
        self.sources, self.strengths = rows[:, :3], rows[:, 3]
        hull = np.array([self.sources.min(axis=0), self.sources.max(axis=0)]) if given else None
        self._air, scale = open_air(case, hull)
        background = 0.0 if isinstance(section.background, str) else section.background
        self.predicted = scale * self._air.predict(self.sources, self.strengths) + background

    def write(self, folder: Path) -> None:
        """Write the picture, under the weather of the highest reading."""
        arrays, _ = picture_of(self._case, self._air, self.sources, self.strengths, int(self.predicted.argmax()))
        write_picture(self._comm, folder, arrays)
