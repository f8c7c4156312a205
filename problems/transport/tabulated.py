"""Fields that are given as a table of points."""

import numpy as np
from dolfinx import fem

from pdeopt.errors import InputError
from pdeopt.meshes import Domain
from pdeopt.problems.transport.physics import PointTable
from pdeopt.wording import format_point


def tabulated_function(domain: Domain, table: PointTable, everywhere: bool = False) -> tuple[fem.Function, np.ndarray]:
    """Return the table, interpolated linearly, and the cells that it spans, which may have to be `everywhere`."""
    from scipy.interpolate import LinearNDInterpolator  # These are slow to import, and rarely needed.
    from scipy.spatial import KDTree, QhullError

    cells, (path, points, values) = domain.cells, table
    low, size = points.min(axis=0), np.ptp(points, axis=0)
    try:
        linear = LinearNDInterpolator(points - low, values, rescale=True)
    except QhullError:
        raise InputError(f"{path}: its points span no {'area' if cells.dim == 2 else 'volume'}; add more") from None
    # Values at the centres of another model's cells stop short of the walls, so allow for a margin.
    if everywhere and (np.abs(np.clip(cells.box, low, low + size) - cells.box) > size / 4).any():
        spans = [" to ".join(map(format_point, box)) for box in ((low, low + size), cells.box)]
        raise InputError(f"{path} spans {spans[0]}, but the mesh spans {spans[1]}; give points over the whole mesh")

    V = fem.functionspace(domain.mesh, ("Lagrange", 1, values.shape[1:] if values.shape[1] > 1 else ()))
    nodes = V.tabulate_dof_coordinates()[:, : cells.dim]
    nodal = linear(nodes - low)
    outside = np.isnan(nodal[:, 0])
    nodal[outside] = values[KDTree(points).query(nodes[outside])[1]]
    function = fem.Function(V)
    function.x.array[:] = nodal.ravel()
    middles = nodes[V.dofmap.list[: len(cells.size)]].mean(axis=1)
    return function, np.flatnonzero(~np.isnan(linear(middles - low)[:, 0]))
