"""A mistake is named, with its file and its fix, before anything is solved or written."""

import contextlib
import resource

import numpy as np
import pytest
from helpers import pdeopt
from hypothesis import given, settings
from hypothesis import strategies as st
from series import Series, write_study
from study_runs import changed

from pdeopt import InputError, run
from pdeopt.formula import Formula, Selection
from pdeopt.problems.fem.solver import LinearSolver
from pdeopt.study.load import load_study

GOOD = Series().study(32, 1)
COLUMNS = {"sensor": list("abcd"), "x": [0.2, 0.8, 0.5, 0.4], "y": [0.3, 0.3, 0.8, 0.5], "value": [1, 2, 3, 4]}
CALM = {"physics": {"velocity": None}, "boundary": {"default": "wall"}}

MISTAKES = [
    (
        {"physics": {"diffusivity": None, "difusivity": 1}},
        r"physics\.difusivity is not a known key; did you mean 'diffusivity'\?$",
    ),
    ({"sorces": {"count": 1}}, "sorces is not a known key; did you mean 'sources'"),
    ({"optimizer": {"budgte": 5}}, "budgte"),
    ({"sources": {"width": None}}, r"sources\.width is missing"),
    ({"sources": {"count": 0}}, r"sources\.count = 0: give a whole number"),
    ({"sources": {"strength": [3, 0]}}, r"sources\.strength = \[3, 0\]: the lower bound is above.*\[0, 3\]"),
    ({"sources": {"region": [[0.9, 0.1], [0.1, 0.9]]}}, r"sources\.region.*x runs from 0\.9 down to 0\.1"),
    ({"sources": {"region": [[2, 2], [3, 3]]}}, r"sources\.region.*outside the mesh"),
    ({"sources": {"region": "pond"}}, "the box has no region 'pond'"),
    ({"sources": {"height": 1}}, "needs a 3D mesh"),
    ({"sources": {"switching": True}}, r"needs \[time\]"),
    ({"mesh": {"cells": [8]}}, "must have 2 entries"),
    ({"mesh": {"degree": 3}}, r"mesh\.degree = 3"),
    ({"mesh": {"cells": [10**6, 10**6]}}, "GB of memory"),
    ({"mesh": {"box": None, "cells": None, "file": "none.msh"}}, "no file .*none.msh"),
    ({"physics": {"diffusivity": -1}}, r"physics\.diffusivity = '-1' is -1; it must be positive"),
    ({"physics": {"diffusivity": "x - 0.5"}}, "gives -0.* where the point is"),
    ({"physics": {"diffusivity": "1 / 0"}}, "must be positive"),
    ({"physics": {"diffusivity": "x + log(-1)"}}, "no real value"),
    ({"physics": {"diffusivity": "__import__('os').getcwd()"}}, "not mathematics"),
    ({"physics": {"diffusivity": "0,2"}}, "decimals with a point"),
    ({"physics": {"diffusivity": "sinn(x)"}}, "did you mean 'sin'"),
    ({"physics": {"diffusivity": "0.1 * speed"}}, "speed"),
    ({"physics": {"diffusivity": "1 + z"}}, "uses z, but the mesh is 2D"),
    ({"physics": {"diffusivity": "1 + t"}}, "uses t, but the study is steady"),
    ({"physics": {"diffusivity": {"fit": [2, 1]}}}, "lower bound is above"),
    ({"physics": {"velocity": 1}}, "must have 2 entries"),
    ({"physics": {"velocity": {"speed": 1, "direction": 90}}}, r"\[wind\]"),
    ({"boundary": {"default": None, "xmin": "wall"}}, "no condition for xmax, ymin, ymax"),
    ({"boundary": {"left": "wall"}}, "no boundary 'left'; it has xmin, xmax"),
    ({"boundary": {"xmin": {"valeu": 0}}}, "did you mean 'value'"),
    ({"boundary": {"xmin": {"transfer": -1}}}, "must be zero or more"),
    ({"readings": {"background": "per-sensor"}}, "no sensor has two"),
    ({"target": {"value": 1}}, r"both \[readings\] and \[target\]"),
    ({"readings": None}, "nothing to optimise"),
    ({"solver": {"petsc": {"ksp_typo": "cg"}}}, "ksp_typo"),
    ({"physics": {"decay": {"fit": [-1, 3]}}}, "gives -1 where decay = -1"),
    ({"boundary": {"xmin": {"value": "log(y)"}}}, r"xmin\.value.*where the point is \(0, 0\)"),
    (CALM, "singular.*`value`.*`transfer`.*decay"),
    (CALM | {"boundary": {"default": "open"}}, "singular"),
    ({"boundary": {"default": "wall"}}, "singular"),
    ({"boundary": {"default": {"transfer": 0}}}, "singular"),
    (CALM | {"readings": None, "target": {"value": 1}}, "singular"),
    ({"readings": None, "target": {"value": "sqrt(x - 0.5)"}}, r"target\.value.*must be finite"),
]


@pytest.mark.parametrize(("changes", "message"), MISTAKES)
def test_a_mistake_in_the_study(tmp_path, monkeypatch, changes, message):
    monkeypatch.setattr(LinearSolver, "_check_residual", lambda *_: pytest.fail("a solve came before the refusal"))
    study = write_study(tmp_path, changed(GOOD, **changes), COLUMNS)
    with pytest.raises(InputError, match=message) as error:
        run(study, out=tmp_path / "out")
    assert str(study) in str(error.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("changes", "columns", "words"),
    [
        ({"mesh": {"cels": [4, 4]}}, COLUMNS, ["study.toml", "cels", "'cells'"]),
        ({"readings": {"select": "e > 1"}}, COLUMNS | {"e": [1] * 4}, ["readings.csv", "e is 2.7183"]),
        ({"physics": {"velocity": ["e", 0]}}, COLUMNS | {"e": [1] * 4}, ["readings.csv", "e is 2.7183"]),
        ({}, {key: COLUMNS[key] for key in ("x", "y")}, ["readings.csv", "value"]),
        ({}, COLUMNS | {"x": [0.2, 1.5, 0.5, 0.4]}, ["readings.csv", "row 3", "'b'", "(1.5, 0.3)"]),
    ],
)
def test_the_command_exits_with_two_and_one_line(tmp_path, changes, columns, words):
    done = pdeopt("run", write_study(tmp_path, changed(GOOD, **changes), columns), cwd=tmp_path, status=2)
    (line,) = done.stderr.splitlines()
    assert all(word in line for word in words)


def test_a_mesh_too_large_for_a_capped_process_is_refused(tmp_path):
    study = write_study(tmp_path, changed(GOOD, mesh={"cells": [2000, 2000]}), COLUMNS)

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (3 * 10**9, 3 * 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    assert "there are 3.0 GB" in pdeopt("run", study, cwd=tmp_path, status=2, preexec_fn=cap).stderr


@pytest.mark.parametrize(
    "text",
    ["a=" + "[" * 5000, "#" + "x" * 2_000_000, "a=" + "9" * 5000, "[mesh\n", "\udcff", "a" + ".a" * 20_000 + "=1"],
    ids=["nested", "long", "digits", "broken", "bytes", "dotted"],
)  # fmt: skip
def test_a_file_that_is_no_study(tmp_path, text):
    (tmp_path / "study.toml").write_text(text, errors="surrogateescape")
    with pytest.raises(InputError, match=r"study\.toml"):
        load_study(tmp_path / "study.toml")


@pytest.mark.parametrize(
    ("text", "value"),
    [("2^3^2", 512), ("-2^2", -4), ("2 * 3^2", 18), ("1e-3 * e^0", 1e-3), ("(1 < 2 < 3) + (2 < 1)", 1), ("7 / 2", 3.5),
     ("where(pi > 3, min(1, 2), 5)", 1), ("9^9^9^9", np.inf), (" 1 +\n 2 ", 3)],
)  # fmt: skip
def test_formulas_mean_what_they_do_on_paper(text, value):
    assert Formula(text).at({}) == value


@pytest.mark.parametrize(
    "text",
    [
        "x.real",
        "'a' * 9",
        "[1][0]",
        "lambda: 1",
        "x if x else 1",
        "1j",
        "True",
        "1+" * 999 + "1",
        "(" * 300 + ")" * 300,
        "",
    ],
)
def test_formulas_hold_nothing_but_mathematics(text):
    with pytest.raises(InputError):
        Formula(text)


TOKENS = [*"()+-*/^<,.[]'=%@~ ", "x", "2", "0", "1e308", "0.5", "sin", "min", "where", "log", "not", "if", "_"]
TOKENS += [" in ", " and ", " or ", "==", "!=", "'a'", "(1, 2)", "\0"]


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.sampled_from([Formula, Selection]), st.lists(st.sampled_from(TOKENS), max_size=12).map("".join))
def test_any_text_is_a_formula_with_a_value_or_is_refused(kind, text):
    with contextlib.suppress(InputError):
        formula = kind(text)
        names = [*formula.names, *(formula.tests if kind is Selection else ())]
        assert formula.at(dict.fromkeys(names, 0.5), np.ones((3, 2))).shape == (3,)
