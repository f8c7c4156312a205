"""Source control: place k sources, and choose their strengths q, so that the field matches a target.

    J = 1/2 ∫ (u - target)² dx + cost |q|² / 2,    u = u₀ + Σ qᵢ uᵢ

uᵢ is the field of source i at unit strength, and u₀ that of the boundary data. J is quadratic in q, so q is solved
for and only the centres are searched. At that q, with the adjoint Aᵀ λ = ∫ (u - target) w dx, the gradient is
qᵢ λ·(d loadᵢ / d cᵢ). A value costs k solves (one, if the strengths are fixed), and its gradient one more.
"""

from pathlib import Path
from typing import Any

import numpy as np
import ufl
from dolfinx import fem, mesh

from pdeopt.errors import InputError
from pdeopt.problems.transport.coefficients import Coefficients, Values
from pdeopt.problems.transport.equation import Transport
from pdeopt.problems.transport.footprints import make_footprint
from pdeopt.problems.transport.operator import Operator
from pdeopt.problems.transport.picture import Raster, write_field, write_picture
from pdeopt.problems.transport.placement import Placement, region_of
from pdeopt.problems.transport.search import SourceSearch
from pdeopt.problems.transport.strengths import best_strengths
from pdeopt.problems.transport.tabulated import tabulated_function


class SourceControl(SourceSearch):
    starts: np.ndarray | None = None

    def __init__(self, transport: Transport, values: Values, count: int) -> None:
        study = transport.study
        assert study.target is not None
        super().__init__(transport, Placement(transport.domain, study.sources), count)
        self._cost, self._dofs, self._values = study.target.cost, transport.dofs, values
        self._footprint = make_footprint(transport, study.sources.width, self.placement.hull)
        target, dx, self._wanted = _target(transport, values)
        u, w = ufl.TrialFunction(transport.V), ufl.TestFunction(transport.V)
        mass, load, square = fem.form([u * w * dx, target * w * dx, target**2 * dx])
        self._mass, self._target = transport.local_matrix(mass), fem.assemble_vector(load).array.copy()
        self.unmatched = float(self._dofs.total(fem.assemble_scalar(square))) / 2  # J for u = 0
        if not np.isfinite(self.unmatched):
            raise InputError(f"target.value = {study.target.value} is undefined in part of the mesh")
        self._operator = Operator(transport, "often")
        self._operator.set(values)
        self._base: np.ndarray | None = None

    def value(self, x: np.ndarray) -> float:
        self.sites, self._chain = self.place(x)
        if self._base is None:
            self._base = self._operator.driven(self._values)[:, 0]
        loads, (low, high) = self._footprint.loads(self.sites), self.strength_range
        if low == high:
            self.strengths = np.full(self.count, low)
            self.field = self._base + self._operator.forward(loads @ self.strengths[:, None])[:, 0]
        else:
            fields = self._operator.forward(loads)
            gram = self._dofs.total(fields.T @ (self._mass @ fields)) + self._cost * np.eye(self.count)
            right = self._dofs.total(fields.T @ (self._target - self._mass @ self._base))
            self.strengths = best_strengths(gram, right, low, high)
            self.field = self._base + fields @ self.strengths
        self._excess = self._mass @ self.field - self._target
        mismatch = self._dofs.total(self.field @ (self._excess - self._target)) / 2 + self.unmatched
        return float(mismatch + self._cost * self.strengths @ self.strengths / 2)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        self.ensure(x)
        adjoint = self._operator.adjoint(self._excess[:, None])
        slopes = self._footprint.products(self.sites, self._footprint.gather(adjoint))[:, 1:]
        return (self._chain @ slopes * self.strengths[:, None, None]).ravel()

    def conclude(self, x: np.ndarray, folder: Path) -> dict[str, Any]:
        """Write the field, and return the entries for result.json."""
        mismatch = self.value(x) - self._cost * self.strengths @ self.strengths / 2
        raster = Raster(self.transport, self.sites[:, -1].mean())
        write_field(self.transport, folder, self.field)
        images = {"field": raster.image(self.field), "target": raster.image(self._wanted)}
        write_picture(self.transport, folder, raster.frame | images | {"region": self.placement.box})
        order = np.lexsort(self.sites.T[::-1])
        return {
            "job": "source control",
            "sources": [{"position": self.sites[i], "strength": self.strengths[i]} for i in order],
            "relative_mismatch": np.sqrt(max(mismatch, 0) / self.unmatched) if self.unmatched else None,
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
        target, spanned = tabulated_function(
            domain, section.file, ["value"], False, transport.study.site, transport.notes
        )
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
