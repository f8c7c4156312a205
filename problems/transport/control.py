"""Source control: place k sources, and choose their strengths q, so that the field matches a target.

    J = 1/2 ∫ (u - target)² dx + cost |q|² / 2,    u = u₀ + Σ qᵢ uᵢ

uᵢ is the field of source i at unit strength, and u₀ that of the boundary data. J is quadratic in q, so q is solved
for and only the centres are searched. At that q, with the adjoint Aᵀ λ = ∫ (u - target) w dx, the gradient is
qᵢ λ·(d loadᵢ / d cᵢ). A value costs k solves (one, if the strengths are fixed), and its gradient one more.
"""

from dataclasses import dataclass

import numpy as np

from pdeopt.inference.strengths import best_strengths
from pdeopt.problem import Hints, SourceSpace
from pdeopt.problems.sources import Shape
from pdeopt.problems.transport.coefficients import Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.tracking import Target, Tracking


@dataclass(frozen=True)
class Match:
    """How well the sources at x match the target."""

    x: np.ndarray
    sources: np.ndarray
    chain: np.ndarray  # As `SourceSpace.sources` returns it.
    strengths: np.ndarray
    added: np.ndarray  # The sources' field, u - u₀.
    mismatch: float  # The first term of J.
    value: float


class SourceControl:
    """A `Stateless` problem. `wanted` is the target at the nodes, and NaN where it does not count."""

    def __init__(
        self, transport: Transport, values: Values, target: Target, space: SourceSpace, shape: Shape, hints: Hints
    ) -> None:
        self.transport, self.space, self.hints = transport, space, hints
        self.count = len(hints.blocks or ())
        self.bounds = space.bounds(self.count)
        self._cost, self._dofs, self._shape = target.cost, transport.dofs, shape
        self.tracking = tracking = Tracking(transport, values, target)
        self._mass, self._operator, self.wanted = tracking.mass, tracking.operator, tracking.wanted

    @property
    def without_sources(self) -> tuple[np.ndarray, np.ndarray, float]:
        return self.tracking.without_sources

    def fit(self, x: np.ndarray, strengths: np.ndarray | None = None) -> Match:
        """Return the match of the sources at x. Their strengths are the best ones, unless they are given."""
        sources, chain = self.space.sources(x)
        (low, high), lack = self.space.strength, self.without_sources[1]
        if low == high or strengths is not None:
            strengths = np.full(self.count, low) if strengths is None else strengths
            added = self._operator.forward(self._shape.total_load(sources, strengths))[:, 0]
        else:
            fields = self._operator.forward(self._shape.loads(sources))
            gram = self._dofs.total(fields.T @ (self._mass @ fields)) + self._cost * np.eye(self.count)
            strengths = best_strengths(gram, self._dofs.total(fields.T @ lack), low, high)
            added = fields @ strengths
        mismatch = self.tracking.mismatch(added)
        return Match(x, sources, chain, strengths, added, mismatch, mismatch + self._cost * strengths @ strengths / 2)

    def relative_mismatch(self, fit: Match) -> float | None:
        return self.tracking.relative(fit.mismatch)

    def gradient(self, fit: Match) -> np.ndarray:
        return self.derivatives(fit)[:, :-1].ravel()

    def derivatives(self, fit: Match) -> np.ndarray:
        """Return the (k, d + 1) derivatives of J by each source's centre, and then by its strength."""
        adjoint = self._operator.adjoint(self.tracking.excess(fit.added)[:, None])
        products = self._shape.products(fit.sources, self._shape.gather(adjoint))
        by_centres = (fit.chain @ products[:, 1:])[..., 0] * fit.strengths[:, None]
        return np.column_stack([by_centres, products[:, 0, 0] + self._cost * fit.strengths])

    def tangents(self, fit: Match) -> np.ndarray:
        """Return the (nodes, k, d + 1) derivatives of the field, likewise. Each costs a solve."""
        fields = self._operator.forward(self._shape.loads(fit.sources, derivatives=True))
        fields = fields.reshape(len(fields), self.count, 1 + self.space.dim)
        by_centres = np.einsum("kab,nkb,k->nka", fit.chain, fields[..., 1:], fit.strengths)
        return np.concatenate([by_centres, fields[..., :1]], axis=2)

    def linear_system(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return D and b such that J is about |q·D - b|² / 2 for sources at these points. It needs a single rank."""
        root = np.sqrt(np.maximum(self._mass.sum(axis=1), 1e-300))  # The root of the lumped mass matrix.
        fields = self._operator.forward(self._shape.loads(points))
        D = np.hstack([fields.T * root, np.sqrt(self._cost) * np.eye(len(points))])
        return D, np.r_[self.without_sources[1] / root, np.zeros(len(points))]

    def close(self) -> None:
        self._operator.close()
