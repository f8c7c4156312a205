"""XDMF files. The first grid is the mesh. Whole numbers on cells or facets, as from `write_meshtags`, are groups."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from dolfinx import io, mesh
from mpi4py import MPI

from pdeopt.errors import InputError
from pdeopt.meshes.domain import Domain

NUMBERS_PER_NODE = 64  # at most, in any one array: the facets of tetrahedra take about 40


def read_xdmf(comm: MPI.Comm, path: Path) -> Domain:
    with _faults_named(path):
        grids = _grids(path)
        with io.XDMFFile(comm, path, "r", _encoding(path, grids)) as file:
            name = grids[0].attrib["Name"]
            _refuse_absent_nodes(file, name)
            msh = file.read_mesh(mesh.GhostMode.none, name)
            dim = msh.topology.dim
            if dim != msh.geometry.dim or dim < 2:
                raise InputError(f"{path}: it has {dim}D cells in {msh.geometry.dim}D space; save a 2D mesh without z")
            msh.topology.create_connectivity(dim - 1, dim)
            all_tags = [file.read_meshtags(msh, grid.attrib["Name"], name) for grid, name in _tag_names(grids)]
    regions = _groups(comm, [tags for tags in all_tags if tags.dim == dim])
    boundaries = _groups(comm, [tags for tags in all_tags if tags.dim == dim - 1])
    return Domain(msh, str(path), regions, boundaries)


def stated_nodes(path: Path) -> tuple[int, int]:
    """The nodes that the sizes of the arrays imply, and the dimension.

    A small HDF5 file can hold a huge array. DOLFINx reads none whose shape differs from that in the XML.
    """
    with _faults_named(path):
        grids = _grids(path)
        nodes, dim = _shape(grids[0].findall("Geometry/DataItem")[0])
        largest = max(math.prod(_shape(item)) for item in _arrays_read(grids))
    return max(nodes, largest // NUMBERS_PER_NODE), min(dim, 3)


@contextmanager
def _faults_named(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ElementTree.ParseError, LookupError, RuntimeError, ValueError) as error:
        cause = f"a grid or an array has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: this is not an XDMF mesh that DOLFINx can read: {cause}") from None


def _grids(path: Path) -> list[Element]:
    grids = ElementTree.parse(path).findall("Domain/Grid[Topology]")
    if not grids or grids[0].find("Geometry/DataItem") is None:
        raise ValueError("it has no grid with a Topology and a Geometry")
    return grids


def _tag_names(grids: list[Element]) -> Iterator[tuple[Element, str]]:
    """The grids that hold tags, each with its first attribute of whole numbers on cells."""
    for grid in grids:
        if attributes := _tag_attributes(grid):
            yield grid, attributes[0].attrib["Name"]


def _tag_attributes(grid: Element) -> list[Element]:
    return [
        attribute
        for attribute in grid.findall("Attribute[@Center='Cell']")
        if not any("Float" in (item.get("NumberType"), item.get("DataType")) for item in attribute.iter("DataItem"))
    ]


def _arrays_read(grids: list[Element]) -> list[Element]:
    holders = [*grids[0].findall("Geometry"), *grids[0].findall("Topology")]
    for grid, _ in _tag_names(grids):
        holders += [*grid.findall("Topology"), _tag_attributes(grid)[0]]
    return [item for holder in holders for item in holder.findall("DataItem")]


def _shape(item: Element) -> list[int]:
    return [int(size) for size in item.attrib["Dimensions"].split()]


def _encoding(path: Path, grids: list[Element]) -> io.XDMFFile.Encoding:
    """Unless told that the arrays are text, DOLFINx opens NAME.h5, whichever file the XML names."""
    items = _arrays_read(grids)
    in_text = [item for item in items if item.get("Format") == "XML"]
    for item in in_text:
        if len((item.text or "").split()) != math.prod(_shape(item)):
            raise ValueError(f"an array does not hold the {item.get('Dimensions')} numbers that it states")
    if len(in_text) == len(items):
        return io.XDMFFile.Encoding.ASCII
    if not path.with_suffix(".h5").is_file():
        raise ValueError(f"its arrays must be in {path.with_suffix('.h5').name} beside it, and there is no such file")
    return io.XDMFFile.Encoding.HDF5


def _refuse_absent_nodes(file: io.XDMFFile, name: str) -> None:
    """DOLFINx would read past the end of the coordinates."""
    cells = file.read_topology_data(name)
    nodes = file.comm.allreduce(len(file.read_geometry_data(name)))
    if file.comm.allreduce(cells.min(initial=0) < 0 or cells.max(initial=0) >= nodes, MPI.LOR):
        raise ValueError(f"its cells name nodes outside 0 to {nodes - 1}")


def _groups(comm: MPI.Comm, all_tags: list[mesh.MeshTags]) -> dict[str, np.ndarray]:
    """This rank's entities for each value that any rank has. Several grids may use one value."""
    groups: dict[str, np.ndarray] = {}
    for tags in all_tags:
        for value in np.unique(np.concatenate(comm.allgather(np.unique(tags.values)))):
            name, members = str(value), tags.find(value)
            groups[name] = np.union1d(groups[name], members) if name in groups else members
    return groups
