"""Tables of many blocks and batches, against slow and obvious readings of them."""

import csv
from datetime import datetime, timedelta

import numpy as np
import pytest
from helpers import python
from table_helpers import load

from pdeopt.errors import InputError
from pdeopt.readings import pooled, write_table
from pdeopt.tables.groups import distinct
from pdeopt.tables.table import spans


def test_remarks_and_quoted_breaks_keep_their_rows_across_blocks(tmp_path):
    values = np.random.default_rng(0).normal(size=60_000).tolist()
    lines = [f'"mast\n{i % 7}, north",{i % 7},1,{value},{"a" * 40}' for i, value in enumerate(values)]
    lines[500::10_000] = ["# checked, twice"] * 6
    lines[900::10_000] = [line + ",," for line in lines[900::10_000]]
    readings = load(tmp_path, "\r\n".join(["sensor,x,y,value,note", *lines]))
    kept = np.delete(np.arange(len(values)), np.s_[500::10_000])
    assert np.array_equal(readings.rows, kept + 2)
    assert np.array_equal(readings.value, np.take(values, kept))
    assert np.array_equal(readings.sensor, kept % 7)
    assert readings.names == [f"mast {i}, north" for i in range(7)]


def test_a_row_too_long_for_a_block_is_refused(tmp_path):
    with pytest.raises(InputError, match="a row of more than 2,000,000 bytes"):
        load(tmp_path, "x,y,value\n" + "1,2,3\n" * 300 + "1,2," + "3" * 5_000_000 + "\n1,2,3")


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%dT%H:%M:%S.%f", "%d.%m.%Y %H:%M:%S,%f", "%m/%d/%y %I:%M:%S.%f %p", "%Y%m%dT%H%M%S.%f"]
)
def test_timestamps_agree_with_datetime(tmp_path, layout):
    seconds = np.random.default_rng(0).uniform(0, 40 * 86400, 500).round(3)
    cells = [(datetime(2024, 2, 10) + timedelta(seconds=each)).strftime(layout) for each in seconds]
    readings = load(tmp_path, "x;y;value;t\n1;2;3;" + "\n1;2;3;".join(cells), timed=True, start="2024-02-10")
    assert np.array_equal(readings.time, seconds)


def test_a_written_table_is_what_csv_reads(tmp_path):
    rng, count = np.random.default_rng(0), 40_000
    names = rng.choice(["a", " =b", 'c,"d"', "é\nf"], count).tolist()
    value = np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count))
    write_table(path := tmp_path / "w.csv", {"+name": names, "on": value > 0, "value": value})
    with open(path, encoding="utf-8-sig", newline="") as stream:
        header, *rows = csv.reader(stream)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    assert header == ["'+name", "on", "value"]
    assert [row[0] for row in rows] == [name.replace(" =", "' =") for name in names]
    assert [int(row[1]) for row in rows] == (value > 0).tolist()
    assert np.array_equal([float(row[2] or "nan") for row in rows], value, equal_nan=True)


def test_groups_agree_with_sorting_the_rows():
    rows = np.random.default_rng(0).integers(-500, 500, (2000, 9))[np.arange(3000) % 2000] * 0.5
    rows[2000:][rows[2000:] == 0] = -0.0
    _, *expected = np.unique(rows + 0.0, axis=0, return_index=True, return_inverse=True)
    assert np.array_equal(np.concatenate(distinct(rows.T, len(rows))), np.concatenate(expected))


@pytest.mark.parametrize("places", [7, 600])
def test_pooling_changes_a_sum_of_squares_by_a_constant(tmp_path, places):
    rng = np.random.default_rng(0)
    rows = [f"{i % places},0,{rng.uniform(1, 2)},{rng.normal()}" for i in range(3000)]
    given = load(tmp_path, "\n".join(["x,y,sigma,value", *rows]))
    means, pool = pooled(given)
    assert 500 <= len(means.value) <= 600
    assert np.array_equal(means.place[pool], given.place)

    def excess(field):
        whole, brief = (each.weight @ (field[each.place] - each.value) ** 2 for each in (given, means))
        return whole - brief

    assert excess(rng.normal(size=places)) == pytest.approx(excess(np.zeros(places)))


def test_spans():
    assert spans([9, 2, 3, 4, 3]) == "rows 2-4, 9"
    assert spans([1, 3, 5, 6], most=2) == "rows 1, 3 and 2 more, up to 6"
    assert spans(np.array([], int)) == "row "


def test_reading_reserves_little_address_space(tmp_path):
    """A solver under `ulimit -v` needs it."""
    (tmp_path / "r.csv").write_text("x,y,value\n1,2,3\n")
    script = """
import os, re; os.environ.pop("ARROW_DEFAULT_MEMORY_POOL", None)
from pdeopt.readings import read_readings
size = lambda: int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = size(); read_readings("r.csv", 2); print(size() - before)
"""
    assert int(python("-c", script, cwd=tmp_path).stdout) < 400_000  # kB
