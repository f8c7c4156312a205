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
    columns = ["readings", "right count", "positions", "strengths", "regions", "explained", "both hold, or flagged"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for number, (name, family) in enumerate(FAMILIES.items()):
        if word not in name:
            continue
        right, explained, covered, honest = 0, 0, [], []
        for seed in range(layouts):
            tables, readings, truth = family(np.random.default_rng([STREAM, number, seed]), seed % 4)
            result = solve(tables, readings)
            found, is_explained = result["sources"], result["verdict"] == "explained"
            right, explained, holds = right + (len(found) == len(truth)), explained + is_explained, [[False] * 4]
            if found and len(found) == len(truth):
                covered += (holds := [covers(*pair) for pair in zip(errors(found, truth)[2], truth, strict=True)])
            honest += [not is_explained or np.all(np.array(holds)[:, 2:])] if len(truth) else []
        x, y, strength, region = np.mean(covered, axis=0)
        shares = " | ".join(
            f"{share:.0%}" for share in ((x + y) / 2, strength, region, explained / layouts, np.mean(honest))
        )
        print(f"| {name} | {right} of {layouts} | {shares} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])  # type: ignore[arg-type]
