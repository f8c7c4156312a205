"""What the report's sentences and tables are made of, whatever the job."""

from typing import NamedTuple


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    of_search: bool = False  # It tells how the answer was found, and so the page folds it away.


def format_probability(probability: float | None) -> str:
    """Write a percentage, but never 0 or 100: no model earns certainty."""
    if probability is None:
        return "not known"
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"


def printable(text: str) -> str:
    """Return a user's text with spaces for its control characters, which a terminal or a figure would act on."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)
