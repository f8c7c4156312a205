"""Study files and their tables, read into validated plain data."""

from pdeopt.study.field_tables import read_field
from pdeopt.study.from_tables import load_readings, read_readings
from pdeopt.study.geography import geojson
from pdeopt.study.pooling import pooled
from pdeopt.study.readings import Readings
from pdeopt.study.wind import wind_constants
from pdeopt.study.writing import write_readings, write_table

__all__ = [
    "Readings",
    "geojson",
    "load_readings",
    "pooled",
    "read_field",
    "read_readings",
    "wind_constants",
    "write_readings",
    "write_table",
]
