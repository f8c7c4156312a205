"""log.json: the log of a monitoring run, from which the same command goes on once rows have been appended."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from pdeopt.inference.events.event import Event
from pdeopt.inference.events.log import Log
from pdeopt.readings.readings import Readings
from pdeopt.readings.timeline import Timeline

NAME, FORMAT = "log.json", 1
LATE = 6  # Blocks at the end of a record that may still change, as when one sensor reports later than the others.


@dataclass(frozen=True)
class KeptLog:
    study: str  # A hash of all the inputs but the record.
    lineage: str  # The record's hash in the first run. It names this record however far that has grown.
    steps: int  # The log holds as long as so many steps of the record
    digest: str  # have this hash.
    log: Log

    @classmethod
    def continued(cls, folder: Path | None, study: str, timeline: Timeline, readings: Readings) -> Self:
        """Return the folder's log if the record has only grown since, and else an empty one."""
        steps = max(len(timeline.value) - LATE * timeline.block, 0)
        old = cls._read(folder / NAME) if folder else None
        digest, before = timeline.digests(readings, steps, old.steps if old else 0)
        if old and old.study == study and old.steps <= steps and old.digest == before:
            return cls(study, old.lineage, steps, digest, old.log)
        return cls(study, digest, steps, digest, Log())

    def write(self, folder: Path) -> None:
        content = asdict(self)
        text = json.dumps({"format": FORMAT, "checksum": _checksum(content), **content})
        (folder / NAME).write_text(text, encoding="utf-8")

    @classmethod
    def _read(cls, path: Path) -> Self | None:
        """A file that is missing, damaged or of another format only costs the work that it would have saved."""
        try:
            content = json.loads(path.read_bytes())
            version, checksum = content.pop("format"), content.pop("checksum", None)
            if version != FORMAT or checksum not in (None, _checksum(content)):
                return None
            log = content.pop("log")
            events = {key: [Event(**event) for event in log[key]] for key in ("closed", "open")}
            return cls(**content, log=Log(**log | events))
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return None


def _checksum(content: dict[str, object]) -> int:
    return zlib.crc32(json.dumps(content).encode())
