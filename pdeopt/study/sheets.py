"""A text file or a workbook as rows of text, within stated limits."""

import csv
import io
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pdeopt.errors import InputError, suggest
from pdeopt.study.numbers import spell

MAX_BYTES = 250_000_000
MAX_UNPACKED = 500_000_000
MAX_ROWS = 3_000_000
MAX_ROW_BYTES = 1_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 40_000_000

ENCODINGS = ["utf_8", "utf_16", "cp1252"]
SEPARATORS = ",;\t| "
ZIP, OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # how .xlsx, .xlsb and .ods begin, and how .xls does


@dataclass(frozen=True)
class Sheet:
    """One way to read a file: a workbook's sheet, or text split at one separator."""

    rows: Callable[[], Iterator[list[str]]]
    height: int
    name: str = ""
    separator: str = ""


def sheets(path: Path, name: str | None, decimal: str | None) -> list[Sheet]:
    """Every way to read the file. The caller keeps the one whose header fits."""
    try:
        within(path, path.stat().st_size, MAX_BYTES, "bytes")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}; check its name and permissions") from None
    if content.startswith((ZIP, OLE)):
        return _workbook(path, content, name, decimal or ".")
    return _text(path, content)


def within(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"{path}: has {count:,} {what}, and the limit is {limit:,}; average or remove some of the data"
        )


def _text(path: Path, content: bytes) -> list[Sheet]:
    from charset_normalizer import from_bytes

    height = max(content.count(b"\n"), content.count(b"\r"))
    within(path, height, MAX_ROWS, "rows")
    within(path, len(content) // (height + 1), MAX_ROW_BYTES, "bytes a row")
    within(path, max(map(content.count, b",;\t")), MAX_CELLS, "cells or more")
    # A table is not prose. With more than a few bytes to judge by, symbols such as µg/m³ count against UTF-8.
    match = from_bytes(content, steps=1, chunk_size=4, threshold=10, cp_isolation=ENCODINGS).best()
    if match is None:
        raise InputError(f"{path}: is neither text in a known encoding nor a workbook; save it as CSV UTF-8 or .xlsx")
    content = str(match).replace("\0", "").encode()
    return [Sheet(partial(_split, path, content, separator), height, separator=separator) for separator in SEPARATORS]


def _split(path: Path, content: bytes, separator: str) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")  # a StringIO would take four times the memory
    count = 0
    try:
        for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            count += 1
            yield row
    except csv.Error as error:
        raise InputError(f"{path}, row {count + 1}: {error}; close or remove the quote in that row") from None


def _workbook(path: Path, content: bytes, name: str | None, decimal: str) -> list[Sheet]:
    from python_calamine import CalamineWorkbook

    try:
        if content.startswith(ZIP):
            members = zipfile.ZipFile(io.BytesIO(content)).infolist()
            within(path, sum(member.file_size for member in members), MAX_UNPACKED, "bytes when unpacked")
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [title for title in book.sheet_names if name is None or title.casefold() == name.casefold()]
        if name is not None and not names:
            raise InputError(f"{path}: has no sheet {name!r}; {suggest(name, book.sheet_names)}")
        loaded = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in names}
        for title, sheet in loaded.items():
            row, column = sheet.end or (0, 0)
            within(path, (row + 1) * (column + 1), MAX_CELLS, f"cells in sheet {title!r}, down to row {row + 1}")
        grids = {title: sheet.to_python(skip_empty_area=False) for title, sheet in loaded.items()}
    except (InputError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in the reader is not an Exception
        raise InputError(f"{path}: is not a readable workbook ({error}); save it again as .xlsx or CSV") from None

    def rows(grid: list[list[Any]]) -> Iterator[list[str]]:
        return ([spell(cell, decimal) if isinstance(cell, float) else str(cell) for cell in row] for row in grid)

    return [Sheet(partial(rows, grid), len(grid), title if len(grids) > 1 else "") for title, grid in grids.items()]
