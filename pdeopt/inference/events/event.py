"""From the search's spans to events: the probability of each source, the position, the rate and the times.

The errors of a model persist, so that twice the readings do not make a source twice as sure. The gain g of ln L at each
place and rate is therefore tempered: their probability is proportional to exp(g / (1 + PERSISTENCE max g)).

The search fits logarithms, which understates the mean of a plume that comes in puffs, while a plain mean is at the
mercy of one puff. The rate q is the least-squares fit of square roots, which lies between them. In units of the floor,

    Σ w (√(1 + y) - √(1 + p)) a / √(1 + p) = 0,        p = q a + (the other events),        a: the event's response
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from pdeopt.inference.events.evidence import Evidence
from pdeopt.inference.events.record import block_sums
from pdeopt.inference.events.search import PENALTY, UPKEEP, Search, Span
from pdeopt.inference.events.site import Site

PERSISTENCE = 0.04  # However long an event, a place that explains 4% less of it is only e times less probable.
# The share of an unnamed place's gain that counts against the candidates. It exceeds the search's, which also has to
# guard against false events. A true candidate seldom explains under 80% as much as the best such place.
UNLISTED = 0.75
RULED_OUT = 2.0  # The loss of ln L that bounds a 95% interval.
HOUR = 6  # Blocks whose errors are taken to go together.
SWINGS = np.array([-1.0, 0.0, 1.0])  # Of one event's wind, in the standard deviations of the site's turn.
ZOOMS = 2  # Each narrows the position by up to a factor of 3.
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
    probabilities: list[float]  # Of each candidate. What they leave of 1 is that of any other place.
    position: list[float]
    position_std: list[float]
    rate: float
    rate_interval: list[float]


class Origin(NamedTuple):
    """Where an event came from."""

    probabilities: np.ndarray  # Of each candidate.
    source: int | None
    position: np.ndarray
    position_std: np.ndarray
    rate_variance: float  # Of the logarithm of the rate, as far as it is due to not knowing the place.


def judged(site: Site, search: Search, spans: list[Span], steps: slice, block: int) -> list[Event]:
    """Return the events of the spans that the search found in these steps."""
    if not spans:
        return []
    origins = [_origin(site, search, span, [other for other in spans if other != span]) for span in spans]
    rates, variances = _rates_under_any_wind(site, search, spans, np.array([origin.position for origin in origins]))

    def step(number: int) -> int:
        return min(steps.start + number * block, steps.stop)

    events, bounds = [], site.response.space.strength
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


def _origin(site: Site, search: Search, span: Span, held: list[Span]) -> Origin:
    scores, named = search.scores(span.blocks, held, UNLISTED), site.candidates
    temperature = 1 + PERSISTENCE * max(scores.max(), 0)
    logs = logsumexp(scores.astype(float) / temperature, axis=1)
    logs[named:] -= logsumexp(logs[named:]) - logs[named:].max()  # The whole lattice counts as much as its best place.
    probabilities = softmax(logs)
    variance = _rate_variance(probabilities, search.rates[scores.argmax(axis=1)])
    if named and probabilities[:named].max() >= probabilities[named:].sum():
        source = int(probabilities[:named].argmax())
        return Origin(probabilities[:named], source, site.places[source], 0 * site.spacing, variance)

    places, weights, cell = site.places[named:], softmax(logs[named:]), np.diag(site.spacing)
    spanned = site.spacing > 0
    grid = np.indices(tuple(np.where(spanned, 5, 1))).reshape(len(spanned), -1).T - 2 * spanned
    others = search.predicted(held)
    for _ in range(ZOOMS):  # A grid of ±2 standard deviations along the principal axes takes the lattice's place.
        mean, covariance = _moments(places, weights, cell)
        values, axes = np.linalg.eigh(covariance)
        cell = (axes * np.sqrt(np.maximum(values, 0))) @ axes.T
        places = site.allowed(mean + grid @ cell)
        plumes = search.evidence.plumes(site.respond(places))
        scores = search.evidence.gains(plumes, search.rates, others, span.blocks).sum(axis=2, dtype=float)
        weights = softmax(logsumexp(scores / (1 + PERSISTENCE * max(scores.max(), 0)), axis=1))
    mean, covariance = _moments(places, weights, cell)
    variance = max(variance, _rate_variance(weights, search.rates[scores.argmax(axis=1)]))
    return Origin(probabilities[:named], None, site.allowed(mean[None])[0], np.sqrt(np.diag(covariance)), variance)


def _moments(places: np.ndarray, weights: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the covariance of places, each of which stands for a cell with these edges."""
    mean = np.average(places, axis=0, weights=weights)
    return mean, np.cov(places.T, aweights=weights, bias=True) + cell @ cell.T / 12


def _rate_variance(probabilities: np.ndarray, rates: np.ndarray) -> float:
    """Return the mean square by which each place's ln(rate) differs from that of the most probable place."""
    return float(probabilities @ np.log(rates / rates[probabilities.argmax()]) ** 2)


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
        plumes = on * search.evidence.plumes(site.turned(site.turn + swing * site.turn_std).respond(positions))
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
    plume, others = search.plumes[[span.place]], search.predicted(held)
    losses = UPKEEP - search.evidence.gains(plume, np.array([span.rate]), others, slice(None))[0, 0]
    before, after = np.cumsum(losses[: span.first][::-1]), np.cumsum(losses[span.stop :])
    earlier, later = (int((np.maximum.accumulate(each) < RULED_OUT).sum()) for each in (before, after))
    return span.first - earlier, span.stop + later, bool((after < PENALTY / 2).all())
