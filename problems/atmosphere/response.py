"""The open air as a `LinearResponse`: what the sensors read of unit sources, in kg/m³ for each kg/s.

There are m readings, each of one sensor under one condition of the weather, and k sources, each given by x, y and z.
All solves happen on construction. A reading then costs two indices of memory, and a look-up for each source.
"""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pdeopt.errors import InputError
from pdeopt.problem import SourceSpace
from pdeopt.problems.atmosphere.plume import ALL, CONSTANTS, POSITION, VALUE, Plume
from pdeopt.problems.atmosphere.sensors import HIGHEST, NODES, Sensors
from pdeopt.problems.atmosphere.splines import Levels
from pdeopt.problems.atmosphere.vertical import (
    GROUND,
    HEIGHT_STEP,
    ROUGHNESSES,
    STABILITIES,
    STABILITY_STEP,
    Adjoints,
    graded,
    ungraded,
)
from pdeopt.problems.atmosphere.weather import Weather, complete

NARROWEST = 0.05  # m. A point source is given this width, which keeps its field finite.
BLOCK = 12_000  # Look-ups made at once: enough to hide Python's overhead, and few enough to stay in the cache.
NEAR = 50.0  # m. Within the sensors' own extent and this much more, plumes are narrow and the lattice is even.
CATALOGUE_WORK = 8e6  # Look-ups, which take about half a second, and at most 64 MB.
CATALOGUE_SIZE = 16, 2500  # The fewest places that are of use as starts, and the most that a search gains from.


class OpenAir:
    """Plumes over flat ground. Reading i is that of `sensor[i]` under `condition[i]`.

    `region` holds the two corners of the box in which sources may lie. Their height is given if the corners' z are
    equal, and sought otherwise. `width` is a source's horizontal standard deviation.

    The region and the sources may be in other coordinates, such as feet or a map's. The symmetric matrix `to_metres`
    then leads from those to metres, and keeps z apart from x and y.

    `constants` declares the model's uncertain constants, and `values` has those at which this response stands.
    """

    free = True
    solves = len(STABILITIES) * len(ROUGHNESSES)
    _catalogue_share = 1.0

    def __init__(
        self,
        sensors: Sensors,
        weather: Weather,
        sensor: np.ndarray,
        condition: np.ndarray,
        region: ArrayLike,
        width: float = 0.0,
        strength: tuple[float, float] = (0.0, np.inf),
        to_metres: np.ndarray | None = None,
    ) -> None:
        self._to_metres, self._width = np.eye(3) if to_metres is None else to_metres, max(width, NARROWEST)
        box = _checked_box(region, width, self._to_metres[2, 2])
        self.space = SourceSpace(box, strength, width / self._to_metres[0, 0], _anywhere)
        self._source_heights = box[:, 2] * self._to_metres[2, 2]
        self.sensors, self.conditions = sensors, complete(weather)
        self.constants = self.conditions.constants
        self.values: Mapping[str, float] = dict.fromkeys(CONSTANTS, 0.0)
        self.sensor, self.condition = sensor, condition
        self._heights = np.array([sensors.start[:, 2], sensors.far_end[:, 2]])
        self._stabilities = Levels.covering(self.conditions.stability, STABILITY_STEP)
        levels = Levels.covering(graded(self._heights), HEIGHT_STEP, between=sensors.sloping)
        self._adjoints = Adjoints(self.conditions.roughness, weather.height, levels, self._source_heights)

    def at(self, constants: Mapping[str, float]) -> Self:
        """Return the response at other values of some constants. It shares this one's solutions and its catalogue."""
        if unknown := constants.keys() - self.values.keys():
            raise ValueError(f"the open air has no constant {min(unknown)!r}; it has {', '.join(CONSTANTS)}")
        other = copy(self)
        other.values = {**self.values, **constants}
        return other

    def variant(self, heading: np.ndarray, region: np.ndarray, share: float) -> Self:
        """Return the response under other headings, in a region of the same heights, with a share of the catalogue."""
        other = self.for_readings(self.sensor, self.condition)
        other.conditions, other.space = replace(self.conditions, heading=heading), replace(self.space, box=region)
        other._catalogue_share = share
        return other

    def for_readings(self, sensor: np.ndarray, condition: np.ndarray) -> Self:
        """Return the response of other pairs of these sensors and conditions, such as a part of a long record."""
        other = copy(self)
        vars(other).pop("catalogue", None)
        other.sensor, other.condition = sensor, condition
        return other

    @property
    def base(self) -> np.ndarray:
        return np.zeros(len(self.sensor))

    @cached_property
    def catalogue(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Sources on a lattice and their responses, or None if the readings are too many for a useful lattice.

        The constants are at their priors' means, which is close enough for a search's starts.
        """
        work = len(self.sensor) + (len(NODES) - 1) * int(self.sensors.is_beam[self.sensor].sum())
        fewest, most = CATALOGUE_SIZE
        if work * fewest > CATALOGUE_WORK:
            return None
        places = np.vstack([self.sensors.start, self.sensors.far_end])[:, :2] @ np.linalg.inv(self._to_metres[:2, :2])
        middle = (places.min(axis=0) + places.max(axis=0)) / 2
        reach = np.ptp(places, axis=0).max() + NEAR / self._to_metres[0, 0]
        size = max(int(self._catalogue_share * min(CATALOGUE_WORK / max(work, 1), most)), fewest)
        sources = lattice(_drawn_in(self.space.box, middle, reach), size)
        sources = _drawn_in(sources, middle, reach, undo=True)
        return sources, self.at(dict.fromkeys(CONSTANTS, 0.0)).respond(sources, False)[:, 0]

    def respond(self, sources: np.ndarray, derivatives: bool) -> np.ndarray:
        """Return (k, 1, m) responses, or (k, 4, m) with their derivatives by x, y and z (zero for a given height)."""
        return self._respond(sources, POSITION if derivatives else VALUE)

    def linearise(self, sources: np.ndarray) -> np.ndarray:
        """Return the rows of `respond` and then the derivatives by each of the `constants`, in one pass: (k, 12, m)."""
        return self._respond(sources, ALL)

    def pull_back(self, sources: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.respond(sources, True)[:, 1:] @ weights

    def predict(self, sources: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        return strengths @ self.respond(sources, False)[:, 0]

    def cell_size(self, point: np.ndarray) -> np.ndarray:
        """Return the narrowest source's width along x and y, where nothing is meshed, and the cells' height."""
        metres = self._to_metres.diagonal()
        return np.array([NARROWEST, NARROWEST, HEIGHT_STEP * (point[2] * metres[2] + GROUND)]) / metres

    def field(
        self, sources: np.ndarray, strengths: np.ndarray, reading: int, x: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        """Return the (len(y), len(x)) concentration under one reading's weather, at the mean height of its sensor."""
        along_x, along_y = self._to_metres[:2, :2] @ [1, 1j]
        grid = (x * along_x + y[:, None] * along_y).ravel()
        height = np.full(len(grid), self._heights[:, self.sensor[reading]].mean())
        condition = np.full(len(grid), self.condition[reading])
        total = np.zeros(len(grid))
        for (east, north, up), strength in zip(sources @ self._to_metres, strengths, strict=True):
            total += strength * self._plume(up).at_points(grid - complex(east, north), height, condition, VALUE)[0]
        return total.reshape(len(y), len(x))

    def _plume(self, height: float) -> Plume:
        low, high = self._source_heights
        if not low - 1e-6 <= height <= high + 1e-6:
            raise ValueError(f"a source is {height:g} m high, but the region's heights run from {low:g} to {high:g} m")
        vertical = self._adjoints.slice(height, self._stabilities, self.values["stability"], self.values["roughness"])
        return Plume(vertical, self.conditions, self.values, self._width, height)

    def _respond(self, sources: np.ndarray, rows: int) -> np.ndarray:
        sources, result = sources @ self._to_metres, np.empty((len(sources), rows, len(self.sensor)))
        places, starts, ends = (p[:, 0] + 1j * p[:, 1] for p in (sources, self.sensors.start, self.sensors.far_end))
        is_beam = self.sensors.is_beam[self.sensor]
        points, beams = np.flatnonzero(~is_beam), np.flatnonzero(is_beam)
        for height in np.unique(sources[:, 2]):
            plume, level = self._plume(height), np.flatnonzero(sources[:, 2] == height)
            for source, reading in _pairs(level, points, BLOCK):
                sensor, condition = self.sensor[reading], self.condition[reading]
                offset = starts[sensor] - places[source]
                result[source, :, reading] = plume.at_points(offset, self._heights[0, sensor], condition, rows).T
            for source, reading in _pairs(level, beams, BLOCK // len(NODES)):
                sensor, condition = self.sensor[reading], self.condition[reading]
                offset, span = starts[sensor] - places[source], ends[sensor] - starts[sensor]
                result[source, :, reading] = plume.along_beams(
                    offset, span, self._heights[:, sensor], condition, rows
                ).T
        if rows >= POSITION:
            result[:, VALUE:POSITION] = self._to_metres @ result[:, VALUE:POSITION]
        return result


def _drawn_in(points: np.ndarray, middle: np.ndarray, reach: float, undo: bool = False) -> np.ndarray:
    """Shrink each x and y beyond the reach of the middle to its logarithm, so that a large region has few far cells."""
    offsets = points[:, :2] - middle
    beyond = np.maximum(np.abs(offsets) / reach - 1, 0)
    change = reach * np.sign(offsets) * ((np.expm1(beyond) if undo else np.log1p(beyond)) - beyond)
    return np.c_[points[:, :2] + change, points[:, 2]]


def lattice(box: np.ndarray, most: int) -> np.ndarray:
    """Return the (n, 3) centres of at most so many cells that fill a box, and are about square from above."""
    low, high = graded(box[:, 2])
    layers = int(np.clip(np.ceil(high - low), 1, max(most ** (1 / 3) // 2, 1)))  # Heights up to a factor e apart.
    each, (east, north) = most // layers, box[1, :2] - box[0, :2]
    columns = int(np.clip(np.sqrt(each * east / north) if north else each * (east > 0), 1, each))
    counts = columns, each // columns if north else 1, layers
    ends = (*box[:, 0],), (*box[:, 1],), (low, high)
    x, y, z = (a + (b - a) * (np.arange(n) + 0.5) / n for (a, b), n in zip(ends, counts, strict=True))
    return np.stack(np.meshgrid(x, y, np.clip(ungraded(z), *box[:, 2]), indexing="ij"), -1).reshape(-1, 3)


def _pairs(sources: np.ndarray, readings: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield every pair of a source and a reading, in blocks of this size."""
    total = len(sources) * len(readings)
    for first in range(0, total, size):
        source, reading = np.divmod(np.arange(first, min(first + size, total)), len(readings))
        yield sources[source], readings[reading]


def _anywhere(centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Allow every centre, since open ground has no obstacles."""
    return centres, np.tile(np.eye(3), (len(centres), 1, 1))


def _checked_box(region: ArrayLike, width: float, metres: float) -> np.ndarray:
    box = np.array(region, float)
    if box.shape != (2, 3) or not np.isfinite(box).all() or (box[0] > box[1]).any():
        raise InputError(f"the sources' region is {box.tolist()}; give its lowest x, y and z, and then its highest")
    if box[0, 2] < 0 or box[1, 2] * metres > HIGHEST:
        raise InputError(f"the sources' heights are {box[:, 2].tolist()}; give heights from 0 to {HIGHEST:g} m")
    if not 0 <= width < np.inf:
        raise InputError(f"the sources' width is {width:g}; give a finite width of zero or more")
    return box
