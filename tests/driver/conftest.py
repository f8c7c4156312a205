import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from helpers import command, pdeopt


class Model:
    """A copy of a file in models/, and `pdeopt run` on it. Keywords in capitals go to the environment."""

    def __init__(self, name, folder):
        self.path = Path(shutil.copy(Path(__file__).parent / "models" / name, folder))
        self.out, self.log = folder / "out", folder / "calls.jsonl"
        self.started = []

    def _arguments(self, flags):
        return ["run", self.path, "--out", self.out, *flags.split()]

    def _environment(self, settings):
        return os.environ | {"CALLS": str(self.log)} | {name: str(value) for name, value in settings.items()}

    def run(self, flags="", ranks=1, status=0, **settings):
        return pdeopt(*self._arguments(flags), ranks=ranks, status=status, timeout=60, env=self._environment(settings))

    def start(self, flags="", ranks=1, **settings):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        line = command("-m", "pdeopt", *self._arguments(flags), ranks=ranks)
        self.started.append(subprocess.Popen(line, env=self._environment(settings), **pipes))
        return self.started[-1]

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline and self.started[-1].poll() is None
            time.sleep(0.005)

    def records(self):
        return _lines(self.out / "journal.jsonl")

    def points(self):
        return [record["x"] for record in sorted(self.records(), key=lambda record: record["number"])]

    def calls(self):
        return _lines(self.log)

    def result(self):
        return json.loads((self.out / "result.json").read_text())


def _lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.fixture
def model(tmp_path_factory):
    """Makes a Model in a new folder each time."""
    made = []

    def make(name="bowl.py"):
        made.append(Model(name, tmp_path_factory.mktemp("model")))
        return made[-1]

    yield make
    for process in (process for each in made for process in each.started):
        process.kill()
        process.communicate()
