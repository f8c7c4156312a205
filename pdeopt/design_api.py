"""`minimize` for a problem with a field. docs/fields.md is its reference."""

from __future__ import annotations

import hashlib
import os
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pdeopt.design import Design
from pdeopt.driver.checkpoint import Checkpoints
from pdeopt.driver.designs import DesignSearch, Meter, Settings, result_of
from pdeopt.driver.files import DESIGN
from pdeopt.driver.journal import Journal, Record
from pdeopt.driver.loop import Plan
from pdeopt.driver.offers import offered
from pdeopt.driver.process import on_first_rank
from pdeopt.engine.settings import seeded
from pdeopt.errors import InputError
from pdeopt.fields.search import State
from pdeopt.fields.space import ControlSpace

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

    from pdeopt.api import Callback


def minimize_design(
    design: Design,
    plan: Plan,
    method: str | None,
    seed: int | None,
    x0: Any,
    journal: Path | None,
    callback: Callback,
    given: dict[str, Any],
) -> OptimizeResult:
    """Search from each start in turn. The `given` settings are those of docs/fields.md."""
    space, comm = ControlSpace(design.controls, design.comm), design.comm
    if x0 is not None:
        space = _starting_at(space, x0)
    settings = Settings.of(space, method, plan.batch, given)
    seed = comm.bcast(seeded(np.random.SeedSequence, seed).entropy)
    with ExitStack() as stack:
        opened = stem = None
        if journal is not None:
            identity: tuple = [(control.name, control.is_field) for control in design.controls], space.unknowns, seed
            identity += (*design.limits, *((each.name, each.lower, each.upper) for each in design.nodal_limits))
            run = hashlib.sha256(repr((identity, list(design.steps), settings.tolerance)).encode()).hexdigest()
            opened = on_first_rank(comm, lambda: stack.enter_context(closing(Journal(journal, run))))
            stem = journal.with_name(f"{journal.name}.checkpoint")
        search, endings = DesignSearch(design, space, settings, seed, stem), []
        for index, spent in enumerate(search.resume(opened.records if opened else [])):
            meter = Meter(design, plan, index, spent, partial(_append, opened), lambda: callback.stop)
            endings.append(search.descend(meter, partial(_report, callback, meter)))
    result = result_of(endings, search.distinct_answers(endings)).for_scipy()
    if parameters := space.parameters(result.x):  # SciPy cannot print a result that holds an empty dict.
        result.parameters = parameters
    return result


def load_design(problem: Any, folder: str | os.PathLike) -> np.ndarray:
    """Give a problem's fields and states the answer of a results folder. Return this rank's part of x."""
    if (design := offered(problem, "design")) is None:
        raise InputError("load_design is for a problem with a Field; a Parameter's value is in result.json")
    if (state := Checkpoints(design).read(Path(folder) / DESIGN)) is None:
        raise InputError(f"{Path(folder) / DESIGN}: no such file; give the results folder of a run with a Field")
    if design.steps:
        design.take_step(min(state.step, len(design.steps) - 1))
    design.evaluate(state.x)
    return state.x


def _starting_at(space: ControlSpace, x0: Any) -> ControlSpace:
    try:
        x = np.array(x0, float)
    except (TypeError, ValueError):  # Every rank has to learn of it.
        x = np.array(np.nan)
    if space.total(int(x.shape != space.start.shape or not np.isfinite(x).all())):
        raise InputError("x0 does not fit the problem; give the x of an earlier result, or each Field its start")
    if space.any(space.clip(x) != x):
        raise InputError("x0 lies outside the bounds; move it inside them")
    controls = [replace(control, start=x[part]) for control, part in zip(space.controls, space.parts, strict=True)]
    return ControlSpace(controls, space.comm)


def _append(journal: Journal | None, record: Record, _: float | None) -> None:
    if journal:
        journal.append(record)


def _report(callback: Callback, meter: Meter, state: State) -> None:
    if state.ahead is None and state.value is not None:
        callback.report(state.x, state.value, meter.spent.evaluations)
