"""Fields given as tables: a target's values or a velocity, point by point."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdeopt.readings.frame import Column, Frame
from pdeopt.readings.positions import NAMES, position_columns, read_positions
from pdeopt.study.data_sections import SiteSection, TableFormat, TableLayout, VelocityTable
from pdeopt.study.schema import Study
from pdeopt.tables.column_units import Kind
from pdeopt.tables.table import Table
from pdeopt.tables.table_finder import read_table


class FieldValues(NamedTuple):
    """A field of k components at n points."""

    path: Path
    points: np.ndarray  # (n, d)
    values: np.ndarray  # (n, k)


@dataclass(frozen=True)
class FieldTable:
    """A table that has been found, but whose numbers wait until the study's units are known."""

    path: Path
    table: Table
    dim: int
    components: list[Column]

    def columns(self, site: SiteSection | None) -> list[Column]:
        """Return the columns that may state units."""
        return position_columns(self.table, self.dim, site) + self.components

    def points(self, frame: Frame) -> np.ndarray:
        return read_positions(self.table, self.dim, frame)[0]

    def read(self, frame: Frame) -> FieldValues:
        values = [frame.converted(self.table.filled(column.index), *column) for column in self.components]
        return FieldValues(self.path, self.points(frame), np.column_stack(values))


def open_fields(study: Study, dim: int, notes: list[str]) -> dict[str, FieldTable]:
    """Find the tables of the "velocity" and of the "target", where the study has them."""

    def opened(path: Path, layout: TableLayout, names: list[str], kind: Kind) -> FieldTable:
        format = TableFormat(**layout.model_dump(include=set(TableLayout.model_fields)))
        table = read_table(path, [*"xyz"[:dim], *names, *NAMES], format, notes)
        for name in format.units:
            table.column(name, f"units.{name}")
        return FieldTable(path, table, dim, [Column(table, table.column(name), kind) for name in names])

    fields = {}
    if isinstance(velocity := study.physics.velocity, VelocityTable):
        fields["velocity"] = opened(velocity.file, velocity, ["vx", "vy", "vz"][:dim], Kind.SPEED)
    if study.target and study.target.file:
        fields["target"] = opened(study.target.file, study.target, ["value"], Kind.VALUE)
    return fields
