"""Advection, diffusion and decay.

Strong form, with n pointing outwards:

    rate u + div(v u - K grad u) + k u = f

`rate` is 0 when steady, and the time scheme's weight on the new level otherwise. Weak form:

    ∫ (K grad u - v u)·grad w + (k + rate) u w dx + ∮ (v u - K grad u)·n w ds = ∫ f w dx

where the boundary term is -g on `flux = g`, (v·n) u + h (u - ambient) on `transfer = h`, and max(v·n, 0) u on "open".

Where the wind dominates a cell (Péclet number over 1), the strong form is also tested against τ v·grad w (SUPG).
For f that term takes grad w as averaged at the nodes. It is then a matrix Z that acts on the plain
load ∫ f w, so one load serves every wind, and it stays continuous as a point source crosses from cell to cell.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import basix
import numpy as np
import scipy.sparse as sp
import ufl
from dolfinx import fem, la, mesh

from pdeopt.errors import InputError
from pdeopt.formula import Formula
from pdeopt.meshes import Domain
from pdeopt.problems.fem.dofs import Dofs
from pdeopt.problems.fem.solver_choice import Options
from pdeopt.problems.transport.boundaries import assign_facets
from pdeopt.problems.transport.coefficients import Coefficients, Values
from pdeopt.problems.transport.physics import Physics, PointTable
from pdeopt.problems.transport.tabulated import tabulated_function

# Beside the names of formulas, values may hold these errors of the whole model, for the checks that question it: a
# share of the diffusivity and of the speed, an angle in radians, and whether the wind's x and y are swapped.
SPREAD, SPEED, TURN, MIRRORED = "error of diffusivity", "error of speed", "error of direction", "mirrored wind"
MEANDER = "meander of the wind"  # The direction's offset from its mean, in units of sigma_theta.


@dataclass
class Tally:
    """The count of the linear solves of a study's PDE, at whatever resolution."""

    solves: int = 0


class Transport:
    """The space and the forms of a study's PDE. An `Operator` assembles them for one set of values."""

    def __init__(self, domain: Domain, physics: Physics, degree: int, petsc_options: Options, tally: Tally) -> None:
        self.domain, self.physics, self.degree, self.dim = domain, physics, degree, domain.cells.dim
        self.petsc_options, self.tally = petsc_options, tally
        self.V = fem.functionspace(domain.mesh, ("Lagrange", degree))
        self.dofs = Dofs(self.V)
        self.unknowns: int = self.V.dofmap.index_map.size_global  # over all ranks
        self.nodes: np.ndarray = self.V.tabulate_dof_coordinates()[:, : self.dim]
        for corner in domain.cells.box:  # a formula such as sqrt(y) must not see the rounding in these
            np.copyto(self.nodes, corner, where=np.abs(self.nodes - corner) <= 1e-3 * domain.cells.tolerance)
        self.coefficients = make = Coefficients(domain)
        self.rate = fem.Constant(domain.mesh, 0.0)
        self._spread, self._wind_map = fem.Constant(domain.mesh, 1.0), fem.Constant(domain.mesh, np.eye(self.dim))
        self._K = [
            self._spread * K for K in make.by_region("physics.diffusivity", physics.diffusivity, "positive", self.dim)
        ]
        self._v: Any = None
        if isinstance(physics.velocity, PointTable):
            self._v = tabulated_function(domain, physics.velocity, everywhere=True)[0]
        elif physics.velocity is not None:
            self._v = make.velocity(physics.velocity)
        if self._v is not None:
            self._v = self._wind_map * self._v
        for key, angle in physics.angles.items():
            if angle.spatial or self._v is None:
                raise InputError(f"physics.{key} = {angle} turns a whole velocity; give one, and no x, y or z here")
            make.require_at(f"physics.{key}", angle, "finite" if key == "turn" else "zero or more", None)
        self._k = make.by_region("physics.decay", physics.decay or {"default": (Formula(0),)}, "zero or more", 1)[0]
        self._u, self._w = ufl.TrialFunction(self.V), ufl.TestFunction(self.V)
        smooth = any(formula.spatial for formula in physics.formulas())
        self._quadrature = {"quadrature_degree": 2 * degree + 2 * smooth}
        self._dx = ufl.dx(domain.mesh, metadata=self._quadrature)
        self._fixed: list[tuple[Formula, np.ndarray]] = []
        self._boundary_terms: Any = 0
        self._inflow: Any = 0
        self._add_boundaries()
        self.fixed_dofs = np.unique(np.concatenate([np.zeros(0, np.int32), *(dofs for _, dofs in self._fixed)]))
        self.bcs = [fem.dirichletbc(0.0, self.fixed_dofs, self.V)]
        self._forms: dict[tuple[str, bool], fem.Form] = {}

    def set(self, values: Values, rate: float) -> None:
        """Put these values into the forms."""
        self.coefficients.set(values)
        self.rate.value, self._spread.value = rate, 1 + values.get(SPREAD, 0)
        degrees = {key: angle.at(values) for key, angle in self.physics.angles.items()}
        meander = values.get(MEANDER, 0) * degrees.get("sigma_theta", 0)
        angle = values.get(TURN, 0) + np.radians(degrees.get("turn", 0) + meander)
        turn = np.eye(self.dim)
        turn[:2, :2] = np.cos(angle) * np.eye(2) + np.sin(angle) * np.array([[0, -1], [1, 0]])
        turn[:2] = turn[1::-1] if values.get(MIRRORED) else turn[:2]
        self._wind_map.value = (1 + values.get(SPEED, 0)) * turn

    def form(self, name: str, stabilised: bool) -> fem.Form:
        """Return the "operator", the "mass" that `rate` multiplies, or the load of the boundary's "data"."""
        if (name, stabilised) not in self._forms:
            test = self._w + self._streamline_term() if stabilised else self._w
            if name == "mass":
                form = self._u * test * self._dx
            elif name == "operator":
                form = self._bilinear(stabilised)
            else:
                form = -ufl.action(self._bilinear(stabilised), self.lift) + self._inflow
            self._forms[name, stabilised] = fem.form(form)
        return self._forms[name, stabilised]

    @cached_property
    def lift(self) -> fem.Function:
        """Has the fixed values on their boundaries, and zero elsewhere."""
        return fem.Function(self.V)

    @cached_property
    def mass(self) -> sp.csr_array:
        """Turns a field into its load."""
        return self.local_matrix(self.form("mass", False))

    @cached_property
    def driven(self) -> bool:
        """Whether the boundaries put anything in, so that the field is not zero without sources."""
        data = [(key, f) for condition in self.physics.boundary.values() for key, f in condition.formulas.items()]
        return any(key != "transfer" and (formula.names or formula.at({}) != 0) for key, formula in data)

    def integral(self, field: np.ndarray) -> float:
        return float(self.dofs.total(fem.assemble_vector(fem.form(self._w * self._dx)).array @ field))

    def set_lift(self, values: Values) -> np.ndarray:
        for formula, dofs in self._fixed:
            self.lift.x.array[dofs] = formula.at(values, self.nodes[dofs])
        return self.lift.x.array.copy()

    def local_matrix(self, form: fem.Form) -> sp.csr_array:
        """Return the matrix of this rank's cells alone, which takes a field to a load."""
        self._scratch.set_value(0.0)
        entries, (kept, columns, starts) = fem.assemble_matrix(self._scratch, form).data, self._local_pattern
        return sp.csr_array((entries[kept], columns.copy(), starts.copy()), shape=(self.dofs.local,) * 2)

    def speed(self, values: Values) -> float:
        """Return a bound on the wind's speed. It is infinite if the wind varies within a region."""
        velocity = self.physics.velocity or {}
        if isinstance(velocity, PointTable) or any(formula.spatial for wind in velocity.values() for formula in wind):
            return np.inf
        return float(max((np.linalg.norm([f.at(values) for f in wind]) for wind in velocity.values()), default=0))

    def wind_dominates(self, values: Values) -> bool:
        """Return whether some cell may have a Péclet number over 1."""
        spreads = [formula for formulas in self.physics.diffusivity.values() for formula in formulas]
        least = min(0.0 if formula.spatial else float(formula.at(values)) for formula in spreads)
        return self.speed(values) * self._diameter > 2 * self.degree * least * (1 + values.get(SPREAD, 0))

    def stabiliser(self) -> tuple[sp.csr_array, np.ndarray]:
        """Return S and D of Z = 1 + S/D, for the values last set. Their quadrature weights the nodes equally."""
        S, D = self._nodal_forms
        return self.local_matrix(S), self.dofs.share(self.dofs.collect(fem.assemble_vector(D).array))

    @cached_property
    def _scratch(self) -> la.MatrixCSR:
        return fem.create_matrix(self.form("mass", False))

    @cached_property
    def _local_pattern(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which entries of `_scratch` lie in this rank's columns, with their columns and the start of each row."""
        kept = np.flatnonzero(self._scratch.indices < self.dofs.local)
        return kept, self._scratch.indices[kept], np.searchsorted(kept, self._scratch.indptr).astype(np.int32)

    @cached_property
    def _diameter(self) -> float:
        return np.sqrt(self.dim) * max(self.dofs.comm.allgather(self.domain.cells.size.max(initial=0)))

    @cached_property
    def _nodal_forms(self) -> list[fem.Form]:
        # Just inside the cell, since a coefficient may be undefined on a wall, as a logarithmic wind profile is.
        points = self.V.element.basix_element.points
        points = points + 1e-3 * (points.mean(axis=0) - points)
        weights = np.full(len(points), basix.cell.volume(self.domain.cells.kind) / len(points))
        dx = ufl.dx(metadata={"quadrature_rule": "custom", "quadrature_points": points, "quadrature_weights": weights})
        return fem.form([self._u * self._streamline_term() * dx, self._w * dx])

    def _streamline_term(self) -> Any:
        """Return τ v·grad w, with τ = h / (2 p |v|) · max(0, 1 - 1/Pe), and h, K and Pe taken along the wind."""
        v = self._v
        X = ufl.JacobianInverse(self.domain.mesh) * v  # the wind in the reference cell
        if self.domain.cells.simplex:
            crossing = (sum(abs(part) for part in X) + abs(sum(X))) / 2
        else:
            crossing = ufl.sqrt(ufl.dot(X, X))
        crossing = 2 * self.degree * crossing + 1e-100  # 2 p |v| / h
        speed2 = ufl.dot(v, v) + 1e-200
        along = sum(K * part**2 for K, part in zip(self._K, v, strict=True)) / speed2
        return ufl.max_value(1 / crossing - along / speed2, 0) * ufl.dot(v, ufl.grad(self._w))

    def _bilinear(self, stabilised: bool) -> ufl.Form:
        u, w, v = self._u, self._w, self._v
        diffusion = ufl.as_vector([K * u.dx(i) for i, K in enumerate(self._K)])
        flux = diffusion if v is None else diffusion - v * u
        reaction = (self._k + self.rate) * u
        integrand = ufl.dot(flux, ufl.grad(w)) + reaction * w
        if stabilised:
            slope = sum(K.dx(i) * u.dx(i) for i, K in enumerate(self._K))
            strong = ufl.div(v * u) - (slope if self.degree == 1 else ufl.div(diffusion)) + reaction
            integrand += strong * self._streamline_term()
        return integrand * self._dx + self._boundary_terms

    def _add_boundaries(self) -> None:
        msh, u, w, facet_dim = self.domain.mesh, self._u, self._w, self.dim - 1
        assigned = assign_facets(self.domain, self.physics.boundary)
        facets = np.concatenate(list(assigned.values())).astype(np.int32)
        marks = np.repeat(np.arange(len(assigned), dtype=np.int32), [len(part) for part in assigned.values()])
        order = np.argsort(facets)
        tags = mesh.meshtags(msh, facet_dim, facets[order], marks[order])
        ds = ufl.Measure("ds", msh, subdomain_data=tags, metadata=self._quadrature)
        outflow = None if self._v is None else ufl.dot(self._v, ufl.FacetNormal(msh))
        for mark, (name, part) in enumerate(assigned.items()):
            condition = self.physics.boundary[name]
            data = {
                key: self.coefficients.scalar(
                    f"boundary.{name}.{key}",
                    formula,
                    "zero or more" if key == "transfer" else "finite",
                    facet_dim,
                    part,
                )
                for key, formula in condition.formulas.items()
            }
            if condition.kind == "value":
                formula, dofs = condition.formulas["value"], fem.locate_dofs_topological(self.V, facet_dim, part)
                self.coefficients.require_at(f"boundary.{name}.value", formula, "finite", self.nodes[dofs])
                self._fixed.append((formula, dofs))
            elif condition.kind == "transfer":
                h = data["transfer"]
                self._boundary_terms += (h if outflow is None else h + outflow) * u * w * ds(mark)
                if "ambient" in data:
                    self._inflow += h * data["ambient"] * w * ds(mark)
            elif condition.kind == "open" and outflow is not None:
                self._boundary_terms += ufl.max_value(outflow, 0) * u * w * ds(mark)
            elif "flux" in data:
                self._inflow += data["flux"] * w * ds(mark)
