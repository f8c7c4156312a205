"""A search's state in a file, in the same order on any number of ranks. docs/fields.md has the format."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.design import Design, Nodes
from pdeopt.driver.files import FORMAT, read_arrays, replacing
from pdeopt.driver.process import on_first_rank
from pdeopt.errors import InputError
from pdeopt.fields.objective import Augmentation
from pdeopt.fields.search import State

NOTED = ("step", "first", "value", "multipliers", "stop")  # what a state has beside its vectors
REMEDY = "delete it, and its search starts afresh"


class Ordering:
    """Turns a vector that is split over the ranks into a whole one on the first rank, and back.

    The whole one is sorted by its nodes' keys, which do not depend on the number of ranks.
    """

    def __init__(self, comm: Any, parts: Sequence[Nodes]) -> None:
        self._comm, self.digest = comm, ""
        part = np.repeat(np.arange(len(parts)), [len(nodes.keys) for nodes in parts])
        gathered = comm.gather(np.array([np.concatenate([nodes.keys for nodes in parts]), part]))
        if comm.rank == 0:
            keys = np.hstack(gathered)
            self._order, self._cuts = np.lexsort(keys), np.cumsum([each.shape[1] for each in gathered])[:-1]
            self.digest = hashlib.sha256(keys[:, self._order].tobytes()).hexdigest()

    def whole(self, owned: np.ndarray) -> np.ndarray:
        gathered = self._comm.gather(owned)
        return np.concatenate(gathered)[self._order] if self._comm.rank == 0 else np.zeros(0)

    def owned(self, whole: np.ndarray | None) -> np.ndarray:
        if self._comm.rank > 0:
            return self._comm.scatter(None)
        unsorted = np.empty(len(self._order))
        unsorted[self._order] = whole
        return self._comm.scatter(np.split(unsorted, self._cuts))


class Checkpoints:
    """Reads and writes the states of one design. Every rank makes each call, and the first touches the file."""

    def __init__(self, design: Design) -> None:
        self._comm = design.comm
        self._controls = Ordering(design.comm, [control.nodes for control in design.controls])
        self._limits = [Ordering(design.comm, [limit.nodes]) for limit in design.nodal_limits]
        self._layout = [ordering.digest for ordering in (self._controls, *self._limits)]

    def write(self, path: Path, state: State) -> None:
        vectors = {"x": state.x} | ({} if state.ahead is None else {"ahead": state.ahead})
        arrays: dict[str, Any] = {name: self._controls.whole(vector) for name, vector in vectors.items()}
        for i, (ordering, augmentation) in enumerate(zip(self._limits, state.augmentations, strict=False)):
            arrays[f"multiplier_{i}"] = ordering.whole(augmentation.multiplier)
        notes = {name: getattr(state, name) for name in NOTED}
        notes |= {"penalties": [each.penalty for each in state.augmentations], "layout": self._layout}
        if self._comm.rank == 0:
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as draft, draft.open("wb") as file:
                np.savez(file, format=FORMAT, notes=json.dumps(notes), **arrays)

    def read(self, path: Path) -> State | None:
        """Return the state, or None if there is no such file."""
        arrays = on_first_rank(self._comm, lambda: self._load(path)) or {}
        notes, has_ahead = self._comm.bcast((str(arrays.get("notes", "")), "ahead" in arrays))
        if not notes:
            return None
        noted = json.loads(notes)
        x = self._controls.owned(arrays.get("x"))
        ahead = self._controls.owned(arrays.get("ahead")) if has_ahead else None
        augmentations = tuple(
            Augmentation(ordering.owned(arrays.get(f"multiplier_{i}")), penalty)
            for i, (ordering, penalty) in enumerate(zip(self._limits, noted["penalties"], strict=False))
        )
        return State(x, augmentations=augmentations, ahead=ahead, **{name: noted[name] for name in NOTED})

    def _load(self, path: Path) -> dict[str, np.ndarray]:
        if not path.exists():
            return {}
        arrays = read_arrays(path, REMEDY)
        try:
            notes = json.loads(str(arrays["notes"]))
            layout, vectors = notes["layout"], ["x", *(f"multiplier_{i}" for i in range(len(notes["penalties"])))]
            is_whole = set(vectors) <= arrays.keys() and set(NOTED) <= notes.keys()
        except (ValueError, KeyError, TypeError):
            is_whole = False
        if not is_whole:
            raise InputError(f"{path} is not a whole checkpoint; {REMEDY}")
        if layout != self._layout:
            raise InputError(f"{path} belongs to another mesh or other spaces; restore those, or {REMEDY}")
        return arrays
