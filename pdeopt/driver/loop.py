"""The one ask-evaluate-tell loop, wherever the evaluations run."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, NamedTuple

from pdeopt.driver.evaluate import Outcome
from pdeopt.driver.search import Search
from pdeopt.driver.workers import Workers
from pdeopt.engine.records import Proposal
from pdeopt.engine.result import Result
from pdeopt.errors import InputError

BUDGET_SPENT = "the budget is spent"
TIME_IS_UP = "the time limit is near"
INTERRUPTED = "interrupted"
CUT_SHORT = (BUDGET_SPENT, TIME_IS_UP, INTERRUPTED)  # the reasons to stop that are not a search's own
TIME_MARGIN = 2.5  # times the longest evaluation so far: one for the next, one to write the results, and some to spare


class Plan(NamedTuple):
    """How points are handed out, and when that ends."""

    budget: int | None = None  # evaluations, those of earlier sittings included
    stop_early: bool = False
    batch: int | None = None  # points in a synchronous round; None: a free worker gets a point at once
    deadline: float = math.inf  # on the clock of time.monotonic

    @staticmethod
    def of(budget: int | None, stop_early: bool, batch: int | None, time_limit: float | None, since: float) -> "Plan":
        """Check a user's options. The time limit counts in seconds from `since`."""
        require_count("budget", budget)
        require_count("batch", batch)
        if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
            raise InputError(f"the time limit is {time_limit!r}; give a positive number of seconds")
        return Plan(budget, stop_early, batch, since + (time_limit or math.inf))

    def has_time_for(self, seconds: float) -> bool:
        """Whether to start one more evaluation, when the longest so far took this long."""
        return time.monotonic() + TIME_MARGIN * seconds < self.deadline

    def reason_to_stop(self, spent: int, longest: float | None, wanted: int = 1) -> str | None:
        """Return why the `wanted` evaluations may not follow those `spent`, if so.

        `longest` is the time of the longest so far. With None the time does not count, as for a search's first.
        """
        if self.budget is not None and spent + wanted > self.budget:
            return BUDGET_SPENT
        return None if longest is None or self.has_time_for(wanted * longest) else TIME_IS_UP


@dataclass(frozen=True)
class Options:
    """Those of a run. The method and its settings are for the main search, and the other stages use the default."""

    method: str
    seed: int
    settings: dict[str, Any]
    plan: Plan


def require_count(name: str, count: object) -> None:
    if count is not None and (isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 1):
        raise InputError(f"{name} is {count!r}; give a whole number, 1 or more")


def optimise(
    search: Search,
    workers: Workers,
    plan: Plan,
    observe: Callable[[Outcome], None] = lambda outcome: None,
    halted: Callable[[], str | None] = lambda: None,
) -> Result:
    """Keep the workers busy until there is a reason to stop, and wait for those that still are.

    `observe` sees each outcome once it is in the journal. `halted` gives the caller's own reason to stop, if any.
    """
    while True:
        between_rounds = not workers.busy and not search.queue
        may_propose = plan.batch is None or between_rounds
        if may_propose:
            search.absorb()
        stop = halted() or _reason_to_stop(search, plan, up_to_date=may_propose and not search.queue)
        if stop is None:
            _hand_out(search, workers, plan, may_propose)
        if not workers.busy:
            search.absorb()
            return replace(search.optimizer.summary(stop or "nothing is left to try"), solves=search.solves)
        for number, outcome in workers.collect():
            # Ctrl-C also reaches a model's subprocesses, so a failure that follows it says nothing about the point.
            if outcome.evaluation.failure is None or not halted():
                search.record(number, outcome)
                observe(outcome)


def _reason_to_stop(search: Search, plan: Plan, up_to_date: bool) -> str | None:
    """A search that has converged says so even at the time limit. Only a spent budget comes first."""
    limit = plan.reason_to_stop(search.evaluations, search.longest if search.evaluations else None)
    may_converge = limit != BUDGET_SPENT and up_to_date and (plan.budget is None or plan.stop_early)
    return (search.optimizer.converged if may_converge else None) or limit


def _hand_out(search: Search, workers: Workers, plan: Plan, may_propose: bool) -> None:
    """Give each idle worker a point, as far as the budget and the queue allow."""
    room = workers.idle
    if plan.budget is not None:
        room = min(room, plan.budget - search.evaluations - workers.busy)
    # A round is proposed whole even if the budget cuts it short, so a larger budget continues the same run.
    wanted = plan.batch or room - len(search.queue)
    if may_propose and wanted > 0:
        search.propose(wanted)
    for _ in range(min(room, len(search.queue))):
        workers.submit(*search.take())


def evaluate_all(
    workers: Workers, proposals: list[Proposal], plan: Plan, halted: Callable[[], str | None]
) -> list[Outcome] | None:
    """Evaluate given points apart from any search. Return their outcomes in order, or None if the run has to stop."""
    outcomes: dict[int, Outcome] = {}
    submitted = 0
    while len(outcomes) < len(proposals):
        longest = max((outcome.seconds for outcome in outcomes.values()), default=0.0)
        while submitted < len(proposals) and workers.idle and not halted() and plan.has_time_for(longest):
            workers.submit(submitted, proposals[submitted])
            submitted += 1
        if not workers.busy:
            return None
        outcomes.update(workers.collect())
    return [outcomes[number] for number in range(len(proposals))]
