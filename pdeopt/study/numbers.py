"""Numbers as people write them, with either decimal mark."""

import math
import re
import unicodedata
from collections import Counter
from contextlib import suppress

import numpy as np

BLANKS = frozenset(["", "-", "--", "–", "—", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none"])
SAMPLE = 1000  # cells looked at to choose a decimal mark. The others must then fit it

OTHER = {".": ",", ",": "."}
_GRAMMAR = {
    mark: re.compile(rf"[+-]?([1-9]\d{{0,2}}([{other} '’]\d{{3}})+|\d*)([{mark}]\d*)?(e[+-]?\d+)?", re.ASCII)
    for mark, other in OTHER.items()
}
AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TIDY = str.maketrans({"−": "-", "–": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " "})


def number(cell: str, mark: str) -> float:
    """The cell's value: NaN for a blank, and infinity for anything that is not a finite number."""
    cell = cell.lower()
    if cell in BLANKS:
        return math.nan
    if not cell.isascii():  # full-width digits count, but superscripts must not: 10² is not 102
        wide = (unicodedata.normalize("NFKC", c) if unicodedata.east_asian_width(c) == "F" else c for c in cell)
        cell = "".join(wide).translate(_TIDY)
    if _GRAMMAR[mark].fullmatch(cell):
        with suppress(ValueError):
            return float(re.sub(f"[{OTHER[mark]} '’]", "", cell).replace(",", "."))
    return math.inf


def numbers(cells: np.ndarray, mark: str) -> np.ndarray:
    """`number` of each cell, at NumPy's speed where all are plain."""
    if not contains(cells, "_").any() and (mark == "." or not contains(cells, ".").any()):
        plain = cells if mark == "." else np.strings.replace(cells, ",", ".")
        filled = cells != ""
        with suppress(ValueError), np.errstate(over="ignore"):
            values = np.full(len(cells), np.nan)
            values[filled] = (plain if filled.all() else plain[filled]).astype(float)
            return values
    distinct, index = factorise(cells)
    return np.array([number(cell, mark) for cell in distinct], float)[index]


def mark_shown(cells: np.ndarray) -> str | None:
    """The decimal mark that most of these cells prove: 0,5 proves the comma, while 1,234 and 12 prove nothing."""
    votes: Counter[str] = Counter()
    for cell in cells[np.flatnonzero(contains(cells, ".") | contains(cells, ","))[:SAMPLE]].tolist():
        fitting = [mark for mark in OTHER if math.isfinite(number(cell.lstrip("< "), mark))]
        votes.update(fitting if len(fitting) == 1 else ())
    return max(OTHER, key=votes.__getitem__) if votes else None


def spell(value: float, mark: str) -> str:
    """A workbook's number as text that has one reading only."""
    text = repr(value).removesuffix(".0").replace(".", mark)
    return text + "0" if AMBIGUOUS.fullmatch(text) else text


def contains(cells: np.ndarray, text: str) -> np.ndarray:
    return np.strings.find(cells, text) >= 0


def factorise(cells: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct cells in order of appearance, and each cell's index among them."""
    seen: dict[str, int] = {}
    index = np.array([seen.setdefault(cell, len(seen)) for cell in cells.tolist()], int)
    return list(seen), index
