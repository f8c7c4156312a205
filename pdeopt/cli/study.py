"""A study file as a job. DOLFINx is imported only to build, so that a mistake in the files is answered at once."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pdeopt.cli.job import default_title, digest
from pdeopt.errors import InputError, suggest
from pdeopt.study import Readings, load_readings, wind_constants
from pdeopt.study.capacity import require_memory
from pdeopt.study.formula import KNOWN_NUMBERS
from pdeopt.study.load import load_study, read_document, table_variables

if TYPE_CHECKING:
    from mpi4py import MPI

    from pdeopt.engine.result import Result
    from pdeopt.meshes import Domain

UNKNOWNS_PER_RANK = {2: 400_000, 3: 60_000}  # past this, a split mesh beats ranks that each hold all of it
NOT_INPUTS = ("budget", "stop_early", "method", "seed")  # the run adds the method and seed that it really uses


class StudyJob:
    """`purpose` is "run", "check" or "simulate"."""

    def __init__(self, path: Path, purpose: str = "run") -> None:
        self.path, self._purpose = path, purpose
        self.study = study = load_study(path)
        self._document = read_document(path)
        self.digests: list[str] = []
        self.title, self.inputs = study.title or default_title(path), [path, *study.files]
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
        settings = {k: v for k, v in self._document.get("optimizer", {}).items() if k not in NOT_INPUTS}
        document = json.dumps(self._document | {"optimizer": settings}, default=str)
        return hashlib.sha256(document.encode() + bytes.fromhex("".join(self.digests[1:]))).hexdigest()

    def ranks_per_solve(self, ranks: int) -> int:
        unknowns, dim = self.study.mesh.size
        return next((n for n in range(1, ranks) if ranks % n == 0 and unknowns <= n * UNKNOWNS_PER_RANK[dim]), ranks)

    def domain(self, comm: MPI.Comm) -> Domain:
        require_memory(self.study.mesh, comm.size)
        from pdeopt.problems.transport.site import make_domain

        domain = make_domain(comm, self.study.mesh)
        if not self.study.mesh.box:
            self._read_tables(domain.cells.dim)
        return domain

    def build(self, comm: MPI.Comm, peers: MPI.Comm | None, store: Path | None) -> Any:
        with self.named():
            domain = self.domain(comm)
            self.digests = [digest(file) for file in self.inputs]  # now: a file may be edited during a long set-up
            from pdeopt.api import minimize
            from pdeopt.problems.posing import PosedControl, PosedLocalisation, problem_to_check

            if self._purpose == "check":
                return problem_to_check(domain, self.study, self.readings, self.values)
            self._posed: PosedControl | PosedLocalisation
            if self.readings is None:
                self._posed = PosedControl(domain, self.study, self.values, minimize)
            else:
                self._posed = PosedLocalisation(domain, self.study, self.readings, minimize, peers, store)
            return self._posed.problem

    def conclude(self, problem: Any, result: Result, folder: Path) -> dict[str, Any]:
        return self._posed.conclude(result, folder)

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
                numbers=sorted(
                    {name for _, formula in study.formulas() for name in formula.names if name in KNOWN_NUMBERS}
                ),
            )
            return
        with self.named():
            self.values = (wind_constants(study.wind) if study.wind else {}) | study.constant_values
        for name, place in variables.items():
            if name not in self.values:
                raise InputError(f"{place}: {name!r} is not known; {suggest(name, [*'xyz'[:dim], 'pi', *self.values])}")
