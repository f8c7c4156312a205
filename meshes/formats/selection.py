"""From a file's elements to a mesh, by the same rules for every format.

The elements of the top dimension are the cells, and their groups are the regions. A group of elements one dimension
lower is a boundary. So is a group of nodes: it holds the outer facets that have all their corners in it. Other
elements, and nodes that no cell uses, are left out.
"""

import numpy as np

from pdeopt.errors import InputError
from pdeopt.meshes.formats import checks
from pdeopt.meshes.formats.arrays import Block, Contents, Group, MeshArrays, element_numbers, joined
from pdeopt.meshes.formats.shapes import SERENDIPITY, SHAPES, completed, degree_of, keys, positions


def select_mesh(contents: Contents) -> MeshArrays:
    if contents.x.ndim != 2 or contents.x.shape[1] not in (2, 3):
        raise InputError("it holds no nodes with 2 or 3 coordinates")
    for block in contents.blocks:
        checks.require_nodes(block.nodes, len(contents.x))
    (shape, dim, cells), cell_elements = _cells(contents.blocks)
    x = contents.x.astype(np.float64, copy=False)
    if contents.node_order == "vtk" and (shape, cells.shape[1]) in SERENDIPITY:
        x, cells = completed(shape, x, cells)
    degree = degree_of(shape, cells.shape[1])

    used = _marked(cells, len(x))
    new_node = np.cumsum(used) - 1
    elements = sum(len(block.nodes) for block in contents.blocks)
    regions = _restricted(contents.groups, cell_elements, elements)
    used_x, used_cells = checks.coordinates(x[used], dim), new_node[cells]
    checks.require_sound_cells(shape, used_x, used_cells, regions)

    corners = cells[:, : SHAPES[shape].corners]
    listed, facet_elements = _listed_facets(contents.blocks, Block(shape, dim, corners), len(x))
    sides = [
        group._replace(members=listed[group.members])
        for group in _restricted(contents.groups, facet_elements, elements)
    ]
    taken = {group.name for group in sides}
    for name, tag, nodes in contents.node_groups:
        if name not in taken:
            sides.append(Group(name, tag, _outer_facets(shape, corners, _marked(nodes, len(x)))))
    facets, boundaries = _numbered([group for group in sides if len(group.members)], listed[:0])
    interpretation = "; ".join(contents.changes)
    return MeshArrays(
        shape, degree, contents.node_order, interpretation, used_x, used_cells, new_node[facets], regions, boundaries
    )


def _cells(blocks: list[Block]) -> tuple[Block, np.ndarray]:
    """Return the elements of the top dimension as one block, and their numbers."""
    dim = max((block.dim for block in blocks if len(block.nodes)), default=0)
    if dim < 2:
        raise InputError(
            "it holds no 2D or 3D cells. In Gmsh, put the surface or volume in a physical group, or set Mesh.SaveAll"
        )
    top = [index for index, block in enumerate(blocks) if block.dim == dim and len(block.nodes)]
    types = dict.fromkeys(f"{blocks[index].shape.capitalize()} {blocks[index].nodes.shape[1]}" for index in top)
    if len(types) > 1:
        raise InputError(f"it mixes cell types ({' and '.join(types)}); mesh it again with one type")
    numbers = element_numbers(blocks)
    cells = np.concatenate([blocks[index].nodes for index in top])
    return blocks[top[0]]._replace(nodes=cells), joined([numbers[index] for index in top])


def _marked(nodes: np.ndarray, count: int) -> np.ndarray:
    marked = np.zeros(count, bool)
    marked[nodes] = True
    return marked


def _restricted(groups: list[Group], kept: np.ndarray, elements: int) -> list[Group]:
    """Return the groups that have some of the kept elements, with the places of those in `kept` as their members."""
    place = np.full(elements, -1)
    place[kept] = np.arange(len(kept))
    places = (place[group.members] for group in groups)
    return [
        group._replace(members=own[own >= 0]) for group, own in zip(groups, places, strict=True) if (own >= 0).any()
    ]


def _listed_facets(blocks: list[Block], cells: Block, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners and the numbers of the elements that are sides of cells.

    Formats disagree on where a curved line lists its ends, so its corners are known by being corners of cells.
    """
    sides = SHAPES[cells.shape].facets
    width, is_corner = len(sides[0]), _marked(cells.nodes, nodes)
    corners, numbers = [np.zeros((0, width), np.int64)], []
    for block, elements in zip(blocks, element_numbers(blocks), strict=True):
        if block.dim == cells.dim - 1:
            fits = is_corner[block.nodes].sum(axis=1) == width
            corners.append(block.nodes[fits][is_corner[block.nodes[fits]]].reshape(-1, width))
            numbers.append(elements[fits])
    facets = np.concatenate(corners)
    near = cells.nodes[_marked(facets, nodes)[cells.nodes].any(axis=1)]
    real = positions(keys(facets), keys(near, sides).ravel()) >= 0
    return facets[real], joined(numbers)[real]


def _outer_facets(shape: str, corners: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Return the corners of the facets that belong to one cell alone, and have only marked corners."""
    facets = np.concatenate([corners[marked[corners[:, side]].all(axis=1)][:, side] for side in SHAPES[shape].facets])
    _, first, count = np.unique(keys(facets), return_index=True, return_counts=True)
    return facets[first[count == 1]]


def _numbered(groups: list[Group], no_facets: np.ndarray) -> tuple[np.ndarray, list[Group]]:
    """From groups of facets' corners, return each facet once, and the groups of their rows."""
    facets = np.concatenate([no_facets, *(group.members for group in groups)])
    distinct, first = np.unique(keys(facets), return_index=True)
    return facets[first], [group._replace(members=np.searchsorted(distinct, keys(group.members))) for group in groups]
