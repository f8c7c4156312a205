"""Wall seconds of the quick commands, and of a run on one and two ranks. `scale.py` has the others."""

import tempfile
from pathlib import Path

from scale import Size, write
from timing import measure


def seconds(*arguments: object, status: int = 0, ranks: int = 1) -> float:
    return measure("-m", "pdeopt", *arguments, status=status, ranks=ranks).seconds


def timings(folder: Path, cells: int) -> dict[str, float]:
    study, _ = write(folder, Size(cells=cells), 0)
    text = study.read_text()
    (folder / "mistake.toml").write_text(text.replace("cells", "cels"))
    return {
        "`--help`": seconds("--help"),
        "`run`, with a misspelt key": seconds("run", folder / "mistake.toml", status=2),
        "`init`": seconds("init", "localisation", folder / "copy"),
        "`demo`": seconds("demo", "--out", folder / "demo"),
        "`run`, localisation": seconds("run", study, "--out", folder / "out"),
        "the same on 2 ranks": seconds("run", study, "--out", folder / "two", ranks=2),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        _, usual, large = (timings(Path(place, str(cells)), cells) for cells in (32, 128, 405))  # the first compiles
    print("| command | 128² | 405² |\n|---|---|---|")
    for name in usual:
        print(f"| {name} | {usual[name]:.2f} | {large[name]:.2f} |")
