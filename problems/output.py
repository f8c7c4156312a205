"""Fields for ParaView."""

from collections.abc import Sequence
from pathlib import Path

from dolfinx import fem, io


def write_fields(path: Path, functions: Sequence[fem.Function]) -> None:
    """Write XDMF, with its arrays in an .h5 file beside it. XDMF holds values at the mesh's own nodes."""
    msh = functions[0].function_space.mesh
    degree = msh.ufl_domain().ufl_coordinate_element().degree
    with io.XDMFFile(msh.comm, path, "w") as file:
        file.write_mesh(msh)
        for function in functions:
            element = function.function_space.ufl_element()
            if element.family_name != "P" or element.discontinuous or element.degree != degree:
                nodal = fem.Function(
                    fem.functionspace(msh, ("Lagrange", degree, function.ufl_shape)), name=function.name
                )
                nodal.interpolate(function)
                function = nodal
            file.write_function(function)
