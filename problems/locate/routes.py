"""Two routes from sources' sites to what the sensors read of each at unit strength. They agree to rounding.

`respond` returns (k, 1, m), or (k, 1 + p, m) with the derivatives by the p numbers of each site. `base` is what the
sensors read without sources.
"""

from functools import cached_property
from itertools import combinations

import numpy as np
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.problems.locate.model import Model
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.sources.placement import Placement

STORE_MEMORY = 2.5e9  # bytes on one rank
SEARCH, FINISH = 150, 8  # typical evaluations by the solved route: of a whole search, per source; and of its finish
QUICK = 4e8  # unknowns over all adjoint solves, some 20 s: up to this, storing is worth the refits that it allows
LATTICE_POINTS = 4096
CHEAP_ENTRIES, MOST_ENTRIES = 2e6, 8e6  # of the catalogue: past the first, points lie no closer than a source is wide


class Solved:
    """A forward solve for each source and condition, and an adjoint solve for a gradient."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def base(self) -> np.ndarray:
        return self.model.experiment.driven()

    def respond(self, sites: np.ndarray, slopes: bool) -> np.ndarray:
        centres, times = np.hsplit(sites, [self.model.transport.dim])
        rows = 1 + slopes * centres.shape[1]
        loads = self.model.footprint.loads(centres, slopes)
        readings = self.model.experiment.forward(loads, np.repeat(times, rows, axis=0))
        return readings.reshape(len(sites), rows, readings.shape[1])

    def pull_back(self, sites: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(k, d, 1): the derivatives of a weighted sum of the readings."""
        footprint = self.model.footprint
        return footprint.products(sites, footprint.gather(self.model.experiment.adjoint(weights)))[:, 1:]


class Stored:
    """One adjoint run for each probe, once. After that a response touches only the stored rows under its source."""

    def __init__(self, model: Model, lattice: Lattice, fields: np.ndarray, base: np.ndarray) -> None:
        self.model, self.lattice, self._fields, self.base = model, lattice, fields, base

    def respond(self, sites: np.ndarray, slopes: bool) -> np.ndarray:
        """The derivatives cost next to nothing, and always come along."""
        d = self.model.transport.dim
        products = self.model.footprint.products(sites[:, :d], self._fields)
        return self.model.experiment.read(products, sites[:, d:])

    @cached_property
    def catalogue(self) -> tuple[np.ndarray, np.ndarray]:
        """Sites (n, p) on the lattice, and the responses (n, m) to them, for a few times on and off."""
        points, experiment = self.lattice.points, self.model.experiment
        windows = np.zeros((1, 0))
        if experiment.last_time is not None:
            windows = np.array(list(combinations(np.linspace(0, experiment.last_time, 5), 2)))
        sites = np.hstack([np.tile(points, (len(windows), 1)), np.repeat(windows, len(points), axis=0)])
        products = self.model.footprint.on_lattice(self.lattice, self._fields)
        responses = experiment.read(np.broadcast_to(products, (len(windows), *products.shape)), windows)
        return sites, responses[:, : len(points)].reshape(len(sites), len(self.base))


def lattice_for(model: Model, placement: Placement) -> Lattice:
    """As fine as the size of its catalogue allows."""
    experiment = model.experiment
    size = max(experiment.probes, len(model.readings.value) * (10 if experiment.last_time else 1))
    width = model.study.sources.width
    distinct = np.prod(1 + np.ptp(placement.box, axis=0) / width) if width else np.inf
    wanted = np.clip(distinct, CHEAP_ENTRIES / size, MOST_ENTRIES / size)
    return Lattice(model.transport, placement, np.clip(wanted, 16, LATTICE_POINTS))


def solve_adjoints(model: Model, peers: MPI.Comm | None) -> tuple[np.ndarray, np.ndarray]:
    """The arrays that `Stored` needs. Groups of ranks that are `peers` share the work."""
    experiment, footprint, transport = model.experiment, model.footprint, model.transport
    if peers is not None and (peers.size == 1 or not _same_partition(transport.nodes, transport.dofs.comm, peers)):
        peers = None
    runs = np.arange(experiment.adjoint_runs)
    stored = np.zeros((footprint.size, experiment.probes))
    base = experiment.solve_probes(
        stored, footprint.gather, np.array_split(runs, peers.size)[peers.rank] if peers else runs
    )
    if peers:
        peers.Allreduce(MPI.IN_PLACE, stored)
        peers.Allreduce(MPI.IN_PLACE, base)
    return stored, base


def worth_storing(model: Model, scouted: bool) -> bool:
    """Whether to take the stored route: as the study says, or else by cost and memory.

    If the search can be `scouted` on a cheaper model, the solved route would have only the finish to do.
    """
    study, experiment = model.study, model.experiment
    if study.sources.switching and study.solver.route == "solved":
        raise InputError('sources.switching needs the stored route; remove solver.route = "solved"')
    size = 8 * experiment.probes * max(model.transport.dofs.comm.allgather(model.footprint.size))
    size += 100 * len(model.readings.value) * study.steps
    if study.sources.switching and size > STORE_MEMORY:
        raise InputError(
            f"sources.switching would store {size / 1e9:.1f} GB on a rank, and the limit is {STORE_MEMORY / 1e9:g}; "
            "use fewer time.steps, a smaller sources.region, a coarser mesh, or more ranks per solve"
        )
    if study.sources.switching or study.solver.route != "auto":
        return study.solver.route != "solved"
    count = study.sources.count_or(study.sources.max_count)
    solves = count * (FINISH * (1 + model.transport.dim) if scouted else SEARCH * (count + 1))
    quick = experiment.adjoint_runs * study.steps * model.transport.unknowns <= QUICK
    return size <= STORE_MEMORY and (quick or experiment.adjoint_runs <= solves * experiment.forward_runs)


def _same_partition(nodes: np.ndarray, comm: MPI.Comm, peers: MPI.Comm) -> bool:
    """Groups can add up their stored rows only if they all split the mesh alike."""
    mark = (nodes.shape, float(nodes.ravel() @ np.cos(np.arange(nodes.size))))
    return comm.allreduce(len(set(peers.allgather(mark))) == 1, MPI.LAND)
