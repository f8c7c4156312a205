"""Plumes over flat, open ground, in SI units. docs/atmosphere.md gives the theory."""

from pdeopt.problems.atmosphere.response import OpenAir
from pdeopt.problems.atmosphere.sensors import Sensors
from pdeopt.problems.atmosphere.weather import Weather

__all__ = ["OpenAir", "Sensors", "Weather"]
