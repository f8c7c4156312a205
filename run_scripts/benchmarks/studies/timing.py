"""What a command costs, start-up included."""

import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# A child inherits its parent's peak memory, so a small process of its own starts the command.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    megabytes: int


def measure(*arguments: Any, ranks: int = 1, status: int = 0) -> Cost:
    """Of `python ARGUMENTS`."""
    launcher = ["timeout", "3600", "mpirun", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, *map(str, arguments)]
    done = subprocess.run([sys.executable, "-c", METER, *command], capture_output=True, text=True)
    if done.returncode != status:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stderr}")
    seconds, cpu, kilobytes = map(float, done.stdout.split())
    return Cost(seconds, cpu, int(kilobytes / 1024))


def pdeopt_run(study: Path, *options: Any, ranks: int = 1, out: Path | None = None) -> tuple[Cost, dict[str, Any]]:
    """A whole run, in a new folder unless one is given; and its result."""
    with tempfile.TemporaryDirectory() as folder:
        out = out or Path(folder)
        cost = measure("-m", "pdeopt", "run", study, "--out", out, *options, ranks=ranks)
        return cost, json.loads((out / "result.json").read_text())
