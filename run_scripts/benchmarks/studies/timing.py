"""What a command costs, start-up included."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    megabytes: int
    printed: str


def measure(*arguments: Any, ranks: int = 1, status: int = 0) -> Cost:
    """Of `python ARGUMENTS`."""
    launcher = ["timeout", "3600", "mpirun", "-n", str(ranks)] if ranks > 1 else []
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*launcher, sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, code, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(code)
        log.seek(0)
        printed = log.read()
    if process.returncode != status:
        raise RuntimeError(f"{process.args} exited with {process.returncode}:\n{printed}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024, printed)


def pdeopt_run(study: Path, *options: Any, ranks: int = 1, out: Path | None = None) -> tuple[Cost, dict[str, Any]]:
    """A whole run, in a new folder unless one is given; and its result."""
    with tempfile.TemporaryDirectory() as folder:
        out = out or Path(folder)
        cost = measure("-m", "pdeopt", "run", study, "--out", out, *options, ranks=ranks)
        return cost, json.loads((out / "result.json").read_text())
