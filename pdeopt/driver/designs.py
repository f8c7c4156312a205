"""A search over fields under a budget, a deadline and a journal, from one start or several.

The journal has a line for each evaluation and each Hessian action, without the field. So a search cannot be replayed
from it, and resumes from a checkpoint instead. Each start has its own, and its own budget.
"""

import glob
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pdeopt.design import Design
from pdeopt.driver.checkpoint import Checkpoints
from pdeopt.driver.evaluate import Outcome
from pdeopt.driver.journal import Record, label_of
from pdeopt.driver.loop import TIME_IS_UP, Plan, require_count
from pdeopt.engine.records import Evaluation
from pdeopt.engine.result import Minimum, Result
from pdeopt.errors import InputError, SolveFailed, suggest
from pdeopt.fields.answer import Answer, answer_at
from pdeopt.fields.descent import AT_FAILURES, NO_DESCENT
from pdeopt.fields.log_scale import LogScale
from pdeopt.fields.search import FieldSearch, State
from pdeopt.fields.space import ControlSpace
from pdeopt.fields.starts import are_alike, start_of
from pdeopt.fields.stopping import STALLED, STATIONARY, TOLERANCE, UNBOUNDED

# A checkpoint is written when twenty times its own cost has passed, but within these seconds of the last.
CHECKPOINT_COST, CHECKPOINT_INTERVAL = 20, (0.5, 30.0)
ADVICE = {
    NO_DESCENT: "The search ended short of a stationary point. A model that is not smooth there does that.",
    AT_FAILURES: "The search ended short of a stationary point, against points where the model cannot be solved.",
}


@dataclass(frozen=True)
class Settings:
    starts: int = 1
    tolerance: float = TOLERANCE

    @staticmethod
    def of(space: ControlSpace, method: str | None, batch: int | None, given: dict) -> "Settings":
        """Check a user's options, and refuse those that belong to a search over a few parameters."""
        if method not in (None, "local"):
            raise InputError(
                f"the method {method!r} searches a few parameters globally, but this problem has a field, and "
                f"{space.unknowns:,} unknowns; leave the method out, and ask for several starts to find other optima"
            )
        if batch is not None:
            raise InputError("a search over fields takes one step after another; leave out batch")
        if unknown := sorted(given.keys() - {"starts", "tolerance"}):
            name = unknown[0]
            raise InputError(f"a search over fields has no setting {name!r}; {suggest(name, ['starts', 'tolerance'])}")
        settings = Settings(**given)
        require_count("starts", settings.starts)
        if not (isinstance(settings.tolerance, Real) and 0 < settings.tolerance < 1):
            raise InputError(f"tolerance is {settings.tolerance!r}; give a share of the objective, between 0 and 1")
        return settings


class Spent(NamedTuple):
    """What one start has cost."""

    evaluations: int = 0  # Hessian actions among them
    failures: int = 0
    solves: int = 0

    @staticmethod
    def on(outcome: Outcome) -> "Spent":
        return Spent(1, outcome.evaluation.failure is not None, outcome.solves)

    @staticmethod
    def total(parts: Iterable["Spent"]) -> "Spent":
        return Spent(*map(sum, zip(*parts, strict=True)))


class Ending(NamedTuple):
    """How one start has ended in this sitting."""

    start: int
    spent: Spent
    stop: str
    state: State | None  # None if it has no point to show


class Meter:
    """The `Watcher` of the start with this index, which has `spent` so much in earlier sittings.

    The first rank decides when to halt. It `observe`s each record, with the objective that the search has reached.
    """

    def __init__(
        self,
        design: Design,
        plan: Plan,
        index: int,
        spent: Spent,
        observe: Callable[[Record, float | None], None],
        interrupted: Callable[[], str | None],
    ) -> None:
        self._design, self._plan, self._observe, self._interrupted = design, plan, observe, interrupted
        self.index, self._spent, self._solves = index, spent, design.solves
        self._last, self._longest = time.perf_counter(), 0.0
        self._reached: float | None = None

    @property
    def spent(self) -> Spent:
        return Spent.total([self._spent, Spent(solves=self._design.solves - self._solves)])

    def paid(self, kind: str, value: float, failure: str | None = None) -> None:
        """A record has the time and the solves since the one before, so a gradient counts with what follows it."""
        now, solves = time.perf_counter(), self._design.solves - self._solves
        outcome = Outcome(Evaluation(np.zeros(0), value, kind=kind, failure=failure), now - self._last, solves)
        self._spent = Spent.total([self._spent, Spent.on(outcome)])
        self._last, self._solves, self._longest = now, self._design.solves, max(self._longest, outcome.seconds)
        if self._design.comm.rank == 0:
            self._observe(Record(self._spent.evaluations, outcome, search=label_of(self.index)), self._reached)

    def reached(self, state: State) -> None:
        self._reached = state.value

    def halted(self, wanted: int = 1) -> str | None:
        count = self._spent.evaluations
        reason = self._interrupted() or self._plan.reason_to_stop(count, self._longest if count else None, wanted)
        return self._design.comm.bcast(reason)


class DesignSearch:
    """The searches of one group of ranks. `stem` is where the names of the checkpoints begin, if there are any."""

    def __init__(self, design: Design, space: ControlSpace, settings: Settings, seed: int, stem: Path | None) -> None:
        self._design, self._space, self._settings, self._seed, self._stem = design, space, settings, seed, stem
        self._checkpoints = Checkpoints(design) if stem else None

    def resume(self, records: Sequence[Record]) -> list[Spent]:
        """Return what each start has spent, by the first rank's `records` from the journal.

        Checkpoints are void without their journal, so that deleting it starts a run afresh.
        """
        if self._design.comm.rank == 0 and self._stem and not records:
            for path in self._stem.parent.glob(f"{glob.escape(self._stem.name)}-*.npz"):
                path.unlink()
        costs: dict[str, list[Spent]] = {label_of(index): [] for index in range(self._settings.starts)}
        for record in records:
            costs.get(record.search, []).append(Spent.on(record.outcome))
        return self._design.comm.bcast([Spent.total(each) for each in costs.values()])

    def export(self, state: State, path: Path) -> None:
        assert self._checkpoints is not None
        self._checkpoints.write(path, replace(state, ahead=None))

    def _path_of(self, index: int) -> Path:
        assert self._stem is not None
        return self._stem.with_name(f"{self._stem.name}-{index + 1}.npz")

    def saved(self, index: int) -> State | None:
        return self._checkpoints.read(self._path_of(index)) if self._checkpoints else None

    def descend(self, meter: Meter, watch: Callable[[State], None] = lambda state: None) -> Ending:
        """Search from the meter's start, or go on from its checkpoint."""
        index = meter.index
        scale, saved = LogScale(self._design, self._space), self.saved(index)
        state = scale.to_search(saved) if saved else State(start_of(scale.space, index, self._seed))
        search = FieldSearch(scale, scale.space, meter, state, self._settings.tolerance)
        due = time.monotonic() + CHECKPOINT_INTERVAL[0]
        try:
            for new in map(scale.from_search, search):
                meter.reached(new)
                watch(new)
                if self._design.comm.bcast(time.monotonic() > due):
                    due = self._save(index, new)
        except SolveFailed as error:
            if self._settings.starts == 1:
                raise
            return Ending(index, meter.spent, str(error), None)
        last = scale.from_search(search.state)
        if search.state is not state:
            self._save(index, last)
        stop = last.stop or meter.halted() or TIME_IS_UP
        return Ending(index, meter.spent, stop, None if last.first is None else last)

    def distinct_answers(self, endings: list[Ending]) -> list[tuple[Ending, Answer]]:
        """Return the different designs, best first, and leave the problem at the best."""
        found = [(ending, self.answer(ending.state)) for ending in endings if ending.state]
        if not found:
            raise SolveFailed(endings[0].stop)
        distinct: list[tuple[Ending, Answer]] = []
        for ending, answer in sorted(found, key=lambda pair: _rank(pair[1])):
            is_new = not any(are_alike(self._space, answer.state.x, other.state.x) for _, other in distinct)
            if is_new and not (distinct and answer.violated):
                distinct.append((ending, answer))
        if len(found) > 1:
            self.answer(distinct[0][1].state)
        return distinct

    def answer(self, state: State) -> Answer:
        if self._design.steps:
            self._design.take_step(state.step)
        return answer_at(self._design, self._space, state)

    def _save(self, index: int, state: State) -> float:
        """Write a checkpoint, and return when the next is due."""
        start = time.monotonic()
        if self._checkpoints:
            self._checkpoints.write(self._path_of(index), state)
        return start + np.clip(CHECKPOINT_COST * (time.monotonic() - start), *CHECKPOINT_INTERVAL)


def result_of(endings: list[Ending], distinct: list[tuple[Ending, Answer]]) -> Result:
    """Return the best answer. Its x, and that of each other minimum, is this rank's part."""
    (ending, best), *others = distinct
    spent = Spent.total(each.spent for each in endings)
    lost = [f"From {label_of(each.start)}, {each.stop}." for each in endings if each.state is None]
    result = Result(
        x=best.state.x,
        fun=best.objective,
        jac=None,
        nfev=spent.evaluations,
        njev=spent.evaluations - spent.failures,
        nfailed=spent.failures,
        success=not best.violated and ending.stop != UNBOUNDED,
        converged=not best.violated and ending.stop in (STATIONARY, STALLED),
        stop=ending.stop,
        warnings=[*filter(None, [ADVICE.get(ending.stop)]), *lost],
        minima=[Minimum(other.state.x, other.objective) for _, other in others],
        stationary=True if ending.stop == STATIONARY else None if ending.stop == STALLED else False,
        constraints=best.constraints,
        maxcv=best.maxcv,
        solves=spent.solves,
    )
    return replace(result, stop=f"{_conflict(best)} ({ending.stop})") if best.violated else result


def _rank(answer: Answer) -> tuple[float, int, float]:
    """Feasible answers come first, and among them those whose continuation has come furthest."""
    return answer.maxcv if answer.violated else 0.0, -answer.state.step, answer.objective


def _conflict(answer: Answer) -> str:
    names = ", ".join(map(repr, answer.violated))
    return f"no design was found within the bounds that meets {names}; the last misses by {answer.maxcv:.3g}"
