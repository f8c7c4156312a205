"""Fields for ParaView."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import basix.ufl
from dolfinx import fem, io


def write_fields(path: Path, functions: Sequence[fem.Function], times: Iterable[float] = (0.0,)) -> None:
    """Write XDMF, with its arrays in an .h5 file beside it.

    The functions are read again for each of the `times`, so a generator may change them as it goes.
    """
    msh = functions[0].function_space.mesh
    shown = [_nodal(function) for function in functions]
    sources = [_source(function, nodal) for function, nodal in zip(functions, shown, strict=True)]
    with io.XDMFFile(msh.comm, path, "w") as file:
        file.write_mesh(msh)
        for time in times:
            for source, nodal in zip(sources, shown, strict=True):
                if nodal is not source:
                    nodal.interpolate(source)
                file.write_function(nodal, time)


def at_nodes(function: fem.Function) -> fem.Function:
    """Return the function's values at the mesh's nodes."""
    if (nodal := _nodal(function)) is not function:
        nodal.interpolate(_source(function, nodal))
    return nodal


def _source(function: fem.Function, nodal: fem.Function) -> fem.Function | fem.Expression:
    """A symmetric tensor stores fewer components than it has, and only UFL spells them out."""
    if function.function_space.ufl_element().is_symmetric:
        return fem.Expression(function, nodal.function_space.element.interpolation_points)
    return function


def _nodal(function: fem.Function) -> fem.Function:
    """XDMF holds values at the mesh's own nodes: the function itself if it has those, or else one that does.

    From degree 3 on, where those nodes lie in a cell depends on the variant of the mesh's element.
    """
    V = function.function_space
    geometry = V.mesh.ufl_domain().ufl_coordinate_element()
    variant = geometry.basix_element.lagrange_variant if geometry.degree > 2 else basix.LagrangeVariant.unset
    element = basix.ufl.element("P", V.mesh.basix_cell(), geometry.degree, variant, shape=function.ufl_shape or None)
    if V.ufl_element() == element and not V.component():
        return function
    return fem.Function(fem.functionspace(V.mesh, element), name=function.name)
