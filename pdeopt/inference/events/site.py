"""The P places that can leak, and what the sensors read of a unit source at each."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pdeopt.inference.events.record import Record
from pdeopt.problem import LinearResponse

BESIDE_CANDIDATES, ALONE = 80, 250  # Places of the lattice: enough to notice a stranger, and enough to locate each.
SAMPLE = 500  # Steps that give a percentile closely enough.


@dataclass(frozen=True)
class Site:
    """The first `candidates` of the places are named equipment. The others are a lattice, which stands for anywhere."""

    response: LinearResponse
    places: np.ndarray  # (P, d)
    candidates: int
    spacing: np.ndarray  # (d,), of the lattice. It is zero along an axis that the lattice does not span.
    turn_std: float = 0.0  # The prior standard deviation of the response's constant "direction", if it has one.
    scale_std: float = 0.0  # That of the logarithm of the response's overall scale, in any one event.
    turn: float = 0.0  # The angle that is added to the wind's direction.

    @classmethod
    def of(
        cls,
        response: LinearResponse,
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
        places = np.vstack([candidates, response.space.project(lattice)[0]])
        return cls(response, places, len(candidates), np.where(counts > 1, sides / counts, 0), turn_std, scale_std)

    def turned(self, turn: float) -> Self:
        return replace(self, turn=turn)

    def without_lattice(self) -> Self:
        """Return the site of the candidates alone, if there are any."""
        return replace(self, places=self.places[: self.candidates or None])

    def allowed(self, places: np.ndarray) -> np.ndarray:
        """Return the nearest places at which a source may lie."""
        return self.response.space.project(np.clip(places, *self.response.space.box))[0]

    def respond(self, places: np.ndarray) -> np.ndarray:
        """Return the (m, k) responses of k places. A mesh's undershoots count as zero."""
        response = self.response.at({"direction": self.turn}) if self.turn else self.response
        return np.ascontiguousarray(np.maximum(response.respond(places, False)[:, 0].T, 0), np.float32)

    @cached_property
    def table(self) -> np.ndarray:
        """The (m, P) responses of all the places."""
        return self.respond(self.places)

    def direct_hit(self, record: Record) -> float:
        """Return what a sensor typically reads of a unit source whose plume passes over it, or 1 if none ever does."""
        steps = np.flatnonzero(np.isfinite(record.value).any(axis=1))
        steps = steps[:: len(steps) // SAMPLE + 1]
        highest = (
            self.table[record.reading[steps]] * (record.factor[steps] * np.isfinite(record.value[steps]))[..., None]
        )
        highest = highest.max(axis=1)
        return float(np.percentile(highest, 90)) or float(highest.max()) or 1.0
