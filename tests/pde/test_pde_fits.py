"""A user's own PDE, fitted to readings: any field, every comparison, priors, and how sure the fit is."""

import json

import numpy as np
import own_fits
import pytest
import ufl
from dolfinx import fem, mesh
from helpers import pdeopt as command
from mpi4py import MPI
from pde_cases import sensed, somewhere

import pdeopt
from pdeopt import InputError
from pdeopt.problems import Dirichlet, Misfit, Parameter, PdeProblem, Prior

X = np.linspace(0.07, 0.93, 12)
ROD = """
import numpy as np, ufl
from dolfinx import fem, mesh
from pdeopt.problems import *

def build(comm):
    msh = mesh.create_unit_interval(comm, 5)
    V = fem.functionspace(msh, ("Lagrange", 2))
    u, v = fem.Function(V), ufl.TestFunction(V)
    k, q = Parameter(msh, "k", 0.1, 10, log={log}), Parameter(msh, "q", 0.5, 4)
    F = (k * u.dx(0) * v.dx(0) - q * v) * ufl.dx
    X = np.linspace(0.07, 0.93, 40)
    noise = np.random.default_rng(0).standard_normal(40)
    return PdeProblem(F, u, [Dirichlet(0, lambda x: np.full(x.shape[1], True))], {objective})
"""
TEMPERATURES = "Misfit(u, points=X, values=X * (1 - X) + 0.01 * noise, sigma=0.01)"  # q/k = 2
FLUXES = "Misfit(k * u.dx(0), points=X, values=3 * (0.5 - X) + 0.02 * noise[::-1], sigma=0.02)"  # q = 3


def rod(objective):
    """-k u'' = q, whose solution q x (1 - x) / 2k the elements hold exactly."""
    msh = mesh.create_unit_interval(MPI.COMM_WORLD, 5)
    V = fem.functionspace(msh, ("Lagrange", 2))
    u, v = fem.Function(V), ufl.TestFunction(V)
    k, q = Parameter(msh, "k", 0.1, 10), Parameter(msh, "q", 0.5, 4)
    ends = Dirichlet(0, lambda x: np.full(x.shape[1], True))
    return PdeProblem((k * u.dx(0) * v.dx(0) - q * v) * ufl.dx, u, [ends], objective(u, k, q, msh))


def run_rod(folder, objective, log=False, **options):
    (folder / "rod.py").write_text(ROD.format(objective=objective, log=log))
    return pdeopt.run(folder / "rod.py", folder / "out", **{"report": False} | options)


def test_any_expression_is_read_at_the_sensors():
    def objective(u, k, q, msh):
        fields = k * u.dx(0), u**2, ufl.exp(u) * ufl.SpatialCoordinate(msh)[0]
        return [Misfit(field, points=X, values=0) for field in fields]

    u = 3 * X * (1 - X) / (2 * 1.5)
    with rod(objective) as problem:
        flux, square, other = problem.predict([1.5, 3]).values.reshape(3, -1)
    np.testing.assert_allclose([flux, square], [3 * (0.5 - X), u**2], atol=1e-12)
    np.testing.assert_allclose(other, np.exp(u) * X, rtol=1e-6)


@pytest.mark.parametrize("timed", [False, True])
def test_the_jacobian_of_the_predictions_is_that_of_differences(timed):
    with sensed(MPI.COMM_WORLD, timed) as problem:
        x = somewhere(problem)
        jacobian, steps = problem.predict(x).jacobian(), 1e-4 * np.eye(len(x))
        differences = [(problem.predict(x + h).values - problem.predict(x - h).values) / 2e-4 for h in steps]
    np.testing.assert_allclose(jacobian, np.transpose(differences), atol=1e-7)


@pytest.mark.parametrize(
    ("prior", "value"),
    [
        (lambda k, q, msh: Prior(ufl.ln(k), 0, 0.5), np.log(1.5) ** 2 / 0.5),
        (lambda k, q, msh: 3 * Prior(ufl.as_vector([k, q]), [1, 2], [0.5, 2]), 3 * (1 + 0.25) / 2),
        (lambda k, q, msh: 0.1 * (k - 1) ** 2 + q * q / 4, 0.025 + 2.25),
        (lambda k, q, msh: 2 * (q - 1) ** 2 * ufl.dx(msh), 8),
    ],
)
def test_a_prior_leaves_gauss_newton_on(prior, value):
    with rod(lambda u, k, q, msh: [Misfit(u, points=X, values=X * (1 - X), sigma=0.1), prior(k, q, msh)]) as problem:
        x = [1.5, 3]
        assert problem.value(x) == pytest.approx(value)
        assert problem.residuals(x) @ problem.residuals(x) / 2 == pytest.approx(value)
        np.testing.assert_allclose(problem.residuals(x) @ problem.jacobian(x), problem.gradient(x), atol=1e-9)


@pytest.mark.parametrize(
    ("objective", "named"),
    [
        (lambda u, k, q, msh: Misfit(u, points=X, values=1) + Prior(k, 1, 1), "sigma"),
        (lambda u, k, q, msh: Prior(u, 1, 1), "parameters alone"),
        (lambda u, k, q, msh: Prior(k, 1, 0), "positive"),
        (lambda u, k, q, msh: Misfit(u, points=X, values=1, misfit="robst"), "did you mean 'robust'"),
        (lambda u, k, q, msh: Misfit(u, points=X, values=1, background="per-sensor"), "no sensor has two"),
        (lambda u, k, q, msh: Misfit(u, points=X, values=-1, misfit="log"), "no logarithm"),
    ],
)
def test_refused(objective, named):
    with pytest.raises(InputError, match=named):
        rod(objective)


@pytest.mark.parametrize("objective", [TEMPERATURES, "Misfit(u, points=X, values=X * (1 - X))"])
@pytest.mark.parametrize("log", [False, True])
def test_a_ratio_alone_leaves_both_parameters_undetermined(tmp_path, objective, log):
    result = run_rod(tmp_path, objective, log)
    assert (result["verdict"], result["undetermined"]) == ("undetermined", ["k", "q"])
    assert result["parameter_interval"] == {"k": pytest.approx([0.1, 10]), "q": [0.5, 4]}


def test_standard_deviations_and_correlations_are_those_of_the_exact_model(tmp_path, capsys):
    result = run_rod(tmp_path, f"1e-3 * ({TEMPERATURES} + {FLUXES})", report=True)
    (k, q), x = result["x"], np.linspace(0.07, 0.93, 40)
    J = np.r_[np.c_[-q / k, np.ones(1)] * (x * (1 - x) / (2 * k) / 0.01)[:, None], np.c_[0 * x, (0.5 - x) / 0.02]]
    covariance = np.linalg.inv(J.T @ J)
    std = np.sqrt(np.diag(covariance))
    assert (result["verdict"], result["undetermined"], result["converged"]) == ("explained", [], True)
    assert list(result["parameter_std"].values()) == pytest.approx(std, rel=1e-3)
    assert result["correlations"][0][1] == pytest.approx(covariance[0, 1] / std.prod(), rel=1e-3)
    assert sum(result["terms"].values()) == pytest.approx(result["objective"])
    assert "Explained: the model fits the readings, with k = 1.5" in capsys.readouterr().out
    page = (tmp_path / "out/report.html").read_text()
    assert all(f"<h2>{title}</h2>" in page for title in ("The state", "The fit", "Terms of the objective", "Stages"))


@pytest.mark.parametrize("sigma", [0.01, None])
def test_a_wrong_model_is_unexplained(tmp_path, sigma):
    lopsided = f"Misfit(k * u, points=X, values=X**2 * (1 - X) + 0.01 * noise, sigma={sigma})"
    assert run_rod(tmp_path, lopsided)["verdict"] == "unexplained"


def test_a_bound_that_is_reached_is_named(tmp_path):
    result = run_rod(tmp_path, f"{TEMPERATURES} + {FLUXES.replace('3 *', '5 *')}")
    assert result["bounds_reached"] == {"q": "upper"}
    assert any("q is at its upper bound" in warning for warning in result["warnings"])


def test_a_fit_that_was_cut_short_claims_nothing(tmp_path):
    result = run_rod(tmp_path, f"{TEMPERATURES} + {FLUXES}", budget=1)
    assert (result["converged"], result["verdict"], result["parameter_interval"]["q"]) == (
        False,
        "undetermined",
        [0.5, 4],
    )


@pytest.mark.parametrize("kind", own_fits.KINDS)
def test_noisy_fits_are_within_their_standard_deviations(tmp_path, kind):
    result, (truth, _) = own_fits.fit(tmp_path, kind, seed=1), own_fits.KINDS[kind]
    assert result["verdict"] == "explained"
    for name, true in truth.items():
        assert abs(result["parameters"][name] - true) < 3.5 * result["parameter_std"][name] < 0.3 * true


def test_ranks_give_the_same_intervals(tmp_path):
    objective = TEMPERATURES.replace("sigma=0.01", "misfit='robust'") + " + " + FLUXES
    alone = run_rod(tmp_path, objective)
    assert "robust weights" in [stage["name"] for stage in alone["stages"]]
    for split in (1, 2):
        command("run", tmp_path / "rod.py", "--out", tmp_path / str(split), "--ranks-per-solve", split, ranks=2)
        together = json.loads((tmp_path / str(split) / "result.json").read_text())
        assert together["parameter_std"] == pytest.approx(alone["parameter_std"], rel=1e-3)
