"""How messages write positions and counts."""

import math
from collections.abc import Iterable


def format_point(point: Iterable[float]) -> str:
    """Write a position that the user gave, with enough digits for a millimetre on a map."""
    return f"({', '.join(f'{x:.10g}' for x in point)})"


def format_estimate(point: Iterable[float]) -> str:
    """Write a position that is known only roughly: its largest coordinate to three digits, and at least one decimal."""
    coordinates = list(point)
    decimals = max(2 - math.floor(math.log10(max(map(abs, coordinates)) or 1.0)), 1)
    return f"({', '.join(f'{x:z.{decimals}f}' for x in coordinates)})"


def number_of(count: int, noun: str) -> str:
    """Write "1 reading" or "2,000 readings"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
