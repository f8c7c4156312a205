"""When each reading was taken, in seconds, for any table that has a time."""

from dataclasses import dataclass, replace
from datetime import UTC, tzinfo

import numpy as np

from pdeopt.readings.frame import Frame
from pdeopt.readings.kinds import kind_of
from pdeopt.tables.column_units import Kind, stated_unit
from pdeopt.tables.table import Table
from pdeopt.tables.times import LESSER_NAMES, NUMBERS, ZONED
from pdeopt.tables.units import SECOND


@dataclass(frozen=True)
class Clock:
    """The times of m readings."""

    seconds: np.ndarray  # (m,). Timestamps count from 1970: in UTC if they have a zone, and else on their own clock.
    timestamps: bool  # Otherwise the table has plain numbers.
    zone: tzinfo | None  # That of the header or the key, or UTC if each cell has its own, or None if there is none.
    assumed: bool  # The table has plain numbers without a unit, which are taken to be in the study's.

    def only(self, readings: np.ndarray) -> "Clock":
        return replace(self, seconds=self.seconds[readings])


def has_times(table: Table) -> bool:
    """Whether a column is plainly the time, or has been read as that. A column T may well be a temperature."""
    named = any(kind_of(table, column) is Kind.TIME for column in table.matches("t"))
    return named or table.times_are_read or any(map(table.has, ["date", "year", *LESSER_NAMES]))


def read_clock(table: Table, rows: np.ndarray, frame: Frame) -> Clock | None:
    """Return the times of these rows, or None if the table has none."""
    if not has_times(table):
        return None
    times = table.times
    if times.kind != NUMBERS:
        return Clock(times.values[rows], True, times.zone or (UTC if times.kind == ZONED else None), False)
    in_seconds = replace(frame, time=SECOND).conversion_of(table, times.column, Kind.TIME).factor
    assumed = not stated_unit(table, times.column, Kind.TIME)
    return Clock(times.values[rows] * (frame.seconds if assumed else in_seconds), False, None, assumed)
