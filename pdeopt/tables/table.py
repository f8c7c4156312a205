"""A table's columns by name, as numbers, times or text. Each complaint names the row, the value and the fix."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from pdeopt.errors import InputError, suggest
from pdeopt.study.data_sections import TableFormat
from pdeopt.study.key_types import LARGEST
from pdeopt.tables.cells import TextCells
from pdeopt.tables.headers import NEEDS_APOSTROPHE, SYNONYMS, Header, key
from pdeopt.tables.numbers import OTHER_MARK, Numbers, read_numbers
from pdeopt.tables.sentinels import ALWAYS_SUSPECT, CODES, isolated_codes
from pdeopt.tables.times import Times, read_times

# These match a header also by what stands before its comma. None is optional, so no stray column can be taken up.
BY_LEAD = ("t", "speed", "direction", "value")


@dataclass
class Table:
    """n rows of text under k headers."""

    label: str  # the file, and the sheet where there are several
    headers: list[Header]
    cells: TextCells  # (k, n), stripped
    rows: np.ndarray  # (n,) as a spreadsheet numbers them
    separator: str
    format: TableFormat
    notes: list[str]
    used: set[int] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)  # how its numbers came to differ from those that are written

    def only(self, rows: np.ndarray) -> Self:
        return replace(self, cells=self.cells[:, rows], rows=self.rows[rows])

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[int]]:
        """The columns under each form of their headers, such as ("stem", "wind_speed")."""
        index = defaultdict(list)
        for column, header in enumerate(self.headers):
            spellings = {"text": header.text, "key": header.key, "stem": header.stem, "lead": header.lead}
            for entry in spellings.items() if header.text else ():
                index[entry].append(column)
        return index

    def matches(self, name: str) -> list[int]:
        """Return the columns that fit a name best. The header that the key `columns` gives it is tried first."""
        return self._fitting(self.format.columns.get(name, name)) or self._fitting(name)

    def _fitting(self, name: str) -> list[int]:
        """Match the name letter for letter, or else in any case and with any unit, or else by a synonym."""
        own = [(way, key(name)) for way in ("key", "stem") if key(name)]
        others = [(way, other) for other in SYNONYMS.get(name, ()) for way in ("key", "stem")]
        leads = [("lead", other) for other in (key(name), *SYNONYMS.get(name, ())) if other]
        # Beside a column called time, T is more likely a temperature.
        for tier in [("text", name)], own + (others if name == "t" else []), others, leads if name in BY_LEAD else []:
            if found := {column for entry in tier for column in self._index.get(entry, ())}:
                return sorted(found)
        return []

    def has(self, name: str) -> bool:
        return bool(self.matches(name))

    def column(self, name: str, purpose: str = "") -> int:
        """Return the one column of a name, and count it as used. `purpose` tells the user why it is needed."""
        found = self.matches(name)
        if not found:
            raise self.lacks(name, purpose)
        if len(found) > 1:
            headers = " and ".join(repr(self.headers[column].text) for column in found[:5])
            raise InputError(f"{self.label}: {headers} could each be {name!r}; rename one, or choose with `columns`")
        self.used.add(found[0])
        return found[0]

    def lacks(self, name: str, purpose: str = "") -> InputError:
        header = self.format.columns.get(name, name)
        free = [h.text for column, h in enumerate(self.headers[:100]) if h.text and column not in self.used]
        renamed = header in self.format.columns.values()
        as_key = name if name.isidentifier() else f'"{name}"'
        fix = "correct the name" if renamed else f'name its header with columns = {{ {as_key} = "..." }}'
        need = f" for {purpose}" if purpose else ""
        hint = f" ({suggest(header, free)})" if free else ""
        return InputError(f"{self.label}: there is no column {header!r}{need}{hint}; add the column, or {fix}")

    def unit_by_key(self, column: int) -> str | None:
        """The unit that the key `units` gives to a column, under its header or the name that it is read as."""
        return self._units_by_key.get(column)

    @cached_property
    def _units_by_key(self) -> dict[int, str]:
        """If several names fit a column, the first counts."""
        return {column: unit for name, unit in reversed(self.format.units.items()) for column in self.matches(name)}

    def wrong(self, row: int, column: int, problem: str) -> InputError:
        """Return the error for a cell. `problem` goes on from the cell's header and text."""
        cell = self.cells.text(column, row)
        shown = repr(cell[:60]) if cell else "blank"
        return InputError(f"{self.label}, row {self.rows[row]}: {self.headers[column].text} is {shown}, {problem}")

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        if bad.any():
            raise self.wrong(int(bad.argmax()), column, problem)

    def note(self, rows: np.ndarray | list[int], what: str) -> None:
        """Say what became of the rows with these indices."""
        if len(rows):
            self.notes.append(f"{self.label}, {spans(self.rows[rows])}: {what}")

    @cached_property
    def _numbers(self) -> Numbers:
        return read_numbers(self.cells.texts)

    def below_detection(self, column: int) -> np.ndarray:
        """Which cells are such as "<0.02" or "ND"."""
        return self._numbers.below[self.cells.index[column]]

    def numbers(self, column: int, limits: bool = False, words: Mapping[str, float] | None = None) -> np.ndarray:
        """The column's values, with NaN for a blank. With `limits`, "<0.02" counts as 0.02 and "ND" as a blank.

        `words` gives the numbers that some texts stand for, by their keys.
        """
        mark = self.format.decimal or self._decimal_mark(column)
        values = self._numbers.value[mark][self.cells.index[column]]
        unusable = (values > LARGEST) | (values < -LARGEST)
        if not limits:
            unusable |= self.below_detection(column)
        if unusable.any():
            missing = {word.strip().casefold() for word in self.format.missing or () if isinstance(word, str)}
            values[unusable] = self.cells[column, unusable].apply(
                lambda text: np.nan if text.casefold() in missing else (words or {}).get(key(text), np.inf), float
            )
            fix = f'write one like 1234{mark}5, or list it as missing = ["..."] if it marks no value'
            self.refuse(np.isinf(values), column, f"which is not a usable number; {fix}")
        return values

    def measurements(
        self, column: int, limits: bool = False, words: Mapping[str, float] | None = None, codes: Sequence[float] = ()
    ) -> np.ndarray:
        """Like `numbers`, with NaN also for a logger's code: one of `missing`, a usual one, or one of `codes`."""
        values, missing = self.numbers(column, limits, words), self.format.missing
        if missing == []:
            return values
        if missing:
            values[np.isin(values, self.format.missing_numbers)] = np.nan
        for code in isolated_codes(values, [*CODES, *codes]):
            coded, header = values == code, self.headers[column].text
            values[coded] = np.nan
            self.note(np.flatnonzero(coded), f"{header} is {code:g}, taken for no value; missing = [] would keep it")
            self.changes.add(f"{header}: {code:g} is no value")
        if (
            missing is None
            and np.fmin.reduce(values) <= max(ALWAYS_SUSPECT)
            and (coded := np.isin(values, ALWAYS_SUSPECT)).any()
        ):
            fix = f"set missing = [{values[coded][0]:g}], or missing = [] if it was measured"
            self.refuse(coded, column, f"which loggers write for no reading; {fix}")
        return values

    def filled(self, column: int) -> np.ndarray:
        """Return the numbers of a column that may have no blank."""
        values = self.numbers(column)
        self.refuse(np.isnan(values), column, "but a number is needed; fill it in or remove the row")
        return values

    def _decimal_mark(self, column: int) -> str:
        """Return the mark that the column proves, or else the table. Refuse 1,234 if no cell settles it."""
        if self._numbers.only_points:
            return "."
        index = self.cells.index[column]
        mark = self._numbers.mark_shown(index) or self._mark_of_table
        if (ambiguous := self._numbers.ambiguous[index]).any():
            # Semicolons come from the spreadsheets that write 1.234 for 1234.
            doubted = ".," if mark is None and self.separator == ";" else OTHER_MARK[mark or "."]
            doubtful = self._numbers.contain(index, doubted)
            if ambiguous[doubtful].all():
                self.refuse(doubtful, column, 'which can be read in two ways; set decimal = "." or decimal = ","')
        return mark or "."

    @cached_property
    def _mark_of_table(self) -> str | None:
        return self._numbers.mark_shown(self.cells.index)

    def names(self, column: int) -> tuple[list[str], np.ndarray]:
        """The distinct names, in an order that does not depend on the rows', and each row's index among them."""
        cells = self.cells[column].compact()
        self.refuse(cells.equal(""), column, "but a name is needed; fill it in on every row")
        spelt = TextCells.of(cells.texts)
        clean = [_clean(text) for text in spelt.texts.to_pylist()]
        rank = {name: i for i, name in enumerate(sorted(set(clean), key=_natural))}
        return list(rank), np.array([rank[name] for name in clean])[spelt.index][cells.index]

    @cached_property
    def times(self) -> Times:
        return read_times(self)

    @property
    def times_are_read(self) -> bool:
        return "times" in vars(self)


def spans(rows: np.ndarray | list[int], most: int = 20) -> str:
    """Row numbers in brief, as at most so many runs: "rows 2-5, 9"."""
    rows = np.flatnonzero(np.bincount(rows))
    *runs, rest = np.split(rows, np.append(np.flatnonzero(np.diff(rows) > 1) + 1, len(rows))[:most])
    text = ", ".join(f"{run[0]}" if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs if len(run))
    more = f" and {len(rest):,} more, up to {rest[-1]}" if len(rest) else ""
    return f"{'rows' if len(rows) > 1 else 'row'} {text}{more}"


def _clean(text: str) -> str:
    """Remove control characters, and the apostrophe behind which a name is kept from being run as a formula."""
    if text.startswith("'") and re.match(NEEDS_APOSTROPHE, text[1:]):
        text = text[1:]
    return re.sub(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f]+", " ", unicodedata.normalize("NFC", text)).strip()


def _natural(text: str) -> tuple[str, str]:
    """Return a key that sorts S2 before S10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text), text
