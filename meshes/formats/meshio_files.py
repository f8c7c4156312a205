"""VTK and MED files, read by meshio, and the rules by which arrays on cells become groups."""

import io
import re
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path

import h5py
import meshio
import numpy as np

from pdeopt.errors import InputError
from pdeopt.meshes.formats.arrays import Block, Contents, Group, element_numbers, joined, split_by_value

# Arrays in which Gmsh, through meshio or directly, keeps its physical tags.
PHYSICAL_TAGS = ("gmsh:physical", "CellEntityIds")
# Arrays that programs add for their own use.
BOOKKEEPING = re.compile(r"gmsh:geometrical|.*gmsh:bounding_entities.*|vtk[A-Z].*|Global.*Ids?|Pedigree.*Ids?")
MOST_TAGS = 10_000  # An array with more distinct values numbers the cells, and does not group them.
DUPLICATE_CELL = 1  # the bit of vtkGhostType that marks a cell of another partition

_SHAPES = {"quad": "quadrilateral", "tetra": "tetrahedron"}  # where meshio's name is not DOLFINx's
_POLYGONS = {3: "triangle", 4: "quadrilateral"}
# meshio lacks two of MED's cell types. MED lists the faces of the second in another order than VTK.
_MORE_MED_TYPES = {"QU9": "quad9", "H27": "hexahedron27"}
_MED_HEXAHEDRON_27 = [*range(20), 24, 22, 21, 23, 20, 25, 26]


def read_vtk(path: Path) -> Contents:
    """Read a .vtk or a .vtu file."""
    text = path.read_bytes()
    with redirect_stderr(io.StringIO()) as warnings:
        # Gmsh leaves out the end of a binary .vtk file's last line, which meshio asks for.
        mesh = _read_vtu(text) if path.suffix.lower() == ".vtu" else _read_copy(meshio.vtk.read, text + b"\n")
    if found := re.search(r"cannot handle \(type (\d+)", warnings.getvalue()):  # meshio has left them out
        raise InputError(f"it has cells of VTK's type {found[1]}; in ParaView, apply Tetrahedralize and save it again")
    # Of a file that is cut short, meshio keeps the cells whose types it finds.
    stated, count = re.search(rb'(?:\nCELL_TYPES +|NumberOfCells=" *)(\d+)', text), sum(map(len, mesh.cells))
    if stated and int(stated[1]) != count:
        raise InputError(f"it holds {count:,} of the {int(stated[1]):,} cells that it states; save it again")
    blocks = [as_block(cells) for cells in mesh.cells]
    data = {name: np.concatenate(parts) for name, parts in mesh.cell_data.items()}
    if "vtkGhostType" in data:
        own = data["vtkGhostType"].ravel() & DUPLICATE_CELL == 0
        numbers = element_numbers(blocks)
        blocks = [block._replace(nodes=block.nodes[own[rows]]) for block, rows in zip(blocks, numbers, strict=True)]
        data = {name: values[own] for name, values in data.items()}
    return Contents(mesh.points, blocks, tag_groups(blocks, data), changes=["read by meshio"])


def _read_copy(read: Callable[[str], meshio.Mesh], text: bytes) -> meshio.Mesh:
    """meshio reads these formats only from a file on disk."""
    with tempfile.NamedTemporaryFile() as copy:
        Path(copy.name).write_bytes(text)
        return read(copy.name)


def _read_vtu(text: bytes) -> meshio.Mesh:
    if len(re.findall(rb"<Piece\s", text)) > 1:  # meshio would keep only the last one's cells
        raise InputError("it has several pieces; in ParaView, apply Clean to Grid and save it again")
    # meshio refuses the versions from 2.0 on, which DOLFINx writes. Their one change to a mesh is to the order of the
    # nodes in Lagrange hexahedra.
    text, newer = re.subn(rb'(<VTKFile[^>]*\sversion=")2\.\d', rb"\g<1>1.0", text, count=1)
    mesh = _read_copy(meshio.vtu.read, text)
    if not newer and any(cells.type == "VTK_LAGRANGE_HEXAHEDRON" and cells.data.shape[1] > 8 for cells in mesh.cells):
        raise InputError("its Lagrange hexahedra are in the order of VTK 8; open it in ParaView and save it again")
    return mesh


def read_med(path: Path) -> Contents:
    """Read a MED file. Each element and node is in one family, and each family in any number of named groups."""
    meshio.med._med.med_to_meshio_type.update(_MORE_MED_TYPES)  # this process reads nothing else
    mesh = meshio.med.read(_med_copy(path, fields=False))
    blocks = [as_block(cells) for cells in mesh.cells]
    blocks = [
        block._replace(nodes=block.nodes[:, _MED_HEXAHEDRON_27]) if block.nodes.shape[1] == 27 else block
        for block in blocks
    ]
    families = joined(mesh.cell_data["cell_tags"])
    if families.any():
        groups = _named_families(families, mesh.cell_tags) or tag_groups(blocks, {"cell_tags": families})
    else:
        groups = tag_groups(blocks, _med_fields(path))
    node_groups = _named_families(mesh.point_data.get("point_tags", joined([])), mesh.point_tags)
    return Contents(mesh.points, blocks, groups, node_groups, changes=["read by meshio"])


def _med_fields(path: Path) -> dict[str, np.ndarray]:
    """Return the fields on cells, where meshio keeps the tags of a mesh that it converts to MED."""
    try:
        fields = meshio.med.read(_med_copy(path, fields=True)).cell_data
        return {name: np.concatenate(parts) for name, parts in fields.items() if name != "cell_tags"}
    except (KeyError, TypeError, ValueError):  # a solver's fields, on some of the cells or at Gauss points
        return {}


def _med_copy(path: Path, fields: bool) -> io.BytesIO:
    """Return a copy of a MED file that has the optional parts in the form that meshio expects."""
    copy = io.BytesIO(path.read_bytes())
    with h5py.File(copy, "r+") as file:
        if not fields:
            file.pop("CHA", None)
        names: list[str] = []
        file.visit(names.append)
        for name in names:
            if re.search(r"FAS/(.*/)?(ELEME|NOEUD)/[^/]+$", name) and "GRO" not in file[name]:
                del file[name]  # a family that is in no group
            elif re.search(r"^ENS_MAA/.*/MAI/[^/]+$", name) and "FAM" not in file[name]:
                file[name]["FAM"] = np.zeros(file[name]["NOD"].attrs["NBR"], int)
    return copy


def _named_families(families: np.ndarray, names: dict[int, list[str]]) -> list[Group]:
    parts: dict[str, list[np.ndarray]] = {}
    for family, members in split_by_value(families, np.arange(len(families))).items():
        for name in names.get(family, []):
            parts.setdefault(name.strip("\0 "), []).append(members)
    return [Group(name, "", joined(members)) for name, members in parts.items()]


def as_block(cells: meshio.CellBlock) -> Block:
    shape = cells.type.removeprefix("VTK_LAGRANGE_").lower().rstrip("0123456789")
    if shape == "polyhedron":
        raise InputError("its cells are polyhedra; mesh it again with tetrahedra or hexahedra")
    if shape == "polygon":
        shape = _POLYGONS.get(cells.data.shape[1], shape)
    return Block(_SHAPES.get(shape, shape), cells.dim, cells.data.astype(np.int64, copy=False))


def tag_groups(blocks: list[Block], data: dict[str, np.ndarray], main: str | None = None) -> list[Group]:
    """Return the groups that arrays of whole numbers make of the elements.

    The values of the `main` array are the tags. By default that is Gmsh's array, or else the only one. Where there are
    several, each also gives groups with names such as "material=3", so that none is taken for another.
    """
    dims = joined([np.full(len(block.nodes), block.dim) for block in blocks])
    arrays = {name: values.ravel() for name, values in data.items() if _holds_tags(name, values, len(dims))}
    groups = []
    for dim in np.unique(dims):
        members = np.flatnonzero(dims == dim)
        own = {name: values[members] for name, values in arrays.items()}
        # An array for the facets holds a filler on the cells, and the reverse.
        used = {name: values for name, values in own.items() if not np.isin(values, (0, -1)).all() or np.ptp(values)}
        integers = [name for name, values in used.items() if values.dtype.kind != "f"] or list(used or own)
        sole = integers[0] if len(integers) == 1 else None
        tags = main or next((name for name in PHYSICAL_TAGS if name in own), sole)
        for name, values in own.items():
            parts = split_by_value(values, members)
            if name == tags or (name in used and len(parts) <= MOST_TAGS):
                for value, part in parts.items():
                    label = f"{name}={value}" if len(used) > 1 else _set_name(name, value, arrays[name])
                    groups.append(Group(label, str(value) if name == tags else "", part))
    return [group for group in groups if group.name or group.tag]


def _holds_tags(name: str, values: np.ndarray, elements: int) -> bool:
    if values.size != elements or BOOKKEEPING.fullmatch(name):
        return False
    # Many programs write every array as floating-point numbers.
    return values.dtype.kind in "iu" or bool((np.isfinite(values) & (values == values.round())).all())


def _set_name(array: str, value: int, values: np.ndarray) -> str:
    """meshio saves named sets as one array of their indices, and joins their names with hyphens for its name."""
    names = array.split("-")
    return names[value] if len(names) > 1 and value >= 0 and values.max() == len(names) - 1 else ""
