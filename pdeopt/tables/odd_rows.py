"""Rows of a text file with more or fewer cells than its header, such as remarks."""

import csv
import re
from pathlib import Path

import numpy as np

from pdeopt.errors import InputError
from pdeopt.tables.arrow import arrow_csv, pa
from pdeopt.tables.cells import TextCells
from pdeopt.tables.headers import SUMMARY


class OddRows:
    """Collects the rows that Arrow turns down, and puts them back. Rows are numbered from 1."""

    def __init__(self, path: Path, separator: str, header: list[str], header_row: int) -> None:
        self._path, self._separator, self._header_row = path, separator, header_row
        self.width = len(header)
        self.named = max(column for column, text in enumerate(header, 1) if text.strip())  # up to the last name
        self.error: InputError | None = None  # Arrow cannot pass an exception on
        self._skipped: list[int] = []
        self._numbers: list[int] = []  # of the rows that are kept
        self._lengths: list[int] = []
        self._texts: list[str] = []

    def set_aside(self, row: arrow_csv.InvalidRow) -> str:
        """Arrow's `invalid_row_handler`."""
        self._skipped.append(row.number)
        try:
            self._keep(next(csv.reader([row.text], delimiter=self._separator, skipinitialspace=True)), row.number)
        except csv.Error as error:
            self.error = InputError(f"{self._path}, row {row.number}: {error}; shorten or remove that row")
        except InputError as error:
            self.error = error
        return "error" if self.error else "skip"

    def put_back(self, even: TextCells) -> TextCells:
        """The cells of all rows under the header's columns, given those of the others. Index 0 must be the blank."""
        index = even.index
        if self._skipped:
            index = np.insert(index, np.subtract(self._skipped, 1 + np.arange(len(self._skipped))), 0, axis=1)
        if len(index) != self.width:  # then the usual rows are odd too, if they have anything past the last name
            cells = TextCells(even.texts, index)
            for row in np.flatnonzero(~cells[self.named :].equal("").all(axis=0)).tolist():
                self._keep(cells[:, row].tolist(), row + 1)
            index = np.pad(index[: self.width], [(0, max(0, self.width - len(index))), (0, 0)])
        if not self._numbers:
            return TextCells(even.texts, index)
        has_cell = np.arange(self.width) < np.array(self._lengths)[:, None]
        kept = np.zeros(has_cell.shape, index.dtype)
        kept[has_cell] = len(even.texts) + np.arange(len(self._texts))
        index[:, np.subtract(self._numbers, 1)] = kept.T
        return TextCells(pa.concat_arrays([even.texts, pa.array(self._texts, pa.string())]), index)

    def fitted(self, row: list[str], number: int) -> list[str]:
        """The row within the header's width, unless its length may have moved a value into the wrong column."""
        if len(row) == self.width:
            return row
        if _is_remark(row):
            return [" ".join(row)]
        if len(row) >= self.named and not any(map(str.strip, row[self.named :])):
            return row[: self.width]
        fix = "put text or decimal commas in quotes" if len(row) > self.named else "keep the separator of a blank cell"
        found = f"{len(row)} cells ({' | '.join(row)[:100]}) under {self.named} headers"
        raise InputError(f"{self._path}, row {number}: has {found}; {fix}")

    def _keep(self, row: list[str], number: int) -> None:
        if number > self._header_row:
            row = self.fitted(row, number)
            self._numbers.append(number)
            self._lengths.append(len(row))
            self._texts += map(str.strip, row)


def _is_remark(row: list[str]) -> bool:
    return sum(bool(cell.strip()) for cell in row) <= 1 or row[0].startswith("# ") or bool(re.match(SUMMARY, row[0]))
