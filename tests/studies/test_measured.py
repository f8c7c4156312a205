"""Real releases."""

import numpy as np
import pytest
from helpers import SHARED, needs_shared
from measured import PRAIRIE_GRASS, RELEASES, prairie_grass, prepared, raw, true_sources
from series import errors, write_study
from study_runs import solve, solve_by_command

pytestmark = needs_shared
DATA = SHARED / "data"


def assert_within(result, truth, distance, factor):
    assert len(result["sources"]) == len(truth)
    distances, ratios, _ = errors(result["sources"], truth)
    assert distances.max() < distance
    assert np.abs(np.log(ratios)).max() < np.log(factor)


@pytest.mark.parametrize(
    ("release", "form"), [("1", "as given"), ("2", "ppb"), ("3and4", "UTM"), ("3and4", "shuffled")]
)
def test_chilbolton(tmp_path, release, form):
    tables, columns, truth = prepared(DATA, release, form)
    assert_within(solve(write_study(tmp_path, tables, columns), seed=len(form)), truth, *RELEASES[release][1:])


def test_chilbolton_on_two_ranks(tmp_path):
    result = solve_by_command(DATA / "chilbolton/release_3and4.toml", tmp_path, ranks=2)
    assert_within(result, true_sources(DATA, "3and4"), *RELEASES["3and4"][1:])


@pytest.mark.parametrize("release", RELEASES)
def test_chilbolton_from_raw_files_with_an_unknown_count(tmp_path, release):
    result = solve(write_study(tmp_path, raw(DATA, release, auto=True)))
    assert_within(result, true_sources(DATA, release), *RELEASES[release][1:])


def test_chilbolton_with_fitted_constants(tmp_path):
    result = solve(write_study(tmp_path, raw(DATA, "3and4", fitted=True)))
    assert_within(result, true_sources(DATA, "3and4"), RELEASES["3and4"][1], 2)


def test_prairie_grass(tmp_path):
    assert_within(solve(write_study(tmp_path, prairie_grass(DATA))), PRAIRIE_GRASS, 30, 1.5)
