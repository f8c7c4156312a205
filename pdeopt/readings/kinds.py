"""What the columns that formulas name measure. A column of no known kind is used as it is written."""

from collections.abc import Sequence

from pdeopt.study.physics_sections import PhysicsSection
from pdeopt.tables.column_units import Kind, stated_unit
from pdeopt.tables.table import Table
from pdeopt.tables.units import METRE, SECOND, conversion

_BY_NAME = {
    **dict.fromkeys(["x", "y", "z"], Kind.POSITION),
    **dict.fromkeys(["speed", "vx", "vy", "vz", "wind_x", "wind_y", "wind_z", "u_star", "ustar"], Kind.SPEED),
    "t": Kind.TIME,
    "direction": Kind.ANGLE,
    "value": Kind.VALUE,
    "sigma": Kind.DEVIATION,
}
_BY_KEY = {"velocity": Kind.SPEED, "diffusivity": Kind.DIFFUSIVITY, "decay": Kind.RATE}
# A column T, U or W may as well be a temperature, a voltage or a width, so its unit must bear the name out.
_UNCLEAR = ("T", "U", "V", "W", "u", "v", "w")


def kind_of(table: Table, column: int, sensors: Sequence[int] = ()) -> Kind | None:
    """Tell a column's kind by its name. `sensors` are the columns of a wide table."""
    if column in sensors:
        return Kind.VALUE
    kind = next((kind for name, kind in _BY_NAME.items() if column in table.matches(name)), None)
    if kind and table.headers[column].plain_name in _UNCLEAR:
        unit = stated_unit(table, column, kind)
        return kind if unit and conversion(unit, METRE**kind.length * SECOND**kind.time) else None
    return kind


def kinds_by_use(physics: PhysicsSection) -> dict[str, Kind]:
    """A column that is a coefficient all by itself, as in `diffusivity = "K"`, measures what that does."""
    used = [(Kind.ANGLE, angle) for angle in (physics.turn, physics.sigma_theta) if angle]
    for key, by_region in physics:
        if isinstance(by_region, dict):
            used += [(_BY_KEY[key], formula) for formulas in by_region.values() for formula in formulas]
    return {name: kind for kind, formula in used if formula.names == {name := formula.text.lstrip("+- ")}}
