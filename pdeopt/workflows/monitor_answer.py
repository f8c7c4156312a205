"""A monitoring run's answer, as result.json and the results folder hold it. docs/monitoring.md lists the entries."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.inference.events import totals
from pdeopt.inference.events.background import Background
from pdeopt.inference.events.event import Event
from pdeopt.inference.events.log import Log, Monitor, joined
from pdeopt.inference.events.record import runs
from pdeopt.readings.case import Case
from pdeopt.readings.readings import Readings
from pdeopt.readings.timeline import Timeline
from pdeopt.tables.units import SECOND, Unit, conversion
from pdeopt.wording import number_of
from pdeopt.workflows.monitor_files import write_events, write_site
from pdeopt.workflows.monitor_log import KeptLog
from pdeopt.workflows.monitor_models import SiteModel

TOLERATED = 0.3  # The share of the clearly raised blocks that the events may miss. Gas lingers and returns in calms.
FEW = 6  # So many missed blocks are stray puffs, whatever their share.
LIKELY = 0.5  # A source that is less probable than this is an open question.
SUSPECT = 0.25  # An unlisted source that is as probable as this is worth a look beside the candidate.
MOSTLY = 0.9  # A candidate that is unseen for this share of the time has hardly been monitored.


@dataclass(frozen=True)
class MonitoringAnswer:
    case: Case
    timeline: Timeline
    model: SiteModel
    monitor: Monitor
    background: Background
    kept: KeptLog
    earlier: Log  # That from which this run went on.

    def write(self, folder: Path | None, is_complete: bool) -> dict[str, Any]:
        """Write the files, unless another rank does, and return the entries for result.json."""
        monitor, timeline = self.monitor, self.timeline
        events = joined(self.kept.log, monitor.site, timeline.block)
        fitted, unseen = totals.fitted_excess(monitor, events), totals.unseen(monitor)
        blind = dict(zip(self._names, unseen.mean(axis=0), strict=True))
        faults = list(self._unexplained(events, fitted)) if is_complete else []
        doubts = list(self._doubts(events, blind))
        entries = {
            "job": "monitoring",
            "units": self.case.units,
            "verdict": "unexplained" if faults else "undetermined" if doubts or not is_complete else "explained",
            "model": self._paragraph(),
            "period": [self._time(0), self._time(len(timeline.value))],
            "events": [self._event(event) for event in events],
            "mass": self._masses(events, blind),
            "candidates": [{"name": name, "position": monitor.site.places[i]} for i, name in enumerate(self._names)],
            "smallest_rate": totals.smallest_seen(monitor),
            "wind_correction": -np.degrees(monitor.site.turn) + 0.0,
            "notes": [*self._readings.notes, *self._notes()],
            "warnings": [*faults, *doubts, *_perhaps_unlisted(events)],
        }
        if folder:
            self.kept.write(folder)
            write_events(folder, entries, self.case)
            times = self._seconds(np.reshape([[event.first, event.stop] for event in events], (-1, 2)))
            series = self._seconds(np.arange(len(fitted))), self.background, fitted, unseen
            write_site(folder, self.case, timeline, self.model, times, *series)
        return entries

    @property
    def _readings(self) -> Readings:
        assert self.case.readings is not None
        return self.case.readings

    @property
    def _names(self) -> list[str]:
        return self.case.candidates.names if self.case.candidates else []

    @cached_property
    def _mass_unit(self) -> tuple[str | None, float]:
        """The unit of strength times time, such as kg for kg/h, and the mass that a unit rate releases in a step."""
        frame, step = self.case.frame, self.timeline.step
        for symbol, power in reversed(frame.strength.powers):
            if power == -1 and (found := conversion(SECOND, time := Unit(((symbol, 1),)))):
                return str(frame.strength * time), step * found.factor
        return str(frame.strength * frame.time) if frame.strength else None, step / frame.seconds

    def _seconds(self, steps: Any) -> Any:
        """Return the times at which steps begin."""
        return self.timeline.origin + self.timeline.step * (steps - (self._readings.stamp == "end"))

    def _time(self, step: int) -> str | float:
        return self.timeline.spelt(self._seconds(step), self.case.frame.seconds)

    def _in_words(self, step: int) -> str:
        """Return a time for a sentence: a timestamp without its T, or a number with its unit."""
        time = self._time(step)
        if isinstance(time, str):
            return f"{time[:10]} {time[11:19].removesuffix(':00')} {'UTC' * bool(time[19:])}{time[19:]}".rstrip("Z ")
        return f"{time:.8g} {self.case.units.get('time') or ''}".strip()

    def _mass(self, name: str, mass: totals.Mass) -> dict[str, Any]:
        value, *interval = np.array(mass) * self._mass_unit[1]
        return {name: value, f"{name}_interval": interval}

    def _event(self, event: Event) -> dict[str, Any]:
        elsewhere = event.elsewhere if self._names else None
        entry = {
            "start": self._time(event.first),
            "end": self._time(event.stop),
            "earliest_start": self._time(event.earliest),
            "latest_end": self._time(event.latest),
            "open": event.open,
            "source": None if event.source is None else self._names[event.source],
            "probability": elsewhere if event.source is None else event.probabilities[event.source],
            "probabilities": dict(zip(self._names, event.probabilities, strict=True)),
            "position": event.position,
            "position_std": event.position_std,
            "strength": event.rate,
            "strength_interval": event.rate_interval,
            **self._mass("mass", totals.mass_of(event)),
        }
        if site := self.case.study.site:
            entry["longitude"], entry["latitude"] = site.to_degrees(np.array([event.position]))[0]
        return entry

    def _masses(self, events: list[Event], blind: dict[str, float]) -> dict[str, Any]:
        by_source: list[dict[str, Any]] = [
            {"source": name, **self._mass("mass", totals.mass_from(events, i)), "unseen": blind[name]}
            for i, name in enumerate(self._names)
        ]
        if by_source and any(event.source is None for event in events):
            by_source.append({"source": None, **self._mass("mass", totals.mass_from(events, None)), "unseen": None})
        return {"unit": self._mass_unit[0], **self._mass("total", totals.total_mass(events)), "by_source": by_source}

    def _unexplained(self, events: list[Event], fitted: np.ndarray) -> Iterator[str]:
        site = self.monitor.site
        lattice = site.places[site.candidates :]
        inner = lattice.min(axis=0) - 1e-9 * (site.spacing == 0), lattice.max(axis=0) + 1e-9 * (site.spacing == 0)
        located = [(number, event) for number, event in enumerate(events, 1) if event.source is None]
        if self._names and located:
            numbers = _numbered([number for number, _ in located])
            also = ", and check wind.convention" * (2 * len(located) > len(events))
            yield f"No candidate explains {numbers}. Look for a source that sources.candidates does not list{also}."
        elif edge := [n for n, event in located if (np.clip(event.position, *inner) != event.position)[:2].any()]:
            yield f"The source of {_numbered(edge)} lies at the edge of sources.region, and may be outside it."
        share, count = totals.missed_share(self.monitor, fitted)
        if share > TOLERATED and count > FEW:
            yield (
                f"The events explain none of the raised readings in {share:.0%} of the time that has any. Check "
                "wind.convention and the sensors' positions, and look for a source off the site."
            )

    def _doubts(self, events: list[Event], blind: dict[str, float]) -> Iterator[str]:
        named = [
            (n, event.probabilities[event.source]) for n, event in enumerate(events, 1) if event.source is not None
        ]
        if unsure := [number for number, probability in named if probability < LIKELY]:
            yield f"The readings leave the source of {_numbered(unsure)} open; events.csv has the probabilities."
        for name, share in blind.items():
            if share >= MOSTLY:
                yield f"{name} was unseen for {share:.0%} of the time, so the record does not show that it is clean."

    def _notes(self) -> Iterator[str]:
        if self.earlier.turn_steps or self.earlier.resume:
            yield f"the events before {self._in_words(self.earlier.resume)} are kept from an earlier run, in log.json"
        for name, faulty in zip(self._readings.names, self.background.faulty.T, strict=True):
            if len(spans := runs(faulty)):
                first, stop = spans[np.diff(spans).argmax()].tolist()
                yield (
                    f"{number_of(int(faulty.sum()), 'reading')} left out, as sensor {name!r} was stuck, had a "
                    "spike or fell far below its background; the longest stretch is from "
                    f"{self._in_words(first)} to {self._in_words(stop)}"
                )
        if np.ptp(self._readings.weight):
            yield "the readings' own sigma or weight is not used: each sensor's noise is taken from its record"
        if isinstance(self.case.study.sources.count, int):
            yield "sources.count is not used, as sources.intermittent finds the number of events"

    def _paragraph(self) -> str:
        site, length = self.monitor.site, f" {unit}" if (unit := self.case.units.get("length")) else ""
        parts = [self.model.description]
        if abs(degrees := np.degrees(site.turn)) >= 0.5:
            sense = "anticlockwise" if degrees > 0 else "clockwise"
            parts.append(f"The events fit best with the wind turned {abs(degrees):.0f}° {sense}, and that is applied.")
        if not self._names and site.places.shape[1] == 3 and not np.ptp(site.places[:, 2]):
            parts.append(f"Sources are taken to be {site.places[0, 2]:.3g}{length} high.")
        timeline, block = self.timeline, self.timeline.block
        is_known = self.case.frame.time or not timeline.clock.assumed
        period = f"{block * timeline.step / 60:.3g} minutes" if is_known else f"{block} time steps"
        parts.append(
            f"Readings are averaged over {period}, less each sensor's background. An event is "
            "one source at a steady rate, and several may overlap. The 95% intervals allow for the scatter of the "
            "readings, for doubt about the source, and for the model's own error. What was released while no plume "
            "reached a sensor is not counted, except within an event."
        )
        return " ".join(parts)


def _perhaps_unlisted(events: list[Event]) -> Iterator[str]:
    if numbers := [n for n, event in enumerate(events, 1) if event.source is not None and event.elsewhere >= SUSPECT]:
        yield f"The source of {_numbered(numbers)} may also be one that sources.candidates does not list."


def _numbered(numbers: list[int]) -> str:
    listed = ", ".join(map(str, numbers[:10])) + (f" and {len(numbers) - 10} more" if len(numbers) > 10 else "")
    return f"event{'s' * (len(numbers) > 1)} {listed}"
