"""The points and beams of a table's rows, in the mesh's coordinates."""

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study.data_sections import SiteSection
from pdeopt.tables.table import Table

DEGREES = ("longitude", "latitude")
# How the columns of a beam's two ends are named after an axis.
BEAMS = [("{}", "{}2"), ("{}0", "{}1"), ("{}1", "{}2"), ("{}", "{}1"), ("{}_start", "{}_end"), ("start_{}", "end_{}")]
NAMES = list(dict.fromkeys(end.format(axis) for ends in BEAMS for end in ends for axis in (*"xyz", *DEGREES)))


def read_positions(table: Table, dim: int, site: SiteSection | None) -> tuple[np.ndarray, np.ndarray]:
    """(n, d) starts and ends, which are equal for a point."""
    axes = list("xyz"[:dim])
    if _placed(table, "x") or not _placed(table, "longitude"):
        site = None
    elif site is None:
        raise InputError(
            f"{table.label}: positions are in latitude and longitude; add a [site] section with the mesh's "
            'crs = "EPSG:..." or origin = { latitude = ..., longitude = ... }'
        )
    else:
        axes[:2] = DEGREES
    columns = [[table.column(end.format(axis), f"positions in {dim}D") for axis in axes] for end in _ends(table, axes)]
    _check_units(table, [column for end in columns for axis, column in zip(axes, end, strict=True) if axis in "xyz"])
    start, *other = [np.array([table.numbers(column) for column in end]).T for end in columns]
    if not other:
        start = _in_mesh(table, start, columns[0], site)
        return start, start
    end = np.where(np.isnan(other[0]).all(axis=1, keepdims=True), start, other[0])
    return _in_mesh(table, start, columns[0], site), _in_mesh(table, end, columns[1], site)


def _ends(table: Table, axes: list[str]) -> tuple[str, ...]:
    """How this table names the two ends of its beams, or else its points."""
    for ends in BEAMS:
        if all(any(table.has(end.format(axis)) for axis in axes) for end in ends):
            return ends
    return ("{}",)


def _in_mesh(table: Table, points: np.ndarray, columns: list[int], site: SiteSection | None) -> np.ndarray:
    """The (n, d) points of these columns, which are in degrees if there is a site."""
    for values, column in zip(points.T, columns, strict=True):
        table.refuse(np.isnan(values), column, "but a coordinate is needed; fill it in or remove the row")
    if site is None:
        return points
    table.refuse(abs(points[:, 0]) > 360, columns[0], "which is no longitude; give decimal degrees east")
    table.refuse(abs(points[:, 1]) > 90, columns[1], "which is no latitude; give decimal degrees north")
    mapped = site.to_mesh(points)
    table.refuse(~np.isfinite(mapped[:, 0]), columns[0], "which is off the map of [site]; check its crs")
    return np.hstack([mapped, points[:, 2:]])


def _placed(table: Table, axis: str) -> bool:
    return any(table.has(start.format(axis)) for start, _ in BEAMS)


def _check_units(table: Table, columns: list[int]) -> None:
    units = {table.headers[column].unit: table.headers[column].text for column in columns}
    units.pop("", None)
    if len(units) > 1:
        found = " and ".join(f"{text!r} is in {unit}" for unit, text in units.items())
        raise InputError(f"{table.label}: {found}; units are never converted, so give all coordinates in the mesh's")
