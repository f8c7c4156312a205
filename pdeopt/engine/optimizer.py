"""The front of the engine: checks what comes in, converts coordinates, and hands the search to a method.

    the method's Request, in the unit cube  ->  propose  ->  a Proposal, in the problem's coordinates
    a row of the History, in the unit cube  <-  absorb   <-  its Evaluation

`ask` and `tell` are the same two steps for a caller who has plain arrays.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pdeopt.engine.constrained_ssei import ssei
from pdeopt.engine.constraints import Constraints
from pdeopt.engine.history import History, Request
from pdeopt.engine.lago import default_lago, paper_lago
from pdeopt.engine.local import Local
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.engine.result import Minimum, Result, Standing, Start, largest_violation
from pdeopt.engine.row_models import estimated_slopes
from pdeopt.engine.settings import MOST_POINTS, require_size, seeded
from pdeopt.engine.sides import Sides
from pdeopt.engine.stated import stated
from pdeopt.engine.strategy import Strategy, Task
from pdeopt.errors import InputError, SolveFailed, suggest
from pdeopt.space import Space

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

METHODS: dict[str, Callable[..., Strategy]] = {
    "lago": default_lago,
    "lago-paper": paper_lago,
    "local": Local,
    "ssei": ssei,
}

ROUNDED = 1e-3  # a told point this near to an asked one, in the unit cube, is taken as its answer
HUGE = 1e200  # a model of larger numbers would overflow, so they count as infinite
SAME = 1e-13  # a point that the free constraints have moved this near to an earlier one repeats it
REDRAWS = 100  # random tries for a new point before the bounds count as used up

# The most parameters that are not fixed:
MOST_PARAMETERS = 100_000  # Each evaluation keeps its point and gradient several times over, 5 MB at this size.
MOST_CONSTRAINED = 1000  # A step under constraints solves dense subproblems, whose cost grows with the cube.
MOST_ON_VALUES = 300  # A process on 2d values takes arrays of 4d³ numbers, which is 0.9 GB here.


class Optimizer:
    """A global optimiser within bounds, driven from outside: `ask` for points, evaluate them, `tell` the results.

    Args:
        bounds: a (lower, upper) pair for each parameter, or `scipy.optimize.Bounds`. Equal bounds fix a parameter.
            They may be infinite or None for the method "local".
        method: a key of `METHODS`.
        seed: the run depends on this and on the order of calls alone.
        x0: one starting point, or (n, d) of them, best first.
        names: one for each parameter, for messages.
        log: one flag for each parameter: search its logarithm.
        blocks: lists of parameter indices that can be swapped without changing the value.
        gradients: False to search on values alone, whatever is told.
        cheap: True if an evaluation costs less than choosing the next point.
        scouted: True if x0 holds the minima of a cheaper model. LAGO has then converged once they are finished.
        workers: how many points are evaluated side by side.
        audited: False if the gradients are known to be right, so that LAGO need not compare them with the values.
        constraints: in SciPy's forms, or a `Limit` for each. No point is proposed that violates a linear or free one.
        free_constraints: `free_constraints(x)` gives the values and the Jacobian of the limits that are free.
        settings: those of the method.
    """

    def __init__(
        self,
        bounds: Any,
        method: str = "lago",
        seed: int | None = 0,
        *,
        x0: Any = None,
        names: Sequence[str] | None = None,
        log: Any = None,
        blocks: Sequence[Sequence[int]] | None = None,
        gradients: bool = True,
        cheap: bool = False,
        scouted: bool = False,
        workers: int = 1,
        audited: bool = True,
        constraints: Any = (),
        free_constraints: Callable | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(f"unknown method {method!r}; {suggest(str(method), METHODS)}")
        self._rng = seeded(np.random.default_rng, seed)
        self.space = space = Space(bounds, names, log, around=x0)
        if method != "local":
            space.require_finite()
        require_size("the number of workers, or the batch,", workers, 1, MOST_POINTS)
        self.constraints = Constraints(stated(constraints, len(space.bounds)), space, free_constraints)
        _require_few_parameters(space.dim, method, gradients, bool(self.constraints.stated))
        self._widest = np.zeros(len(self.constraints.stated))  # as in `Sides`
        self._conflict: str | None = None  # why the free constraints leave no point
        self.evaluations: list[Evaluation] = []
        self._history = History(space.dim, keeps_derivatives=gradients)
        self._seen: set[bytes] = set()  # every point that was proposed or told
        self._used_up = False
        starts = space.to_unit(space.points([] if x0 is None else x0, "x0"))
        task = Task(
            self._history,
            self._rng,
            starts,
            space.unit_blocks(blocks),
            cheap,
            scouted and len(starts) > 0,
            workers,
            audited,
            space.unit_lower,
            space.unit_upper,
            self.constraints if self.constraints.stated else None,
        )
        if not space.dim:  # the method is never asked, but still checks its settings
            task = task._replace(history=History(1), starts=np.empty((0, 1)), lower=0.0, upper=1.0)
        self._strategy = METHODS[method](task, **settings)

    def ask(self, n: int = 1) -> np.ndarray:
        """The next n points, (n, d). Fewer only if the bounds hold no more."""
        require_size("the number of points to propose", n, 0, MOST_POINTS)
        return np.array([proposal.x for proposal in self._draw(n)]).reshape(-1, len(self.space.bounds))

    def tell(
        self, X: Any, values: Any, gradients: Any = None, constraints: Any = None, constraint_jacobians: Any = None
    ) -> None:
        """Take in the results at any points. NaN marks a failed value; NaN or None marks an absent gradient.

        `constraints` (n, m) holds the rows of those that are neither linear nor free, and `constraint_jacobians` is
        (n, m, d). Without them, the constraints' own functions are called.
        """
        points = self.space.points(X, "X")
        count, size = points.shape
        try:
            values = np.array(values, float).ravel()
            gradients = _gradient_rows(gradients, count, size)
        except (TypeError, ValueError):
            raise InputError(f"values must be {count} numbers, and gradients have shape ({count}, {size})") from None
        if len(values) != count:
            raise InputError(f"values has {len(values)} entries for {count} points; give one for each")
        rows = _by_point("constraints", constraints, count)
        jacobians = _by_point("constraint_jacobians", constraint_jacobians, count, size)
        told = map(self._told, map(Evaluation, points, values, gradients), rows, jacobians)
        for evaluation in list(told):  # bad input at a later point leaves nothing half done
            self.absorb(evaluation)

    def result(self) -> "OptimizeResult":
        """The best point so far, with the other distinct `minima` (each has `x` and `fun`) and any `warnings`."""
        return self.summary().for_scipy()

    @property
    def best(self) -> Evaluation | None:
        """The evaluation with the lowest feasible value, or else the least infeasible, if any has succeeded."""
        return None if self._history.best is None else self.evaluations[self._history.best]

    @property
    def converged(self) -> str | None:
        """Why the run may stop, if it may. It can be continued all the same."""
        return self._strategy.converged if self.best else None

    @property
    def exhausted(self) -> str | None:
        """Why nothing is left to try, if so."""
        if not self.space.dim and self.evaluations:
            return "every parameter is fixed by its bounds"
        if self.best is None and len(self.evaluations) >= 20 + 10 * self.space.dim:
            return self._all_failed()
        if self._used_up and not self._history.requests:
            return self._conflict or "every point that the bounds hold has been tried"
        return None

    def propose(self, n: int = 1) -> list[Proposal]:
        """The next n points, pending until they are absorbed. Fewer only when nothing is left to try."""
        return [] if self.exhausted else self._draw(n)

    def absorb(self, evaluation: Evaluation) -> None:
        """Take in one result, in any order. Its arrays are kept, and must not change afterwards."""
        x, space = evaluation.x, self.space
        u = space.to_unit(x)
        key = _key(x)
        request = self._answered_by(key, u)
        evaluation = _usable(evaluation, request.kind if request else evaluation.kind)
        try:
            sides = self._sides(evaluation)
        except SolveFailed as error:
            evaluation, sides = evaluation.failed(str(error)), None
        if sides is not None:
            np.maximum.at(self._widest, sides.constraint, np.abs(sides.excess))
        self._seen.add(key)
        self.evaluations.append(evaluation)
        gradient, jacobian = evaluation.gradient, evaluation.jacobian
        if gradient is not None:
            gradient = space.derivative_to_unit(x, gradient)
        if jacobian is not None:
            jacobian = space.derivative_to_unit(x, jacobian)
        row = self._history.append(evaluation._replace(x=u, gradient=gradient, jacobian=jacobian), sides)
        if space.dim:
            self._strategy.absorb(row, request)

    def rank(self, evaluation: Evaluation) -> tuple[float, float]:
        """Orders successful evaluations as `best` does, whether or not they have been absorbed."""
        x, value, gradient = evaluation[:3]
        if (sides := self._sides(evaluation)) is None:
            return 0.0, value
        return sides.rank(value, None if gradient is None else self.space.derivative_to_unit(x, gradient))

    def summary(self, stop: str | None = None) -> Result:
        """`result` as plain data. `stop` is the caller's reason to end the search, if it has one."""
        best, history = self.best, self._history
        findings = self._strategy.findings()
        warnings = findings.warnings
        if history.is_flat():
            warnings = [f"the objective is flat: every value is {history.lowest:g}", *warnings]
        stop = self._all_failed() if self.evaluations and not best else self.exhausted or stop or self.converged
        if history.best is not None and not history.is_feasible:
            sides, violated = estimated_slopes(history, history.best)[1], history.sides_at(history.best).violated
            stop = self.constraints.conflict(history.X[history.best], sides, violated) + (f" ({stop})" if stop else "")
        standings = [] if history.best is None else self._standings(history.best)
        first = next((row for row, evaluation in enumerate(self.evaluations) if not evaluation.failure), None)
        others = [self.evaluations[row] for row in findings.minima if row != history.best]
        return Result(
            x=best.x.copy() if best else np.full(len(self.space.bounds), np.nan),
            fun=best.value if best else np.nan,
            jac=best.gradient if best else None,
            nfev=len(history),
            njev=sum(evaluation.gradient is not None for evaluation in self.evaluations),
            nfailed=history.failures,
            success=history.is_feasible,
            converged=bool(
                history.is_feasible and (self.exhausted or (self.converged and findings.stationary is not False))
            ),
            stop=stop or "the search has not ended",
            warnings=warnings,
            minima=[Minimum(other.x.copy(), other.value) for other in others],
            stationary=findings.stationary and history.is_feasible,
            chance_of_better=findings.chance_of_better,
            constraints=standings,
            maxcv=largest_violation(standings) if best else np.nan,
            start=None if first is None else Start(*self.evaluations[first][:2], self._standings(first)),
        )

    def _told(self, evaluation: Evaluation, rows: Any, jacobian: Any) -> Evaluation:
        if not np.isfinite(evaluation.value):
            return evaluation
        try:
            return evaluation._replace(constraints=self.constraints.told(evaluation.x, rows, jacobian))
        except SolveFailed as error:
            return evaluation.failed(str(error))

    def _sides(self, evaluation: Evaluation) -> Sides | None:
        if evaluation.failure or not self.constraints.stated:
            return None
        sides = self.constraints.sides(evaluation.x, self.constraints.rows(evaluation))
        return sides._replace(widest=self._widest[sides.constraint])

    def _standings(self, row: int) -> list[Standing]:
        history = self._history
        if not self.constraints.stated:
            return []
        gradient, sides = estimated_slopes(history, row)
        multipliers = sides.multipliers(gradient, *self.space.room(history.X[row]))
        if history.infeasibility[row]:
            multipliers[:] = np.nan
        return self.constraints.standings(self.evaluations[row], sides, multipliers)

    def _draw(self, n: int) -> list[Proposal]:
        requests = self._strategy.propose(n) if self.space.dim else [Request(np.empty(0), "initial")][:n]
        proposals = []
        for request in requests:
            proposal = self._hand_out(request)
            if proposal is None:
                self._used_up = True
                break
            proposals.append(proposal)
        return proposals

    def _hand_out(self, request: Request) -> Proposal | None:
        """Note the request as pending. It moves to the nearest point that meets the free constraints.

        One that has no such point, or repeats an earlier one, moves to a random new one, if any can be found.
        """
        wanted, best = request.u, self._history.best
        for attempt in range(REDRAWS):
            u = self.constraints.meeting_free(wanted, thorough=best is None) if self.constraints.free else wanted
            may_repeat = self.constraints.free and (u is not wanted or request.kind != "local")
            is_new = not may_repeat or (u is not None and self._history.distance(u) > SAME)
            if u is not None and is_new and (key := _key(x := self.space.from_unit(u))) not in self._seen:
                self._seen.add(key)
                self._history.requests[key] = request._replace(u=u)
                return Proposal(x, request.kind, request.gradient_below)
            wanted = self._rng.random(self.space.dim)
            if u is None and best is not None:  # The nearer to a point that meets them, the likelier it is to as well.
                wanted += (1 - 0.9**attempt) * (self._history.X[best] - wanted)
        if not self._seen:
            self._conflict = self.constraints.free_conflict(request.u)
        return None

    def _answered_by(self, key: bytes, u: np.ndarray) -> Request | None:
        """Take out the pending request for this point, or for one that the caller has rounded to it."""
        requests = self._history.requests
        if requests and key not in self._seen:
            gaps = np.abs(self._history.pending - u).max(axis=1)
            if gaps.min() < ROUNDED:
                key = list(requests)[gaps.argmin()]
        return requests.pop(key, None)

    def _all_failed(self) -> str:
        return f"all {len(self.evaluations)} evaluations failed (the last: {self.evaluations[-1].failure})"


def _require_few_parameters(count: int, method: str, gradients: bool, constrained: bool) -> None:
    limits = (
        (MOST_ON_VALUES, method == "ssei", "SSEI"),
        (MOST_ON_VALUES, not gradients, "a search without gradients"),
        (MOST_CONSTRAINED, constrained, "a search under constraints"),
        (MOST_PARAMETERS, True, "a search"),
    )
    for most, applies, search in limits:
        if applies and count > most:
            raise InputError(
                f"there are {count:,} parameters, and {search} takes at most {most:,}; fix some by equal bounds, "
                "or make them a Field of a PdeProblem"
            )


def _key(x: np.ndarray) -> bytes:
    return (x + 0.0).tobytes()  # adding zero turns -0.0 into 0.0


def _gradient_rows(gradients: Any, count: int, size: int) -> np.ndarray:
    """Return (count, size), with NaN for None. One gradient, or those of one parameter, may come as one row."""
    if gradients is None:
        return np.full((count, size), np.nan)
    rows = np.array([np.full(size, np.nan) if row is None else row for row in gradients], float)
    if rows.ndim == 2 and rows.shape != (count, size):
        raise ValueError
    return rows.reshape(count, size)


def _by_point(name: str, given: Any, count: int, *last: int) -> Any:
    """What was given for each of `count` points, or None for each."""
    if given is None:
        return [None] * count
    try:
        array = np.array(given, float)
        if count > 1 and array.shape[:1] != (count,):
            raise ValueError
        return array.reshape(count, -1, *last)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers of shape ({', '.join(map(str, (count, 'm', *last)))})") from None


def _usable(evaluation: Evaluation, kind: str) -> Evaluation:
    """Return the evaluation without whatever is not finite, and with the gradient that a Jacobian implies."""
    value = float(evaluation.value)
    if not abs(value) < HUGE:
        return Evaluation(evaluation.x, np.nan, kind=kind, failure=evaluation.failure or f"the value is {value}")
    gradient = _if_below(HUGE, evaluation.gradient)
    # Products of two of these must stay below HUGE.
    residuals = _if_below(HUGE**0.5, evaluation.residuals)
    jacobian = None if residuals is None else _if_below(HUGE**0.5, evaluation.jacobian)
    if gradient is None and residuals is not None and jacobian is not None:
        gradient = residuals @ jacobian
    return Evaluation(evaluation.x, value, gradient, residuals, jacobian, kind, constraints=evaluation.constraints)


def _if_below(limit: float, array: np.ndarray | None) -> np.ndarray | None:
    return array if array is not None and np.abs(array).max(initial=0.0) < limit else None
