"""The design of whole fields: descend from each start, and show the distinct answers. Read it from top to bottom."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pdeopt.design import Design
from pdeopt.driver.designs import DesignSearch, Ending, Meter, Settings, Spent, result_of
from pdeopt.driver.files import DESIGN
from pdeopt.driver.journal import MAIN, Record
from pdeopt.driver.stages import Driver, Stage
from pdeopt.engine.result import Start
from pdeopt.errors import SolveFailed
from pdeopt.fields.answer import Answer
from pdeopt.fields.search import State
from pdeopt.fields.space import ControlSpace
from pdeopt.workflows.job import Finding
from pdeopt.workflows.sitting import start_entry

MOST_SHOWN = 6  # The report has room for so many designs, in two rows.


class Drawable(Protocol):
    """A problem with a field, and what it shows of the point that was last evaluated."""

    @property
    def design(self) -> Design: ...

    def describe_state(self, x: np.ndarray) -> tuple[dict[str, float], dict[str, np.ndarray]]: ...

    def write(self, folder: Path) -> None: ...

    def close(self) -> None: ...


class FieldDesign:
    """A `FieldWorkflow`. Each group of ranks descends from its share of the starts."""

    bounds = None

    def __init__(self, problem: Drawable, store: Path, entries: Callable[[Answer], dict] = lambda answer: {}) -> None:
        """`entries` adds to result.json while the problem is at the answer."""
        self.problem, self.design, self._store, self._entries = problem, problem.design, store, entries
        self.space = ControlSpace(self.design.controls, self.design.comm)

    @property
    def solves(self) -> int:
        return self.design.solves

    def require_options(self, method: str | None, batch: int | None, settings: dict[str, Any]) -> None:
        Settings.of(self.space, method, batch, settings)

    def run(self, driver: Driver) -> Finding:
        with driver.timed(MAIN) as stage:
            before, journal = self.solves, driver.journal
            run = driver.groups.from_leader(journal.run if journal else "")
            search = self._search(driver, run)
            spent = search.resume(journal.records if journal else [])
            driver.groups.announce(partial(FieldDesign._descend_on_other_group, run, spent))
            endings = self._descend_in_groups(driver, search, spent, stage)
            total, stops = Spent.total(each.spent for each in endings), [each.stop for each in endings]
            stage.add_search("local", total.evaluations, total.solves - (self.solves - before), stops)
            if not any(ending.state for ending in endings):
                raise driver.failure(stops[0])
            distinct = search.distinct_answers(endings)
        result = result_of(endings, distinct)
        if not result.success and not stage.cut_short:
            raise SolveFailed(result.stop)
        numbers = self._parameters(result.x)
        return Finding(replace(result, x=numbers, minima=[]), partial(self._write, search, endings, distinct))

    def _descend_in_groups(
        self, driver: Driver, search: DesignSearch, spent: list[Spent], stage: Stage
    ) -> list[Ending]:
        """Descend on the first group, and return the endings of all starts. The others' come from their checkpoints."""

        def record(new: Record, reached: float | None = None) -> None:
            if driver.journal:
                driver.journal.append(new)
                stage.recorded(new.outcome, new.number, reached)

        groups, endings = driver.groups, self._descend(driver, search, spent, record)
        for others, records in groups.gather(None)[groups.size :: groups.size]:
            for new in records:
                record(new)
            endings += [each._replace(state=search.saved(each.start) if has else None) for each, has in others]
        return sorted(endings, key=lambda ending: ending.start)

    @staticmethod
    def _descend_on_other_group(run: str, spent: list[Spent], driver: Driver) -> None:
        """Only rank 0 has the journal, so the other groups keep their records until they have finished."""
        workflow, records = driver.models, []
        assert isinstance(workflow, FieldDesign)

        def keep(new: Record, _: float | None) -> None:
            records.append(new._replace(outcome=new.outcome._replace(worker=driver.groups.index)))

        endings = workflow._descend(driver, workflow._search(driver, run), spent, keep)
        driver.groups.gather(([(each._replace(state=None), bool(each.state)) for each in endings], records))

    def _descend(
        self, driver: Driver, search: DesignSearch, spent: list[Spent], observe: Callable[[Record, float | None], None]
    ) -> list[Ending]:
        """Descend from this group's share of the starts."""
        plan, own = driver.options.plan, range(driver.groups.index, len(spent), driver.groups.count)
        return [search.descend(Meter(self.design, plan, i, spent[i], observe, driver.halted)) for i in own]

    def _search(self, driver: Driver, run: str) -> DesignSearch:
        settings, stem = Settings(**driver.options.settings), self._store / f"checkpoint-{run}"
        return DesignSearch(self.design, self.space, settings, driver.options.seed, stem)

    def _parameters(self, x: np.ndarray) -> np.ndarray:
        """Return the entries of x that are no field's."""
        return np.array(list(self.space.parameters(x).values()))

    def _write(
        self, search: DesignSearch, endings: list[Ending], distinct: list[tuple[Ending, Answer]], folder: Path
    ) -> dict[str, Any]:
        """Write the fields, the states and their pictures, and return the entries for result.json."""
        from pdeopt.problems.fem.picture import prefixed, write_picture  # It needs DOLFINx, as such a problem does.

        problem, best = self.problem, distinct[0][1]
        problem.write(folder)
        search.export(best.state, folder / DESIGN)
        terms, arrays = problem.describe_state(best.state.x)
        entries = {"terms": terms, **self._controls(best.state.x), **self._entries(best)}
        for number, (_, other) in enumerate(distinct[1:MOST_SHOWN], 2):
            search.answer(other.state)
            (folder / f"design-{number}").mkdir(exist_ok=True)
            problem.write(folder / f"design-{number}")
            search.export(other.state, folder / f"design-{number}" / DESIGN)
            arrays |= prefixed(f"design{number}", problem.describe_state(other.state.x)[1])
        try:
            first = search.answer(State(self.space.start, best.state.step))
            start = Start(self._parameters(self.space.start), first.objective, first.constraints)
            entries["start"] = start_entry(start)
            arrays |= prefixed("before", problem.describe_state(self.space.start)[1])
        except SolveFailed:  # as where only the continuation makes its last step solvable
            entries["start"] = None
        write_picture(self.design.comm, folder, arrays)
        designs = [
            {"start": ending.start + 1, "objective": answer.objective, "maxcv": answer.maxcv, "stop": ending.stop}
            | {"parameters": self.space.parameters(answer.state.x)}
            for ending, answer in distinct
        ]
        steps = list(self.design.steps[: best.state.step + 1])
        return {"job": "field design", "starts": len(endings), "designs": designs, "continuation": steps, **entries}

    def _controls(self, x: np.ndarray) -> dict[str, Any]:
        """Return the entries that describe the fields and the parameters."""
        space, parameters = self.space, self.space.parameters(x)
        bounds = np.column_stack([self._parameters(space.lower), self._parameters(space.upper)])
        fields = []
        for control, part in zip(space.controls, space.parts, strict=True):
            if control.is_field:
                values, weights, movable = x[part], control.nodes.weights, control.lower < control.upper
                ends = space.comm.allgather((values.min(initial=np.inf), values.max(initial=-np.inf)))
                shares = [space.dot(weights, movable & (values == side)) for side in (control.lower, control.upper)]
                fields.append(
                    {"name": control.name, "unknowns": space.total(len(values))}
                    | {"least": np.min(ends, axis=0)[0], "greatest": np.max(ends, axis=0)[1]}
                    | {"share_at_lower": shares[0], "share_at_upper": shares[1]}
                )
        return {"fields": fields, "names": list(parameters), "bounds": bounds, "parameters": parameters}

    def close(self) -> None:
        self.problem.close()
