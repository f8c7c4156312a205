"""A study together with what its tables hold. This is the border: behind it, all numbers are plain."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pdeopt.errors import InputError, suggest
from pdeopt.formula import KNOWN_NUMBERS
from pdeopt.readings.candidates import Candidates, open_candidates
from pdeopt.readings.field_tables import FieldTable, FieldValues, open_fields
from pdeopt.readings.frame import Frame, choose_frame
from pdeopt.readings.from_tables import ReadingsTables, open_readings
from pdeopt.readings.gas import reading_of_unit_response
from pdeopt.readings.kinds import kinds_by_use
from pdeopt.readings.maps import distortion
from pdeopt.readings.readings import Readings
from pdeopt.readings.rescaling import Scaling, rescaled, scaling_of
from pdeopt.readings.weather import usual_background
from pdeopt.readings.wind import open_profile, profile_columns, wind_constants
from pdeopt.study.load import table_variables
from pdeopt.study.schema import BaseStudy, OpenAirStudy, Study
from pdeopt.tables.column_units import Kind, stated_unit
from pdeopt.tables.table import Table
from pdeopt.tables.units import METRE, SECOND

TRUE_TO_SCALE = 1.1e-3  # a UTM zone is true to within this, and nobody's wind or diffusivity is known as well


@dataclass(frozen=True)
class Case:
    """A study for the numerics: with the velocity that [wind] stands for, and in the mesh's coordinates."""

    study: Study | OpenAirStudy
    readings: Readings | None
    values: dict[str, float]  # of the names in formulas, as far as no reading sets them
    units: dict[str, str] = field(default_factory=dict)  # of length, time, strength and value in results, where known
    # What makes the numbers differ from those written in the files, and so from those of a run that converted nothing.
    interpretation: str = ""
    field_scale: float = 1.0  # times the computed field gives the field in the study's units
    stretch: np.ndarray = field(default_factory=lambda: np.eye(3))  # from the study's lengths to the mesh's
    notes: list[str] = field(default_factory=list)  # on the map and the tables, unless `readings` has them
    frame: Frame = field(default_factory=Frame)
    candidates: Candidates | None = None
    fields: dict[str, FieldValues] = field(default_factory=dict)  # the "velocity" and the "target", if tables give them
    stated: Study | None = None  # a study on a mesh before it was rescaled, with the numbers that the user wrote
    to_metres: np.ndarray = field(default_factory=lambda: np.eye(3))  # in the open air, from positions to the ground


def load_case(study: Study | OpenAirStudy, path: Path, dim: int, measured: bool) -> Case:
    """Read the study's tables. `dim` is the mesh's. Unless the readings are `measured`, their table needs no values."""
    if study.sources.intermittent and study.readings and "background" not in study.readings.model_fields_set:
        study = study.model_copy(update={"readings": study.readings.model_copy(update={"background": "drifting"})})
    if isinstance(study, OpenAirStudy):
        return _open_air_case(study, measured)
    return _mesh_case(study.with_wind(dim), path, dim, measured)


def _mesh_case(study: Study, path: Path, dim: int, measured: bool) -> Case:
    """All tables are found first, since their headers together decide the units in which each is then read."""
    notes: list[str] = []
    variables = table_variables(study, path)
    tables = _open_readings(study, dim, variables, notes)
    profile = tables.profile if tables else open_profile(study.wind, notes)
    fields, listed = open_fields(study, dim, notes), open_candidates(study, dim, notes)
    tables = tables and replace(tables, candidates=listed.table if listed else None)
    columns = tables.columns(study.site) if tables else profile_columns(profile)
    columns += [column for each in (*fields.values(), listed) if each for column in each.columns(study.site)]
    frame = choose_frame(study.units, columns, study.site, study.readings.unit if study.readings else None)
    frame, stretch, changes = _on_the_map(study, frame, dim, [*filter(None, [tables]), *fields.values()])
    notes += changes

    scaling = scaling_of(frame, stretch)
    numerical, field_values = rescaled(study, frame, scaling), _read_fields(fields, frame, scaling)
    frame = _with_implied_units(frame, study, scaling)
    candidates = listed.read(frame) if listed else None
    readings = tables.read(frame, study.time.start if study.time else None, measured) if tables else None
    values = study.constant_values if readings else _fixed_values(study, frame, profile, variables, dim)

    changes += readings.changes if readings else sorted(profile.changes if profile else ())
    changes += [change for each in (*fields.values(), listed) if each for change in sorted(each.table.changes)]
    if scaling.rate != 1:
        changes.append(f"strengths are in {frame.strength}, and times in {frame.time}")
    if study.readings and numerical.readings and numerical.readings.scale != scaling.field * study.readings.scale:
        changes.append(f"the field is converted from {scaling.field_unit} to {frame.value}")
    return Case(
        study=numerical.model_copy(update={"site": frame.site}),
        readings=readings,
        values=values,
        units=frame.labels,
        interpretation="; ".join(changes),
        field_scale=scaling.field,
        stretch=stretch,
        notes=[] if readings else notes,
        frame=frame,
        candidates=candidates,
        fields=field_values,
        stated=study,
    )


def _open_air_case(study: OpenAirStudy, measured: bool) -> Case:
    """Read a study with [atmosphere]. `readings.scale` becomes the reading of a unit source with a response of 1."""
    assert study.readings is not None
    tables = open_readings(study.readings, dim=3, variables={}, wind=study.wind)
    listed = open_candidates(study, 3, tables.records.table.notes)
    tables = replace(tables, atmosphere=study.atmosphere, monitored=study.sources.intermittent)
    tables = replace(tables, candidates=listed.table if listed else None)
    columns = tables.columns(study.site) + (listed.columns(study.site) if listed else [])
    keys = study.units.model_copy(update={"strength": study.units.strength or "kg/h"})
    frame = choose_frame(keys, columns, study.site, study.readings.unit)
    is_stated = any(stated_unit(*column) for column in columns if column.kind is Kind.SPEED)
    if not (is_stated or keys.time or frame.unit_of(Kind.SPEED) == METRE * SECOND**-1):
        raise InputError(
            f"the wind's speed has no unit, and the other columns would make it {frame.unit_of(Kind.SPEED)}; give the "
            'column its unit, as [wind] units = { speed = "m/s" }, or give [units] both `length` and `time`'
        )
    frame, stretch, changes = _on_the_map(study, frame, 3, [tables])
    candidates = listed.read(frame) if listed else None
    readings = tables.read(frame, values=measured)
    defaults = {"misfit": "plume", "background": usual_background(readings)}
    defaults = {key: value for key, value in defaults.items() if key not in study.readings.model_fields_set}
    section = study.readings.model_copy(update=defaults | {"scale": reading_of_unit_response(study.atmosphere, frame)})
    return Case(
        study=study.model_copy(update={"site": frame.site, "readings": section}),
        readings=replace(readings, notes=readings.notes + changes),
        values={},
        units=frame.labels,
        interpretation="; ".join(changes + readings.changes),
        frame=frame,
        candidates=candidates,
        to_metres=frame.metres * np.linalg.inv(stretch),
    )


def _fixed_values(
    study: Study, frame: Frame, profile: Table | None, variables: dict[str, str], dim: int
) -> dict[str, float]:
    """Without readings, every name in a formula must be a constant or come from the wind."""
    values = (wind_constants(study.wind, frame, profile) if study.wind else {}) | study.constant_values
    for name, place in variables.items():
        if name not in values:
            raise InputError(f"{place}: {name!r} is not known; {suggest(name, [*'xyz'[:dim], 'pi', *values])}")
    return values


def _open_readings(study: Study, dim: int, variables: dict[str, str], notes: list[str]) -> ReadingsTables | None:
    if study.readings is None:
        return None
    formulas = [*(formula for _, formula in study.formulas()), *filter(None, [study.readings.select])]
    tables = open_readings(
        study.readings,
        dim=dim,
        variables=variables,
        wind=study.wind,
        timed=study.time is not None,
        reserved=sorted({name for formula in formulas for name in formula.names if name in KNOWN_NUMBERS}),
        kinds=kinds_by_use(study.physics),
        notes=notes,
    )
    return replace(tables, monitored=study.sources.intermittent)


def _read_fields(tables: dict[str, FieldTable], frame: Frame, scaling: Scaling) -> dict[str, FieldValues]:
    """Return the tables' values, rescaled as the study's formulas are."""
    fields = {}
    if "velocity" in tables:
        velocity = tables["velocity"].read(frame)
        fields["velocity"] = velocity._replace(values=velocity.values @ scaling.stretch)
    if "target" in tables:
        target = tables["target"].read(replace(frame, value=scaling.field_unit))
        fields["target"] = target._replace(values=target.values / scaling.field)
    return fields


def _with_implied_units(frame: Frame, study: Study, scaling: Scaling) -> Frame:
    """Values that are the field itself have its unit. So readings in mg/m³, in 3D, come from sources in mg/s."""
    if study.readings and "scale" in study.readings.model_fields_set:
        return frame
    if frame.strength:
        return frame if study.readings and frame.value else replace(frame, value=scaling.field_unit)
    amount = frame.value * frame.length ** len(scaling.stretch)
    implied = len(frame.value.powers) == 2 and len(amount.powers) == 1
    return replace(frame, strength=amount * frame.time**-1) if implied else frame


def _on_the_map(
    study: BaseStudy, frame: Frame, dim: int, tables: list[ReadingsTables | FieldTable]
) -> tuple[Frame, np.ndarray, list[str]]:
    """The frame with its north, the (d, d) stretch from the study's lengths to the mesh's, and what they change."""
    stretch, site = np.eye(dim), frame.site
    if site is None or site.crs is None:
        return frame, stretch, [f"the mesh is in {frame.mesh} around the origin"] if site and site.metres != 1 else []
    turn, of_map = distortion(site, _middle(study, frame, tables))
    stretch *= frame.metres / site.metres
    stretch[:2, :2] = of_map * frame.metres
    bearings = study.wind is not None and study.wind.convention != "anticlockwise-from-x"
    if not bearings and abs(stretch - np.eye(dim)).max() < TRUE_TO_SCALE:
        return frame, np.eye(dim), []
    changes = [f"1 {frame.length or 'm'} on the ground is {np.linalg.det(stretch[:2, :2]) ** 0.5:.5f} units of the map"]
    if bearings:
        changes.append(f"true north is {np.degrees(np.arctan2(*turn[:, 1])):z.2f}° from the map's +y, towards its +x")
    return replace(frame, turn=turn), stretch, changes


def _middle(study: BaseStudy, frame: Frame, tables: list[ReadingsTables | FieldTable]) -> np.ndarray:
    """Return a place in the mesh. A mesh file has not been read yet, so the study's other positions serve."""
    region = study.sources.region if isinstance(study.sources.region, tuple) else None
    box = study.mesh.box if isinstance(study, Study) else None
    points = box or region or (tables[0].points(frame) if tables else study.sources.given)
    if points is None or not len(points) or len(points[0]) < 2:
        raise InputError("[site] needs to know where on its map the mesh lies; give sources.region as two corners")
    return np.median([point[:2] for point in points] if isinstance(points, list) else np.array(points)[:, :2], axis=0)
