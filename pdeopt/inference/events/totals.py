"""What the events add up to: the fitted readings, the masses, and when each candidate could not have been seen."""

from typing import NamedTuple

import numpy as np

from pdeopt.inference.events.event import Event
from pdeopt.inference.events.evidence import FLOOR
from pdeopt.inference.events.log import Monitor
from pdeopt.inference.events.record import block_means, block_sums
from pdeopt.inference.events.search import GRAZING

CLEAR = 3.0  # An excess of so many floors is plainly gas.
MISSED = 0.1  # The events miss a reading if they predict less than this share of it.
DOUBT = 0.05  # The probability below which a source is ruled out.


class Mass(NamedTuple):
    """Rate times steps, with its 95% interval."""

    value: float
    low: float
    high: float


def mass_of(event: Event) -> Mass:
    """The upper end counts the time in which the source may have been on unseen."""
    steps, (low, high) = event.stop - event.first, event.rate_interval
    return Mass(event.rate * steps, low * steps, high * (event.latest - event.earliest))


def total_mass(events: list[Event]) -> Mass:
    """The ends of the intervals add up, as the events share the model's errors."""
    return Mass(*np.reshape([mass_of(event) for event in events], (-1, 3)).sum(axis=0).tolist())


def mass_from(events: list[Event], source: int | None) -> Mass:
    """Return the mass from a candidate, or from elsewhere. Its interval allows for events of a doubtful source."""

    def probability(event: Event) -> float:
        return event.elsewhere if source is None else event.probabilities[source]

    own = [event for event in events if event.source == source]
    sure = [event for event in own if probability(event) > 1 - DOUBT]
    possible = [event for event in events if event.source == source or probability(event) > DOUBT]
    return Mass(total_mass(own).value, total_mass(sure).low, total_mass(possible).high)


def fitted_excess(monitor: Monitor, events: list[Event]) -> np.ndarray:
    """Return the (T, N) readings that the events add to the backgrounds."""
    record = monitor.record
    fitted = np.zeros(record.value.shape, np.float32)
    for event in events:
        steps = slice(event.first, event.stop)
        readings, index = np.unique(record.reading[steps], return_inverse=True)
        fitted[steps] += monitor.response_of(event, readings)[index, 0] * record.factor[steps]
    return fitted


def unseen(monitor: Monitor) -> np.ndarray:
    """Return the (B, candidates) flags of the blocks in which a candidate's plume passed every working sensor by."""
    record, site = monitor.record, monitor.site
    useful = np.where(np.isfinite(record.value), record.factor * record.weight, 0)
    starts, flags = np.arange(0, len(useful), record.block), []
    for response in site.table.T[: site.candidates]:
        strongest = block_sums(np.ascontiguousarray(response)[record.reading] * useful, record.block).max(axis=1)
        flags.append(strongest < GRAZING * monitor.direct_hit * np.diff(starts, append=len(useful)))
    return np.array(flags, bool).reshape(site.candidates, len(starts)).T


def smallest_seen(monitor: Monitor) -> float:
    """Return the rate whose direct hit raises a typical sensor clearly above its floor."""
    return CLEAR * FLOOR * float(np.median(monitor.noise)) / monitor.direct_hit


def missed_share(monitor: Monitor, fitted: np.ndarray) -> tuple[float, int]:
    """Return the share of the blocks with a clear excess in which the events miss all of it, and their number."""
    record = monitor.record
    measured, predicted = block_means(record.value, record.block), block_means(fitted, record.block)
    clear = measured * block_means(record.weight, record.block) > CLEAR * FLOOR * monitor.noise
    missed = int((clear.any(axis=1) & ~(clear & (predicted > MISSED * measured)).any(axis=1)).sum())
    return missed / max(int(clear.any(axis=1).sum()), 1), missed
