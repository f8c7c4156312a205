"""A table's columns by name, as numbers, times or text. Each complaint names the row, the value and the fix."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from pdeopt.errors import InputError, suggest
from pdeopt.study import timestamps
from pdeopt.study.data_sections import TableFormat
from pdeopt.study.headers import SYNONYMS, Header, key
from pdeopt.study.numbers import AMBIGUOUS, OTHER, SAMPLE, contains, factorise, mark_shown, number, numbers

SUMMARY = r"(?i:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average):?$"  # the label of a row that is not data
NEEDS_APOSTROPHE = re.compile(rf"[=+\-@']|{SUMMARY}")  # text that is written behind one, to stay text
LOGGER_CODES = [-999, -999.9, -999.99, -9999, -9999.9, -99999]
LARGEST = 1e100  # squares and sums of numbers up to this stay finite


@dataclass
class Table:
    """n rows of text under k headers."""

    label: str  # the file, and the sheet where there are several
    headers: list[Header]
    cells: list[np.ndarray]  # k arrays of n stripped strings
    rows: np.ndarray  # (n,) as a spreadsheet numbers them
    separator: str
    format: TableFormat
    notes: list[str]
    used: set[int] = field(default_factory=set)

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[int]]:
        index = defaultdict(list)
        for column, header in enumerate(self.headers):
            for way in ("text", "key", "stem") if header.text else ():
                index[way, getattr(header, way)].append(column)
        return index

    def matches(self, name: str) -> list[int]:
        """The columns that fit a name best: the one it is given, or else its own."""
        return self._fitting(self.format.columns.get(name, name)) or self._fitting(name)

    def _fitting(self, name: str) -> list[int]:
        """Letter for letter, or else in any case and unit, or else by another name."""
        own = [(way, key(name)) for way in ("key", "stem") if key(name)]
        others = [(way, other) for other in SYNONYMS.get(name, ()) for way in ("key", "stem")]
        # Beside a column called time, T is more likely a temperature.
        for tier in [("text", name)], own + (others if name == "t" else []), others:
            if found := {column for entry in tier for column in self._index.get(entry, ())}:
                return sorted(found)
        return []

    def has(self, name: str) -> bool:
        return bool(self.matches(name))

    def column(self, name: str, purpose: str = "") -> int:
        found = self.matches(name)
        if not found:
            raise self.lacks(name, purpose)
        if len(found) > 1:
            rivals = " and ".join(repr(self.headers[column].text) for column in found[:5])
            raise InputError(f"{self.label}: {rivals} could each be {name!r}; rename one, or choose with `columns`")
        self.used.add(found[0])
        return found[0]

    def lacks(self, name: str, purpose: str = "") -> InputError:
        header = self.format.columns.get(name, name)
        free = [h.text for column, h in enumerate(self.headers[:100]) if h.text and column not in self.used]
        fix = "add the column, or " + (
            "correct the name"
            if header in self.format.columns.values()
            else f'name its header with columns = {{ {name} = "..." }}'
        )
        need = f" for {purpose}" if purpose else ""
        hint = f" ({suggest(header, free)})" if free else ""
        return InputError(f"{self.label}: there is no column {header!r}{need}{hint}; {fix}")

    def wrong(self, row: int, column: int, problem: str) -> InputError:
        cell = str(self.cells[column][row])
        shown = repr(cell[:60]) if cell else "blank"
        return InputError(f"{self.label}, row {self.rows[row]}: {self.headers[column].text} is {shown}, {problem}")

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        if bad.any():
            raise self.wrong(int(bad.argmax()), column, problem)

    def numbers(self, column: int, cells: np.ndarray | None = None) -> np.ndarray:
        """The column's values, or those of `cells` in its place. NaN for a blank."""
        cells = self.cells[column] if cells is None else cells
        mark = self._decimal_mark(column, cells)
        values = numbers(cells, mark)
        example = f"1234{mark}5"
        self.refuse(abs(values) > LARGEST, column, f"which is not a usable number; write one like {example}")
        return values

    def measurements(self, column: int, cells: np.ndarray | None = None) -> np.ndarray:
        """Like `numbers`, for a column that a logger may have filled with a code."""
        values = self.numbers(column, cells)
        if self.format.missing is None and (coded := np.isin(values, LOGGER_CODES)).any():
            fix = f"set missing = [{values[coded][0]:g}], or missing = [] if it was measured"
            self.refuse(coded, column, f"which loggers write for no reading; {fix}")
        return np.where(np.isin(values, self.format.missing or []), np.nan, values)

    def filled(self, column: int) -> np.ndarray:
        values = self.numbers(column)
        self.refuse(np.isnan(values), column, "but a number is needed; fill it in or remove the row")
        return values

    def _decimal_mark(self, column: int, cells: np.ndarray) -> str:
        """The mark that the column proves, or else the table. The other may split thousands only with proof."""
        if self.format.decimal:
            return self.format.decimal
        mark = mark_shown(cells[:SAMPLE]) or mark_shown(cells) or self._mark_shown
        if mark is None and self.separator == ";":  # the separator of spreadsheets that write 1.234 for 1234
            doubtful = contains(cells, ".") | contains(cells, ",")
        else:
            doubtful = contains(cells, OTHER[mark or "."])
        if doubtful.any() and all(map(AMBIGUOUS.fullmatch, cells[doubtful].tolist())):
            self.refuse(doubtful, column, 'which can be read in two ways; set decimal = "." or decimal = ","')
        return mark or "."

    @cached_property
    def _mark_shown(self) -> str | None:
        return mark_shown(np.concatenate([cells[: 1 + 5 * SAMPLE // len(self.cells)] for cells in self.cells]))

    def texts(self, column: int) -> tuple[list[str], np.ndarray]:
        """The distinct texts, in an order that does not depend on the rows', and each row's index among them."""
        self.refuse(self.cells[column] == "", column, "but a name is needed; fill it in on every row")
        raw, index = factorise(self.cells[column])
        clean = [_clean(text) for text in raw]
        rank = {text: i for i, text in enumerate(sorted(set(clean), key=_natural))}
        return list(rank), np.array([rank[text] for text in clean])[index]

    @cached_property
    def time_cells(self) -> tuple[int, np.ndarray]:
        """The column of the time, and its cells, behind those of a separate `date` column."""
        column = self.column("date" if self.has("date") and not self.has("t") else "t", "the time")
        cells = self.cells[column]
        self.refuse(cells == "", column, "but a time is needed; fill it in or remove the row")
        if self.has("date") and re.match(r"\d{1,2}:", cells[0]):
            cells = self.cells[self.column("date")] + " " + cells
        return column, cells

    @cached_property
    def times(self) -> tuple[np.ndarray, str]:
        """Each row's time, and their kind: numbers as written, or timestamps as seconds since 1970."""
        column, cells = self.time_cells
        if any(np.isfinite(number(cells[0], mark)) for mark in ".,"):
            return self.filled(column), "numbers"
        distinct, index = factorise(cells)
        readings = timestamps.readings_of(distinct, self.format.date_order)
        moments = max(readings.values(), key=lambda found: (found[-1] is not None, len(found)))
        if moments[-1] is None:
            fix = "write every time as a number, or every one with its date, like 2024-05-31 14:30:00"
            self.refuse(index == len(moments) - 1, column, f"which is not a time like the others; {fix}")
        if len(fitting := [order for order, found in readings.items() if found[-1] is not None]) > 1:
            differs = np.array([len(set(each)) > 1 for each in zip(*map(readings.__getitem__, fitting), strict=True)])
            fix = " or ".join(f'"{order}"' for order in fitting)
            self.refuse(differs[index], column, f"whose day and month can be read in two ways; set date_order = {fix}")
        known = [moment for moment in moments if moment]
        zoned = np.array([moment.tzinfo is not None for moment in known])
        kind = timestamps.kind(known[0])
        self.refuse((zoned != zoned[0])[index], column, f"among {kind}; give the zone on every row or on none")
        return np.array([timestamps.seconds(moment) for moment in known])[index], kind

    def note(self, rows: np.ndarray, what: str) -> None:
        """Say what became of the rows with these indices."""
        if len(rows):
            self.notes.append(f"{self.label}, {spans(self.rows[rows])}: {what}")


def spans(rows: np.ndarray | list[int], most: int = 20) -> str:
    """Row numbers in brief: "rows 2-5, 9"."""
    rows = np.flatnonzero(np.bincount(rows))
    starts = np.flatnonzero(np.diff(rows, prepend=-1) > 1)
    bounds = [*starts[: most + 1], len(rows)][: most + 1]
    runs = [(rows[a], rows[b - 1]) for a, b in pairwise(bounds)]
    text = ", ".join(f"{first}" if first == last else f"{first}-{last}" for first, last in runs)
    rest = len(rows) - bounds[-1]
    return f"row{'s' * (len(rows) > 1)} {text}" + (f" and {rest:,} more, up to {rows[-1]}" if rest else "")


def _clean(text: str) -> str:
    if text.startswith("'") and NEEDS_APOSTROPHE.match(text, 1):
        text = text[1:]
    return re.sub(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f]+", " ", unicodedata.normalize("NFC", text)).strip()


def _natural(text: str) -> tuple[str, str]:
    """Sorts S2 before S10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text
