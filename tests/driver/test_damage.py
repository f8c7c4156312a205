"""Damaged files in a results folder. run_scripts/benchmarks/parallel/damage.py has the long form, and the rules."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import CHECKOUT

import pdeopt
from pdeopt.driver.files import read_arrays

DAMAGE = runpy.run_path(str(CHECKOUT / "run_scripts/benchmarks/parallel/damage.py"))
STORED = CHECKOUT / "tests/stored/format-1/results"


@pytest.mark.parametrize("name", ["run.json", "journal.jsonl"])
def test_a_run_resumes_to_the_same_answer_or_is_refused(name, tmp_path):
    file = Path(__file__).parent / "models/bowl.py"
    right = pdeopt.run(file, tmp_path, quiet=True, report=False, method="local")
    copies = DAMAGE["copies"](tmp_path, name, 10, np.random.default_rng(0))
    assert {DAMAGE["resumed"](file, out, right, method="local") for out in copies} == {"right", "refused"}


def test_an_archive_is_read_whole_or_refused(tmp_path):
    path, rng, refused = tmp_path / "arrays.npz", np.random.default_rng(0), 0
    np.savez(path, x=(x := rng.random(2000)), format=1)
    data = path.read_bytes()
    for damaged in data.replace(b"(2000,)", b"(1000,)"), *(DAMAGE["damaged"](data, rng) for _ in range(300)):
        path.write_bytes(damaged)
        if arrays := DAMAGE["attempt"](lambda: read_arrays(path, "delete it"), path):
            np.testing.assert_array_equal(arrays["x"], x)
        refused += not arrays
    assert refused > 200


@pytest.mark.parametrize("junk", [{"objective": "x"}, {"sources": [{}]}, {"objective": 10**400}], ids=list("abc"))
def test_a_result_with_junk_in_it_is_refused(junk, tmp_path):
    out = shutil.copytree(STORED, tmp_path / "out")
    (out / "result.json").write_text(json.dumps(json.loads((out / "result.json").read_text()) | junk))
    assert DAMAGE["reported"](out, "result.json", "") == "refused"
