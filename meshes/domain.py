"""A mesh with its named regions and boundaries."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from dolfinx import mesh

from pdeopt.errors import InputError, suggest
from pdeopt.meshes.cells import Cells


@dataclass(frozen=True)
class Domain:
    """Regions hold this rank's cell numbers, boundaries its facet numbers. Every rank knows every name."""

    mesh: mesh.Mesh
    origin: str  # "the box", or the file: for messages
    regions: dict[str, np.ndarray]  # by tag, and by name too where there is one
    boundaries: dict[str, np.ndarray]
    tags: dict[str, str] = field(default_factory=dict)  # the tag of each name, for messages
    pieces: list[np.ndarray] = field(default_factory=list)  # the cells of each, if it is known to be in several
    filled: bool = False  # known to fill its bounding box

    @cached_property
    def cells(self) -> Cells:
        return Cells(self.mesh)

    @cached_property
    def exterior(self) -> np.ndarray:
        """The facets on the outside of the mesh."""
        return exterior_facets(self.mesh)

    def region(self, name: str | int) -> np.ndarray:
        return self._look_up(self.regions, "region", str(name))

    def boundary(self, name: str | int) -> np.ndarray:
        return self._look_up(self.boundaries, "boundary", str(name))

    def _look_up(self, groups: dict[str, np.ndarray], kind: str, name: str) -> np.ndarray:
        if name in groups:
            return groups[name]
        named = {self.tags[key] for key in groups if key in self.tags}
        present = [f"{key} (tag {self.tags[key]})" if key in self.tags else key for key in groups if key not in named]
        hint = suggest(name, groups)
        raise InputError(
            f"{self.origin} has no {kind} {name!r}; it has {', '.join(present) or 'none'}"
            + (f"; {hint}" if hint.endswith("?") and not name.isdigit() else "")
        )


def exterior_facets(msh: mesh.Mesh) -> np.ndarray:
    msh.topology.create_connectivity(msh.topology.dim - 1, msh.topology.dim)
    return mesh.exterior_facet_indices(msh.topology)
