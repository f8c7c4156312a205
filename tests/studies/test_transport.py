"""The discretisation, against exact solutions."""

import numpy as np
import pytest
from series import Series, columns_of
from study_runs import HALVES, SQUARE, changed, gmsh_file, simulate

NO_SOURCES = {"sources": {"width": 0, "given": []}}


def error(simulation, exact):
    return np.abs(simulation.field - exact(*simulation.transport.nodes.T)).max()


@pytest.mark.parametrize(
    ("velocity", "degree", "meshes"),
    [((1.0, 0.3), 1, (32, 64)), ((1.0, 0.3), 2, (24, 48)), ((1.0, 0.3, -0.5), 1, (10, 20))],
)
def test_order_of_convergence(tmp_path, velocity, degree, meshes):
    d = len(velocity)
    series = Series(0.09 if d == 3 else 0.06, 0.2, velocity, 0.7)
    given = [[*[0.48, 0.53, 0.5][:d], 1.5]]
    points = np.random.default_rng(0).uniform(0.02, 0.98, (1500, d))
    errors = []
    for cells in meshes:
        tables = changed(series.study(cells, 1), mesh={"degree": degree}, sources={"given": given})
        predicted = simulate(tmp_path, tables, columns_of(points)).predicted
        errors.append(np.linalg.norm(predicted - series.field(points, given)))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(degree + 1, abs=0.25)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ({"value": 2}, {"value": "0.5 + 0 * y"}),
        ({"flux": 1.3}, "open"),
        ({"flux": "1.3"}, {"transfer": 0.8, "ambient": 3}),
        ({"transfer": 2, "ambient": 1}, "wall"),
        ("open", {"value": 1}),
    ],
)
def test_each_boundary_kind_against_the_solution_in_one_dimension(tmp_path, left, right):
    K, v, k = 0.3, 0.9, 1.1
    rates = np.roots([K, -v, -k])

    def equation(condition, x, n):
        u = np.exp(rates * x)
        diffusion, data = K * rates * u * n, {} if isinstance(condition, str) else condition
        if "value" in data:
            return u, float(str(data["value"]).split()[0])
        if "transfer" in data:
            return diffusion + data["transfer"] * u, data["transfer"] * data["ambient"]
        if condition == "open" and v * n > 0:
            return diffusion, 0
        return diffusion - v * n * u, float(data.get("flux", 0))

    weights = np.linalg.solve(*map(np.array, zip(equation(left, 0, -1), equation(right, 1, 1), strict=True)))
    tables = NO_SOURCES | {
        "mesh": {"box": SQUARE, "cells": [40, 20], "degree": 2},
        "physics": {"diffusivity": K, "velocity": [v, 0], "decay": k},
        "boundary": {"default": "wall", "xmin": left, "xmax": right},
    }
    assert error(simulate(tmp_path, tables), lambda x, y: np.exp(np.outer(x, rates)) @ weights) < 1e-3


def test_regions_with_a_number_and_a_formula(tmp_path):
    tables = NO_SOURCES | {
        "mesh": {"file": gmsh_file(tmp_path / "halves.msh", HALVES), "degree": 2},
        "physics": {"diffusivity": {"west": 0.25, "2": "1 / (2 * x)"}},
        "boundary": {"default": "wall", "left": {"value": 0}, "right": {"flux": 1}},
    }
    assert error(simulate(tmp_path, tables), lambda x, y: np.where(x < 0.5, 4 * x, 1.75 + x**2)) < 1e-8


def test_diffusivity_by_axis_on_a_graded_box(tmp_path):
    exact = "4 * x^2 + y^2 - 2 * z^2"  # 0.5 * 8 + 2 * 2 - 2 * 4 = 0
    tables = NO_SOURCES | {
        "mesh": {"box": [[0, 0, 0], [1, 2, 1]], "cells": [6, 6, 5], "grading": [3, 1, 8], "focus": [0.4, 0, 0]},
        "physics": {"diffusivity": [0.5, 2, 2]},
        "boundary": {"default": {"value": exact}},
    }
    simulation = simulate(tmp_path, tables)
    assert error(simulation, lambda x, y, z: 4 * x**2 + y**2 - 2 * z**2) < 1e-10
    heights = np.diff(np.unique(simulation.transport.nodes[:, 2].round(12)))
    assert (np.diff(heights) > 0).all()
    assert heights[-1] / heights[0] == pytest.approx(8, rel=1e-6)


@pytest.mark.parametrize("degree", [1, 2])
def test_a_strong_wind_gives_the_plume_without_wiggles(tmp_path, degree):
    """At a Péclet number of 150, the field far downwind of a source is its profile across the wind, slightly spread."""
    K, width = 1e-4, 0.05
    tables = {
        "mesh": {"box": SQUARE, "cells": [32, 32 * 3 // degree], "degree": degree},
        "physics": {"diffusivity": K, "velocity": [1, 0]},
        "boundary": {"default": {"value": 0}},
        "sources": {"width": width, "given": [[0.25, 0.5, 1]]},
    }
    simulation = simulate(tmp_path, tables)
    x, y = simulation.transport.nodes.T
    variance = width**2 + 2 * K * np.abs(x - 0.25)
    plume = np.exp(-((y - 0.5) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    assert np.abs(simulation.field - plume)[(x > 0.5) & (x < 0.8)].max() < 0.03 * plume.max()
    assert np.abs(simulation.field[x < 0.05]).max() < 0.003 * plume.max()


def test_a_wind_that_converges_keeps_the_mass(tmp_path):
    tables = {
        "mesh": {"box": SQUARE, "cells": [24, 24]},
        "physics": {"diffusivity": 0.005, "velocity": ["0.5 - x", "sin(3 * x) * y"], "decay": 2},
        "boundary": {"default": "wall"},
        "sources": {"width": 0.01, "given": [[0.3, 0.6, 3]]},
    }
    assert simulate(tmp_path, tables).write(tmp_path) == pytest.approx(3 / 2, rel=1e-5)


def test_a_velocity_table_gives_the_field_of_its_formula(tmp_path):
    x, y = np.mgrid[0:1:5j, 0:1:4j].reshape(2, -1)
    np.savetxt(tmp_path / "wind.csv", np.c_[x, y, 1 + y, -x], delimiter=",", header="x,y,vx,vy", comments="")
    tables = changed(Series().study(16, 1), readings=None, sources={"given": [[0.4, 0.6, 1]]})
    by_formula = simulate(tmp_path, changed(tables, physics={"velocity": ["1 + y", "-x"]}))
    by_table = simulate(tmp_path, changed(tables, physics={"velocity": {"file": "wind.csv"}}))
    np.testing.assert_allclose(by_table.field, by_formula.field, atol=1e-10)


def test_a_beam_reads_the_mean_along_its_line(tmp_path):
    tables = NO_SOURCES | {
        "mesh": {"box": SQUARE, "cells": [6, 6], "degree": 2},
        "physics": {"diffusivity": 1},
        "boundary": {"default": {"value": "x^2 - y^2"}},
        "readings": {"file": "readings.csv", "scale": 2, "background": 10},
    }
    beams = {"x": [0, 0.2], "y": [0.5, 0.1], "x2": [1, 0.2], "y2": [0.5, 0.1]}
    np.testing.assert_allclose(simulate(tmp_path, tables, beams).predicted, [10 + 2 * (1 / 3 - 1 / 4), 10 + 2 * 0.03])
