"""The points and beams of a table's rows, in the mesh's coordinates."""

import re

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.frame import Column, Frame
from pdeopt.study.data_sections import SiteSection
from pdeopt.tables.column_units import Kind
from pdeopt.tables.headers import key
from pdeopt.tables.sentinels import CODES, WIND_CODES
from pdeopt.tables.table import Table

DEGREES = ("longitude", "latitude")
# How the columns of a beam's two ends are named after an axis.
BEAMS = [("{}", "{}2"), ("{}0", "{}1"), ("{}1", "{}2"), ("{}", "{}1"), ("{}_start", "{}_end"), ("start_{}", "end_{}")]
NAMES = list(dict.fromkeys(end.format(axis) for ends in BEAMS for end in ends for axis in (*"xyz", *DEGREES)))


def position_columns(table: Table, dim: int, site: SiteSection | None) -> list[Column]:
    """Return the columns of coordinates that are lengths, and not degrees."""
    axes = _axes(table, dim, site)
    ends = [zip(axes, end, strict=True) for end in _columns(table, axes)]
    return [Column(table, column, Kind.POSITION) for end in ends for axis, column in end if axis not in DEGREES]


def read_positions(table: Table, dim: int, frame: Frame, may_lack: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """(n, d) starts and ends, which are equal for a point. With `may_lack`, they are NaN for a row with no position."""
    axes = _axes(table, dim, frame.site)
    site, columns = frame.site if axes[0] in DEGREES else None, _columns(table, axes)
    start, *other = [
        np.array([_coordinates(table, column, axis, frame) for axis, column in zip(axes, end, strict=True)]).T
        for end in columns
    ]
    absent = _without_fix(start, site is not None) if may_lack else np.zeros(len(start), bool)
    if not other:
        start = _in_mesh(table, start, columns[0], site, absent)
        return start, start
    end = np.where(np.isnan(other[0]).all(axis=1, keepdims=True), start, other[0])
    return _in_mesh(table, start, columns[0], site, absent), _in_mesh(table, end, columns[1], site, absent)


def _axes(table: Table, dim: int, site: SiteSection | None) -> list[str]:
    if _placed(table, "x") or not _placed(table, "longitude"):
        return list("xyz"[:dim])
    if site is None:
        raise InputError(
            f"{table.label}: positions are in latitude and longitude; add a [site] section with the mesh's "
            'crs = "EPSG:..." or origin = { latitude = ..., longitude = ... }'
        )
    return [*DEGREES, *"z"[: dim - 2]]


def _columns(table: Table, axes: list[str]) -> list[list[int]]:
    """For each end, the column of each axis."""
    purpose = f"positions in {len(axes)}D"
    return [[table.column(end.format(axis), purpose) for axis in axes] for end in _ends(table, axes)]


def _coordinates(table: Table, column: int, axis: str, frame: Frame) -> np.ndarray:
    """Read one coordinate. Any number can be a length, so a logger's code is recognised only among degrees."""
    values = table.numbers(column)
    if axis not in DEGREES:
        return frame.converted(values, table, column, Kind.POSITION)
    if (beyond := abs(values) > 360).any():
        values[beyond & np.isin(values, [*CODES, *WIND_CODES, *table.format.missing_numbers])] = np.nan
    header = table.headers[column]
    if re.search(r"(?:^|_|deg)(?:w|west|s|south)$", key(header.unit)) and not (values < 0).any():
        table.changes.add(f"{header.text} counts west or south")
        return -values
    return values


def _without_fix(points: np.ndarray, in_degrees: bool) -> np.ndarray:
    """Return the rows that have no position. A GPS receiver writes 0° 0° for that, far from the other rows."""
    absent = np.isnan(points[:, 0]) & np.isnan(points[:, -1 if points.shape[1] < 2 else 1])
    if in_degrees and (abs(points[:, :2]) > 1).any():
        absent |= (points[:, 0] == 0) & (points[:, 1] == 0)
    return absent


def _ends(table: Table, axes: list[str]) -> tuple[str, ...]:
    """How this table names the two ends of its beams, or else its points."""
    for ends in BEAMS:
        if all(any(table.has(end.format(axis)) for axis in axes) for end in ends):
            return ends
    return ("{}",)


def _in_mesh(
    table: Table, points: np.ndarray, columns: list[int], site: SiteSection | None, absent: np.ndarray
) -> np.ndarray:
    """The (n, d) points of these columns, which are in degrees if there is a site."""
    for values, column in zip(points.T, columns, strict=True):
        table.refuse(np.isnan(values) & ~absent, column, "but a coordinate is needed; fill it in or remove the row")
    if absent.any():
        points = np.where(absent[:, None], np.nan, points)
    if site is None:
        return points
    table.refuse(abs(points[:, 0]) > 360, columns[0], "which is no longitude; give decimal degrees east")
    table.refuse(abs(points[:, 1]) > 90, columns[1], "which is no latitude; give decimal degrees north")
    mapped = site.to_mesh(points)
    table.refuse(~np.isfinite(mapped[:, 0]) & ~absent, columns[0], "which is off the map of [site]; check its crs")
    mapped[absent] = np.nan
    return np.hstack([mapped, points[:, 2:]])


def _placed(table: Table, axis: str) -> bool:
    return any(table.has(start.format(axis)) for start, _ in BEAMS)
