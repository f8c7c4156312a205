"""The study file. docs/study-keys.md is generated from the descriptions here."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PlainValidator, TypeAdapter, model_validator

from pdeopt.formula import Formula
from pdeopt.study.atmosphere_section import AtmosphereSection
from pdeopt.study.data_sections import ReadingsSection, SiteSection, TableLayout, UnitsSection, WindSection
from pdeopt.study.key_types import AnyCase, Box, Count, Expression, File, Number, Range, Section, fold, is_number
from pdeopt.study.physics_sections import (
    BoundaryCondition,
    Constant,
    Fitted,
    MeshSection,
    PhysicsSection,
    TimeSection,
)

MAX_SOURCES = 100  # Each has three to six parameters, and no global search is reliable among more.
Flag = Annotated[bool, Field(strict=True)]


def _count(value: Any) -> int | str:
    if fold(value) == "auto":
        return "auto"
    if type(value) is not int or not 1 <= value <= MAX_SOURCES:
        raise ValueError(f'give a whole number from 1 to {MAX_SOURCES}, or "auto"')
    return value


def _names(value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    if not names or not all(type(name) in (str, int) for name in names):
        raise ValueError("give a region's name, or a list of names")
    return [str(name) for name in names]


def _box_or_names(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(item, list) for item in value):
        return TypeAdapter(Box).validate_python(value)
    return _names(value)


def _strength(value: Any) -> tuple[float, float]:
    low, high = TypeAdapter(Range).validate_python([value, value] if is_number(value) else value)
    if low == math.inf or high == -math.inf:
        raise ValueError("give a finite number, or a range such as [0, 5]")
    return low, high


type Corners = tuple[list[float], list[float]]
Region = Annotated[Corners | list[str] | None, PlainValidator(_box_or_names)]


class SourcesSection(Section):
    count: Annotated[int | Literal["auto"] | None, PlainValidator(_count)] = None
    """How many sources to find, or `"auto"`, which also allows none. `simulate` does not need it.
    Default with `[atmosphere]`: `"auto"`."""
    max_count: Annotated[Count, Field(le=MAX_SOURCES)] = 8
    """The most that `"auto"` tries."""
    width: Annotated[Number, Field(ge=0)] = 0.0
    """The standard deviation of each Gaussian source; 0 for point sources. Only `[atmosphere]` can do without it."""
    region: Region = None
    """Where a source's centre may lie: two corners, or the names of regions. Default: anywhere in the mesh or,
    with `[atmosphere]`, around the sensors."""
    candidates: File | None = None
    """In place of `region`: a [table](tables.md#candidates) of the name, position and height of what can leak."""
    candidates_sheet: str | None = None
    """The sheet of `candidates`. By default, the one whose header fits best."""
    height: Number | None = None
    """In 3D, a known z for every source, or for candidates that have none. `region` may then have x and y alone.
    With `[atmosphere]`, a height that neither key gives is sought up to 10 m."""
    strength: Annotated[tuple[float, float], PlainValidator(_strength)] = (0.0, math.inf)
    """A source's integral over all space: a range, or a fixed number. Default: any that is not negative."""
    spacing: Annotated[Number, Field(gt=0)] | None = None
    """With `[target]`: the least distance between any two centres."""
    total: Annotated[tuple[float, float] | None, PlainValidator(_strength)] = None
    """With `[target]`: the sum of the strengths, as a range or a fixed number."""
    intermittent: Flag = False
    """[Monitoring](monitoring.md): sources come and go, and the result is a log of events. `count` is not needed."""
    distributed: Flag = False
    """With `[target]`: find [one source with a strength in each cell](fields.md#from-a-study-file) of `region`, in
    place of `count` and `width`. `strength` then bounds its strength per unit of area or volume."""
    switching: Flag = False
    """With `[time]`: also find when each source switches on and off."""
    given: list[list[Number]] | None = None
    """For `simulate`: each source's position and strength, and then, optionally, its times on and off."""

    @model_validator(mode="after")
    def _candidates_or_region(self) -> Self:
        if self.candidates and self.region:
            raise ValueError("`candidates` takes the place of `region`; remove one of them")
        return self

    @model_validator(mode="after")
    def _distributed_or_counted(self) -> Self:
        if self.distributed and (key := self.first_given("count", "given", "height", "max_count", "spacing", "width")):
            raise ValueError(f"a distributed source fills its region, and has no `{key}`; remove one of them")
        return self

    def count_or(self, default: int) -> int:
        return self.count if isinstance(self.count, int) else default


class TargetSection(TableLayout):
    """Source control: minimise 1/2 integral (u - value)²."""

    value: Expression | None = None
    """The field to match: a number or a formula."""
    file: File | None = None
    """In place of `value`: a table of `x, y[, z], value`, interpolated linearly. Only the area it spans counts."""
    region: Region = None
    """Where the match counts: two corners, or the names of regions. Default: everywhere."""
    cost: Annotated[Number, Field(ge=0)] = 0.0
    """Adds cost · Σ strength² / 2 to the objective; for a distributed source, cost · ∫ strength² / 2."""
    ceiling: Number | None = None
    """The field may exceed this at no node of the mesh, inside `region` or outside."""

    @model_validator(mode="after")
    def _value_or_file(self) -> Self:
        if (self.value is None) == (self.file is None):
            raise ValueError("give either `value` or `file`")
        return self


class OptimizerSection(Section):
    """Any other key is a setting of the method, such as `acquisition = "pi"`, and is checked by it."""

    model_config = ConfigDict(extra="allow")

    method: Annotated[str | None, AnyCase] = None
    """`"lago"` (default), `"lago-paper"`, `"ssei"` or `"local"`."""
    budget: Count | None = None
    """Objective evaluations to spend. Default: the run stops by itself."""
    stop_early: Flag | None = None
    """Let a run with a budget stop by itself before that is spent."""
    seed: Annotated[int, Field(strict=True, ge=0)] | None = None
    """Default: 0."""
    batch: Count | None = None
    """Evaluate in synchronous rounds of this size."""


class SolverSection(Section):
    route: Annotated[Literal["auto", "stored", "solved"], AnyCase] = "auto"
    """Localisation from `"stored"` sensor adjoints, or `"solved"` anew each time. Default: by cost and memory."""
    petsc: dict[str, str | bool | int | float] = Field(default_factory=dict)
    """PETSc options, such as `{ ksp_type = "gmres", pc_type = "gamg" }`. Default: by size and rank count."""


class BaseStudy(Section):
    """What a study on a mesh and one in the open air have in common."""

    title: str | None = None
    """For the summary and the report. Default: the file's name, or its folder's for `study.toml`."""
    units: UnitsSection = Field(default_factory=UnitsSection)
    constants: dict[str, Constant] = Field(default_factory=dict)
    """Names for formulas: a number; `{ fit = [low, high] }` to fit it with the sources; or
    `{ value = 2, sigma = "10%" }` to give it an uncertainty. They hide columns of the same name."""
    wind: WindSection | None = None
    time: TimeSection | None = None
    sources: SourcesSection
    readings: ReadingsSection | None = None
    target: TargetSection | None = None
    site: SiteSection | None = None
    optimizer: OptimizerSection = Field(default_factory=OptimizerSection)
    solver: SolverSection = Field(default_factory=SolverSection)

    @model_validator(mode="after")
    def _one_job(self) -> Self:
        if self.readings and self.target:
            raise ValueError("it has both [readings] and [target]; keep the first to locate sources, or the second")
        needs_readings: dict[str, Any] = {"[time]": self.time, "a fitted constant": self.fitted}
        if self.target:
            needs_readings['sources.count = "auto"'] = self.sources.count == "auto"
            needs_readings["sources.candidates"] = self.sources.candidates
        for feature, used in needs_readings.items():
            if used and not self.readings:
                raise ValueError(f"{feature} needs [readings]; add them, or remove it")
        if self.sources.distributed and not self.target:
            raise ValueError("sources.distributed needs a [target] to match; add one, or remove the key")
        if not self.target and (key := self.sources.first_given("spacing", "total")):
            raise ValueError(f"sources.{key} limits a design, and needs [target]; add that, or remove the key")
        if self.target and self.target.ceiling is not None and not (self.sources.width or self.sources.distributed):
            raise ValueError("the field of a point source has no ceiling; give sources.width, or remove target.ceiling")
        if self.sources.switching and not self.time:
            raise ValueError("sources.switching needs [time]; add that, or remove the key")
        return self

    @model_validator(mode="after")
    def _suits_monitoring(self) -> Self:
        if not self.sources.intermittent:
            if self.readings and self.readings.background == "drifting":
                raise ValueError('background = "drifting" needs sources.intermittent; add that, or give "per-sensor"')
            return self
        if not self.readings:
            raise ValueError("sources.intermittent needs [readings]; add them, or remove it")
        others: dict[str, Any] = {"[time]": self.time, "fitted constants": self.fitted}
        others |= {f"readings.{key}": True for key in sorted(self.readings.model_fields_set & {"misfit", "floor"})}
        others["a strength that is not positive"] = self.sources.strength[0] < 0 or self.sources.strength[1] <= 0
        if feature := next(filter(others.get, others), None):
            raise ValueError(f"sources.intermittent does not work with {feature}; remove one of them")
        return self

    @property
    def fitted(self) -> dict[str, Fitted]:
        return {name: value for name, value in self.constants.items() if isinstance(value, Fitted)}

    @property
    def steps(self) -> int:
        """Solves in one run of the model: 1 if it is steady."""
        return self.time.steps if self.time else 1

    @property
    def constant_values(self) -> dict[str, float]:
        """With each fitted constant in the middle of its range."""
        return {name: value.middle if isinstance(value, Fitted) else value for name, value in self.constants.items()}

    @property
    def files(self) -> list[Path]:
        """The files that the study names."""
        tables = [file for section in (self.readings, self.wind) if section for file in section.files]
        return [*filter(None, [self.sources.candidates]), *tables]

    def formulas(self) -> Iterator[tuple[str, Formula]]:
        """Every formula of the PDE and the target, with its key."""
        yield from ()


class OpenAirStudy(BaseStudy):
    """A study over flat, open ground."""

    atmosphere: AtmosphereSection

    @model_validator(mode="before")
    @classmethod
    def _has_no_mesh(cls, keys: Any) -> Any:
        if names := keys.keys() & {"mesh", "physics", "boundary", "constants", "time", "target", "solver"}:
            raise ValueError(f"[{min(names)}] belongs to a study on a mesh; remove it, or remove [atmosphere]")
        if not keys.keys() >= {"wind", "readings"}:
            raise ValueError("[atmosphere] needs [wind], and [readings] with the sensors; add what is missing")
        sources = keys.get("sources", {})
        return keys | {"sources": {"count": "auto"} | sources if isinstance(sources, dict) else sources}

    @model_validator(mode="after")
    def _suits_the_open_air(self) -> Self:
        assert self.wind and self.readings
        if key := self.wind.first_given("bin_degrees", "bin_speeds", "min_count"):
            raise ValueError(f"with [atmosphere] each reading keeps its own wind; remove wind.{key}")
        if self.wind.profile:
            raise ValueError("[atmosphere] has its own profile; replace wind.profile with a `speed` and its `height`")
        if "scale" in self.readings.model_fields_set:
            raise ValueError("with [atmosphere] the units give the scale; replace readings.scale with `unit`")
        if isinstance(self.sources.region, list):
            raise ValueError("the open air has no named regions; give sources.region as two corners")
        return self


class Study(BaseStudy):
    """A study on a mesh."""

    mesh: MeshSection
    physics: PhysicsSection
    boundary: dict[str, BoundaryCondition]
    """A condition for each boundary by name; `default` covers the rest. Not with `[atmosphere]`."""

    @model_validator(mode="after")
    def _suits_a_mesh(self) -> Self:
        if "width" not in self.sources.model_fields_set and not self.sources.distributed:
            raise ValueError("sources.width is missing; add it")
        if self.wind and self.wind.height:
            raise ValueError("wind.height serves [atmosphere] alone; remove it")
        return self

    @property
    def files(self) -> list[Path]:
        named = [*self.mesh.files, *self.physics.files, self.target and self.target.file]
        return [file for file in named if isinstance(file, Path)] + super().files

    @model_validator(mode="after")
    def _meanders_when_steady(self) -> Self:
        if (self.physics.sigma_theta or (self.wind and self.wind.sigma_theta)) and (self.time or self.target):
            raise ValueError("sigma_theta widens the plumes of steady readings, not with [time] or [target]; remove it")
        return self

    def with_wind(self, dim: int) -> Self:
        """With the velocity and the sigma_theta of [wind], unless [physics] gives them."""
        if self.wind is None:
            return self
        of_wind: dict[str, Any] = {"velocity": {"default": tuple(map(Formula, self.wind.velocity(dim)))}}
        if spread := self.wind.sigma_theta:  # In a formula, the column "Direction SD" is called Direction_SD.
            of_wind["sigma_theta"] = Formula(re.sub(r"\W+", "_", spread) if isinstance(spread, str) else spread)
        missing = {name: value for name, value in of_wind.items() if getattr(self.physics, name) is None}
        return self.model_copy(update={"physics": self.physics.model_copy(update=missing)})

    def coarser(self, ratio: float, in_time: float) -> Self:
        """With a box's cells `ratio` times as long, and the time steps `in_time` times."""
        cells = self.mesh.cells and [max(1, round(count / ratio)) for count in self.mesh.cells]
        time = self.time and self.time.model_copy(update={"steps": max(2, round(self.time.steps / in_time))})
        return self.model_copy(update={"mesh": self.mesh.model_copy(update={"cells": cells}), "time": time})

    def formulas(self) -> Iterator[tuple[str, Formula]]:
        for key, coefficient in self.physics:
            for region, formulas in coefficient.items() if isinstance(coefficient, dict) else ():
                yield from ((f"physics.{key}" + f".{region}" * (region != "default"), item) for item in formulas)
            if isinstance(coefficient, Formula):
                yield f"physics.{key}", coefficient
        for name, boundary in self.boundary.items():
            yield from ((f"boundary.{name}.{key}", formula) for key, formula in boundary.formulas.items())
        if self.target and self.target.value:
            yield "target.value", self.target.value
