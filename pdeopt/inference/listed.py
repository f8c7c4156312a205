"""A response whose sources can lie only at listed places, the candidates.

A point of the search stands for its nearest candidate, and the candidates take the place of the lattice. So the
starts, the exchanges, the count and the constants all work as they do for sources that may lie anywhere.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pdeopt.problem import Adjustable, Catalogue, LinearResponse, SourceSpace


@dataclass(frozen=True)
class AtCandidates:
    """A `LinearResponse`, and `Adjustable` if the one for sources `anywhere` is."""

    anywhere: LinearResponse
    positions: np.ndarray  # (n, d)

    @cached_property
    def space(self) -> SourceSpace:
        return replace(self.anywhere.space, project=self._project, listed=True)

    @property
    def free(self) -> bool:
        return self.anywhere.free

    @property
    def base(self) -> np.ndarray:
        return self.anywhere.base

    @cached_property
    def catalogue(self) -> Catalogue:
        """Sources that switch come with the same spans of time as on the lattice."""
        lattice = self.anywhere.catalogue if self.space.last_time else None
        spans = np.unique(lattice[0][:, self.space.dim :], axis=0) if lattice else np.zeros((1, 0))
        sources = np.c_[np.tile(self.positions, (len(spans), 1)), np.repeat(spans, len(self.positions), axis=0)]
        return sources, self.respond(sources, derivatives=False)[:, 0]

    def respond(self, sources: np.ndarray, derivatives: bool) -> np.ndarray:
        return self.anywhere.respond(sources, derivatives)

    def linearise(self, sources: np.ndarray) -> np.ndarray:
        assert isinstance(self.anywhere, Adjustable)
        return self.anywhere.linearise(sources)

    def pull_back(self, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.anywhere.pull_back(sources, weights)

    def predict(self, sources: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        return self.anywhere.predict(sources, strengths)

    def cell_size(self, point: np.ndarray) -> np.ndarray:
        return self.anywhere.cell_size(point)

    def at(self, constants: Mapping[str, float]) -> Self:
        return replace(self, anywhere=self.anywhere.at(constants))

    def _project(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        count, d = centres.shape
        return self.positions[nearest(self.positions, centres)], np.zeros((count, d, d))


def on_throughout(space: SourceSpace, positions: np.ndarray) -> np.ndarray:
    """Return sources at these (n, d) positions, with the times of ones that never switch if the space has times."""
    return np.c_[positions, np.tile([0, space.last_time] if space.last_time else [], (len(positions), 1))]


def nearest(positions: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the index of each source's nearest candidate."""
    return np.linalg.norm(sources[:, None, : positions.shape[1]] - positions, axis=2).argmin(axis=1)
