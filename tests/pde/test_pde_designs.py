"""Constraints, several equations, fields and moving meshes: Taylor tests, closed forms, and counts of solves."""

import json
from xml.etree import ElementTree

import basix.ufl
import design_cases
import numpy as np
import pytest
import ufl
from design_cases import CASES, chain, coefficient, heating, numbers, stabilised, top
from dolfinx import fem, mesh
from helpers import python
from mpi4py import MPI
from pde_cases import left, square
from petsc4py import PETSc
from ufl import dot, dx, grad

from pdeopt import InputError, SolveFailed, check_gradient, minimize
from pdeopt.meshes import Domain
from pdeopt.problems import (
    Constraint,
    Dirichlet,
    Field,
    Integral,
    Misfit,
    OverTime,
    Parameter,
    PdeProblem,
    TimeSteps,
    extend_inwards,
)
from pdeopt.problems.pde.terms import flatten

WORLD = MPI.COMM_WORLD


@pytest.fixture(scope="module")
def on_two_ranks():
    return json.loads(python(design_cases.__file__, ranks=2).stdout)


@pytest.mark.parametrize("name", CASES)
def test_every_output_has_taylor_order_two_on_one_rank_and_on_two(name, on_two_ranks):
    alone, shared = numbers(CASES[name](WORLD)), np.array(on_two_ranks[name])
    np.testing.assert_allclose(shared[:2], alone[:2], rtol=1e-8, atol=1e-11)
    for _, _, long, short in alone, shared:
        curved = np.abs(long) > 1e-11  # The others are linear, and their derivatives right to rounding.
        assert curved[0] and long[curved] / short[curved] == pytest.approx(16, rel=0.1)


@pytest.mark.parametrize(("pointwise", "solves"), [(False, 2 * 2), (True, 2 * 4)])
def test_one_solve_serves_all_and_gradients_take_the_fewer_of_adjoints_and_tangents(pointwise, solves):
    """Each walk has two blocks to solve. There are 4 parameters, and 2 outputs that need a solve, or 7."""
    with chain(WORLD, pointwise) as problem:
        x = problem.bounds @ [0.5, 0.5]
        problem.value(x)
        assert len(problem.constraint_values(x)) == 1 + 5 * pointwise and problem.solves == 2
        assert problem.gradient(x).any() and problem.constraint_jacobian(x).any() and problem.solves == 2 + solves
        assert [(limit.size, limit.free) for limit in problem.limits[:2]] == [(1, False), (2, True)]
        values, jacobian = problem.free_constraints([2, 3, 5, 7])
        assert values.tolist() == [6, 5] and jacobian.tolist() == [[3, 2, 0, 0], [0, 0, 1, 0]]
        assert problem.solves == 2 + solves and abs(fem.assemble_scalar(fem.form(problem.u[1] * dx))) < 1e-14


def test_load_cases_share_their_factors_and_give_the_sum_of_their_own_problems():
    msh, u, v, _ = square()
    k, wall = Parameter(msh, "k", 0.1, 1), Dirichlet(0, left)
    states = [fem.Function(u.function_space) for _ in range(3)]
    forms = [(k * dot(grad(w), grad(v)) - fem.Constant(msh, 1.0 + i) * v) * dx for i, w in enumerate(states)]
    PETSc.Log.begin()
    factorisations = PETSc.Log.Event("MatLUFactorNum")
    before = factorisations.getPerfInfo()["count"]
    with PdeProblem(forms, states, [wall] * 3, sum(w**2 * dx for w in states)) as problem:
        value, (slope,) = problem.value([0.5]), problem.gradient([0.5])
    assert factorisations.getPerfInfo()["count"] == before + 1
    assert value == pytest.approx((1 + 4 + 9) * fem.assemble_scalar(fem.form(states[0] ** 2 * dx)))
    assert slope == pytest.approx(-2 * value / 0.5) and value == pytest.approx(14 * 4 * 2 / 15, rel=0.02)
    with PdeProblem(forms, states, [wall, wall, Dirichlet(0, top)], sum(w**2 * dx for w in states)) as problem:
        assert problem.value([0.5]) == pytest.approx(value)  # By symmetry; but the third has factors of its own.
    assert factorisations.getPerfInfo()["count"] == before + 3 and states[2].x.array != pytest.approx(
        3 * states[0].x.array
    )


@pytest.mark.parametrize("build", [coefficient, heating])
def test_the_hessian_is_the_derivative_of_the_gradient(build):
    with build(WORLD) as problem:
        design = problem.design
        x = np.concatenate([control.start for control in design.controls])
        v, w = np.random.default_rng(0).uniform(-1, 1, (2, len(x)))
        difference = (design.gradient(x + 1e-4 * v) - design.gradient(x - 1e-4 * v)) / 2e-4
        np.testing.assert_allclose(design.hessian(x, v), difference, atol=1e-7 * np.abs(difference).max())
        assert w @ design.hessian(x, v) == pytest.approx(v @ design.hessian(x, w))


def test_a_volume_needs_no_solve():
    with coefficient(WORLD) as problem:
        x = np.concatenate([control.start for control in problem.design.controls])
        assert [control.log for control in problem.design.controls] == [True, False, False]
        assert problem.design.evaluate(x).scalars == pytest.approx([0.1])
        before = problem.solves
        assert problem.design.gradient(x, 0, np.ones(1)).sum() == pytest.approx(1) and problem.solves == before


def test_checkpoints_give_the_same_for_several_equations_and_a_control_in_time():
    whole, short = heating(WORLD), heating(WORLD, memory=3000)
    np.testing.assert_allclose(numbers(short)[:2], numbers(whole)[:2], rtol=1e-10)
    assert short.solves > whole.solves and short.design.hessian is None


def test_what_is_linear_in_a_field_is_assembled_once_and_stays_exact(monkeypatch, tmp_path):
    msh, u, v, _ = square()
    f, weight = Field(fem.functionspace(msh, ("DG", 0)), "source"), fem.Constant(msh, 1.0)
    objective = (weight * u**2 + f**2) * dx
    exact, rng = fem.form(objective), np.random.default_rng(0)
    F = (dot(grad(u), grad(v)) - f * v) * dx
    with PdeProblem(F, u, Dirichlet(0, left), objective, continuation={weight: [1, 5]}) as problem:
        for step, scale in (0, 1), (0, 1e-9), (1, 1e-9), (1, 1):
            problem.design.take_step(step)
            value = problem.design.evaluate(scale * rng.random(72)).objective
            assert value == pytest.approx(fem.assemble_scalar(exact), rel=1e-12, abs=0)
        assert weight.value == 5 and len(problem.design.steps) == 2
        problem.write(tmp_path)
        for name in "assemble_scalar", "assemble_vector", "petsc.assemble_matrix":
            monkeypatch.setattr(f"dolfinx.fem.{name}", None)
        x = rng.random(72)
        assert problem.gradient(x) @ x == pytest.approx(2 * problem.value(x))
    assert {item.get("Name") for item in ElementTree.parse(tmp_path / "state.xdmf").iter("Attribute")} == {
        "source",
        "u",
    }


def test_a_stretched_rod_in_closed_form():
    """-u'' = 1 with u = 0 at x = 0 gives u = L x - x²/2, which the elements hold exactly."""
    msh, u, v, x = square(n=2, element=("Lagrange", 2))
    length, nodes = Parameter(msh, "length", -1, 3), msh.geometry.x.copy()
    moved = extend_inwards(msh, Dirichlet(ufl.as_vector([(length - 1) * x[0], 0]), lambda x: x[0] < 2))
    F, objective = (dot(grad(u), grad(v)) - v) * dx, u * dx + Misfit(u, points=[(0.5, 0.3)], values=0)
    for _ in range(2):  # The second problem starts from the mesh at rest, and not from where the first has left it.
        with PdeProblem(F, u, Dirichlet(0, left), objective, displacement=moved) as problem:
            for wrong, cause in (-0.5, "inverts 8 of"), (0.4, "point 1 is outside"), (0.4, "point 1 is outside"):
                with pytest.raises(SolveFailed, match=cause):
                    problem.value([wrong])
            assert problem.value([2]) == pytest.approx(8 / 3 + 0.875**2 / 2)
            assert problem.gradient([2]) == pytest.approx([4 + 0.875 * 0.5])
        np.testing.assert_allclose(msh.geometry.x, nodes * [2, 1, 1], atol=1e-14)


def test_a_boundary_without_a_condition_stays_still_and_one_with_a_single_component_slides():
    with stabilised(WORLD) as problem:
        nodes = problem.u.function_space.mesh.geometry.x
        x, y, _ = (rest := nodes.copy()).T
        problem.value([0.1, 0.2])
    shift, inner = nodes - rest, (y > 0.01) & (y < 0.99)
    assert not shift[(y < 0.01) | ((x > 0.99) & inner)].any() and not shift[x < 0.01, 0].any()
    assert (shift[inner & (x < 0.99), 1] > 0).all() and shift[y > 0.99, 1] == pytest.approx(
        0.2 + 0.2 * x[y > 0.99] ** 2
    )


def test_an_upwind_flux_with_a_conditional():
    """The numbers are those of the same flux written with abs."""
    msh, u, v, x = square(n=4, element=("DG", 1))
    before, b = fem.Function(u.function_space), Parameter(msh, "b", [0.2, -0.4], [1, 0.5])
    bn = dot(b, ufl.FacetNormal(msh))
    F = ((u - before) / 0.05 * v - u * dot(b, grad(v))) * dx + ufl.max_value(bn, 0) * u * v * ufl.ds
    F += bn("+") * ufl.conditional(bn("+") > 0, u("+"), u("-")) * ufl.jump(v) * ufl.dS
    time = TimeSteps(before, 0.05, 4, initial=ufl.sin(3 * x[0]) * x[1])
    with PdeProblem(F, u, [], (u - x[0]) ** 2 * dx + ufl.jump(u) ** 2 * ufl.dS, time=time) as problem:
        found = [problem.value([0.68, 0.14]), *problem.gradient([0.68, 0.14])]
    assert found == pytest.approx([0.1350398140, -0.03631655, 0.05762159], rel=1e-6)


def test_a_logged_series_gives_what_its_formula_does():
    msh, u, v, _ = square(n=2)
    old, t, k = fem.Function(u.function_space), fem.Constant(msh, 0.0), Parameter(msh, "k", 0.5, 2)
    times = np.linspace(0, 3, 301)
    logged = 1 + np.sin(5 * times)
    hats = sum(
        g * ufl.max_value(0, 1 - abs(t - s) / 0.01) for s, g in zip(times.tolist(), logged.tolist(), strict=True)
    )
    F, found = ((u - old) / 0.1 * v + k * dot(grad(u), grad(v))) * dx, []
    for wall in 1 + ufl.sin(5 * t), hats, lambda x: np.interp(t.value, times, logged):
        with PdeProblem(F, u, Dirichlet(wall, left), u * dx, time=TimeSteps(old, 0.1, 30, t=t)) as problem:
            found.append([problem.value([1]), *problem.gradient([1])])
        assert found[-1] == pytest.approx(found[0], rel=1e-9)


def test_a_state_without_a_time_derivative_follows_a_python_function_of_the_time():
    """w is its boundary value everywhere, and u gains k w at each of three steps."""
    msh, u, v, _ = square(n=2)
    w, old = fem.Function(u.function_space), fem.Function(u.function_space)
    k, t = Parameter(msh, "k", 0, 1), fem.Constant(msh, 0.0)
    forms, time = [dot(grad(w), grad(v)) * dx, (u - old - k * w) * v * dx], TimeSteps([None, old], 1, 3, t=t)
    for wall, total, solves in (lambda x: t.value, 6, 6), (lambda x: float(t.value == 2), 1, 6), (lambda x: 2, 6, 4):
        with PdeProblem(forms, [w, u], [Dirichlet(wall, left), []], u * dx, time=time) as problem:
            assert problem.value([0.5]) == pytest.approx(total / 2) and problem.solves == solves
            assert problem.gradient([0.5]) == pytest.approx([total])


def test_a_parameter_may_multiply_a_sum_over_time():
    """u gains k at each of three steps, so the sum is 6 k."""
    msh, u, v, _ = square(n=2)
    old, k = fem.Function(u.function_space), Parameter(msh, "k", 0, 1)
    objective = u * dx + k * (2 * OverTime(u * dx))
    with PdeProblem((u - old - k) * v * dx, u, [], objective, time=TimeSteps(old, 1, 3)) as problem:
        assert [problem.value([0.5]), *problem.gradient([0.5])] == pytest.approx([1.5 + 3, 3 + 12])


def test_a_symmetric_tensor_has_bounds_for_its_distinct_components():
    msh, *_ = square(n=2)
    tensor = Field(fem.functionspace(msh, ("DG", 0, (2, 2), True)), "K", -1, ((3, 1), (1, 5)))
    assert tensor.x.array.tolist() == [1, 0, 2] * 8


def test_a_mixed_state_may_start_from_a_function_or_a_number():
    msh, *_ = square(n=2)
    W = fem.functionspace(msh, basix.ufl.mixed_element([basix.ufl.element("P", "triangle", 1)] * 2))
    w, old, first, k = fem.Function(W), fem.Function(W), fem.Function(W), Parameter(msh, "k", 0, 1)
    first.sub(1).interpolate(lambda x: x[0])
    F = dot(w - k * old, ufl.TestFunction(W)) * dx
    for initial, mean in (first, 0.5), (3, 3):
        with PdeProblem(F, w, [], w[1] * dx, time=TimeSteps(old, 1, 2, initial=initial)) as problem:
            assert problem.value([0.5]) == pytest.approx(mean / 4)


def test_a_marker_may_be_true_everywhere_a_start_an_array_and_a_displacement_a_tuple():
    _, u, v, x = square(n=1)
    f = Field(u.function_space, "f", start=np.full(4, 2.0))
    with PdeProblem(u * v * dx, u, Dirichlet(f, lambda x: True), u * dx, displacement=(x[0] / 2, 0)) as problem:
        assert problem.value(f.x.array) == pytest.approx(2 * 1.5)


def test_a_series_may_be_one_number_for_each_step():
    with heating(WORLD) as problem:
        problem._statement.fields[0].series = [1, 2, 3, 4, 5]
        assert problem.design.controls[0].start.tolist() == np.repeat([1, 2, 3, 4, 5], 25).tolist()


def test_a_field_beside_data_may_reach_the_state_through_an_integral_or_be_declared_idle():
    msh, u, v, _ = square(n=2)
    f, data = Field(u.function_space, "f", start=2), fem.Function(u.function_space)
    for source, expected in (Integral(f * dx), 4), (fem.Constant(msh, 0.0) * f, 2):
        with PdeProblem((u - data - source) * v * dx, u, [], [u * dx, f * dx]) as problem:
            assert problem.value(np.full(9, 2.0)) == pytest.approx(expected)


def test_a_field_beside_data_may_be_written_to_and_after_its_first_problem_copied():
    _, u, v, _ = square(n=2)
    f, data = Field(u.function_space, "f"), fem.Function(u.function_space)
    f.interpolate(lambda x: x[0])
    f.x.array[:] += np.ones(len(f.x.array))
    for expected in 1.5, 3:
        with PdeProblem(
            (u - data - f) * v * dx, u, [], {"mean": u * dx, "none": [0 * Integral(f * dx)] * 2}
        ) as problem:
            assert problem.describe_state(f.x.array)[0] == pytest.approx({"mean": expected, "none 1": 0, "none 2": 0})
        data.interpolate(f)


def test_a_field_may_have_the_name_of_the_state(tmp_path):
    _, y, v, _ = square(n=2)
    u = Field(y.function_space, "u", start=1)
    with PdeProblem((y - u) * v * dx, y, [], y * dx) as problem:
        with pytest.raises(InputError, match="x is a Function"):
            problem.value(u)
        problem.value(u.x.array)
        problem.write(tmp_path)
    written = ElementTree.parse(tmp_path / "state.xdmf").iter("Attribute")
    assert [item.get("Name") for item in written] == ["u", "u_state"]


def test_a_field_of_one_number_may_move_the_mesh_and_have_its_bounds_changed():
    msh, u, v, x = square(n=2)
    growth = Field(fem.functionspace(msh, basix.ufl.real_element("triangle", ())), "growth", -0.5, 1)
    with PdeProblem((u - 1) * v * dx, u, [], (Integral(u * dx) - 2) ** 2, displacement=growth * x) as problem:
        assert minimize(problem).x == pytest.approx([2**0.5 - 1])
        growth.x.array[:], growth.upper[:] = 0, 0.25
        assert minimize(problem).x.tolist() == [0.25]


def test_a_long_sum_of_terms_keeps_their_order_and_factors():
    k = Parameter(square(n=2)[0], "k", 0, 1)
    terms = [OverTime(k) for _ in range(2000)]
    assert flatten([3 * sum(terms), k]) == [(3, term) for term in terms] + [(1, k)]


def test_an_integral_in_an_equation_and_a_target_for_another():
    """The source is scaled to a total of 1, so u has the integral 1 / k whatever its shape."""
    msh, u, v, x = square()
    k, tilt = Parameter(msh, "k", 0.5, 2), Parameter(msh, "tilt", 0, 1)
    source, total = 1 + tilt * x[0], Integral(u * dx)
    F = (k * u - source / Integral(source * dx)) * v * dx
    with PdeProblem(F, u, [], (total - 0.25) ** 2, constraints=Constraint(2 * (u * dx), 1, 1)) as problem:
        assert [problem.value([2, 0.3]), *problem.gradient([2, 0.3])] == pytest.approx([1 / 16, -1 / 8, 0])
        assert total.value == pytest.approx(0.5) and problem.constraint_jacobian([2, 0.3])[0] == pytest.approx(
            [-0.5, 0]
        )


def test_arithmetic_agrees_with_ufl_and_with_differences():
    msh, u, v, _ = square()
    p, data = Parameter(msh, "p", np.zeros((2, 2)), 1), fem.Constant(msh, (0.3, 0.8))
    a, b = p[0, 0] * p[1, 1], p[0, 1]
    functions = ufl.sqrt, ufl.exp, ufl.ln, ufl.sin, ufl.cos, ufl.tan, ufl.sinh, ufl.cosh, ufl.tanh, ufl.erf
    rows = [f(a) for f in (*functions, ufl.asin, ufl.acos, ufl.atan)]
    rows += [f(1, a) for f in (ufl.bessel_J, ufl.bessel_Y, ufl.bessel_I, ufl.bessel_K)]
    rows += [a**b, a / b, abs(a - b), (a - 2) ** 2, ufl.atan2(a, b), ufl.max_value(a, b), ufl.min_value(a, b)]
    rows += [
        ufl.det(p),
        ufl.inner(p * data, data),
        ufl.conditional(a > b, (a - b) ** 2, 0),
        sum(a**n for n in range(300)),
    ]
    limit = Constraint(ufl.as_vector(rows), upper=1)
    with PdeProblem((u - data[0]) * v * dx, u, [], u * dx, constraints=limit) as problem:
        for x in np.random.default_rng(0).uniform(0.2, 0.9, (4, 4)):
            values, jacobian = problem.free_constraints(x)
            given = {p: x.reshape(2, 2).tolist(), data: data.value.tolist()}
            assert values[:-1] == pytest.approx([row((), given) for row in rows[:-1]], rel=1e-12)
            ahead, behind = ([problem.free_constraints(x + h)[0] for h in step * np.eye(4)] for step in (1e-6, -1e-6))
            np.testing.assert_allclose(jacobian.T, np.subtract(ahead, behind) / 2e-6, rtol=1e-6, atol=1e-8)


def test_the_check_of_fields_finds_one_wrong_node_and_leaves_the_start(monkeypatch):
    with coefficient(WORLD) as problem:
        design = problem.design
        starts, right = [control.start for control in design.controls], design.gradient
        result = check_gradient(problem, points=1, tolerance=1e-6)
        assert result.passed and len(result.names) == 5 and len(result.constraints) == 2, str(result)
        for control, start in zip(design.controls, starts, strict=True):
            assert np.array_equal(control.start, start)
        monkeypatch.setattr(design, "gradient", lambda x, *weights: right(x, *weights) * (np.arange(len(x)) != 9))
        result = check_gradient(problem, points=1)
        assert set(result.causes) == {"m (direction 1)", "m (direction 2)"} and not any(result.constraints.values())


def test_named_measures_may_overlap():
    msh, *_ = square(n=4)
    regions = {"low": lambda x: x[1] < 0.51, "left": lambda x: x[0] < 0.26}
    curves = {"wall": left, "lid": top, "seam": lambda x: np.isclose(x[0], 0.5)}
    groups = (
        {name: mesh.locate_entities(msh, dim, on) for name, on in kind.items()}
        for dim, kind in ((2, regions), (1, curves))
    )
    part = Domain(msh, "part.geo", *groups)
    form = 1 * part.dx("low") + 10 * part.dx("left") + 100 * part.dx("low", "left") + 1000 * part.dx()
    form += 1e4 * part.ds("wall", "lid") + 1e5 * part.ds("lid") + 1e6 * part.dS("seam")
    assert fem.assemble_scalar(fem.form(form)) == pytest.approx(0.5 + 2.5 + 62.5 + 1000 + 2e4 + 1e5 + 1e6, rel=1e-12)
    for name, message in ("seam", "use dS"), ("wal", "did you mean 'wall'"):
        with pytest.raises(InputError, match=message):
            part.ds(name)


def test_a_kink_in_the_objective_is_not_taken_for_a_straight_line():
    """The second derivative of abs is zero wherever UFL looks, as that of a linear term is."""
    msh, u, v, _ = square()
    f, rng = Field(fem.functionspace(msh, ("DG", 0)), "source"), np.random.default_rng(0)
    with PdeProblem((dot(grad(u), grad(v)) - f * v) * dx, u, Dirichlet(0, left), abs(f) * dx) as problem:
        for x in rng.uniform(-1, 1, (2, 72)):
            assert problem.value(x) == pytest.approx(np.abs(x).mean())
            assert problem.gradient(x) == pytest.approx(np.sign(x) / 72)
