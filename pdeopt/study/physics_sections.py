"""The tables of a study that state its PDE: [mesh], [physics], [boundary], [constants] and [time]."""

import math
import os
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, TypeAdapter, ValidationInfo, model_validator

from pdeopt.errors import suggest
from pdeopt.formula import Formula
from pdeopt.study.data_sections import VelocityTable
from pdeopt.study.key_types import (
    Box,
    Count,
    Expression,
    File,
    FiniteRange,
    Number,
    Section,
    as_formula,
    fold,
    is_finite,
)

PRIOR_REACH = 4  # standard deviations of an uncertain constant are searched, which leaves out 0.006% of its prior
MAX_STEPS = 1_000_000  # Each is a linear solve, in every run of the model.
# How scripts, Abaqus files and XDMF name the other files that they draw on.
_SCRIPT = rb"""(?:Include|Merge|ShapeFromFile)\s*\(?\s*["']([^"'\0]+)["']"""
_INPUT = rb"""(?im)^\*(?:INCLUDE|NODE|ELEMENT)\b.*\bINPUT *= *"?([^,"\r\n\0]*[^,"\s\0])"""
_ARRAYS = [
    rb">\s*([^<>:\0]{1,999}):/",
    rb'"Binary"[^<>]*>\s*([^<>\0]*[^<>\s\0])',
    rb'"Binary"[^<>]*>[^<>]*/([^<>/\s\0]+)',
]
_REFERENCES = {".xdmf": _ARRAYS, ".geo": [_SCRIPT], ".opt": [_SCRIPT], ".inp": [_INPUT]}

type ByRegion = dict[str, tuple[Formula, ...]]  # one formula, or one for each axis; "default" is everywhere else


class MeshSection(Section):
    box: Box | None = None
    """Two corners, lower then upper, in 2D (triangles) or 3D (hexahedra). Its sides are `xmin`, `xmax`, `ymin`, ..."""
    cells: list[Count] | None = None
    """The box's cells along each axis."""
    grading: list[Annotated[Number, Field(ge=1)]] | None = None
    """For each axis, the largest cell's length over the smallest's. Default: even cells."""
    focus: list[Number] | None = None
    """Where a graded box's cells are smallest. Default: its lower corner."""
    file: File | None = None
    """In place of a box: `.msh`, `.geo`, `.xdmf`, `.inp`, `.vtk`, `.vtu` or `.med`, with its regions and boundaries."""
    degree: Annotated[int, Field(strict=True, ge=1, le=2)] = 1
    """Of the Lagrange elements: 1 or 2."""

    @model_validator(mode="after")
    def _box_or_file(self) -> Self:
        per_axis = {"cells": self.cells, "grading": self.grading, "focus": self.focus}
        if (self.box is None) == (self.file is None):
            raise ValueError("give either `box` with `cells`, or `file`")
        if self.box is None:
            if extra := [key for key, value in per_axis.items() if value is not None]:
                raise ValueError(f"`{extra[0]}` describes a box; remove it, since the mesh comes from a file")
            return self
        low, high = self.box
        if self.cells is None:
            raise ValueError(f"a box needs `cells`, such as cells = {[64] * len(low)}")
        for key, value in per_axis.items():
            if value is not None and len(value) != len(low):
                raise ValueError(f"{key} = {value} must have {len(low)} entries, one for each axis of the box")
        if any(a == b for a, b in zip(low, high, strict=True)):
            raise ValueError(f"box = {[low, high]} is flat; give it a length along every axis")
        if self.focus and not all(a <= f <= b for a, f, b in zip(low, self.focus, high, strict=True)):
            raise ValueError(f"focus = {self.focus} is outside the box; move it inside")
        return self

    @property
    def size(self) -> tuple[int, int]:
        """About how many unknowns there are, and the dimension. A file is taken as 3D, at 200 bytes a node."""
        if self.cells:
            return math.prod(self.degree * count + 1 for count in self.cells), len(self.cells)
        return sum(file.stat().st_size for file in self.files) // 200 * self.degree**3, 3

    @property
    def files(self) -> list[Path]:
        """The mesh file, and those that it draws on: XDMF's arrays, and what a script or an .inp file includes."""
        files = [self.file] if self.file else []
        for file in files:  # grows as it is read
            # NAME.h5 stands in for a file of arrays that was renamed, and Gmsh runs NAME.opt.
            companion = file.with_suffix(".h5") if file.suffix.lower() == ".xdmf" else Path(f"{file}.opt")
            if companion.is_file() and companion.resolve() not in files:
                files.append(companion.resolve())
            for pattern in _REFERENCES.get(file.suffix.lower(), []):
                named = (file.parent / os.fsdecode(name) for name in re.findall(pattern, file.read_bytes()))
                found = map(Path.resolve, filter(os.path.isfile, named))  # a damaged file may name anything
                files += [path for path in dict.fromkeys(found) if path not in files]
        return files


def _by_region(value: Any) -> ByRegion:
    table = value if isinstance(value, dict) else {"default": value}
    if not table or [] in table.values():
        raise ValueError("it is empty; give a number or a formula")
    return {name: tuple(map(as_formula, item if isinstance(item, list) else [item])) for name, item in table.items()}


def _velocity(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict) and "file" in value and value.keys() <= VelocityTable.model_fields.keys():
        return VelocityTable.model_validate(value, context=info.context)
    if isinstance(value, dict) and {"speed", "direction"} & value.keys():
        raise ValueError("give speed and direction in a [wind] table, with their `convention`")
    return _by_region(value)


class PhysicsSection(Section):
    diffusivity: Annotated[ByRegion, PlainValidator(_by_region)]
    """K: a number or a formula, one for each axis, or a table of those by region. Positive."""
    velocity: Annotated[ByRegion | VelocityTable | None, PlainValidator(_velocity)] = None
    """v: one entry for each axis, a table of those by region, or `{ file = "v.csv" }`, which may have `columns`,
    `units`, `sheet` and `decimal` too. Default: `[wind]`, or none."""
    decay: Annotated[ByRegion | None, PlainValidator(_by_region)] = None
    """k: a number, a formula, or a table by region. Default: none."""
    turn: Expression | None = None
    """Degrees by which the velocity is turned anticlockwise, seen from above. `{ fit = [-30, 30] }` fits the error of
    a vane."""
    sigma_theta: Expression | None = None
    """The standard deviation of the wind's direction within a steady reading, in degrees. It widens the plumes with the
    distance, for 9 times the solves."""

    @property
    def files(self) -> list[Path]:
        return [self.velocity.file] if isinstance(self.velocity, VelocityTable) else []


@dataclass(frozen=True)
class Boundary:
    kind: Literal["value", "flux", "transfer", "open"]
    formulas: dict[str, Formula]  # by key: value, flux, or transfer and ambient


def _boundary(value: Any) -> Boundary:
    forms = '"wall", "open", { value = ... }, { flux = ... } or { transfer = ..., ambient = ... }'
    if fold(value) in ("wall", "open"):
        return Boundary("open" if fold(value) == "open" else "flux", {})
    if not isinstance(value, dict):
        raise ValueError(f"write {forms}")
    keys = ("value", "flux", "transfer", "ambient")
    if unknown := [key for key in value if key not in keys]:
        raise ValueError(f"{unknown[0]!r} is not a kind of condition; {suggest(unknown[0], keys)}")
    kinds: list[Any] = [key for key in value if key != "ambient"]
    if len(kinds) != 1 or ("ambient" in value and kinds != ["transfer"]):
        raise ValueError(f"give one kind of condition: {forms}")
    return Boundary(kinds[0], {key: as_formula(item) for key, item in value.items()})


@dataclass(frozen=True)
class Fitted:
    """A constant that is found with the sources, between two bounds."""

    low: float
    high: float
    std: float = math.inf  # of a Gaussian prior about the middle, or about its logarithm

    @property
    def log(self) -> bool:
        """A positive range is searched in its logarithm."""
        return self.low > 0

    @property
    def middle(self) -> float:
        return (self.low * self.high) ** 0.5 if self.log else (self.low + self.high) / 2


def _constant(value: Any) -> float | Fitted:
    if is_finite(value):
        return float(value)
    if isinstance(value, dict) and value.keys() == {"value", "sigma"} and is_finite(value["value"]):
        return _uncertain(float(value["value"]), value["sigma"])
    if not (isinstance(value, dict) and list(value) == ["fit"]):
        raise ValueError('give a number, a range to fit, { fit = [0.1, 10] }, or { value = 2, sigma = "10%" }')
    low, high = TypeAdapter(FiniteRange).validate_python(value["fit"])
    return Fitted(low, high) if low < high else low


def _uncertain(mean: float, sigma: Any) -> Fitted:
    """A positive constant stays positive, by a log-normal prior, if its sigma is a percentage or is small."""
    percent = re.fullmatch(r"(\d{1,3}(?:\.\d*)?) ?%", sigma) if isinstance(sigma, str) else None
    std = abs(mean) * float(percent[1]) / 100 if percent else sigma
    if not (is_finite(std) and std > 0):
        raise ValueError('give a positive sigma: a number, or a share of a value that is not 0, such as "10%"')
    if mean > 0 and (percent or mean > PRIOR_REACH * std):
        return Fitted(mean * math.exp(-PRIOR_REACH * std / mean), mean * math.exp(PRIOR_REACH * std / mean), std / mean)
    return Fitted(mean - PRIOR_REACH * std, mean + PRIOR_REACH * std, std)


def _start(value: Any) -> datetime | str:
    if isinstance(value, datetime | str):
        return value
    raise ValueError("give a date with a time, such as 2027-05-17 14:30:00")


class TimeSection(Section):
    steps: Annotated[Count, Field(ge=2, le=MAX_STEPS)]
    """Equal steps, from a clean domain at t = 0 to the last reading."""
    start: Annotated[datetime | str | None, PlainValidator(_start)] = None
    """The moment that is t = 0, if the readings have timestamps. Without a zone, it is in that of their table."""


BoundaryCondition = Annotated[Boundary, PlainValidator(_boundary)]
Constant = Annotated[float | Fitted, PlainValidator(_constant)]
