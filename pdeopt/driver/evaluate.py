"""Evaluating one proposal on a problem."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pdeopt.driver.offers import offered, offers_derivatives, offers_jacobian
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.errors import InputError, SolveFailed


class Outcome(NamedTuple):
    """An evaluation, and what it cost."""

    evaluation: Evaluation
    seconds: float
    solves: int
    worker: int = 0


type Evaluator = Callable[[Proposal], Outcome]
type Agreement = Callable[[Evaluation], Evaluation]


def evaluate(problem: Any, proposal: Proposal, agree: Agreement = lambda evaluation: evaluation) -> Outcome:
    """The value, and the derivatives if the proposal wants them at that value.

    After each of the two stages, `agree` gives all the ranks that share the problem the same value or failure.
    """
    start = time.perf_counter()
    solves_before = offered(problem, "solves")
    blank = Evaluation(proposal.x, np.nan, kind=proposal.kind)
    evaluation = agree(_attempt(_with_value, problem, blank))
    differentiate = offers_derivatives(problem) and evaluation.value < proposal.gradient_below
    if differentiate:
        evaluation = agree(_attempt(_with_derivatives, problem, evaluation))
    solves = 1 + differentiate if solves_before is None else offered(problem, "solves") - solves_before
    return Outcome(evaluation, time.perf_counter() - start, int(solves))


def _attempt(stage: Callable[[Any, Evaluation], Evaluation], problem: Any, evaluation: Evaluation) -> Evaluation:
    try:
        return stage(problem, evaluation)
    except SolveFailed as error:
        return evaluation.failed(str(error) or "the solve failed")


def _with_value(problem: Any, blank: Evaluation) -> Evaluation:
    # Each call gets a copy of x, since a model may write to its argument.
    value = _numbers("value", problem.value(blank.x.copy()), ())
    residuals = _numbers("residuals", problem.residuals(blank.x.copy()), (-1,)) if offers_jacobian(problem) else None
    return blank._replace(value=float(value), residuals=residuals)


def _with_derivatives(problem: Any, evaluation: Evaluation) -> Evaluation:
    x, residuals = evaluation.x, evaluation.residuals
    if residuals is None:
        return evaluation._replace(gradient=_numbers("gradient", problem.gradient(x.copy()), x.shape))
    jacobian = _numbers("Jacobian", problem.jacobian(x.copy()), (len(residuals), len(x)))
    return evaluation._replace(gradient=_numbers("gradient", residuals @ jacobian, x.shape), jacobian=jacobian)


def _numbers(what: str, returned: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A finite copy of what a model returned, in the shape that it should have. -1 stands for any length."""
    try:
        array = np.asarray(returned)
    except ValueError:  # ragged, as is a value together with its gradient
        array = np.array(None)
    if array.dtype.kind not in "fiub":
        raise InputError(f"the {what} must be real numbers, but the model returned {returned!r:.80}")
    if shape not in (array.shape, (-1,)) and array.squeeze().shape != tuple(n for n in shape if n != 1):
        wanted = f"shape {shape}" if shape else "one number"
        raise InputError(f"the {what} has shape {array.shape}; return {wanted}")
    if not np.isfinite(array).all():
        raise SolveFailed(f"the {what} is not finite")
    return np.array(array, dtype=float, order="C").reshape(shape)
