"""A study together with what its tables hold."""

from dataclasses import dataclass
from pathlib import Path

from pdeopt.errors import InputError, suggest
from pdeopt.formula import KNOWN_NUMBERS
from pdeopt.readings.from_tables import load_readings
from pdeopt.readings.readings import Readings
from pdeopt.readings.wind import wind_constants
from pdeopt.study.load import table_variables
from pdeopt.study.schema import Study


@dataclass(frozen=True)
class Case:
    study: Study  # with the velocity that [wind] stands for
    readings: Readings | None
    values: dict[str, float]  # of the names in formulas, as far as no reading sets them


def load_case(study: Study, path: Path, dim: int, measured: bool) -> Case:
    """`dim` is the mesh's. Unless the readings are `measured`, their table needs no values."""
    study = study.with_wind(dim)
    variables = table_variables(study, path)
    if study.readings is None:
        values = (wind_constants(study.wind) if study.wind else {}) | study.constant_values
        for name, place in variables.items():
            if name not in values:
                raise InputError(f"{place}: {name!r} is not known; {suggest(name, [*'xyz'[:dim], 'pi', *values])}")
        return Case(study, None, values)
    formulas = [*(formula for _, formula in study.formulas()), *filter(None, [study.readings.select])]
    readings = load_readings(
        study.readings,
        dim=dim,
        variables=variables,
        wind=study.wind,
        site=study.site,
        timed=study.time is not None,
        start=study.time.start if study.time else None,
        values=measured,
        reserved=sorted({name for formula in formulas for name in formula.names if name in KNOWN_NUMBERS}),
    )
    return Case(study, readings, study.constant_values)
