"""A study's physics, rewritten for the numerics, which know only the mesh's coordinates and plain strengths.

With x' = S x the mesh's coordinates, and q a strength of which 1 is r amounts in the study's unit of time, the equation
keeps its form under

    v' = S v        K' = S K S        width' = s width        u = f u',  f = r det S

where s is the mean stretch. Values on the boundary and targets are divided by f, and the readings' scale is multiplied
by it. The solver takes one diffusivity for each axis, so K' keeps its diagonal only.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from pdeopt.errors import InputError
from pdeopt.formula import Formula
from pdeopt.readings.frame import Frame
from pdeopt.study.data_sections import ReadingsSection
from pdeopt.study.physics_sections import Boundary, PhysicsSection
from pdeopt.study.schema import Study
from pdeopt.tables.units import Unit, conversion

MAX_SHEAR = 0.05  # of K' off its diagonal, against the diagonal. No diffusivity in the field is known as well as that
EVEN = 0.01  # stretches that differ by less than this are one, for a boundary whose normal is not known here
ROUNDING = 1e-7  # The relative error of S, which comes from finite differences of the projection.


@dataclass(frozen=True)
class Scaling:
    """How the numerics' coordinates and strengths differ from the study's."""

    stretch: np.ndarray  # S, (d, d)
    rate: float  # r
    field_unit: Unit  # of u, if the strength has a unit

    @property
    def volume(self) -> float:
        return float(np.linalg.det(self.stretch))

    @property
    def mean_stretch(self) -> float:
        return self.volume ** (1 / len(self.stretch))

    @property
    def field(self) -> float:
        """The factor f, from the computed field to the study's."""
        return self.rate * self.volume


def scaling_of(frame: Frame, stretch: np.ndarray) -> Scaling:
    """A strength in kg/h fills the field with kg. One that names no time, such as W, fills it with W times the time."""
    if not frame.strength:
        return Scaling(stretch, 1.0, Unit())
    per_volume = frame.length ** -len(stretch)
    for symbol, power in frame.strength.powers:
        if power == -1 and (found := conversion(frame.time, period := Unit(((symbol, 1),)))):
            return Scaling(stretch, found.factor, frame.strength * period * per_volume)
    return Scaling(stretch, 1.0, frame.strength * frame.time * per_volume)


def rescaled(study: Study, frame: Frame, scaling: Scaling) -> Study:
    """Return the study in the mesh's coordinates. One that needs no rescaling keeps its numbers and formulas."""
    S, f = scaling.stretch, scaling.field
    metric = S @ S
    if abs(metric[0, 1]) > MAX_SHEAR * np.sqrt(metric[0, 0] * metric[1, 1]):
        raise InputError(
            "site.crs shears the ground too much here for diffusion to be modelled in its coordinates; "
            "draw the mesh in a conformal system, such as its UTM zone, or around an `origin`"
        )
    update: dict[str, Any] = {
        "physics": _physics(study.physics, S),
        "boundary": {name: _boundary(name, boundary, scaling) for name, boundary in study.boundary.items()},
        "sources": study.sources.model_copy(update={"width": study.sources.width * scaling.mean_stretch}),
    }
    if study.readings:
        update["readings"] = study.readings.model_copy(update={"scale": f * _scale(study.readings, frame, scaling)})
    if target := study.target:
        value = target.value and _times(target.value, 1 / f, S)
        update["target"] = target.model_copy(update={"value": value, "cost": target.cost * scaling.volume / f**2})
    return study.model_copy(update=update)


def _scale(section: ReadingsSection, frame: Frame, scaling: Scaling) -> float:
    """The reading that a field of 1 gives."""
    if "scale" in section.model_fields_set or not (scaling.field_unit and frame.value):
        return section.scale
    if (found := conversion(scaling.field_unit, frame.value)) is None or found.offset:
        raise InputError(
            f"the readings are in {frame.value}, but sources in {frame.strength} give a field in {scaling.field_unit}; "
            f"set readings.scale to the reading, in {frame.value}, that 1 {scaling.field_unit} gives"
        )
    return found.factor


def _physics(physics: PhysicsSection, S: np.ndarray) -> PhysicsSection:
    def diffusivity(formulas: tuple[Formula, ...]) -> tuple[Formula, ...]:
        squares = (S @ S).diagonal()
        if len(formulas) == 1 and np.ptp(squares) > ROUNDING * squares[0]:
            formulas *= len(S)
        return tuple(_times(K, squares[i % len(S)], S) for i, K in enumerate(formulas))

    def velocity(formulas: tuple[Formula, ...]) -> tuple[Formula, ...]:
        if len(formulas) != len(S):  # the solver refuses it, in the user's own words
            return formulas
        rows = [
            [_times(v, s, S) for v, s in zip(formulas, row, strict=True) if abs(s) > ROUNDING * S[0, 0]] for row in S
        ]
        return tuple(Formula(" + ".join(term.text for term in row)) for row in rows)

    rules = {"diffusivity": diffusivity, "velocity": velocity, "decay": lambda ks: tuple(_times(k, 1, S) for k in ks)}
    by_region = {key: table for key, table in physics if isinstance(table, dict)}
    return physics.model_copy(
        update={key: {name: rules[key](each) for name, each in table.items()} for key, table in by_region.items()}
    )


def _boundary(name: str, boundary: Boundary, scaling: Scaling) -> Boundary:
    S, s, f = scaling.stretch, scaling.mean_stretch, scaling.field
    if side := re.fullmatch("([xyz])(?:min|max)", name):
        s = S.diagonal()["xyz".index(side[1]) % len(S)]
    elif boundary.formulas.keys() & {"flux", "transfer"} and np.ptp(S.diagonal()) > EVEN * s:
        raise InputError(
            f"boundary.{name}: site.crs stretches the axes unevenly, so a {boundary.kind} cannot be scaled to it; "
            "draw the mesh in its UTM zone, or around an `origin`"
        )
    factors = {"value": 1 / f, "ambient": 1 / f, "flux": s / f, "transfer": s}
    return Boundary(boundary.kind, {key: _times(each, factors[key], S) for key, each in boundary.formulas.items()})


def _times(formula: Formula, factor: float, S: np.ndarray) -> Formula:
    """The formula times a factor. Its z is a height in the study's unit, while x and y are places on the map."""
    text = formula.text
    if len(S) == 3 and S[2, 2] != 1:
        text = re.sub(r"\bz\b", f"(z / {S[2, 2]:.12g})", text)
    return Formula(text if factor == 1 else f"({text}) * {factor:.12g}")
