"""Constraints as users state them, in SciPy's forms: `LinearConstraint`, `NonlinearConstraint` and dicts."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from pdeopt.errors import InputError, suggest
from pdeopt.problem import Limit

FORMS = "give SciPy's LinearConstraint or NonlinearConstraint, or a dict with 'type' and 'fun'"
DICT_KEYS = ("type", "fun", "jac", "args", "name")


class Stated(NamedTuple):
    """A limit, with the functions of x that give its rows and their Jacobian unless a problem or a caller does."""

    limit: Limit
    fun: Callable | None = None
    jac: Callable | None = None


def stated(constraints: Any, size: int) -> list[Stated]:
    """One constraint or several, in any form, on `size` parameters."""
    is_several = isinstance(constraints, Iterable) and not isinstance(constraints, dict | str | Stated)
    items = [] if constraints is None else constraints if is_several else [constraints]
    return [_checked(_converted(item, f"constraints[{i}]", size)) for i, item in enumerate(items)]


def _converted(item: Any, name: str, size: int) -> Stated:
    if isinstance(item, Stated | Limit):
        return item if isinstance(item, Stated) else Stated(item)
    if isinstance(item, dict):
        return _from_dict(item, name)
    if isinstance(item, scipy.optimize.LinearConstraint):
        A = np.array(item.A.toarray() if scipy.sparse.issparse(item.A) else item.A, float)
        if A.shape[1] != size or not np.isfinite(A).all():
            raise InputError(f"the matrix of {name} has shape {A.shape}; give {size} finite numbers in each row")
        return Stated(Limit(name, item.lb, item.ub, len(A), free=True), A.__matmul__, partial(_constant, A))
    if not isinstance(item, scipy.optimize.NonlinearConstraint):
        raise InputError(f"{name} is {item!r:.80}; {FORMS}")
    if np.any(item.keep_feasible):
        raise InputError(f"{name} has keep_feasible, but its value is known only where fun is called; leave that out")
    # A name such as "2-point" asks for differences, which would cost solves. The rows are then modelled from values.
    return Stated(Limit(name, item.lb, item.ub), item.fun, item.jac if callable(item.jac) else None)


def _from_dict(item: dict, name: str) -> Stated:
    if unknown := [key for key in item if key not in DICT_KEYS]:
        raise InputError(f"{name} has the key {unknown[0]!r}; {suggest(str(unknown[0]), DICT_KEYS)}")
    kind = str(item.get("type")).lower()
    if kind not in ("eq", "ineq") or not callable(item.get("fun")):
        raise InputError(f"{name} needs a function 'fun', and the 'type' 'eq' (fun = 0) or 'ineq' (fun >= 0)")
    args = item.get("args", ())
    fun, jac = (
        partial(_called, function, tuple(args) if isinstance(args, Iterable) else (args,))
        if callable(function)
        else None
        for function in (item["fun"], item.get("jac"))
    )
    return Stated(Limit(str(item.get("name", name)), 0.0, 0.0 if kind == "eq" else np.inf), fun, jac)


def _checked(constraint: Stated) -> Stated:
    """Return the constraint with its two limits as numbers, or as arrays if its rows differ in them."""
    limit = constraint.limit
    if constraint.fun is not None and not callable(constraint.fun):
        raise InputError(f"the fun of {limit.name} is {constraint.fun!r:.80}; give a function")
    try:
        lower, upper = (np.ravel(end).astype(float) for end in np.broadcast_arrays(limit.lower, limit.upper))
    except (TypeError, ValueError):
        raise InputError(f"the limits of {limit.name} must be numbers, or two arrays of one length") from None
    if not ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all():
        raise InputError(
            f"no value lies between the limits of {limit.name}, {limit.lower} and {limit.upper}; give the lower first"
        )
    low, high = (float(end[0]) if len(set(end)) == 1 else end for end in (lower, upper))
    return constraint._replace(limit=Limit(limit.name, low, high, max(limit.size, len(lower)), limit.free))


# Unlike lambdas, these two can be sent to a pool of processes.


def _called(function: Callable, args: tuple, x: np.ndarray) -> Any:
    return function(x, *args)


def _constant(matrix: np.ndarray, x: np.ndarray) -> np.ndarray:
    return matrix
