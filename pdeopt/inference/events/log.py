"""The log of events, kept window by window, so that time and memory grow with the record's length alone.

A window runs from shortly before some raised readings until they have been quiet for a while. Its events are then
closed, and never looked at again. If the window had to end sooner, at its greatest length or at the end of the record,
the next one starts where the open events began. So a `Log` is all that a later run needs to go on with a longer record.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from pdeopt.inference.events.event import Event, judged, sharpened
from pdeopt.inference.events.evidence import FLOOR, Evidence
from pdeopt.inference.events.record import Record, block_means
from pdeopt.inference.events.search import NEAR, QUIET, Search, rate_grid
from pdeopt.inference.events.site import Site

MARGIN = 18  # Blocks before the first raised reading, in which a source may have been on unseen.
LONGEST = 432  # Blocks of a window: three days. An event of more than half of that is put together from parts.
TURNS = np.linspace(-3, 3, 7)  # The turns of the wind that are tried, in prior standard deviations.
SAY = 10.0  # The ln L that one event has on the turn, between explaining nothing and its best. Its errors persist.
PIECES = 3  # An unlisted source can pass for so many events at the candidates around it.
ENOUGH = 40  # Events, after which the turn is known to a degree or two.


@dataclass(frozen=True)
class Log:
    """Plain data. Times are in steps of the record."""

    closed: list[Event] = field(default_factory=list)
    open: list[Event] = field(default_factory=list)
    resume: int = 0  # The search goes on from here.
    turn_scores: list[float] = field(default_factory=lambda: [0.0] * len(TURNS))
    turn_events: int = 0  # The scores come from so many events,
    turn_steps: int = 0  # in the record up to here.


@dataclass(frozen=True)
class Monitor:
    """A site and its record, which holds the excess over the backgrounds."""

    site: Site
    record: Record
    noise: np.ndarray  # (N,)

    def with_turn_scores(self, log: Log) -> Iterator[Log]:
        """Yield the log as it learns by what angle the vane is out, from how well each turn explains the events."""
        sites = [self.site.without_lattice().turned(turn) for turn in TURNS * self.site.turn_std]
        while self.site.turn_std and log.turn_events < ENOUGH and (steps := self._window(log.turn_steps)):
            evidence = self._evidence(steps, self.record.block)
            layers = [self._search(site, evidence, np.zeros_like(evidence.excess)).best_layer([]) for site in sites]
            scores = np.array([score for _, score in layers])
            count = len(layers[scores.argmax()][0])
            total = log.turn_scores + SAY * count * scores / (scores.max() or 1)
            log = replace(log, turn_scores=total.tolist(), turn_events=log.turn_events + count, turn_steps=steps.stop)
            yield log

    def aligned(self, log: Log) -> "Monitor":
        """Return the monitor whose wind is turned by the most probable angle."""
        peak = int(np.clip((log.turn_scores - TURNS**2 / 2).argmax(), 1, len(TURNS) - 2))
        turns = np.linspace(TURNS[0], TURNS[-1], 121)
        parabola = np.polyfit(TURNS[peak - 1 : peak + 2], log.turn_scores[peak - 1 : peak + 2], 2)
        is_near = abs(turns - TURNS[peak]) <= TURNS[1] - TURNS[0]
        scores = np.where(is_near, np.polyval(parabola, turns), np.interp(turns, TURNS, log.turn_scores))
        others = 1 - PIECES / max(log.turn_events, PIECES)
        posterior, without_one = (softmax(share * scores - turns**2 / 2) for share in (1, others))
        best = posterior.argmax()
        # By Bayes's rule, a likelihood's mean over all turns is its value at one, times prior over posterior there.
        turn, support = round(float(self.site.turn_std * turns[best]), 4) + 0.0, without_one[best] / posterior[best]
        return replace(self, site=replace(self.site, turn=turn, turn_support=float(support)))

    def with_events(self, log: Log) -> Iterator[Log]:
        """Yield the log after each window."""
        end, block = len(self.record.value), self.record.block
        while steps := self._window(log.resume):
            events = self._events(steps, [event for event in log.closed if event.stop > steps.start])
            recent = (steps.stop // block - QUIET) * block
            going = [event for event in events if event.open and event.stop > recent]
            closed = [replace(event, open=False) for event in events if event not in going]
            resume = min([max([recent, *(event.stop for event in closed)]), *(event.earliest for event in going)])
            resume = max(resume // block, steps.start // block, steps.stop // block - LONGEST // 2) * block
            if steps.stop < end and steps.stop - steps.start < LONGEST * block:
                resume = max(resume, recent)  # All was quiet since then.
            # The part of a long event that lies before the next window stays `open`, for `joined` to continue.
            closed += [replace(e, stop=min(e.stop, resume), latest=resume) for e in going if e.first < resume]
            going = [replace(event, first=max(event.first, resume)) for event in going if event.stop > resume]
            is_last = steps.stop == end and resume == steps.start and not closed
            log = replace(log, closed=log.closed + closed, open=going, resume=resume)
            yield log
            if is_last:
                return
        yield replace(log, open=[])

    def response_of(self, event: Event, readings: np.ndarray) -> np.ndarray:
        """Return the (m, 1) response of an event at its rate, at m of the readings."""
        if event.source is None:
            return event.rate * self.site.responses(np.array([event.position]), readings)
        return event.rate * self.site.table[readings, event.source, None]

    @cached_property
    def direct_hit(self) -> float:
        return self.site.direct_hit(self.record)

    @cached_property
    def _raised(self) -> np.ndarray:
        """The numbers of the blocks in which some sensor reads more than its floor."""
        return np.flatnonzero((block_means(self.record.value, self.record.block) > FLOOR * self.noise).any(axis=1))

    def _window(self, start: int) -> slice | None:
        """Return the steps of the next window from this step on, if any readings are still raised."""
        block, end = self.record.block, len(self.record.value)
        raised = self._raised[np.searchsorted(self._raised, start / block) :][:LONGEST]
        if not len(raised):
            return None
        first = max(raised[0] - MARGIN, start // block)
        last = raised[(np.diff(raised, append=np.inf) > QUIET).argmax()]
        return slice(int(first * block), int(min(min(last + 1 + QUIET, first + LONGEST) * block, end)))

    def _evidence(self, steps: slice, block: int) -> Evidence:
        return Evidence.of(self.record, self.noise, steps, block)

    def _search(self, site: Site, evidence: Evidence, known: np.ndarray) -> Search:
        rates = rate_grid(evidence, self.direct_hit, site.space.strength)
        plumes = evidence.plumes(site.table[evidence.readings])
        return Search(evidence, plumes, rates, site.candidates, known, self.direct_hit)

    def _events(self, steps: slice, known: list[Event]) -> list[Event]:
        """Return the events of a window, beside those that are known."""
        block = self.record.block
        evidence = self._evidence(steps, block)
        search = self._search(self.site, evidence, self._predicted(evidence, known, steps.start, block))
        found = judged(self.site, search, search.events(), steps, block)
        ranked = known + sorted(found, key=lambda event: event.first - event.stop)  # The longest come first.
        events = [e for e in found if not any(_repeats(e, old, self.site, block) for old in ranked[: ranked.index(e)])]
        if not events:
            return []
        fine = self._evidence(steps, 1)
        total = self._predicted(fine, known + events, steps.start, 1)
        result = []
        for event in events:
            others = np.maximum(total - self._predicted(fine, [event], steps.start, 1), 0)
            plume = fine.plumes(self.response_of(event, fine.readings))[0]
            result.append(sharpened(event, fine, plume, others, steps.start, block))
        return [event for event in result if event.stop - event.first > 1 or block == 1]  # One step is a spike.

    def _predicted(self, evidence: Evidence, events: list[Event], first: int, block: int) -> np.ndarray:
        """Return the (N, B) prediction of some events, for evidence that begins at the `first` step."""
        total, starts = np.zeros_like(evidence.excess), first + block * np.arange(evidence.excess.shape[1])
        for event in events:
            share = np.clip((np.minimum(starts + block, event.stop) - np.maximum(starts, event.first)) / block, 0, 1)
            total += share * evidence.plumes(self.response_of(event, evidence.readings))[0]
        return total


def joined(log: Log, site: Site, block: int) -> list[Event]:
    """Return all the events in the order of their starts, with the parts of each long one put together."""
    events: list[Event] = []
    parts: list[int] = []  # The numbers of the events that await their next part.
    for event in sorted(log.closed + log.open, key=lambda event: event.first):
        earlier = next((i for i in parts if _continues(events[i], event, site, block)), None)
        if earlier is None:
            earlier = len(events)
            events.append(event)
        else:
            parts.remove(earlier)
            events[earlier] = _sum(events[earlier], event)
        if event.open and event not in log.open:
            parts.append(earlier)
    return [replace(event, open=event.open and i not in parts) for i, event in enumerate(events)]


def _repeats(event: Event, other: Event, site: Site, block: int) -> bool:
    """Return whether an event only patches another, as it has the same source and lies within it."""
    return _is_there(other, event, site) and other.first - block <= event.first and event.stop <= other.stop + block


def _continues(part: Event, event: Event, site: Site, block: int) -> bool:
    return _is_there(part, event, site) and event.stop > part.stop and event.earliest - part.latest <= NEAR * block


def _is_there(a: Event, b: Event, site: Site) -> bool:
    """Return whether two events have one candidate or, if they have none, one place as far as that is known."""
    reach = site.spacing + 2 * np.hypot(a.position_std, b.position_std) + 1e-9
    is_near = bool((abs(np.subtract(a.position, b.position)) <= reach).all())
    return a.source == b.source and (a.source is not None or is_near)


def _sum(a: Event, b: Event) -> Event:
    """Return one event for two parts, with the means over their durations."""
    weights = [a.stop - a.first, b.stop - b.first]
    names = "probabilities", "position", "position_std", "rate", "rate_interval"
    means = {name: (weights @ np.array([vars(a)[name], vars(b)[name]]) / sum(weights)).tolist() for name in names}
    return replace(b, first=a.first, earliest=a.earliest, **means)
