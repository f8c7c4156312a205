"""The sizes that mesh files state, for the formats in which a small file can stand for a huge mesh."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from pdeopt.errors import InputError

NUMBERS_PER_NODE = 64  # at most, in any one array: the facets of tetrahedra take about 40
HEADER_BYTES = 2**16  # VTK's files state their size near the start
MAX_DEPTH = 20  # of files that include each other. Abaqus allows 5.
MAX_INCLUDES = 1000  # A few files that each include the next twice could otherwise stand for any amount of text.


def refuse_includes(path: Path, depth: int, count: int) -> None:
    """Refuse to read the file as the `count`-th that is included, at that depth, if either is past its limit."""
    if depth > MAX_DEPTH:
        raise InputError(f"{path} includes itself, or is included {MAX_DEPTH} files deep; remove that line")
    if count > MAX_INCLUDES:
        raise InputError(f"it includes files more than {MAX_INCLUDES:,} times; join them into one")


def stated_nodes(path: Path) -> tuple[int, int]:
    """Return the nodes that a file's header implies, or 0, and the least dimension that it may have."""
    if path.suffix.lower() == ".xdmf":
        return _xdmf_nodes(path)
    if path.suffix.lower() not in (".vtk", ".vtu"):
        return 0, 2
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    found = re.search(rb'NumberOfPoints="\s*(\d{1,30})|^DIMENSIONS((?: +\d{1,30}){3})', header, re.MULTILINE)
    return (math.prod(map(int, (found[1] or found[2]).split())) if found else 0), 2


def xdmf_grids(path: Path) -> list[Element]:
    try:
        grids = ElementTree.parse(path).findall("Domain/Grid[Topology]")
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # the last two for its encoding
        raise InputError(f"this is not an XDMF file: {error}") from None
    if not grids or grids[0].find("Geometry/DataItem") is None:
        raise InputError("it has no grid with a Topology and a Geometry")
    return grids


def array_shape(item: Element) -> list[int]:
    sizes = item.get("Dimensions", "")
    if not re.fullmatch(r"\s*\d{1,30}(\s+\d{1,30})*\s*", sizes):
        raise InputError(f"an array has the Dimensions {sizes!r}, which are not whole numbers")
    return [int(size) for size in sizes.split()]


def _xdmf_nodes(path: Path) -> tuple[int, int]:
    """No array is read whose size differs from that in the XML."""
    grids = xdmf_grids(path)
    shape = array_shape(grids[0].findall("Geometry/DataItem")[0])
    items = [item for grid in grids for item in grid.findall("*/DataItem[@Dimensions]")]
    largest = max(math.prod(array_shape(item)) for item in items)
    solid = re.search("tet|hex", str(grids[0].findall("Topology")[0].attrib), re.IGNORECASE)
    return max(shape[0] if len(shape) == 2 else 0, largest // NUMBERS_PER_NODE), 3 if solid else 2
