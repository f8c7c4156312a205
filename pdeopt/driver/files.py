"""A run's stored files: their names, writing one so that a kill never leaves half of it, and reading one back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pdeopt.errors import InputError

FORMAT = 1  # The version of all these files. docs/runs.md and docs/results.md describe them.
RUN, JOURNAL, RESULT, REPORT = "run.json", "journal.jsonl", "result.json", "report.html"
PICTURE, DESIGN = "site.npz", "design.npz"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then takes the place of `path` in one step. Readers see the old file or the new."""
    draft = path.with_name(f".pdeopt-draft-{path.name}")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_format(where: Path | str, version: object) -> None:
    if version != FORMAT:
        raise InputError(f"{where}: format {version!r:.20} is not {FORMAT}; use a newer pdeopt")


def read_arrays(path: Path, remedy: str) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file. The message about one that is missing or damaged ends with the `remedy`."""
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
            if name := file.zip.testzip():  # NumPy trusts an array's header, and may stop short of its checksum.
                raise ValueError(f"{name} has a wrong checksum")
            arrays = dict(file)
        version = arrays["format"].tolist()
    except Exception as error:  # A damaged archive raises a dozen kinds.
        raise InputError(f"{path} cannot be read ({error!s:.80}); {remedy}") from None
    require_format(path, version)
    return arrays
