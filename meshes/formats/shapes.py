"""The shapes of cells that DOLFINx solves on. Gmsh and VTK number their corners alike, and list them first."""

from typing import NamedTuple

import numpy as np

from pdeopt.errors import InputError


class Shape(NamedTuple):
    corners: int
    degrees: dict[int, int]  # by the number of nodes
    facets: list[tuple[int, ...]]  # Seen from outside, the corners of each run the same way round.
    edges: list[tuple[int, ...]]  # in the order of VTK's nodes on them


_TRIANGLE: list[tuple[int, ...]] = [(0, 1), (1, 2), (2, 0)]
_SQUARE: list[tuple[int, ...]] = [(0, 1), (1, 2), (2, 3), (3, 0)]
SHAPES = {
    "triangle": Shape(3, {3: 1, 6: 2, 10: 3}, _TRIANGLE, _TRIANGLE),
    "quadrilateral": Shape(4, {4: 1, 9: 2, 16: 3}, _SQUARE, _SQUARE),
    "tetrahedron": Shape(
        4, {4: 1, 10: 2, 20: 3}, [(0, 2, 1), (0, 1, 3), (1, 2, 3), (0, 3, 2)], [*_TRIANGLE, (0, 3), (1, 3), (2, 3)]
    ),
    "hexahedron": Shape(
        8,
        {8: 1, 27: 2},
        [(0, 4, 7, 3), (1, 2, 6, 5), (0, 1, 5, 4), (3, 7, 6, 2), (0, 3, 2, 1), (4, 5, 6, 7)],  # in VTK's order too
        [*_SQUARE, (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7)],
    ),
}
SERENDIPITY = {("quadrilateral", 8), ("hexahedron", 20)}  # of order 2, with nodes on their corners and edges alone


def degree_of(shape: str, nodes: int) -> int:
    if shape not in SHAPES or nodes not in SHAPES[shape].degrees:
        raise InputError(
            f"DOLFINx cannot read its cells ({shape.capitalize()} {nodes}); use complete triangles, quadrilaterals or "
            "tetrahedra of order 1 to 3, or hexahedra of order 1 or 2"
        )
    return SHAPES[shape].degrees[nodes]


def keys(nodes: np.ndarray, parts: list[tuple[int, ...]] | None = None) -> np.ndarray:
    """Identify each row's set of nodes by one number, which is far quicker to sort than the rows are.

    With `parts`, such as a shape's facets, each row gets a key for each part. A key is the sum of its nodes' 64-bit
    hashes, so that two of ten million sets coincide in fewer than one mesh in 300,000. The hash is SplitMix64's.
    """
    z = (nodes.T.astype(np.uint64, order="C") + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    return z.sum(axis=0) if parts is None else np.array([z[list(part)].sum(axis=0) for part in parts]).T


def positions(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return where each wanted number first stands among the others, or -1."""
    if len(among) == 0:
        return np.full(wanted.shape, -1)
    order = np.argsort(among, kind="stable")
    found = order[np.searchsorted(among[order], wanted).clip(max=len(among) - 1)]
    return np.where(among[found] == wanted, found, -1)


def completed(shape: str, x: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give serendipity cells, in VTK's order, the nodes that Lagrange cells have on their faces and in their middle.

    The new nodes lie where the serendipity map puts them, so the geometry is unchanged. That is at -1/4 of the sum of
    the corners, plus 1/2 (on a face) or 1/4 (in a hexahedron) of the sum of the nodes on the edges.
    """
    corners, _, facets, edges = SHAPES[shape]
    parts = [*(facets if shape == "hexahedron" else []), tuple(range(corners))]
    middles = []
    for part in parts:
        on_edges = [corners + number for number, edge in enumerate(edges) if set(edge) <= set(part)]
        middles.append(x[cells[:, on_edges]].sum(axis=1) * 2 / len(part) - x[cells[:, part]].sum(axis=1) / 4)
    _, first, new = np.unique(keys(cells, parts).ravel(), return_index=True, return_inverse=True)
    new_x = np.stack(middles, axis=1).reshape(-1, x.shape[1])[first]
    return np.concatenate([x, new_x]), np.hstack([cells, len(x) + new.reshape(len(cells), -1)])
