"""Source control: place sources so that their field matches a target. Read it from top to bottom."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from pdeopt.driver.stages import Driver, Stage
from pdeopt.engine.result import Start
from pdeopt.errors import InputError, SolveFailed
from pdeopt.inference.starts import promising_layouts
from pdeopt.problems.fem.picture import Raster, write_field, write_picture
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.transport.control import Match
from pdeopt.problems.transport.limited_control import LimitedControl
from pdeopt.study.schema import Study
from pdeopt.workflows.caveats import bound_warnings
from pdeopt.workflows.coarse import box_and_larger, coarse_levels, coarsened, other_resolution
from pdeopt.workflows.description import describe_mesh_study
from pdeopt.workflows.job import Finding
from pdeopt.workflows.setup import Setup
from pdeopt.workflows.site_arrays import site_arrays

MANY = 7  # sources or more cost less by a solve for each point of a lattice than by a global search.
LATTICE_POINTS = 900  # leave a few points between neighbours, even for twenty sources.
COARSEST, COARSEST_FOR_MANY = {2: 10_000, 3: 8_000}, {2: 4_500, 3: 8_000}  # unknowns, by dimension
LARGEST_FOR_MANY = 30_000  # unknowns of a mesh file, for which the lattice's fields take about 200 MB.
SMALLER = 4  # times fewer unknowns make a coarse search pay for the finish on the own mesh.
CLOSE, MOST_STARTS = 1.5, 3  # A coarse minimum within this factor of the best might be the best on the own mesh.
HOLDS, NEGLIGIBLE = 0.1, 0.02  # A mismatch holds if its error is under this share of it, or of the target.
REMEDY = "Refine the mesh, or move the box's open sides further out."


class Control:
    """A `Workflow`. Each rank holds the whole of the `coarse` problem, if there is one."""

    bounds = None

    def __init__(self, setup: Setup) -> None:
        self.setup, study, own = setup, setup.study, setup.transport
        self._many = study.sources.count_or(2) >= MANY and bool(study.mesh.box or own.unknowns <= LARGEST_FOR_MANY)
        if self._many:
            levels = [coarsened(study, COARSEST_FOR_MANY[own.dim], 1)]
        else:
            levels = coarse_levels(study, COARSEST[own.dim], lambda level: SMALLER * level.mesh.size[0] <= own.unknowns)
        # With many parameters a Gaussian process costs more than it saves, so the problem then counts as cheap.
        self.own = setup.control(own, cheap=self._many)
        self.problem = setup.limited(self.own)
        self.coarse: LimitedControl | None = None
        for level in levels[:1]:
            with suppress(InputError):  # The target's region may hold no coarse cell.
                coarse = setup.control(setup.transport_of(level, MPI.COMM_SELF, True), cheap=self._many)
                self.coarse = setup.limited(coarse, like=self.problem)

    @property
    def solves(self) -> int:
        return self.setup.tally.solves

    def run(self, driver: Driver) -> Finding:
        starts: list[np.ndarray] = []
        if self.coarse:
            starts = driver.stage("coarse search", self._coarse_search, starts)
        result = driver.main_search(attrgetter("problem"), starts=starts, scouted=True)
        return Finding(result, partial(self._write, result.x, result.start))

    def _coarse_search(self, stage: Stage) -> Iterator[list[np.ndarray]]:
        """Yield the best points so far: those of a lattice, if there are many sources, and then the minima."""
        starts = []
        if self._many:
            starts = list(
                stage.solve("lattice", np.zeros(0), self._lattice_starts).reshape(-1, len(self.problem.bounds))
            )
            yield starts
        minima = stage.search(attrgetter("coarse"), "coarse", starts, scouted=True)
        yield [x for x, value in minima if value <= CLOSE * minima[0][1]][:MOST_STARTS]

    def _lattice_starts(self) -> np.ndarray:
        assert self.coarse is not None
        control = self.coarse.control
        transport, count = control.transport, control.count
        points = Lattice(transport, self.setup.placement(transport), LATTICE_POINTS).points
        if len(points) <= count:
            return np.zeros(0)
        layouts = promising_layouts(points, *control.linear_system(points), count, self.own.space.strength)
        return np.ravel([self.coarse.point(layout.ravel()) for layout in layouts])

    def _write(self, x: np.ndarray, start: Start | None, folder: Path) -> dict[str, Any]:
        """Write the field, and return the entries for result.json."""
        fit, transport = self.problem.fit(x), self.own.transport
        base, checks = self.own.without_sources[0], list(self._checks(fit))
        doubts = [
            f"The answer does not hold with {check['method']}. {REMEDY}" for check in checks if not check["holds"]
        ]
        raster = Raster(transport.V, transport.domain.cells, fit.sources[:, -1].mean())
        case = self.setup.case
        field, target = case.field_scale * (base + fit.added), case.field_scale * self.own.wanted
        write_field(transport.V, folder, field)
        site = site_arrays(case, self.own.space.box)
        images = {"field": raster.image(field), "target": raster.image(target)}
        if start and self.problem.limits:  # The report's table of limits compares the answer with this start.
            first = self.problem.fit(start.x)
            images["before_field"] = raster.image(case.field_scale * (base + first.added))
            images["before_sources"] = first.sources[np.lexsort(first.sources.T[::-1])]
        write_picture(transport.dofs.comm, folder, raster.frame | images | site | {"region": self.own.space.box})
        order = np.lexsort(fit.sources.T[::-1])
        return {
            "job": "source control",
            "units": case.units,
            "model": describe_mesh_study(case, transport.dim),
            "sources": [{"position": fit.sources[i], "strength": fit.strengths[i]} for i in order],
            "relative_mismatch": self.own.relative_mismatch(fit),
            "checks": checks,
            "resolved": not doubts,
            "notes": self.setup.notes,
            "warnings": [*doubts, *self._bound_warnings(fit.sources[order], fit.strengths[order])],
        }

    def _bound_warnings(self, sources: np.ndarray, strengths: np.ndarray) -> Iterator[str]:
        yield from bound_warnings(self.own.space, sources, strengths)
        stated = [*self.own.space.strength, *(self.setup.study.sources.total or ())]
        for end in self.problem.strengths or ():
            if end not in stated and end in strengths:
                yield f"A strength has reached {end:g}, where the search ends. Give sources.strength a wider range."

    def _checks(self, fit: Match) -> Iterator[dict[str, Any]]:
        """Yield the answer's mismatch at another resolution, and in a larger box, as far as those can be had."""
        study, claimed = self.setup.study, self.own.relative_mismatch(fit)
        if claimed is None:
            return
        with suppress(InputError, SolveFailed):
            if other := other_resolution(study, self.own.transport, 1):
                share = self._mismatch_in(other.study, fit)
                yield _check(other.method, share, other.factor * (share - claimed), claimed)
        with suppress(InputError, SolveFailed):
            if study.target and study.target.region and (studies := box_and_larger(study)):
                small, large = (self._mismatch_in(each, fit) for each in studies)
                yield _check("a larger box", claimed + large - small, large - small, claimed)

    def _mismatch_in(self, study: Study, fit: Match) -> float:
        transport = self.setup.transport_of(study, self.own.transport.dofs.comm, False)
        with closing(self.setup.control(transport)) as other:
            return other.relative_mismatch(other.fit(fit.sources.ravel(), fit.strengths)) or 0.0

    def problem_to_check(self) -> LimitedControl:
        return self.problem

    def close(self) -> None:
        for problem in filter(None, [self.problem, self.coarse]):
            problem.control.close()


def _check(method: str, mismatch: float, error: float, claimed: float) -> dict[str, Any]:
    return {
        "method": method,
        "relative_mismatch": mismatch,
        "holds": bool(abs(error) <= max(HOLDS * claimed, NEGLIGIBLE)),
    }
