"""What a localisation asks of a study's models, be they on a mesh or in the open air."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from mpi4py import MPI

from pdeopt.inference.estimate import Estimate, Models
from pdeopt.inference.nuisance import Nuisance
from pdeopt.inference.sources import SourceFit
from pdeopt.inference.uncertainty import Uncertainty
from pdeopt.problem import SourceSpace
from pdeopt.readings import Readings
from pdeopt.readings.case import Case


class StudyModels(Models, Protocol):
    case: Case
    readings: Readings  # The case's, or the means that they are pooled into.
    space: SourceSpace
    comm: MPI.Comm

    @property
    def nuisance(self) -> Nuisance | None:
        """The model's own errors, at their priors' means, if it declares any."""

    @property
    def solves(self) -> int: ...

    def enter(self, level: int, constants: Mapping[str, float]) -> int:
        """Set up this level, or the own one if that cannot be done, and return which. All groups call this at once."""

    def write(self, folder: Path, estimate: Estimate, fit: SourceFit, uncertainty: Uncertainty) -> dict[str, Any]:
        """Write the field and the maps, and return the entries of result.json that depend on the kind of model."""

    def discretisation(self) -> str | None:
        """Return in words what the mesh's error is judged by."""

    def close(self) -> None: ...
