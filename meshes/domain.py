"""A mesh with its named regions and boundaries."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import ufl
from dolfinx import fem, la, mesh
from scipy.sparse import coo_array

from pdeopt.errors import InputError, suggest
from pdeopt.meshes.cells import Cells

MOST_LISTED = 40  # groups in one message. More would hide the name that is suggested.


@dataclass(frozen=True)
class Domain:
    """Regions hold this rank's cell numbers, boundaries its facet numbers. Every rank knows every name."""

    mesh: mesh.Mesh
    origin: str  # "the box", or the file: for messages
    regions: dict[str, np.ndarray]  # by tag, and by name too where there is one
    boundaries: dict[str, np.ndarray]
    tags: dict[str, str] = field(default_factory=dict)  # the tag of each name, for messages
    filled: bool = False  # known to fill its bounding box
    # How the mesh differs from the one that pdeopt 0.2.0 made of the same file, or "". Runs and stores are told apart
    # by it, so the wording must not change.
    interpretation: str = ""

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.mesh)

    @cached_property
    def exterior(self) -> np.ndarray:
        """The facets on the outside of the mesh."""
        return exterior_facets(self.mesh)

    @cached_property
    def pieces(self) -> list[np.ndarray]:
        """This rank's cells in each of the parts that share no node; empty if the mesh is all one. Collective."""
        if self.filled:
            return []
        count, piece = _connected_cells(self.mesh)
        if count == 1:
            return []
        ends = np.cumsum(np.bincount(piece, minlength=count))
        return np.split(np.argsort(piece, kind="stable"), ends[:-1])

    def region(self, name: str | int) -> np.ndarray:
        return self._look_up(self.regions, "region", str(name))

    def boundary(self, name: str | int) -> np.ndarray:
        return self._look_up(self.boundaries, "boundary", str(name))

    def dx(self, *names: str | int) -> ufl.Measure:
        """The measure of one or more regions, or without a name of the whole mesh. Collective."""
        return self._measure("cell", names)

    def ds(self, *names: str | int) -> ufl.Measure:
        """The measure of boundaries on the outside of the mesh, or without a name of the whole outside. Collective."""
        return self._measure("exterior_facet", names)

    def dS(self, *names: str | int) -> ufl.Measure:
        """The measure of groups of facets between cells, or without a name of all such facets. Collective."""
        return self._measure("interior_facet", names)

    @cached_property
    def _subdomains(self) -> dict[str, list[tuple[int, np.ndarray]]]:
        """The numbered lists of entities for each kind of integral. Unlike `meshtags`, they may overlap.

        DOLFINx needs all the integrals of one kind in a form to share one such list, so it grows with each new measure.
        """
        return {"cell": [], "exterior_facet": [], "interior_facet": []}

    def _measure(self, kind: str, names: tuple[str | int, ...]) -> ufl.Measure:
        lists, msh = self._subdomains[kind], self.mesh
        if not names:
            return ufl.Measure(kind, msh, subdomain_data=lists)
        key = kind, frozenset(map(str, names))
        if key not in self._numbers:
            chosen = np.unique(np.concatenate([(self.region if kind == "cell" else self.boundary)(n) for n in names]))
            if kind != "cell":
                chosen = (np.intersect1d if kind == "exterior_facet" else np.setdiff1d)(chosen, self.exterior)
                msh.topology.create_connectivity(msh.topology.dim, msh.topology.dim - 1)
            entities = fem.compute_integration_domains(fem.IntegralType[kind], msh.topology, chosen.astype(np.int32))
            if not msh.comm.allreduce(len(entities)):
                other = "inside the mesh; use dS" if kind == "exterior_facet" else "on the outside; use ds"
                raise InputError(f"{self.origin}: the facets of {', '.join(map(repr, names))} are all {other}")
            self._numbers[key] = len(lists) + 1
            lists.append((self._numbers[key], entities))
        return ufl.Measure(kind, msh, self._numbers[key], subdomain_data=lists)

    @cached_property
    def _numbers(self) -> dict[tuple[str, frozenset[str]], int]:
        return {}

    def _look_up(self, groups: dict[str, np.ndarray], kind: str, name: str) -> np.ndarray:
        if name in groups:
            return groups[name]
        named = {self.tags[key] for key in groups if key in self.tags}
        present = [f"{key} (tag {self.tags[key]})" if key in self.tags else key for key in groups if key not in named]
        listed = ", ".join(present[:MOST_LISTED]) + " and more" * (len(present) > MOST_LISTED)
        hint = suggest(name, groups)
        raise InputError(
            f"{self.origin} has no {kind} {name!r}; it has {listed or 'none'}"
            + (f"; {hint}" if hint.endswith("?") and not name.isdigit() else "")
        )


def exterior_facets(msh: mesh.Mesh) -> np.ndarray:
    msh.topology.create_connectivity(msh.topology.dim - 1, msh.topology.dim)
    return mesh.exterior_facet_indices(msh.topology)


def _connected_cells(msh: mesh.Mesh) -> tuple[int, np.ndarray]:
    """The number of pieces, and the piece of each cell. Each rank finds its own, and shared nodes then join them."""
    comm, cells, index_map = msh.comm, msh.geometry.dofmaps[0], msh.geometry.index_map()
    first_nodes = np.repeat(cells[:, 0], cells.shape[1] - 1)
    count, piece = _components(len(msh.geometry.x), first_nodes, cells[:, 1:].ravel())
    counts = comm.allgather(count)
    piece = piece.astype(np.int64) + sum(counts[: comm.rank])

    at_owner = la.vector(index_map, dtype=np.int64)
    at_owner.array[:] = piece
    at_owner.scatter_forward()
    ghosts = slice(index_map.size_local, None)
    joints = np.unique(np.column_stack([piece[ghosts], at_owner.array[ghosts]]), axis=0)
    count, joined = _components(sum(counts), *np.concatenate(comm.allgather(joints)).T)
    return count, joined[piece[cells[:, 0]]]


def _components(size: int, starts: np.ndarray, ends: np.ndarray) -> tuple[int, np.ndarray]:
    """Return the number of connected components of the graph with these edges, and each vertex's component."""
    from scipy.sparse.csgraph import connected_components  # slow to import, and a box has no need of it

    edges = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(size, size))
    return connected_components(edges, directed=False)
