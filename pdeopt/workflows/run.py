"""`pdeopt.run` and `pdeopt run`: from a study or a model to a results folder, on any number of ranks."""

from __future__ import annotations

import gc
import math
import os
import sys
import time
from contextlib import ExitStack, chdir, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from threadpoolctl import threadpool_limits

from pdeopt.driver import process
from pdeopt.driver.loop import Options, Plan, require_count
from pdeopt.driver.watch import Watch, unanswered_entries
from pdeopt.engine.optimizer import Optimizer
from pdeopt.errors import InputError, SolveFailed, suggest
from pdeopt.jit import protect_compilation
from pdeopt.workflows import progress
from pdeopt.workflows.folder import STORE, Folder
from pdeopt.workflows.job import FieldWorkflow, Job, Workflow, default_title, open_job
from pdeopt.workflows.model_file import fresh_imports
from pdeopt.workflows.watcher import Orders, watcher

if TYPE_CHECKING:
    from pdeopt.driver.stages import Driver
    from pdeopt.workflows.sitting import Sitting

OPTIONS = (
    "budget",
    "stop_early",
    "seed",
    "method",
    "batch",
    "starts",
    "ranks_per_solve",
    "time_limit",
    "check",
    "quiet",
    "report",
)
REPORT_SECONDS = 2.0  # The results and the report of a small study take about this long, on a busy machine.


def run(file: str | os.PathLike, out: str | os.PathLike | None = None, **options: Any) -> dict[str, Any]:
    """Do what `pdeopt run FILE --out OUT` does, and return the content of result.json.

    The options are the command's, such as `budget=200` or `time_limit=60`. With `quiet=True` nothing is printed, and
    with `report=False` there is no summary and no page. Under mpirun every rank makes this call, and gets the result.
    """
    if unknown := sorted(options.keys() - set(OPTIONS)):
        raise InputError(f"pdeopt.run has no option {unknown[0]!r}; {suggest(unknown[0], OPTIONS)}")
    started = time.monotonic()
    process.give_way_if_crowded()
    process.keep_freed_memory()
    with process.failing_together(), fresh_imports(Path(file)):
        result = run_job(open_job(Path(file)), out=None if out is None else Path(out), started=started, **options)
    gc.collect()  # Cycles of a few small objects hold the meshes, which would pile up in a loop over runs.
    return result


def run_job(
    job: Job,
    *,
    started: float,
    out: Path | None = None,
    ranks_per_solve: int | None = None,
    time_limit: float | None = None,
    check: bool = True,
    quiet: bool = False,
    report: bool = True,
    is_command: bool = False,
    **given: Any,
) -> dict[str, Any]:
    """Optimise, or resume. The options that are `given` override the job's own. The time counts from `started`."""
    options = _merged(job, given, time_limit, started)
    require_count("--ranks-per-solve", ranks_per_solve)
    protect_compilation()
    everyone = process.world()
    from pdeopt.driver.groups import Groups  # It starts MPI, whose absence `world` has explained.
    from pdeopt.driver.stages import Driver
    from pdeopt.workflows.report import write_report
    from pdeopt.workflows.sitting import Sitting

    out = (out or Path(f"{default_title(job.inputs[0])}-results")).absolute()
    with chdir("."), ExitStack() as stack:  # A model may change the working directory.
        if "OMP_NUM_THREADS" not in os.environ:  # The arrays are small, so BLAS threads get in each other's way.
            stack.enter_context(threadpool_limits(1))
        say, _, watch = feedback = _feedback(stack, out, options.plan, started, quiet or everyone.rank > 0, is_command)
        groups = Groups(everyone, ranks_per_solve or _group_size(job, everyone.size, options.settings), watch)
        folder: Any = groups.on_root(lambda: stack.enter_context(closing(Folder(out))))
        with progress.showing_set_up(feedback):
            workflow = job.prepare(groups.comm, groups.peers, out / STORE)
        solves, seconds = sum(groups.gather(workflow.solves)[:: groups.size]), time.monotonic() - started
        options = _after_set_up(options, job, workflow, seconds, time_limit)
        signals = stack.enter_context(process.deferred_signals())
        sit = partial(Sitting, job, workflow.bounds, options, groups, folder, check, feedback)
        sitting = groups.on_root(lambda: stack.enter_context(closing(sit())))
        watch.set_up(seconds, options.plan.deadline)
        driver = Driver(groups, workflow, options, signals, sitting.journal if sitting else None, sitting)
        driver.account_for("set-up", solves, seconds)
        content = driver.lead(partial(_search_and_write, job, workflow, driver, sitting, watch))
        if watch.unanswered:
            if report:
                write_report(out, say)
            raise process.RanksGivenUp(f"{' '.join(map(str, watch.unanswered))} The results are in {out}.")
        content = groups.share(content)
    workflow.close()  # This is collective, and so is left out after an error, which some ranks may not have.
    if report:
        groups.on_root(lambda: write_report(out, say))
    groups.close()
    if signals:
        raise process.Interrupted(signals[0])
    return content


def _search_and_write(
    job: Job, workflow: Workflow, driver: Driver, sitting: Sitting | None, watch: Watch
) -> dict[str, Any] | None:
    """The first group does this. Rank 0, which alone has the `sitting`, returns the content of result.json."""
    try:
        result, write = workflow.run(driver)
        watch.doing("results")
        with driver.timed("results"):
            entries = write(driver.groups.from_leader(sitting.new_drafts() if sitting else Path()))
            driver.groups.comm.barrier()  # Every rank has now written its part.
    except SolveFailed as error:
        raise SolveFailed(f"{job.inputs[0]}: {error}") from None
    if watch.unanswered:
        entries |= unanswered_entries(watch.unanswered, entries.get("warnings", []))
    return sitting.conclude(driver, result, entries) if sitting else None


def _feedback(
    stack: ExitStack, out: Path, plan: Plan, started: float, quiet: bool, is_command: bool
) -> progress.Feedback:
    """Start the display of progress, and on rank 0 the watcher if it has anything to do. The `stack` ends both."""
    everyone, say = process.world(), (lambda text: None) if quiet else process.say
    if advice := process.advice_on_stopping():
        say(advice)
    has_bar = everyone.size == 1 and not quiet and sys.stdout.isatty()  # Under mpirun, isatty cannot be believed.
    show = stack.enter_context(progress.bar(plan.budget)) if has_bar else progress.Lines(say, started)
    prints = not (quiet or has_bar)
    if everyone.rank > 0 or not (prints or plan.deadline < math.inf):
        return progress.Feedback(say, show, Watch())
    orders = Orders(str(out), time.monotonic() - started, prints, may_kill=is_command or everyone.size > 1)
    return progress.Feedback(say, show, Watch(plan.deadline, stack.enter_context(watcher(orders))))


def _merged(job: Job, given: dict[str, Any], time_limit: float | None, started: float) -> Options:
    """Return the options, whose method is empty if none was chosen. A misspelt one does not wait for the set-up."""
    settings = {name: value for source in (job.options, given) for name, value in source.items() if value is not None}
    budget, stop_early, batch = (settings.pop(name, None) for name in ("budget", "stop_early", "batch"))
    method, seed = settings.pop("method", ""), settings.pop("seed", 0)
    plan = Plan.of(budget, bool(stop_early), batch, time_limit, since=started)
    require_count("starts", settings.get("starts"))
    Optimizer([(0, 1)], method or "lago", seed)
    try:
        Optimizer([(0, 1)], method or "lago", seed, **{k: v for k, v in settings.items() if k != "starts"})
    except InputError as error:
        raise InputError(f"{job.inputs[0]}: [optimizer] {error}") from None
    return Options(method, seed, settings, plan)


def _after_set_up(options: Options, job: Job, workflow: Workflow, seconds: float, time_limit: float | None) -> Options:
    """Only the set-up shows whether the problem has a field, and how much time its results will need."""
    try:
        if has_field := isinstance(workflow, FieldWorkflow):
            workflow.require_options(options.method or None, options.plan.batch, options.settings)
        elif "starts" in options.settings:
            raise InputError("several starts are for a problem with a field; this one is searched globally as it is")
    except InputError as error:
        raise InputError(f"{job.inputs[0]}: {error}") from None
    # The results need about half a set-up, for the mesh that judges the error. The search keeps half the time.
    reserve = min(REPORT_SECONDS + seconds / 2, (time_limit or math.inf) / 2)
    plan = options.plan._replace(deadline=options.plan.deadline - reserve)
    return replace(options, method=options.method or ("local" if has_field else "lago"), plan=plan)


def _group_size(job: Job, ranks: int, settings: dict[str, Any]) -> int:
    """Return the job's own choice. Several starts get as many groups as they can keep busy."""
    if starts := settings.get("starts"):
        return next(size for size in range(1, ranks + 1) if ranks % size == 0 and ranks // size <= starts)
    return job.ranks_per_solve(ranks)
