"""Reading a results folder, finished or not."""

import json
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from pdeopt.errors import InputError

FORMAT = 1


@dataclass(frozen=True)
class Results:
    """For a run in progress, `result` has what run.json and the journal tell so far."""

    result: dict[str, Any]
    finished: bool
    values: np.ndarray  # of each evaluation; NaN if it failed
    kinds: np.ndarray
    picture: dict[str, np.ndarray]  # empty unless this is a finished study

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / "run.json").is_file():
            raise InputError(f"{folder} is not a results folder, as it has no run.json; give the --out of a pdeopt run")
        finished = (folder / "result.json").is_file()
        result = _read_json(folder / ("result.json" if finished else "run.json"))
        values, kinds, best = _read_journal(folder / "journal.jsonl")
        if not finished:
            result |= {"evaluations": len(values), "x": best.get("x"), "objective": best.get("value")}
        picture = read_picture(folder) if "sources" in result else {}
        return cls(result, finished, np.array(values, float), np.array(kinds), picture)


def read_picture(folder: Path) -> dict[str, np.ndarray]:
    path = folder / "site.npz"
    try:
        with np.load(path, allow_pickle=False) as arrays:
            picture = dict(arrays)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read ({error}); run the study's command again to rewrite it") from None
    _require_format(path, picture.get("format"))
    return picture


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        version, _ = content["format"], content["fingerprint"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a file of pdeopt's ({error!r:.80}); run the command again to rewrite it"
        ) from None
    _require_format(path, version)
    return content


def _require_format(path: Path, version: Any) -> None:
    if version != FORMAT:
        raise InputError(f"{path}: format {version!r:.20} is not {FORMAT}; use a newer pdeopt")


def _read_journal(path: Path) -> tuple[list[float], list[str], dict[str, Any]]:
    """The values, their kinds and the best record. A line that is being written is passed over."""
    values, kinds = [], []
    best: dict[str, Any] = {}
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                record = json.loads(line)
                value, kind = float("nan" if record["value"] is None else record["value"]), str(record["kind"])
                values.append(value)
                kinds.append(kind)
                if value < best.get("value", np.inf):
                    best = record
    return values, kinds, best
