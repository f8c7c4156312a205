"""Source control: place k sources, and choose their strengths q, so that the field matches a target.

    J = 1/2 ∫ (u - target)² dx + cost |q|² / 2,    u = u₀ + Σ qᵢ uᵢ

uᵢ is the field of source i at unit strength, and u₀ that of the boundary data. J is quadratic in q, so q is solved
for and only the centres are searched. At that q, with the adjoint Aᵀ λ = ∫ (u - target) w dx, the gradient is
qᵢ λ·(d loadᵢ / d cᵢ). A value costs k solves (one, if the strengths are fixed), and its gradient one more.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh

from pdeopt.errors import InputError
from pdeopt.problems.sources import make_footprint
from pdeopt.problems.sources.lattice import Lattice
from pdeopt.problems.sources.placement import Placement, region_of
from pdeopt.problems.sources.search import SourceSearch
from pdeopt.problems.sources.starts import promising_layouts
from pdeopt.problems.sources.strengths import best_strengths
from pdeopt.problems.transport.coefficients import Coefficients, Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.operator import Operator
from pdeopt.problems.transport.picture import Raster, write_field, write_picture
from pdeopt.problems.transport.tabulated import tabulated_function

LATTICE_POINTS = 900


class SourceControl(SourceSearch):
    starts: np.ndarray | None = None
    cheap = False

    def __init__(self, transport: Transport, values: Values, count: int) -> None:
        study = transport.study
        assert study.target is not None
        super().__init__(transport, Placement(transport.domain, study.sources), count)
        self._cost, self._dofs, self._values = study.target.cost, transport.dofs, values
        self._footprint = make_footprint(transport, study.sources.width, self.placement.hull)
        target, dx, self._wanted = _target(transport, values)
        u, w, self._base = ufl.TrialFunction(transport.V), ufl.TestFunction(transport.V), fem.Function(transport.V)
        lack = target - self._base  # taken before squaring, so that a high ambient level costs no digits
        mass, self._load, self._square = fem.form([u * w * dx, lack * w * dx, lack**2 * dx])
        self._mass = transport.local_matrix(mass)
        if not np.isfinite(self._dofs.total(fem.assemble_scalar(self._square))):
            raise InputError(f"target.value = {study.target.value} is undefined in part of the mesh")
        self._operator = Operator(transport, "often")
        self._operator.set(values)

    @cached_property
    def _lack(self) -> tuple[np.ndarray, float]:
        """The load of target - u₀, and J without sources."""
        self._base.x.array[:] = self._operator.driven(self._values)[:, 0]
        unmatched = float(self._dofs.total(fem.assemble_scalar(self._square))) / 2
        return fem.assemble_vector(self._load).array.copy(), unmatched

    def value(self, x: np.ndarray) -> float:
        self.sites, self._chain = self.place(x)
        (low, high), (lack, unmatched) = self.strength_range, self._lack
        if low == high:
            self.strengths = np.full(self.count, low)
            self._added = self._operator.forward(self._footprint.total_load(self.sites, self.strengths))[:, 0]
        else:
            fields = self._operator.forward(self._footprint.loads(self.sites))
            gram = self._dofs.total(fields.T @ (self._mass @ fields)) + self._cost * np.eye(self.count)
            self.strengths = best_strengths(gram, self._dofs.total(fields.T @ lack), low, high)
            self._added = fields @ self.strengths
        self._excess = self._mass @ self._added - lack
        mismatch = self._dofs.total(self._added @ (self._excess - lack)) / 2 + unmatched
        return float(mismatch + self._cost * self.strengths @ self.strengths / 2)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        self.ensure(x)
        adjoint = self._operator.adjoint(self._excess[:, None])
        slopes = self._footprint.products(self.sites, self._footprint.gather(adjoint))[:, 1:]
        return (self._chain @ slopes * self.strengths[:, None, None]).ravel()

    def promising_starts(self) -> np.ndarray | None:
        """The best layouts on a lattice, at the price of a solve for each of its points. For one rank."""
        points = Lattice(self.transport, self.placement, LATTICE_POINTS).points
        if len(points) <= self.count:
            return None
        root = np.sqrt(np.maximum(self._mass.sum(axis=1), 1e-300))  # of the lumped mass matrix
        fields = self._operator.forward(self._footprint.loads(points))
        D = np.hstack([fields.T * root, np.sqrt(self._cost) * np.eye(len(points))])
        b = np.r_[self._lack[0] / root, np.zeros(len(points))]
        return points[promising_layouts(D, b, self.count, self.strength_range)].reshape(-1, len(self.bounds))

    def conclude(self, x: np.ndarray, folder: Path) -> dict[str, Any]:
        """Write the field, and return the entries for result.json."""
        mismatch = self.value(x) - self._cost * self.strengths @ self.strengths / 2
        raster = Raster(self.transport, self.sites[:, -1].mean())
        field, unmatched = self._base.x.array + self._added, self._lack[1]
        write_field(self.transport, folder, field)
        images = {"field": raster.image(field), "target": raster.image(self._wanted)}
        write_picture(self.transport, folder, raster.frame | images | {"region": self.placement.box})
        order = np.lexsort(self.sites.T[::-1])
        return {
            "job": "source control",
            "sources": [{"position": self.sites[i], "strength": self.strengths[i]} for i in order],
            "relative_mismatch": np.sqrt(max(mismatch, 0) / unmatched) if unmatched else None,
            "notes": self.transport.notes,
            "warnings": self.bound_warnings(self.sites[order], self.strengths[order]),
        }

    def close(self) -> None:
        self._operator.close()


def _target(transport: Transport, values: Values) -> tuple[Any, ufl.Measure, np.ndarray]:
    """The target; the measure of where it counts; and, for pictures, its values at the nodes there."""
    domain, section = transport.domain, transport.study.target
    assert section is not None
    box, cells = region_of(domain, "target.region", section.region)
    middles = (domain.cells.lower[cells] + domain.cells.upper[cells]) / 2
    cells = cells[((box[0] <= middles) & (middles <= box[1])).all(axis=1)]
    if section.file is not None:
        target, spanned = tabulated_function(domain, section, ["value"], transport.study.site, transport.notes)
        cells, nodal = np.intersect1d(cells, spanned), fem.Function(transport.V)
        nodal.interpolate(target)
        wanted = nodal.x.array
    else:
        assert section.value is not None
        make = Coefficients(domain)
        target = make.scalar("target.value", section.value, "finite", transport.dim, cells)
        make.check(values)
        make.set(values)
        wanted = section.value.at(values, transport.nodes)
    if not domain.mesh.comm.allreduce(len(cells)):
        raise InputError("[target] covers the middle of no cell; widen its region or its table, or refine the mesh")
    tags = mesh.meshtags(domain.mesh, transport.dim, cells.astype(np.int32), 1)
    dx = ufl.dx(1, domain=domain.mesh, degree=2 * transport.degree + 2, subdomain_data=tags)
    return target, dx, np.where(np.isin(np.arange(len(wanted)), transport.V.dofmap.list[cells]), wanted, np.nan)
