"""`minimize`, and `lago` for SciPy. docs/python.md is their reference."""

from __future__ import annotations

import hashlib
import inspect
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # loads `optimize` on first use

from pdeopt.driver.evaluate import Outcome, evaluate
from pdeopt.driver.functions import Functions
from pdeopt.driver.journal import Journal
from pdeopt.driver.loop import Plan, optimise, require_count
from pdeopt.driver.offers import engine_arguments, misspellings, offered, ranks_of
from pdeopt.driver.search import Search
from pdeopt.driver.workers import InProcess, OnExecutor, Workers
from pdeopt.engine.optimizer import Optimizer
from pdeopt.engine.result import Result
from pdeopt.engine.stated import Stated, stated
from pdeopt.errors import InputError
from pdeopt.space import Space

if TYPE_CHECKING:
    from mpi4py import MPI
    from scipy.optimize import OptimizeResult

STOPPED_BY_CALLBACK = "the callback raised StopIteration"


def minimize(
    fun: Any,
    bounds: Any = None,
    *,
    jac: Callable | bool | None = None,
    args: Any = (),
    residuals: bool = False,
    constraints: Any = (),
    method: str | None = None,
    budget: int | None = None,
    stop_early: bool = False,
    time_limit: float | None = None,
    seed: int | None = 0,
    x0: Any = None,
    names: Any = None,
    log: Any = None,
    blocks: Any = None,
    cheap: bool | None = None,
    batch: int | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    comm: MPI.Intracomm | None = None,
    journal: str | os.PathLike | None = None,
    callback: Callable | None = None,
    **settings: Any,
) -> OptimizeResult:
    """Find the global minimum of `fun(x, *args)` within bounds.

    Args:
        fun: the objective; or a problem, with `bounds`, `value(x)` and whatever else it offers.
        bounds: a (lower, upper) pair for each parameter, or `scipy.optimize.Bounds`. Optional for the method "local".
        jac: `jac(x, *args)` gives the gradient, and follows `fun` at the same x. True: `fun` returns both.
        args: further arguments of `fun` and `jac`.
        residuals: `fun` returns a vector r and `jac` its Jacobian, as for `least_squares`. The objective is r·r/2.
        constraints: SciPy's `LinearConstraint`, `NonlinearConstraint` or dicts. A linear one holds wherever `fun` is
            called; any other is called only there, after `fun`.
        method: "lago" (the default), "lago-paper", "ssei", or "local" for one descent from x0. A problem with a
            `Field` is searched locally, and has the settings `starts` and `tolerance`: see docs/fields.md.
        budget: the number of evaluations to spend. None: stop when the search has converged.
        stop_early: stop when the search has converged, even with budget left.
        time_limit: seconds; start no evaluation that might not end by then.
        seed: fixes the run.
        x0, names, log, blocks, cheap, settings: as for `Optimizer`.
        batch: evaluate in synchronous rounds of this many points, which do not depend on the number of workers.
        executor: evaluate on this.
        workers: how many points the executor takes at once, if it does not say.
        comm: evaluate on these ranks, each on its own. All of them call `minimize`, and get the result.
        journal: a file that records each evaluation. The same call resumes from it.
        callback: `callback(x)` or `callback(intermediate_result)` gets the best so far, and may raise StopIteration.
    """
    plan = Plan.of(budget, stop_early, batch, time_limit, since=time.monotonic())
    ranks = _ranks_sharing(fun, executor, comm)
    if _is_problem(fun) and (design := offered(fun, "design")) is not None:
        from pdeopt.design_api import minimize_design

        unused = {"bounds": bounds, "jac": jac, "args": args or None, "residuals": residuals or None, "names": names}
        unused |= {"constraints": constraints or None, "log": log, "blocks": blocks, "cheap": cheap}
        _refuse_for_fields(unused | {"executor": executor, "workers": workers}, comm, ranks)
        path = None if journal is None else Path(journal)
        return minimize_design(design, plan, method, seed, x0, path, Callback(callback), settings)
    method = "lago" if method is None else method
    if ranks > 1 and (comm is not None or journal is not None or time_limit is not None or seed is None):
        comm = _owner(fun).comm  # left to themselves, the ranks would not all decide alike
    evaluator, offers = _as_problem(fun, jac, args, residuals)
    given = {"bounds": _spread(bounds, x0), "x0": x0, "names": names, "log": log, "blocks": blocks, "cheap": cheap}
    offers |= {name: value for name, value in given.items() if value is not None}
    if "bounds" not in offers:
        offers["bounds"] = _no_bounds(method, x0)
    extra = stated(constraints, len(Space(offers["bounds"]).bounds))
    offers["constraints"] = [*offers.get("constraints", ()), *extra]
    evaluator = partial(evaluator, constraints=_paid(extra))
    if clashes := offers.keys() & settings.keys():
        raise InputError(f"{min(clashes)} is not an option of minimize: it follows from jac, or from the problem")
    if journal is not None and not isinstance(seed, Integral):
        raise InputError(f"seed is {seed!r}, but a journal needs a whole number, so that the run can be resumed")

    def new_optimizer(count: int) -> Optimizer:
        return Optimizer(method=method, seed=seed, workers=count, **offers, **settings)

    checked = new_optimizer(batch or 1)  # refuses bad input on every rank, before a file is made
    identity = "" if journal is None else _identity(checked, method, seed, residuals, args)

    def loop(place: Workers) -> Result:
        with nullcontext() if journal is None else closing(Journal(Path(journal), identity)) as opened:
            search = Search(new_optimizer, batch or place.count, opened and opened.section())
            watcher = Callback(callback)
            return optimise(search, place, plan, partial(watcher.observe, search), lambda: watcher.stop)

    result = _drive(evaluator, loop, executor, workers, comm, ranks, side_by_side=not offers.get("cheap"))
    if _is_problem(fun) and offered(fun, "describe_state") is not None and np.isfinite(result.fun):
        fun.value(result.x.copy())  # The state and the mesh of a PdeProblem are the user's own, and show the answer.
    return replace(result, warnings=result.warnings + (misspellings(fun) if _is_problem(fun) else [])).for_scipy()


def lago(
    fun: Callable,
    x0: Any,
    args: Any = (),
    jac: Callable | bool | None = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable | None = None,
    **options: Any,
) -> OptimizeResult:
    """For `scipy.optimize.minimize(..., method=pdeopt.lago)`. The options are the keywords of `pdeopt.minimize`.

    SciPy's `maxfev`, `maxfun` and `maxiter` each limit the evaluations: a budget, with `stop_early`.
    """
    unusable = {"hess": hess, "hessp": hessp, "tol": options.pop("tol", None)}
    unusable["disp"] = options.pop("disp", None) or None
    for name, value in unusable.items():
        if value is not None:
            raise InputError(f"pdeopt.lago cannot honour {name}; leave it out")
    limits = {name: limit for name in ("maxfev", "maxfun", "maxiter") if (limit := options.pop(name, None)) is not None}
    for name, limit in limits.items():
        require_count(name, limit)
        if "budget" in options:
            raise InputError(f"{name} and budget both limit the evaluations; give one of them")
    if limits:
        options = {"budget": min(limits.values()), "stop_early": True} | options
    if type(fun).__name__ == "MemoizeJac":  # SciPy's wrapper for jac=True keeps one point, which threads would share
        fun, jac = fun.fun, True  # type: ignore[attr-defined]
    return minimize(fun, bounds, jac=jac, args=args, x0=x0, constraints=constraints, callback=callback, **options)


def _is_problem(fun: Any) -> bool:
    return hasattr(fun, "value") and not callable(fun)


def _owner(fun: Any) -> Any:
    """The problem itself, or the object of a method as in `minimize(problem.value, ...)`, or None."""
    return fun if _is_problem(fun) else getattr(fun, "__self__", None)


def _ranks_sharing(fun: Any, executor: Executor | None, comm: MPI.Intracomm | None) -> int:
    """Return how many ranks share each solve. Refuse an executor or a communicator that would separate them."""
    owner = _owner(fun)
    if isinstance(executor, ThreadPoolExecutor) and (_is_problem(fun) or offered(owner, "comm") is not None):
        raise InputError("threads would share the problem's state; pass functions, or use a pool of processes")
    ranks = ranks_of(owner)
    if ranks > 1 and (executor is not None or (comm is not None and comm.size != ranks)):
        raise InputError(
            f"the problem is split over {ranks} ranks, which must all evaluate the same point; leave out executor "
            "and comm, or build it on MPI.COMM_SELF"
        )
    return ranks


def _refuse_for_fields(options: dict[str, Any], comm: MPI.Intracomm | None, ranks: int) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{given[0]} does not go with a problem that has a Field, which states its own; leave it out")
    if comm is not None and comm.size != ranks:
        raise InputError("a Field is searched on the ranks of its mesh; leave out comm, and build the mesh on it")


def _as_problem(
    fun: Any, jac: Callable | bool | None, args: Any, residuals: bool
) -> tuple[Callable[..., Outcome], dict[str, Any]]:
    """Return what evaluates a proposal, and what the objective tells an `Optimizer` about itself."""
    args = args if isinstance(args, tuple) else (args,)
    if not _is_problem(fun):
        return Functions(fun, jac, args, residuals).evaluate, {"gradients": bool(jac)}
    if jac is not None or residuals or args:
        raise InputError("jac, args and residuals go with a function; a problem offers its own derivatives")
    return partial(evaluate, fun), engine_arguments(fun)


def _spread(bounds: Any, x0: Any) -> Any:
    """As in SciPy, `Bounds(0, 1)` holds for every parameter of x0."""
    if hasattr(bounds, "lb") and np.size(bounds.lb) == 1 and np.ndim(x0) > 0:
        return [(np.ravel(bounds.lb)[0], np.ravel(bounds.ub)[0])] * np.shape(x0)[-1]
    return bounds


def _no_bounds(method: str, x0: Any) -> list[tuple[float, float]]:
    if method != "local":
        raise InputError("a global search needs bounds; give a (lower, upper) pair for each parameter")
    if x0 is None:
        raise InputError("a local search needs x0 or bounds")
    try:
        return [(-np.inf, np.inf)] * np.atleast_1d(x0).shape[-1]
    except ValueError:
        raise InputError(f"x0 is {x0!r:.80}; give a number for each parameter") from None


def _paid(constraints: list[Stated]) -> list[Stated]:
    """Return the constraints that are called with each evaluation."""
    if silent := [constraint.limit.name for constraint in constraints if constraint.fun is None]:
        raise InputError(f"{silent[0]} has no function; give one")
    return [constraint for constraint in constraints if not constraint.limit.free]


def _numbers_of(constraint: Stated) -> list:
    """Return its limits, and the matrix or the `args` that are bound to its functions."""
    bound = [function.args for function in (constraint.fun, constraint.jac) if isinstance(function, partial)]
    return _numbers_in([constraint.limit.lower, constraint.limit.upper, bound])


def _numbers_in(item: Any) -> list:
    """The numbers among a function's arguments, which decide its values as much as x does."""
    if isinstance(item, dict):
        return _numbers_in([item[key] for key in sorted(item, key=str)])
    if isinstance(item, tuple | list):
        return [number for part in item for number in _numbers_in(part)]
    is_numeric = isinstance(item, int | float | np.number | np.ndarray) and np.asarray(item).dtype.kind in "fiu"
    return np.ravel(item).astype(float).tolist() if is_numeric else []


def _identity(optimizer: Optimizer, method: str, seed: int | None, residuals: bool, args: Any) -> str:
    """Return a digest of all that decides a run's points and values, as far as `minimize` can see it."""
    run = optimizer.space.bounds.tolist(), method, str(seed), residuals, _numbers_in(args)
    return hashlib.sha256(repr((*run, *map(_numbers_of, optimizer.constraints.stated))).encode()).hexdigest()


def _drive(
    evaluator: Callable[..., Outcome],
    loop: Callable[[Workers], Result],
    executor: Executor | None,
    workers: int | None,
    comm: MPI.Intracomm | None,
    ranks_per_solve: int,
    side_by_side: bool,
) -> Result:
    """Run the loop with the workers of the executor, of the communicator, or else of this process."""
    require_count("workers", workers)
    if executor is not None and comm is not None:
        raise InputError("executor and comm both say where to evaluate; give one of them")
    if executor is not None:
        # Executor itself has no name for this number: these are those of the standard library's and of mpi4py's.
        count = workers or getattr(executor, "_max_workers", None) or getattr(executor, "num_workers", None)
        if count is None:
            raise InputError(f"cannot tell how many workers {type(executor).__name__} has; give workers")
        return loop(OnExecutor(evaluator, executor, count))
    if workers not in (None, 1):
        raise InputError(f"workers is {workers}, but there is no executor; give one, such as ProcessPoolExecutor()")
    if comm is None:
        return loop(InProcess(evaluator))
    from pdeopt.driver.groups import Groups

    groups = Groups(comm, ranks_per_solve)
    result = groups.drive(groups.agreeing(evaluator), loop, side_by_side)
    groups.close()  # not after an error: messages may be under way, and a new communicator could inherit them
    return result


class Callback:
    """Calls a user's callback by SciPy's rules. `stop` is set once that has asked to end the run."""

    def __init__(self, callback: Callable | None) -> None:
        if callback is not None and not callable(callback):
            raise InputError(f"callback is {callback!r}; give a function")
        self._callback = callback
        self.stop: str | None = None
        try:
            self._wants_result = callback and set(inspect.signature(callback).parameters) == {"intermediate_result"}
        except ValueError:  # a built-in without a signature
            self._wants_result = False

    def observe(self, search: Search, _: Outcome) -> None:
        if (best := search.best) is not None:
            self.report(best.x, best.value, search.evaluations)

    def report(self, x: np.ndarray, value: float, evaluations: int) -> None:
        if self._callback is None or self.stop:
            return
        try:
            if self._wants_result:
                so_far = scipy.optimize.OptimizeResult(x=x.copy(), fun=value, nfev=evaluations)
                self._callback(intermediate_result=so_far)
            else:
                self._callback(x.copy())
        except StopIteration:
            self.stop = STOPPED_BY_CALLBACK
