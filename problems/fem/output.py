"""Fields for ParaView."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

import basix.ufl
from dolfinx import fem, io, mesh

from pdeopt.problems.fem.subdivision import Subdivision

# DOLFINx misspells the namespace of XInclude, and ParaView's XDMF2 reader then crashes.
MISSPELT, XINCLUDE = b"https://www.w3.org/2001/XInclude", b"http://www.w3.org/2001/XInclude"
BLOCK = 2**18  # bytes: more than HDF5's records and the XML take beside the arrays


def write_fields(path: Path, functions: Sequence[fem.Function], times: Iterable[float] = (0.0,)) -> None:
    """Write XDMF, with its arrays in an .h5 file beside it.

    The functions are read again for each of the `times`, so a generator may change them as it goes.
    """
    msh, path = functions[0].function_space.mesh, Path(path)
    straight = Subdivision(msh) if msh.ufl_domain().ufl_coordinate_element().degree > 2 else None
    shown = [function if _is_cell_data(function) and not straight else _nodal(function) for function in functions]
    sources = [_source(function, nodal) for function, nodal in zip(functions, shown, strict=True)]
    written = straight.mesh if straight else msh
    frame = sum(map(_values_in, shown))
    _require_room(msh, path, 0, _numbers_in(written) + frame)
    with io.XDMFFile(written.comm, path, "w") if written else nullcontext() as file:
        if file:
            file.write_mesh(written)
        for count, time in enumerate(times):
            if count:
                _require_room(msh, path, _numbers_in(written) + count * frame, frame)
            for source, nodal in zip(sources, shown, strict=True):
                if nodal is not source:
                    nodal.interpolate(source)
                values = straight.of(nodal) if straight else nodal
                if file:
                    file.write_function(values, time)
    if msh.comm.rank == 0:
        path.write_bytes(path.read_bytes().replace(MISSPELT, XINCLUDE, 1))


def _is_cell_data(function: fem.Function) -> bool:
    """Return whether it has one value in each cell, which XDMF holds as it is."""
    V = function.function_space
    constant = basix.ufl.element("DG", V.mesh.basix_cell(), 0, shape=function.ufl_shape or None)
    return V.ufl_element() == constant and not V.component()


def _values_in(function: fem.Function) -> int:
    """XDMF pads vectors and tensors to three dimensions."""
    shape = function.ufl_shape
    return function.function_space.dofmap.index_map.size_global * max(math.prod(shape), 3 ** len(shape))


def _numbers_in(msh: mesh.Mesh | None) -> int:
    if msh is None:
        return 0
    cells, geometry = msh.topology.index_map(msh.topology.dim).size_global, msh.geometry
    return cells * geometry.dofmaps[0].shape[1] + geometry.index_map().size_global * max(geometry.dim, 2)


def _require_room(msh: mesh.Mesh, path: Path, written: int, more: int) -> None:
    """Raise OSError on every rank unless a file of so many numbers can take `more` of them.

    On a full disk, HDF5 prints pages of errors, fails on some ranks only, and does not give the cause. A trial finds
    quotas too, which the free space does not tell.
    """
    fault = None
    if msh.comm.rank == 0:
        try:
            with tempfile.TemporaryFile(dir=path.parent) as trial:
                trial.seek(8 * written)
                trial.writelines([bytes(BLOCK)] * (2 + 8 * more // BLOCK))
        except OSError as error:
            fault = OSError(error.errno, error.strerror, path.name)
    if fault := msh.comm.bcast(fault):
        raise fault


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
