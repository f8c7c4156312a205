"""Finding the table in a file: its sheet or separator, its header, and the rows that are data."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study.data_sections import TableFormat
from pdeopt.tables import limits
from pdeopt.tables.headers import SUMMARY, Header, spellings
from pdeopt.tables.parquet import PARQUET, ParquetSheet, parquet_sheet
from pdeopt.tables.table import Table, spans
from pdeopt.tables.text_files import TextSheet, text_sheets
from pdeopt.tables.workbooks import OLE, ZIP, WorkbookSheet, workbook_sheets

SEARCHED = 50_000  # cells of a sheet, in which the header is looked for. Two rows of the widest table fit.
_NUMERIC = re.compile(r"[-+−<\s.,]*\d(?!/[a-z])")  # the start of a number or a date, but not of the unit 1/s

# Formats that are not read, by how their files begin. In each, a header can change what the numbers mean.
_REFUSED = {
    rb"CDF[\x01\x02\x05]|\x89HDF": (
        "a NetCDF or HDF5 file; convert it to CSV or Parquet, "
        "as with xarray.open_dataset(...).to_dataframe().to_csv(...)"
    ),
    rb"GRIB[\s\S]{3}[\x01\x02]": "a GRIB file; write the site's values as CSV or Parquet",
    rb"(?:\xef\xbb\xbf)? *\d+[,;\t ]+(?:1001|10[12]0|[234]010|21[16]0|2310)(?:[,;\t ]+V\w+)?[,;\t ]*[\r\n]": (
        "an ICARTT or NASA Ames file, whose header gives scale factors, units and flags for missing values and "
        "detection limits; apply those with a reader of that format, and save the result as CSV"
    ),
}

type Sheet = TextSheet | WorkbookSheet | ParquetSheet


class HeaderRow(NamedTuple):
    """A row that may be the header."""

    sheet: Sheet
    row: int  # from 1
    score: int  # how many of the expected names it has


def read_table(path: Path, expected: list[str], format: TableFormat, notes: list[str]) -> Table:
    """The table under the row that names most of the expected columns. Adds to `notes` what it leaves out."""
    sheet, header_row, _ = _best_header(path, _sheets(path, format), expected, format.columns.values())
    label = f"{path}, sheet {sheet.name!r}" if sheet.name else str(path)
    if sheet.name:
        notes.append(f"{label}: read because its header fits best; `sheet` chooses another")
    *preamble, header = islice(sheet.rows(), header_row)
    limits.within(path, len(header), limits.MAX_COLUMNS, "columns")
    limits.within(path, len(header) * (sheet.height - len(preamble)), limits.MAX_CELLS, "cells")
    if titles := [number for number, row in enumerate(preamble, 1) if any(map(str.strip, row))]:
        notes.append(f"{label}, {spans(titles)}: skipped, as text above the header")

    cells = sheet.cells_below(header, header_row)
    rows = header_row + 1 + np.arange(cells.index.shape[1])
    table = Table(label, [Header.of(text) for text in header], cells, rows, sheet.separator, format, notes)
    _keep_data(table)
    if not len(table.rows):
        raise InputError(f"{label}: there are no data below the header in row {header_row}; add them")
    return table


def _sheets(path: Path, format: TableFormat) -> Sequence[Sheet]:
    """Every way to read the file: a workbook's sheets, or a text split at each separator."""
    try:
        limits.within(path, path.stat().st_size, limits.MAX_BYTES, "bytes")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}; check its name and permissions") from None
    if content.startswith((ZIP, OLE)):
        return workbook_sheets(path, content, format.sheet, format.decimal or ".")
    if content.startswith(PARQUET):
        return [parquet_sheet(path, content, format.decimal or ".")]
    for start, what in _REFUSED.items():
        if re.match(start, content):
            raise InputError(f"{path}: is {what}")
    return text_sheets(path, content)


def _best_header(path: Path, sheets: Sequence[Sheet], expected: list[str], renamed: Iterable[str]) -> HeaderRow:
    wanted = spellings([*expected, *renamed])
    found: list[HeaderRow] = []
    errors = []
    for sheet in sheets:
        if sheet.separator == " " and any(row.score > 1 for row in found):
            continue  # the words of a title must not outvote a real header
        try:
            for row in _header_rows(sheet, wanted):
                found.append(row)
        except InputError as error:  # under the wrong separator, quotes are out of place
            errors.append(error)
    if not any(row.score for row in found):
        if errors and len(errors) == len(sheets):
            raise errors[0]
        problem = "no row near the top is a header" if found else "there is no table in it"
        examples = ", ".join(list(dict.fromkeys(expected))[:4])
        raise InputError(f"{path}: {problem}; start it with a row of column names, such as {examples}")
    best = max(found, key=lambda row: row.score)
    tied = dict.fromkeys(row.sheet.name for row in found if row.score == best.score)
    if len(tied) > 1:
        raise InputError(f'{path}: the sheets {", ".join(map(repr, tied))} all fit; choose one with sheet = "..."')
    return best


def _header_rows(sheet: Sheet, wanted: set[str]) -> Iterator[HeaderRow]:
    budget, numbered = SEARCHED, any(name[0].isdigit() for name in wanted)
    for number, row in enumerate(islice(sheet.rows(), limits.MAX_PREAMBLE + 1), 1):
        headers = [Header.of(text) for text in row[:budget] if text and (numbered or not _NUMERIC.match(text))]
        named = {header.key for header in headers if wanted & {header.key, header.stem}}
        yield HeaderRow(sheet, number, len(named))
        budget -= len(row)
        if budget <= 0:
            return


def _keep_data(table: Table) -> None:
    """Leave out empty rows, remarks, repeated headers, units and totals."""
    filled = ~table.cells.equal("")
    keep = filled.any(axis=0)

    def skip(rows: np.ndarray | list[int], what: str) -> None:
        keep[rows] = False
        table.note(rows, f"skipped, as {what}")

    def texts(row: int) -> list[str]:
        return table.cells[filled[:, row], row].tolist()

    skip(_remarks(table, filled), "a remark or a name with no data")
    skip(_repeated_headers(table, np.flatnonzero(keep)), "the header again")
    first_rows = np.flatnonzero(keep)[:3].tolist()
    units = list(takewhile(lambda row: not any(map(_NUMERIC.match, texts(row))), first_rows))
    if units:
        pairs = zip(table.headers, table.cells[:, units[0]].tolist(), strict=True)
        table.headers = [Header.of(header.text, unit) for header, unit in pairs]
    skip(units, "units or other text below the header")
    last_rows = np.flatnonzero(keep)[-3:].tolist()
    skip([row for row in last_rows if re.match(SUMMARY, texts(row)[0])], "a total or an average")
    if not keep.all():
        table.cells, table.rows = table.cells[:, keep], table.rows[keep]


def _remarks(table: Table, filled: np.ndarray) -> np.ndarray:
    """The rows that have one cell only, which is no number, and all that follow such a row below the data."""
    counts = filled.sum(axis=0, dtype=np.int16)
    rows = np.flatnonzero((counts == 1) & (len(table.headers) > 1))
    lone = table.cells[filled[:, rows].argmax(axis=0), rows]
    remark = lone.apply(lambda text: not _NUMERIC.match(text), bool)
    below_data = rows >= len(counts) - (counts > 1)[::-1].argmax() if len(rows) else remark
    return rows[remark | np.logical_or.accumulate(remark & below_data)]


def _repeated_headers(table: Table, rows: np.ndarray) -> np.ndarray:
    for column, header in enumerate(table.headers[:3]):
        if len(rows):
            rows = rows[table.cells[column].equal(header.text)[rows]]
    return rows
