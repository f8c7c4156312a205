"""What a run needs from the file that it is given, be it a study or a model."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    from mpi4py import MPI

    from pdeopt.driver.stages import Driver
    from pdeopt.engine.result import Result


class Finding(NamedTuple):
    """The end of a workflow. Every rank of the first group calls `write`, and rank 0's return value counts."""

    result: Result  # of the main search
    write: Callable[[Path], dict[str, Any]]  # writes the job's own files, and returns its entries for result.json


class Workflow(Protocol):
    """One group's models, and the stages that the first group takes them through."""

    @property
    def solves(self) -> int: ...

    @property
    def bounds(self) -> Any:
        """Those of the main search, or None if the earlier stages decide them."""

    def run(self, driver: Driver) -> Finding: ...

    def close(self) -> None: ...


@runtime_checkable
class FieldWorkflow(Protocol):
    """What a `Workflow` has as well if it searches over whole fields, by the local method."""

    def require_options(self, method: str | None, batch: int | None, settings: dict[str, Any]) -> None:
        """Refuse those that do not go with such a search."""


class Job(Protocol):
    """Constructing a job reads and validates its files, on every rank, and solves nothing."""

    title: str
    inputs: list[Path]  # the files whose contents decide the results; the study or model file comes first
    digests: list[str]  # once it is prepared: the `digest` of each, from when it was read
    options: dict[str, Any]  # the file's own method, budget, stop_early, seed, batch and method settings

    def fingerprint(self) -> str:
        """Once it is prepared, return a hash of the inputs, less what may change on resuming, such as the budget."""

    def ranks_per_solve(self, ranks: int) -> int:
        """How many of `ranks` should share one copy of the problem, if the user does not say. Divides `ranks`."""

    def prepare(self, comm: MPI.Comm, peers: MPI.Comm | None, store: Path | None) -> Workflow:
        """Set up the models on one group's communicator, which refuses bad input. All groups do so at once.

        `peers` joins the ranks that have the same rank in their groups, so that groups can share the set-up.
        `store` is a folder, perhaps not made yet, for what a later run can reuse.
        """

    def build(self, comm: MPI.Comm) -> Any:
        """Return the `Problem` whose gradient `pdeopt check` tests."""


def default_title(path: Path) -> str:
    """Return the file's name, or its folder's if that says nothing."""
    return (path.stem in ("model", "study") and path.resolve().parent.name) or path.stem


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def open_job(path: Path, purpose: str = "run") -> Job:
    """Read a study or a model, by the file's ending."""
    if path.suffix.lower() == ".py":
        from pdeopt.workflows.model_file import ModelJob

        return ModelJob(path)
    from pdeopt.workflows.study_file import StudyJob

    return StudyJob(path, purpose)
