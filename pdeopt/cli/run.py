"""`pdeopt run`: from a job to a results folder, on any number of ranks."""

from __future__ import annotations

import hashlib
import json
import math
import os
import platform
import sys
from collections.abc import Callable
from contextlib import ExitStack, chdir, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pdeopt.cli.folder import FORMAT, STORE, Folder
from pdeopt.cli.guard import STARTED, Interrupted, deferred_signals, say, world
from pdeopt.cli.job import Job
from pdeopt.cli.model import parameter_names
from pdeopt.cli.progress import progress
from pdeopt.driver.evaluate import Outcome, engine_arguments, evaluate, offered
from pdeopt.driver.journal import Journal
from pdeopt.driver.loop import Plan, evaluate_all, optimise, require_count
from pdeopt.driver.search import Search
from pdeopt.driver.workers import Workers
from pdeopt.engine.optimizer import Optimizer
from pdeopt.errors import InputError, SolveFailed
from pdeopt.jit import protect_compilation

if TYPE_CHECKING:
    from pdeopt.driver.groups import Groups
    from pdeopt.engine.result import Result

LIBRARIES = ("pdeopt", "numpy", "scipy", "mpi4py", "petsc4py", "dolfinx")


@dataclass(frozen=True)
class _Options:
    method: str
    seed: int
    settings: dict[str, Any]
    plan: Plan
    check: bool


def run(
    job: Job,
    *,
    out: Path,
    budget: int | None = None,
    seed: int | None = None,
    method: str | None = None,
    batch: int | None = None,
    ranks_per_solve: int | None = None,
    time_limit: float | None = None,
    stop_early: bool | None = None,
    check: bool = True,
) -> dict[str, Any] | None:
    """Optimise, or resume. Every rank calls this, under `guarded`. Rank 0 gets the content of result.json.

    The options override the job's own. The time limit is in seconds from the start of the command.
    """
    given = {"budget": budget, "seed": seed, "method": method, "batch": batch, "stop_early": stop_early}
    options = _merge(job, given, time_limit, check)
    require_count("--ranks-per-solve", ranks_per_solve)
    protect_compilation()
    everyone = world()
    from pdeopt.driver.groups import Groups  # starts MPI, whose absence `world` has explained

    groups = Groups(everyone, ranks_per_solve or job.ranks_per_solve(everyone.size))
    out = out.absolute()
    with chdir("."), ExitStack() as stack:  # a model may change the working directory
        folder = groups.on_root(lambda: stack.enter_context(closing(Folder(out))))
        problem = job.build(groups.comm, groups.peers, out / STORE)
        sitting = _Sitting(job, options, problem, groups, folder)
        content = sitting.conclude(sitting.optimise())
    # Both are collective, and so are left out after an error, which some ranks may not have.
    if offered(problem, "close") is not None:
        problem.close()
    groups.close()
    return content


def _merge(job: Job, given: dict[str, Any], time_limit: float | None, check: bool) -> _Options:
    settings = {name: value for source in (job.options, given) for name, value in source.items() if value is not None}
    budget, stop_early, batch = (settings.pop(name, None) for name in ("budget", "stop_early", "batch"))
    method, seed = settings.pop("method", "lago"), settings.pop("seed", 0)
    plan = Plan.of(budget, bool(stop_early), batch, time_limit, since=STARTED)
    Optimizer([(0, 1)], method, seed)
    try:  # now, so that a misspelt setting does not wait for the set-up
        Optimizer([(0, 1)], method, seed, **settings)
    except InputError as error:
        raise InputError(f"{job.inputs[0]}: [optimizer] {error}") from None
    return _Options(method, seed, settings, plan, check)


class _Sitting:
    """One command's share of a run, from the built problem on. `folder` is None except on rank 0."""

    def __init__(self, job: Job, options: _Options, problem: Any, groups: Groups, folder: Folder | None) -> None:
        self.job, self.options, self.problem, self.groups, self.folder = job, options, problem, groups, folder
        self.offers = engine_arguments(problem)
        self.bounds = self._new_optimizer(1).space.bounds  # the last chance to refuse the input
        self.set_up_solves = sum(groups.gather(self._solves() if groups.comm.rank == 0 else 0))

    def optimise(self) -> Result:
        with deferred_signals() as signals:
            evaluator = self.groups.agreeing(partial(evaluate, self.problem))
            result = self.groups.drive(
                evaluator, lambda workers: self._loop(workers, signals), side_by_side=not self.offers["cheap"]
            )
        if not result.success:
            raise SolveFailed(f"{self.job.inputs[0]}: {result.stop}")
        return result

    def conclude(self, result: Result) -> dict[str, Any] | None:
        stage: Path = self.groups.share(self.folder.new_stage() if self.folder else None)
        before = self._solves()
        entries = self.job.conclude(self.problem, result, stage) if self.groups.index == 0 else {}
        self.groups.gather(None)  # until every rank has written its part
        if self.folder is None:
            return None
        self.folder.publish()
        run = self.folder.run
        content = {
            "format": FORMAT,
            "x": result.x,
            "objective": result.fun,
            "evaluations": result.nfev,
            "gradients": result.njev,
            "failures": result.nfailed,
            "solves": self.set_up_solves + (result.solves or 0) + self._solves() - before,
            "stop": result.stop,
            "minima": [{"x": minimum.x, "objective": minimum.fun} for minimum in result.minima],
            **{key: value for key, value in run.items() if key not in ("format", "files")},
            **entries,
            "warnings": [*result.warnings, *entries.get("warnings", [])],
        }
        self.folder.write_result(content := _plain(content))
        return content

    def _solves(self) -> int:
        return int(offered(self.problem, "solves") or 0)

    def _new_optimizer(self, workers: int) -> Optimizer:
        options = self.options
        return Optimizer(method=options.method, seed=options.seed, workers=workers, **self.offers, **options.settings)

    def _loop(self, workers: Workers, signals: list[int]) -> Result:
        """What rank 0 does while the groups serve."""
        folder, plan = self.folder, self.options.plan
        assert folder is not None

        def halted() -> str | None:
            return "interrupted" if signals else None

        if moved := folder.claim(self._describe()):
            say(f"The inputs have changed, so the run starts afresh. The old results were moved aside to {moved}")
        with closing(Journal(folder.journal, folder.run["fingerprint"])) as journal:
            if journal.records:
                say(f"Resuming from the {len(journal.records)} evaluations in {journal.path}")
            if workers.count > 1:
                say(f"Evaluating on {workers.count} groups of {self.groups.size} rank(s)")
            if plan.batch and workers.count > plan.batch:
                say(f"Rounds of {plan.batch} leave groups idle; raise --batch or --ranks-per-solve")
            if self.options.check and not journal.records and "check" not in folder.run:
                self._check_gradient(workers, folder, halted)
            search = Search(self._new_optimizer, plan.batch or workers.count, journal)
            with progress(search, plan.budget, alone=self.groups.count * self.groups.size == 1) as show:
                observe = self._observer(folder, search, show)
                result = optimise(search, workers, plan, observe, halted)
        if signals:
            raise Interrupted(signals[0])
        return result

    def _check_gradient(self, workers: Workers, folder: Folder, halted: Callable[[], str | None]) -> None:
        if not self.offers["gradients"] or offered(self.problem, "derived_gradient"):
            return
        from pdeopt.check.quick import quick_points, quick_verdict

        points = quick_points(self.bounds, self.options.seed, self.offers["log"])
        outcomes = evaluate_all(workers, points, self.options.plan, halted)
        if not outcomes or halted():
            return
        if fault := quick_verdict([outcome.evaluation for outcome in outcomes]):
            path = self.job.inputs[0]
            raise SolveFailed(
                f"{path}: the gradient does not match the values: {fault}. "
                f"`pdeopt check {path}` looks for the cause, and --no-check runs all the same"
            )
        failures = sum(outcome.evaluation.failure is not None for outcome in outcomes)
        solves = sum(outcome.solves for outcome in outcomes)
        folder.update(check={"evaluations": len(outcomes), "failures": failures, "solves": solves})
        caveat = f"; {failures} of them failed, so it proves little" if failures else ""
        say(f"A quick check of the gradient found no fault ({len(outcomes)} evaluations, outside the budget{caveat})")

    def _observer(self, folder: Folder, search: Search, show: Callable[[], None]) -> Callable[[Outcome], None]:
        first, reasons = search.evaluations + 1, set[str]()

        def observe(outcome: Outcome) -> None:
            if search.evaluations == first:
                folder.withdraw_result()
            if (reason := outcome.evaluation.failure) and reason not in reasons and len(reasons) < 3:
                reasons.add(reason)
                say(f"Evaluation {search.evaluations} failed, and the search goes on: {reason}")
            show()

        return observe

    def _describe(self) -> dict[str, Any]:
        job, options = self.job, self.options
        bounds = [f"{bound:.9g}" for bound in self.bounds.flat]  # rounded, for those that depend on the partition
        identity = json.dumps([job.fingerprint(), options.method, options.seed, bounds])
        inputs = [{"path": os.path.abspath(p), "sha256": d} for p, d in zip(job.inputs, job.digests, strict=True)]
        versions = {name: getattr(sys.modules[name], "__version__", None) for name in LIBRARIES if name in sys.modules}
        return _plain(
            {
                "title": job.title,
                "fingerprint": hashlib.sha256(identity.encode()).hexdigest(),
                "method": options.method,
                "seed": options.seed,
                "settings": options.settings,
                "budget": options.plan.budget,
                "batch": options.plan.batch,
                "ranks": self.groups.count * self.groups.size,
                "ranks_per_solve": self.groups.size,
                "names": parameter_names(self.problem, len(self.bounds)),
                "bounds": self.bounds,
                "inputs": inputs,
                "versions": {"python": platform.python_version(), **versions},
            }
        )


def _plain(item: Any) -> Any:
    """As JSON has it: lists for arrays, and null for a number that is not finite."""
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, dict):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item
