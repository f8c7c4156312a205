"""The rows of one constraint at one point: checking what a model gave, and keeping few of very many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from pdeopt.engine.records import Rows
from pdeopt.errors import InputError, SolveFailed
from pdeopt.problem import Limit

MOST_PROBED = 20_000  # rows, so that condensing a million takes some tens of milliseconds


def most_rows(dim: int) -> int:
    """How many rows of one constraint a model holds: up to `dim` are active at a minimum, and each has neighbours."""
    return 64 + 4 * dim


def rows_of(limit: Limit, values: Any) -> Rows:
    """Check what a model gave. A limit of size 1 may have several rows, as SciPy's constraints state no size."""
    array = _finite(f"value of {limit.name}", values).ravel()
    if limit.size not in (1, len(array)):
        raise InputError(f"{limit.name} has {len(array)} values, but limits for {limit.size}")
    return Rows(len(array), np.arange(len(array)), array)


def with_jacobian(limit: Limit, rows: Rows, jacobian: Any, dim: int) -> Rows:
    array = _finite(f"Jacobian of {limit.name}", jacobian)
    if array.squeeze().shape != tuple(n for n in (rows.size, dim) if n != 1):
        raise InputError(f"the Jacobian of {limit.name} has shape {array.shape}; give shape ({rows.size}, {dim})")
    return rows._replace(jacobian=array.reshape(rows.size, dim))


def split(limits: Sequence[Limit], stacked: Any, what: str) -> list[np.ndarray]:
    """The part for each limit of an array that holds the rows of all, in order."""
    array = np.atleast_1d(_numbers(what, stacked))
    if len(limits) == 1:
        return [array]
    ends = np.cumsum([limit.size for limit in limits])
    if len(array) != ends[-1]:
        raise InputError(f"the {what} have {len(array)} rows, but the limits have {ends[-1]}")
    return np.split(array, ends[:-1])


def condensed(limit: Limit, rows: Rows, dim: int) -> Rows:
    """Of a long constraint, the rows nearest to their limits, and those that some step would make the worst.

    The first kind crowd around one peak of a field. The second kind show where else a peak can rise.
    """
    most = most_rows(dim)
    if rows.size <= most:
        return rows
    above, below = rows.values - limit.upper, limit.lower - rows.values
    excess = np.maximum(above, below)
    worst_first = np.argsort(-excess, kind="stable")
    probed = worst_first[np.unique(np.geomspace(1, rows.size, MOST_PROBED).astype(int) - 1)]
    probed = probed[np.isfinite(excess[probed])]
    if rows.jacobian is None or not len(probed):
        rivals = worst_first[np.geomspace(1, rows.size, most // 2).astype(int) - 1]
    else:
        slopes = rows.jacobian[probed] * np.where(above > below, 1, -1)[probed, None]
        rivals = probed[_worst_after_steps(excess[probed], slopes, 4 * most)]
    ranked = np.concatenate([worst_first[: most // 4], rivals, worst_first[most // 4 : most]])
    kept = np.sort(list(dict.fromkeys(ranked.tolist()))[:most])
    return Rows(rows.size, kept, rows.values[kept], None if rows.jacobian is None else rows.jacobian[kept])


def _worst_after_steps(excess: np.ndarray, slopes: np.ndarray, count: int) -> np.ndarray:
    """Return the worst linearised row after each of some random steps, which move the rows by 1e-6 to 2 ranges."""
    steepest = np.abs(slopes).max(axis=0)
    directions = np.random.default_rng(0).standard_normal((count, slopes.shape[1])) / np.where(steepest, steepest, 1)
    sizes = np.ptp(excess) * np.resize(np.geomspace(1e-6, 2, 16), count)
    return (excess + (sizes[:, None] * directions) @ slopes.T).argmax(axis=1)


def _numbers(what: str, returned: Any) -> np.ndarray:
    try:
        array = np.asarray(returned.toarray() if scipy.sparse.issparse(returned) else returned)
    except ValueError:  # ragged
        array = np.array(None)
    if array.dtype.kind not in "fiu":
        raise InputError(f"the {what} must be real numbers, not {returned!r:.80}")
    return array


def _finite(what: str, returned: Any) -> np.ndarray:
    array = np.array(_numbers(what, returned), float)
    if not np.isfinite(array).all():
        raise SolveFailed(f"the {what} is not finite")
    return array
