"""The unit that a column is stated to have: by the key `units`, in brackets, in a row of units, or in its name."""

import re
from enum import Enum

from pdeopt.tables.headers import key
from pdeopt.tables.table import Table
from pdeopt.tables.units import Unit


class Kind(Enum):
    """What a column measures, with the powers of length and time in its unit."""

    POSITION = "a length", 1, 0  # in the mesh's unit, which on a map may not be the study's
    HEIGHT = "a height", 1, 0
    TIME = "a time", 0, 1
    SPEED = "a speed", 1, -1
    DIFFUSIVITY = "a diffusivity", 2, -1
    RATE = "a rate", 0, -1
    ANGLE = "an angle", 0, 0
    VALUE = "a reading", 0, 0
    DEVIATION = "a deviation", 0, 0

    def __init__(self, noun: str, length: int, time: int) -> None:
        self.noun, self.length, self.time = noun, length, time


_LENGTH = r"(?:[kcm]?m|ft|feet|(?:kilo)?met(?:er|re)s?|miles)"
_TIME = r"(?:m?s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?|days?)"
_CONCENTRATION = r"(?:pp[mbt]v?|[kmμun]?(?:g|mol)_(?:per_)?(?:m[23]|l1?|mol1?))"
_SPEEDS = {"m/s": "ms|mps", "km/h": "kmh|kph|kmph|kmhr", "mi/h": "mph", "ft/s": "fps", "knot": "kn|kts?|knots?|knt"}
# Outside brackets, only these count as units, so that `speed_min` is not in minutes and `mast_s` not in seconds.
_IN_NAME = {
    Kind.POSITION: rf"_({_LENGTH})$",
    Kind.HEIGHT: rf"_({_LENGTH})$",
    Kind.TIME: rf"(?:^|_)({_TIME})$",
    Kind.SPEED: rf"(?:_|(?=mph|kmh|kph|knots|knt))({'|'.join(_SPEEDS.values())}|{_LENGTH}_(?:per_)?{_TIME})1?(?:_|$)",
    Kind.DIFFUSIVITY: rf"_({_LENGTH}2_(?:per_)?{_TIME})1?$",
    Kind.RATE: rf"_(per_{_TIME})$",
    Kind.ANGLE: r"_(deg|degrees|rad|radians)(?:_|$)",
    Kind.VALUE: rf"_({_CONCENTRATION})$",
    Kind.DEVIATION: rf"_({_CONCENTRATION})$",
}


def stated_unit(table: Table, column: int, kind: Kind) -> Unit:
    """The unit of a column that measures this kind of thing. It is empty if nothing states one."""
    header, text = table.headers[column], table.unit_by_key(column)
    if text is None:
        text = header.unit if Unit.of(header.unit) else _in_name(header.name, kind)
    if kind not in (Kind.VALUE, Kind.DEVIATION):  # among readings, mM is not mm
        text = text.lower()
    if kind is Kind.SPEED:
        for unit, spellings in _SPEEDS.items():
            text = re.sub(rf"(?<![a-z/])(?:{spellings})(?:\^?[-−]1|⁻¹)?(?![a-z/])", unit, text)
    return Unit.of(text)


def _in_name(name: str, kind: Kind) -> str:
    """The unit in a name such as `speed_m_s`, where all that follows its first word divides."""
    match = re.search(_IN_NAME[kind], key(name))
    return re.sub(r"_?per_|_", "/", match[1]) if match else ""
