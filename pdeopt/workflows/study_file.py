"""A study file as a job. DOLFINx is imported after the files are read, so that a mistake is answered at once."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pdeopt.errors import InputError
from pdeopt.installation import require_dolfinx
from pdeopt.readings.case import Case, load_case
from pdeopt.readings.timeline import Timeline
from pdeopt.study.capacity import require_memory
from pdeopt.study.load import load_study, read_document
from pdeopt.study.schema import Study
from pdeopt.workflows.job import default_title, digest

if TYPE_CHECKING:
    from mpi4py import MPI

    from pdeopt.meshes import Domain
    from pdeopt.workflows.control import Control
    from pdeopt.workflows.design import FieldDesign
    from pdeopt.workflows.locate import Localisation
    from pdeopt.workflows.monitor import Monitoring

UNKNOWNS_PER_RANK = {2: 400_000, 3: 60_000}  # past this, a split mesh beats ranks that each hold all of it
NOT_INPUTS = ("budget", "stop_early", "method", "seed")  # the run adds the method and seed that it really uses


class StudyJob:
    """A study that has been read and checked. `purpose` is the command: "run", "check" or "simulate"."""

    def __init__(self, path: Path, purpose: str = "run") -> None:
        self.path, self._purpose = path, purpose
        self.study = study = load_study(path)
        self._document = read_document(path)
        self.digests: list[str] = []  # of the inputs, once the job is prepared
        self._lineage = ""  # of a record that grows; it takes the place of the digests of its files
        self._interpretation = ""  # how the files' numbers are converted, once they are read
        self.title, self.inputs = study.title or default_title(path), [path, *study.files]
        self.options: dict[str, Any] = study.optimizer.model_dump(exclude_none=True)
        if purpose != "simulate" and not (study.readings or study.target):
            raise InputError(f"{path}: there is nothing to optimise; add [readings] to locate sources, or a [target]")
        needs_count = purpose != "simulate" and not (study.sources.intermittent or study.sources.distributed)
        if needs_count and study.sources.count is None:
            raise InputError(f'{path}: sources.count is missing; give the number of sources, or "auto"')
        # Tables need the mesh's dimension. A box tells it, so their mistakes need not wait for the mesh.
        with self.named():
            dim = len(study.mesh.box[0] if study.mesh.box else ()) if isinstance(study, Study) else 3
            self.early_case = self._case(dim) if dim else None
        if isinstance(study, Study) or not study.sources.intermittent or purpose == "simulate":
            require_dolfinx()  # Only monitoring in the open air does without it.

    def fingerprint(self) -> str:
        """Return a hash of all that the answer depends on. A monitored record may grow without changing it."""
        settings = {k: v for k, v in self._document.get("optimizer", {}).items() if k not in NOT_INPUTS}
        document = json.dumps(self._document | {"optimizer": settings}, default=str)
        sections = (self.study.readings, self.study.wind) if self.study.sources.intermittent else ()
        growing = [self.path, *(section.file for section in sections if section)]
        digests = [each for file, each in zip(self.inputs, self.digests, strict=False) if file not in growing]
        contents = document.encode() + bytes.fromhex("".join(digests) + self._lineage)
        return hashlib.sha256(contents + self._interpretation.encode()).hexdigest()

    def ranks_per_solve(self, ranks: int) -> int:
        """Return the smallest divisor of the ranks that leaves each no more unknowns than suit it."""
        if not isinstance(self.study, Study):
            return 1
        if self.study.sources.distributed:  # Its search takes one step after another.
            return ranks
        unknowns, dim = self.study.mesh.size
        return next((n for n in range(1, ranks) if ranks % n == 0 and unknowns <= n * UNKNOWNS_PER_RANK[dim]), ranks)

    def load(self, comm: MPI.Comm) -> tuple[Domain, Case]:
        """Return the mesh and the tables of a study on a mesh."""
        assert isinstance(self.study, Study)
        require_memory(self.study.mesh, comm.size)
        from pdeopt.workflows.setup import make_domain

        domain = make_domain(comm, self.study.mesh)
        return domain, self.early_case or self._case(domain.cells.dim)

    def prepare(
        self, comm: MPI.Comm, peers: MPI.Comm | None, store: Path | None
    ) -> Control | FieldDesign | Localisation | Monitoring:
        """Return the study's workflow, with its mesh and its models."""
        self.digests = [digest(file) for file in self.inputs]  # Now, since a file may be edited during a long set-up.
        with self.named():
            if self.study.sources.intermittent:
                return self._monitoring(comm, peers, store)
            if not isinstance(self.study, Study):
                return self._in_the_open_air(comm)
            domain, case = self.load(comm)
            from pdeopt.workflows import control, distributed, locate, mesh_models, setup

            models = setup.Setup(domain, case)
            self._interpretation = models.interpretation
            if self.study.sources.distributed:
                return distributed.design_of(models, store or Path())
            if case.readings is None:
                return control.Control(models)
            return locate.Localisation(case, partial(mesh_models.MeshModels, models, peers=peers, store=store))

    def build(self, comm: MPI.Comm) -> Any:
        """Return the problem whose gradient `pdeopt check` tests."""
        from pdeopt.driver.offers import LastPoint
        from pdeopt.workflows.design import FieldDesign

        workflow = self.prepare(comm, None, None)
        return (
            workflow.problem
            if isinstance(workflow, FieldDesign)
            else LastPoint(workflow.problem_to_check(), lambda: workflow.solves)
        )

    @contextmanager
    def named(self) -> Iterator[None]:
        """Put the study's name before messages that have only its keys."""
        try:
            yield
        except InputError as error:
            names_a_file = str(self.path) in str(error) or str(error).startswith(tuple(map(str, self.inputs)))
            raise InputError(str(error) if names_a_file else f"{self.path}: {error}") from None

    def _monitoring(self, comm: MPI.Comm, peers: MPI.Comm | None, store: Path | None) -> Monitoring:
        from pdeopt.workflows import monitor
        from pdeopt.workflows.monitor_models import in_the_open_air, on_a_mesh

        domain, case = self.load(comm) if isinstance(self.study, Study) else (None, self.early_case)
        assert case and case.readings
        self._lineage = ""
        timeline = Timeline.of(case.readings, bool(case.frame.time))
        model = on_a_mesh(domain, case, peers, store) if domain else in_the_open_air(case)
        self._interpretation = case.interpretation + (domain.interpretation if domain else "")
        workflow = monitor.Monitoring(case, timeline, model, self.fingerprint(), store and store.parent)
        self._lineage = workflow.kept.lineage
        return workflow

    def _in_the_open_air(self, comm: MPI.Comm) -> Localisation:
        assert self.early_case is not None
        self._interpretation = self.early_case.interpretation
        from pdeopt.workflows import locate, open_air_models

        return locate.Localisation(self.early_case, partial(open_air_models.OpenAirModels, self.early_case, comm=comm))

    def _case(self, dim: int) -> Case:
        return load_case(self.study, self.path, dim, measured=self._purpose != "simulate")
