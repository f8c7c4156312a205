"""Reading a results folder, finished or not."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from pdeopt.driver.files import JOURNAL, PICTURE, RESULT, RUN, read_arrays, require_format
from pdeopt.driver.journal import MAIN, label_of, read_journal
from pdeopt.errors import InputError

REMEDY = "run the command again to rewrite it"

type Picture = dict[str, np.ndarray]  # The arrays of site.npz.


@dataclass(frozen=True)
class Results:
    """For a run in progress, `result` has what run.json and the journal tell so far."""

    result: dict[str, Any]
    finished: bool
    values: np.ndarray  # of each evaluation of the main search; NaN if it failed
    kinds: np.ndarray
    picture: Picture  # empty unless this is a finished study or PdeProblem

    @classmethod
    def read(cls, folder: Path, best_value: float | None = None) -> Self:
        """Under constraints the best point so far need not be the lowest. Only its search knows its `best_value`."""
        if not (folder / RUN).is_file():
            raise InputError(f"{folder} is not a results folder, as it has no run.json; give the --out of a pdeopt run")
        has_result = (folder / RESULT).is_file()
        result = _read_json(folder / (RESULT if has_result else RUN))
        finished = has_result and result.get("whole", True)
        journal = folder / JOURNAL
        records = read_journal(journal, result["fingerprint"])[0] if journal.is_file() else []
        main = [record for record in records if record.stage == MAIN]
        size = len(main[-1].outcome.evaluation.x) if main else 0
        search = label_of(result["designs"][0]["start"] - 1) if "designs" in result else main[-1].search if main else ""
        evaluations = [record.outcome.evaluation for record in main if record.belongs_to(search, size)]
        values = np.array([evaluation.value for evaluation in evaluations], float)
        if not finished:
            lowest = evaluations[np.nanargmin(values)] if np.isfinite(values).any() else None
            best = next((each for each in evaluations if each.value == result.get("objective", best_value)), lowest)
            result |= {"evaluations": len(values), "x": best and best.x, "objective": best and best.value}
            result["stage"] = records[-1].stage if records else MAIN
        picture = read_picture(folder) if result.keys() & {"sources", "events", "terms"} else {}
        return cls(result, finished, values, np.array([evaluation.kind for evaluation in evaluations]), picture)

    @property
    def extent(self) -> float:
        """The length of the site, which decides how finely its coordinates are written."""
        return float(np.ptp(self.picture["box"], axis=0).max()) if "box" in self.picture else 1.0


def coordinate(value: float, extent: float, digits: int) -> str:
    """Write a coordinate to so many digits of the site's extent. Rounding errors about zero then do not show."""
    decimals = max(digits - 1 - math.floor(math.log10(extent or 1.0)), 0)
    return np.format_float_positional(round(value, decimals) + 0.0, trim="-")


def labelled(name: str, result: dict[str, Any], quantity: str) -> str:
    """Return a heading or an axis's name with the unit of a quantity, such as "length", if the result has one."""
    return f"{name} ({unit})" if (unit := unit_of(result, quantity).strip()) else name


def unit_of(result: dict[str, Any], quantity: str) -> str:
    """Return what follows a number of that quantity in a sentence."""
    return f" {unit}" if (unit := result.get("units", {}).get(quantity)) else ""


def read_picture(folder: Path) -> Picture:
    return read_arrays(folder / PICTURE, REMEDY)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version, _ = content["format"], content["fingerprint"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} cannot be read ({error!s:.80}); {REMEDY}") from None
    require_format(path, version)
    return content
