"""What was measured: values, detection limits and weights."""

from typing import NamedTuple

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.frame import Frame
from pdeopt.readings.records import Records
from pdeopt.study.key_types import SMALLEST
from pdeopt.tables.column_units import Kind, stated_unit
from pdeopt.tables.numbers import BLANKS
from pdeopt.tables.sentinels import HIGH_CODES
from pdeopt.wording import number_of

_FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", "–", *BLANKS], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n"], False),
}


class Measured(NamedTuple):
    """What m records hold. The fields become those of `Readings`."""

    value: np.ndarray
    below: np.ndarray
    weight: np.ndarray
    absolute: bool


def read_measured(records: Records, frame: Frame, detection_limit: float | None, values: bool) -> Measured:
    """Read the records' values and weights. Without `values`, the values are NaN."""
    if values:
        value, below = _values(records, frame, detection_limit)
    else:
        value, below = np.full(len(records), np.nan), np.zeros(len(records), bool)
    return Measured(value, below, *_weights(records, frame))


def _in_unit(records: Records, frame: Frame, name: str, kind: Kind) -> np.ndarray:
    """A column that qualifies the readings. If it states no unit, it has that of the reading beside it."""
    table, row = records.holder(name)
    column = table.column(name)
    numbers = table.measurements(column)
    if stated_unit(table, column, kind) or not (records.wide or records.table.has("value")):
        return frame.converted(numbers, table, column, kind)[row]
    columns = records.wide or [records.table.column("value")]
    conversions = [frame.conversion_of(records.table, each, Kind.VALUE) for each in columns]
    if set(conversions) == {(1, 0)}:
        return numbers[row]
    factor, offset = np.transpose(conversions)
    return (numbers[row].reshape(-1, len(columns)) * factor + offset * (kind is Kind.VALUE)).ravel()


def _values(records: Records, frame: Frame, detection_limit: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The (m,) values, and which of them are only a limit that the reading was below. Leaves out the blanks."""
    table = records.table
    columns = records.wide or [table.column("value", "the readings")]
    written = ((table.measurements(column, limits=True, codes=HIGH_CODES), column) for column in columns)
    value = np.column_stack([frame.converted(each, table, column, Kind.VALUE) for each, column in written]).ravel()
    below = np.column_stack([table.below_detection(column) for column in columns]).ravel()
    limit: np.ndarray | float = detection_limit or np.nan
    if records.has("detection_limit"):
        own = _in_unit(records, frame, "detection_limit", Kind.VALUE)
        limit = np.where(np.isnan(own), limit, own)
    stated = below & ~np.isnan(value)
    below |= (value < limit) | ~_detected(records)
    np.copyto(value, limit, where=below & ~stated)
    if (unknown := below & np.isnan(value) & records.keep).any():
        row, column = divmod(int(unknown.argmax()), len(columns))
        raise table.wrong(row, columns[column], "and below detection; give the limit as [readings] detection_limit")
    records.drop(np.isnan(value), "the value is blank or marked as missing")
    if count := int((below & records.keep).sum()):
        table.notes.append(f"{table.label}: {number_of(count, 'reading')} taken as below the detection limit")
    return value, below


def _detected(records: Records) -> np.ndarray:
    if not records.has("detected"):
        return np.ones(len(records), bool)
    table, row = records.holder("detected")
    column = table.column("detected")
    flags = table.cells[column].apply(lambda text: _FLAGS.get(text.lower(), np.nan), float)
    table.refuse(np.isnan(flags), column, "but should be 1 or 0")
    return flags[row] == 1


def _weights(records: Records, frame: Frame) -> tuple[np.ndarray, bool]:
    """The (m,) weights, and whether they come from `sigma`."""
    if records.has("sigma") and records.has("weight"):
        raise InputError(f"{records.table.label}: there are columns for both sigma and weight; remove one of them")
    if records.has("sigma"):
        sigma = _in_unit(records, frame, "sigma", Kind.DEVIATION)
        records.refuse(~(sigma >= SMALLEST), "sigma", "but a deviation must be a positive number; correct it")
        return np.where(records.keep, sigma, 1) ** -2.0, True
    if records.has("weight"):
        weight = records.numbers("weight")
        is_usable = (weight == 0) | (weight >= SMALLEST)
        records.refuse(~is_usable, "weight", "but a weight must be a positive number, or 0 to leave the row out")
        records.drop(weight == 0, "the weight is 0")
        return weight, False
    return np.ones(len(records)), False
