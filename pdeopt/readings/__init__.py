"""Tables as readings: their places, values, wind and conditions, as plain arrays."""

from pdeopt.readings.from_tables import read_readings
from pdeopt.readings.geography import geojson
from pdeopt.readings.pooling import pooled
from pdeopt.readings.readings import Readings
from pdeopt.readings.writing import write_readings, write_table

__all__ = ["Readings", "geojson", "pooled", "read_readings", "write_readings", "write_table"]
