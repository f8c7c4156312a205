"""From the open air's response, in s/m³, to the readings' unit for each unit of strength.

A rate times the response is an amount in each m³. The molar mass leads from a mass to moles, and the ideal gas law
from moles to a volume, so that a rate and a reading may each be of any of the three.
"""

from pdeopt.errors import InputError
from pdeopt.readings.frame import Frame
from pdeopt.study.atmosphere_section import AtmosphereSection
from pdeopt.tables.units import METRE, SECOND, Unit, conversion

GAS_CONSTANT = 8.314462618  # J/(mol K)
MOLAR_MASS, MOLAR_VOLUME = Unit((("g", 1), ("mol", -1))), Unit((("m", 3), ("mol", -1)))


def reading_of_unit_response(atmosphere: AtmosphereSection, frame: Frame) -> float:
    """Return what a source of strength 1 gives in the readings' unit, where the response is 1 s/m³."""
    if not (unit := frame.value):
        raise InputError('the readings have no unit, which a rate needs; add it, such as [readings] unit = "ppm"')
    field = frame.strength * SECOND * METRE**-3
    volume = GAS_CONSTANT * atmosphere.temperature / atmosphere.pressure
    for by_mass, by_volume in (0, 0), (-1, 1), (0, 1), (-1, 0), (1, 0), (0, -1), (1, -1):
        if found := conversion(field * MOLAR_MASS**by_mass * MOLAR_VOLUME**by_volume, unit):
            if by_mass and atmosphere.gas is None:
                raise InputError(
                    f"the readings are in {unit} and the strengths in {frame.strength}, so the gas matters; "
                    'add it, such as [atmosphere] gas = "CH4"'
                )
            return found.factor * (atmosphere.gas or 1.0) ** by_mass * volume**by_volume
    raise InputError(
        f"sources in {frame.strength} cannot give readings in {unit}; give a rate such as [units] strength = "
        '"kg/h", and a concentration such as [readings] unit = "ppm" or "mg/m3". A beam reads the mean along its path'
    )
