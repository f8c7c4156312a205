"""The two routes from sources to what the sensors read of them. Both are a `LinearResponse`, and agree to rounding."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from mpi4py import MPI

from pdeopt.problem import Catalogue, SourceSpace
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.transport.model import Model

type Adjoints = tuple[np.ndarray, np.ndarray]  # The gathered sensor adjoints, and the readings without sources.


@dataclass(frozen=True)
class Solved:
    """A response costs a forward solve for each source and condition, and a gradient costs one adjoint solve."""

    model: Model
    space: SourceSpace
    free = False

    @cached_property
    def base(self) -> np.ndarray:
        return self.model.experiment.driven()

    @cached_property
    def catalogue(self) -> Catalogue | None:
        return None

    def respond(self, sources: np.ndarray, derivatives: bool) -> np.ndarray:
        centres, times = np.hsplit(sources, [self.space.dim])
        rows = 1 + derivatives * self.space.dim
        loads = self.model.shape.loads(centres, derivatives)
        readings = self.model.experiment.forward(loads, np.repeat(times, rows, axis=0))
        return readings.reshape(len(sources), rows, readings.shape[1])

    def pull_back(self, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
        shape = self.model.shape
        return shape.products(sources, shape.gather(self.model.experiment.adjoint(weights)))[:, 1:, 0]

    def predict(self, sources: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        return self.model.predict(sources, strengths)

    def cell_size(self, point: np.ndarray) -> np.ndarray:
        return self.model.transport.domain.cells.lengths_at(point)

    def at(self, constants: Mapping[str, float]) -> Self:
        return replace(self, model=self.model.at(constants))


@dataclass(frozen=True)
class Stored(Solved):
    """Each sensor's adjoint is solved once. After that, a response touches only the stored rows under its source.

    Unless the adjoints are `given`, they are solved when they are first needed.
    """

    lattice: Lattice
    given: Adjoints | None = None
    free = True

    @cached_property
    def _adjoints(self) -> Adjoints:
        return self.given or solve_adjoints(self.model, None)

    @cached_property
    def base(self) -> np.ndarray:
        return self._adjoints[1]

    @cached_property
    def catalogue(self) -> Catalogue | None:
        """Sources that switch come with every span between five evenly spaced times."""
        points, last_time = self.lattice.points, self.space.last_time
        if not len(points):
            return None
        spans = np.zeros((1, 0)) if last_time is None else np.array([*combinations(np.linspace(0, last_time, 5), 2)])
        sources = np.hstack([np.tile(points, (len(spans), 1)), np.repeat(spans, len(points), axis=0)])
        products = self.model.shape.on_lattice(self.lattice, self._adjoints[0])
        responses = self.model.experiment.read(np.broadcast_to(products, (len(spans), *products.shape)), spans)
        return sources, responses[:, : len(points)].reshape(len(sources), len(self.base))

    def respond(self, sources: np.ndarray, derivatives: bool) -> np.ndarray:
        """The derivatives cost next to nothing, and always come along."""
        centres, times = np.hsplit(sources, [self.space.dim])
        return self.model.experiment.read(self.model.shape.products(centres, self._adjoints[0]), times)

    def pull_back(self, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.respond(sources, True)[:, 1:] @ weights

    def at(self, constants: Mapping[str, float]) -> Self:
        return replace(self, model=self.model.at(constants), given=None)


def solve_adjoints(model: Model, peers: MPI.Comm | None) -> Adjoints:
    """Solve every sensor's adjoint. Groups of ranks that are `peers` share the work."""
    experiment, shape, transport = model.experiment, model.shape, model.transport
    if peers is not None and (peers.size == 1 or not _same_partition(transport.nodes, transport.dofs.comm, peers)):
        peers = None
    runs = np.arange(experiment.adjoint_runs)
    own_runs = np.array_split(runs, peers.size)[peers.rank] if peers else runs
    stored, base = experiment.solve_adjoints(shape.size, shape.gather, own_runs)
    if peers:
        peers.Allreduce(MPI.IN_PLACE, stored)
        peers.Allreduce(MPI.IN_PLACE, base)
    return stored, base


def _same_partition(nodes: np.ndarray, comm: MPI.Comm, peers: MPI.Comm) -> bool:
    """Groups can add up their stored rows only if they all split the mesh alike."""
    mark = (nodes.shape, float(nodes.ravel() @ np.cos(np.arange(nodes.size))))
    return comm.allreduce(len(set(peers.allgather(mark))) == 1, MPI.LAND)
