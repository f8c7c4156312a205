"""The study that reads the table of `write_readings`."""

import copy
import os
from pathlib import Path
from typing import Any

from pdeopt.readings.case import Case
from pdeopt.study.data_sections import TableFormat
from pdeopt.study.schema import OpenAirStudy

CANDIDATES = "simulated-candidates.csv"  # The keys of [readings] that describe the user's own table do not last.
# These describe the files that the written table replaces, or have been applied to its rows.
_SPENT = {*TableFormat.model_fields, "file", "sensors", "sensors_sheet", "select", "min_count"}


def study_of_written(document: dict[str, Any], folder: Path, case: Case, file: str) -> dict[str, Any]:
    """The TOML `document` of a study in `folder`, changed to read its readings as written to `file` somewhere else.

    In time, the wind's own table stays, since it holds between the readings too.
    """
    assert case.readings is not None
    document, readings, frame = copy.deepcopy(document), case.readings, case.frame
    given = {name: document.get(name, {}) for name in ("readings", "wind")}
    keeps_wind = "time" in document and "file" in given["wind"]
    for name in ({"readings"} if keeps_wind else {"readings", "wind"}) & document.keys():
        document[name] = {key: value for key, value in given[name].items() if key not in _SPENT}

    headers = dict(readings.headers)
    for key in case.study.wind.measured if case.study.wind else ():
        header = headers.pop(key)
        if not keeps_wind:
            document["wind"][key] = header
    document["readings"] |= {"file": file} | ({"columns": headers} if headers and not keeps_wind else {})
    if isinstance(case.study, OpenAirStudy):  # The weather's columns are written under their own names.
        for name, key in ("wind", "sigma_theta"), ("atmosphere", "obukhov_length"), ("atmosphere", "stability"):
            if any(header.startswith(key) for header in readings.carried):
                document[name].pop(key, None)
        document["readings"]["unit"] = str(frame.value)
    if "time" in document or readings.weather:  # timestamps are written as they were given
        clock = given["readings"] if keeps_wind else given["wind"] | given["readings"]
        document["readings"] |= {key: clock[key] for key in ("date_order", "timezone") if key in clock}
        document["readings"] |= {"stamp": readings.stamp} if readings.stamp else {}
    if frame.length:  # the headers that chose them may be gone
        document["units"] = {"length": str(frame.length), "time": str(frame.time)} | document.get("units", {})

    for table in (document.get("mesh"), document.get("physics", {}).get("velocity"), document.get("wind")):
        if isinstance(table, dict):
            table |= {key: os.path.abspath(folder / table[key]) for key in {"file", "profile"} & table.keys()}
    if case.candidates:
        document["sources"].pop("candidates_sheet", None)
        document["sources"]["candidates"] = CANDIDATES
    return document
