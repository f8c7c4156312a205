"""Wind from speed and direction: its vector, its profile by height, and its bins.

Why bins have the harmonic mean of the speed: where velocity, diffusivity and decay all grow with the speed, the field
is proportional to 1/speed, and so the mean of the fields is the field at that mean.
"""

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study.data_sections import KARMAN, WindSection
from pdeopt.tables.groups import distinct, mean
from pdeopt.tables.table import Table
from pdeopt.tables.table_finder import read_table

Columns = dict[str, np.ndarray]


def wind_constants(wind: WindSection) -> dict[str, float]:
    """The value of each of `wind.names`, for a wind that does not change."""
    if wind.measured:
        key, column = next(iter(wind.measured.items()))
        raise InputError(f"[wind] {key}: there are no readings to take the column {column!r} from; give a number")
    fixed = fixed_wind(wind, [])
    values = fixed | velocity(wind, np.array(fixed["speed"]), np.array(fixed["direction"]))
    return {name: float(values[name]) for name in wind.names}


def fixed_wind(wind: WindSection, notes: list[str]) -> dict[str, float]:
    """Those of speed, direction, u_star and z0 that are the same for every reading."""
    fixed = {key: value for key in ("speed", "direction") if isinstance(value := getattr(wind, key), float)}
    if wind.profile:
        fixed |= _fit_profile(read_table(wind.profile, ["z", "speed"], wind, notes))
    return fixed


def _fit_profile(table: Table) -> dict[str, float]:
    """Least squares for speed = u_star / KARMAN * log(z / z0). `speed` is the mean over the heights."""
    heights = table.column("z", "the heights of the profile")
    z, speed = table.filled(heights), table.filled(table.column("speed"))
    table.refuse(z <= 0, heights, "but heights must be above the ground; remove the row")
    level = np.log(z) - np.log(z).mean()
    with np.errstate(all="ignore"):
        slope = level @ speed / (level @ level)
        z0 = np.exp(np.log(z).mean() - speed.mean() / slope)
    if not (np.ptp(z) > 0 and slope > 0 and speed.mean() > 0 and z0 > 1e-30):
        raise InputError(f"{table.label}: no logarithmic profile fits; give speeds that rise over two or more heights")
    table.notes.append(f"{table.label}: the logarithmic fit gives u_star = {KARMAN * slope:.4g} and z0 = {z0:.4g}")
    return {"speed": float(speed.mean()), "u_star": float(KARMAN * slope), "z0": float(z0)}


def read_wind(table: Table, column: int, key: str) -> np.ndarray:
    """A column of "speed" or "direction"."""
    values = table.measurements(column)
    if key == "speed":
        table.refuse(values < 0, column, "but a speed cannot be negative; correct it, or list it in `missing`")
        return values
    if (header := table.headers[column]).unit.startswith("rad"):
        raise InputError(f"{table.label}: {header.text!r} is in radians; units are never converted, so give degrees")
    table.refuse(abs(values) > 720, column, "which is no direction in degrees; correct it, or list it in `missing`")
    return values % 360


def velocity(wind: WindSection, speed: np.ndarray, direction: np.ndarray) -> Columns:
    degrees = {"from": 270 - direction, "towards": 90 - direction, "anticlockwise-from-x": direction}[wind.convention]
    angle = np.radians(degrees % 360)
    # Rounded, so that a wind along an axis has no component across it.
    return {"wind_x": speed * np.cos(angle).round(15) + 0.0, "wind_y": speed * np.sin(angle).round(15) + 0.0}


def bins(wind: WindSection, columns: Columns) -> np.ndarray:
    """Each row's bin. Sectors are centred on multiples of their width, and calm is a bin of its own."""
    speed, moving = columns["speed"], columns["speed"] > 0
    width = wind.bin_degrees or 360
    sector = (columns["direction"] + width / 2 + 1e-9) % 360 // width
    return distinct([np.where(moving, sector, -1), np.digitize(speed, sorted(wind.bin_speeds))], len(speed))[1]


def bin_means(wind: WindSection, columns: Columns, counts: np.ndarray) -> Columns:
    """The columns with each row's values replaced by the means of its bin. A row counts so many times."""
    group = bins(wind, columns)
    means = {name: mean(group, values, counts) for name, values in columns.items()}
    angle = np.radians(columns["direction"])
    sine, cosine = mean(group, np.sin(angle), counts), mean(group, np.cos(angle), counts)
    means["direction"] = np.degrees(np.arctan2(sine, cosine)) % 360
    with np.errstate(divide="ignore", over="ignore"):
        means["speed"] = 1 / mean(group, 1 / columns["speed"], counts)
    return {name: values[group] for name, values in means.items()}
