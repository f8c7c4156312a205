"""A text file as cells."""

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
from pdeopt.tables import limits
from pdeopt.tables.arrow import arrow_csv, as_numpy, pa, pc
from pdeopt.tables.cells import TextCells
from pdeopt.tables.odd_rows import OddRows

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
        """Yield the rows one at a time, which is slow, to find the header."""
        lines = io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline="")
        number = 1
        try:
            for row in csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True):
                yield row
                number += 1
        except csv.Error as error:
            raise InputError(f"{self.path}, row {number}: {error}; close or remove the quote in that row") from None

    def cells_below(self, header: list[str], header_row: int) -> TextCells:
        """The (k, n) cells under the k headers."""
        odd = OddRows(self.path, self.separator, header, header_row)
        usual = self._usual_length(header_row, odd)
        chunks = [chunk for column in self._split(usual, odd).columns for chunk in column.chunks]
        parts = [TextCells(pc.utf8_trim_whitespace(chunk.dictionary), as_numpy(chunk.indices)) for chunk in chunks]
        blank_first = TextCells.of([""])[:0]
        even = TextCells.chained([blank_first, *parts]).in_columns(usual)
        return odd.put_back(even)[:, header_row:]

    def _usual_length(self, header_row: int, odd: OddRows) -> int:
        """Return the cells of most rows. A logger may end its header or its rows alone with a separator."""
        lengths = []
        for number, row in islice(enumerate(self.rows(), 1), header_row, header_row + 20):
            if len(odd.fitted(row, number)) >= odd.named and odd.named <= len(row) <= odd.width + 1:
                lengths.append(len(row))
        return mode(lengths or [odd.width])

    def _split(self, length: int, odd: OddRows) -> pa.Table:
        """The whole file's rows of this length. The others go to `odd`."""
        content = self._unpadded()
        self._refuse_stray_quotes(content)
        names = [str(column) for column in range(length)]
        block = max(2 * limits.MAX_ROW_BYTES, 2000 * length)  # a row must fit, and a column should get many cells
        try:
            return arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=block),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=odd.set_aside,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))),
            )
        except pa.ArrowInvalid:
            too_long = InputError(f"{self.path}: has a row of more than {block:,} bytes; shorten or remove it")
            raise odd.error or too_long from None

    def _unpadded(self) -> bytes:
        """Return the text without the spaces that start a cell, which make Arrow split it or miss a quote."""
        if self.separator == " ":
            matters = any(sign in self.content for sign in (b"  ", b"\n ", b"\r "))
        else:
            matters = b'"' in self.content and b' "' in self.content
        if not matters:
            return self.content
        cell_start = rf'(^|[{self.separator}\r\n]) *("(?:[^"]|"")*")?'
        return pc.replace_substring_regex(pa.scalar(self.content), cell_start, r"\1\2").as_py()

    def _refuse_stray_quotes(self, content: bytes) -> None:
        """Refuse a quote that is not closed, which Arrow would let swallow the rows that follow."""
        start, end = rf"(?<![^{self.separator}\r\n])", rf"(?![^{self.separator}\r\n])"  # of a cell
        quoted_cell, inch_sign = rf'{start}(?:"[^"]*+")++{end}', rf'(?!{start})"'
        if b'"' in content and not re.fullmatch(rf'(?:[^"]++|{quoted_cell}|{inch_sign})*+'.encode(), content):
            deque(self.rows(), maxlen=0)  # csv raises at that row


def text_sheets(path: Path, content: bytes) -> list[TextSheet]:
    """Return the text as split at each separator that it may have."""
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
