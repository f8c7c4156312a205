"""Damage the files of results folders at random, and give them to `pdeopt run` and `pdeopt report`. About five minutes.

    run_scripts/in-env python run_scripts/benchmarks/parallel/damage.py [TRIALS FOR EACH FILE] [SEED] [EXAMPLE...]

A run must end in the undamaged answer, or in one line that names a file of the folder. So must a report, except that it
shows whatever a well-formed JSON file says. A file of the user's, and the journal's whole lines, must stay.
"""

import json
import re
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pdeopt
from pdeopt.cli.examples import copy_example
from pdeopt.workflows.report import write_report_again

EXAMPLES = ("localisation", "monitoring", "nonlinear-conductivity", "distributed-source")
JUNK = (None, True, -1, 0, 1e308, 10**400, float("nan"), "", "x", "\ud800", [], [[]], [0], ["x"], {}, {"x": 1})
SAME = 1e-4  # relative. A search that has lost records takes another way to the same minimum.


def damaged(data: bytes, rng: np.random.Generator) -> bytes:
    """Return the bytes cut short, or with a bit or a digit changed, or with a stretch removed, zeroed or doubled."""
    # Half of the faults lie near an end, where an archive has its headers.
    at = int(rng.integers(len(data)) if rng.random() < 0.5 else rng.integers(-300, 200) % len(data))
    head, stretch, tail = data[:at], data[at : (end := at + int(rng.integers(1, 400)))], data[end:]
    match rng.integers(6):
        case 0:
            return head
        case 1:
            return head + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :]
        case 2:
            return head + re.sub(rb"\d", lambda digit: b"%d" % (9 - int(digit[0])), data[at:], count=1)
        case 3:
            return head + tail
        case 4:
            return head + bytes(len(stretch)) + tail
    return head + 2 * stretch + tail


def with_junk(data: bytes, rng: np.random.Generator) -> bytes:
    """Return the JSON with one of its values, at any depth, replaced or removed."""
    parent = content = json.loads(data)
    while True:
        keys = list(parent) if isinstance(parent, dict) else range(len(parent))
        key = keys[rng.integers(len(keys))]
        if not (parent[key] and isinstance(parent[key], dict | list) and rng.random() < 0.8):
            break
        parent = parent[key]
    parent[key] = JUNK[rng.integers(len(JUNK))]
    if rng.random() < 0.15:
        del parent[key]
    return json.dumps(content).encode()


def attempt(action: Callable[[], Any], out: Path) -> Any:
    """Return what the action returns, or None if it is refused clearly."""
    try:
        return action()
    except pdeopt.InputError as error:
        assert str(out) in str(error) and "\n" not in str(error), error
        return None


def summary_of(out: Path) -> str:
    printed: list[str] = []
    write_report_again(out, printed.append)
    return printed[0]


def reported(out: Path, name: str, summary: str) -> str:
    if name == "run.json":  # Only the report of an unfinished run reads it.
        (out / "result.json").unlink()
    if (printed := attempt(partial(summary_of, out), out)) is None:
        return "refused"
    assert name.endswith(".json") or printed == summary, printed
    return "drawn"


def resumed(file: Path, out: Path, right: dict[str, Any], **options: Any) -> str:
    lines = (out / "journal.jsonl").read_bytes().rpartition(b"\n")[0]
    (out / "notes.txt").write_text("mine")
    result = attempt(partial(pdeopt.run, file, out, quiet=True, report=False, **options), out)
    assert (out / "notes.txt").read_text() == "mine"
    assert any(journal.read_bytes().startswith(lines) for journal in out.rglob("journal.jsonl"))
    if result is None:
        return "refused"
    found, expected = (
        [each["objective"], *(event["mass"] for event in each.get("events", []))] for each in (result, right)
    )
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), rtol=SAME)
    return "right"


def copies(whole: Path, name: str, trials: int, rng: np.random.Generator) -> Iterator[Path]:
    """Yield copies of a results folder, each with other damage to one of its files."""
    data = (whole / name).read_bytes()
    for trial in range(trials):
        with tempfile.TemporaryDirectory() as scratch:
            out = shutil.copytree(whole, Path(scratch, "out"))
            (out / name).write_bytes((with_junk if trial % 3 and name.endswith(".json") else damaged)(data, rng))
            yield out


def outcomes(example: str, trials: int, rng: np.random.Generator) -> Iterator[tuple[str, str]]:
    """Yield the command and the outcome of each trial."""
    with tempfile.TemporaryDirectory() as scratch:
        file, whole = copy_example(example, Path(scratch)), Path(scratch, "whole")
        right = pdeopt.run(file, whole, quiet=True, report=False)
        summary = summary_of(whole)
        patterns = "run.json", "journal.jsonl", "log.json", "store/*"
        checks = [(path, "run") for pattern in patterns for path in sorted(whole.glob(pattern))]
        checks += [(whole / name, "report") for name in ("run.json", "result.json", "journal.jsonl", "site.npz")]
        for path, command in checks:
            name = str(path.relative_to(whole))
            for out in copies(whole, name, trials if path.stat().st_size else 0, rng):
                try:
                    yield command, resumed(file, out, right) if command == "run" else reported(out, name, summary)
                except Exception:
                    print(f"{example}, {command}, {name}:\n{traceback.format_exc(-2)}", flush=True)
                    yield command, "FAULT"


def main(trials: int, seed: int, examples: list[str]) -> None:
    rng = np.random.default_rng(seed)
    for example in examples or EXAMPLES:
        counts = sorted(Counter(outcomes(example, trials, rng)).items())
        print(f"{example}: {', '.join(f'{command} {outcome} {n}' for (command, outcome), n in counts)}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 30, int(sys.argv[2]) if sys.argv[2:] else 0, sys.argv[3:])
