"""The P places that can leak, and what the sensors read of a unit source at each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pdeopt.inference.events.evidence import Evidence
from pdeopt.inference.events.record import Record
from pdeopt.problem import SourceSpace

BESIDE_CANDIDATES, ALONE = 80, 250  # Places of the lattice: enough to notice a stranger, and enough to locate each.
SAMPLE = 500  # Steps that give a percentile closely enough.

# From (k, d) places, the numbers of m readings and a turn of the wind, to the (k, m) responses.
type Respond = Callable[[np.ndarray, np.ndarray | slice, float], np.ndarray]


@dataclass(frozen=True)
class Site:
    """The first `candidates` of the places are named equipment. The others are a lattice, which stands for anywhere."""

    respond: Respond
    space: SourceSpace
    places: np.ndarray  # (P, d)
    candidates: int
    spacing: np.ndarray  # (d,), of the lattice. It is zero along an axis that the lattice does not span.
    turn_std: float = 0.0  # The prior standard deviation of the vane's error, which is zero if the wind is given.
    scale_std: float = 0.0  # That of the logarithm of the response's overall scale, in any one event.
    turn: float = 0.0  # The angle that is added to the wind's direction.
    turn_support: float = 1.0  # The turn's probability without one source's evidence, over that with it.

    @classmethod
    def of(
        cls,
        respond: Respond,
        space: SourceSpace,
        candidates: np.ndarray,
        box: np.ndarray,
        turn_std: float = 0,
        scale_std: float = 0,
    ) -> Self:
        """Return the site of (k, d) candidates, where k may be 0, with a lattice that fills a (2, d) box."""
        low, high = box
        sides, most = high - low, BESIDE_CANDIDATES if len(candidates) else ALONE
        counts = np.ones(len(sides), int)
        while sides.any() and counts.prod() < most:  # The longest side of a cell is divided further.
            counts[(sides / counts).argmax()] += 1
        lattice = low + (np.indices(tuple(counts)).reshape(len(sides), -1).T + 0.5) * sides / counts
        places = np.vstack([candidates, space.project(lattice)[0]])
        return cls(
            respond, space, places, len(candidates), np.where(counts > 1, sides / counts, 0), turn_std, scale_std
        )

    def turned(self, turn: float) -> Self:
        return replace(self, turn=turn)

    def without_lattice(self) -> Self:
        """Return the site of the candidates alone, if there are any."""
        return replace(self, places=self.places[: self.candidates or None])

    def allowed(self, places: np.ndarray) -> np.ndarray:
        """Return the nearest places at which a source may lie."""
        return self.space.project(np.clip(places, *self.space.box))[0]

    def responses(self, places: np.ndarray, readings: np.ndarray | slice) -> np.ndarray:
        """Return the (m, k) responses of k places at some readings. A mesh's undershoots count as zero."""
        return np.ascontiguousarray(np.maximum(self.respond(places, readings, self.turn).T, 0), np.float32)

    def plumes(self, places: np.ndarray, evidence: Evidence) -> np.ndarray:
        """Return the (k, N, B) block means of unit sources at k places, as the evidence compares them."""
        return evidence.plumes(self.responses(places, evidence.readings))

    @cached_property
    def table(self) -> np.ndarray:
        """The (m, P) responses of all the places."""
        return self.responses(self.places, slice(None))

    def direct_hit(self, record: Record) -> float:
        """Return what a sensor typically reads of a unit source whose plume passes over it, or 1 if none ever does."""
        steps = np.flatnonzero(np.isfinite(record.value).any(axis=1))
        steps = steps[:: len(steps) // SAMPLE + 1]
        factor = record.factor[steps] * np.isfinite(record.value[steps])
        highest = (self.table[record.reading[steps]] * factor[..., None]).max(axis=1)
        # The median leaves out the places right beside a sensor, which are many where the sensors are many.
        return float(np.median(np.percentile(highest, 90, axis=0))) or float(highest.max()) or 1.0
