"""A study's formulas as UFL expressions whose numbers can change without another compilation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl.conditional import Condition

from pdeopt.errors import InputError
from pdeopt.formula import ARITY, KNOWN_NUMBERS, SPACE, Formula
from pdeopt.meshes import Domain
from pdeopt.problems.transport.physics import ByRegion
from pdeopt.wording import format_point

type Values = Mapping[str, float]  # of the names in formulas
type Sign = Literal["positive", "zero or more", "finite"]

_IN_UFL: dict[str, Callable] = {name: getattr(ufl, name) for name in ARITY if hasattr(ufl, name)} | {
    "abs": abs,
    "log": ufl.ln,
    "log10": lambda a: ufl.ln(a) / np.log(10),
    "hypot": lambda a, b: ufl.sqrt(a * a + b * b),
    "min": ufl.min_value,
    "max": ufl.max_value,
    "where": lambda test, a, b: ufl.conditional(test if isinstance(test, Condition | bool) else ufl.ne(test, 0), a, b),
}


@dataclass(frozen=True)
class _Rule:
    key: str
    formula: Formula
    sign: Sign
    points: np.ndarray | None  # where a spatial formula is tried


class Coefficients:
    """Makes expressions, and later sets and checks the numbers in all of them."""

    def __init__(self, domain: Domain) -> None:
        self.domain, self.mesh, self.dim = domain, domain.mesh, domain.cells.dim
        self._rules: list[_Rule] = []
        self._numbers: list[tuple[Formula, Callable[[np.ndarray], None]]] = []

    def scalar(self, key: str, formula: Formula, sign: Sign, dim: int, entities: np.ndarray) -> Any:
        """Return the expression of a formula that holds on some cells or facets."""
        self.require(key, formula, sign, dim, entities)
        if not formula.spatial:
            return self._constant(formula)
        names = {name: self._constant(Formula(name)) for name in sorted(formula.names - {*SPACE, *KNOWN_NUMBERS})}
        names |= dict(zip(SPACE, ufl.SpatialCoordinate(self.mesh), strict=False))
        try:
            return ufl.as_ufl(formula.expression(names, _IN_UFL, float))
        except (ArithmeticError, ValueError, TypeError):
            raise InputError(f"{key} = {formula}: a part of it has no real value; check its numbers") from None

    def require(self, key: str, formula: Formula, sign: Sign, dim: int, entities: np.ndarray) -> None:
        """Have `check` try a formula in the middle of these cells or facets."""
        if "z" in formula.names and self.dim == 2:
            raise InputError(f"{key} = {formula} uses z, but the mesh is 2D; use x and y")
        points = None
        if formula.spatial:
            self.mesh.topology.create_connectivity(dim, self.dim)
            points = mesh.compute_midpoints(self.mesh, dim, entities.astype(np.int32))[:, : self.dim]
        self.require_at(key, formula, sign, points)

    def require_at(self, key: str, formula: Formula, sign: Sign, points: np.ndarray | None) -> None:
        self._rules.append(_Rule(key, formula, sign, points if formula.spatial else None))

    def by_region(self, key: str, table: ByRegion, sign: Sign, size: int) -> list[Any]:
        """Return the `size` components of a coefficient. Where a region has one formula, that serves for all."""
        regions = self._cells_of(key, table)
        for name, formulas in table.items():
            if len(formulas) not in (1, size):
                raise InputError(f"{key} has {len(formulas)} entries for {name!r}; give {size if size > 1 else 'one'}")
        if size > 1 and all(len(formulas) == 1 for formulas in table.values()):
            return self.by_region(key, table, sign, 1) * size
        parts = [
            [(formulas[i % len(formulas)], regions[name]) for name, formulas in table.items()] for i in range(size)
        ]
        return [self._piecewise(key, pieces, sign) for pieces in parts]

    def velocity(self, given: ByRegion) -> Any:
        for formulas in given.values():
            if len(formulas) != self.dim:
                raise InputError(f"physics.velocity = {list(formulas)} must have {self.dim} entries, one for each axis")
        return ufl.as_vector(self.by_region("physics.velocity", given, "finite", self.dim))

    def set(self, values: Values) -> None:
        for formula, assign in self._numbers:
            assign(formula.at(values))

    def check(self, values: Values) -> None:
        """Refuse, on every rank, values for which a formula is undefined or has the wrong sign."""
        fault = next(filter(None, (_fault(rule, values) for rule in self._rules)), None)
        if fault := next(filter(None, self.mesh.comm.allgather(fault)), None):
            raise InputError(fault)

    @cached_property
    def _cellwise(self) -> fem.FunctionSpace:
        return fem.functionspace(self.mesh, ("DG", 0))

    def _constant(self, formula: Formula) -> fem.Constant:
        constant = fem.Constant(self.mesh, 0.0)
        self._numbers.append((formula, lambda number: constant.value.fill(number)))
        return constant

    def _piecewise(self, key: str, pieces: list[tuple[Formula, np.ndarray]], sign: Sign) -> Any:
        if len(pieces) == 1:
            return self.scalar(key, pieces[0][0], sign, self.dim, pieces[0][1])
        result = numbers = fem.Function(self._cellwise)
        for formula, cells in pieces:
            dofs = self._cellwise.dofmap.list[cells, 0]
            if formula.spatial:
                inside = fem.Function(self._cellwise)
                inside.x.array[dofs] = 1
                result = ufl.conditional(inside > 0.5, self.scalar(key, formula, sign, self.dim, cells), result)
            else:
                self.require(key, formula, sign, self.dim, cells)
                self._numbers.append((formula, lambda number, dofs=dofs: numbers.x.array.put(dofs, number)))  # type: ignore[misc]
        return result

    def _cells_of(self, key: str, table: ByRegion) -> dict[str, np.ndarray]:
        try:
            regions = {name: self.domain.region(name) for name in table if name != "default"}
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        covered = np.zeros(len(self.domain.cells.size), int)
        for cells in regions.values():
            covered[cells] += 1
        if self.mesh.comm.allreduce(np.sum(covered > 1)):
            raise InputError(f"{key} names regions that overlap, among {', '.join(regions)}; keep one of them")
        if "default" not in table and (count := self.mesh.comm.allreduce(np.sum(covered == 0))):
            present = ", ".join(self.domain.regions)
            raise InputError(f"{key} has no value for {count} cells; name every region ({present}), or add `default`")
        return regions | {"default": np.flatnonzero(covered == 0)}


def _fault(rule: _Rule, values: Values) -> str | None:
    result = np.atleast_1d(rule.formula.at(values, rule.points))
    good = np.isfinite(result) & {"positive": result > 0, "zero or more": result >= 0, "finite": True}[rule.sign]
    if good.all():
        return None
    first = np.argmin(good)
    where = [f"{name} = {values[name]:g}" for name in sorted(rule.formula.names & values.keys())]
    if rule.points is not None:
        where.append(f"the point is {format_point(rule.points[first])}")
    found = f" gives {result[first]:g} where {' and '.join(where)}" if where else f" is {result[first]:g}"
    return f"{rule.key} = {rule.formula}{found}; it must be {rule.sign}"
