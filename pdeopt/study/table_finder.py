"""Finding the table in a file: its sheet or separator, its header, and the rows that are data."""

import re
from collections.abc import Iterable, Iterator
from itertools import batched, chain, islice
from pathlib import Path

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study.data_sections import TableFormat
from pdeopt.study.headers import Header, spellings
from pdeopt.study.sheets import MAX_CELLS, MAX_COLUMNS, Sheet, sheets, within
from pdeopt.study.table import SUMMARY, Table, spans

MAX_PREAMBLE = 200  # rows above the header
SEARCHED = 50_000  # cells in which the header is looked for
_TEXT = np.dtypes.StringDType()
_NUMERIC = re.compile(r"[-+−<\s.,]*\d(?!/[a-z])")  # the start of a number or a date, but not of the unit 1/s


def read_table(path: Path, expected: Iterable[str], format: TableFormat, notes: list[str]) -> Table:
    """The table under the row that names most of the expected columns. Adds to `notes` what it leaves out."""
    expected = list(expected)
    wanted = spellings([*expected, *format.columns.values()])
    sheet, above = _best_header(path, sheets(path, format.sheet, format.decimal), wanted, expected)
    label = f"{path}, sheet {sheet.name!r}" if sheet.name else str(path)
    if sheet.name:
        notes.append(f"{label}: read because its header fits best; `sheet` chooses another")
    rows = sheet.rows()
    *preamble, header = islice(rows, above + 1)
    within(path, len(header), MAX_COLUMNS, "columns")
    within(path, len(header) * (sheet.height - above), MAX_CELLS, "cells")
    if titles := [i for i, row in enumerate(preamble, 1) if any(map(str.strip, row))]:
        notes.append(f"{label}, {spans(titles)}: skipped, as text above the header")

    cells = _columns(path, rows, header, above + 2)
    table = Table(
        label,
        [Header.of(text) for text in header],
        cells,
        np.arange(len(cells[0])) + above + 2,
        sheet.separator,
        format,
        notes,
    )
    _keep_data(table)
    if not len(table.rows):
        raise InputError(f"{label}: there are no data below the header in row {above + 1}; add them")
    return table


def _best_header(path: Path, ways: list[Sheet], wanted: set[str], expected: list[str]) -> tuple[Sheet, int]:
    """The sheet, and the number of rows above its header."""
    found: list[tuple[int, Sheet, int]] = []
    errors = []
    for sheet in ways:
        if sheet.separator == " " and any(score > 1 for score, _, _ in found):
            continue  # the words of a title must not outvote a real header
        try:
            for above, score in enumerate(_scores(sheet, wanted)):
                found.append((score, sheet, above))
        except InputError as error:  # under the wrong separator, quotes are out of place
            errors.append(error)
    score, best, above = max(found, key=lambda entry: entry[0], default=(0, None, 0))
    if best is None or not score:
        problem = "no row near the top is a header" if found else "there is no table in it"
        fix = f"start it with a row of column names, such as {', '.join(expected[:4])}"
        raise errors[0] if len(errors) == len(ways) > 0 else InputError(f"{path}: {problem}; {fix}")
    if len(tied := list(dict.fromkeys(sheet.name for other, sheet, _ in found if other == score))) > 1:
        raise InputError(f'{path}: the sheets {", ".join(map(repr, tied))} all fit; choose one with sheet = "..."')
    return best, above


def _scores(sheet: Sheet, wanted: set[str]) -> Iterator[int]:
    """How many of the wanted names each of the first rows has."""
    budget = SEARCHED
    for row in islice(sheet.rows(), MAX_PREAMBLE + 1):
        headers = map(Header.of, filter(None, row[:budget]))
        yield len({header.key for header in headers if header.key in wanted or header.stem in wanted})
        if (budget := budget - len(row)) <= 0:
            return


def _columns(path: Path, rows: Iterator[list[str]], header: list[str], first: int) -> list[np.ndarray]:
    """The cells by column. Read in batches, since Python's strings take four times the memory of NumPy's."""
    width, blocks, count = len(header), [], 0
    named = max(i for i, text in enumerate(header, 1) if text.strip())
    for batch in batched(rows, max(1, 5000 // width)):
        even = [
            row if len(row) == width else _fit(path, row, first + count + i, named, width)
            for i, row in enumerate(batch)
        ]
        blocks.append(np.array(list(map(str.strip, chain.from_iterable(even))), _TEXT).reshape(-1, width))
        count += len(batch)
    return list(np.concatenate(blocks or [np.empty((0, width), _TEXT)]).T)


def _fit(path: Path, row: list[str], number: int, named: int, width: int) -> list[str]:
    """A row of another length than the header, if that cannot have moved a value into the wrong column."""
    if sum(bool(cell.strip()) for cell in row) <= 1 or row[0].startswith("# ") or re.match(SUMMARY, row[0]):
        row = [" ".join(row)]
    elif len(row) < named or any(map(str.strip, row[named:])):
        fix = "put text or decimal commas in quotes" if len(row) > named else "keep the separator of a blank cell"
        cells = " | ".join(row)[:100]
        raise InputError(f"{path}, row {number}: has {len(row)} cells ({cells}) under {named} headers; {fix}")
    return (row + [""] * width)[:width]


def _keep_data(table: Table) -> None:
    """Leave out empty rows, units, repeated headers, remarks and totals."""
    filled = sum((cells != "").astype(int) for cells in table.cells)
    keep = np.asarray(filled > 0)

    def texts(row: int) -> list[str]:
        return [cell for cells in table.cells if (cell := cells[row])]

    def skip(rows: Iterable[int], what: str) -> None:
        chosen = np.fromiter(rows, int)
        keep[chosen] = False
        table.note(chosen, f"skipped, as {what}")

    if len(table.cells) > 1:
        alone = np.flatnonzero(filled == 1).tolist()
        skip((row for row in alone if not _NUMERIC.match(texts(row)[0])), "a remark or a name with no data")
    repeats = keep.copy()
    for header, cells in islice(zip(table.headers, table.cells, strict=True), 3):
        repeats &= cells == header.text
    skip(np.flatnonzero(repeats), "the header again")
    units = []
    for row in np.flatnonzero(keep)[:3].tolist():
        if any(_NUMERIC.match(text) for text in texts(row)):
            break
        units.append(row)
    if units:
        table.headers = [
            Header.of(h.text, cells[units[0]]) for h, cells in zip(table.headers, table.cells, strict=True)
        ]
    skip(units, "units or other text below the header")
    skip(
        (row for row in np.flatnonzero(keep)[-3:].tolist() if re.match(SUMMARY, texts(row)[0])), "a total or an average"
    )
    if not keep.all():
        table.cells, table.rows = [cells[keep] for cells in table.cells], table.rows[keep]
