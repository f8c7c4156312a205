"""Tables as readings: their places, values, wind and conditions, as plain arrays.

The whole       case, readings, from_tables             a study with its tables; the arrays; the way there
A reading       records, selecting, positions, values, clock
Its conditions  conditions, schedule, weather           on a mesh, in time, and in the open air
The wind        wind, wind_table, wind_means, wind_record
Units and axes  frame, kinds, maps, rescaling, gas
Other tables    candidates, field_tables
Other views     pooling, timeline                       fewer readings; a regular clock
Output          writing, simulated, geography
"""

from pdeopt.readings.from_tables import read_readings
from pdeopt.readings.geography import geojson
from pdeopt.readings.pooling import pooled
from pdeopt.readings.readings import Readings
from pdeopt.readings.writing import write_readings, write_table

__all__ = ["Readings", "geojson", "pooled", "read_readings", "write_readings", "write_table"]
