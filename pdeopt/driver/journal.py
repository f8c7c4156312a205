"""The journal: one line of JSON for each evaluation, written as it arrives. docs/runs.md gives the format."""

import base64
import json
import math
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pdeopt.driver.evaluate import Outcome
from pdeopt.driver.files import FORMAT, require_format
from pdeopt.driver.locks import try_lock
from pdeopt.engine.records import Evaluation, Rows
from pdeopt.errors import InputError

CHECKSUM = b', "crc32": '  # This key ends a line, and covers all that stands before it. Older lines have none.
SYNC_INTERVAL = 1.0  # seconds. A line survives its process once written, and a power cut once synced.
MAIN = "main search"  # the stage of a record that names none
LOCK_PATIENCE = 2.0  # seconds: the ranks of a killed mpirun outlive it by a moment

type Step = tuple[str, int]


class Record(NamedTuple):
    number: int  # of its proposal
    outcome: Outcome
    steps: tuple[Step, ...] = ()  # the calls to the optimiser since the record before
    stage: str = MAIN
    search: str = ""  # tells apart the objectives of one stage

    def belongs_to(self, search: str, size: int) -> bool:
        """A record that names no search belongs to any that has its number of parameters."""
        return self.search == search or (not self.search and len(self.outcome.evaluation.x) == size)


class Section(NamedTuple):
    """The part of a journal that belongs to one search."""

    journal: "Journal"
    stage: str
    search: str
    records: list[Record]  # those of earlier sittings

    @property
    def path(self) -> Path:
        return self.journal.path

    def append(self, number: int, outcome: Outcome, steps: tuple[Step, ...] = ()) -> None:
        self.journal.append(Record(number, outcome, steps, self.stage, self.search))


class Journal:
    """An open journal, which no other process can add to. `run` is a hash of the inputs that its records belong to.

    On SMB, a locked file can be read through no other descriptor. So a journal whose folder is locked takes no lock.
    """

    def __init__(self, path: Path, run: str, folder_is_locked: bool = False) -> None:
        self.path = path
        self.run = run[:16]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b", buffering=0)
        except (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError) as error:
            raise InputError(f"{path} cannot be written as a journal: {error.strerror}") from None
        self._synced = -math.inf
        try:
            if not folder_is_locked:
                lock(self._file.fileno(), path)
            with open(self._file.fileno(), "rb", closefd=False) as reader:
                reader.seek(0)
                self.records, self._length = _read_records(reader, path, self.run)
                is_cut = reader.tell() > self._length
            if is_cut:
                self._file.truncate(self._length)
        except BaseException:
            self._file.close()
            raise

    def section(self, stage: str = MAIN, search: str = "", size: int = 0) -> Section:
        records = [record for record in self.records if record.stage == stage and record.belongs_to(search, size)]
        return Section(self, stage, search, records)

    def append(self, record: Record) -> None:
        line = memoryview(_encode(record, self.run))
        if os.fstat(self._file.fileno()).st_size > self._length:  # A lock may not reach a run on another node.
            raise _in_use(self.path)
        try:
            while line:  # a disk that fills up takes part of a line, and then raises
                written = self._file.write(line)
                line, self._length = line[written:], self._length + written
            if time.monotonic() > self._synced + SYNC_INTERVAL:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())


def label_of(start: int) -> str:
    """Return the name of the search over fields from the start with this index."""
    return f"start {start + 1}"


def lock(descriptor: int, path: Path) -> None:
    """Keep other runs from `path` until the descriptor is closed or this process ends, however it ends."""
    if not try_lock(descriptor, LOCK_PATIENCE):
        raise _in_use(path)


def _in_use(path: Path) -> InputError:
    return InputError(f"{path} is in use by another run; wait for that run to end, or write somewhere else")


def read_journal(path: Path, run: str) -> tuple[list[Record], int]:
    """Return the complete records, and their length in bytes. The last line may be cut short, or still be written."""
    with path.open("rb") as file:
        return _read_records(file, path, run)


def _read_records(file: BinaryIO, path: Path, run: str) -> tuple[list[Record], int]:
    records, length = [], 0
    for row, line in _complete_lines(file, path):
        try:
            entry = json.loads(line.decode())
            version, owner = entry["format"], entry["run"]
            covered, has_checksum, _ = line.rpartition(CHECKSUM)
            if has_checksum and zlib.crc32(covered) != entry["crc32"]:
                raise ValueError("it has changed since it was written")
            if version == FORMAT:
                records.append(_decode(entry))
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{path}, line {row}: not a journal record ({error!s:.80}); delete that line to resume without it"
            ) from None
        require_format(f"{path}, line {row}", version)
        if owner != run[:16]:
            raise InputError(
                f"{path}, line {row}: the record is from a run with other inputs, bounds, method or seed; "
                "restore those, or use another journal"
            )
        length += len(line)
    return records, length


def _complete_lines(file: BinaryIO, path: Path) -> Iterator[tuple[int, bytes]]:
    opening = b'{"format": '
    for row, line in enumerate(file, start=1):
        if line.endswith(b"\n"):
            yield row, line
        elif row == 1 and not opening.startswith(line.rstrip(b"\0")[: len(opening)]):
            raise InputError(f"{path} is not a journal, and will not be overwritten; choose another name")


def _encode(record: Record, run: str) -> bytes:
    outcome, evaluation = record.outcome, record.outcome.evaluation
    entry = {
        "format": FORMAT,
        "run": run,
        "stage": record.stage,
        "search": record.search,
        "number": record.number,
        "kind": evaluation.kind,
        "x": evaluation.x.tolist(),
        "value": evaluation.value if evaluation.failure is None else None,
        "gradient": None if evaluation.gradient is None else evaluation.gradient.tolist(),
        "failure": evaluation.failure,
        "solves": outcome.solves,
        "seconds": round(outcome.seconds, 6),
        "time": round(time.time(), 6),
        "worker": outcome.worker,
        "steps": [(call, int(n)) for call, n in record.steps],
    }
    if evaluation.constraints:
        entry["constraints"] = [_encode_rows(rows) for rows in evaluation.constraints]
    line = json.dumps(entry, allow_nan=False).encode().removesuffix(b"}")
    # These can be long. Base64 takes half the space of decimals, and needs no JSON encoder to look for escapes.
    for key, array in (b"residuals", evaluation.residuals), (b"jacobian", evaluation.jacobian):
        if array is not None:
            line += b', "%b": "%b"' % (key, _pack(array))
    return b"%b%b%d}\n" % (line, CHECKSUM, zlib.crc32(line))


def _encode_rows(rows: Rows) -> dict[str, Any]:
    entry: dict[str, Any] = {"size": rows.size, "values": rows.values.tolist()}
    if len(rows.kept) < rows.size:
        entry["rows"] = rows.kept.tolist()
    if rows.jacobian is not None:
        entry["jacobian"] = _pack(rows.jacobian).decode()
    return entry


def _decode(entry: dict[str, Any]) -> Record:
    outcome = Outcome(_evaluation(entry), _number(entry["seconds"]), int(entry["solves"]), int(entry["worker"]))
    steps = tuple([(str(call), int(n)) for call, n in entry["steps"]])
    return Record(int(entry["number"]), outcome, steps, str(entry.get("stage", MAIN)), str(entry.get("search", "")))


def _evaluation(entry: dict[str, Any]) -> Evaluation:
    x, kind = _vector(entry["x"]), str(entry["kind"])
    if entry["failure"] is not None:
        return Evaluation(x, math.nan, kind=kind, failure=str(entry["failure"]))
    gradient = residuals = jacobian = None
    if entry["gradient"] is not None:
        gradient = _vector(entry["gradient"]).reshape(x.shape)
    if "residuals" in entry:
        residuals = _unpack(entry["residuals"])
        if "jacobian" in entry:
            jacobian = _unpack(entry["jacobian"]).reshape(len(residuals), len(x))
    constraints = tuple(_rows(item, len(x)) for item in entry.get("constraints", ()))
    return Evaluation(x, _number(entry["value"]), gradient, residuals, jacobian, kind, constraints=constraints)


def _rows(entry: dict[str, Any], dim: int) -> Rows:
    size, values = int(entry["size"]), _vector(entry["values"])
    index = np.array(entry.get("rows", range(len(values))), int).reshape(values.shape)
    if not (np.diff([-1, *index, size]) > 0).all():
        raise ValueError("the rows of a constraint are not in order")
    jacobian = _unpack(entry["jacobian"]).reshape(len(values), dim) if "jacobian" in entry else None
    return Rows(size, index, values, jacobian)


def _number(item: Any) -> float:
    if not math.isfinite(item):
        raise ValueError("a number is not finite")
    return float(item)


def _vector(items: Any) -> np.ndarray:
    if not isinstance(items, list) or not all(map(math.isfinite, items)):
        raise ValueError("not a list of finite numbers")
    return np.array(items, float)


def _pack(array: np.ndarray) -> bytes:
    return base64.b64encode(np.ascontiguousarray(array, "<f8").tobytes())


def _unpack(text: str) -> np.ndarray:
    array = np.frombuffer(base64.b64decode(text, validate=True), "<f8")
    if not np.isfinite(array).all():
        raise ValueError("a number is not finite")
    return array
