"""From a study's keys to the plain values and the models that the problems layer works with."""

from dataclasses import replace

import numpy as np
from mpi4py import MPI

from pdeopt.meshes import Domain, box_domain, graded_axis, read_domain
from pdeopt.meshes.files import least_nodes
from pdeopt.problem import SourceSpace
from pdeopt.problems.fem.sensors import sensor_matrix
from pdeopt.problems.sources import make_shape
from pdeopt.problems.sources.placement import Placement
from pdeopt.problems.transport.control import SourceControl
from pdeopt.problems.transport.distributed import DistributedSource
from pdeopt.problems.transport.equation import Tally, Transport
from pdeopt.problems.transport.experiment import Experiment
from pdeopt.problems.transport.limited_control import Demands, LimitedControl, searched_strengths
from pdeopt.problems.transport.model import Model
from pdeopt.problems.transport.physics import BoundaryData, Physics, PointTable
from pdeopt.problems.transport.steady import Steady
from pdeopt.problems.transport.tracking import Target
from pdeopt.problems.transport.transient import Transient
from pdeopt.readings import Readings
from pdeopt.readings.case import Case
from pdeopt.study.capacity import most_unknowns, require_memory_for
from pdeopt.study.data_sections import VelocityTable
from pdeopt.study.physics_sections import MeshSection
from pdeopt.study.schema import Study


def make_domain(comm: MPI.Comm, section: MeshSection, quadrilaterals: bool = False) -> Domain:
    """A 2D box has triangles unless `quadrilaterals` are asked for."""
    if section.file is not None:
        nodes, dim = least_nodes(comm, section.file, enough=most_unknowns(comm.size))
        require_memory_for(nodes * section.degree**dim, section, comm.size)
        return read_domain(comm, section.file)
    assert section.box and section.cells
    lower, upper = section.box
    grading = section.grading or [1.0] * len(section.cells)
    axes = zip(lower, upper, section.cells, grading, section.focus or lower, strict=True)
    return box_domain(comm, [graded_axis(*axis) for axis in axes], quadrilaterals)


class Setup:
    """A study's PDE on its own mesh, `transport`, and the means to make it at any other resolution.

    `notes` tells how the tables other than the readings were read. The `interpretation` is empty unless some file's
    numbers are converted, and a stored result holds only while it stays the same.
    """

    def __init__(self, domain: Domain, case: Case) -> None:
        assert isinstance(case.study, Study)
        self.domain, self.case, self.study = domain, case, case.study
        self.notes = list(case.notes)
        self.interpretation = case.interpretation + domain.interpretation
        self.tally = Tally()
        physics, target = self.study.physics, self.study.target
        velocity, tables = physics.velocity, {name: PointTable(*table) for name, table in case.fields.items()}
        self.physics = Physics(
            physics.diffusivity,
            tables["velocity"] if isinstance(velocity, VelocityTable) else velocity,
            physics.decay,
            {name: BoundaryData(data.kind, data.formulas) for name, data in self.study.boundary.items()},
            physics.turn,
            physics.sigma_theta,
        )
        self._target = None
        if target:
            self._target = Target(target.value or tables["target"], target.region, target.cost)
        self.transport = self._transport(domain, self.study)

    def transport_of(self, study: Study, comm: MPI.Comm, quadrilaterals: bool) -> Transport:
        """Return the PDE of the same study at another resolution. A box is meshed anew."""
        is_same = study.mesh.file is not None and comm.size == self.domain.mesh.comm.size
        return self._transport(self.domain if is_same else make_domain(comm, study.mesh, quadrilaterals), study)

    def placement(self, transport: Transport) -> Placement:
        """Candidates may have other heights than `sources.height`, which then limits nothing."""
        sources, listed = self.study.sources, self.case.candidates
        is_level = listed is None or transport.dim == 2 or (listed.positions[:, 2] == sources.height).all()
        return Placement(transport.domain, sources.region, sources.height if is_level else None)

    def space(self, placement: Placement, last_time: float | None = None) -> SourceSpace:
        sources = self.study.sources
        return SourceSpace(placement.box, sources.strength, sources.width, placement.project, last_time)

    def model(self, transport: Transport, study: Study, readings: Readings, hull: np.ndarray) -> Model:
        """Return the model for sources within the (2, d) box `hull`, without solving anything.

        This refuses sensors outside the mesh, formulas that fail, and a singular problem.
        """
        sensors = sensor_matrix(transport.V, transport.domain.cells, readings.start, readings.end, readings.labels)
        common = transport, readings, sensors, study.constant_values
        experiment: Experiment = (
            Transient(*common, study.steps, study.sources.switching) if study.time else Steady(*common)
        )
        for condition in range(len(readings.conditions)):
            transport.coefficients.check(experiment.values(condition))
        for name, fitted in study.fitted.items():
            for end in (fitted.low, fitted.high):
                transport.coefficients.check(experiment.at({name: end}).values(0))
        experiment.assemble()
        return Model(transport, experiment, make_shape(transport, study.sources.width, hull))

    def control(self, transport: Transport, cheap: bool = False) -> SourceControl:
        assert self._target is not None
        placement = self.placement(transport)
        space = self.space(placement)
        shape = make_shape(transport, space.width, placement.hull)
        hints = replace(space.hints(self.study.sources.count_or(2)), cheap=cheap)
        return SourceControl(transport, self.case.values, self._target, space, shape, hints)

    def distributed_source(self) -> DistributedSource:
        assert self._target is not None
        sources, values = self.study.sources, self.case.values
        return DistributedSource(self.transport, values, self._target, sources.region, sources.strength, self._demands)

    def limited(self, control: SourceControl, like: LimitedControl | None = None) -> LimitedControl:
        """Return the problem under the study's limits, if it has any. Its parameters are those of `like`."""
        demands = self._demands
        strengths = like.strengths if like else searched_strengths(control, demands)
        return LimitedControl(control, demands, strengths, self.placement(control.transport).is_box)

    @property
    def _demands(self) -> Demands:
        sources, target, case = self.study.sources, self.study.target, self.case
        assert target is not None
        return Demands(sources.spacing, sources.total, target.ceiling, case.field_scale, case.stretch)

    def _transport(self, domain: Domain, study: Study) -> Transport:
        return Transport(domain, self.physics, study.mesh.degree, study.solver.petsc, self.tally)
