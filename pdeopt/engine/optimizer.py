"""The front of the engine: checks what comes in, converts coordinates, and hands the search to a method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pdeopt.engine.history import History
from pdeopt.engine.lago import default_lago, paper_lago
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.engine.ssei import Ssei
from pdeopt.engine.strategy import Strategy, Task
from pdeopt.errors import InputError, suggest
from pdeopt.space import Space

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

METHODS: dict[str, Callable[..., Strategy]] = {
    "lago": default_lago,
    "lago-paper": paper_lago,
    "ssei": Ssei,
}

ROUNDED = 1e-3  # a told point this near to an asked one, in the unit cube, is taken as its answer
HUGE = 1e200  # a model of larger numbers would overflow, so they count as infinite
REDRAWS = 100  # random tries for a new point before the bounds count as used up


class Optimizer:
    """A global optimiser within bounds, driven from outside: `ask` for points, evaluate them, `tell` the results.

    Args:
        bounds: a (lower, upper) pair for each parameter, or `scipy.optimize.Bounds`. Equal bounds fix a parameter.
        method: a key of `METHODS`.
        seed: the run depends on this and on the order of calls alone.
        x0: one starting point, or (n, d) of them, best first.
        names: one for each parameter, for messages.
        log: one flag for each parameter: search its logarithm.
        blocks: lists of parameter indices that can be swapped without changing the value.
        gradients: False if none will ever be told.
        cheap: True if an evaluation costs less than choosing the next point.
        scouted: True if x0 holds the minima of a cheaper model. LAGO has then converged once they are finished.
        workers: how many points are evaluated side by side.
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
        **settings: Any,
    ) -> None:
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(f"unknown method {method!r}; {suggest(str(method), METHODS)}")
        try:
            self._rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise InputError(f"seed is {seed!r}; give a whole number, 0 or more") from None
        self.space = space = Space(bounds, names, log)
        self.evaluations: list[Evaluation] = []
        self._history = History(space.dim)
        self._asked: list[tuple[Proposal, np.ndarray]] = []  # as handed out, and as the method proposed it
        self._seen: set[bytes] = set()
        self._used_up = False
        starts = space.to_unit(space.points([] if x0 is None else x0, "x0"))
        scouted = scouted and len(starts) > 0
        task = Task(self._history, self._rng, starts, space.unit_blocks(blocks), gradients, cheap, workers, scouted)
        if not space.dim:  # the method is never asked, but still checks its settings
            task = replace(task, history=History(1), starts=np.empty((0, 1)))
        self._strategy = METHODS[method](task, **settings)

    def ask(self, n: int = 1) -> np.ndarray:
        """The next n points, (n, d). Fewer only if the bounds hold no more."""
        return np.array([proposal.x for proposal in self._draw(n)]).reshape(-1, len(self.space.bounds))

    def tell(self, X: Any, values: Any, gradients: Any = None) -> None:
        """Take in the results at any points. NaN marks a failed value; NaN or None marks an absent gradient."""
        points = self.space.points(X, "X")
        count, size = points.shape
        try:
            values = np.array(values, float).ravel()
            slopes = _gradient_rows(gradients, count, size)
        except (TypeError, ValueError):
            raise InputError(f"values must be {count} numbers, and gradients have shape ({count}, {size})") from None
        if len(values) != count:
            raise InputError(f"values has {len(values)} entries for {count} points; give one for each")
        for x, value, slope in zip(points, values, slopes, strict=True):
            self.absorb(Evaluation(x, float(value), slope))

    def propose(self, n: int = 1) -> list[Proposal]:
        """The next n points, pending until they are absorbed. Fewer only when nothing is left to try."""
        return [] if self.exhausted else self._draw(n)

    def _draw(self, n: int) -> list[Proposal]:
        if not isinstance(n, int | np.integer) or n < 0:
            raise InputError(f"cannot propose {n!r} points; give a whole number, 0 or more")
        proposals = []
        for raw in self._strategy.propose(n) if self.space.dim else [Proposal(np.empty(0), "initial")][:n]:
            u = raw.x
            for _ in range(REDRAWS):
                if _key(x := self.space.from_unit(u)) not in self._seen:
                    break
                u = self._rng.random(self.space.dim)
            else:
                self._used_up = True
                break
            self._seen.add(_key(x))
            proposals.append(replace(raw, x=x))
            self._asked.append((proposals[-1], raw.x))
            self._history.pending = np.vstack([self._history.pending, u])
        return proposals

    def absorb(self, evaluation: Evaluation) -> None:
        """Take in one result, in any order."""
        evaluation = _usable(evaluation)
        x, space = evaluation.x, self.space
        u, asked = space.to_unit(x), None
        if self._asked:
            gaps = np.abs(self._history.pending - u).max(axis=1, initial=0.0)
            exact = [i for i, (proposal, _) in enumerate(self._asked) if _key(proposal.x) == _key(x)]
            nearest = exact[0] if exact else int(gaps.argmin())
            if exact or (gaps[nearest] < ROUNDED and _key(x) not in self._seen):
                proposal, asked = self._asked.pop(nearest)
                evaluation = replace(evaluation, kind=proposal.kind)
                self._history.pending = np.delete(self._history.pending, nearest, axis=0)
        self._seen.add(_key(x))
        self.evaluations.append(evaluation)
        gradient, jacobian = (
            None if derivative is None else space.derivative_to_unit(x, derivative)
            for derivative in (evaluation.gradient, evaluation.jacobian)
        )
        self._history.append(replace(evaluation, x=u, gradient=gradient, jacobian=jacobian))
        if space.dim:
            self._strategy.absorb(len(self._history) - 1, asked)

    @property
    def best(self) -> Evaluation | None:
        """The evaluation with the lowest value, if any has succeeded."""
        return None if self._history.best is None else self.evaluations[self._history.best]

    @property
    def converged(self) -> str | None:
        """Why the run may stop, if it may. It can be continued all the same."""
        return self._strategy.converged if self.best else None

    @property
    def exhausted(self) -> str | None:
        """Why nothing is left to try, if so."""
        count = len(self.evaluations)
        if not self.space.dim and count:
            return "every parameter is fixed by its bounds"
        if self.best is None and count >= 20 + 10 * self.space.dim:
            reason = self.evaluations[-1].failure
            return f"all {count} evaluations failed" + (f" (the last: {reason})" if reason else "")
        if self._used_up and not self._asked:
            return "every point that the bounds hold has been tried"
        return None

    def result(self) -> "OptimizeResult":
        """The best point so far, with the other distinct `minima` (each has `x` and `fun`) and any `warnings`."""
        from scipy.optimize import OptimizeResult  # slow to import, and not needed before the end

        best, history = self.best, self._history
        warnings = self._strategy.warnings()
        if history.is_flat():
            warnings = [f"the objective is flat: every value is {history.y[history.best]:g}", *warnings]
        others = [self.evaluations[i] for i in self._strategy.minima() if i != history.best]
        reason = self.exhausted or self.converged or ("the search has not ended" if best else "no evaluation succeeded")
        return OptimizeResult(
            x=best.x.copy() if best else np.full(len(self.space.bounds), np.nan),
            fun=best.value if best else np.nan,
            jac=best.gradient if best else None,
            nfev=len(history),
            njev=sum(evaluation.gradient is not None for evaluation in self.evaluations),
            nfailed=int(np.isnan(history.y).sum()),
            success=best is not None,
            message="; ".join([reason, *warnings]),
            minima=[OptimizeResult(x=e.x.copy(), fun=e.value) for e in sorted(others, key=lambda e: e.value)],
            warnings=warnings,
        )


def _key(x: np.ndarray) -> bytes:
    return (x + 0.0).tobytes()  # adding zero turns -0.0 into 0.0


def _gradient_rows(gradients: Any, count: int, size: int) -> np.ndarray:
    """(count, size), with NaN for None. A single gradient, or those of a single parameter, may come as one row."""
    if gradients is None:
        return np.full((count, size), np.nan)
    rows = np.array([np.full(size, np.nan) if row is None else row for row in gradients], float)
    if rows.ndim == 2 and rows.shape != (count, size):
        raise ValueError
    return rows.reshape(count, size)


def _usable(evaluation: Evaluation) -> Evaluation:
    """A copy without whatever is not finite, and with the gradient that a Jacobian implies."""
    x = np.array(evaluation.x, float)
    if not abs(evaluation.value) < HUGE:
        failure = evaluation.failure or f"the value is {evaluation.value}"
        return Evaluation(x, np.nan, kind=evaluation.kind, failure=failure)
    gradient, residuals, jacobian = (
        np.array(array, float) if array is not None and (np.abs(array) < HUGE).all() else None
        for array in (evaluation.gradient, evaluation.residuals, evaluation.jacobian)
    )
    if residuals is None:
        jacobian = None
    elif gradient is None and jacobian is not None:
        gradient = residuals @ jacobian
    return Evaluation(x, float(evaluation.value), gradient, residuals, jacobian, evaluation.kind)
