"""A field as the results folder holds it: whole for ParaView, and on a grid for the report."""

from pathlib import Path
from typing import Any

import numpy as np
from dolfinx import fem

from pdeopt.problems.fem.output import write_fields
from pdeopt.problems.fem.sensors import point_matrix
from pdeopt.problems.transport.equation import Transport

FIELD, PICTURE = "field.xdmf", "site.npz"
PICTURE_FORMAT = 1
PIXELS = 16_000


class Raster:
    """A grid over the mesh in x and y; in 3D, at the given height."""

    def __init__(self, transport: Transport, height: float) -> None:
        self._transport, (low, high) = transport, transport.domain.cells.box[:, :2]
        counts = np.clip((high - low) * np.sqrt(PIXELS / np.prod(high - low)), 24, PIXELS / 24).astype(int)
        edges = [np.linspace(a, b, n + 1) for a, b, n in zip(low, high, counts, strict=True)]
        axes = [(edge[1:] + edge[:-1]) / 2 for edge in edges] + [np.array([height])]
        points = np.stack(np.meshgrid(*axes[: transport.dim], indexing="ij"), -1).reshape(-1, transport.dim)
        found, matrix = point_matrix(transport.V, transport.domain.cells, points)
        self._inside, self._matrix = found.reshape(counts), matrix[np.flatnonzero(found)]
        self.points = points[found]
        self.frame = {"box": np.array([low, high]), "height": np.array([height] * (transport.dim == 3))}

    def sample(self, fields: np.ndarray) -> np.ndarray:
        """At `points`."""
        return self._transport.dofs.total(self._matrix @ fields)

    def image(self, field: np.ndarray) -> np.ndarray:
        """[x, y], with NaN outside the mesh."""
        image = np.full(self._inside.shape, np.nan)
        image[self._inside] = self.sample(field)
        return image


def write_field(transport: Transport, folder: Path, field: np.ndarray) -> None:
    u = fem.Function(transport.V, name="u")
    u.x.array[:] = field
    write_fields(folder / FIELD, [u])


def write_picture(transport: Transport, folder: Path, arrays: dict[str, Any]) -> None:
    """What the report draws; docs/results.md lists the arrays."""
    if transport.dofs.comm.rank == 0:
        np.savez(folder / PICTURE, format=PICTURE_FORMAT, **arrays)
