"""The rows for which `select` holds."""

import operator
from collections.abc import Mapping

import numpy as np

from pdeopt.errors import InputError
from pdeopt.formula import KNOWN_NUMBERS, ON_ARRAYS, Selection, TextTest
from pdeopt.readings.frame import Frame
from pdeopt.readings.kinds import kind_of
from pdeopt.readings.records import Records
from pdeopt.tables.times import NUMBERS, moment_on_clock_of


def selected(
    records: Records, select: Selection, frame: Frame | None, known: Mapping[str, np.ndarray], purpose: str
) -> np.ndarray:
    """Which records are chosen. `known` has the values of names that have been read already, for each record."""
    names = sorted(select.names - KNOWN_NUMBERS.keys())
    columns = {name: known[name] if name in known else _numbers(records, name, frame, purpose) for name in names}
    columns |= {label: _holds(records, test, purpose).astype(float) for label, test in select.tests.items()}
    with np.errstate(all="ignore"):
        chosen = np.broadcast_to(select.expression(columns, ON_ARRAYS, np.float64), len(records))
    return (chosen != 0) & ~np.isnan(chosen)


def _numbers(records: Records, name: str, frame: Frame | None, purpose: str) -> np.ndarray:
    """Positions, times, speeds and readings are compared in the units of the frame, if there is one."""
    table, row = records.holder(name)
    column = table.column(name, purpose)
    values, kind = table.measurements(column), kind_of(table, column, records.wide if table is records.table else ())
    return (frame.converted(values, table, column, kind) if frame and kind else values)[row]


def _holds(records: Records, test: TextTest, purpose: str) -> np.ndarray:
    """The time is compared as a moment, and any other column letter for letter."""
    table, name = records.table, test.name
    if name == "t" or (table.has(name) and table.matches(name) == (table.matches("t") or table.matches("date"))):
        if table.times.kind == NUMBERS:
            raise table.wrong(0, table.times.column, f"but {purpose} has {test.text!r}; compare it with a number")
        return test.compare(table.times.values, moment_on_clock_of(table, test.text, purpose))[records.row]
    if name == "sensor" and records.wide and records.sensor is not None:
        equal = (np.array(records.names) == test.text)[records.sensor]
    else:
        table, row = records.holder(name)
        equal = table.cells[table.column(name, purpose)].equal(test.text.strip())[row]
    if test.compare in (operator.lt, operator.le, operator.gt, operator.ge):
        raise InputError(f"{purpose}: {name} is compared with the text {test.text!r}; use == or !=, or drop the quotes")
    return test.compare(equal, True)
