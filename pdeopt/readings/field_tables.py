"""Fields given as tables: a target's values or a velocity, point by point."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pdeopt.readings.frame import Column, Frame, choose_frame
from pdeopt.readings.positions import NAMES, position_columns, read_positions
from pdeopt.study.data_sections import SiteSection, TableFormat, TableLayout, UnitsSection
from pdeopt.tables.column_units import Kind
from pdeopt.tables.table import Table
from pdeopt.tables.table_finder import read_table


@dataclass(frozen=True, eq=False)
class FieldValues:
    points: np.ndarray  # (n, d)
    values: np.ndarray  # (n, k)
    notes: list[str]


@dataclass(frozen=True)
class FieldTable:
    """A table that has been found, but whose numbers have not been read."""

    table: Table
    dim: int
    names: Sequence[str]

    @property
    def _own(self) -> list[Column]:
        kind = Kind.SPEED if self.names[0] == "vx" else Kind.VALUE
        return [Column(self.table, self.table.column(name), kind) for name in self.names]

    def columns(self, site: SiteSection | None) -> list[Column]:
        """Those that may state units."""
        return [*position_columns(self.table, self.dim, site), *self._own]

    def points(self, frame: Frame) -> np.ndarray:
        return read_positions(self.table, self.dim, frame)[0]

    def read(self, frame: Frame) -> FieldValues:
        values = [frame.converted(self.table.filled(column.index), *column) for column in self._own]
        return FieldValues(self.points(frame), np.column_stack(values), self.table.notes)


def open_field(path: Path, dim: int, columns: Sequence[str], layout: TableLayout | None) -> FieldTable:
    format = TableFormat(**{key: getattr(layout, key) for key in TableLayout.model_fields}) if layout else TableFormat()
    table = read_table(Path(path), [*"xyz"[:dim], *columns, *NAMES], format, [])
    for name in format.units:
        table.column(name, f"units.{name}")
    return FieldTable(table, dim, columns)


def read_field(
    path: Path,
    dim: int,
    columns: Sequence[str],
    *,
    layout: TableLayout | None = None,
    site: SiteSection | None = None,
    notes: list[str] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """(n, d) points and their (n, k) values of the columns, none of them blank. Skipped rows are told in `notes`.

    A `layout` from the study of a `Case` brings its values along, converted for the numerics. Any other table is read
    in the units of its own headers.
    """
    field = layout.content if layout else None
    if field is None:
        table = open_field(path, dim, columns, layout)
        field = table.read(choose_frame(UnitsSection(), table.columns(site), site))
    if notes is not None:
        notes += field.notes
    return field.points, field.values
