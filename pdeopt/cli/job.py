"""What the commands need from the file that they are given, be it a study or a model."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from mpi4py import MPI

    from pdeopt.engine.result import Result


class Job(Protocol):
    """Constructing a job reads and validates its files, on every rank, and solves nothing."""

    title: str
    inputs: list[Path]  # the files whose contents decide the results; the study or model file comes first
    digests: list[str]  # once it is built: the `digest` of each, from when it was read
    options: dict[str, Any]  # the file's own method, budget, stop_early, seed, batch and method settings

    def fingerprint(self) -> str:
        """Once it is built: a hash of the inputs' contents, less what may change on resuming, such as the budget."""

    def ranks_per_solve(self, ranks: int) -> int:
        """How many of `ranks` should share one copy of the problem, if the user does not say. Divides `ranks`."""

    def build(self, comm: MPI.Comm, peers: MPI.Comm | None, store: Path | None) -> Any:
        """The problem, on one group's communicator. All groups build at once.

        `peers` joins the ranks that have the same rank in their groups, so that groups can share the set-up.
        `store` is a folder, perhaps not made yet, for what a later run can reuse.
        """

    def conclude(self, problem: Any, result: Result, folder: Path) -> dict[str, Any]:
        """Write the job's own files, and return its entries for result.json.

        Every rank of the first group calls this, with the same result. Rank 0's return value counts.
        """


def default_title(path: Path) -> str:
    """The file's name, or its folder's if that says nothing."""
    return (path.stem in ("model", "study") and path.resolve().parent.name) or path.stem


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def open_job(path: Path, purpose: str = "run") -> Job:
    """A study or a model, by the file's ending."""
    if path.suffix.lower() == ".py":
        from pdeopt.cli.model import ModelJob

        return ModelJob(path)
    from pdeopt.cli.study import StudyJob

    return StudyJob(path, purpose)
