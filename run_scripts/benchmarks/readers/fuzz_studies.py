"""Read damaged studies and tables, and list the seeds on which a reader fails.

Every input must be refused with a short `InputError` that names a file, or give finite numbers without a warning.
Two kinds of change have a known answer, which shows a number that is silently wrong:

- Another format, or another order of the columns, changes no reading.
- One odd cell of the readings changes no reading of another row. A reading that it removes is noted, and a value
  that is read from it is the number that Python reads there.
"""

import io
import math
import warnings
import zipfile
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import tomli_w
from campaign import LONGEST_MESSAGE, main
from damage import damaged_bytes, damaged_grid, damaged_study, odd_cell
from samples import FORMATS, Sample, as_csv, samples, zipped

from pdeopt.errors import InputError
from pdeopt.readings.case import Case
from pdeopt.readings.timeline import Timeline
from pdeopt.study.key_types import section_of
from pdeopt.study.schema import OpenAirStudy, Study
from pdeopt.workflows.study_file import StudyJob

SAMPLES = samples()
KEYS = {
    name: list(section.model_fields)
    for name, field in (Study.model_fields | OpenAirStudy.model_fields).items()
    if (section := section_of(field))
}


def outcome(seed: int, folder: Path) -> str:
    """Return "read" or "refused" for the input of this seed. Any exception is a fault."""
    rng = Random(seed)
    sample = rng.choice(list(SAMPLES.values()))
    checks = [_keys, _keys, _study_bytes, *[_rows_and_columns, _table_bytes, _same_table] * bool(sample.tables)]
    checks += [_one_cell] * 2 * bool(sample.tables)
    with warnings.catch_warnings(action="error"):
        try:
            rng.choice(checks)(sample, folder, rng)
        except InputError as error:
            assert str(folder) in str(error), f"no file is named: {error}"
            assert len(str(error)) < LONGEST_MESSAGE, f"too long: {str(error)[:200]}"
            return "refused"
    return "read"


def _keys(sample: Sample, folder: Path, rng: Random) -> None:
    _read(sample._replace(document=damaged_study(sample.document, KEYS, rng)), folder)


def _study_bytes(sample: Sample, folder: Path, rng: Random) -> None:
    _read(sample, folder, {"study.toml": damaged_bytes(tomli_w.dumps(sample.document).encode(), rng)})


def _rows_and_columns(sample: Sample, folder: Path, rng: Random) -> None:
    name = rng.choice(list(sample.tables))
    _read(sample, folder, {name: rng.choice(FORMATS)(damaged_grid(sample.tables[name], rng))})


def _table_bytes(sample: Sample, folder: Path, rng: Random) -> None:
    """An archive's checksums catch nearly any damage to it, so one of its members is damaged too."""
    name = rng.choice(list(sample.tables))
    data = rng.choice(FORMATS)(sample.tables[name])
    if data.startswith(b"PK") and rng.random() < 0.7:
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = {member: archive.read(member) for member in archive.namelist()}
        (member,) = rng.choices(list(members), [len(content) for content in members.values()])
        _read(sample, folder, {name: zipped(members | {member: damaged_bytes(members[member], rng)})})
    else:
        _read(sample, folder, {name: damaged_bytes(data, rng)})


def _same_table(sample: Sample, folder: Path, rng: Random) -> None:
    grid = sample.tables[name := rng.choice(list(sample.tables))]
    order = rng.sample(range(len(grid[0])), len(grid[0]))
    try:
        case = _read(sample, folder, {name: rng.choice(FORMATS)([[row[i] for i in order] for row in grid])})
    except InputError as error:
        raise AssertionError(f"a sound table is refused: {error}") from error
    assert _numbers(case) == _numbers(_read(sample, folder))


def _one_cell(sample: Sample, folder: Path, rng: Random) -> None:
    name = rng.choice(list(sample.tables))
    grid = [row.copy() for row in sample.tables[name]]
    row, column, text = rng.randrange(1, len(grid)), rng.randrange(len(grid[0])), odd_cell(rng)
    grid[row][column] = text
    case = _read(sample, folder, {name: rng.choice(FORMATS)(grid)})
    if case.readings is None or name != case.readings.path.name:
        return
    before, after = _values(_read(sample, folder)), _values(case)
    own = [key for key in before | after if key[0] == row + 1]
    if not (case.readings.unbinned or case.readings.time is not None):  # There, one row's wind bears on the others.
        assert {k: v for k, v in before.items() if k not in own} == {k: v for k, v in after.items() if k not in own}
    if len(after) < len(before):
        assert any("left out" in note or "skipped" in note for note in case.readings.notes), "a reading is lost"
    for key in after.keys() & before.keys() if not (case.readings.unbinned or case.readings).below.any() else ():
        if after[key] != before[key]:
            assert after[key] == float(text.replace(",", ".")), f"{text!r} is read as {after[key]}"


def _read(sample: Sample, folder: Path, replaced: dict[str, bytes] | None = None) -> Case:
    files = {name: as_csv(grid) for name, grid in sample.tables.items()}
    for name, content in (files | {"study.toml": tomli_w.dumps(sample.document).encode()} | (replaced or {})).items():
        (folder / name).write_bytes(content)
    job = StudyJob(folder / "study.toml")
    job.fingerprint()
    case = job.early_case
    assert case is not None
    for name, numbers in _numbers(case).items():
        assert all(map(math.isfinite, numbers)), f"{name} is not finite"
    if case.readings and case.study.sources.intermittent:
        timeline = Timeline.of(case.readings, bool(case.frame.time))
        assert not np.isinf(timeline.value).any()
        timeline.digests(case.readings, len(timeline.value))
        timeline.spelt(timeline.clock.seconds.max(), case.frame.seconds)
    return case


def _numbers(case: Case) -> dict[str, list[float]]:
    """Return the numbers that the numerics get. All must be finite."""
    arrays: dict[str, Any] = {"values": list(case.values.values()), "scale": [case.field_scale, 1 / case.field_scale]}
    arrays |= {name: np.c_[field.points, field.values] for name, field in case.fields.items()}
    arrays |= {"candidates": case.candidates.positions} if case.candidates else {}
    if (readings := case.readings) and (section := case.study.readings):
        arrays |= {
            "places": [readings.start[readings.place], readings.end[readings.place]],
            "readings": [readings.value, readings.value**2, readings.weight, 1 / readings.weight],
            "conditions": [list(values.values()) for values in readings.conditions],
            "weather": readings.weather.get("speed", []),
            "times": [] if readings.time is None else readings.time,
            "readings' scale": [section.scale, 1 / section.scale],
        }
    return {name: np.ravel(array).tolist() for name, array in arrays.items()}


def _values(case: Case) -> dict[tuple[int, str], float]:
    """Return each reading's value, by its row and its sensor."""
    assert case.readings is not None
    readings = case.readings.unbinned or case.readings
    keys = zip(readings.rows.tolist(), (readings.names[i] for i in readings.sensor), strict=True)
    return dict(zip(keys, readings.value.tolist(), strict=True))


if __name__ == "__main__":
    main(outcome, __doc__)
