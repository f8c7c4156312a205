"""How often `count = "auto"` is right, and how often the 95% intervals and regions hold the truth.

Usage: honesty.py [LAYOUTS [WORD]], for the families whose name has WORD. The rules were set on the stream of seeds
1000; this uses another.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from fieldwork import FAMILIES
from series import errors, write_study

from pdeopt import run

STREAM = 2000


def solve(tables: dict[str, Any], columns: dict[str, Any], **options: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        result = run(write_study(Path(folder), tables, columns), out=Path(folder, "out"), report=False, **options)
    assert result is not None
    return result


def covers(found: dict[str, Any], truth: np.ndarray) -> list[bool]:
    """For x, y, the strength and the region."""
    low, high = np.vstack([found["position_interval"], found["strength_interval"]]).T
    offset = truth[:2] - found["position"]
    return [*((low <= truth) & (truth <= high)), offset @ np.linalg.lstsq(found["region"], offset)[0] <= 1]


def main(layouts: int = 100, word: str = "") -> None:
    print("| readings | right count | positions covered | strengths covered | regions hold |\n|---|---|---|---|---|")
    for number, (name, family) in enumerate(FAMILIES.items()):
        if word not in name:
            continue
        right, covered = 0, []
        for seed in range(layouts):
            tables, columns, truth = family(np.random.default_rng([STREAM, number, seed]), seed % 4)
            found = solve(tables, columns)["sources"]
            right += len(found) == len(truth)
            if found and len(found) == len(truth):
                covered += [covers(*pair) for pair in zip(errors(found, truth)[2], truth, strict=True)]
        x, y, strength, region = np.mean(covered, axis=0)
        print(f"| {name} | {right} of {layouts} | {(x + y) / 2:.0%} | {strength:.0%} | {region:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])  # type: ignore[arg-type]
