"""A localisation's models at every resolution that it needs. They are made on first use, and kept."""

import hashlib
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from pdeopt.engine.least_squares import least_squares
from pdeopt.errors import InputError, SolveFailed
from pdeopt.inference.constants import Ranges
from pdeopt.inference.estimate import Estimate
from pdeopt.inference.sources import SourceFit
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.transport.model import Model
from pdeopt.problems.transport.physics import PointTable
from pdeopt.problems.transport.responses import Adjoints, Solved, Stored, solve_adjoints
from pdeopt.problems.transport.store import Store
from pdeopt.readings import Readings
from pdeopt.study.schema import Study
from pdeopt.workflows.coarse import Resolution, coarse_levels, other_resolution, saves_adjoints
from pdeopt.workflows.job import digest
from pdeopt.workflows.mesh_checks import MeshChecks
from pdeopt.workflows.route import takes_stored_route
from pdeopt.workflows.setup import Setup

# Unknowns of the coarsest level, by dimension. It has fewer where each evaluation solves all the adjoints anew.
COARSEST, COARSEST_FOR_CONSTANTS = {2: 4_500, 3: 9_000}, {2: 1_200, 3: 4_000}
LATTICE_POINTS = 4096  # Finer lattices have not given better starts.
CHEAP_ENTRIES, MOST_ENTRIES = 2e6, 8e6  # of the catalogue. Past the first, points lie no closer than a source is wide.


class Reference(NamedTuple):
    """The model at another resolution, by which the error of a level is judged."""

    resolution: Resolution
    model: Model


class Hierarchy:
    """The `Models` of a study. Groups of ranks that are `peers` share the adjoint solves, and `store` keeps them."""

    descend = staticmethod(least_squares)

    def __init__(self, setup: Setup, readings: Readings, peers: MPI.Comm | None, store: Path | None) -> None:
        self.setup, self.readings, self._peers = setup, readings, peers
        self.study = study = setup.study
        fitted = study.fitted.values()
        bounds = np.array([[constant.low, constant.high] for constant in fitted]).reshape(-1, 2)
        log, std = (
            np.array([constant.log for constant in fitted], bool),
            np.array([constant.std for constant in fitted]),
        )
        self.ranges, self.checks = Ranges(list(study.fitted), bounds, log, std), MeshChecks(self)
        self._store = None if fitted else store
        self._placement = setup.placement(setup.transport)
        self.own = setup.model(setup.transport, study, readings, self._placement.hull)
        self.space = setup.space(self._placement, self.own.experiment.last_time)
        coarsest = (COARSEST_FOR_CONSTANTS if fitted else COARSEST)[self.space.dim]
        saves = partial(saves_adjoints, study, self.own.experiment)
        self.studies = [*(coarse_levels(study, coarsest, saves) if study.solver.route == "auto" else []), study]
        self.own_level = len(self.studies) - 1
        self._models = [self.own]
        self._responses: dict[int, tuple[str, Solved]] = {}  # by level, with the constants that it was last asked for
        self._references: dict[int, Reference | None] = {}
        self._runs: deque[tuple[bytes, int, np.ndarray]] = deque(maxlen=4)  # the own model's last fields

    def enter(self, level: int, constants: Mapping[str, float]) -> int:
        """Set up this level, or the own one if that cannot be done, and return which. All groups call this at once."""
        model, previous = self.own, self._responses.popitem()[1][1].model if self._responses else None
        if previous:
            previous.experiment.close()
        with suppress(InputError):  # A formula may be undefined in the middle of a larger cell.
            if level < self.own_level and self._stores(coarse := self.model_of(self.studies[level], True)):
                model = coarse
        level, model = self.own_level if model is self.own else level, model.at(constants)
        response = Solved(model, self.space)
        if level < self.own_level or self._stores(model):
            response = Stored(model, self.space, self._lattice(model), self._adjoints(model, level))
        self._responses[level] = _key(constants), response
        return level

    def response(self, level: int, constants: Mapping[str, float]) -> Solved:
        key, response = self._responses[level]
        if key != _key(constants):
            self._responses[level] = _key(constants), response.at(constants)
        return self._responses[level][1]

    def own_readings(self, constants: Mapping[str, float], fit: SourceFit) -> np.ndarray:
        reading = self._strongest_reading(fit)
        predicted, field = self.own.at(constants).run(fit.sources, fit.strengths, reading)
        self._runs.append((np.r_[fit.x, fit.strengths].tobytes(), reading, field))
        return predicted

    def own_field(self, constants: Mapping[str, float], fit: SourceFit) -> tuple[int, np.ndarray]:
        """Return a reading from when the sensors saw most, and the own model's whole field then."""
        for key, reading, field in self._runs:
            if key == np.r_[fit.x, fit.strengths].tobytes():
                return reading, field
        reading = self._strongest_reading(fit)
        return reading, self.own.at(constants).field(fit.sources, fit.strengths, reading)

    def mesh_error(self, estimate: Estimate, fit: SourceFit) -> np.ndarray:
        if not fit.strengths.any() and not self.own.transport.driven:
            return np.zeros(len(fit.residuals))
        # With its defect, a coarse level has the own one's error.
        if reference := self.reference(self.own_level if np.any(estimate.defect) else estimate.level):
            with suppress(InputError, SolveFailed):
                other = reference.model.at(estimate.constants).predict(fit.sources, fit.strengths)
                return reference.resolution.factor * (other - estimate.problem(self).base - fit.signal)
        return np.zeros(0)

    def reference(self, level: int) -> Reference | None:
        """Return the model that a level's error is judged by, if there is one to be had."""
        if level not in self._references:
            self._references[level] = None
            other = other_resolution(self.studies[level], self.own.transport, self.own.experiment.forward_runs)
            with suppress(InputError):  # A formula may be undefined closer to a wall.
                if other:
                    model = self.model_of(other.study, level < self.own_level)
                    self._references[level] = Reference(other, model)
        return self._references[level]

    def close(self) -> None:
        for model in self._models:
            model.experiment.close()

    def model_of(
        self, study: Study, quadrilaterals: bool, hull: np.ndarray | None = None, readings: Readings | None = None
    ) -> Model:
        """Return the model of another version of the study. By default it has the same region and readings."""
        transport = self.setup.transport_of(study, self.own.transport.dofs.comm, quadrilaterals)
        hull = self._placement.hull if hull is None else hull
        self._models.append(self.setup.model(transport, study, readings or self.readings, hull))
        return self._models[-1]

    def _stores(self, model: Model) -> bool:
        groups = self._peers.size if self._peers else 1
        return takes_stored_route(self.study, model, groups, is_last_resort=model.transport is self.own.transport)

    def _lattice(self, model: Model) -> Lattice:
        """It is as fine as the size of its catalogue allows. Sources that switch are listed with ten spans each."""
        size = max(model.experiment.adjoints, len(self.readings.value) * (10 if self.space.last_time else 1))
        distinct = np.prod(1 + np.ptp(self.space.box, axis=0) / self.space.width) if self.space.width else np.inf
        wanted = np.clip(distinct, CHEAP_ENTRIES / size, MOST_ENTRIES / size)
        return Lattice(model.transport, self._placement, np.clip(wanted, 16, LATTICE_POINTS))

    def _adjoints(self, model: Model, level: int) -> Adjoints:
        if self._store is None:
            return solve_adjoints(model, self._peers)
        study, velocity = self.studies[level], self.setup.physics.velocity
        sections = study.mesh, study.physics, study.boundary, study.time, study.solver, study.constant_values
        sources = study.sources.width, study.sources.switching, self._placement.hull.tolist()
        data = [self.setup.interpretation, *(digest(file) for file in study.mesh.files)]
        if isinstance(velocity, PointTable):
            data.append(hashlib.sha256(np.c_[velocity.points, velocity.values].tobytes()).hexdigest())
        folder = self._store if level == self.own_level else self._store / f"coarse-{level + 1}"
        store = Store(folder, model, repr((sections, sources, data)))
        if (adjoints := store.load(self._peers)) is None:
            adjoints = solve_adjoints(model, self._peers)
            if self._peers is None or self._peers.rank == 0:
                store.save(*adjoints)
        return adjoints

    def _strongest_reading(self, fit: SourceFit) -> int:
        """Return one from the condition, or the time, at which the sensors saw most."""
        readings = self.readings
        _, first, group = np.unique(readings.condition if readings.time is None else readings.time, True, True)
        return int(first[np.bincount(group, np.abs(fit.signal) * np.sqrt(readings.weight)).argmax()])


def _key(constants: Mapping[str, float]) -> str:
    """Return the constants without the last digits, which the optimiser's own coordinates round."""
    return " ".join(f"{value:.13g}" for value in constants.values())
