"""Wind from speed and direction: its vector, its profile by height, and its bins.

Why bins have the harmonic mean of the speed: where velocity, diffusivity and decay all grow with the speed, the field
is proportional to 1/speed, and so the mean of the fields is the field at that mean.
"""

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.frame import Column, Frame
from pdeopt.study.data_sections import KARMAN, WindSection
from pdeopt.tables.column_units import Kind
from pdeopt.tables.groups import distinct, mean
from pdeopt.tables.headers import key as key_of
from pdeopt.tables.sentinels import WIND_CODES
from pdeopt.tables.table import Table
from pdeopt.tables.table_finder import read_table

FAR_SPEED = 4  # times the geometric mean of a bin, either way. Ordinary gusts and lulls stay within that

Columns = dict[str, np.ndarray]

KINDS = {"speed": Kind.SPEED, "direction": Kind.ANGLE}
CALM = ["calm", "clm", "c"]
VARIABLE = ["vrb", "var", "vbl", "variable"]
_POINTS = ["n", "nne", "ne", "ene", "e", "ese", "se", "sse", "s", "ssw", "sw", "wsw", "w", "wnw", "nw", "nnw"]
_SPELT = {"n": "north", "e": "east", "s": "south", "w": "west"}
# By their keys, such as nne, north_north_east, north_northeast and northnortheast.
COMPASS = {
    spelling: 22.5 * i
    for i, point in enumerate(_POINTS)
    for words in [[_SPELT[letter] for letter in point]]
    for spelling in (point, "_".join(words), "".join(words), f"{words[0]}_{''.join(words[1:])}")
}


def wind_constants(wind: WindSection, frame: Frame, profile: Table | None) -> dict[str, float]:
    """The value of each of `wind.names`, for a wind that does not change."""
    if wind.measured:
        key, column = next(iter(wind.measured.items()))
        raise InputError(f"[wind] {key}: there are no readings to take the column {column!r} from; give a number")
    fixed = fixed_wind(wind, frame, profile)
    values = fixed | velocity(wind, frame, np.array(fixed["speed"]), np.array(fixed["direction"]))
    return {name: float(values[name]) for name in wind.names}


def open_profile(wind: WindSection | None, notes: list[str]) -> Table | None:
    return read_table(wind.profile, ["z", "speed"], wind, notes) if wind and wind.profile else None


def profile_columns(table: Table | None) -> list[Column]:
    """Return the columns of the profile's heights and speeds."""
    if table is None:
        return []
    heights = table.column("z", "the heights of the profile")
    return [Column(table, heights, Kind.HEIGHT), Column(table, table.column("speed"), Kind.SPEED)]


def fixed_wind(wind: WindSection, frame: Frame, profile: Table | None) -> dict[str, float]:
    """Return the values of speed, direction, u_star and z0, as far as they are the same for every reading."""
    fixed = {key: value for key, value in wind if key in KINDS and isinstance(value, float)}
    return fixed | (_fit_profile(profile, frame) if profile else {})


def _fit_profile(table: Table, frame: Frame) -> dict[str, float]:
    """Least squares for speed = u_star / KARMAN * log(z / z0). `speed` is the mean over the heights."""
    columns = profile_columns(table)
    z, speed = (frame.converted(table.filled(column.index), *column) for column in columns)
    table.refuse(z <= 0, columns[0].index, "but heights must be above the ground; remove the row")
    level = np.log(z) - np.log(z).mean()
    with np.errstate(all="ignore"):
        slope = level @ speed / (level @ level)
        z0 = np.exp(np.log(z).mean() - speed.mean() / slope)
    if not (np.ptp(z) > 0 and slope > 0 and speed.mean() > 0 and z0 > 1e-30):
        raise InputError(f"{table.label}: no logarithmic profile fits; give speeds that rise over two or more heights")
    table.notes.append(f"{table.label}: the logarithmic fit gives u_star = {KARMAN * slope:.4g} and z0 = {z0:.4g}")
    return {"speed": float(speed.mean()), "u_star": float(KARMAN * slope), "z0": float(z0)}


def read_wind(table: Table, column: int, key: str, wind: WindSection, frame: Frame) -> np.ndarray:
    """A column of "speed" or "direction". A calm has the speed 0, and a variable wind has no direction."""
    words = dict.fromkeys(CALM, 0.0) | dict.fromkeys(VARIABLE, np.nan)
    if key == "speed":
        values = table.measurements(column, words=words, codes=[*WIND_CODES, 99])
        table.refuse(values < 0, column, "but a speed cannot be negative; correct it, or list it in `missing`")
        return frame.converted(values, table, column, Kind.SPEED)
    codes = [code for code in WIND_CODES if abs(code) > 360]
    values = table.measurements(column, words=words | dict.fromkeys(COMPASS, np.nan), codes=codes)
    values = frame.converted(values, table, column, Kind.ANGLE)
    if (blank := np.isnan(values)).any():
        values[blank] = table.cells[column, blank].apply(lambda text: COMPASS.get(key_of(text), np.nan), float)
        if wind.convention == "anticlockwise-from-x":
            table.refuse(blank & ~np.isnan(values), column, 'a point of the compass; set convention = "from"')
    table.refuse(abs(values) > 720, column, "which is no direction in degrees; correct it, or list it in `missing`")
    return values % 360


def says_calm(table: Table, column: int, values: np.ndarray) -> np.ndarray:
    """Return which rows have the word "calm", and not a measured 0."""
    calm = values == 0
    calm[calm] = table.cells[column, calm].apply(lambda text: text[0].isalpha() and key_of(text) in CALM, bool)
    return calm


def velocity(wind: WindSection, frame: Frame, speed: np.ndarray, direction: np.ndarray) -> Columns:
    """Return the wind's components along the mesh's axes, as `wind_x` and `wind_y`."""
    degrees = {"from": 270 - direction, "towards": 90 - direction, "anticlockwise-from-x": direction}[wind.convention]
    angle = np.radians(degrees % 360)
    along = np.array([np.cos(angle), np.sin(angle)])
    if frame.turn is not None and wind.convention != "anticlockwise-from-x":
        along = frame.turn @ along
    # Rounded, so that a wind along an axis has no component across it.
    return {"wind_x": speed * along[0].round(15) + 0.0, "wind_y": speed * along[1].round(15) + 0.0}


def bins(wind: WindSection, columns: Columns, counts: np.ndarray | None) -> np.ndarray:
    """Return each row's bin. Sectors are centred on multiples of their width, and calm is a bin of its own.

    Given how many times each row `counts`, speeds that are far from their bin's usual one get bins of their own too.
    The lightest winds would rule the harmonic mean, which is wrong for a field that is not proportional to 1/speed.
    """
    speed, moving = columns["speed"], columns["speed"] > 0
    width = wind.bin_degrees or 360
    sector = (columns["direction"] + width / 2 + 1e-9) % 360 // width
    group = distinct([np.where(moving, sector, -1), np.digitize(speed, sorted(wind.bin_speeds))], len(speed))[1]
    if counts is None:
        return group
    level = np.log(speed, np.zeros(len(speed)), where=moving) / np.log(FAR_SPEED)
    return distinct([group, np.trunc(level - mean(group, level, counts)[group]) + 0.0], len(speed))[1]


def bin_means(wind: WindSection, columns: Columns, counts: np.ndarray) -> Columns:
    """The columns with each row's values replaced by the means of its bin. A row counts so many times."""
    group = bins(wind, columns, counts)
    means = {name: mean(group, values, counts) for name, values in columns.items()}
    angle = np.radians(columns["direction"])
    sine, cosine = mean(group, np.sin(angle), counts), mean(group, np.cos(angle), counts)
    means["direction"] = np.degrees(np.arctan2(sine, cosine)) % 360
    with np.errstate(divide="ignore", over="ignore"):
        means["speed"] = 1 / mean(group, 1 / columns["speed"], counts)
    return {name: values[group] for name, values in means.items()}
