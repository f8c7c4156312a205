"""A workbook's sheets as cells of text, so that all that follows is the same as for a text file."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from pdeopt.errors import InputError, suggest
from pdeopt.tables import limits
from pdeopt.tables.arrow import as_numpy, pa
from pdeopt.tables.cells import TextCells
from pdeopt.tables.numbers import spell

ZIP, OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # how .xlsx, .xlsb and .ods begin, and how .xls does
_SHRINK = "remove stray cells, or some of the data"
_INDEXES = "workbook.xml", "_rels/workbook.xml.rels"  # list the sheets of an .xlsx file, and their members
_FILLED_CELL = re.compile(rb' r="([A-Z]+)(\d+)"[^>/]*>')  # A cell that has only a format ends in />.
_FAR_CELL = re.compile(rb' r="[A-Z](?:[A-Z]|\d{7})')  # past column Z, or row 999,999
_ROWS_REPEATED = re.compile(rb'[^>]*number-rows-repeated="(\d+)"')
_COLUMNS_REPEATED = re.compile(rb'number-columns-repeated="(\d+)"')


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
        """The header is among the first, so they are spelt a few thousand cells at a time."""
        for rows in np.array_split(self.grid, 1 + self.grid.size // 5000):
            yield from np.array(self._as_text(rows.ravel()).tolist(), object).reshape(rows.shape).tolist()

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
    """Return the sheet of that name, or else all of them."""
    from python_calamine import CalamineWorkbook

    try:
        archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(ZIP) else None
        unpacked = sum(member.file_size for member in archive.infolist()) if archive else 0
        limits.within(path, unpacked, limits.MAX_UNPACKED, "bytes when unpacked")
        if archive and "content.xml" in archive.namelist():  # All sheets of an .ods file are read as it is opened.
            cells = sum(map(_repeated_cells, archive.read("content.xml").split(b"<table:table ")))
            limits.within(path, cells, limits.MAX_CELLS, "cells", _SHRINK)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        titles = [title for title in book.sheet_names if name is None or title.casefold() == name.casefold()]
        if name is not None and not titles:
            raise InputError(f"{path}: has no sheet {name!r}; {suggest(name, book.sheet_names)}")
        limits.within(path, len(titles), limits.MAX_SHEETS, "sheets", 'choose one with sheet = "..."')
        members = _members(archive) if archive else {}
        sheets, cells = [], 0
        for title in titles:
            # The reader makes room for every cell up to the last, so one stray cell far away could take all memory.
            if archive and title in members:
                _refuse_extent(path, title, cells, *_extent(archive.read(members[title])))
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            rows, columns = np.add(sheet.end or (0, 0), 1).tolist()
            _refuse_extent(path, title, cells, rows, columns)
            cells += rows * columns
            grid = np.array(sheet.to_python(skip_empty_area=False), object)
            sheets.append(WorkbookSheet(grid, title if len(titles) > 1 else "", decimal))
        return sheets
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in the reader is not an Exception
        raise InputError(f"{path}: is not a readable workbook ({error}); save it again as .xlsx or CSV") from None


def _refuse_extent(path: Path, title: str, cells_before: int, rows: int, columns: int) -> None:
    what = f"cells, down to row {rows} and column {columns} of the sheet {title!r}"
    limits.within(path, cells_before + rows * columns, limits.MAX_CELLS, what, _SHRINK)


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the member of an .xlsx file that holds each sheet. Other archives have none."""
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    book, links = (ElementTree.fromstring(archive.read(f"xl/{name}")) for name in _INDEXES)
    targets = {link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/").removeprefix("xl/") for link in links}
    return {
        sheet.get("name", ""): targets[link]
        for sheet in book.iterfind("{*}sheets/{*}sheet")
        for key, link in sheet.attrib.items()
        if key.endswith("}id") and link in targets
    }


def _extent(xml: bytes) -> tuple[int, int]:
    """Return the last row and column with a filled cell, or zeros if the sheet is plainly within the limit."""
    if not _FAR_CELL.search(xml):
        return 0, 0
    letters, digits = zip((b"", b"0"), *_FILLED_CELL.findall(xml), strict=True)
    last = max(set(letters), key=lambda name: (len(name), name))
    columns = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(last)))
    return max(map(int, set(digits))), columns


def _repeated_cells(xml: bytes) -> int:
    """Return the cells of an .ods sheet up to its last filled row and column. One of either may stand for millions."""
    row_number = rows = columns = 0
    for row in xml.split(b"<table:table-row")[1:]:
        row_number += int(found[1]) if (found := _ROWS_REPEATED.match(row)) else 1
        if (last := row.rfind(b"office:value-type")) >= 0:
            filled = row[: row.find(b">", last)]
            repeats = sum(int(count) - 1 for count in _COLUMNS_REPEATED.findall(filled))
            rows, columns = row_number, max(columns, filled.count(b"<table:table-cell") + repeats)
    return rows * columns
