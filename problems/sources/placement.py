"""Where sources may be.

The search runs over a box. Where that holds more than the allowed cells (a hole, a slanted wall, named regions), a
centre outside them stands for the nearest point inside, so every point of the search is a layout that may be built.
"""

from contextlib import suppress
from itertools import product

import numpy as np
from dolfinx import geometry

from pdeopt.errors import InputError, SolveFailed
from pdeopt.meshes import Domain
from pdeopt.meshes.cells import Locator, in_space
from pdeopt.wording import format_point

ALTERNATIONS = 30  # Alternating projections onto the box and the cells meet in a few rounds, or never.

type Region = tuple[list[float], list[float]] | list[str] | None  # Two corners, names of regions, or everywhere.


class Placement:
    def __init__(self, domain: Domain, region: Region, height: float | None) -> None:
        self._cells = cells = domain.cells
        self.box, among = region_of(domain, "sources.region", _with_height(domain, region, height))
        if height is not None:
            self.box[:, 2] = height
            among = np.intersect1d(among, cells.touching(*self.box))
            if not cells.comm.allreduce(len(among)):
                raise InputError(f"sources.region has no cell at sources.height = {height:g}; change one of them")
        self.hull = self.box  # holds every centre that `project` can return
        self._locator = None
        self.is_box = domain.filled and not isinstance(region, list)  # every point of `box` is allowed
        if not self.is_box:
            self.hull, self._locator = cells.box_of(among), Locator(cells, among)
            self._middles = geometry.create_midpoint_tree(cells.mesh, cells.dim, among.astype(np.int32))
            self._step = 1e-4 * min(cells.comm.allgather(cells.size[among].min(initial=np.inf)))
            self._require_room()

    def project(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest allowed centres (k, d), and the derivative [i, a, b] of their coordinate b by a."""
        count, d = centres.shape
        placed, derivatives = centres.copy(), np.tile(np.eye(d), (count, 1, 1))
        for i in np.flatnonzero(~self.allows(centres)):
            nearest = self._nearest_in_box(centres[i] + self._step * np.eye(d + 1, d, -1))
            placed[i], derivatives[i] = (
                nearest[0],
                (nearest[1:] - nearest[0]) / self._step,
            )  # exact: it is piecewise linear
        return placed, derivatives

    def allows(self, points: np.ndarray) -> np.ndarray:
        return np.ones(len(points), bool) if self._locator is None else self._locator.find(points).inside

    def _require_room(self) -> None:
        """Refuse a box that touches some cells' bounding boxes, and yet lies wholly in a hole."""
        for corner in product(*self.box.T):
            with suppress(SolveFailed):
                self._nearest_in_box(np.array([corner]))
                return
        raise InputError(f"sources.region = {self.box.tolist()} holds no part of the mesh; move or widen it")

    def _nearest_in_box(self, points: np.ndarray) -> np.ndarray:
        """Return the nearest points that lie in both a cell and the box, by projecting onto each in turn."""
        for _ in range(ALTERNATIONS):
            nearest = self._nearest(points)
            points = np.clip(nearest, *self.box)
            if np.abs(points - nearest).max() <= self._step:
                return nearest
        raise SolveFailed(f"no cell of the mesh lies in sources.region near {format_point(points[0])}")

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        assert self._locator is not None
        cells, nearest = self._cells, np.full(points.shape, np.inf)
        if self._middles.num_bboxes:
            cell = geometry.compute_closest_entity(self._locator.tree, self._middles, cells.mesh, in_space(points))
            corners = cells.position(cell, cells.vertices[None], points[:, None])
            steps = [geometry.compute_distance_gjk(in_space(hull), np.zeros((1, 3)))[: cells.dim] for hull in corners]
            nearest = cells.position(cell, cells.pull_back(cell, points + steps)[0][:, None])[:, 0]
        offers = np.array(cells.comm.allgather(nearest))
        return offers[np.linalg.norm(offers - points, axis=2).argmin(axis=0), np.arange(len(points))]


def region_of(domain: Domain, key: str, region: Region) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, d) box around a region, cut to the mesh's, and this rank's cells that touch the region."""
    cells = domain.cells
    if isinstance(region, list):
        try:
            among = np.unique(np.concatenate([domain.region(name) for name in region]))
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        return cells.box_of(among), among
    box = np.array(cells.box if region is None else region, float)
    if box.shape != cells.box.shape:
        raise InputError(f"{key} = {box.tolist()} is {box.shape[1]}D, but the mesh is {cells.dim}D")
    among = cells.touching(*box)
    if not cells.comm.allreduce(len(among)):
        low, high = map(format_point, cells.box)
        raise InputError(f"{key} = {box.tolist()} is outside the mesh, which lies between {low} and {high}")
    return np.clip(box, *cells.box), among


def _with_height(domain: Domain, region: Region, height: float | None) -> Region:
    box = domain.cells.box
    if height is None:
        return region
    if domain.cells.dim == 2:
        raise InputError(f"sources.height = {height:g} needs a 3D mesh; remove it")
    if not box[0, 2] <= height <= box[1, 2]:
        raise InputError(
            f"sources.height = {height:g} is outside the mesh, whose z runs from {box[0, 2]:g} to {box[1, 2]:g}"
        )
    if isinstance(region, list):
        return region
    low, high = region or box.tolist()
    return [*low[:2], height], [*high[:2], height]
