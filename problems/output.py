"""Fields for ParaView."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dolfinx import fem, io


def write_fields(path: Path, functions: Sequence[fem.Function], times: Iterable[float] = (0.0,)) -> None:
    """Write XDMF, with its arrays in an .h5 file beside it.

    The functions are read again for each of the `times`, so a generator may change them as it goes.
    """
    shown = [_nodal(function) for function in functions]
    msh = functions[0].function_space.mesh
    with io.XDMFFile(msh.comm, path, "w") as file:
        file.write_mesh(msh)
        for time in times:
            for function, nodal in zip(functions, shown, strict=True):
                if nodal is not function:
                    nodal.interpolate(function)
                file.write_function(nodal, time)


def _nodal(function: fem.Function) -> fem.Function:
    """XDMF holds values at the mesh's own nodes: the function itself if it has those, or else one that does."""
    msh, element = function.function_space.mesh, function.function_space.ufl_element()
    degree = msh.ufl_domain().ufl_coordinate_element().degree
    whole = not function.function_space.component()
    if whole and element.family_name == "P" and not element.discontinuous and element.degree == degree:
        return function
    return fem.Function(fem.functionspace(msh, ("Lagrange", degree, function.ufl_shape)), name=function.name)
