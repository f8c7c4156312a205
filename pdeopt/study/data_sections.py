"""The sections of a study that describe its tables: [units], [readings], [wind] and [site]."""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PlainValidator, field_validator, model_validator

from pdeopt.study.key_types import AnyCase, Count, File, Number, Positive, Section, Select, fold, is_finite

KARMAN = 0.4  # von Kármán's constant, in the logarithmic wind profile


def _background(value: Any) -> str | float:
    if is_finite(value):
        return float(value)
    if fold(value) in ("per-sensor", "shared", "drifting"):
        return fold(value)
    raise ValueError('give "per-sensor", "shared", "drifting" or a number')


def _number_or_column(value: Any) -> str | float:
    if is_finite(value):
        return float(value)
    if isinstance(value, str) and value.strip():
        return value
    raise ValueError("give a number, or a column's header in quotes")


def _number_or_word(value: Any) -> str | float:
    if is_finite(value):
        return float(value)
    if isinstance(value, str):
        return value
    raise ValueError("give a number, or a word in quotes")


NumberOrColumn = Annotated[float | str, PlainValidator(_number_or_column)]


class UnitsSection(Section):
    """The units of the study's own numbers, and of the results. Tables are [converted](units.md) to them."""

    length: str | None = None
    """Such as `"m"` or `"ft"`. Default: the one that all headers agree on, or else metres."""
    time: str | None = None
    """Such as `"s"` or `"h"`. Default: the one that all headers agree on, or else seconds."""
    strength: str | None = None
    """Of a source, such as `"kg/h"`. The field is then in that amount, here kg, for each unit of area or volume.
    Default with `[atmosphere]`: kg/h."""


class TableLayout(Section):
    """What a table cannot always show by itself."""

    columns: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    """The header of each column that goes by another name, such as `{ value = "CH4 (ppm)" }`."""
    units: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    """The unit of each column whose header has none, or one that is not known, such as `{ speed = "knots" }`."""
    sheet: str | None = None
    """The sheet of a workbook. By default, the one whose header fits best."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for a file in which a number such as 1,234 could be read in two ways."""


class VelocityTable(TableLayout):
    file: File


class TableFormat(TableLayout):
    """What a logger's table cannot always show by itself: its layout, its clock and its codes."""

    date_order: Annotated[Literal["day-first", "month-first", "year-first"], AnyCase] | None = None
    """The order within dates, for a file in which a date such as 01/02/2024 could be read in two ways."""
    timezone: str | None = None
    """The zone of timestamps that have none, such as `"Europe/Berlin"` or `"-08:00"`. Default: the header's."""
    stamp: Annotated[Literal["start", "end"], AnyCase] | None = None
    """Which end of its period a row's time marks. Default: the start, unless the header has the word "end"."""
    missing: list[Annotated[float | str, PlainValidator(_number_or_word)]] | None = None
    """Numbers and words that the logger writes for no value, beside the usual ones, such as `[-1, "off"]`. With `[]`,
    every number counts as measured."""

    @property
    def missing_numbers(self) -> list[float]:
        """The numbers among `missing`, with those that are given in quotes."""
        entries = [str(entry).strip() for entry in self.missing or ()]
        return [float(entry) for entry in entries if re.fullmatch(r"[+-]?\d*\.?\d+(e[+-]?\d+)?", entry, re.I)]


class ReadingsSection(TableFormat):
    """Measurements to explain: minimise 1/2 sum weight (scale u + background - value)²."""

    file: File
    """A CSV file, workbook or Parquet file with one row a reading or, given `sensors`, with one column a sensor."""
    unit: str | None = None
    """Of the readings where the header does not say, and of this table's numbers. Other units are converted to it."""
    scale: Number = 1.0
    """The reading that a field of 1 gives. Default: 1, or what follows from the units of strength and readings."""
    background: Annotated[Literal["per-sensor", "shared", "drifting"] | float, PlainValidator(_background)] = 0.0
    """What sensors read without sources: a number, or fitted, as "per-sensor" or "shared". Default: 0 or, with
    `[atmosphere]`, [fitted if the readings show one](atmosphere.md#comparing-readings). With `intermittent` it may be
    "drifting", which is then the default."""
    misfit: Annotated[Literal["squares", "log", "robust", "plume"], AnyCase] = "squares"
    """How readings are compared: "log" suits values of many magnitudes, "robust" discounts outliers, and "plume" is
    linear near the background and logarithmic above. Default: "squares", or "plume" with `[atmosphere]`."""
    floor: Positive | None = None
    """The "log" misfit compares log(value + floor). Default: 1% of the largest reading. For "plume" it is where
    the logarithm takes over, by default at 5% of the largest excess over the background."""
    sensors: File | None = None
    """A table of the sensors' names and positions, for readings that give only the names."""
    sensors_sheet: str | None = None
    """The sheet of `sensors`. By default, the one whose header fits best."""
    detection_limit: Positive | None = None
    """Readings under this value, or marked as not detected, say only that the value was below it."""
    select: Select | None = None
    """A formula of the columns, such as `'speed > 1 and flag == "ok"'`. Readings for which it is 0 are left out."""

    @field_validator("scale")
    @classmethod
    def _not_zero(cls, scale: float) -> float:
        if scale == 0:
            raise ValueError("with a scale of 0 no source shows in the readings; give the reading of a field of 1")
        return scale

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.file, self.sensors) if path]


class WindSection(TableFormat):
    """Wind as speed and direction. Gives formulas `wind_x`, `wind_y` and `speed`."""

    convention: Annotated[Literal["from", "towards", "anticlockwise-from-x"], AnyCase]
    """What a direction means: the compass bearing that the wind blows "from" or "towards", or the angle of its
    velocity, "anticlockwise-from-x". North is true north with `[site]`, and otherwise +y."""
    speed: NumberOrColumn = "speed"
    """A number, or the column that holds the speed."""
    direction: NumberOrColumn = "direction"
    """A number, or the column that holds the direction, in degrees."""
    height: Positive | None = None
    """With `[atmosphere]`: that of the anemometer above the ground. Default: 2 m."""
    sigma_theta: NumberOrColumn | None = None
    """The standard deviation of the direction within a reading, in degrees, as a number or a column. On a mesh it is
    `physics.sigma_theta`. Default with `[atmosphere]`: a column of this name, or else from the record of directions or
    the stability."""
    file: File | None = None
    """A table of the wind by time. Without it, the columns are those of the readings."""
    select: Select | None = None
    """A formula that chooses the rows of `file`, such as `'station == "EDDM"'`."""
    bin_degrees: Annotated[Positive, Field(ge=0.01, le=360)] | None = None
    """Groups the wind into sectors of this width, each with one operator."""
    bin_speeds: list[Positive] = []  # noqa: RUF012 (pydantic copies it)
    """Speeds at which each sector is split further."""
    min_count: Count = 1
    """In a steady study, a sensor's readings in a bin are left out if they are fewer than this."""
    profile: File | None = None
    """A table of `speed` by height `z`, in place of `speed`. Its logarithmic fit gives formulas `u_star` and `z0`."""

    @model_validator(mode="before")
    @classmethod
    def _has_convention(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.keys() <= cls.model_fields.keys() - {"convention"}:
            raise ValueError(
                'say what a direction means: convention = "from" (a compass bearing, as weather stations give it), '
                '"towards" (a compass bearing) or "anticlockwise-from-x" (the angle of the velocity)'
            )
        return keys

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if isinstance(self.speed, float) and self.speed < 0:
            raise ValueError(f"speed = {self.speed:g} is negative; turn the direction by 180 degrees instead")
        if isinstance(self.sigma_theta, float) and not 0 <= self.sigma_theta <= 180:
            raise ValueError(
                f"sigma_theta = {self.sigma_theta:g} is no deviation of a direction; give 0 to 180 degrees"
            )
        if self.profile and "speed" in self.model_fields_set:
            raise ValueError("the profile gives the speed; remove `speed` or `profile`")
        if self.bin_degrees is None and (self.bin_speeds or self.min_count > 1):
            raise ValueError("bin_speeds and min_count need sectors; add, for example, bin_degrees = 10")
        if self.select and not self.file:
            raise ValueError("`select` chooses rows of the wind's `file`; add that, or move the key to [readings]")
        if self.file and not self.measured:
            raise ValueError("speed and direction are both fixed, so `file` is not used; remove it, or name a column")
        return self

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.file, self.profile) if path]

    @property
    def names(self) -> tuple[str, ...]:
        """What this section gives to formulas."""
        return ("wind_x", "wind_y", "speed", *(("u_star", "z0") if self.profile else ()))

    @property
    def measured(self) -> dict[str, str]:
        """The column of "speed" and of "direction", where they come from one."""
        keys = ["direction"] if self.profile else ["speed", "direction"]
        return {key: column for key, column in self if key in keys and isinstance(column, str)}

    def velocity(self, dim: int) -> list[str]:
        """Formulas for this wind's velocity. In 3D it follows the profile, if there is one, from the ground z = 0."""
        shape = f" / speed * u_star / {KARMAN} * log(1 + max(z, 0) / z0)" if self.profile and dim == 3 else ""
        return [f"wind_x{shape}", f"wind_y{shape}", "0"][:dim]


class Origin(Section):
    """A place on the Earth, in WGS 84."""

    latitude: Annotated[Number, Field(ge=-90, le=90)]
    """Degrees north."""
    longitude: Annotated[Number, Field(ge=-180, le=180)]
    """Degrees east."""


class SiteSection(Section):
    """Where the mesh lies on the Earth, so that tables and results can use latitude and longitude."""

    crs: str | None = None
    """The projected system of the mesh's coordinates, such as "EPSG:32630"."""
    origin: Origin | None = None
    """Or the place of the mesh's (0, 0), for coordinates with x east and y north, by default in metres."""
    _metres: float = 1.0  # in one unit of the mesh around an origin

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if (self.crs is None) == (self.origin is None):
            raise ValueError('give either crs = "EPSG:..." or origin = { latitude = ..., longitude = ... }')
        if self.crs is not None and not self._projection.target_crs.is_projected:
            raise ValueError(f"crs = {self.crs!r} is not a map projection; give the mesh's, such as its UTM zone")
        return self

    @cached_property
    def _projection(self) -> Any:
        import pyproj

        crs = self.crs
        if self.origin:
            crs = f"+proj=aeqd +lat_0={self.origin.latitude} +lon_0={self.origin.longitude} +datum=WGS84"
        try:
            return pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
        except pyproj.exceptions.ProjError:
            raise ValueError(f'crs = {crs!r} is not a known system; give a code such as "EPSG:32630"') from None

    @property
    def metres(self) -> float:
        """How many metres one unit of the mesh is, in name. A map's scale is not quite true to that."""
        return self._projection.target_crs.axis_info[0].unit_conversion_factor if self.crs else self._metres

    def with_unit(self, metres: float) -> Self:
        """The same origin, for a mesh whose unit is so many metres."""
        copy = self.model_copy()
        copy._metres = metres
        return copy

    def to_degrees(self, positions: np.ndarray) -> np.ndarray:
        """(n, 2) longitude and latitude of (n, 2 or 3) positions in the mesh."""
        return self._transform(np.multiply(positions, self._metres), "INVERSE")

    def to_mesh(self, degrees: np.ndarray) -> np.ndarray:
        """(n, 2) positions in the mesh of (n, 2) longitude and latitude."""
        return self._transform(degrees, "FORWARD") / self._metres

    def _transform(self, points: np.ndarray, direction: str) -> np.ndarray:
        first, second = np.asarray(points, float).T[:2].tolist()
        return np.column_stack(self._projection.transform(first, second, direction=direction))
