"""What a mesh file holds, and the checked mesh that is made of it."""

import io
import json
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import numpy as np

type NodeOrder = Literal["gmsh", "vtk"]  # whose convention numbers the nodes within a cell


class Block(NamedTuple):
    """Elements of one type."""

    shape: str  # "triangle", "hexahedron" and so on
    dim: int
    nodes: np.ndarray  # (elements, nodes of one): rows of the coordinates


class Group(NamedTuple):
    """A part of the mesh that is known by a name, a tag or both. The one that it lacks is empty."""

    name: str
    tag: str
    members: np.ndarray


@dataclass(frozen=True)
class Contents:
    """A file's elements of every dimension. They are numbered from 0, through all the blocks in turn."""

    x: np.ndarray  # (nodes, 2 or 3)
    blocks: list[Block]
    groups: list[Group]  # of elements
    node_groups: list[Group] = field(default_factory=list)
    node_order: NodeOrder = "vtk"
    changes: list[str] = field(default_factory=list)  # the parts of `Domain.interpretation`


@dataclass(frozen=True)
class MeshArrays:
    """Cells of one type, with only the nodes that they use."""

    shape: str
    degree: int
    node_order: NodeOrder
    interpretation: str
    x: np.ndarray  # (nodes, dimension)
    cells: np.ndarray  # (cells, nodes of one)
    regions: list[Group]  # of rows of `cells`
    boundaries: list[Group]  # of sides: a cell's row times its number of sides, plus the side's place in `SHAPES`

    def split(self, count: int) -> list[Self]:
        """Return shares that hold consecutive rows of the nodes and of the cells, and each the whole groups."""
        shares = zip(np.array_split(self.x, count), np.array_split(self.cells, count), strict=True)
        return [replace(self, x=x, cells=cells) for x, cells in shares]

    def to_bytes(self) -> bytes:
        """Return a line of JSON, followed by the arrays in NumPy's format."""
        labels = [[group[:2] for group in groups] for groups in (self.regions, self.boundaries)]
        facts = [self.shape, self.degree, self.node_order, self.interpretation]
        stream = io.BytesIO()
        stream.write(json.dumps([facts, labels]).encode() + b"\n")
        for array in self.x, self.cells, *(group.members for group in self.regions + self.boundaries):
            np.save(stream, array)
        return stream.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        stream = io.BytesIO(data)
        (shape, degree, node_order, interpretation), labels = json.loads(stream.readline())
        x, cells = np.load(stream), np.load(stream)
        regions, boundaries = ([Group(name, tag, np.load(stream)) for name, tag in kind] for kind in labels)
        return cls(shape, degree, node_order, interpretation, x, cells, regions, boundaries)


def element_numbers(blocks: list[Block]) -> list[np.ndarray]:
    """Return the numbers of each block's elements."""
    ends = np.cumsum([len(block.nodes) for block in blocks], dtype=int)
    return [np.arange(end - len(block.nodes), end) for block, end in zip(blocks, ends, strict=True)]


def joined(numbers: list[np.ndarray]) -> np.ndarray:
    """Concatenate lists of whole numbers, of which there may be none."""
    return np.concatenate([np.zeros(0, np.int64), *numbers], dtype=np.int64, casting="unsafe")


def split_by_value(values: np.ndarray, members: np.ndarray) -> dict[int, np.ndarray]:
    """Return the members that have each value."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(map(int, distinct), np.split(members[order], starts)[1:], strict=True))
