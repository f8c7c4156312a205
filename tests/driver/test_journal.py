import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import pdeopt

BOX = [(-2, 2), (-1, 3)]


def sitting(journal, budget, **options):
    """The points that one call evaluates, and its result."""
    points = []

    def fun(x, *_):
        points.append(tuple(x))
        return np.nan if x[0] < -1.5 else rosen(x)

    return points, pdeopt.minimize(fun, BOX, jac=lambda x, *_: rosen_der(x), budget=budget, journal=journal, **options)


def without_checksums(journal):
    """The records as an older release wrote them, which a test may change."""
    return [{k: v for k, v in json.loads(line).items() if k != "crc32"} for line in journal.read_text().splitlines()]


def journalled(journal):
    return [tuple(json.loads(line)["x"]) for line in journal.read_text().splitlines()]


@pytest.mark.parametrize(
    "options", [{}, {"method": "lago-paper"}, {"method": "ssei", "batch": 3}, {"batch": 4}], ids=str
)
def test_a_journal_cut_in_mid_line_resumes_through_the_same_points(options, tmp_path):
    journal = tmp_path / "journal.jsonl"
    unbroken, expected = sitting(journal, 20, **options)
    lines = journal.read_bytes().splitlines(keepends=True)
    for complete in 0, 7, 13:
        journal.write_bytes(b"".join(lines[:complete]) + lines[complete][: len(lines[complete]) // 2])
        points, result = sitting(journal, 20, **options)
        assert points == unbroken[complete:] and journalled(journal) == unbroken
        assert result.fun == expected.fun and result.nfev == 20 and result.njev == expected.njev


def test_a_larger_budget_continues_a_round_that_the_smaller_cut_short(tmp_path):
    unbroken, _ = sitting(None, 20, method="ssei", batch=4)
    assert [
        x for budget in (6, 6, 13, 20) for x in sitting(tmp_path / "j", budget, method="ssei", batch=4)[0]
    ] == unbroken


def test_residuals_and_jacobians_are_kept_exactly(tmp_path):
    def solve(budget, journal):
        def fit(x):
            return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0], 0.1 * x[1]]), [[-20 * x[0], 10], [-1, 0], [0, 0.1]]

        pdeopt.minimize(fit, BOX, jac=True, residuals=True, budget=budget, journal=tmp_path / journal)
        return journalled(tmp_path / journal)

    solve(4, "broken")
    assert solve(12, "broken") == solve(12, "whole")


def test_other_numbers_of_workers_keep_every_evaluation_and_repeat_none(tmp_path):
    journal, points = tmp_path / "j", []
    for budget, count in (9, 3), (18, 3), (25, 1), (30, 1), (40, 4):
        with ThreadPoolExecutor(count) as executor:
            new, result = sitting(journal, budget, executor=executor)
        points += new
        assert result.nfev == len(points) == len(set(points)) == budget
    assert sorted(points) == sorted(journalled(journal))
    assert result.fun == min(rosen(x) for x in points if x[0] >= -1.5)
    assert journal.read_text().count('"start"') == 3  # the sittings with an unchanged count were replayed


def test_a_finished_run_stays_finished_with_other_workers(tmp_path):
    _, first = sitting(tmp_path / "j", None)
    with ThreadPoolExecutor(3) as executor:
        points, again = sitting(tmp_path / "j", None, executor=executor)
    assert not points and again.message == first.message


def test_records_that_the_optimiser_would_not_propose_are_kept(tmp_path):
    first, _ = sitting(tmp_path / "j", 6, x0=[0.5, 0.5])
    second, _ = sitting(tmp_path / "j", 10, x0=[0.6, 0.5])
    third, result = sitting(tmp_path / "j", 14, x0=[0.6, 0.5])
    assert len({*first, *second, *third}) == len(first + second + third) == result.nfev == 14


@pytest.mark.parametrize("change", [{"seed": 1}, {"method": "ssei"}, {"args": np.ones(2)}], ids=str)
def test_another_runs_journal_is_refused_and_left_alone(change, tmp_path):
    sitting(tmp_path / "j", 3)
    before = (tmp_path / "j").read_bytes()
    with pytest.raises(pdeopt.InputError, match="line 1"):
        sitting(tmp_path / "j", 6, **change)
    assert (tmp_path / "j").read_bytes() == before


@pytest.mark.parametrize("text", ["my notes", "my notes\n", '{"format": 2, "run": ""}\n'])
def test_another_kind_of_file_is_refused_and_left_alone(text, tmp_path):
    (tmp_path / "j").write_text(text)
    with pytest.raises(pdeopt.InputError):
        sitting(tmp_path / "j", 3)
    assert (tmp_path / "j").read_text() == text


@pytest.mark.parametrize("x", [[0.5], [0.5, 9.0]])
def test_a_record_that_does_not_fit_the_bounds_is_refused(x, tmp_path):
    sitting(tmp_path / "j", 1)
    record = without_checksums(tmp_path / "j")[0] | {"x": x, "gradient": None}
    (tmp_path / "j").write_text(json.dumps(record) + "\n")
    with pytest.raises(pdeopt.InputError, match="does not fit"):
        sitting(tmp_path / "j", 3)


def test_a_changed_digit_does_not_become_the_answer(tmp_path):
    sitting(journal := tmp_path / "j", 3)
    journal.write_text(journal.read_text().replace('"value": ', '"value": -'))
    with pytest.raises(pdeopt.InputError, match=r"line 1.*has changed"):
        sitting(journal, 3)


def test_a_damaged_record_ends_in_a_result_or_an_input_error(tmp_path):
    journal, rng = tmp_path / "j", np.random.default_rng(0)
    sitting(journal, 5)
    records = without_checksums(journal)
    junk = [None, "", "x", [], [[]], {}, -1, 10**400, 1e9, [1e9, 0], [0], [["propose", 10**9]], [["start", 10**9]]]
    refused = 0
    for key in records[0]:
        for value in junk:
            row = rng.integers(len(records))
            damaged = [record | {key: value} if n == row else record for n, record in enumerate(records)]
            journal.write_text("".join(json.dumps(record) + "\n" for record in damaged))
            try:
                assert sitting(journal, 6)[1].nfev == 6
            except pdeopt.InputError as error:
                assert str(journal) in str(error)
                refused += 1
    assert refused > 50
