"""One study's readings and its models: all that its localisation problems share, whatever their count and constants."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.problems.locate.coarse import stand_ins
from pdeopt.problems.locate.misfit import Misfit
from pdeopt.problems.locate.model import Model
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.routes import Solved, Stored, lattice_for, solve_adjoints, worth_storing
from pdeopt.problems.locate.store import Store
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.sources.placement import Placement
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.readings import Readings, pooled
from pdeopt.study.schema import Study


class Survey:
    """`own` is the model that the study asks for. `searched` is the one that problems use: that, or a coarse stand-in.

    `store` is a folder to keep the sensors' adjoints in.
    """

    def __init__(self, transport: Transport, readings: Readings, store: Path | None = None) -> None:
        self.study = study = transport.study
        assert study.readings is not None
        self.given = self.readings = readings
        self.pool = np.arange(len(readings.value))  # for each given reading, the one that stands for it in the fit
        if study.readings.misfit == "squares":
            self.readings, self.pool = pooled(readings)
        self.scatter = readings.weight @ (readings.value - self.readings.value[self.pool]) ** 2 / 2  # about the means
        self.misfit = Misfit(self.readings, study.readings, study.sources.strength)
        self.placement = Placement(transport.domain, study.sources)
        self.own = Model(transport, self.readings, self.placement.hull)
        self._models = [self.own]
        self._stand_ins = enumerate(stand_ins(self.own), 1)
        self.leads: dict[int, list[np.ndarray]] = {}  # good layouts of each count, from a cheaper model
        self._store = None if study.fitted else store
        self._choose_model(scouted=bool(study.mesh.box))

    @property
    def coarse(self) -> bool:
        return self.searched is not self.own

    @property
    def stored(self) -> bool:
        """Whether problems take the stored route."""
        return self._lattice is not None

    def refine(self) -> None:
        """The stand-in is too coarse: take the next, or at last the study's own model."""
        self.searched.close()
        self._choose_model(scouted=False)

    def problem(self, count: int, peers: MPI.Comm | None = None) -> Localisation:
        """At the present constants. Groups of ranks that are `peers` share the adjoint solves."""
        return Localisation(self._route(peers), self.misfit, self.placement, count, self.leads)

    def model_of(self, study: Study, stand_in: bool = False) -> Model:
        """The same readings under the same study at another resolution, at the present constants."""
        model = Model(self.own.transport.variant(study, quadrilaterals=stand_in), self.readings, self.placement.hull)
        model.experiment.constants = self.own.experiment.constants
        self._models.append(model)
        return model

    @property
    def constants(self) -> dict[str, float]:
        """The present values of those that are fitted."""
        return {name: self.own.experiment.constants[name] for name in self.study.fitted}

    def set_constants(self, values: Values) -> None:
        for model in self._models:
            model.experiment.constants = {**self.study.constant_values, **values}

    def close(self) -> None:
        for model in self._models:
            model.close()

    def _choose_model(self, scouted: bool) -> None:
        self._lattice: Lattice | None = None
        for level, study in self._stand_ins:
            with suppress(InputError):  # such as a formula that is undefined in the middle of a larger cell
                if worth_storing(model := self.model_of(study, stand_in=True), scouted):
                    model.experiment.expect("block")
                    self.own.experiment.expect("few")
                    self.searched, self._lattice = model, lattice_for(model, self.placement)
                    self._folder = self._store and self._store / f"coarse-{level}"
                    return
            break  # a finer one would take even more memory
        self.searched, self._folder = self.own, self._store
        if worth_storing(self.own, scouted):
            self._lattice = lattice_for(self.own, self.placement)
        self.own.experiment.expect("block" if self.stored else "often")

    def _route(self, peers: MPI.Comm | None) -> Stored | Solved:
        model, lattice = self.searched, self._lattice
        if lattice is None:
            return Solved(model)
        if self._folder is None:
            return Stored(model, lattice, *solve_adjoints(model, peers))
        store = Store(self._folder, model)
        arrays = store.load(peers)
        if arrays is None:
            arrays = solve_adjoints(model, peers)
            if peers is None or peers.rank == 0:
                store.save(*arrays)
        return Stored(model, lattice, *arrays)
