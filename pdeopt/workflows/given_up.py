"""The result of a run whose first group did not answer by the time limit, from its journal alone."""

from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.driver.files import RESULT
from pdeopt.driver.watch import Unanswered, unanswered_entries
from pdeopt.report import Results
from pdeopt.workflows.folder import write_json
from pdeopt.workflows.report import write_report

STOP = "a rank did not answer by the time limit"


def write_best_so_far(folder: Path, note: dict[str, Any]) -> str:
    """Write result.json and the report from the run's last note to its watcher. Return what to tell the user."""
    points = [Unanswered(*point) for point in note["unanswered"]]
    silence = [] if points else [f"The run did not answer by the time limit. It had come as far as: {note['status']}."]
    cause = " ".join([*map(str, points), *silence])
    if not note["has_folder"]:
        return f"{cause} Nothing was written; a set-up that is merely slow needs a longer limit."
    so_far = Results.read(folder, note["best"])
    if so_far.finished:  # It is of this sitting, or of the last one if the journal has not grown since.
        write_report(folder, say=lambda text: None)
        return f"{cause} {folder / RESULT} is up to date."
    content = {key: value for key, value in so_far.result.items() if key not in ("files", "first_bounds")}
    content |= {"whole": False, "stop": STOP, "failures": int(np.isnan(so_far.values).sum())}
    if content["x"] is not None:
        content["parameters"] = dict(zip(content["names"], content["x"], strict=False))
    write_json(folder / RESULT, content | unanswered_entries(points, silence))
    write_report(folder, say=lambda text: None)
    return f"{cause} The best so far is in {folder / RESULT}, and the same command resumes."
