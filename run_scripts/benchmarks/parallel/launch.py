"""Running `pdeopt run` on the files of this folder."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def start(file: str | Path, out: Path, *flags: str, ranks: int = 1, **settings: object) -> subprocess.Popen:
    """The settings go to the environment, where the models here read them."""
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, "-m", "pdeopt", "run", str(Path(__file__).parent / file), "--out", str(out)]
    environment = os.environ | {name: str(value) for name, value in settings.items()}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([*command, *flags], env=environment, text=True, **pipes)


def finish(process: subprocess.Popen) -> None:
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    if process.returncode:
        raise RuntimeError(f"exit {process.returncode}\n{output}")


def lines(path: Path) -> list[Any]:
    """The complete lines of a file of JSON lines, which may not exist yet."""
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []
