"""The parts of the search for events, on plain arrays."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from pdeopt.inference.events.background import find_background
from pdeopt.inference.events.evidence import DEGREES, SCATTER, Evidence
from pdeopt.inference.events.record import Record, block_means
from pdeopt.inference.events.search import best_path

STEPS = np.arange(4000)[:, None]
DRIFT = 2 + 0.1 * np.sin(STEPS / 229 + np.arange(6))


def noisy(values):
    return values + 0.02 * np.random.default_rng(0).normal(size=values.shape)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_path_is_the_best_of_all_paths(seed):
    gains, penalty = np.random.default_rng(seed).normal(0, 2, (7, 2)), 1.5

    def value(states):
        starts = sum(state >= 0 and state != last for state, last in zip(states, (-1, *states), strict=False))
        return sum(gains[block, state] for block, state in enumerate(states) if state >= 0) - penalty * starts

    path, score = best_path(gains, penalty)
    assert score == pytest.approx(max(map(value, product((-1, 0, 1), repeat=7))))
    assert score == pytest.approx(sum(gains[first:stop, state].sum() - penalty for first, stop, state in path))


def test_a_response_is_averaged_over_the_same_steps_as_the_readings():
    rng = np.random.default_rng(0)
    response, reading, factor = rng.random(9), rng.integers(0, 9, (25, 3)), rng.random((25, 3))
    value = np.where(rng.random((25, 3)) < 0.3, np.nan, factor * response[reading])
    averaging, readings = Record(value, reading, factor, np.ones((25, 3)), 10).averaging(slice(None), 10)
    np.testing.assert_allclose(averaging @ response[readings], np.nan_to_num(block_means(value, 10)).ravel())


def test_gains_are_differences_of_the_likelihood():
    rng, shape = np.random.default_rng(0), (60, 3)
    record = Record(rng.exponential(1, shape), rng.integers(0, 9, shape), np.ones(shape), rng.random(shape), 10)
    evidence, rates = Evidence.of(record, np.full(3, 0.1), slice(None), 10), np.array([0.5, 4])
    table = rng.random((9, 4)) * (rng.random((9, 4)) < 0.1)
    plumes, others = evidence.plumes(table[evidence.readings]), rng.random((3, 6), np.float32)

    def slow(predicted):
        r = np.log1p(evidence.excess) - np.log1p(predicted)
        return (evidence.weight * stats.t.logpdf(r, DEGREES, scale=SCATTER)).sum(axis=0)

    expected = np.transpose([[slow(others + q * plume) - slow(others) for q in rates] for plume in plumes], (2, 0, 1))
    np.testing.assert_allclose(evidence.gains(plumes, rates, others), expected, atol=1e-4)
    np.testing.assert_allclose(evidence.log_likelihood(others), slow(others) - slow(evidence.excess), atol=1e-4)
    np.testing.assert_allclose(
        evidence.part(slice(2, 4)).plumes(table[evidence.part(slice(2, 4)).readings]), plumes[..., 2:4]
    )


def test_the_background_runs_beneath_puffs_and_beneath_a_plume_that_stays():
    value = noisy(DRIFT)
    value[500:900, 0] += 5 * (np.random.default_rng(1).random(400) < 0.5)
    value[2000:2300, 1] += 3
    background = find_background(value, 10, "drifting")
    assert np.abs(background.level - DRIFT).max() < 0.15
    assert np.abs(background.level - DRIFT).mean() < 0.015
    assert not background.faulty.any()


def test_a_plume_that_never_leaves_a_sensor_in_a_short_record_is_not_its_background():
    value = noisy(DRIFT[:400])
    value[:, 2] += np.random.default_rng(1).uniform(2, 4, 400)
    assert find_background(value, 10, "drifting").level.max() < 2.2


def test_faults_jumps_and_shared_rises_leave_no_excess():
    value = noisy(DRIFT)
    value[300:700, 0], value[1000:1015, 1], value[1500:, 2] = 30, 0, value[1500:, 2] + 1
    value[2500:2700] += 1
    value[:, 5] = np.nan
    background = find_background(value, 10, "drifting", surrounded=True)
    assert background.faulty.sum(axis=0).tolist() == [400, 15, 0, 0, 0, 0]
    excess = block_means(np.where(background.faulty, np.nan, value - background.level), 10)
    assert np.nanmax(excess) < 0.2
