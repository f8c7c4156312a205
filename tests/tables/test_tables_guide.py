"""docs/tables.md and docs/units.md are true: each example gives what the page says."""

import re
import tomllib

import numpy as np
import pytest
from helpers import CHECKOUT
from table_helpers import WIND, case_at, load, write_study

GUIDE = (CHECKOUT / "docs/tables.md").read_text("utf-8")
EXAMPLES = {part.partition("\n")[0]: part for part in GUIDE.split("\n## ") if "```" in part}
CLAIMS = {
    "One row a reading": lambda r: (r.start != r.end).any(axis=1)[r.place].tolist() == [False, False, True],
    "One column a sensor, with wind": lambda r: len(r.conditions) == 2 and "row 6: 2 readings left" in r.notes[1],
    "A separate wind table": lambda r: [r.conditions[i]["speed"] for i in r.condition] == [2.5, 3.1],
    "Readings below a detection limit": lambda r: r.value[r.below].tolist() == [0.05],
    "Latitude and longitude": lambda r: r.start[r.place[0]].round().tolist() == [30, 33],
}


@pytest.mark.parametrize("title", EXAMPLES)
def test_each_example_gives_the_readings_it_states(tmp_path, title):
    example = EXAMPLES[title]
    tables, (study,) = (
        re.findall(r"`(\S+)`:\n\n```csv\n(.*?)```", example, re.S),
        re.findall(r"```toml([^`]*)", example),
    )
    assert example.count("```") == 2 * (len(tables) + 1)
    for name, table in tables:
        (tmp_path / name).write_text(table, "utf-8")
    study = tomllib.loads(study)
    keys, wind = study["readings"], study.get("wind")
    table = (tmp_path / keys.pop("file")).read_bytes()
    readings = load(tmp_path, table, variables=WIND if wind else (), wind=wind, site=study.get("site"), **keys)
    assert f"This gives {len(readings.value)} readings" in example
    assert CLAIMS[title](readings)


def forms(what):
    """The cells that the table of forms says are read as they are."""
    return re.findall("`(.*?)`", re.search(rf"^\| {what} \|(.*?)\|", GUIDE, re.M)[1])


def test_the_forms_of_numbers_blanks_and_dates(tmp_path):
    values = [load(tmp_path, f"x;y;value\n1;2;{cell}").value[0] for cell in forms("numbers")]
    assert values == [1234.5] * 5 + [1200]
    assert load(tmp_path, "x;y;value\n1;2;3\n1;2;" + "\n1;2;".join(forms("blanks"))).value == [3]
    assert load(tmp_path, "x;y;value\n1;2;3\n1;2;" + "\n1;2;".join(forms("loggers' codes"))).value == [3]
    keys = {"timed": True, "start": "2024-05-31"}
    times = [load(tmp_path, f"x;y;value;t\n1;2;3;{cell}", **keys).time[0] for cell in forms("dates")]
    assert np.divide(times, 3600).tolist() == [14.5, 14.5, 0]


def test_the_example_of_units(tmp_path):
    page = (CHECKOUT / "docs/units.md").read_text("utf-8")
    files, (study,) = dict(re.findall(r"`(\S+)`:\n\n```csv\n(.*?)```", page, re.S)), re.findall(r"```toml([^`]*)", page)
    case = case_at(write_study(tmp_path, files, **tomllib.loads(study)))
    (a, b), (slow, fast) = case.readings.value, case.readings.carried["Wind speed (m/s)"]
    x, strength = case.readings.start[0, 0], case.units["strength"]
    assert (
        f"{a:g} and {b:g} ppm at x = {x:g} m, in winds of {slow:.2f} and {fast:.2f} m/s, and strengths in {strength}"
        in page
    )
