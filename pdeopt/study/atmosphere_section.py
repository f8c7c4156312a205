"""The table [atmosphere], which takes the place of a mesh and a PDE over flat, open ground."""

from typing import Annotated, Any, Self

from pydantic import PlainValidator, model_validator

from pdeopt.errors import suggest
from pdeopt.study.data_sections import NumberOrColumn
from pdeopt.study.key_types import Number, Positive, Section, fold, is_finite

CLASSES = tuple("ABCDEF")  # Pasquill's, from very unstable to stable.
# The formula, the name and the molar mass in g/mol of gases that are often measured in the field.
GASES = [
    ("CH4", "methane", 16.043),
    ("C2H2", "acetylene", 26.038),
    ("C2H4", "ethylene", 28.054),
    ("C2H6", "ethane", 30.069),
    ("C3H6", "propylene", 42.081),
    ("C3H8", "propane", 44.097),
    ("C4H10", "butane", 58.123),
    ("C6H6", "benzene", 78.114),
    ("Cl2", "chlorine", 70.906),
    ("CO", "carbon monoxide", 28.010),
    ("CO2", "carbon dioxide", 44.009),
    ("H2", "hydrogen", 2.016),
    ("H2S", "hydrogen sulfide", 34.081),
    ("N2O", "nitrous oxide", 44.013),
    ("NH3", "ammonia", 17.031),
    ("NO", "nitric oxide", 30.006),
    ("NO2", "nitrogen dioxide", 46.006),
    ("SF6", "sulfur hexafluoride", 146.055),
    ("SO2", "sulfur dioxide", 64.064),
]


def _molar_mass(value: Any) -> float:
    if is_finite(value) and value >= 1:
        return float(value)
    if not isinstance(value, str):
        raise ValueError('give a formula such as "CH4", or the molar mass in g/mol, such as 16.04')
    masses = {name: mass for *names, mass in GASES for name in names}
    for name, mass in masses.items():
        if fold(name) == fold(value).replace("sulph", "sulf"):
            return mass
    raise ValueError(f"this gas is not known, so give its molar mass in g/mol, or its name: {suggest(value, masses)}")


def _class_or_column(value: Any) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise ValueError('give a Pasquill class from "A" to "F", or a column\'s header in quotes')
    return value.strip().upper() if value.strip().upper() in CLASSES else value


class AtmosphereSection(Section):
    """[Flat, open ground](atmosphere.md), in place of `[mesh]`, `[physics]` and `[boundary]`. All is in SI units."""

    roughness: Positive | None = None
    """The roughness length in m: about a tenth of the vegetation's height. Default: 0.03, and uncertain."""
    obukhov_length: NumberOrColumn | None = None
    """In m: a number, or the column that holds it. Default: a column of this name, or else `stability`."""
    stability: Annotated[str | None, PlainValidator(_class_or_column)] = None
    """Pasquill's class, `"A"` to `"F"`, or the column that holds it. Default: a column of this name, or else the
    intervals allow for not knowing it."""
    gas: Annotated[float | None, PlainValidator(_molar_mass)] = None
    """A formula or name, such as `"CH4"`, or the molar mass in g/mol. It turns readings in ppm or ppb into mass."""
    temperature: Number = 288.0
    """Of the air, in K."""
    pressure: Number = 101325.0
    """Of the air, in Pa."""

    @model_validator(mode="after")
    def _plausible(self) -> Self:
        """The limits lie beyond any weather on the ground, and so catch a number in another unit."""
        if not 180 <= self.temperature <= 340:
            raise ValueError(f"temperature = {self.temperature:g} is not one of air in K; 15 °C is 288 K")
        if not 30_000 <= self.pressure <= 120_000:
            raise ValueError(f"pressure = {self.pressure:g} is not one of air in Pa; 1013 hPa is 101300 Pa")
        if self.obukhov_length == 0:
            raise ValueError('obukhov_length = 0 has no meaning; for neutral air, write stability = "D"')
        return self
