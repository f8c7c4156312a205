"""`pdeopt check` on model files, and the guide's example."""

import json
import re

from helpers import CHECKOUT, pdeopt, python

MODEL = """
import numpy as np

class Model:
    names, bounds = ["$a^$", "[bold]b"], [(0, 1), (1, 2)]
    def value(self, x): return np.sin(x).sum()
    def gradient(self, x): return np.cos(x) * [1, {factor}]

def build(comm): return Model()
"""


def test_exit_status_record_and_plot(tmp_path):
    model, out = tmp_path / "model.py", tmp_path / "out"
    model.write_text(MODEL.format(factor=1))
    printed = pdeopt("check", model, "--out", out, ranks=2).stdout
    assert printed.count("Taylor order 2.00") == 3 and json.loads((out / "check.json").read_text())["passed"]

    model.write_text(MODEL.format(factor=-1))
    assert "[bold]b: the sign is flipped" in pdeopt("check", model, "--out", out, status=1).stdout
    record = json.loads((out / "check.json").read_text())
    assert (record["format"], record["passed"], list(record["causes"])) == (1, False, ["[bold]b"])
    assert (out / "check.png").read_bytes().startswith(b"\x89PNG")

    (out / "check.png").write_text("mine")
    assert "will not be overwritten" in pdeopt("check", model, "--out", out, status=2).stderr
    assert (out / "check.png").read_text() == "mine"


def test_a_model_without_a_gradient(tmp_path):
    (tmp_path / "model.py").write_text(MODEL.replace("def gradient", "def other").format(factor=1))
    assert "no gradient" in pdeopt("check", tmp_path / "model.py", status=2).stderr


def test_the_guide_runs_without_dolfinx_or_mpi():
    text = (CHECKOUT / "docs/check.md").read_text("utf-8")
    code, shown = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", text, flags=re.DOTALL).groups()
    printed = python("-c", "import sys; sys.modules.update(dolfinx=None, mpi4py=None)\n" + code).stdout
    assert printed.splitlines()[-1] == shown.splitlines()[-1]
