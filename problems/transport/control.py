"""Source control: place k sources, and choose their strengths q, so that the field matches a target.

    J = 1/2 ∫ (u - target)² dx + cost |q|² / 2,    u = u₀ + Σ qᵢ uᵢ

uᵢ is the field of source i at unit strength, and u₀ that of the boundary data. J is quadratic in q, so q is solved
for and only the centres are searched. At that q, with the adjoint Aᵀ λ = ∫ (u - target) w dx, the gradient is
qᵢ λ·(d loadᵢ / d cᵢ). A value costs k solves (one, if the strengths are fixed), and its gradient one more.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import ufl
from dolfinx import fem, mesh

from pdeopt.errors import InputError
from pdeopt.formula import Formula
from pdeopt.inference.strengths import best_strengths
from pdeopt.problem import Hints, SourceSpace
from pdeopt.problems.sources import Shape
from pdeopt.problems.sources.placement import Region, region_of
from pdeopt.problems.transport.coefficients import Coefficients, Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.operator import Operator
from pdeopt.problems.transport.physics import PointTable
from pdeopt.problems.transport.tabulated import tabulated_function


class Target(NamedTuple):
    field: Formula | PointTable
    region: Region
    cost: float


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
        self._cost, self._dofs, self._values, self._shape = target.cost, transport.dofs, values, shape
        field, dx, self.wanted = _target(transport, target, values)
        u, w, self._base = ufl.TrialFunction(transport.V), ufl.TestFunction(transport.V), fem.Function(transport.V)
        lack = field - self._base  # It is taken before squaring, so that a high ambient level costs no digits.
        mass, self._load, self._square = fem.form([u * w * dx, lack * w * dx, lack**2 * dx])
        self._mass = transport.local_matrix(mass)
        if not np.isfinite(self._dofs.total(fem.assemble_scalar(self._square))):
            raise InputError(f"target.value = {target.field} is undefined in part of the mesh")
        self._operator = Operator(transport, "often")
        self._operator.set(values)

    @cached_property
    def without_sources(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The field u₀, the load of target - u₀, and J."""
        self._base.x.array[:] = self._operator.driven(self._values)[:, 0]
        unmatched = float(self._dofs.total(fem.assemble_scalar(self._square))) / 2
        return self._base.x.array, fem.assemble_vector(self._load).array.copy(), unmatched

    def fit(self, x: np.ndarray, strengths: np.ndarray | None = None) -> Match:
        """The strengths are the best ones, unless they are given."""
        sources, chain = self.space.sources(x)
        (low, high), (_, lack, unmatched) = self.space.strength, self.without_sources
        if low == high or strengths is not None:
            strengths = np.full(self.count, low) if strengths is None else strengths
            added = self._operator.forward(self._shape.total_load(sources, strengths))[:, 0]
        else:
            fields = self._operator.forward(self._shape.loads(sources))
            gram = self._dofs.total(fields.T @ (self._mass @ fields)) + self._cost * np.eye(self.count)
            strengths = best_strengths(gram, self._dofs.total(fields.T @ lack), low, high)
            added = fields @ strengths
        mismatch = float(self._dofs.total(added @ (self._mass @ added - 2 * lack))) / 2 + unmatched
        return Match(x, sources, chain, strengths, added, mismatch, mismatch + self._cost * strengths @ strengths / 2)

    def relative_mismatch(self, fit: Match) -> float | None:
        """Return the norm of u - target, over what it is without sources."""
        unmatched = self.without_sources[2]
        return np.sqrt(max(fit.mismatch, 0) / unmatched) if unmatched else None

    def gradient(self, fit: Match) -> np.ndarray:
        excess = self._mass @ fit.added - self.without_sources[1]
        adjoint = self._operator.adjoint(excess[:, None])
        derivatives = self._shape.products(fit.sources, self._shape.gather(adjoint))[:, 1:]
        return (fit.chain @ derivatives * fit.strengths[:, None, None]).ravel()

    def linear_system(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return D and b such that J is about |q·D - b|² / 2 for sources at these points. It needs a single rank."""
        root = np.sqrt(np.maximum(self._mass.sum(axis=1), 1e-300))  # The root of the lumped mass matrix.
        fields = self._operator.forward(self._shape.loads(points))
        D = np.hstack([fields.T * root, np.sqrt(self._cost) * np.eye(len(points))])
        return D, np.r_[self.without_sources[1] / root, np.zeros(len(points))]

    def close(self) -> None:
        self._operator.close()


def _target(transport: Transport, target: Target, values: Values) -> tuple[Any, ufl.Measure, np.ndarray]:
    """Return the target, the measure of where it counts, and its values at the nodes there."""
    domain = transport.domain
    box, cells = region_of(domain, "target.region", target.region)
    middles = (domain.cells.lower[cells] + domain.cells.upper[cells]) / 2
    cells = cells[((box[0] <= middles) & (middles <= box[1])).all(axis=1)]
    if isinstance(target.field, PointTable):
        field, spanned = tabulated_function(domain, target.field)
        cells, nodal = np.intersect1d(cells, spanned), fem.Function(transport.V)
        nodal.interpolate(field)
        wanted = nodal.x.array
    else:
        make = Coefficients(domain)
        field = make.scalar("target.value", target.field, "finite", transport.dim, cells)
        make.check(values)
        make.set(values)
        wanted = target.field.at(values, transport.nodes)
    if not domain.mesh.comm.allreduce(len(cells)):
        raise InputError("[target] covers the middle of no cell; widen its region or its table, or refine the mesh")
    tags = mesh.meshtags(domain.mesh, transport.dim, cells.astype(np.int32), 1)
    dx = ufl.dx(1, domain=domain.mesh, degree=2 * transport.degree + 2, subdomain_data=tags)
    return field, dx, np.where(np.isin(np.arange(len(wanted)), transport.V.dofmap.list[cells]), wanted, np.nan)
