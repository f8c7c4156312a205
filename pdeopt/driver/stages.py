"""A run as a series of stages, under one journal, one deadline and one progress display.

A workflow runs on the first group of ranks. It names each problem by a *recipe*: a function that makes the problem of
the run's models, and that can be sent to the other groups. They make the same problem, and evaluate it side by side.

Whatever a stage learns by solves is in the journal. So a run resumes by going through its workflow again: finished
searches and solves are read back, and only the descents that need no solves are repeated.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from operator import methodcaller
from typing import Any, Protocol

import numpy as np

from pdeopt.driver.evaluate import Outcome, evaluate
from pdeopt.driver.groups import Groups
from pdeopt.driver.journal import MAIN, Journal
from pdeopt.driver.loop import BUDGET_SPENT, CUT_SHORT, INTERRUPTED, Options, optimise
from pdeopt.driver.offers import LastPoint, engine_arguments, hints_of, offered
from pdeopt.driver.process import Interrupted
from pdeopt.driver.search import Search
from pdeopt.driver.workers import Workers
from pdeopt.engine.least_squares import least_squares
from pdeopt.engine.optimizer import Optimizer
from pdeopt.engine.records import Evaluation
from pdeopt.engine.result import Result
from pdeopt.errors import SolveFailed
from pdeopt.problem import Fit, Fitting, Hints, Problem

SAME_POINT = 1e-7  # relative. A repeated descent ends this near its old answer on any number of ranks.

type Recipe = Callable[[Any], Any]


class Models(Protocol):
    """What a group of ranks has set up for a run."""

    @property
    def solves(self) -> int: ...


class Display(Protocol):
    """What rank 0 is told as the run goes."""

    def starting(self, problem: Problem, workers: Workers, halted: Callable[[], str | None]) -> None:
        """The main search is about to begin."""

    def recorded(self, outcome: Outcome, number: int) -> None:
        """The journal has a new record, which is this evaluation of its stage."""

    def progress(self, stage: str, evaluations: int, best: float | None) -> None: ...


class CutShort(Exception):
    """A stage cannot go on, and ends with what it has."""


class Driver:
    """Every rank makes one, and calls `lead`. Only rank 0 has the `journal` and the `display`."""

    def __init__(
        self,
        groups: Groups,
        models: Models,
        options: Options,
        signals: list[int],
        journal: Journal | None,
        display: Display | None,
    ) -> None:
        self.groups, self.models, self.options, self.signals = groups, models, options, signals
        self.journal, self.display = journal, display
        self.stages: dict[str, Stage] = {}
        self.longest = 0.0  # seconds, of any evaluation in this sitting

    def lead[T](self, workflow: Callable[[], T]) -> T | None:
        """Run the workflow on the first group, while the others serve its searches."""
        return self.groups.lead(workflow, self)

    def stage[T](self, name: str, steps: Callable[["Stage"], Iterable[T]], start: T) -> T:
        """Return the last value that `steps` yields before it ends or is cut short, or else `start`."""
        with self.timed(name) as stage, suppress(CutShort):
            for value in steps(stage):
                start = value
        return start

    def main_search(self, recipe: Recipe, label: str = "", **hints: Any) -> Result:
        """Search with the user's method. The `hints` change those of a stateless problem."""
        with self.timed(MAIN) as stage:
            result = stage.optimise(recipe, label, hints)
        if not result.success:
            raise self.failure(result.stop)
        return result

    def failure(self, reason: str) -> BaseException:
        """Return what ends a run whose main search has no answer."""
        return Interrupted(self.signals[0]) if self.signals else SolveFailed(reason)

    def recorded_size(self) -> int:
        """Return the number of parameters of the main search in the last sitting, or 0."""
        records = [record for record in self.journal.records if record.stage == MAIN] if self.journal else []
        return self.groups.from_leader(len(records[-1].outcome.evaluation.x) if records else 0)

    def everywhere[T](self, name: str, task: Callable[[Any], T]) -> T:
        """Call a task with the models of every group, as for a set-up that they share."""
        with self.timed(name) as stage:
            self.groups.announce(methodcaller("do_task", task))
            answer, solves_elsewhere = self.do_task(task)
            stage.solves += solves_elsewhere
        return answer

    @contextmanager
    def timed(self, name: str) -> Iterator["Stage"]:
        """Add the first group's time and solves to the stage of this name."""
        stage = self.stages.setdefault(name, Stage(self, name))
        start, solves = time.perf_counter(), self.models.solves
        yield stage
        stage.seconds += time.perf_counter() - start
        stage.solves += self.models.solves - solves

    def account_for(self, name: str, solves: int, seconds: float) -> None:
        """Add work that was done before there was a driver."""
        with self.timed(name) as stage:
            stage.solves, stage.seconds = solves, seconds

    @property
    def converged(self) -> bool:
        return not any(stage.cut_short for stage in self.stages.values())

    def halted(self) -> str | None:
        return INTERRUPTED if self.signals else None

    def do_task[T](self, task: Callable[[Any], T]) -> tuple[T, int]:
        """Return the task's answer, and the solves that it took on the other groups. Every rank calls this."""
        before = self.models.solves
        answer = task(self.models)
        solves = self.groups.gather(self.models.solves - before)
        return answer, sum(solves[self.groups.size :: self.groups.size])

    def do_search(self, recipe: Recipe, hints: dict[str, Any], loop: Any = None) -> Any:
        """Evaluate the recipe's problem for `loop(problem, workers)` on rank 0. Every rank calls this."""
        problem = recipe(self.models)
        if isinstance(offered(problem, "hints"), Hints) and offered(problem, "value") is None:
            problem = LastPoint(problem, lambda: self.models.solves, **hints)
        evaluator = self.groups.agreeing(partial(evaluate, problem))
        return self.groups.drive(evaluator, lambda workers: loop(problem, workers), hints_of(problem).side_by_side)


class Stage:
    """A `Minimiser`, and the account of what it has cost. The budget limits its `evaluations`, which are journalled."""

    def __init__(self, driver: Driver, name: str) -> None:
        self._driver, self.name = driver, name
        self.methods: list[str] = []
        self.evaluations = self.free_evaluations = self.solves = 0
        self.seconds = 0.0
        self.cut_short: str | None = None  # the reason
        self._labels = Counter[str]()
        self._solved: dict[tuple[str, bytes], np.ndarray] = {}

    def descend[F: Fit](self, problem: Fitting[F], x: np.ndarray, tolerance: float) -> F:
        self._go_on(costs_solves=False)
        self._note("least squares")
        return least_squares(problem, x, tolerance, self._count_free)

    def search(
        self, recipe: Recipe, label: str, starts: Sequence[np.ndarray], scouted: bool, most: int | None = None
    ) -> list[tuple[np.ndarray, float]]:
        self._labels[label] += 1
        label += f", search {self._labels[label]}"
        journal = self._driver.journal
        if not self._driver.groups.from_leader(bool(journal and journal.section(self.name, label).records)):
            self._go_on(costs_solves=True)
        result = self.optimise(recipe, label, {"starts": list(starts), "scouted": scouted}, most)
        if not result.success:
            raise CutShort
        return [(result.x, result.fun), *result.minima]

    def solve(self, label: str, x: np.ndarray, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if (key := (label, x.tobytes())) not in self._solved:
            self._solved[key] = self._recall_or_solve(label, x, compute)
        return self._solved[key]

    def until_halted[T](self, values: Iterable[T]) -> Iterator[T]:
        """Pass on the values of work that needs no solves, as long as the run may go on."""
        self._go_on(costs_solves=False)
        for value in values:
            yield value
            self._go_on(costs_solves=False)

    def optimise(self, recipe: Recipe, label: str, hints: dict[str, Any], most: int | None = None) -> Result:
        """Run one journalled search on all the groups, within the stage's budget and the `most` that it needs."""
        driver, options = self._driver, self._driver.options
        left = options.plan.budget and max(options.plan.budget - self.evaluations, 0)
        is_capped = most is not None and (left is None or most <= left)
        if self.name != MAIN:
            plan = options.plan._replace(budget=most if is_capped else left, stop_early=True)
            options = Options("lago", options.seed, {}, plan)
        before = driver.models.solves
        driver.groups.announce(methodcaller("do_search", recipe, hints))
        result: Result = driver.do_search(recipe, hints, partial(self._loop, options, label))
        is_finished = result.converged or (is_capped and result.stop == BUDGET_SPENT)
        elsewhere = (result.solves or 0) - (driver.models.solves - before)
        self.add_search(options.method, result.nfev, elsewhere, [] if is_finished else [result.stop])
        return result

    def add_search(self, method: str, evaluations: int, solves_elsewhere: int, stops: Iterable[str]) -> None:
        """Count a search that has ended. `timed` counts this group's solves, but not those of others or of earlier."""
        self._note(method)
        self.evaluations += evaluations
        self.solves += solves_elsewhere
        self.cut_short = next((stop for stop in stops if stop in CUT_SHORT), self.cut_short)

    def recorded(self, outcome: Outcome, number: int, best: float | None = None) -> None:
        """Tell the user of a new record in the journal, which is this evaluation of the stage."""
        self._driver.longest = max(self._driver.longest, outcome.seconds)
        if display := self._driver.display:
            display.recorded(outcome, number)
            display.progress(self.name, number, best)

    def account(self) -> dict[str, Any]:
        """Return the stage's entry in result.json."""
        costs = {name: getattr(self, name) for name in ("evaluations", "free_evaluations", "solves")}
        ending = {"seconds": round(self.seconds, 3), "cut_short": self.cut_short}
        return {"name": self.name, "methods": self.methods, **costs, **ending}

    def _recall_or_solve(self, label: str, x: np.ndarray, compute: Callable[[], np.ndarray]) -> np.ndarray:
        driver = self._driver
        section = driver.journal and driver.journal.section(self.name, label, size=-1)
        earlier = (record.outcome for record in section.records) if section else ()
        outcome = driver.groups.from_leader(next((o for o in earlier if _is_at(o.evaluation, x)), None))
        if outcome:
            self.solves += outcome.solves
        else:
            self._go_on(costs_solves=True)
            start, solves = time.perf_counter(), driver.models.solves
            evaluation = Evaluation(x, 0.0, residuals=compute(), kind="solve")
            outcome = Outcome(evaluation, time.perf_counter() - start, driver.models.solves - solves)
            if section:
                section.append(0, outcome)
            self.recorded(outcome, self.evaluations + 1)
        self.evaluations += 1
        assert outcome.evaluation.residuals is not None
        return outcome.evaluation.residuals

    def _loop(self, options: Options, label: str, problem: Problem, workers: Workers) -> Result:
        driver, arguments = self._driver, engine_arguments(problem)
        assert driver.journal and driver.display
        if self.name == MAIN:
            driver.display.starting(problem, workers, driver.halted)

        def new_optimizer(count: int) -> Optimizer:
            return Optimizer(method=options.method, seed=options.seed, workers=count, **arguments, **options.settings)

        def observe(outcome: Outcome) -> None:
            best = search.best
            self.recorded(outcome, self.evaluations + search.evaluations, best and best.value)

        section = driver.journal.section(self.name, label, size=len(arguments["bounds"]))
        search = Search(new_optimizer, options.plan.batch or workers.count, section)
        return optimise(search, workers, options.plan, observe, driver.halted)

    def _go_on(self, costs_solves: bool) -> None:
        """Raise `CutShort` on every rank of the group if the stage has to end."""
        driver, plan = self._driver, self._driver.options.plan
        spent, longest = (self.evaluations, driver.longest) if costs_solves else (0, 0.0)
        reason = driver.halted() or plan.reason_to_stop(spent, longest)
        if reason := driver.groups.from_leader(reason):
            self.cut_short = reason
            raise CutShort
        if driver.display:
            driver.display.progress(self.name, self.evaluations, None)

    def _note(self, method: str) -> None:
        if method not in self.methods:
            self.methods.append(method)

    def _count_free(self) -> None:
        self.free_evaluations += 1


def _is_at(evaluation: Evaluation, x: np.ndarray) -> bool:
    return evaluation.x.shape == x.shape and np.allclose(evaluation.x, x, rtol=SAME_POINT, atol=0)
