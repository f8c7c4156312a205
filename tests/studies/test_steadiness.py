"""A steady study of a source that came and went says so, and one of a steady source does not."""

import made_up_site
import numpy as np
import pytest
from helpers import SHARED, needs_shared
from open_air import chilbolton
from series import write_study
from study_runs import solve

from pdeopt.readings.case import load_case
from pdeopt.study.load import load_study
from pdeopt.workflows.steadiness import intermittency_warning

MINUTES = 1440
STEADY = made_up_site.STUDY.replace("intermittent = true", "count = 1").replace("drifting", "per-sensor")
ON_A_MESH = """
mesh = { box = [[-70, -60], [70, 60]], cells = [14, 12] }
physics = { diffusivity = "2 * speed" }
boundary = { default = "open" }
wind = { convention = "from", bin_degrees = 30 }
sources = { count = 1, width = 4 }
readings = { file = "minutes.csv", sensors = "sensors.csv", background = "per-sensor" }
"""


def study_of(folder, seed, span, text=STEADY):
    leaks = [made_up_site.Leak(*span, "Tank", 3.0)] if span else []
    study = made_up_site.write(folder, made_up_site.simulate(np.random.default_rng(seed), MINUTES, leaks))
    study.write_text(text)
    return study


def warning_of(study):
    return intermittency_warning(load_case(load_study(study), study, 3, measured=True).readings)


@pytest.mark.parametrize("seed", [100, 101, 102])
@pytest.mark.parametrize(("span", "warns"), [((400, 900), True), ((0, MINUTES), False), (None, False)])
def test_only_a_source_that_came_and_went_is_warned_of(tmp_path, seed, span, warns):
    assert bool(warning_of(study_of(tmp_path, seed, span))) == warns


def test_the_result_names_the_key_even_if_the_wind_is_binned(tmp_path):
    result = solve(study_of(tmp_path, 100, (400, 900), ON_A_MESH))
    assert result["verdict"] == "unexplained"
    assert "sources.intermittent" in result["warnings"][0]
    assert "sources.intermittent" in result["causes"][0]


@needs_shared
@pytest.mark.parametrize("release", ["1", "2", "3and4"])
def test_chilbolton_is_steady(tmp_path, release):
    study = write_study(tmp_path, chilbolton(SHARED / "data", release, tmp_path)[0])
    (tmp_path / "minutes.csv").write_text((tmp_path / "minutes.csv").read_text().replace("minute", "t (min)"))
    assert load_case(load_study(study), study, 3, measured=True).readings.clock is not None
    assert warning_of(study) is None
