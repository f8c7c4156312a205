"""From a file's elements to a mesh, by the same rules for every format.

The elements of the top dimension are the cells, and their groups are the regions. A group of elements one dimension
lower is a boundary. So is a group of nodes: it holds the outer facets that have all their corners in it. Other
elements, and nodes that no cell uses, are left out.
"""

import numpy as np

from pdeopt.errors import InputError
from pdeopt.meshes.formats import checks
from pdeopt.meshes.formats.arrays import Block, Contents, Group, MeshArrays, element_numbers, joined, split_by_value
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

    regions = _restricted(contents, cell_elements, np.arange(len(cells))[:, None])
    used = _marked(cells, len(x))
    used_x, used_cells = checks.coordinates(x.compress(used, axis=0), dim), (np.cumsum(used) - 1)[cells]
    checks.require_sound_cells(shape, used_x, used_cells, regions)

    corners = Block(shape, dim, cells[:, : SHAPES[shape].corners])
    boundaries = _restricted(contents, *_listed_sides(contents, corners))
    taken = {group.name for group in boundaries}
    boundaries += _outer_sides(corners, [group for group in contents.node_groups if group.name not in taken], len(x))
    interpretation = "; ".join(contents.changes)
    return MeshArrays(shape, degree, contents.node_order, interpretation, used_x, used_cells, regions, boundaries)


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


def _restricted(contents: Contents, elements: np.ndarray, members: np.ndarray) -> list[Group]:
    """Return the groups that have some of these elements, each of which stands for its row of `members`."""
    row = np.full(sum(len(block.nodes) for block in contents.blocks), -1)
    row[elements] = np.arange(len(elements))
    groups = []
    for group in contents.groups:
        rows = row[group.members]
        if (rows >= 0).any():
            groups.append(group._replace(members=members[rows[rows >= 0]].ravel()))
    return groups


def _listed_sides(contents: Contents, cells: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return the elements that are facets, and for each the sides of the two cells that meet there, or one side twice.

    Formats disagree on where a curved line lists its ends, so its corners are known by being corners of cells.
    """
    width, is_corner = len(SHAPES[cells.shape].facets[0]), _marked(cells.nodes, len(contents.x))
    corners, elements = [], []
    for block, numbers in zip(contents.blocks, element_numbers(contents.blocks), strict=True):
        if block.dim == cells.dim - 1:
            fits = is_corner[block.nodes].sum(axis=1) == width
            corners.append(block.nodes[fits][is_corner[block.nodes[fits]]])
            elements.append(numbers[fits])
    facets = joined(corners).reshape(-1, width)
    sides, side_corners = _sides_among(cells, _marked(facets, len(contents.x)))
    side_keys = keys(side_corners)
    first, last = positions(keys(facets), side_keys), positions(keys(facets), side_keys[::-1])
    found = first >= 0
    return joined(elements)[found], np.column_stack([sides[first[found]], sides[::-1][last[found]]])


def _outer_sides(cells: Block, groups: list[Group], node_count: int) -> list[Group]:
    """Return the groups of nodes as groups of sides: those with all their corners in it, and no cell beyond them."""
    if not groups:
        return []
    from scipy.sparse import csr_array  # slow to import

    def incidence(rows: np.ndarray, nodes: np.ndarray, row_count: int) -> csr_array:
        return csr_array((np.ones(len(nodes), bool), (rows, nodes)), (row_count, node_count)).astype(int)

    members = joined([group.members for group in groups])
    sides, corners = _sides_among(cells, _marked(members, node_count))
    _, first, count = np.unique(keys(corners), return_index=True, return_counts=True)
    sides, corners = sides[first[count == 1]], corners[first[count == 1]]
    owners = np.repeat(np.arange(len(groups)), [len(group.members) for group in groups])
    of_sides = incidence(np.repeat(np.arange(len(sides)), corners.shape[1]), corners.ravel(), len(sides))
    holder, side = (incidence(owners, members, len(groups)) @ of_sides.T == corners.shape[1]).nonzero()
    return [groups[index]._replace(members=own) for index, own in split_by_value(holder, sides[side]).items()]


def _sides_among(cells: Block, marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers and the corners of the cells' sides that have only marked corners."""
    facets = np.array(SHAPES[cells.shape].facets)
    sides = np.flatnonzero(marked[cells.nodes.T][facets].all(axis=1).T)
    cell, place = np.divmod(sides, len(facets))
    return sides, cells.nodes[cell[:, None], facets[place]]
