"""A text file as cells. Arrow splits the rows of the usual length, and Python's csv the header and any odd row."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode

import numpy as np
from charset_normalizer import from_bytes

from pdeopt.errors import InputError
from pdeopt.study import limits
from pdeopt.study.arrow import arrow_csv, as_numpy, pa, pc
from pdeopt.study.cells import Cells, cells_of
from pdeopt.study.headers import SUMMARY

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = ",;\t| "


@dataclass(frozen=True)
class TextSheet:
    """The text as split at one separator. Rows are numbered from 1."""

    path: Path
    content: bytes  # UTF-8
    height: int
    separator: str
    name: str = ""

    def rows(self) -> Iterator[list[str]]:
        return self._split(self.content, 1)

    def cells_below(self, header: list[str], header_row: int) -> Cells:
        """The (k, n) cells under the k headers."""
        # Loggers end the header with a separator but not the rows, or the other way round.
        lengths = [len(row) for row in islice(self.rows(), header_row, header_row + 20)]
        usual = mode([n for n in lengths if _named(header) <= n <= len(header) + 1] or [len(header)])
        cells, odd_lines = self._split_rows_of(usual)
        odd_rows = {row: next(self._split(line.encode(), row), []) for row, line in odd_lines.items()}
        if usual != len(header):
            overfull = np.flatnonzero(~cells[_named(header) :].equal("").all(axis=0)).tolist()
            odd_rows |= {i + 1: cells[:, i].tolist() for i in overfull}
        fitted = {row: self._fit(odd_rows[row], row, header) for row in sorted(odd_rows) if row > header_row}
        return _with_rows(cells, fitted, len(header))[:, header_row:]

    def _split(self, content: bytes, number: int) -> Iterator[list[str]]:
        """The rows of some text that starts at the row of that number."""
        lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
        try:
            for row in csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True):
                yield row
                number += 1
        except csv.Error as error:
            raise InputError(f"{self.path}, row {number}: {error}; close or remove the quote in that row") from None

    def _split_rows_of(self, length: int) -> tuple[Cells, dict[int, str]]:
        """The (length, n) cells of the whole file. A row of another length is blank there, and is returned whole."""
        content = self._unpadded()
        self._refuse_stray_quotes(content)
        odd_lines = {}

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            odd_lines[row.number] = row.text
            return "skip"

        names = [str(column) for column in range(length)]
        block = max(2 * limits.MAX_ROW_BYTES, 2000 * length)
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=block),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))),
            )
        except pa.ArrowInvalid:
            raise InputError(f"{self.path}: has a row of more than {block:,} bytes; shorten or remove it") from None
        chunks = [chunk for column in table.columns for chunk in column.chunks]
        parts = [Cells(pc.utf8_trim_whitespace(chunk.dictionary), as_numpy(chunk.indices)) for chunk in chunks]
        cells = Cells.chained([cells_of([""])[:0], *parts])  # index 0 is the blank
        index = cells.index.reshape(length, -1)
        if odd_lines:
            index = np.insert(index, [row - 1 - i for i, row in enumerate(odd_lines)], 0, axis=1)
        return Cells(cells.texts, index), odd_lines

    def _unpadded(self) -> bytes:
        """Without the spaces that start a cell, where Arrow would take them for separators or miss a quote."""
        if self.separator == " ":
            matters = any(sign in self.content for sign in (b"  ", b"\n ", b"\r "))
        else:
            matters = b'"' in self.content and b' "' in self.content
        if not matters:
            return self.content
        cell_start = rf'(^|[{self.separator}\r\n]) *("(?:[^"]|"")*")?'
        return pc.replace_substring_regex(pa.scalar(self.content), cell_start, r"\1\2").as_py()

    def _refuse_stray_quotes(self, content: bytes) -> None:
        """Arrow would let one swallow the rows that follow."""
        start, end = rf"(?<![^{self.separator}\r\n])", rf"(?![^{self.separator}\r\n])"  # of a cell
        quoted_cell, inch_sign = rf'{start}(?:"[^"]*+")++{end}', rf'(?!{start})"'
        if b'"' in content and not re.fullmatch(rf'(?:[^"]++|{quoted_cell}|{inch_sign})*+'.encode(), content):
            deque(self.rows(), maxlen=0)  # csv raises at that row

    def _fit(self, row: list[str], number: int, header: list[str]) -> list[str]:
        """An odd row at the header's length, if that cannot have moved a value into the wrong column."""
        if len(row) == len(header):
            return row
        named = _named(header)
        if sum(bool(cell.strip()) for cell in row) <= 1 or row[0].startswith("# ") or re.match(SUMMARY, row[0]):
            row = [" ".join(row)]
        elif len(row) < named or any(cell.strip() for cell in row[named:]):
            fix = "put text or decimal commas in quotes" if len(row) > named else "keep the separator of a blank cell"
            shown = " | ".join(row)[:100]
            raise InputError(f"{self.path}, row {number}: has {len(row)} cells ({shown}) under {named} headers; {fix}")
        return row[: len(header)]


def text_sheets(path: Path, content: bytes) -> list[TextSheet]:
    """One for each separator that the file may have."""
    height = _most(content, b"\n\r")
    limits.within(path, height, limits.MAX_ROWS, "rows")
    limits.within(path, len(content) // (height + 1), limits.MAX_ROW_BYTES, "bytes a row")
    limits.within(path, _most(content, b",;\t|"), limits.MAX_CELLS, "cells or more")
    # A table is not prose. With more than a few bytes to judge by, symbols such as µg/m³ count against UTF-8.
    match = from_bytes(content, steps=1, chunk_size=4, threshold=10, cp_isolation=ENCODINGS).best()
    if match is None:
        raise InputError(f"{path}: is neither text in a known encoding nor a workbook; save it as CSV UTF-8 or .xlsx")
    content = str(match).replace("\0", "").encode()
    return [TextSheet(path, content, height, separator) for separator in SEPARATORS]


def _most(content: bytes, letters: bytes) -> int:
    """How often the most frequent of the letters occurs."""
    pieces = np.array_split(np.frombuffer(content, np.uint8), 1 + len(content) // 2**18)  # that fit the cache
    return int(np.sum([[np.count_nonzero(piece == letter) for letter in letters] for piece in pieces], axis=0).max())


def _named(header: list[str]) -> int:
    """The number of columns, up to the last that has a name."""
    return next(column for column in range(len(header), 0, -1) if header[column - 1].strip())


def _with_rows(cells: Cells, rows: dict[int, list[str]], width: int) -> Cells:
    """The cells in `width` columns, with the rows of these numbers replaced. Index 0 must be the blank."""
    index = cells.index[:width]
    if len(index) < width:
        index = np.pad(index, [(0, width - len(index)), (0, 0)])
    texts: list[str] = []
    for number, row in rows.items():
        index[:, number - 1] = 0
        index[: len(row), number - 1] = len(cells.texts) + len(texts) + np.arange(len(row))
        texts += map(str.strip, row)
    return Cells(pa.concat_arrays([cells.texts, pa.array(texts, pa.string())]) if texts else cells.texts, index)
