"""The seconds that each command takes, start-up included, on a usual study and on one with ten times the unknowns."""

import tempfile
from pathlib import Path

from scale import Size, write
from timing import measure


def seconds(*arguments: object, status: int = 0, ranks: int = 1) -> float:
    return measure("-m", "pdeopt", *arguments, status=status, ranks=ranks).seconds


def timings(folder: Path, cells: int) -> dict[str, float]:
    study, _ = write(folder, Size(cells=cells), 0)
    text = study.read_text()
    (folder / "given.toml").write_text(text.replace("count =", "given = [[0.3, 0.6, 1]], count ="))
    (folder / "mistake.toml").write_text(text.replace("cells", "cels"))
    (folder / "control.toml").write_text(
        text.replace('readings = { file = "readings.csv"', 'target = { value = "x * y"')
    )
    return {
        "`--help`": seconds("--help"),
        "`run`, with a misspelt key": seconds("run", folder / "mistake.toml", status=2),
        "`init`": seconds("init", "localisation", folder / "copy"),
        "`demo`": seconds("demo", "--out", folder / "demo"),
        "`simulate`": seconds("simulate", folder / "given.toml", "--out", folder / "simulated"),
        "`check`": seconds("check", study),
        "`run`, localisation": seconds("run", study, "--out", folder / "out"),
        "the same on 2 ranks": seconds("run", study, "--out", folder / "two", ranks=2),
        "`run`, source control": seconds("run", folder / "control.toml", "--out", folder / "control"),
        "`report`": seconds("report", folder / "out"),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as place:
        _, usual, large = (timings(Path(place, str(cells)), cells) for cells in (32, 128, 405))  # the first compiles
    print("| command | 128² | 405² |\n|---|---|---|")
    for name in usual:
        print(f"| {name} | {usual[name]:.2f} | {large[name]:.2f} |")
