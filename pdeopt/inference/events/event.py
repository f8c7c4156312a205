"""From the search's spans to events: their rates and their times, and how sure those are.

The search fits logarithms, which understates the mean of a plume that comes in puffs, while a plain mean is at the
mercy of one puff. The rate q is the least-squares fit of square roots, which lies between them. In units of the floor,

    Σ w (√(1 + y) - √(1 + p)) a / √(1 + p) = 0,        p = q a + (the other events),        a: the event's response
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from pdeopt.inference.events.evidence import Evidence
from pdeopt.inference.events.origin import PERSISTENCE, origin_of
from pdeopt.inference.events.record import block_sums
from pdeopt.inference.events.search import PENALTY, UPKEEP, Search, Span
from pdeopt.inference.events.site import Site

RULED_OUT = 2.0  # The loss of ln L that bounds a 95% interval.
HOUR = 6  # Blocks whose errors are taken to go together.
SWINGS = np.array([-1.0, 0.0, 1.0])  # Of one event's wind, in the standard deviations of the site's turn.
Z = 1.96  # The half-width of a 95% interval, in standard deviations.


@dataclass(frozen=True)
class Event:
    """Plain data. Times are in steps of the record."""

    first: int
    stop: int
    earliest: int  # The source may have been on from here, while no sensor would have seen it,
    latest: int  # and until here.
    open: bool  # The readings so far do not show that it has ended.
    source: int | None  # The candidate's number.
    probabilities: list[float]  # Of each candidate.
    position: list[float]
    position_std: list[float]
    rate: float
    rate_interval: list[float]

    @property
    def elsewhere(self) -> float:
        """The probability that the source is none of the candidates."""
        return max(1 - sum(self.probabilities), 0)


def judged(site: Site, search: Search, spans: list[Span], steps: slice, block: int) -> list[Event]:
    """Return the events of the spans that the search found in these steps."""
    if not spans:
        return []
    origins = [origin_of(site, search, span, [other for other in spans if other != span]) for span in spans]
    rates, variances = _rates_under_any_wind(site, search, spans, np.array([origin.position for origin in origins]))

    def step(number: int) -> int:
        return min(steps.start + number * block, steps.stop)

    events, bounds = [], site.space.strength
    for span, origin, rate, variance in zip(spans, origins, rates, variances, strict=True):
        earliest, latest, is_open = _extent(search, span, [other for other in spans if other != span])
        spread = np.exp(Z * np.sqrt(variance + origin.rate_variance + site.scale_std**2))
        low, rate, high = np.clip([rate / spread, rate, rate * spread], *bounds).tolist()
        times = step(span.first), step(span.stop), step(earliest), step(latest)
        place = origin.probabilities.tolist(), origin.position.tolist(), origin.position_std.tolist()
        events.append(Event(*times, is_open, origin.source, *place, rate, [low, high]))
    return events


def sharpened(event: Event, evidence: Evidence, plume: np.ndarray, others: np.ndarray, first: int, block: int) -> Event:
    """Move the event's ends by up to a block, to the best steps. The evidence has single steps, from the `first`."""
    gains = evidence.log_likelihood(others + plume) - evidence.log_likelihood(others) - UPKEEP
    sums, steps = np.r_[0, np.cumsum(gains)], first + np.arange(len(gains) + 1)
    start = int(steps[np.where((abs(steps - event.first) <= block) & (steps < event.stop), sums, np.inf).argmin()])
    stop = int(steps[np.where((abs(steps - event.stop) <= block) & (steps > start), sums, -np.inf).argmax()])
    return replace(event, first=start, stop=stop, earliest=min(event.earliest, start), latest=max(event.latest, stop))


def _rates_under_any_wind(
    site: Site, search: Search, spans: list[Span], positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rates and the variances of their logarithms, given that each event's wind may be off the vane's.

    This matters where only the fringe of a plume was seen, since a few degrees then change the rate severalfold.
    """
    on = np.zeros((len(spans), 1, search.known.shape[1]), np.float32)
    for flags, span in zip(on, spans, strict=True):
        flags[:, span.blocks] = 1
    logs, variances, gains = np.zeros((3, len(SWINGS), len(spans)))
    for i, swing in enumerate(SWINGS):
        plumes = on * site.turned(site.turn + swing * site.turn_std).plumes(positions, search.evidence)
        rates, variances[i] = _rates(search, plumes, np.array([span.rate for span in spans]))
        parts = rates[:, None, None] * plumes
        total, likelihood = search.known + parts.sum(axis=0), search.evidence.log_likelihood
        logs[i], gains[i] = np.log(rates), (likelihood(total) - likelihood(np.maximum(total - parts, 0))).sum(axis=1)
    # Leaks are the rarer the larger they are. The prior 1 / q of ln q shifts each normal estimate by its variance.
    prior, logs = -(SWINGS[:, None] ** 2) / 2 - logs, logs - np.minimum(variances, 1)
    weights = softmax(gains / (1 + PERSISTENCE * np.maximum(gains.max(axis=0), 0)) + prior, axis=0)
    mean = (weights * logs).sum(axis=0)
    return np.exp(mean), (weights * (variances + (logs - mean) ** 2)).sum(axis=0)


def _rates(search: Search, plumes: np.ndarray, rates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rates of the (k, N, B) plumes, and the variances of their logarithms from the hourly residuals."""
    evidence, start, excess = search.evidence, rates, np.maximum(search.evidence.excess, 0)
    for _ in range(20):  # Richardson and Lucy's iteration.
        predicted = search.known + np.tensordot(rates, plumes, 1)
        weights = evidence.weight * plumes / np.sqrt(1 + predicted)
        measured, expected = (np.einsum("knb,nb->kb", weights, np.sqrt(1 + each) - 1) for each in (excess, predicted))
        total = expected.sum(axis=1) + 1e-30
        rates = np.maximum(rates * measured.sum(axis=1) / total, start / 10)
    residuals, shares = (block_sums(each.T / total, HOUR) for each in (measured - expected, expected))
    # An hour's error counts in full only if the other hours could outvote it. A single hour is trusted to 30%.
    concentration = (shares**2).sum(axis=0)
    return rates, 4 * (residuals**2).sum(axis=0) / np.maximum(1 - concentration, 0.25) + (0.3 * concentration) ** 2


def _extent(search: Search, span: Span, held: list[Span]) -> tuple[int, int, bool]:
    """Return the earliest start and the latest end that the readings allow, and whether the event may go on."""
    before, after = search.outwards(span, held)
    earlier, later = (int((np.minimum.accumulate(gains) > -RULED_OUT).sum()) - 1 for gains in (before, after))
    return span.first - earlier, span.stop + later, bool(after.min() > -PENALTY / 2)
