"""The table of what can leak: one row for each candidate source, with its name and position."""

from dataclasses import dataclass

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings import positions
from pdeopt.readings.frame import Column, Frame
from pdeopt.readings.records import NamedRows, named_rows
from pdeopt.study.data_sections import SiteSection, TableFormat
from pdeopt.study.schema import BaseStudy
from pdeopt.tables.column_units import Kind
from pdeopt.tables.limits import within
from pdeopt.tables.table import Table
from pdeopt.tables.table_finder import read_table

MAX_CANDIDATES = 10_000  # A refinery lists some thousands of pieces of equipment.
ON_THE_MESH = 1e-6  # of the region's size. A candidate on a wall may be outside by the rounding of its coordinates.


@dataclass(frozen=True)
class Candidates:
    """n places at which a source may lie, in the order of their names."""

    names: list[str]
    positions: np.ndarray  # (n, d), in the study's coordinates
    labels: list[str]  # for errors, such as "groups.csv, row 3: candidate 'Tank'"

    def refuse_outside(self, allowed: np.ndarray, box: np.ndarray) -> None:
        """Refuse a candidate that is away from its entry in `allowed`, the nearest place in the mesh's (2, d) box."""
        is_outside = np.abs(allowed - self.positions).max(axis=1) > ON_THE_MESH * np.ptp(box, axis=0).max()
        if is_outside.any():
            raise InputError(f"{self.labels[is_outside.argmax()]} is outside the mesh; move it, or widen the mesh")


@dataclass(frozen=True)
class CandidatesTable:
    """A table that has been found, but whose numbers wait until the study's units are known."""

    listed: NamedRows
    dim: int
    height: float | None  # of the candidates to which the table gives none

    @property
    def table(self) -> Table:
        return self.listed.table

    def columns(self, site: SiteSection | None) -> list[Column]:
        """Return the columns that may state units."""
        has_heights = self.dim == 3 and self.table.has("z")
        return positions.position_columns(self.table, 3 if has_heights else 2, site)

    def points(self, frame: Frame) -> np.ndarray:
        """Return the (n, d) positions, in the order of the rows."""
        plan, _ = positions.read_positions(self.table, 2, frame)
        return np.column_stack([plan, self._heights(frame)]) if self.dim == 3 else plan

    def read(self, frame: Frame) -> Candidates:
        table, names, row = self.listed
        labels = [f"{table.label}, row {table.rows[i]}: candidate {name!r}" for name, i in zip(names, row, strict=True)]
        return Candidates(names, self.points(frame)[row], labels)

    def _heights(self, frame: Frame) -> np.ndarray:
        table = self.table
        if self.height is not None and not table.has("z"):
            return np.full(len(table.rows), self.height)
        column = table.column("z", "the candidates' heights, as sources.height is not given")
        heights = frame.converted(table.numbers(column), table, column, Kind.POSITION)
        if self.height is not None:
            return np.where(np.isnan(heights), self.height, heights)
        table.refuse(np.isnan(heights), column, "but a height is needed; fill it in, or give sources.height")
        return heights


def open_candidates(study: BaseStudy, dim: int, notes: list[str]) -> CandidatesTable | None:
    """Find the table of `sources.candidates`. The keys of [readings] describe it, as they do the sensors' table."""
    sources = study.sources
    if sources.candidates is None:
        return None
    format = (study.readings or TableFormat()).model_copy(update={"sheet": sources.candidates_sheet})
    table = read_table(sources.candidates, ["name", *positions.NAMES], format, notes)
    fix = "list those that stand together as one, or give sources.region"
    within(sources.candidates, len(table.rows), MAX_CANDIDATES, "candidates", fix)
    return CandidatesTable(named_rows(table, "name", "candidate"), dim, sources.height)
