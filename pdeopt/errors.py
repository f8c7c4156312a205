"""The two errors that pdeopt treats as outcomes. Any other exception is a bug and stops the run."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's input cannot be used. The message names the file, the key or row, the value and the fix."""


class SolveFailed(RuntimeError):
    """The model has no usable solution at this point. The point is recorded as failed, and the run goes on."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest known one, or else all of them."""
    known = list(choices)
    by_lower_case = {choice.lower(): choice for choice in known}
    if close := get_close_matches(word.lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    return f"choose from: {', '.join(known)}" if known else "there is none to choose from"
