"""The weather of each reading in the open air, in SI units. Nothing is binned, and any number of winds may differ."""

from dataclasses import replace

import numpy as np

from pdeopt.readings.clock import read_clock
from pdeopt.readings.conditions import Conditions, Quantity, Wind
from pdeopt.readings.frame import Frame
from pdeopt.readings.readings import Readings
from pdeopt.readings.records import Records
from pdeopt.readings.wind import velocity
from pdeopt.study.atmosphere_section import CLASSES, AtmosphereSection
from pdeopt.tables.cells import TextCells
from pdeopt.tables.column_units import Kind
from pdeopt.tables.groups import distinct
from pdeopt.tables.numbers import BLANKS
from pdeopt.tables.units import METRE

STALLED = 0.5  # m/s. Vanes stall below this, so a blank direction then stands for a calm, and not for a gap.
NO_BACKGROUND = 0.01  # of the highest reading. A smaller background is lost under the knee of the plume misfit.
MANY = 20  # readings of a sensor give its own background, if the wind also takes the plume off it.
VEERING = 0.95  # The mean of the winds' unit vectors is shorter than this once they vary by over 18°.
LETTERS = np.array([*CLASSES, ""])


def weather_conditions(
    records: Records, quantities: dict[str, Quantity], wind: Wind, atmosphere: AtmosphereSection
) -> Conditions:
    """Each record has the weather of its own row. Leaves out those whose wind is not known."""
    frame, count = wind.frame, len(records)
    for quantity in quantities.values():
        if records.wind and quantity.table is records.wind.table:
            quantity.one_row_per_time()
    own = wind.fixed_columns(count) | {key: quantity.by_record() for key, quantity in quantities.items()}
    speed = own["speed"] * (frame.metres / frame.seconds)
    records.drop(np.isnan(speed), "the wind's speed is blank")
    records.drop(np.isnan(own["direction"]) & (speed >= STALLED), "the wind's direction is blank or variable")

    sigma_theta = _numbers(records, "sigma_theta", wind.keys.sigma_theta, Kind.ANGLE, frame)
    length = _numbers(records, "obukhov_length", atmosphere.obukhov_length, Kind.HEIGHT, replace(frame, length=METRE))
    letter = _classes(records, atmosphere.stability)
    clock = read_clock(records.table, records.row, frame)
    time = np.full(count, np.nan) if clock is None or clock.assumed else clock.seconds

    columns = [records.kept(each) for each in (time, speed, own["direction"], sigma_theta, length, letter)]
    first, index = distinct(columns, len(columns[0]))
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
    carried |= {quantity.header: records.kept(own[key]) for key, quantity in quantities.items()}
    for header, values in ("sigma_theta (deg)", sigma_theta), ("obukhov_length (m)", length):
        carried |= {} if np.isnan(values).all() else {header: values[index]}
    carried |= {"stability": TextCells.of(LETTERS.tolist())[letter[index]]} if any(LETTERS[letter]) else {}
    return Conditions([], index, carried, weather=weather)


def usual_background(readings: Readings) -> str | float:
    """Return the `background` of a study that gives none. Air holds some methane, for one, without any source."""
    lowest, highest = np.quantile(np.where(readings.below, 0, readings.value), [0.02, 1])
    if len(readings.value) < 2 or not abs(lowest) > NO_BACKGROUND * highest:
        return 0.0
    veers = abs(np.nan_to_num(np.exp(1j * readings.weather["direction"])).mean()) < VEERING
    return "per-sensor" if veers and np.median(np.bincount(readings.sensor)) >= MANY else "shared"


def _numbers(records: Records, name: str, key: float | str | None, kind: Kind, frame: Frame) -> np.ndarray:
    """Return each record's value of a key that is a number or a column, and by default the column of its own name."""
    if isinstance(key, float) or (key is None and not records.has(name)):
        return np.full(len(records), np.nan if key is None else key)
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
        return np.full(len(records), index[(key or "").lower()])
    table, row = records.holder(name := key or "stability")
    cells = table.cells[table.column(name, 'stability, which is not a class from "A" to "F" either')]
    found = cells.apply(lambda text: index.get(text.lower(), -1), int)[row]
    records.refuse(found < 0, name, "but should be one of Pasquill's classes, A to F, or blank")
    return found
