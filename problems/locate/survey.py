"""One study's readings on its mesh: all that its localisation problems share, whatever their count and constants."""

from pathlib import Path

import numpy as np
from mpi4py import MPI

from pdeopt.meshes import Domain
from pdeopt.problems.locate.misfit import Misfit
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.routes import Experiment, Lattice, Solved, Stored, solve_adjoints, worth_storing
from pdeopt.problems.locate.steady import Steady
from pdeopt.problems.locate.store import Store
from pdeopt.problems.locate.transient import Transient
from pdeopt.problems.sensors import sensor_matrix
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.sources import make_footprint
from pdeopt.problems.sources.placement import Placement
from pdeopt.study import pooled
from pdeopt.study.readings import Readings
from pdeopt.study.schema import Study


def make_experiment(domain: Domain, study: Study, readings: Readings) -> Experiment:
    """Refuses sensors outside the mesh, formulas that fail, and a singular problem. Solves nothing."""
    transport = Transport(domain, study)
    sensors = sensor_matrix(transport.V, domain.cells, readings.start, readings.end, readings.labels)
    experiment = (Transient if study.time else Steady)(transport, readings, sensors, study.constant_values)
    for condition in range(len(readings.conditions)):
        transport.coefficients.check(experiment.values(condition))
    for name, fitted in study.fitted.items():
        for end in (fitted.low, fitted.high):
            transport.coefficients.check({**experiment.values(0), name: end})
    experiment.assemble()
    return experiment


class Survey:
    def __init__(self, domain: Domain, study: Study, readings: Readings) -> None:
        assert study.readings is not None
        self.study, self.given = study, readings
        self.pool = np.arange(len(readings.value))  # for each given reading, the one that stands for it in the fit
        if study.readings.misfit == "squares":
            readings, self.pool = pooled(readings)
        self.readings = readings
        self.scatter = self.given.weight @ (self.given.value - readings.value[self.pool]) ** 2 / 2  # about the means
        self.misfit = Misfit(readings, study.readings, study.sources.strength)
        self.placement = Placement(domain, study.sources)
        self.experiment = make_experiment(domain, study, readings)
        self.footprint = make_footprint(self.experiment.transport, study.sources.width, self.placement.hull)
        self.leads: dict[int, list[np.ndarray]] = {}  # good layouts of each count, from a coarser mesh
        count = study.sources.count_or(study.sources.max_count)
        self.lattice = None
        if worth_storing(self.experiment, self.footprint, count):
            self.lattice = Lattice(self.experiment, self.placement)
        else:
            self.experiment.keep_factors()

    def problem(self, count: int, peers: MPI.Comm | None = None, folder: Path | None = None) -> Localisation:
        """For the experiment's present constants. The stored route solves its adjoints, unless `folder` has them."""
        if self.lattice is None:
            return Localisation(Solved(self.experiment, self.footprint), self.misfit, self.placement, count, self.leads)
        parts = self.experiment, self.footprint, self.lattice
        store = None if folder is None else Store(folder, *parts)
        arrays = None if store is None else store.load()
        if not all(peers.allgather(arrays is not None) if peers else [True]) or arrays is None:
            arrays = solve_adjoints(*parts, peers)
            if store is not None and (peers is None or peers.rank == 0):
                store.save(*arrays)
        return Localisation(Stored(*parts, *arrays), self.misfit, self.placement, count, self.leads)
