"""What both jobs search: the sites of k interchangeable sources.

A site is a source's centre, followed by its times on and off if those are sought. x holds one site after another.
"""

import numpy as np

from pdeopt.problems.sources.placement import Placement
from pdeopt.problems.transport.equation import Transport


class SourceSearch:
    """The part of a problem that does not depend on its objective."""

    derived_gradient = True
    scouted = False

    def __init__(self, transport: Transport, placement: Placement, count: int, last_time: float | None = None) -> None:
        self.transport, self.placement, self.count = transport, placement, count
        self.strength_range = transport.study.sources.strength
        self.site_names, self.site_bounds = list("xyz"[: transport.dim]), placement.box.T
        if last_time is not None:
            self.site_names += ["on", "off"]
            self.site_bounds = np.vstack([self.site_bounds, [[0, last_time]] * 2])
        self.bounds = np.tile(self.site_bounds, (count, 1))
        self.names = [f"{name}{i + 1}" for i in range(count) for name in self.site_names]
        self.blocks = np.arange(len(self.bounds)).reshape(count, len(self.site_names)).tolist() if count > 1 else None
        self._x: np.ndarray | None = None

    @property
    def solves(self) -> int:
        return self.transport.tally.solves

    def value(self, x: np.ndarray) -> float:
        raise NotImplementedError

    def drawn(self, count: int) -> np.ndarray:
        """Random points within the bounds, the same on every call."""
        return np.random.default_rng(0).uniform(self.bounds[:, 0], self.bounds[:, 1], (count, len(self.bounds)))

    def ensure(self, x: np.ndarray) -> None:
        """Make x the point last evaluated."""
        if self._x is None or not np.array_equal(x, self._x):
            self.value(x)

    def place(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sites (k, p) that x stands for, and the (k, p, p) matrices that turn slopes by site into slopes by x."""
        self._x, d = np.array(x, float), self.transport.dim
        sites = self._x.reshape(self.count, len(self.site_names)).copy()
        chain = np.tile(np.eye(sites.shape[1]), (self.count, 1, 1))
        sites[:, :d], chain[:, :d, :d] = self.placement.place(sites[:, :d])
        if sites.shape[1] > d:  # the earlier of the two times is the one at which it switches on
            swapped = sites[:, d] > sites[:, d + 1]
            sites[swapped, d:], chain[swapped, d:] = sites[swapped, d:][:, ::-1], chain[swapped, d:][:, ::-1]
        return sites, chain

    def bound_warnings(self, sites: np.ndarray, strengths: np.ndarray) -> list[str]:
        """Where the study's limits, and not the data, decide the answer."""
        warnings, (low, high), (weakest, strongest) = [], self.placement.box, self.strength_range
        for number, (site, strength) in enumerate(zip(sites[:, : len(low)], strengths, strict=True), 1):
            if strength == 0 and weakest < strongest:
                warnings.append(f"Source {number} has no strength, so its position means nothing: fewer sources do.")
                continue
            if (np.minimum(site - low, high - site) < 1e-6 * (high - low))[low < high].any():
                warnings.append(f"Source {number} lies on the edge of the region searched; a wider one may fit better.")
            if weakest < strongest and strength in (weakest, strongest):
                warnings.append(f"Source {number} is at the limit {strength:g} of sources.strength.")
        return warnings
