"""Readings as plain arrays, however their files were laid out."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pdeopt.readings.clock import Clock
from pdeopt.tables.cells import TextCells


@dataclass(frozen=True)
class Readings:
    """m readings, in the order of the file, taken at p distinct places under c distinct conditions."""

    path: Path
    start: np.ndarray  # (p, d), in the mesh's coordinates
    end: np.ndarray  # (p, d): a beam's other end, or `start` again for a point
    labels: list[str]  # (p,) for errors, such as "readings.csv, row 3: sensor 'A'"
    names: list[str]  # of the sensors. Without a `sensor` column, each place is one
    conditions: list[dict[str, float]]  # (c,) the values of the columns that formulas use; [{}] if they use none
    place: np.ndarray  # (m,) index into `start` and `end`
    sensor: np.ndarray  # (m,) index into `names`
    condition: np.ndarray  # (m,) index into `conditions`, or into the columns of `weather`
    rows: np.ndarray  # (m,) the row's number in the file, as a spreadsheet shows it
    value: np.ndarray  # (m,); NaN where values were not asked for
    weight: np.ndarray  # (m,) positive: 1/sigma², or the `weight` column, or 1
    absolute: bool  # the weights come from `sigma`, so they need no unknown factor
    below: np.ndarray  # (m,) true for a reading under the detection limit, which `value` then holds
    time: np.ndarray | None  # (m,) since the start, in the study's unit, in a study with [time]
    schedule: list[tuple[float, int]]  # with [time]: each condition holds from its time until the next one's
    notes: list[str]  # for the summary: every row that was left out or merged, and why
    carried: dict[str, np.ndarray | TextCells] = field(default_factory=dict)  # (m,) the user's own columns
    wind: np.ndarray | None = None  # (n, 2) the wind's velocity as measured, if there is a record of it
    headers: dict[str, str] = field(default_factory=dict)  # in `carried`, of the columns that formulas and wind use
    stamp: str | None = None  # with [time]: which end of its period a reading's time marks, if that is known
    units: dict[str, str] = field(default_factory=dict)  # of length, time, strength and value, where they are known
    changes: list[str] = field(default_factory=list)  # how the numbers came to differ from those in the files
    unbinned: "Readings | None" = None  # the readings that these are the means of, if the wind is binned
    clock: Clock | None = None  # when each reading was taken, if its table says, also in a steady study
    # With [atmosphere], in place of `conditions`: the (c,) columns of `Weather` in problems/atmosphere, in SI units.
    weather: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def coordinates(self) -> np.ndarray:
        """A row for each reading: the middle of its place, the values of its condition, and any time."""
        conditions = np.array([list(values.values()) for values in self.conditions])
        times = [] if self.time is None else [self.time]
        return np.column_stack([((self.start + self.end) / 2)[self.place], conditions[self.condition], *times])
