"""Evaluating one proposal on a problem."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pdeopt.driver.limits import PaidConstraints
from pdeopt.driver.offers import offered, offers_derivatives, offers_jacobian
from pdeopt.engine.records import Evaluation, Proposal
from pdeopt.engine.stated import Stated
from pdeopt.errors import InputError, SolveFailed


class Outcome(NamedTuple):
    """An evaluation, and what it cost."""

    evaluation: Evaluation
    seconds: float
    solves: int
    worker: int = 0


type Evaluator = Callable[[Proposal], Outcome]
type Agreement = Callable[[Evaluation], Evaluation]


def evaluate(
    problem: Any,
    proposal: Proposal,
    agree: Agreement = lambda evaluation: evaluation,
    constraints: Sequence[Stated] = (),
) -> Outcome:
    """Compute the value, and the derivatives if the proposal wants them at that value.

    The `constraints` add to the problem's own.
    After each of the two stages, `agree` gives all the ranks that share the problem the same value or failure.
    """
    start = time.perf_counter()
    solves_before = offered(problem, "solves")
    blank = Evaluation(proposal.x, np.nan, kind=proposal.kind)
    paid = PaidConstraints(problem, constraints)
    evaluation = agree(_attempt(partial(_with_value, problem, paid), blank))
    differentiate = (offers_derivatives(problem) or paid.differentiable) and evaluation.value < proposal.gradient_below
    if differentiate:
        evaluation = agree(_attempt(partial(_with_derivatives, problem, paid), evaluation))
    evaluation = evaluation._replace(constraints=paid.condensed(proposal.x, evaluation.constraints))
    solves = 1 + differentiate if solves_before is None else offered(problem, "solves") - solves_before
    return Outcome(evaluation, time.perf_counter() - start, int(solves))


def _attempt(stage: Callable[[Evaluation], Evaluation], evaluation: Evaluation) -> Evaluation:
    try:
        return stage(evaluation)
    except SolveFailed as error:
        return evaluation.failed(str(error) or "the solve failed")


def _with_value(problem: Any, paid: PaidConstraints, blank: Evaluation) -> Evaluation:
    # Each call gets a copy of x, since a model may write to its argument.
    value = _numbers("value", problem.value(blank.x.copy()), ())
    residuals = _numbers("residuals", problem.residuals(blank.x.copy()), (-1,)) if offers_jacobian(problem) else None
    return blank._replace(value=float(value), residuals=residuals, constraints=paid.values(blank.x))


def _with_derivatives(problem: Any, paid: PaidConstraints, evaluation: Evaluation) -> Evaluation:
    if offers_derivatives(problem):
        evaluation = _with_gradient(problem, evaluation)
    return evaluation._replace(constraints=paid.with_jacobians(evaluation.x, evaluation.constraints))


def _with_gradient(problem: Any, evaluation: Evaluation) -> Evaluation:
    x, residuals = evaluation.x, evaluation.residuals
    if residuals is None:
        return evaluation._replace(gradient=_numbers("gradient", problem.gradient(x.copy()), x.shape))
    jacobian = _numbers("Jacobian", problem.jacobian(x.copy()), (len(residuals), len(x)))
    return evaluation._replace(gradient=_numbers("gradient", residuals @ jacobian, x.shape), jacobian=jacobian)


def _numbers(what: str, returned: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return a finite copy of what a model returned, in the shape that it should have. -1 stands for any length."""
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
