"""A study file as a job. DOLFINx is imported only to build, so that a mistake in the files is answered at once."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pdeopt.errors import InputError, suggest
from pdeopt.study import Readings, load_readings, wind_constants
from pdeopt.study.load import load_study, read_document, table_variables

if TYPE_CHECKING:
    from mpi4py import MPI
    from scipy.optimize import OptimizeResult

    from pdeopt.meshes import Domain

UNKNOWNS_PER_RANK = {2: 400_000, 3: 60_000}  # past this, a split mesh beats ranks that each hold all of it
NOT_INPUTS = ("budget", "stop_early", "method", "seed")  # the run adds the method and seed that it really uses


class StudyJob:
    """`purpose` is "run", "check" or "simulate"."""

    def __init__(self, path: Path, purpose: str = "run") -> None:
        self.path, self._purpose = path, purpose
        self.study = study = load_study(path)
        self.title, self.inputs = study.title or path.stem, [path, *study.files]
        self.options: dict[str, Any] = study.optimizer.model_dump(exclude_none=True)
        self.readings: Readings | None = None
        self.values = study.constant_values
        if purpose != "simulate" and not (study.readings or study.target):
            raise InputError(f"{path}: there is nothing to optimise; add [readings] to locate sources, or a [target]")
        if purpose != "simulate" and study.sources.count is None:
            raise InputError(f'{path}: sources.count is missing; give the number of sources, or "auto"')
        if study.mesh.box:
            self._read_tables(len(study.mesh.box[0]))

    def fingerprint(self) -> str:
        document = read_document(self.path)
        document["optimizer"] = {k: v for k, v in document.get("optimizer", {}).items() if k not in NOT_INPUTS}
        total = hashlib.sha256(json.dumps(document, default=str).encode())
        for file in self.inputs[1:]:
            with file.open("rb") as stream:
                total.update(hashlib.file_digest(stream, "sha256").digest())
        return total.hexdigest()

    def ranks_per_solve(self, ranks: int) -> int:
        mesh = self.study.mesh
        if mesh.cells:
            unknowns, dim = math.prod(mesh.cells) * mesh.degree ** len(mesh.cells), len(mesh.cells)
        else:  # a mesh file takes about 200 bytes for each node
            unknowns, dim = sum(file.stat().st_size for file in mesh.files) // 200 * mesh.degree**3, 3
        return next((n for n in range(1, ranks) if ranks % n == 0 and unknowns <= n * UNKNOWNS_PER_RANK[dim]), ranks)

    def domain(self, comm: MPI.Comm) -> Domain:
        from pdeopt.problems.transport.site import make_domain

        domain = make_domain(comm, self.study.mesh)
        if not self.study.mesh.box:
            self._read_tables(domain.cells.dim)
        return domain

    def build(self, comm: MPI.Comm, peers: MPI.Comm | None, store: Path | None) -> Any:
        with self.named():
            domain, study = self.domain(comm), self.study
            count = study.sources.count if isinstance(study.sources.count, int) else 2
            if self.readings is None:
                from pdeopt.problems.control import SourceControl
                from pdeopt.problems.transport.equation import Transport

                return SourceControl(Transport(domain, study), self.values, count)
            from pdeopt.problems.locate.inquiry import Inquiry
            from pdeopt.problems.locate.survey import Survey

            if self._purpose == "check":
                # A stored adjoint gives both value and gradient, so a fault in it would cancel. Solve where affordable.
                return Survey(domain, study, self.readings, prefer_solved=not study.time).problem(count)
            self._inquiry = Inquiry(Survey(domain, study, self.readings), peers)
            return self._inquiry.problem

    def conclude(self, problem: Any, result: OptimizeResult, folder: Path) -> dict[str, Any]:
        if self.readings is None:
            return problem.conclude(result.x, folder)
        from pdeopt.problems.locate.answer import Answer

        self._inquiry.settle(result.x, [minimum.x for minimum in result.minima])
        entries = Answer(self._inquiry).write(folder)
        self._inquiry.resolution.close()
        return entries

    @contextmanager
    def named(self) -> Iterator[None]:
        """Put the study's name before messages that have only its keys."""
        try:
            yield
        except InputError as error:
            raise InputError(str(error) if str(self.path) in str(error) else f"{self.path}: {error}") from None

    def _read_tables(self, dim: int) -> None:
        self.study = study = self.study.with_wind(dim)
        variables = table_variables(study, self.path)
        if study.readings:
            self.readings = load_readings(
                study.readings,
                dim=dim,
                variables=variables,
                wind=study.wind,
                site=study.site,
                timed=study.time is not None,
                start=study.time.start if study.time else None,
                values=self._purpose != "simulate",
            )
            return
        with self.named():
            self.values = (wind_constants(study.wind) if study.wind else {}) | study.constant_values
        for name, place in variables.items():
            if name not in self.values:
                raise InputError(f"{place}: {name!r} is not known; {suggest(name, [*'xyz'[:dim], 'pi', *self.values])}")
