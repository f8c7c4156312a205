"""A workbook's sheets as cells of text, so that all that follows is the same as for a text file."""

import fnmatch
import io
import math
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.errors import InputError, suggest
from pdeopt.tables import limits
from pdeopt.tables.arrow import as_numpy, pa
from pdeopt.tables.cells import TextCells
from pdeopt.tables.numbers import spell

ZIP, OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # how .xlsx, .xlsb and .ods begin, and how .xls does
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')


@dataclass(frozen=True)
class WorkbookSheet:
    grid: np.ndarray  # (n, k) numbers, dates and texts
    name: str  # blank where there is no other sheet to choose
    decimal: str  # the mark with which numbers are spelt
    separator: str = ""

    @property
    def height(self) -> int:
        return len(self.grid)

    def rows(self) -> Iterator[list[str]]:
        return (self._as_text(row).tolist() for row in self.grid)

    def cells_below(self, header: list[str], header_row: int) -> TextCells:
        """The (k, n) cells under the k headers."""
        return TextCells.chained(self._as_text(column) for column in self.grid[header_row:].T).in_columns(len(header))

    def _as_text(self, values: np.ndarray) -> TextCells:
        numeric = np.array([type(value) is float for value in values.tolist()], bool)
        numbers = pa.array(values[numeric].astype(float)).dictionary_encode()
        others = TextCells.of([str(value).strip() for value in values[~numeric].tolist()])
        index = np.empty(len(values), np.int32)
        index[~numeric] = others.index
        index[numeric] = as_numpy(numbers.indices) + len(others.texts)
        return TextCells(pa.concat_arrays([others.texts, spell(numbers.dictionary, self.decimal)]), index)


def workbook_sheets(path: Path, content: bytes, name: str | None, decimal: str) -> list[WorkbookSheet]:
    """The sheet of that name, or else all of them."""
    from python_calamine import CalamineWorkbook

    try:
        if content.startswith(ZIP):
            _check_archive(path, zipfile.ZipFile(io.BytesIO(content)), every_sheet=name is None)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = [title for title in book.sheet_names if name is None or title.casefold() == name.casefold()]
        if name is not None and not titles:
            raise InputError(f"{path}: has no sheet {name!r}; {suggest(name, book.sheet_names)}")
        return [WorkbookSheet(_grid(path, book, title), title if len(titles) > 1 else "", decimal) for title in titles]
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in the reader is not an Exception
        raise InputError(f"{path}: is not a readable workbook ({error}); save it again as .xlsx or CSV") from None


def _check_archive(path: Path, archive: zipfile.ZipFile, every_sheet: bool) -> None:
    """The reader makes room for every cell up to the last, so one stray cell far down can take all memory."""
    unpacked = sum(member.file_size for member in archive.infolist())
    limits.within(path, unpacked, limits.MAX_UNPACKED, "bytes when unpacked")
    for member in fnmatch.filter(archive.namelist(), "xl/worksheets/*.xml") if every_sheet else ():
        with archive.open(member) as stream:
            claimed = re.findall(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', stream.read(4096))
        if math.prod(_extent(claimed)) > limits.MAX_CELLS:  # which counts cells that have only a format
            rows, columns = _extent(_FILLED_CELL.findall(archive.read(member)))
            limits.within(path, rows * columns, limits.MAX_CELLS, f"cells in a sheet, down to row {rows}")


def _extent(references: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """The rows and columns that hold cells such as (b"AB", b"12")."""
    last = max((letters for letters, _ in references), key=lambda letters: (len(letters), letters), default=b"")
    columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(last)))
    return max((int(row) for _, row in references), default=0), columns


def _grid(path: Path, book: Any, title: str) -> np.ndarray:
    sheet = book.get_sheet_by_name(title, load_merged_cells=False)
    row, column = sheet.end or (0, 0)
    limits.within(path, (row + 1) * (column + 1), limits.MAX_CELLS, f"cells in sheet {title!r}, down to row {row + 1}")
    return np.array(sheet.to_python(skip_empty_area=False), object)
