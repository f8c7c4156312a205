"""Fields given as tables: a target's values or a velocity, point by point."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pdeopt.readings.positions import NAMES, read_positions
from pdeopt.study.data_sections import SiteSection, TableFormat, TableLayout
from pdeopt.tables.table_finder import read_table


def read_field(
    path: Path,
    dim: int,
    columns: Sequence[str],
    *,
    layout: TableLayout | None = None,
    site: SiteSection | None = None,
    notes: list[str] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """(n, d) points and their (n, k) values of the columns, none of them blank. Skipped rows are told in `notes`."""
    expected = [*"xyz"[:dim], *columns, *NAMES]
    format = TableFormat(**{key: getattr(layout, key) for key in TableLayout.model_fields}) if layout else TableFormat()
    table = read_table(Path(path), expected, format, [] if notes is None else notes)
    points, _ = read_positions(table, dim, site)
    return points, np.column_stack([table.filled(table.column(name)) for name in columns])
