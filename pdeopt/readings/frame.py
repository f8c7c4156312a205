"""A study's units and directions, and the conversion of a table's columns to them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study.data_sections import SiteSection, UnitsSection
from pdeopt.tables.column_units import Kind, stated_unit
from pdeopt.tables.table import Table
from pdeopt.tables.units import DEGREE, METRE, SECOND, Conversion, Unit, conversion, is_known

FOOT, SURVEY_FOOT = Unit.of("ft"), Unit.of("ftUS")
_MAP_UNITS = {1.0: METRE, 0.3048: FOOT, 0.304800609601: SURVEY_FOOT, 1000.0: Unit.of("km")}


class Column(NamedTuple):
    """A column that the study uses, and what it measures."""

    table: Table
    index: int  # type: ignore[assignment]
    kind: Kind


@dataclass(frozen=True)
class Frame:
    """A study's units and its place on the Earth. In a study of pure numbers, all of the units are empty."""

    length: Unit = field(default_factory=Unit)  # of the physics
    time: Unit = field(default_factory=Unit)
    strength: Unit = field(default_factory=Unit)
    value: Unit = field(default_factory=Unit)  # of the readings
    mesh: Unit = field(default_factory=Unit)  # of positions: the map's, or else `length`
    site: SiteSection | None = None
    turn: np.ndarray | None = None  # (2, 2) from east and north to the mesh's axes, if they differ

    @property
    def labels(self) -> dict[str, str]:
        """The units of results, where they are known."""
        units = {"length": self.mesh, "time": self.time, "strength": self.strength, "value": self.value}
        return {name: str(unit) for name, unit in units.items() if unit}

    def unit_of(self, kind: Kind) -> Unit:
        own = {Kind.POSITION: self.mesh, Kind.ANGLE: DEGREE, Kind.VALUE: self.value, Kind.DEVIATION: self.value}
        return own.get(kind, self.length**kind.length * self.time**kind.time)

    def conversion_of(self, table: Table, column: int, kind: Kind) -> Conversion:
        old, new = stated_unit(table, column, kind), self.unit_of(kind)
        # Headers say ft for either foot, and the two are metres apart at the size of a map's coordinates.
        if not old or not new or (kind is Kind.POSITION and (old, new) == (FOOT, SURVEY_FOOT)):
            return Conversion()
        relative = kind is Kind.DEVIATION and str(old) == "%" and old != new  # of the reading, and not a hundredth
        if relative or (found := conversion(old, new)) is None:
            header = table.headers[column]
            problem = f"cannot be converted to {new}" if is_known(old) else "is not a known unit"
            fix = f'correct the header, or state the true unit, as in units = {{ "{header.text}" = "{new}" }}'
            fix += ', where "" takes the numbers as they are'
            raise InputError(f"{table.label}: {header.text!r} is {kind.noun} in {str(old)!r}, which {problem}; {fix}")
        return Conversion(found.factor) if kind is Kind.DEVIATION else found

    def converted(self, values: np.ndarray, table: Table, column: int, kind: Kind) -> np.ndarray:
        """The values of a column in the study's unit. The table's notes say so, if that is another."""
        factor, offset = self.conversion_of(table, column, kind)
        if (factor, offset) == (1, 0):
            return values
        change = f"{table.headers[column].text} is converted from {stated_unit(table, column, kind)}"
        change += f" to {self.unit_of(kind)}"
        if change not in table.changes:
            table.changes.add(change)
            table.notes.append(f"{table.label}: {change}")
        return values * factor + offset

    def header_of(self, table: Table, column: int, kind: Kind) -> str:
        """A header that is true of the converted column."""
        header, unit = table.headers[column], self.unit_of(kind)
        same = self.conversion_of(table, column, kind) == Conversion() and table.unit_by_key(column) is None
        return header.text if same or not unit else f"{header.plain_name} ({unit})"

    @property
    def seconds(self) -> float:
        """The study's unit of time, in seconds."""
        return _size(self.time or SECOND, SECOND, "time")

    @property
    def metres(self) -> float:
        """The study's unit of length, in metres."""
        return _size(self.length or METRE, METRE, "length")


def choose_frame(
    keys: UnitsSection, columns: Iterable[Column], site: SiteSection | None = None, unit: str | None = None
) -> Frame:
    """Take each unit from `[units]`, or else from the headers if they agree, or else take metres and seconds.

    `unit` is the key of `[readings]`.
    """
    stated = [(column, found) for column in columns if (found := stated_unit(*column))]
    length, time, strength = (_of_key(name, text) for name, text in keys)
    value = Unit.of(unit) if unit else _unit_of_values([each for each in stated if each[0].kind is Kind.VALUE])
    of_map = _MAP_UNITS.get(round(site.metres, 12), Unit(METRE.powers, site.metres)) if site and site.crs else Unit()

    lengths, times = _named_by_headers(stated, length, FOOT if of_map == SURVEY_FOOT else of_map)
    if site and not site.crs and not any(_is_horizontal(column) for column, _ in stated):
        lengths.add(METRE)
    if site and of_map and of_map != METRE and not length and len(lengths) != 1:
        raise InputError(
            f"site.crs = {site.crs!r} has its coordinates in {of_map}; say which unit the speeds, the diffusivity and "
            f'the sources\' width have, as [units] length = "m" or length = "{of_map}"'
        )
    if not (stated or length or time or strength or value):
        return Frame(mesh=of_map or (METRE if site else Unit()), site=site)
    length = length or (lengths.pop() if len(lengths) == 1 else METRE)
    time = time or (times.pop() if len(times) == 1 else SECOND)
    if site and not site.crs:
        site = site.with_unit(_size(length, METRE, "length"))
    return Frame(length, time, strength, value, of_map or length, site)


def _is_horizontal(column: Column) -> bool:
    return column.kind is Kind.POSITION and not re.search("z|height", column.table.headers[column.index].stem)


def _named_by_headers(stated: list[tuple[Column, Unit]], given: Unit, of_map: Unit) -> tuple[set[Unit], set[Unit]]:
    """The units of length and of time that the headers name.

    Weather records give km/h or mph whatever the site's plan is drawn in. So a speed names its own units only if its
    length is that of the coordinates, and otherwise it names metres and seconds.
    """
    lengths = {Unit(unit.powers) for column, unit in stated if column.kind in (Kind.POSITION, Kind.HEIGHT)}
    times = {Unit(unit.powers) for column, unit in stated if column.kind is Kind.TIME}
    drawn_in = {given} if given else {*lengths, of_map} - {Unit()} or {METRE}
    for (_, _, kind), unit in stated:
        if kind.time < 0:
            by_power = {power: Unit(((symbol, 1),)) for symbol, power in unit.powers}
            own = -1 in by_power and (not kind.length or by_power.get(kind.length) in drawn_in)
            times.add(by_power[-1] if own else SECOND)
            lengths.update([by_power[kind.length] if own else METRE] if kind.length else [])
    return lengths, times


def _unit_of_values(stated: list[tuple[Column, Unit]]) -> Unit:
    """Return the unit that the sensors' columns agree on.

    Brackets that differ and hold no unit at all, as in "A (roof)" and "B (gate)", are part of the names.
    """
    headers = {unit: column for column, unit in stated}
    if len(headers) > 1 and not any(map(is_known, headers)):
        return Unit()
    first, *others = headers or [Unit()]
    for other in others:
        if conversion(other, first) != Conversion():
            table = headers[first].table
            found = " but ".join(f"{table.headers[headers[u].index].text!r} is in {u}" for u in (first, other))
            fix = f'say which the study\'s own numbers have, as [readings] unit = "{first}"'
            raise InputError(f"{table.label}: {found}; {fix}")
    return first


def _of_key(name: str, text: str | None) -> Unit:
    if text is None:
        return Unit()
    unit = Unit.of(text)
    if not unit or not is_known(unit):
        example = {"length": "m", "time": "s", "strength": "kg/h"}[name]
        raise InputError(f'units.{name} = {text!r} is not a known unit; give one such as "{example}"')
    if name != "strength":
        _size(unit, METRE if name == "length" else SECOND, name)
    return unit


def _size(unit: Unit, base: Unit, name: str) -> float:
    if (found := conversion(unit, base)) is None:
        raise InputError(f'{str(unit)!r} is not a unit of {name}; give one, such as [units] {name} = "{base}"')
    return found.factor
