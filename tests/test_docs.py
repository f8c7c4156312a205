"""The manual is true: its examples run, its links lead somewhere, and the layers import as it says."""

import ast
import json
import re
import shlex
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from helpers import CHECKOUT, command, python, warm
from study_runs import build

import pdeopt
from pdeopt.cli.examples import examples

DOCS = CHECKOUT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), flags=re.DOTALL)


def start():
    return shlex.join(command(*warm(["-m", "pdeopt"])))


def shell(script, folder):
    script = f'pdeopt() {{ {start()} "$@"; }}\n{script}'
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, timeout=200, capture_output=True)


def test_the_readme(tmp_path):
    shell(blocks("../README.md", "sh")[1], tmp_path)
    assert len(json.loads((tmp_path / "results/result.json").read_text())["sources"]) == 2
    (tmp_path / "mine/study.toml").write_text(blocks("../README.md", "toml")[0])
    assert python("-c", blocks("../README.md", "python")[0], cwd=tmp_path).stdout == blocks("../README.md", "text")[0]


def test_the_command_for_several_ranks(tmp_path):
    shell("pdeopt init localisation .", tmp_path)
    shell(
        blocks("clusters.md", "sh")[0].replace("run_scripts/in-env", "timeout 150").replace("pdeopt", start()), tmp_path
    )
    result = json.loads((tmp_path / "results/result.json").read_text())
    assert (result["ranks"], len(result["sources"])) == (8, 3)


def test_the_tutorial(tmp_path):
    shell("".join(blocks("tutorial.md", "sh")), tmp_path)
    leaks, reversed_wind, small, first, counted, trial = (
        json.loads((tmp_path / folder / "result.json").read_text())
        for folder in ("leaks", "mistaken", "plan-results", "found/earlier/1", "found", "trial-results")
    )
    np.testing.assert_allclose([source["strength"] for source in leaks["sources"]], [1.3, 0.7], rtol=0.1)
    assert reversed_wind["verdict"] == "unexplained" and "reversed" in reversed_wind["causes"][0]
    assert small["total"]["strength"] == pytest.approx(0.2, rel=0.1)
    assert [entry["count"] for entry in counted["counts"]] == [0, 1, 2, 3, 4, 5]
    np.testing.assert_allclose(counted["x"], first["x"], atol=1e-3)
    assert counted["solves"] < first["solves"]
    assert trial["total"]["strength_std"] / first["total"]["strength_std"] == pytest.approx(4, rel=0.35)


@pytest.mark.parametrize("recipe", blocks("studies.md", "toml"), ids=lambda text: text.split()[0])
def test_each_recipe_poses_a_problem_that_can_be_descended(tmp_path, recipe):
    example, changes = examples()["localisation"], tomllib.loads(recipe)
    tables = tomllib.loads(example.read_text()) | {"mesh": {"box": [[0, 0], [160, 100]], "cells": [24, 15]}} | changes
    table = np.genfromtxt(example.with_name("readings.csv"), delimiter=",", names=True, dtype=None, encoding="utf-8")
    columns = {name: table[name] for name in table.dtype.names}
    if "target" in tables:
        del tables["readings"]
    if "atmosphere" in tables:
        tables = {name: tables[name] for name in changes}
        wind = table["wind_x"] + 1j * table["wind_y"]
        columns |= {"speed": np.abs(wind), "direction": 270 - np.angle(wind, deg=True)}
    if "time" in tables:
        columns["t"] = np.repeat([0, 50, 100, 150], 14)
    if "atmosphere" in tables or len(tables["mesh"]["cells"]) == 3:
        columns["z"] = np.full(56, 1.5)
    problem = build(tmp_path, tables, columns)
    low, high = problem.bounds.T
    x = low + (high - low) * np.resize([0.25, 0.7, 0.2, 0.8], len(low))
    value, step = problem.value(x), problem.gradient(x) * (high - low) ** 2
    assert problem.value(x - 1e-3 * step / np.abs(step / np.maximum(high - low, 1e-9)).max()) < value


def test_the_gallery_shows_every_example():
    shown = re.findall(r"^### `(.*)`\n[^#]*\(images/\1\.png\)", (DOCS / "gallery.md").read_text(), flags=re.MULTILINE)
    assert sorted(shown) == sorted(examples())


def test_the_key_reference_is_that_of_the_schema():
    assert python(CHECKOUT / "run_scripts/study_reference.py").stdout == (DOCS / "study-keys.md").read_text()


@pytest.mark.parametrize("page", [CHECKOUT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", file.read_text(), flags=re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
    assert page.name == "README.md" or f"docs/{page.name}" in (CHECKOUT / "README.md").read_text()


def imports(source):
    """The libraries that it imports, and the parts of pdeopt. A public name counts as the module that defines it."""
    for node in ast.walk(ast.parse(source)):
        modules = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            modules = [f"{'.' * node.level}{node.module or ''}.{name}" for name in modules]
        for top, *rest in (module.split(".") for module in modules):
            if top == "pdeopt":
                yield pdeopt._HOMES.get(rest[0], rest[0]).partition(".")[0] if rest else "pdeopt"
            elif top not in sys.stdlib_module_names:
                yield top


LAYERS = dict(
    re.findall(r"^\| `([\w/]+)/` \|[^|]*\| (.*) \|$", (DOCS / "architecture.md").read_text(), flags=re.MULTILINE)
)
EVERYWHERE = {
    "errors",
    "installation",
    "problem",
    "design",
    "space",
    "formula",
    "wording",
    "__version__",
    "numpy",
    "scipy",
}


def forbidden(folder, source):
    allowed = {*re.findall(r"`(\w+)`", LAYERS[folder]), folder.rpartition("/")[2], *EVERYWHERE}
    return sorted(set(imports(source)) - allowed)


@pytest.mark.parametrize("package", sorted(init.parent.name for init in CHECKOUT.glob("pdeopt/*/__init__.py")))
def test_each_layer_imports_only_what_the_architecture_allows(package):
    folder = package if package in ("problems", "meshes") else f"pdeopt/{package}"
    files = [file for file in (CHECKOUT / folder).rglob("*.py") if "examples" not in file.parts]
    faults = {file.name: names for file in files if (names := forbidden(folder, file.read_text()))}
    assert faults == {}


def test_each_larger_package_lists_its_modules():
    inits = [init for top in ("pdeopt/*", "problems/*", "meshes/*") for init in CHECKOUT.glob(f"{top}/**/__init__.py")]
    for init in inits:
        modules = {file.stem for file in init.parent.glob("[!_]*.py")}
        listed = set(re.findall(r"\w+", init.read_text().split('"""')[1])) if len(modules) >= 10 else modules
        assert modules <= listed, init


@pytest.mark.parametrize(
    ("folder", "line"),
    [
        ("problems", "from pdeopt import minimize"),
        ("problems", "import pdeopt"),
        ("problems", "from pdeopt import engine"),
        ("problems", "from ..engine import lago"),
        ("problems", "from pdeopt.study.schema import Study"),
        ("pdeopt/inference", "from mpi4py import MPI"),
        ("pdeopt/inference", "import dolfinx.fem"),
    ],
)
def test_the_rule_catches_an_import_from_above(folder, line):
    assert forbidden(folder, line)


def test_problems_search_nothing_themselves():
    """Of the inference they use only the likelihoods, and of SciPy no optimiser."""
    text = "".join(file.read_text() for file in (CHECKOUT / "problems").rglob("*.py"))
    assert set(re.findall(r"pdeopt\.inference(?:\.| import )(\w+)", text)) == {"misfit", "model_fit", "strengths"}
    assert "optimize" not in text
