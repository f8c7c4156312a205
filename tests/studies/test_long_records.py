"""The sensor adjoints of a long record: exact, and no costlier than its length calls for."""

import tracemalloc

import numpy as np
import pytest
from series import Series, columns_of
from study_runs import changed, prepare

from pdeopt.workflows import route

POINTS = np.array([[0.7, 0.6], [0.5, 0.3], [0.3, 0.7]])


def record(folder, length, changing, switching=False, chosen="stored"):
    """The models of a record in which each reading lies between two time steps."""
    times = np.repeat(0.4 * np.arange(1, length + 1), len(POINTS))
    columns = columns_of(np.tile(POINTS, (length, 1)), t=times, wind=1 + changing * np.sin(times), value=np.cos(times))
    tables = changed(
        Series(width=0.1).study(6, 1),
        physics={"velocity": ["wind", 0.3]},
        time={"steps": length + 3},
        sources={"switching": switching},
        solver={"route": chosen},
    )
    return prepare(folder, tables, columns)


@pytest.mark.parametrize("changing", [False, True])
@pytest.mark.parametrize("times", [[], [0.1, 9.7]])
def test_stored_adjoints_agree_with_a_forward_run(tmp_path, changing, times):
    models = record(tmp_path, 50, changing, switching=bool(times))
    response, source = models.start.problem(models).response, np.array([[0.4, 0.5, *times]])
    forward = response.predict(source, np.ones(1))
    np.testing.assert_allclose(response.respond(source, False)[0, 0], forward, rtol=0, atol=1e-12 * forward.max())


def test_a_changing_wind_costs_solves_in_proportion_to_the_record(tmp_path):
    short, long = (record(tmp_path, length, changing=True).solves for length in (80, 160))
    assert long < 2.5 * short  # It would be 4 times as many if every run went back to the start.


def test_adjoints_that_die_away_are_stored_however_many_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "QUICK", 0)
    models = record(tmp_path, 120, changing=True, chosen="auto")
    assert len(models.start.misfit.measured) > 2 * route.SEARCH  # So many whole runs would cost more than a search.
    assert models.start.problem(models).response.free


def test_memory_grows_in_proportion_to_the_record(tmp_path):
    def peak(length):
        tracemalloc.start()
        record(tmp_path, length, changing=False)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    record(tmp_path, 10, changing=False)  # This imports and compiles all that is needed.
    assert peak(600) < 5 * peak(150)
