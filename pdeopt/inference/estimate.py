"""What is known of the sources so far, and the models that it refers to.

An `Estimate` holds plain data alone, and defines its problem. So another group of ranks that is sent one can evaluate
that problem with its own models. Each step of a localisation takes an estimate and returns a better one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np

from pdeopt.inference.constants import Ranges
from pdeopt.inference.listed import AtCandidates
from pdeopt.inference.misfit import Misfit
from pdeopt.inference.nuisance import JointProblem, Nuisance
from pdeopt.inference.sources import Descend, SourceFit, SourceProblem
from pdeopt.problem import LinearResponse

if TYPE_CHECKING:
    from pdeopt.inference.count import Counts
    from pdeopt.inference.diagnosis import Checks


class Models(Protocol):
    """One study's model at several levels of resolution, from 0, the coarsest, to `own_level`, the one it asks for."""

    @property
    def own_level(self) -> int: ...

    @property
    def ranges(self) -> Ranges: ...

    @property
    def checks(self) -> "Checks": ...

    @property
    def descend(self) -> Descend:
        """The local least-squares solver, for searches within one evaluation."""

    def response(self, level: int, constants: Mapping[str, float]) -> LinearResponse: ...

    def own_readings(self, constants: Mapping[str, float], fit: SourceFit) -> np.ndarray:
        """Return what the sensors read of the fit's sources at the own level."""

    def mesh_error(self, estimate: "Estimate", fit: SourceFit) -> np.ndarray:
        """Return the error that the resolution causes at the sensors, or an empty array if that is unknown."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    misfit: Misfit
    count: int
    constants: dict[str, float]  # The values of those that are fitted.
    nuisance: Nuisance | None = None  # The model's own errors, if it declares any.
    candidates: np.ndarray | None = None  # The (n, d) places at which alone a source may lie.
    level: int = 0
    defect: np.ndarray | float = 0.0  # What the own level adds to this one at the sensors; see levels.py.
    minima: tuple[np.ndarray, ...] = ()  # Points x, best first.
    scouted: bool = False  # The minima come from a global search at this level.
    calibrated: bool = False  # The constants come from a global search.
    adequate: bool = True  # This level has not proved too coarse.
    corrected_at: SourceFit | None = None  # The fit that the defect belongs to, if it is still the best.
    counts: "Counts | None" = None

    def label(self, digits: int = 4) -> str:
        """Return a name for the objective over the sources, under which the journal keeps what it knows of that."""
        numbers = {"defect": np.linalg.norm(self.defect), **self.constants}
        if self.misfit.robust:
            numbers |= {"corner": self.misfit.corner[0], "robust weights": self.misfit.robust_weight.sum()}
        parts = (f"{name} {number:.{digits}g}" for name, number in numbers.items() if number)
        errors = [f"nuisance {np.linalg.norm(self.nuisance.values):.4g}"] if self.nuisance else []
        listed = [] if self.candidates is None else ["at candidates"]
        return ", ".join([f"count {self.count}", f"level {self.level}", *parts, *errors, *listed])

    def problem(self, models: Models) -> SourceProblem:
        response = models.response(self.level, self.constants)
        if self.nuisance:
            response = response.at(self.nuisance.named)
        if self.candidates is not None:
            response = AtCandidates(response, self.candidates)
        return SourceProblem(response, self.misfit, self.count, self.defect)

    def anywhere(self, models: Models) -> SourceProblem:
        """Return the problem whose sources need not lie at candidates."""
        return replace(self, candidates=None).problem(models)

    def with_joint(self, joint: JointProblem) -> "Estimate":
        """Return the estimate with the nuisance parameters of a joint problem, and the misfit that goes with them."""
        return replace(self, misfit=joint.problem.misfit, nuisance=joint.nuisance)
