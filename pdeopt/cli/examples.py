"""The shipped examples: `pdeopt init` copies one, and `pdeopt demo` runs one."""

import os
import shutil
from pathlib import Path

from pdeopt.errors import InputError, suggest

FOLDER = Path(__file__).parents[1] / "problems" / "examples"
DEMO = "localisation"


def examples() -> dict[str, Path]:
    """Return each example's study or model file, by name."""
    return {file.parent.name: file for file in sorted([*FOLDER.glob("*/study.toml"), *FOLDER.glob("*/model.py")])}


def catalogue() -> str:
    """Return a line for each example: its name, and the first line of its file."""
    firsts = {name: file.read_text("utf-8").splitlines()[0].strip('#" ') for name, file in examples().items()}
    return "\n".join(f"  {name:<{max(map(len, firsts))}}  {line}" for name, line in firsts.items())


def copy_example(name: str, folder: Path) -> Path:
    """Copy an example's files, and return the copy's study or model file."""
    if name not in (known := examples()):
        hint = suggest(name, known)
        raise InputError(f"there is no example {name!r}; {hint if hint.endswith('?') else ''}\n{catalogue()}")
    files = [file for file in known[name].parent.iterdir() if file.is_file()]
    for file in files:
        if os.path.lexists(folder / file.name):
            raise InputError(f"{folder / file.name} exists, and will not be overwritten; choose another folder")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            shutil.copyfile(file, folder / file.name)
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}; choose another folder") from None
    return folder / known[name].name
