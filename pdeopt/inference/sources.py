"""The fit of k sources to readings, as a least-squares problem in their positions and times.

Strengths and backgrounds are solved for at each x (variable projection). The objective is stationary in them, so its
gradient is that at fixed strengths. The Jacobian is the one at fixed strengths, less what a change of strengths and
backgrounds can take up (Kaufman's form): it gives the exact gradient, and is exact where the residuals vanish.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from pdeopt.inference.misfit import Misfit
from pdeopt.inference.projection import left_over, squares_left_over
from pdeopt.inference.starts import promising_layouts
from pdeopt.problem import Catalogue, Fit, Fitting, Hints, LinearResponse


class Descend(Protocol):
    """A local least-squares solver, from a start to a tolerance."""

    def __call__[F: Fit](self, problem: Fitting[F], x: np.ndarray, tolerance: float, /) -> F: ...


@dataclass(frozen=True, kw_only=True)
class SourceFit(Fit):
    sources: np.ndarray  # (k, p)
    chain: np.ndarray  # As `SourceSpace.sources` returns it.
    responses: np.ndarray  # As `LinearResponse.respond` returns them.

    @property
    def signal(self) -> np.ndarray:
        """What the sources add to the field at the sensors."""
        return self.strengths @ self.responses[:, 0]


@dataclass(frozen=True)
class SourceProblem:
    """A `Fitting`. The `defect` is added to the field at the sensors, and the `shift` is taken off the residuals."""

    response: LinearResponse
    misfit: Misfit
    count: int
    defect: np.ndarray | float = 0.0
    shift: np.ndarray | float = 0.0

    @cached_property
    def bounds(self) -> np.ndarray:
        return self.response.space.bounds(self.count)

    @property
    def hints(self) -> Hints:
        free = self.response.free
        return replace(
            self.response.space.hints(self.count), cheap=free, side_by_side=not free, costly_jacobian=not free
        )

    @cached_property
    def base(self) -> np.ndarray:
        """The field at the sensors without any source."""
        return self.response.base + self.defect

    @cached_property
    def dof(self) -> int:
        space = self.response.space
        unknowns = self.count * np.count_nonzero(np.diff(space.limits(space.box[:1]))) + self.misfit.backgrounds
        return int(len(self.misfit.measured) - unknowns)

    def with_count(self, count: int) -> "SourceProblem":
        return replace(self, count=count)

    def fit(self, x: np.ndarray, responses: np.ndarray | None = None) -> SourceFit:
        """The responses to the sources at x may be given, if they are known."""
        sources, chain = self.response.space.sources(x)
        if responses is None:
            responses = self.response.respond(sources, derivatives=False)
        fit = self.misfit.fit(x, self.base, responses[:, 0], self.response.space.strength, self.shift)
        fields = vars(replace(fit, dof=self.dof))
        return SourceFit(**fields, sources=sources, chain=chain, responses=responses)

    def gradient(self, fit: SourceFit) -> np.ndarray:
        derivatives = self.response.pull_back(fit.sources, self.misfit.scale * fit.derivative * fit.residuals)
        return (fit.chain @ derivatives[..., None] * fit.strengths[:, None, None]).ravel()

    def linearised(self, fit: SourceFit) -> SourceFit:
        if fit.jacobian is not None:
            return fit
        if fit.responses.shape[1] == 1:
            fit = replace(fit, responses=self.response.respond(fit.sources, derivatives=True))
        by_x = fit.chain @ self.sensitivities(fit, self.misfit.held(fit))[:, :-1]
        return replace(fit, jacobian=self.unexplained(fit, by_x.reshape(len(fit.x), len(fit.residuals))).T)

    def sensitivities(self, fit: SourceFit, held: np.ndarray | None = None) -> np.ndarray:
        """Return (k, p + 1, m): how a linearised fit's r changes with each source's parameters and its strength."""
        rows = np.roll(fit.responses, -1, axis=1)
        rows[:, :-1] *= fit.strengths[:, None, None]
        return self.misfit.effect(rows.reshape(-1, rows.shape[2]), fit.derivative, held).reshape(rows.shape)

    def unexplained(self, fit: SourceFit, effects: np.ndarray) -> np.ndarray:
        """Return what is left of (n, m) changes of r once the strengths that are off their bounds have adjusted."""
        return left_over(effects, self._by_free_strengths(fit))

    def size_of_signal(self, fit: SourceFit) -> float:
        """Return how far r moves for a change of all strengths by 100%, to first order."""
        return float(np.linalg.norm(self.misfit.scale * fit.derivative * fit.signal))

    def drawn(self, count: int) -> list[np.ndarray]:
        """Return random points within the bounds, which are the same on every call."""
        low, high = self.bounds.T
        return list(np.random.default_rng(0).uniform(low, high, (count, len(low))))

    def lattice_starts(self, catalogue: Catalogue | None = None) -> list[np.ndarray]:
        """Return promising points from a catalogue, which by default is the response's own, if it has one."""
        catalogue = catalogue or self.response.catalogue
        if catalogue is None or not 0 < self.count <= len(catalogue[0]):
            return []
        sources, responses = catalogue
        D, b = self.misfit.linear_system(responses, self.base)
        return list(promising_layouts(sources, D, b, self.count, self.response.space.strength))

    def one_more(self, fit: SourceFit) -> tuple[np.ndarray, float]:
        """Return the source that best explains what the fit leaves, and about how much of |r|² it would take."""
        if self.response.catalogue is None:  # A region can be too thin for any point of a lattice.
            return self.response.space.bounds(1).mean(axis=1), 0.0
        sources, responses = self.response.catalogue
        effects = self.misfit.effect(responses, fit.derivative, self.misfit.held(fit))
        J = np.c_[self._by_free_strengths(fit), self.linearised(fit).jacobian]
        squares = squares_left_over(effects, J[:, J.any(axis=0)])
        squares += 1e-24 * squares.max() or 1.0  # Some sources are out of every sensor's sight.
        pull = -effects @ fit.residuals
        strengths = np.clip(pull / squares, *self.response.space.strength)
        gains = strengths * (2 * pull - strengths * squares)
        return sources[gains.argmax()], float(gains.max())

    def _by_free_strengths(self, fit: SourceFit) -> np.ndarray:
        """Return how r changes with each strength that is off its bounds, in columns."""
        low, high = self.response.space.strength
        free = (low < fit.strengths) & (fit.strengths < high)
        return self.misfit.effect(fit.responses[free, 0], fit.derivative, self.misfit.held(fit)).T
