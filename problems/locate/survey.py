"""One study's readings on its mesh: all that its localisation problems share, whatever their count and constants."""

from mpi4py import MPI

from pdeopt.meshes import Domain
from pdeopt.problems.locate.misfit import Misfit
from pdeopt.problems.locate.problem import Localisation
from pdeopt.problems.locate.routes import Experiment, Lattice, Solved, Stored, worth_storing
from pdeopt.problems.locate.steady import Steady
from pdeopt.problems.locate.transient import Transient
from pdeopt.problems.sensors import sensor_matrix
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.footprints import make_footprint
from pdeopt.problems.transport.placement import Placement
from pdeopt.study.readings import Readings
from pdeopt.study.schema import Study


def make_experiment(domain: Domain, study: Study, readings: Readings) -> Experiment:
    """Refuses sensors outside the mesh, conditions under which a formula fails, and a singular problem. Solves nothing."""
    transport = Transport(domain, study)
    sensors = sensor_matrix(transport.V, domain.cells, readings.start, readings.end, readings.labels)
    experiment = (Transient if study.time else Steady)(transport, readings, sensors, study.constant_values)
    for condition in range(len(readings.conditions)):
        transport.coefficients.check(experiment.values(condition))
    experiment.assemble()
    return experiment


class Survey:
    def __init__(self, domain: Domain, study: Study, readings: Readings, prefer_solved: bool = False) -> None:
        assert study.readings is not None
        self.study, self.readings = study, readings
        self.misfit = Misfit(readings, study.readings, study.sources.strength)
        self.placement = Placement(domain, study.sources)
        self.experiment = make_experiment(domain, study, readings)
        self.footprint = make_footprint(self.experiment.transport, study.sources.width, self.placement.hull)
        count = study.sources.count if isinstance(study.sources.count, int) else study.sources.max_count
        self._lattice = None
        if not (prefer_solved and study.solver.route == "auto") and worth_storing(
            self.experiment, self.footprint, count
        ):
            self._lattice = Lattice(self.experiment, self.placement)
        else:
            self.experiment.keep_factors()

    def problem(self, count: int, peers: MPI.Comm | None = None) -> Localisation:
        """For the experiment's present constants. On the stored route, this does the adjoint solves."""
        route: Solved | Stored = Solved(self.experiment, self.footprint)
        if self._lattice is not None:
            route = Stored(self.experiment, self.footprint, self._lattice, peers)
        return Localisation(route, self.misfit, self.placement, count)
