"""The events that explain a stretch of B blocks best.

An event is one of P places, emitting at one of Q rates over a span of blocks. The search maximises

    ln L  -  PENALTY × (number of events)  -  UPKEEP × (their blocks)

The best *layer*, a series of events that do not overlap, is the best path through the states "off" and (place, rate),
which Viterbi's algorithm finds exactly. Events that overlap lie in several layers, and each layer is found in turn with
the others held. A model's errors last for hours, and invite further events that only patch them. So at the end, two
neighbours become one event wherever that loses only a small share of what they explain. A pause of one source counts
only while that source could be seen: a model's plume has fringes that a real one often lacks.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from pdeopt.inference.events.evidence import Evidence

PENALTY = 10.0  # About the logarithm of the number of distinct events in a week. One stray block gains less.
UPKEEP = 0.1  # An event that has gone unseen for a while is more likely to have ended.
RATE_STEP = 1.6  # The ratio of successive rates. The nearest one is then off by less than the model's scatter.
MOST_RATES = 24
MOST_LAYERS = 4  # A handful of sensors cannot tell more sources apart at once.
ELSEWHERE = 0.6  # Among so many places one always fits well. Beside candidates, only this share of its gain counts.
PATCH = 0.1  # The share of the evidence that a second event has to add, beyond the penalty.
NAMED_PATCH = 0.05  # That for two candidates. Few of them lie where they could patch each other by chance.
NEAR = 12  # Blocks between two events that may still be one.
QUIET = 36  # Blocks. A source that shows again after six hours without any raised reading begins a new event.
GRAZING = 0.1  # A plume passes a sensor by if it gives less than this share of a direct hit.


class Span(NamedTuple):
    """An event as the search sees it."""

    first: int
    stop: int
    place: int
    rate: float

    @property
    def blocks(self) -> slice:
        return slice(self.first, self.stop)


@dataclass(frozen=True)
class Search:
    evidence: Evidence
    plumes: np.ndarray  # (P, N, B)
    rates: np.ndarray  # (Q,)
    candidates: int  # So many of the places come first, and are preferred.
    known: np.ndarray  # (N, B): the prediction of the events that are settled already.
    direct_hit: float  # What a sensor typically reads of a unit source whose plume passes over it.

    def events(self) -> list[Span]:
        """Return the events in the order of their starts."""
        layers = [self.best_layer([])[0]]
        while layers[-1] and len(layers) < MOST_LAYERS:
            layers.append(self.best_layer(_joined(layers))[0])
            for i in range(len(layers) if layers[-1] else 0):
                layers[i] = self.best_layer(_joined(layers[:i] + layers[i + 1 :]))[0]
        spans = self._simplified(_joined(layers))
        for i, span in enumerate(spans):
            spans[i] = self._stretched(span, spans[:i] + spans[i + 1 :])
        return sorted(spans)

    def best_layer(self, held: list[Span]) -> tuple[list[Span], float]:
        """Return the best series of events to add to those that are held, and what it adds to the objective."""
        others, gains = self.predicted(held), self._first_gains.copy()
        changed = np.flatnonzero((others != self.known).any(axis=0))
        gains[changed] = self._discounted(self.evidence.gains(self.plumes, self.rates, others, changed))
        path, score = best_path(gains.reshape(len(gains), -1) - UPKEEP, PENALTY)
        count = len(self.rates)
        return [Span(first, stop, state // count, self.rates[state % count]) for first, stop, state in path], score

    def predicted(self, spans: list[Span]) -> np.ndarray:
        total = self.known.copy()
        for span in spans:
            total[:, span.blocks] += span.rate * self.plumes[span.place, :, span.blocks]
        return total

    def scores(self, blocks: slice, held: list[Span]) -> np.ndarray:
        """Return the (P, Q) gains of a single event over these blocks."""
        return self._discounted(self.evidence.gains(self.plumes, self.rates, self.predicted(held), blocks)).sum(axis=0)

    def outwards(self, span: Span, held: list[Span]) -> tuple[np.ndarray, np.ndarray]:
        """Return what is gained if an event begins 0, 1, 2, ... blocks earlier, and if it ends so much later."""
        gains = self.evidence.gains(self.plumes[[span.place]], np.array([span.rate]), self.predicted(held))[:, 0, 0]
        before, after = gains[: span.first][::-1] - UPKEEP, gains[span.stop :] - UPKEEP
        return np.cumsum(np.r_[0, before]), np.cumsum(np.r_[0, after])

    def _stretched(self, span: Span, held: list[Span]) -> Span:
        """Let an event run on beneath its neighbours in its layer, if that clearly pays. No layer could do that."""
        earlier, later = (
            int(gains.argmax()) if gains.max() > PENALTY / 2 else 0 for gains in self.outwards(span, held)
        )
        return span._replace(first=span.first - earlier, stop=span.stop + later)

    @cached_property
    def _first_gains(self) -> np.ndarray:
        return self._discounted(self.evidence.gains(self.plumes, self.rates, self.known))

    def _discounted(self, gains: np.ndarray) -> np.ndarray:
        """Return the (b, P, Q) gains, which are overwritten, with only a share of those of the unnamed places."""
        if self.candidates:
            elsewhere = gains[:, self.candidates :]
            np.minimum(elsewhere, ELSEWHERE * elsewhere, out=elsewhere)
        return gains

    def _simplified(self, spans: list[Span]) -> list[Span]:
        """Merge pairs of neighbours, those of one place first. A pair is judged anew only after a merger beside it."""
        offers: dict[tuple[Span, Span], tuple[float, Span]] = {}
        while True:
            for a, b in combinations(spans, 2):
                if b.first - a.stop <= QUIET and (a, b) not in offers and self._pause(a, b).sum() <= NEAR:
                    offers[a, b] = self._merger(a, b, [span for span in spans if span not in (a, b)])
            willing = [pair for pair, (margin, _) in offers.items() if margin >= 0]
            if not willing:
                return spans
            pair = max(willing, key=lambda pair: (pair[0].place == pair[1].place, offers[pair][0]))
            merged = offers[pair][1]
            spans = sorted([merged, *(span for span in spans if span not in pair)])
            offers = {
                key: offer
                for key, offer in offers.items()
                if offer[1].stop <= merged.first or offer[1].first >= merged.stop
            }

    def _pause(self, a: Span, b: Span) -> np.ndarray:
        """Return a flag for each block between two events, which is false where their common source was unseen."""
        blocks, evidence = slice(a.stop, b.first), self.evidence
        readings = self.plumes[a.place, :, blocks] * evidence.floor[:, blocks] * evidence.weight[:, blocks]
        return (readings.max(axis=0) >= GRAZING * self.direct_hit) | (a.place != b.place)

    def _merger(self, a: Span, b: Span, held: list[Span]) -> tuple[float, Span]:
        """Return by how much the best single event is preferred to these two, and that event."""
        stop, shorter = max(a.stop, b.stop), min(a, b, key=lambda span: span.stop - span.first)
        # One source may seem to change its rate, as the air does. The cut falls at an end of the shorter event.
        cut = a.stop if b.stop > a.stop and shorter == a else b.first
        parts = [slice(a.first, cut), slice(cut, stop)]
        scores = np.array([self.scores(part, held) for part in parts])
        place = int(scores.max(axis=2).sum(axis=0).argmax())
        merged = Span(a.first, stop, place, self.rates[scores[:, place].sum(axis=0).argmax()])
        if a.place == b.place and b.first <= a.stop:
            return np.inf, merged
        pieces = [
            Span(p.start, p.stop, place, self.rates[s[place].argmax()]) for p, s in zip(parts, scores, strict=True)
        ]
        none, one, two = (self.evidence.log_likelihood(self.predicted(held + new)) for new in ([], pieces, [a, b]))
        loss = two - one
        loss[a.stop : b.first] *= self._pause(a, b)
        share = NAMED_PATCH if a.place != b.place and max(a.place, b.place) < self.candidates else PATCH
        return float(PENALTY + share * (two - none)[shorter.blocks].sum() - loss.sum()), merged


def rate_grid(evidence: Evidence, typical: float, bounds: tuple[float, float]) -> np.ndarray:
    """Return rates from barely visible to far above the highest reading. A unit rate's direct hit is `typical`."""
    lowest = evidence.floor.min() / typical
    highest = 30 * max((evidence.excess * evidence.floor).max() / typical, lowest)
    count = min(int(np.log(highest / lowest) / np.log(RATE_STEP)) + 2, MOST_RATES)
    return np.unique(np.clip(np.geomspace(lowest, highest, count), *bounds))


def best_path(gains: np.ndarray, penalty: float) -> tuple[list[tuple[int, int, int]], float]:
    """Return the disjoint (first, stop, state) whose (B, S) gains, less a penalty for each, have the largest sum."""
    score, began = np.full(gains.shape[1], -np.inf), np.zeros(gains.shape[1], int)  # Of paths that end in each state.
    best, endings = 0.0, {}
    for block, row in enumerate(gains):
        began[score <= best - penalty] = block
        score = np.maximum(score, best - penalty) + row
        if score[state := int(score.argmax())] > best:
            best, endings[block + 1] = float(score[state]), (int(began[state]), block + 1, state)
    path: list[tuple[int, int, int]] = []
    for stop in reversed(endings):
        if not path or stop <= path[-1][0]:
            path.append(endings[stop])
    return path[::-1], best


def _joined(layers: list[list[Span]]) -> list[Span]:
    return sorted(span for layer in layers for span in layer)
