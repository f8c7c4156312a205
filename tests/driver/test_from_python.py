"""`pdeopt.run` in a script or a notebook, and the names that a problem offers."""

import json
import sys
from pathlib import Path

import pytest
from helpers import python

import pdeopt

MODEL = """
from centre_of_bowl import CENTRE

class Bowl:
    bounds, name = [(0, 1)], "bowl"
    def value(self, x):
        return (x[0] - CENTRE) ** 2
    def gradeint(self, x):
        return 2 * (x - CENTRE)

def build(comm):
    return Bowl()
"""


def test_it_returns_the_result_sees_an_edited_import_and_leaves_the_caller_as_it_was(tmp_path, monkeypatch, capsys):
    (tmp_path / "bowl.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    path = list(sys.path)
    for centre in 0.25, 0.75:
        (tmp_path / "centre_of_bowl.py").write_text(f"CENTRE = {centre}")
        result = pdeopt.run("bowl.py", quiet=True)
        assert result == json.loads((tmp_path / "bowl-results/result.json").read_text())
        assert result["converged"] and result["x"] == pytest.approx([centre], abs=1e-3)
    assert (tmp_path / "bowl-results/report.html").exists() and not capsys.readouterr().out
    assert sys.path == path and "centre_of_bowl" not in sys.modules and Path.cwd() == tmp_path
    assert result["warnings"] == ["The problem has `gradeint`, which pdeopt does not use; did you mean `gradient`?"]


def test_a_misspelt_option_is_refused():
    with pytest.raises(pdeopt.InputError, match="did you mean 'time_limit'"):
        pdeopt.run("study.toml", timelimit=5)


def test_minimize_notices_a_misspelt_name_too():
    class Problem:
        bounds, start = ((0, 1),), ((0.5,),)

        def value(self, x):
            return x[0]

    result = pdeopt.minimize(Problem(), budget=2)
    assert "did you mean `starts`" in result.message and not result.converged


def test_every_rank_gets_the_result_and_a_failure_on_one_hangs_none(model):
    bowl = model()
    script = (
        f"import pdeopt; print(pdeopt.run({str(bowl.path)!r}, {str(bowl.out)!r}, budget=9, quiet=True)['evaluations'])"
    )
    assert "".join(python("-c", script, ranks=3).stdout.split()) == "999"
    faulty = "import os; os.environ.update(FAULT='input', FAULTY_RANKS='[1]'); " + script
    assert "planted" in python("-c", faulty, ranks=3, status=1).stderr
