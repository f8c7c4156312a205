"""The open air as the `StudyModels` of a localisation. It has one level, and all its solves are in its set-up."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from pdeopt.engine.least_squares import least_squares
from pdeopt.inference.constants import Ranges
from pdeopt.inference.count import catalogue_of, neighbours
from pdeopt.inference.diagnosis import OUTSIDE, REVERSED, REVERSED_AND_SWAPPED, SWAPPED, Suspect
from pdeopt.inference.estimate import Estimate
from pdeopt.inference.misfit import Misfit
from pdeopt.inference.nuisance import Nuisance
from pdeopt.inference.sensor_design import smallest_seen
from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.problem import LinearResponse
from pdeopt.problems.atmosphere import OpenAir
from pdeopt.problems.fem.picture import write_picture
from pdeopt.readings import Readings
from pdeopt.readings.case import Case
from pdeopt.workflows.fit_entries import fit_arrays
from pdeopt.workflows.open_air import height_prior, open_air, picture_of
from pdeopt.workflows.open_air_words import described
from pdeopt.workflows.site_arrays import site_arrays

# What each common mistake in the wind's `convention` has done to its heading, exp(i direction).
WINDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    REVERSED: lambda h: -h,
    SWAPPED: lambda h: 1j * h.conj(),
    REVERSED_AND_SWAPPED: lambda h: -1j * h.conj(),
}
# Shares of a whole catalogue. No plume slips between beams as between points, and another model's start may be rough.
BEAMS_CATALOGUE, RIVAL_CATALOGUE = 0.5, 0.1


class OpenAirModels:
    """It is also its own `Checks`. Every rank holds all of it."""

    own_level = 0
    descend = staticmethod(least_squares)
    ranges = Ranges([], np.zeros((0, 2)), np.zeros(0, bool), np.zeros(0))

    def __init__(self, case: Case, readings: Readings, comm: MPI.Comm) -> None:
        self.case, self.readings, self.comm, self.checks = case, readings, comm, self
        air = open_air(case)[0].for_readings(readings.place, readings.condition)
        share = BEAMS_CATALOGUE if air.sensors.is_beam.all() else 1.0
        self._air = air.variant(air.conditions.heading, air.space.box, share)
        self.space, self.solves = self._air.space, self._air.solves
        catalogue = catalogue_of(SourceProblem(self._air, Misfit.of(readings), 1))
        self.nuisance = Nuisance(air.constants, np.zeros(len(air.constants)), neighbours(catalogue), height_prior(case))

    def enter(self, level: int, constants: Mapping[str, float]) -> int:
        return 0

    def response(self, level: int, constants: Mapping[str, float]) -> OpenAir:
        return self._air

    def own_readings(self, constants: Mapping[str, float], fit: SourceFit) -> np.ndarray:
        return fit.signal

    def mesh_error(self, estimate: Estimate, fit: SourceFit) -> np.ndarray:
        """It is not estimated, being far smaller than the errors that the nuisance parameters stand for."""
        return np.zeros(0)

    box_error = mesh_error

    def discretisation(self) -> str | None:
        return None

    def suspects(self, estimate: Estimate, fit: SourceFit, is_patterned: bool) -> list[Suspect]:
        """There are none, since every constant is fitted."""
        return []

    def rivals(self, estimate: Estimate) -> dict[str, Callable[[], LinearResponse | None]]:
        air, box, heading = self._air, self.space.box, self._air.conditions.heading
        wider = box + np.outer([-1, 1], [*np.ptp(box[:, :2], axis=0), 0])
        winds = {words: partial(air.variant, turn(heading), box, RIVAL_CATALOGUE) for words, turn in WINDS.items()}
        return {**winds, OUTSIDE: partial(air.variant, heading, wider, 1.0)}

    def write(self, folder: Path, estimate: Estimate, fit: SourceFit, uncertainty: Uncertainty) -> dict[str, Any]:
        assert estimate.nuisance is not None
        readings, air = self.readings, self._air.at(estimate.nuisance.named)
        strongest = np.bincount(readings.condition, fit.signal).argmax()
        shown = int(np.where(readings.condition == strongest, fit.signal, -np.inf).argmax())
        arrays, when = picture_of(self.case, air, fit.sources, fit.strengths, shown)
        arrays |= fit_arrays(uncertainty, readings.names, readings.sensor) | {"region": self.space.box}
        arrays |= site_arrays(self.case, self.space.box)
        entries: dict[str, Any] = {"field_at": when, "next_sensor": None, "smallest_seen": None, "searched_on": None}
        if air.catalogue is not None:
            places, responses = air.catalogue
            # A reading under its detection limit would show a further plume as soon as any other.
            derivative = np.where(fit.derivative == 0, estimate.misfit.derivative, fit.derivative)
            smallest = smallest_seen(responses, uncertainty, derivative).reshape([len(np.unique(x)) for x in places.T])
            for axis, (low, high) in enumerate(self.space.box.T[:2]):  # An image has even pixels, unlike the lattice.
                centres = np.unique(places[:, axis])
                pixels = low + (high - low) * (np.arange(len(centres)) + 0.5) / len(centres)
                smallest = smallest.take(np.abs(pixels[:, None] - centres).argmin(axis=1), axis)
            arrays["smallest_seen"] = smallest.max(axis=2)
            entries["smallest_seen"] = np.quantile(smallest, 0.5, method="lower")
        write_picture(self.comm, folder, arrays)
        first = len(uncertainty.z) - len(air.constants)
        entries["model_errors"] = {
            name: {"value": value, "std": std, "prior_std": prior.std, "meaning": prior.meaning}
            for i, (name, prior) in enumerate(air.constants.items())
            for value, std, _ in [uncertainty.of(first + i)]
        }
        return entries | {"model": described(self.case, air), "notes": []}

    def close(self) -> None:
        """Nothing is left to free."""
