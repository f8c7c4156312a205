"""Damaged and extreme input gives right numbers or one message, and input past a limit is refused."""

import io
import re
import zipfile

import fuzz_studies
import pyarrow.parquet
import pytest
from helpers import CHECKOUT
from samples import open_document, workbook, zipped
from table_helpers import case_of, load, write_study

from pdeopt import formula
from pdeopt.errors import InputError
from pdeopt.meshes.formats import checks, meshio_files, process, scripts, sizes
from pdeopt.readings import candidates, conditions, timeline, weather
from pdeopt.study import capacity, key_types, physics_sections, schema
from pdeopt.study import load as study_file
from pdeopt.tables import headers, limits, units
from pdeopt.tables.arrow import pa
from pdeopt.workflows.study_file import StudyJob

ONE = "x,y,value\n1,2,3"


def test_damaged_studies_and_tables(tmp_path):
    outcomes = [fuzz_studies.outcome(seed, tmp_path) for seed in range(250)]
    assert 50 < outcomes.count("read") < 200


def test_the_manual_states_the_limits():
    rows = re.findall(r"\| ([\d,e+]+)( MB)? \|$", (CHECKOUT / "docs/limits.md").read_text(), re.M)
    assert [float(number.replace(",", "")) * (10**6 if unit else 1) for number, unit in rows] == [
        *(limits.MAX_BYTES, limits.MAX_UNPACKED, limits.MAX_ROWS, limits.MAX_COLUMNS, limits.MAX_CELLS),
        *(limits.MAX_SHEETS, limits.MAX_ROW_BYTES, limits.MAX_PREAMBLE, headers.MAX_HEADER, key_types.LARGEST),
        *(candidates.MAX_CANDIDATES, conditions.MAX_CONDITIONS, weather.FASTEST),
        *(timeline.MAX_GRID, timeline.LARGEST_VALUE, units.MAX_POWERS, units.MAX_FACTOR),
        *(study_file.MAX_BYTES, study_file.MAX_DOTS, key_types.LARGEST, schema.MAX_SOURCES, study_file.MAX_FITTED),
        *(physics_sections.MAX_STEPS, formula.MAX_LENGTH, formula.MAX_DEPTH, formula.MAX_NODES),
        *(capacity.BYTES_PER_UNKNOWN, checks.FARTHEST, meshio_files.MOST_TAGS, sizes.MAX_INCLUDES, sizes.MAX_DEPTH),
        *(scripts.LOOP_SECONDS, process.CPU_SECONDS, process.MEMORY),
    ]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"units": {"length": "1e300 m"}}, "units.length = '1e300 m' is not a known unit"),
        ({"units": {"strength": "Ym9 Ym9"}}, "units.strength = 'Ym9 Ym9' is not a known unit"),
        ({"constants": {"k": {"fit": [1e-300, 1]}}}, r"constants.k.* a size from 1e-100 to 1e\+100"),
        ({"constants": {f"k{i}": {"fit": [1, 2]} for i in range(101)}}, "101 constants are fitted"),
        ({"readings": {"select": "(" * 40 + "x" + " in (1, 2))" * 40}}, "too many comparisons"),
        ({"sources": {"candidates": "c.csv"}}, "10,001 candidates, and the limit"),
    ],
)
def test_studies_past_a_limit(tmp_path, tables, message):
    files = {"r.csv": ONE, "c.csv": "name,x,y" + "\nA,1,2" * 10_001}
    with pytest.raises(InputError, match=rf"(study\.toml|c\.csv): .*{message}"):
        StudyJob(write_study(tmp_path, files, **tables))


def test_the_longest_list_of_values_is_a_selection():
    assert formula.Selection(f"x in ({'1,' * 995})").at({"x": 1}) == 1


def test_a_time_beyond_the_calendar(tmp_path):
    with pytest.raises(InputError, match=r"row 3: .* not in the years 2 to 9998"):
        text = "t (days since 2024-01-01),x,y,value\n1,1,2,3\n1e12,1,2,3"
        load(tmp_path, text, timed=True, start="2024-01-01", timezone="Europe/Berlin")


def test_a_spike_in_a_fast_wind_cannot_swamp_the_means_after_it(tmp_path):
    wind = "t (s),speed (m/s),direction\n0,1e19,9\n1,2,9\n2,3,9\n3,4,9"
    air = {"mesh": None, "physics": None, "boundary": None, "atmosphere": {"gas": "CH4"}}
    tables = air | {"wind": {"file": "w.csv", "convention": "from"}}
    files = {"r.csv": "t (s),x,y,z,value (ppm)\n2,1,2,1,3\n4,1,2,1,3", "w.csv": wind}
    with pytest.raises(InputError, match=r"w\.csv, row 2: .* over 120 m/s"):
        StudyJob(write_study(tmp_path, files, **tables))


@pytest.mark.parametrize("sheet", [None, "A"])
def test_a_stray_cell_far_away_is_refused_before_room_is_made_for_it(tmp_path, sheet):
    book = zipfile.ZipFile(io.BytesIO(workbook({"A": [["x", "y", "value"], [1, 2, 3]], "B": [["x", "y", "value"]]})))
    members = {name: book.read(name).replace(b'"C2"', b'"XFD1048576"') for name in book.namelist()}
    with pytest.raises(InputError, match="row 1048576 and column 16384 of the sheet 'A'"):
        load(tmp_path, zipped(members), sheet=sheet)
    with pytest.raises(InputError, match="no data below the header"):
        load(tmp_path, zipped(members), sheet="B")


def test_a_filled_row_that_is_repeated_to_the_end_of_an_ods_sheet(tmp_path):
    book = zipfile.ZipFile(io.BytesIO(open_document([["x", "y", "value"], [1, 2, 3]])))
    filled = b'office:value-type="float" office:value="1" table:number-columns-repeated="90"'
    blank = b'table:number-columns-repeated="16000"'
    members = {name: book.read(name).replace(blank, filled) for name in book.namelist()}
    with pytest.raises(InputError, match=f"{93 * 1_048_002:,} cells"):
        load(tmp_path, zipped(members))


def test_the_limits_hold_for_all_sheets_together(tmp_path, monkeypatch):
    book = workbook({name: [["x", "y", "value"], [1, 2, 3]] for name in "ABC"})
    for limit, most, message in ("MAX_CELLS", 15, "18 cells"), ("MAX_SHEETS", 2, "3 sheets"):
        monkeypatch.setattr(limits, limit, most)
        with pytest.raises(InputError, match=message):
            load(tmp_path, book)
        assert load(tmp_path, book, sheet="C").value == [3]


def test_a_small_parquet_file_does_not_unfold_into_gigabytes(tmp_path):
    ones = pa.repeat(1, 5000)
    notes = pa.DictionaryArray.from_arrays(ones, ["", "a" * 10**6])
    table = pa.table({"x": ones, "y": ones, "value": ones, "note": notes})
    pyarrow.parquet.write_table(table, stream := io.BytesIO(), store_schema=False)
    assert load(tmp_path, stream.getvalue()).value.sum() == 5000
    assert pa.default_memory_pool().max_memory() < 10**9


def test_the_keys_of_the_readings_may_name_a_column_of_the_candidates(tmp_path):
    files, sources = {"c.csv": "x,y,Tag\n1,2,Tank"}, {"candidates": "c.csv"}
    case = case_of(tmp_path, (ONE, {"columns": {"name": "Tag"}}), files=files, sources=sources)
    assert case.candidates.names == ["Tank"]
