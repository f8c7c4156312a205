"""The points and beams of a table's rows, in the mesh's coordinates."""

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study.data_sections import SiteSection
from pdeopt.study.table import Table

DEGREES = ("longitude", "latitude")
# How the columns of a beam's two ends are named after an axis.
BEAMS = [("{}", "{}2"), ("{}0", "{}1"), ("{}1", "{}2"), ("{}", "{}1"), ("{}_start", "{}_end"), ("start_{}", "end_{}")]
NAMES = list(dict.fromkeys(end.format(axis) for ends in BEAMS for end in ends for axis in (*"xyz", *DEGREES)))


def read_positions(table: Table, dim: int, site: SiteSection | None) -> tuple[np.ndarray, np.ndarray]:
    """(n, d) starts and ends, which are equal for a point."""
    axes = list("xyz"[:dim])
    if not _placed(table, "x") and _placed(table, "longitude"):
        if site is None:
            raise InputError(
                f"{table.label}: positions are in latitude and longitude; add a [site] section with the mesh's "
                'crs = "EPSG:..." or origin = { latitude = ..., longitude = ... }'
            )
        axes[:2] = DEGREES
    ends = next((ends for ends in BEAMS if all(any(table.has(end.format(a)) for a in axes) for end in ends)), ("{}",))
    columns = [[table.column(end.format(axis), f"positions in {dim}D") for axis in axes] for end in ends]
    _check_units(table, [column for end in columns for axis, column in zip(axes, end, strict=True) if axis in "xyz"])
    points = [np.column_stack([table.numbers(column) for column in end]) for end in columns]
    start, end = points[0], np.where(np.isnan(points[-1]).all(axis=1, keepdims=True), points[0], points[-1])
    for block, where in (start, columns[0]), (end, columns[-1]):
        for values, column in zip(block.T, where, strict=True):
            table.refuse(np.isnan(values), column, "but a coordinate is needed; fill it in or remove the row")
        if site and axes[0] in DEGREES:
            table.refuse(abs(block[:, 0]) > 360, where[0], "which is no longitude; give decimal degrees east")
            table.refuse(abs(block[:, 1]) > 90, where[1], "which is no latitude; give decimal degrees north")
            block[:, :2] = site.to_mesh(block)
            table.refuse(~np.isfinite(block[:, 0]), where[0], "which is off the map of [site]; check its crs")
    return start, end


def _placed(table: Table, axis: str) -> bool:
    return any(table.has(start.format(axis)) for start, _ in BEAMS)


def _check_units(table: Table, columns: list[int]) -> None:
    units = {table.headers[column].unit: table.headers[column].text for column in columns}
    units.pop("", None)
    if len(units) > 1:
        found = " and ".join(f"{text!r} is in {unit}" for unit, text in units.items())
        raise InputError(f"{table.label}: {found}; units are never converted, so give all coordinates in the mesh's")
