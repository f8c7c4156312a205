"""XDMF files, as meshio and DOLFINx write them.

The first grid is the mesh. Whole numbers on its elements are groups, and so are those of later grids, in which DOLFINx
lists some cells or facets again. meshio's `read` takes only one grid, so it is asked for one array at a time.
"""

import filecmp
import math
from pathlib import Path
from xml.etree.ElementTree import Element

import h5py
import meshio
import numpy as np
from meshio._common import num_nodes_per_cell
from meshio.xdmf.common import xdmf_idx_to_meshio_type, xdmf_to_meshio_type
from meshio.xdmf.main import XdmfReader

from pdeopt.errors import InputError
from pdeopt.meshes.formats.arrays import Block, Contents, Group, element_numbers, joined
from pdeopt.meshes.formats.meshio_files import PHYSICAL_TAGS, as_block, tag_groups
from pdeopt.meshes.formats.shapes import keys, positions
from pdeopt.meshes.formats.sizes import array_shape, xdmf_grids

_TYPES = {name.lower(): kind for name, kind in xdmf_to_meshio_type.items()}


def read_xdmf(path: Path) -> Contents:
    first, *later = xdmf_grids(path)
    file = _File(path)
    x = file.nodes(first)
    blocks = file.elements(first)
    groups = file.groups(first, blocks)
    dim = max(block.dim for block in blocks)
    changes = ["mixed topology"] if _type_of(first) == "mixed" else []
    changes += ["without z"] if dim < x.shape[1] else []
    for grid in later:
        if not _cell_arrays(grid):
            continue
        if grid.find("Geometry/DataItem[@Dimensions]") is not None and not np.array_equal(file.nodes(grid), x):
            changes.append("without the tags of other meshes")
            continue
        listed = file.elements(grid)
        numbers = _numbers_after(blocks, listed, dim)
        groups += [group._replace(members=numbers[group.members]) for group in file.groups(grid, listed)]
        blocks += [block for block in listed if block.dim < dim]
    changes += ["Gmsh's physical tags"] if _main_array(first) != next(iter(_integer_arrays(first)), None) else []
    changes += ["arrays from the named file"] if file.has_namesake(first) else []
    return Contents(x, blocks, groups, changes=list(dict.fromkeys(changes)))


class _File(XdmfReader):
    """The arrays of an XDMF file's grids."""

    def nodes(self, grid: Element) -> np.ndarray:
        (geometry,) = grid.findall("Geometry")
        layout = geometry.get("GeometryType") or geometry.get("Type") or "XYZ"
        if layout not in ("XY", "XYZ"):
            raise InputError(f"its nodes have the layout {layout}; save them as XY or XYZ")
        x = self._array(geometry, "Float")
        return x if x.ndim == 2 else x.reshape(-1, len(layout))

    def elements(self, grid: Element) -> list[Block]:
        (topology,) = grid.findall("Topology")
        nodes, name = self._array(topology, "Int").astype(np.int64, copy=False), _type_of(grid)
        if name == "mixed":
            return _split_mixed(nodes.ravel())
        kind = _TYPES.get(name) or _TYPES.get(name.partition("_")[0])  # meshio has no names for order 3
        if kind is None:
            raise InputError(f"its cells are of the unknown type {name!r}")
        width = nodes.shape[1] if nodes.ndim == 2 else num_nodes_per_cell[kind]
        return [as_block(meshio.CellBlock(kind, nodes.reshape(-1, width)))]

    def groups(self, grid: Element, blocks: list[Block]) -> list[Group]:
        data = {name: self._array(attribute, "Int") for name, attribute in _cell_arrays(grid).items()}
        main = _main_array(grid)
        if main and data[main].size != sum(len(block.nodes) for block in blocks):
            raise InputError(f"the array {main!r} does not hold one tag for each cell; save it again")
        return tag_groups(blocks, data, main)

    def has_namesake(self, grid: Element) -> bool:
        """Return whether NAME.h5, which DOLFINx would open, differs from the file that the grid names."""
        namesake = self.filename.with_suffix(".h5")
        named = {self._data_file(item) for item in grid.iterfind("*/DataItem[@Format='HDF']")} - {namesake}
        return namesake.is_file() and any(not filecmp.cmp(file, namesake, shallow=False) for file in named)

    def _array(self, holder: Element, default_type: str) -> np.ndarray:
        """Read an array of the stated size. DOLFINx states no precision, and no type for its tags."""
        item = holder.find("DataItem")
        if item is None:
            raise InputError(f"its {holder.tag} has no DataItem; only unstructured grids are read")
        form, text, shape = item.get("Format", "XML"), item.text or "", array_shape(item)
        kind = item.get("DataType") or item.get("NumberType") or default_type
        precision = item.get("Precision", "4")
        if form == "XML":
            kind, precision = "Float" if kind == "Float" else "Int", "8"
            if len(text.split()) != math.prod(shape):
                raise InputError(f"an array does not hold the {item.get('Dimensions')} numbers that it states")
        elif form == "Binary":
            text = str(self._data_file(item))
        else:
            file, dataset = self._data_file(item), text.strip().rpartition(":")[2]
            with h5py.File(file) as arrays:
                if arrays[dataset].size != math.prod(shape):  # or the XML could understate a huge array
                    raise InputError(f"the shapes in XDMF and HDF5 differ for {dataset}; save it again")
                return arrays[dataset][()].reshape(shape)
        plain = Element("DataItem", Dimensions=item.attrib["Dimensions"], Format=form, DataType=kind)
        plain.text, plain.attrib["Precision"] = text, precision
        return self._read_data_item(plain)

    def _data_file(self, item: Element) -> Path:
        """Return the file that the item names, or where that is after the files were moved or renamed together."""
        text = (item.text or "").strip()
        named = Path(text if item.get("Format") == "Binary" else text.rpartition(":")[0])
        places = [self.filename.parent / named, self.filename.parent / named.name]
        places += [] if item.get("Format") == "Binary" else [self.filename.with_suffix(".h5")]
        for place in places:
            if place.is_file():
                return place
        raise InputError(f"its arrays must be in {places[-1].name} beside it, and there is no such file")


def _type_of(grid: Element) -> str:
    topology = grid.findall("Topology")[0]
    return (topology.get("TopologyType") or topology.get("Type") or "").lower()


def _cell_arrays(grid: Element) -> dict[str, Element]:
    """Return the attributes that have one number for each element, by name."""
    return {
        attribute.get("Name", ""): attribute
        for attribute in grid.findall("Attribute[@Center='Cell']")
        if attribute.get("AttributeType", "Scalar") == "Scalar" and attribute.find("DataItem[@Dimensions]") is not None
    }


def _integer_arrays(grid: Element) -> list[str]:
    return [
        name
        for name, attribute in _cell_arrays(grid).items()
        if not any("Float" in (item.get("NumberType"), item.get("DataType")) for item in attribute.iter("DataItem"))
    ]


def _main_array(grid: Element) -> str | None:
    """Return the name of the array that holds the tags: Gmsh's, or else the first one of integers."""
    names = _integer_arrays(grid)
    return next(iter([name for name in names if name in PHYSICAL_TAGS] or names), None)


def _split_mixed(data: np.ndarray) -> list[Block]:
    """Split a list in which each element has its type, then for a point or a line its length, and then its nodes.

    meshio writes points and curved elements in such a list, but does not read them back.
    """
    starts: dict[int, list[int]] = {}  # of the nodes, for each run of one type, by the start of the run
    numbers, position, run = data.tolist(), 0, 0
    while position < len(numbers):
        kind = xdmf_idx_to_meshio_type.get(numbers[position])
        if kind is None:
            raise InputError(f"its mixed topology has the unknown type {numbers[position]}")
        run = run if numbers[run] == numbers[position] else position
        counted, width = kind in ("vertex", "line"), num_nodes_per_cell[kind]
        if position + counted + width >= len(numbers) or (counted and numbers[position + 1] != width):
            raise InputError(f"its mixed topology has a {kind} that does not have {width} nodes")
        starts.setdefault(run, []).append(position + 1 + counted)
        position += 1 + counted + width
    kinds = {run: xdmf_idx_to_meshio_type[numbers[run]] for run in starts}
    return [
        as_block(meshio.CellBlock(kind, data[np.add.outer(starts[run], np.arange(num_nodes_per_cell[kind]))]))
        for run, kind in kinds.items()
    ]


def _numbers_after(blocks: list[Block], listed: list[Block], dim: int) -> np.ndarray:
    """Number the elements of a later grid. A cell keeps the number that it has; the others follow the known blocks."""
    known = [pair for pair in zip(blocks, element_numbers(blocks), strict=True) if pair[0].dim == dim]
    count, numbers = sum(len(block.nodes) for block in blocks), []
    for block in listed:
        if block.dim < dim:
            numbers.append(count + np.arange(len(block.nodes)))
            count += len(block.nodes)
            continue
        found = positions(keys(block.nodes), np.concatenate([keys(cells.nodes) for cells, _ in known]))
        if (found < 0).any():
            raise InputError("it has tags for cells that are not in its first grid; save the mesh first")
        numbers.append(joined([rows for _, rows in known])[found])
    return joined(numbers)
