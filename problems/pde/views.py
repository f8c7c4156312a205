"""What a problem shows of itself: its functions under their names, and the part of the mesh that is worth a picture."""

import numpy as np
from dolfinx import fem
from ufl.algorithms import expand_derivatives
from ufl.classes import Expr

from pdeopt.meshes.cells import Cells
from pdeopt.problems.fem.picture import state_picture
from pdeopt.problems.pde.data import Piece
from pdeopt.problems.pde.design import moves_mesh
from pdeopt.problems.pde.motion import nodes_at_rest, nodes_in
from pdeopt.problems.pde.sampling import Interpolation, compile_expression
from pdeopt.problems.pde.spaces import rows_of
from pdeopt.problems.pde.statement import Statement
from pdeopt.problems.pde.symbolic import depends

MARGIN = 1.5  # around a moving boundary, in units of its size. That leaves room for its move and for what it affects.


def named_states(statement: Statement) -> list[fem.Function]:
    """Return views of the states, or of each part of a mixed one, under the names that ParaView is to show."""
    states = [each.u for each in statement.equations]
    names = ["u" if u.name == "f" else u.name for u in states]  # f is DOLFINx's default
    names = [f"{name}{i + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]
    views = (fem.Function(u.function_space, u.x) for u in states)
    parts = [part for view, name in zip(views, names, strict=True) for part in _named_parts(view, name)]
    taken = {field.name for field in statement.fields}
    for part in parts:  # A file holds one array for each name, and a control is often called u.
        while part.name in taken:
            part.name += "_state"
        taken.add(part.name)
    return parts


def picture(statement: Statement) -> dict[str, np.ndarray]:
    """Return images of the fields, of the states, and of any other quantity that is limited at every node."""
    fields, states = [field for field in statement.fields if not moves_mesh(field, statement)], named_states(statement)
    pieces = statement.pointwise.items()
    limited = [_evaluated(piece, name) for name, piece in pieces if not isinstance(piece.values, fem.Function)]
    parts = [part for part in (*fields, *states, *limited) if part.ufl_element().family_name != "real"]
    return state_picture(parts or states, _close_up(statement))


def _named_parts(function: fem.Function, name: str) -> list[fem.Function]:
    """A name such as "velocity, pressure" gives one to each part of a mixed function."""
    if not function.function_space.ufl_element().is_mixed:
        function.name = name
        return [function]
    parts, names = function.split(), [each.strip() for each in name.split(",")]
    if len(names) != len(parts) or not all(names):
        names = [f"{name}_{i}" for i in range(len(parts))]
    return [leaf for part, own in zip(parts, names, strict=True) for leaf in _named_parts(part, own)]


def _evaluated(piece: Piece, name: str) -> fem.Function:
    function, nodes = fem.Function(piece.space, name=name), Interpolation(piece.space, rows_of(piece.space))
    function.x.array[:] = nodes.read(compile_expression(expand_derivatives(piece.values), nodes.points, nodes.mesh))
    return function


def _close_up(statement: Statement) -> np.ndarray | None:
    """Return a box around the boundaries that the controls move, if those are a small part of the mesh."""
    msh, dim = statement.mesh, statement.mesh.geometry.dim
    moved = []
    for each in statement.extensions:
        place = np.argsort(nodes_in(each.u.function_space))
        pieces = (p for p in each.boundary if isinstance(p.values, Expr) and depends(p.values, statement.controls))
        moved += [nodes_at_rest(msh)[place[piece.rows // dim], :dim] for piece in pieces]
    if not moved or dim != msh.topology.dim:
        return None
    points, whole = np.vstack(msh.comm.allgather(np.vstack(moved))), Cells(msh).box
    margin = MARGIN * np.ptp(points, axis=0).max()
    box = np.array([points.min(axis=0) - margin, points.max(axis=0) + margin]).clip(*whole)
    return box if 0 < np.ptp(box, axis=0).max() < np.ptp(whole, axis=0).max() / 2 else None
