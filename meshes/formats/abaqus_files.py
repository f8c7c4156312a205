"""Abaqus input files. Element sets, node sets and surfaces are the groups.

meshio reads the nodes and the elements, from a plain copy of their lines. Given the file itself, it would keep only the
last *NODE block, end a block at a comment, ignore where an instance lies, and attach sets to the wrong elements.
"""

import io
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from meshio.abaqus import _abaqus

from pdeopt.errors import InputError
from pdeopt.meshes.formats.arrays import Block, Contents, Group, element_numbers, joined, split_by_value
from pdeopt.meshes.formats.meshio_files import as_block
from pdeopt.meshes.formats.shapes import SHAPES
from pdeopt.meshes.formats.sizes import refuse_includes

# These make or move nodes and elements, so the mesh would be wrong without them.
GENERATORS = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "SYSTEM", "IMPORT"}
# meshio knows few of Abaqus's element types. Those of one geometry differ only in their physics.
_PLANAR = r"(?:CPS|CPEG?|CG?AX|[AD]CC?(?:2D|AX)|COH(?:2D|AX)|D?S|(?:SF)?M3D|R3D|STRI)"
_SOLID = r"(?:[ADEQ]|DC)?C3D"
_KNOWN_TYPES = {
    rf"{_PLANAR}3": "CPS3",
    rf"{_PLANAR}4": "CPS4",
    rf"{_PLANAR}65?": "CPE6",
    rf"{_PLANAR}8": "S8R",
    rf"{_PLANAR}9": "S9R5",
    rf"{_SOLID}4": "C3D4",
    rf"{_SOLID}6": "C3D6",
    rf"{_SOLID}8": "C3D8",
    rf"{_SOLID}10": "C3D10",
    rf"{_SOLID}20": "C3D20",
    r"(?:T[23]D|R2D|RB[23]D|RAX|DC1D)2|B[23][13]": "T3D2",
    r"(?:T[23]D|DC1D)3|B[23]2|B33H": "T3D3",  # meshio writes its curved lines as B33H
}
_NOT_MESH = r"MASS|ROTARYI|HEATCAP|SPRING.*|DASHPOT.*|CONN[23]D2|DCOUP[23]D"
# The corners of the faces S1, S2 and so on.
_FACES: dict[str, list[tuple[int, ...]]] = {
    "triangle": SHAPES["triangle"].facets,
    "quadrilateral": SHAPES["quadrilateral"].facets,
    "tetrahedron": [(0, 1, 2), (0, 3, 1), (1, 3, 2), (2, 3, 0)],
    "hexahedron": [(0, 1, 2, 3), (4, 7, 6, 5), (0, 4, 5, 1), (1, 5, 6, 2), (2, 6, 7, 3), (3, 7, 4, 0)],
}


class _Card(NamedTuple):
    """A keyword line, and the lines of data under it."""

    keyword: str
    options: dict[str, str]
    lines: list[str]
    in_part: bool = False  # and not in the assembly, which has its own names for sets

    def rows(self) -> list[list[str]]:
        return [[word.strip(' \t"') for word in line.split(",") if word.strip()] for line in self.lines]

    def first_numbers(self) -> np.ndarray:
        return np.array([int(line.partition(",")[0]) for line in self.lines], np.int64)


class _Sets:
    """Sets of nodes or of elements, as their places in the file. Abaqus ignores the case of the sets' names."""

    def __init__(self, instance: str, noun: str, numbers: np.ndarray) -> None:
        self._instance, self._order = instance, np.argsort(numbers)
        self._rising = numbers[self._order]
        if not np.diff(self._rising).all():
            raise InputError(f"it gives one number to two {noun}s; number them again")
        self._names: dict[tuple[bool, str], str] = {}  # by whether the set is in the part, and its name in capitals
        self._parts: dict[tuple[bool, str], list[np.ndarray]] = {}

    def add(self, card: _Card, name: str, members: np.ndarray) -> None:
        self._names.setdefault((card.in_part, name.upper()), name)
        self._parts.setdefault((card.in_part, name.upper()), []).append(members)

    def places(self, numbers: np.ndarray) -> np.ndarray:
        """Return the places of those of the numbers that the file defines."""
        found = np.searchsorted(self._rising, numbers).clip(max=len(self._rising) - 1)
        return self._order[found[self._rising[found] == numbers]]

    def listed(self, card: _Card) -> np.ndarray:
        """Return the members that the lines of a *NSET or an *ELSET give."""
        if "GENERATE" not in card.options:
            return self.named(card, [word for row in card.rows() for word in row])
        return joined([self._range(*[*map(int, row), 1][:3]) for row in card.rows()])

    def named(self, card: _Card, words: list[str]) -> np.ndarray:
        """Return the members that numbers and the names of other sets stand for."""
        numbers, sets = [], []
        for word in dict.fromkeys(words):
            name = word.upper().removeprefix(f"{self._instance.upper()}.")
            in_part = card.in_part or "INSTANCE" in card.options or name != word.upper()
            if name.removeprefix("-").isdigit():  # meshio writes negative numbers in a set of its own
                numbers.append(int(name))
            elif parts := self._parts.get((in_part, name)) or self._parts.get((not in_part, name)):
                sets += parts
            else:
                raise InputError(f"*{card.keyword} names the set {word!r}, which is not defined before it")
        members = self.places(np.array(numbers, np.int64))
        return np.unique(joined([members, *sets])) if sets else members  # Sets of sets must not grow without end.

    def groups(self) -> list[Group]:
        """Return the sets, without those that Abaqus/CAE makes for its own use."""
        groups = []
        for (in_part, key), name in self._names.items():
            if not name.startswith("_"):
                hidden = in_part and (False, key) in self._names
                label = f"{self._instance}.{name}" if hidden else name
                groups.append(Group(label, "", joined(self._parts[in_part, key])))
        return groups

    def _range(self, first: int, last: int, step: int) -> np.ndarray:
        """The work goes by the numbers that are defined, since a range may span billions that are not."""
        if step < 1:
            raise InputError(f"a set is generated from {first} to {last} in steps of {step}; give a positive step")
        within = slice(*np.searchsorted(self._rising, [first, last + 1]))
        return self._order[within][(self._rising[within] - first) % step == 0]


def read_abaqus(path: Path) -> Contents:
    cards, instance, shift = _one_instance(list(_cards(_text(path, 0, count()))))
    node_cards = [card for card in cards if card.keyword == "NODE" and card.lines]
    element_cards = [card for card in cards if card.keyword == "ELEMENT" and card.lines and _element_type(card)]
    if not node_cards or not element_cards:
        raise InputError("it has no *NODE or no *ELEMENT lines")
    x, blocks = _nodes_and_elements(node_cards, element_cards)
    numbers = {id(card): _element_numbers(card, block) for card, block in zip(element_cards, blocks, strict=True)}
    nodes = _Sets(instance, "node", joined([card.first_numbers() for card in node_cards]))
    elements = _Sets(instance, "element", joined(list(numbers.values())))
    starts = np.cumsum([0, *(len(block.nodes) for block in blocks)])
    top = max(block.dim for block in blocks)

    faces: list[tuple[str, Block]] = []
    for card in cards:
        kind = card.options.get("TYPE", "ELEMENT").upper()
        if card.keyword in ("NODE", "NSET") and "NSET" in card.options:
            members = nodes.listed(card) if card.keyword == "NSET" else nodes.places(card.first_numbers())
            nodes.add(card, card.options["NSET"], members)
        elif card.keyword in ("ELEMENT", "ELSET") and "ELSET" in card.options:
            own = numbers.get(id(card), joined([]))
            members = elements.listed(card) if card.keyword == "ELSET" else elements.places(own)
            elements.add(card, card.options["ELSET"], members)
        elif card.keyword == "SURFACE" and kind == "NODE":
            nodes.add(card, card.options["NAME"], nodes.named(card, [row[0] for row in card.rows()]))
        elif card.keyword == "SURFACE" and kind == "ELEMENT":
            faces += [(card.options["NAME"], block) for block in _faces(card, elements, blocks, starts, top)]

    blocks += [block for _, block in faces]
    of_faces = element_numbers(blocks)[len(element_cards) :]
    surfaces = [Group(name, "", members) for (name, _), members in zip(faces, of_faces, strict=True)]
    return Contents(x + shift, blocks, elements.groups() + surfaces, nodes.groups(), changes=["read by meshio"])


def _text(path: Path, depth: int, includes: Iterator[int]) -> str:
    """Return the file without comments, and with the files that it names by INPUT in their places."""
    refuse_includes(path, depth, next(includes))

    def include(found: re.Match) -> str:
        if not (file := path.parent / found["file"].strip(' \t"')).is_file():
            raise InputError(f"it includes {file}, and there is no such file")
        return ("" if found["keyword"].upper() == "INCLUDE" else found[0] + "\n") + _text(file, depth + 1, includes)

    text = re.sub(r"^\*\*.*\n?", "", path.read_text("utf-8-sig", errors="replace"), flags=re.MULTILINE)
    keyword = r"^\*(?P<keyword>INCLUDE|NODE|ELEMENT) *,.*\bINPUT *=(?P<file>[^,\n]*).*"
    return re.sub(keyword, include, text, flags=re.MULTILINE | re.IGNORECASE)


def _cards(text: str) -> Iterator[_Card]:
    # A keyword line that ends in a comma goes on in the next, if that sets an option.
    text = re.sub(r"^(\*.*,) *\n(?=[^*\n]*=)", r"\1", text, flags=re.MULTILINE)
    for part in ("\n" + text).split("\n*")[1:]:
        head, *lines = part.split("\n")
        keyword, *options = head.split(",")
        pairs = (option.partition("=") for option in options)
        card = _Card(
            keyword.strip().upper(),
            {key.strip().upper(): value.strip(' \t"') for key, _, value in pairs},
            [line for line in lines if line.strip(" \t,")],
        )
        if (card.keyword in GENERATORS and card.lines) or card.options.get("SYSTEM", "R").upper() != "R":
            raise InputError(f"*{head.strip()} is not read; save the mesh with every node and element listed")
        yield card


def _one_instance(cards: list[_Card]) -> tuple[list[_Card], str, np.ndarray]:
    """Return the cards that describe the assembly's instance of a part, its name, and its translation."""
    instances = [card for card in cards if card.keyword == "INSTANCE"]
    placement = [[float(word) for word in row] for card in instances for row in card.rows()]
    if len(instances) > 1 or len(placement) > 1:
        raise InputError(
            "its assembly has several instances, or a rotated one. In Abaqus/CAE, choose 'Do not use parts and "
            "assemblies in input files' among the model's attributes, and write it again"
        )
    options = instances[0].options if instances else {}
    kept, in_part, wanted = [], False, True
    for card in cards:
        if card.keyword in ("PART", "INSTANCE", "END PART", "END INSTANCE"):
            in_part = not card.keyword.startswith("END")
            wanted = card.keyword != "PART" or options.get("PART", "").upper() in ("", card.options["NAME"].upper())
        elif wanted and (in_part or not instances or _is_of_instance(card)):
            kept.append(card._replace(in_part=in_part))
    return kept, options.get("NAME", ""), np.array([*(placement[0] if placement else []), 0, 0, 0][:3], float)


def _is_of_instance(card: _Card) -> bool:
    """The assembly's own nodes and elements, such as reference points, are numbered apart and are not in the mesh."""
    if card.keyword in ("NSET", "ELSET") and "INSTANCE" not in card.options:
        return not all(word.isdigit() for row in card.rows() for word in row)
    return card.keyword not in ("NODE", "ELEMENT")


def _element_type(card: _Card) -> str | None:
    """Return a type of the same geometry that meshio knows, or None for springs, masses and the like."""
    name = card.options.get("TYPE", "").upper()
    for pattern, known in reversed(_KNOWN_TYPES.items()):
        if re.fullmatch(rf"(?:{pattern})(?:[A-Z]\w*)?", name):
            return known
    if re.fullmatch(_NOT_MESH, name):
        return None
    raise InputError(f"its elements of type {name!r} are not read; use triangles, quadrilaterals, tetrahedra or bricks")


def _nodes_and_elements(node_cards: list[_Card], element_cards: list[_Card]) -> tuple[np.ndarray, list[Block]]:
    # A node may leave out coordinates that are zero, and may have a normal after them.
    rows = ([*line.split(","), "", "", ""][:4] for card in node_cards for line in card.lines)
    lines = ["*NODE", *(",".join(word.strip() or "0" for word in row) for row in rows)]
    for card in element_cards:
        lines += [f"*ELEMENT, TYPE={_element_type(card)}", *card.lines]
    try:
        mesh = _abaqus.read_buffer(io.StringIO("\n".join(lines)))
    except KeyError as error:
        raise InputError(f"an element names the node {error.args[0]}, which is not defined") from None
    return mesh.points, [as_block(cells) for cells in mesh.cells]


def _element_numbers(card: _Card, block: Block) -> np.ndarray:
    """An element may go on over several lines, so its number is found by counting."""
    words = " ".join(card.lines).replace(",", " ").split()
    return np.array(words[:: 1 + block.nodes.shape[1]], np.int64)


def _faces(card: _Card, elements: _Sets, blocks: list[Block], starts: np.ndarray, top: int) -> Iterator[Block]:
    """Yield the faces of a *SURFACE, whose lines each have an element or a set, and a face such as S2.

    `starts` has the place of each block's first element, and `top` is the dimension of the cells.
    """
    by_face: dict[str, list[str]] = {}
    for word, face, *_ in ([*row, ""] for row in card.rows()):
        by_face.setdefault(face.upper(), []).append(word)
    for face, words in by_face.items():
        members = elements.named(card, words)
        for index, own in split_by_value(np.searchsorted(starts, members, "right") - 1, members).items():
            block = blocks[index]
            nodes = block.nodes[own - starts[index]]
            sides = {f"{letter}{n}": side for n, side in enumerate(_FACES.get(block.shape, []), 1) for letter in "SE"}
            if face in sides:
                yield Block("face", block.dim - 1, nodes[:, sides[face]])
            elif block.dim < top:  # a skin, which is itself the face
                yield block._replace(nodes=nodes)
