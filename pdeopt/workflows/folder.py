"""The results folder: who may write to it, which of its files are pdeopt's, and what happens to old results."""

import json
import os
import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.driver.files import FORMAT, JOURNAL, REPORT, RESULT, RUN, replacing, require_format
from pdeopt.driver.journal import lock
from pdeopt.errors import InputError
from pdeopt.tables.json_values import as_json

RESERVED = (JOURNAL, RESULT, REPORT, RUN)  # pdeopt's wherever run.json is
STORE, EARLIER = "store", "earlier"
LOCK, DRAFTS = ".pdeopt-lock", ".pdeopt-stage"
FOUND = ("files", "names", "bounds", "check")  # the entries of run.json that a run finds out, and keeps on resuming


class Folder:
    """Opening a folder changes nothing in it, and `claim` makes it this run's. For rank 0 alone."""

    def __init__(self, path: Path) -> None:
        self.path, self.journal = path, path / JOURNAL
        self._lock: int | None = None
        require_writable(path)
        if (path / LOCK).exists():
            self._take_lock()
        self.run = self._read_run()

    def claim(self, fingerprint: Callable[[list], str], run: dict[str, Any]) -> Path | None:
        """Continue the run that is here if its fingerprint is the same. Else move it aside, and return where to.

        A fingerprint covers the `first_bounds`: those that were known when the run began, which may be none.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        self._take_lock()
        old, moved = self._read_run(), None
        if old and old["fingerprint"] != fingerprint(old["first_bounds"]):
            old, moved = {}, self._move_aside(old["files"])
        first_bounds, kept = old.get("first_bounds", []), {key: old[key] for key in FOUND if key in old}
        self.run = {"format": FORMAT, "files": [], "names": [], "bounds": []} | kept
        self.update(fingerprint=fingerprint(first_bounds), first_bounds=first_bounds, **run)
        return moved

    def update(self, **entries: Any) -> None:
        self.run |= entries
        write_json(self.path / RUN, self.run)

    def withdraw_result(self) -> None:
        """The run goes on, so the result of its last sitting no longer describes the journal."""
        (self.path / RESULT).unlink(missing_ok=True)

    def write_result(self, result: dict[str, Any]) -> None:
        write_json(self.path / RESULT, result)

    def new_drafts(self) -> Path:
        """Return an empty folder for a job's own files. `publish` moves them into place."""
        shutil.rmtree(self.path / DRAFTS, ignore_errors=True)
        (self.path / DRAFTS).mkdir()
        return self.path / DRAFTS

    def publish(self) -> None:
        drafts = self.path / DRAFTS
        names = sorted(entry.name for entry in drafts.iterdir())
        for name in names:
            if name in (*RESERVED, STORE, EARLIER):
                raise InputError(f"the model writes {name}, a name that pdeopt needs for itself; choose another")
            if name not in self.run["files"] and os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path / name} was not written by this run, and will not be overwritten; "
                    "move it away, and the same command finishes from the journal"
                )
        self.update(files=sorted({*self.run["files"], *names}))
        for name in names:
            if (drafts / name).is_dir():  # file by file, so that what a user has put there stays
                shutil.copytree(drafts / name, self.path / name, copy_function=os.replace, dirs_exist_ok=True)
            else:
                (drafts / name).replace(self.path / name)
        shutil.rmtree(drafts)

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _take_lock(self) -> None:
        if self._lock is None:
            self._lock = os.open(self.path / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            lock(self._lock, self.path)

    def _read_run(self) -> dict[str, Any]:
        """Return the content of run.json, or nothing if no run has been here."""
        try:
            run = json.loads((self.path / RUN).read_bytes())
        except (OSError, ValueError, RecursionError):
            run = None
        if not isinstance(run, dict) or not {"format", "fingerprint"} <= run.keys():
            for name in RESERVED:
                if os.path.lexists(self.path / name):
                    raise InputError(
                        f"{self.path / name} does not belong to a pdeopt run with a readable {RUN}, and will not be "
                        "overwritten; move it away, or choose another --out"
                    )
            return {}
        require_format(self.path / RUN, run["format"])
        files = run.get("files")
        if not isinstance(files, list) or not all(_is_plain_name(name) for name in files):
            raise InputError(f"{self.path / RUN}: files is {files!r:.80}, not a list of names; choose another --out")
        bounds = run.get("first_bounds", run.get("bounds", []))  # An older run has only the latter.
        try:
            return run | {"first_bounds": np.array(bounds, float).tolist()}
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{self.path / RUN}: {bounds!r:.80} are not bounds; choose another --out") from None

    def _move_aside(self, files: list[str]) -> Path:
        """run.json goes last, so that the next run finishes a move that a kill cut short."""
        names = [name for name in dict.fromkeys([*files, *RESERVED]) if os.path.lexists(self.path / name)]
        require_writable(self.path / EARLIER)
        places = (self.path / EARLIER / str(n) for n in count(1))
        place = next(place for place in places if not any(os.path.lexists(place / name) for name in names))
        place.mkdir(parents=True, exist_ok=True)
        for name in names:
            (self.path / name).rename(place / name)
        return place


def write_json(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(as_json(content), indent=2, allow_nan=False) + "\n", encoding="utf-8")


def require_writable(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.absolute().parents) if os.path.lexists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out {folder}: {nearest} is not a folder that can be written to; choose another")


def _is_plain_name(name: object) -> bool:
    return isinstance(name, str) and name not in ("", "..") and Path(name).name == name
