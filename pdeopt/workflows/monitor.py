"""Monitoring: from a long record of fixed sensors to the log of events. Read it from top to bottom.

Before this, readings/from_tables.py has made `Readings` of the study's tables, and monitor_models.py has made the
model. After it, the report draws what monitor_answer.py writes. Every rank of the first group does the same work.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from pdeopt.driver.stages import Driver
from pdeopt.engine.result import Result
from pdeopt.errors import InputError
from pdeopt.inference.events.background import Background, Kind, find_background
from pdeopt.inference.events.log import Log, Monitor
from pdeopt.inference.events.record import Record
from pdeopt.readings.case import Case
from pdeopt.readings.timeline import Timeline
from pdeopt.workflows.job import Finding
from pdeopt.workflows.monitor_answer import MonitoringAnswer
from pdeopt.workflows.monitor_log import KeptLog
from pdeopt.workflows.monitor_models import SiteModel


class Monitoring:
    """A `Workflow`. It goes on from the log in the results `folder`, if that is of this `study` and this record."""

    bounds = None

    def __init__(self, case: Case, timeline: Timeline, model: SiteModel, study: str, folder: Path | None) -> None:
        assert case.readings is not None
        self._case, self._readings, self._timeline, self._model = case, case.readings, timeline, model
        self.kept = KeptLog.continued(folder, study, timeline, case.readings)

    @property
    def solves(self) -> int:
        return self._model.solves()

    def run(self, driver: Driver) -> Finding:
        log = self.kept.log

        # What the sensors would read without a source is taken off, and faulty stretches become gaps.
        with driver.timed("backgrounds"):
            record, background = self._excess()
        monitor = Monitor(self._model.site, record, background.noise)

        # A vane is seldom aligned to better than a few degrees. The events themselves show by how much it is out.
        log = _stage(driver, "wind's direction", monitor.with_turn_scores(log), log)
        monitor = monitor.aligned(log)

        # The events are found window by window, from where the last run stopped.
        log = _stage(driver, "events", monitor.with_events(log), log)

        answer = MonitoringAnswer(
            self._case, self._timeline, self._model, monitor, background, replace(self.kept, log=log), self.kept.log
        )
        stop = "the record is analysed to its end" if driver.converged else "cut short"
        result = Result(np.zeros(0), np.nan, None, 0, 0, 0, True, driver.converged, stop, [], [])
        is_writer = driver.journal is not None
        return Finding(result, lambda folder: answer.write(folder if is_writer else None, driver.converged))

    def close(self) -> None:
        self._model.close()

    def problem_to_check(self) -> NoReturn:
        raise InputError("a study with sources.intermittent uses no gradient, so there is nothing to check")

    def _excess(self) -> tuple[Record, Background]:
        """Return the record of the excess over the backgrounds, and those."""
        timeline, model, readings, section = self._timeline, self._model, self._readings, self._case.study.readings
        assert section is not None
        given = section.background
        kind: Kind = "drifting" if given == "drifting" else "constant" if isinstance(given, str) else "zero"
        reading, condition = (timeline.arranged(each.astype(np.int32)) for each in (model.reading, readings.condition))
        known = (model.base + (0 if isinstance(given, str) else given)).astype(np.float32)[reading]
        value = timeline.value - known
        if kind == "zero":  # A reading under the detection limit holds that limit, which is no excess.
            value[timeline.arranged(readings.below)] = 0
        background = find_background(value, timeline.block, kind, model.surrounded)
        value -= background.level
        value[background.faulty] = np.nan
        factor, weight = (each.astype(np.float32)[condition] for each in (model.factor, model.weight))
        record = Record(value, reading, factor, weight, timeline.block)
        return record, replace(background, level=background.level + known)


def _stage(driver: Driver, name: str, logs: Iterator[Log], start: Log) -> Log:
    """Return the last of the logs, or the last before the time ran out or a signal came."""
    return driver.stage(name, lambda stage: stage.until_halted(logs), start)
