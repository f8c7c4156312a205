"""A sitting is one command's share of a run, which may be resumed many times.

This is rank 0's side of it: the results folder, its journal, and what the user is told.
"""

import hashlib
import json
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.driver.evaluate import Outcome
from pdeopt.driver.files import FORMAT
from pdeopt.driver.groups import Groups
from pdeopt.driver.journal import MAIN, Journal
from pdeopt.driver.loop import Options, evaluate_all
from pdeopt.driver.offers import hints_of, offers_derivatives
from pdeopt.driver.stages import Driver
from pdeopt.driver.workers import Workers
from pdeopt.engine.result import Result, Standing, Start
from pdeopt.errors import SolveFailed
from pdeopt.problem import Problem
from pdeopt.space import Space
from pdeopt.tables.json_values import as_json
from pdeopt.workflows.folder import Folder
from pdeopt.workflows.job import Job
from pdeopt.workflows.progress import Feedback

LIBRARIES = ("pdeopt", "numpy", "scipy", "mpi4py", "petsc4py", "dolfinx")
ENTRIES = ("name", "value", "lower", "upper", "margin")  # of a constraint
MOST_REASONS = 3  # So many reasons for failed evaluations are printed. The journal has them all.


class Sitting:
    """The driver's `Display`. Making one claims the folder; `bounds` are the main search's, if they are known."""

    def __init__(
        self, job: Job, bounds: Any, options: Options, groups: Groups, folder: Folder, check: bool, feedback: Feedback
    ) -> None:
        self._job, self._options, self._groups, self._folder, self._check = job, options, groups, folder, check
        self._say, self._show, self._watch = feedback
        self._reasons: set[str] = set()
        self._is_new = False  # whether this sitting has added to the journal
        if bounds is not None and options.method != "local":  # before the old results are touched
            Space(bounds).require_finite()
        if moved := folder.claim(self._fingerprints(bounds), self._description()):
            self._say(f"The inputs have changed, so the run starts afresh. The old results were moved aside to {moved}")
        self.journal = Journal(folder.journal, folder.run["fingerprint"], folder_is_locked=True)
        if self.journal.records:
            self._say(f"Resuming from the {len(self.journal.records)} evaluations in {self.journal.path}")

    def starting(self, problem: Problem, workers: Workers, halted: Callable[[], str | None]) -> None:
        hints, batch = hints_of(problem), self._options.plan.batch
        space = Space(problem.bounds, hints.names, hints.log)
        self._folder.update(names=[str(name) for name in space.names], bounds=space.bounds)
        if workers.count > 1:
            self._say(f"Evaluating on {workers.count} groups of {self._groups.size} rank(s)")
        if batch and workers.count > batch:
            self._say(f"Rounds of {batch} leave groups idle; raise --batch or --ranks-per-solve")
        is_first = not self.journal.records and "check" not in self._folder.run
        if self._check and is_first and offers_derivatives(problem) and not hints.derived_gradient:
            self._check_gradient(space.bounds, hints.log, workers, halted)

    def recorded(self, outcome: Outcome, number: int) -> None:
        if not self._is_new:
            self._is_new = True
            self._folder.withdraw_result()
        if (reason := outcome.evaluation.failure) and reason not in self._reasons and len(self._reasons) < MOST_REASONS:
            self._reasons.add(reason)
            self._say(f"Evaluation {number} failed, and the search goes on: {reason}")

    def progress(self, stage: str, evaluations: int, best: float | None) -> None:
        budget, status = self._options.plan.budget, stage
        if evaluations:
            status += f": evaluation {evaluations}" + (f" of {budget}" if budget and stage == MAIN else "")
        if stage == MAIN and best is not None:
            self._watch.found(best)
        status += "" if best is None else f", best objective {best:.6g}"
        self._watch.doing(status)
        self._show(status, evaluations)

    def new_drafts(self) -> Path:
        return self._folder.new_drafts()

    def conclude(self, driver: Driver, result: Result, entries: dict[str, Any]) -> dict[str, Any]:
        """Move the job's files into place, and write result.json. Return its content."""
        self._folder.publish()
        stages = [stage.account() for stage in driver.stages.values()]
        cut = ", ".join(f"{stage['name']} ({stage['cut_short']})" for stage in stages if stage["cut_short"])
        unfinished = [f"These stages were cut short: {cut}. The same command goes on, given the budget and the time."]
        content = {
            "format": FORMAT,
            "converged": driver.converged,
            "units": {},
            "x": result.x,
            "objective": result.fun,
            "evaluations": result.nfev,
            "gradients": result.njev,
            "failures": result.nfailed,
            "solves": sum(stage["solves"] for stage in stages),
            "stop": result.stop,
            "stationary": result.stationary,
            "chance_of_better": result.chance_of_better,
            "constraints": [_entry(standing, *ENTRIES, "multiplier") for standing in result.constraints],
            "maxcv": result.maxcv,
            "start": result.start and start_entry(result.start),
            "stages": stages,
            "minima": [{"x": minimum.x, "objective": minimum.fun} for minimum in result.minima],
            **{key: value for key, value in self._folder.run.items() if key not in ("format", "files", "first_bounds")},
            **entries,
            "warnings": [*(unfinished if cut else []), *result.warnings, *entries.get("warnings", [])],
        }
        self._folder.write_result(content := as_json(content))
        return content

    def close(self) -> None:
        self.journal.close()

    def _check_gradient(self, bounds: np.ndarray, log: Any, workers: Workers, halted: Callable[[], str | None]) -> None:
        from pdeopt.check.quick import quick_points, quick_verdict

        outcomes = evaluate_all(workers, quick_points(bounds, self._options.seed, log), self._options.plan, halted)
        if not outcomes or halted():
            return
        if fault := quick_verdict([outcome.evaluation for outcome in outcomes]):
            raise SolveFailed(
                f"the gradient does not match the values: {fault}. "
                f"`pdeopt check {self._job.inputs[0]}` looks for the cause, and --no-check runs all the same"
            )
        failures = sum(outcome.evaluation.failure is not None for outcome in outcomes)
        solves = sum(outcome.solves for outcome in outcomes)
        self._folder.update(check={"evaluations": len(outcomes), "failures": failures, "solves": solves})
        caveat = f"; {failures} of them failed, so it proves little" if failures else ""
        self._say(
            f"A quick check of the gradient found no fault ({len(outcomes)} evaluations, outside the budget{caveat})"
        )

    def _fingerprints(self, bounds: Any) -> Callable[[list], str]:
        """Return the run's fingerprint as a function of the bounds that its folder first recorded.

        A model's own bounds take their place, since they may come from data that are not watched.
        """
        inputs = [self._job.fingerprint(), self._options.method, self._options.seed]

        def fingerprint(recorded: list) -> str:
            limits = np.ravel(recorded) if bounds is None else Space(bounds).bounds.flat
            rounded = [f"{limit:.9g}" for limit in limits]  # Some depend on the partition in their last digits.
            return hashlib.sha256(json.dumps([*inputs, rounded]).encode()).hexdigest()

        return fingerprint

    def _description(self) -> dict[str, Any]:
        job, options = self._job, self._options
        inputs = [{"path": os.path.abspath(p), "sha256": d} for p, d in zip(job.inputs, job.digests, strict=True)]
        versions = {name: getattr(sys.modules[name], "__version__", None) for name in LIBRARIES if name in sys.modules}
        return {
            "title": job.title,
            "method": options.method,
            "seed": options.seed,
            "settings": options.settings,
            "budget": options.plan.budget,
            "batch": options.plan.batch,
            "ranks": self._groups.count * self._groups.size,
            "ranks_per_solve": self._groups.size,
            "inputs": inputs,
            "versions": {"python": platform.python_version(), **versions},
        }


def _entry(standing: Standing, *keys: str) -> dict[str, Any]:
    return {key: getattr(standing, key) for key in keys}


def start_entry(start: Start) -> dict[str, Any]:
    return {"x": start.x, "objective": start.fun, "constraints": [_entry(each, *ENTRIES) for each in start.constraints]}
