"""The weather of each reading in the open air, in SI units. Nothing is binned, and any number of winds may differ."""

from dataclasses import replace

import numpy as np

from pdeopt.errors import InputError
from pdeopt.readings.clock import read_clock
from pdeopt.readings.conditions import Conditions, Quantity, Wind, refuse_two_winds_at_once
from pdeopt.readings.frame import Frame
from pdeopt.readings.readings import Readings
from pdeopt.readings.records import Records
from pdeopt.readings.wind import Columns, velocity
from pdeopt.readings.wind_means import Periods
from pdeopt.study.atmosphere_section import CLASSES, AtmosphereSection
from pdeopt.tables.cells import TextCells
from pdeopt.tables.column_units import Kind
from pdeopt.tables.groups import distinct, renumbered
from pdeopt.tables.numbers import BLANKS
from pdeopt.tables.units import METRE

FASTEST = 120.0  # m/s. The strongest gust on record is 113.
STALLED = 0.5  # m/s. Vanes stall below this, so a blank direction then stands for a calm, and not for a gap.
NO_BACKGROUND = 0.01  # of the highest reading. A smaller background is lost under the knee of the plume misfit.
MANY = 20  # readings of a sensor give its own background, if the wind also takes the plume off it.
VEERING = 0.95  # The mean of the winds' unit vectors is shorter than this once they vary by over 18°.
LETTERS = np.array([*CLASSES, ""])


def weather_conditions(
    records: Records, quantities: dict[str, Quantity], wind: Wind, atmosphere: AtmosphereSection
) -> Conditions:
    """Each record has the weather of its row, or its period's mean wind. Leaves out those whose wind is not known."""
    frame = wind.frame
    refuse_two_winds_at_once(records, quantities)
    keys = {"sigma_theta": wind.keys.sigma_theta, "obukhov_length": atmosphere.obukhov_length}
    keys |= {"stability": atmosphere.stability}
    names = [*wind.keys.measured.values(), *(key if isinstance(key, str) else name for name, key in keys.items())]
    some, state = _one_for_each_row(records, names)
    own, sigma_theta = _winds(records, quantities, wind, some)
    speed = own["speed"] * (frame.metres / frame.seconds)
    records.drop(np.isnan(speed)[state], "the wind's speed is blank")
    records.drop((np.isnan(own["direction"]) & (speed >= STALLED))[state], "the wind's direction is blank or variable")

    in_metres = replace(frame, length=METRE)
    length = _numbers(records, "obukhov_length", atmosphere.obukhov_length, Kind.HEIGHT, in_metres)[some]
    letter = _classes(records, atmosphere.stability)[some]
    clock = read_clock(records.table, records.row[some], frame)
    time = np.full(len(some), np.nan) if clock is None or clock.assumed else clock.seconds

    state = records.kept(state)
    used, among = renumbered(state)
    columns = [each[used] for each in (time, speed, own["direction"], sigma_theta, length, letter)]
    first, index = distinct(columns, len(used))
    index = index[among]
    time, speed, direction, sigma_theta, length, letter = (each[first] for each in columns)
    heading = velocity(wind.keys, frame, np.ones(len(first)), direction)
    weather = {
        "time": time,
        "speed": speed,
        "direction": np.where(speed > 0, np.arctan2(heading["wind_y"], heading["wind_x"]), np.nan),
        "sigma_theta": np.radians(sigma_theta),
        "obukhov_length": length,
        "stability_class": LETTERS[letter],
    }
    carried: dict[str, np.ndarray | TextCells] = records.kept_times() if clock else {}
    carried |= {quantity.header: own[key][state] for key, quantity in quantities.items()}
    for header, values in ("sigma_theta (deg)", sigma_theta), ("obukhov_length (m)", length):
        carried |= {} if np.isnan(values).all() else {header: values[index]}
    carried |= {"stability": TextCells.of(LETTERS.tolist())[letter[index]]} if any(LETTERS[letter]) else {}
    return Conditions([], index, carried, weather=weather)


def _winds(
    records: Records, quantities: dict[str, Quantity], wind: Wind, some: np.ndarray
) -> tuple[Columns, np.ndarray]:
    """Return the speed and the direction of some records, and their sigma_theta. A faster log is averaged."""
    frame = wind.frame
    own = wind.fixed_columns(len(some)) | {key: each.values[each.row[some]] for key, each in quantities.items()}
    sigma_theta = _numbers(records, "sigma_theta", wind.keys.sigma_theta, Kind.ANGLE, frame)[some]
    logged = {key: each.values for key, each in quantities.items() if records.wind and each.table is records.wind.table}
    periods = Periods.of(records, records.row[some], frame) if logged.keys() == {"speed", "direction"} else None

    fastest, problem = FASTEST * frame.seconds / frame.metres, f"over {FASTEST:g} m/s, which no wind is"
    if wind.fixed.get("speed", 0) > fastest:
        raise InputError(f"wind.speed = {wind.fixed['speed']:g} is {problem}; check it, and [units]")
    if (speed := quantities.get("speed")) and (too_fast := speed.values > fastest).any():
        counts = periods is not None or np.bincount(speed.row, records.keep, len(too_fast)) > 0
        speed.table.refuse(too_fast & counts, speed.column, f"{problem}; check its unit, or list it in `missing`")

    if periods:
        own["speed"] = periods.mean(logged["speed"])
        moving = np.where(logged["speed"] > 0, logged["direction"], np.nan)
        own["direction"], sigma_theta = periods.direction(moving, sigma_theta)
        records.table.notes.append(f"{quantities['speed'].table.label}: averaged over the period of each reading")
    return own, sigma_theta


def usual_background(readings: Readings) -> str | float:
    """Return the `background` of a study that gives none. Air holds some methane, for one, without any source."""
    lowest, highest = np.quantile(np.where(readings.below, 0, readings.value), [0.02, 1])
    if len(readings.value) < 2 or not abs(lowest) > NO_BACKGROUND * highest:
        return 0.0
    veers = abs(np.nan_to_num(np.exp(1j * readings.weather["direction"])).mean()) < VEERING
    return "per-sensor" if veers and np.median(np.bincount(readings.sensor)) >= MANY else "shared"


def _one_for_each_row(records: Records, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return one record for each row that can have its own values of these columns, and each record's index into those.

    The sensors of a wide table share a row's weather, so a long record's need not be held for each of them.
    """
    rows = [records.row]
    if records.sensors and any(map(records.sensors.table.has, names)):
        rows.append(records.sensors.row)
    return distinct(rows, len(records))


def _numbers(records: Records, name: str, key: float | str | None, kind: Kind, frame: Frame) -> np.ndarray:
    """Return each record's value of a key that is a number or a column, and by default the column of its own name."""
    if isinstance(key, float) or (key is None and not records.has(name)):
        return np.broadcast_to(np.nan if key is None else key, len(records))
    table, row = records.holder(key or name)
    column = table.column(key or name, name)
    values = frame.converted(table.measurements(column), table, column, kind)[row]
    if kind is Kind.ANGLE:
        records.refuse((values < 0) | (values > 180), key or name, "but sigma_theta lies between 0 and 180 degrees")
    else:
        records.refuse(values == 0, key or name, "but an Obukhov length is never 0; leave it blank if it is not known")
    return values


def _classes(records: Records, key: str | None) -> np.ndarray:
    """Return each record's index into LETTERS."""
    index = dict.fromkeys(BLANKS, len(CLASSES)) | {letter.lower(): i for i, letter in enumerate(LETTERS)}
    if key in CLASSES or (key is None and not records.has("stability")):
        return np.broadcast_to(index[(key or "").lower()], len(records))
    table, row = records.holder(name := key or "stability")
    cells = table.cells[table.column(name, 'stability, which is not a class from "A" to "F" either')]
    found = cells.apply(lambda text: index.get(text.lower(), -1), int)[row]
    records.refuse(found < 0, name, "but should be one of Pasquill's classes, A to F, or blank")
    return found
