"""Whatever would give a silent zero, or cannot be understood, is refused with its cause."""

import math
from contextlib import nullcontext
from types import SimpleNamespace

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem, mesh
from mpi4py import MPI
from pde_cases import left, square

from pdeopt import InputError
from pdeopt.problems import (
    Constraint,
    Dirichlet,
    Field,
    Integral,
    Misfit,
    OverTime,
    Parameter,
    PdeProblem,
    Pointwise,
    TimeSteps,
    extend_inwards,
)
from pdeopt.problems.pde.faults import refuse_faults


@pytest.fixture
def s():
    msh, u, v, x = square(n=32)
    k = Parameter(msh, "k", 0.1, 1)
    F = (ufl.dot(ufl.grad(u), ufl.grad(v)) - k * (x[0] - 0.5) * v) * ufl.dx
    return SimpleNamespace(msh=msh, V=u.function_space, u=u, v=v, x=x, k=k, F=F, old=fem.Function(u.function_space))


def source(s, f, measure=ufl.dx):
    return {"F": s.F - f * s.v * measure}


def copied(s):
    f = fem.Function(s.V)
    f.x.array[:] = s.k.value
    return f


def beside_its_copy(s, use):
    f, g = Field(s.V, "f", start=0.4), fem.Function(s.V)
    g.interpolate(f)
    return use(g) | {"objective": (s.u**2 + f**2) * ufl.dx}


def with_its_copy(s, fill):
    """The field and a function that is filled from it both stand in the equation."""
    f = Field(s.V, "f", start=0.4)
    fill(f, s.old)
    return source(s, f + s.old)


def cubed(f, g):
    g.interpolate(fem.Expression(f**3, g.function_space.element.interpolation_points))


def with_series(s, series, in_time=True):
    f = Field(s.V, "f", in_time=in_time)
    f.series = series
    return transient(s) | source(s, s.old - s.u + f)


def nested(s):
    table = s.k
    for n in range(400):
        table = ufl.conditional(s.x[0] > n / 400, n * s.k, table)
    return source(s, table)


def lifted_in_time(s):
    t = fem.Constant(s.msh, 0.0)
    lift = Dirichlet(lambda x: t.value * x[:2], left)
    return transient(s, t=t) | {"displacement": extend_inwards(s.msh, lift)}


def tagged(s):
    tags = mesh.meshtags(s.msh, 1, mesh.locate_entities_boundary(s.msh, 1, left), 7)
    return ufl.Measure("ds", s.msh, subdomain_data=tags)


def transient(s, **options):
    return source(s, s.old - s.u) | {"time": TimeSteps(s.old, 0.1, 10, **options)}


def two(s, F, bcs=()):
    return {"F": [s.F, F], "u": [s.u, s.old], "bcs": [Dirichlet(0, left), bcs]}


def moving(s):
    return {"displacement": s.k * s.x}


def limited(*quantity, **limits):
    return {"constraints": [Constraint(*quantity, **limits)]}


def changed_start(s):
    f = Field(s.V, "f", 0, 1)
    f.x.array[3] = 2
    return source(s, f)


def ramp(s, offset):
    """A smoothed max(0, -u), whose branches meet if the offset is 0.5e-4."""
    return ufl.conditional(-s.u > 1e-4, -s.u - offset, ufl.conditional(-s.u < 0, 0, s.u**2 / 2e-4))


REFUSED = {
    "has the state in the test": lambda s: source(s, ramp(s, 0.4e-4)),
    "the parameter k in the test": lambda s: source(s, ufl.conditional(ufl.lt(s.x[0], s.k), 1, 0)),
    "parameter k in the test of a conditional .or in ufl.sign": lambda s: source(s, ufl.sign(s.x[0] - s.k)),
    "the state in the test": lambda s: source(s, ufl.conditional(ufl.gt(s.u, 0.5), s.u, 2 * s.u)),
    "condition 1 has the parameter": lambda s: {"bcs": [Dirichlet(ufl.conditional(s.x[1] < s.k, 1, 0), left)]},
    "plain number": lambda s: source(s, math.exp(s.k)),
    "form holds NaN": lambda s: source(s, float(s.k.value)),
    "objective holds NaN": lambda s: {"objective": copied(s) * s.u * ufl.dx},
    "1 takes its values from a parameter": lambda s: {
        "bcs": [fem.dirichletbc(s.k, fem.locate_dofs_geometrical(s.V, left), s.V)]
    },
    "give a UFL expression": lambda s: {"bcs": [Dirichlet(lambda x: 1.0 * (x[1] < s.k.value), left)]},
    "not degrees of freedom": lambda s: {"bcs": [Dirichlet(0, fem.locate_dofs_geometrical(s.V, left))]},
    "idle stands nowhere": lambda s: {"parameters": [s.k, Parameter(s.msh, "idle", 0, 1)]},
    "q, which is not in parameters": lambda s: source(s, Parameter(s.msh, "q", 0, 1)) | {"parameters": [s.k]},
    "'k' twice": lambda s: source(s, Parameter(s.msh, "k", 0, 1)),
    "make each with Parameter": lambda s: {"parameters": [fem.Constant(s.msh, 1.0)]},
    r"c\[1\] are \(2, 1\)": lambda s: Parameter(s.msh, "c", [0, 2], 1),
    "two lists of one length": lambda s: Parameter(s.msh, "c", [0, 0], [1, 1, 1]),
    r"tag 99.*present are \[7\]": lambda s: source(s, 1, tagged(s)(99)),
    "subdomain_data": lambda s: source(s, 1, ufl.ds(1)),
    "no degree of freedom": lambda s: {"bcs": [Dirichlet(0, lambda x: x[0] > 2)]},
    "array of facet numbers": lambda s: {"bcs": [Dirichlet(0, [10**6])]},
    r"shape \(2,\)": lambda s: {"bcs": [Dirichlet((0, 0), left)]},
    "depends on the state": lambda s: {"bcs": [Dirichlet(s.u**2, left)]},
    "ufl.dx' missing": lambda s: {"objective": s.u**2},
    "objective is empty": lambda s: {"objective": []},
    "test or trial": lambda s: {"objective": s.v * ufl.dx},
    "is steady": lambda s: {"objective": OverTime(s.u * ufl.dx)},
    "point 2 is outside": lambda s: {"objective": Misfit(s.u, points=[(0, 0), (2, 0)], values=[1, 1])},
    "one component": lambda s: {"objective": Misfit(ufl.grad(s.u), points=[(0, 0)], values=[1])},
    "time 2 is outside": lambda s: transient(s) | {"objective": Misfit(s.u, points=[(0, 0)], values=1, times=2)},
    "no times": lambda s: transient(s) | {"objective": Misfit(s.u, points=[(0, 0)], values=1)},
    "previous holds NaN": lambda s: source(s, (old := copied(s)) - s.u) | {"time": TimeSteps(old, 0.1, 10)},
    "two checkpoints": lambda s: transient(s, memory=100),
    "does not depend on previous": lambda s: {"time": TimeSteps(s.old, 0.1, 10)},
    "does not depend on the state": lambda s: {"u": s.old},
    "2 forms for 1 states": lambda s: {"F": [s.F, s.F]},
    "another mesh": lambda s: {"objective": square()[1] * ufl.dx},
    "did you mean 'snes_max_it'": lambda s: {"petsc_options": {"snes_maxit": 3}},
    "right side of F": lambda s: {"F": ufl.TrialFunction(s.V) * s.v * ufl.dx == s.k * s.v},
    "needs a test function": lambda s: {"F": (s.u - s.k) * ufl.TrialFunction(s.V) * ufl.dx},
    "two different subdomain_data": lambda s: {"objective": s.u * tagged(s)(7) + s.u**2 * tagged(s)(7)},
    "singular: any constant": lambda s: {"bcs": []},
    "bcs must hold 2 lists": lambda s: two(s, s.old * s.v * ufl.dx) | {"bcs": [Dirichlet(0, left)]},
    "one Function twice": lambda s: two(s, s.F) | {"u": [s.u, s.u]},
    "form 2 does not depend on state 2": lambda s: two(s, s.k * s.v * ufl.dx),
    "must be lists of 2": lambda s: two(s, s.F) | {"time": TimeSteps(fem.Function(s.V), 0.1, 2)},
    "Integral of its own state": lambda s: source(s, Integral(s.u * ufl.dx)),
    "Integral takes a form": lambda s: Integral(s.u),
    "an Integral was turned": lambda s: math.sqrt(Integral(s.u * ufl.dx)),
    "make each with Constraint": lambda s: {"constraints": [s.u * ufl.dx]},
    "no value lies between": lambda s: limited(s.k, 2, 1),
    "'hot' has no limit": lambda s: limited(s.k, name="hot"),
    "constrain the difference": lambda s: limited(Pointwise(s.u), upper=s.x[0]),
    "a Pointwise, or a scalar": lambda s: limited(s.u, upper=1),
    "give a scalar one": lambda s: Pointwise(ufl.grad(s.u)),
    "holds no node": lambda s: limited(Pointwise(s.u, lambda x: x[0] > 2), upper=1),
    "field idle stands nowhere": lambda s: {"parameters": [s.k, Field(s.V, "idle")]},
    "its Field stands nowhere": lambda s: {"F": (s.u - Field(s.V, "f").copy()) * s.v * ufl.dx},
    "above its upper one at 33 nodes": lambda s: Field(s.V, "f", s.x[0], 0.99),
    "outside its bounds.*1089 nodes": lambda s: Field(s.V, "f", 0, 1, start=2),
    "outside its bounds.* 1 nodes": changed_start,
    "cannot depend on a Parameter": lambda s: Field(s.V, "f", upper=s.k),
    "smooth needs a continuous": lambda s: Field(fem.functionspace(s.msh, ("DG", 0)), "f", smooth=0.1),
    "is in_time, but": lambda s: source(s, Field(s.V, "f", in_time=True)),
    "the field f in the test": lambda s: source(s, ufl.conditional(Field(s.V, "f") > 0, 1, 2)),
    "from a parameter, a field": lambda s: {"bcs": fem.dirichletbc(g := Field(s.V, "g"), np.arange(3))} | source(s, g),
    "no scalar constant that stands": lambda s: {"continuation": {fem.Constant(s.msh, 1.0): [1, 2]}},
    "vector with 2 components": lambda s: {"displacement": s.k},
    "displacement depends on a state": lambda s: {"displacement": s.u * s.x},
    "with one condition or more": lambda s: extend_inwards(s.msh),
    "moving mesh's geometry in the test": lambda s: moving(s) | source(s, ufl.conditional(s.x[0] < 0.5, 1, 2)),
    "or the moving mesh in a way": lambda s: moving(s) | {"bcs": Dirichlet(lambda x: x[1], left)},
    "MinFacetEdgeLength": lambda s: moving(s) | source(s, ufl.MinFacetEdgeLength(s.msh), ufl.ds),
    "f stands in no equation": lambda s: beside_its_copy(s, lambda g: source(s, g)),
    "while another Function does": lambda s: beside_its_copy(s, lambda g: {"bcs": fem.dirichletbc(g, np.arange(3))}),
    "would never change: write the field": lambda s: beside_its_copy(s, lambda g: transient(s)),
    "f was read before": lambda s: with_its_copy(s, lambda f, g: g.interpolate(f)),
    "was read before the": lambda s: with_its_copy(s, cubed),
    "read before the problem": lambda s: with_its_copy(s, lambda f, g: np.copyto(g.x.array, f.x.array)),
    "before the problem was built": lambda s: source(s, (f := Field(s.V, "f")) - f.copy()),
    "'volume' holds no Parameter, Field or state": lambda s: limited(s.old * ufl.dx, upper=1, name="volume"),
    "terms, .* are not distinct": lambda s: {"objective": {"a": [s.k, s.k], "a 1": s.k}},
    "dim is 5": lambda s: {"bcs": Dirichlet(0, left, dim=5)},
    "is UFL; mark points": lambda s: {"bcs": Dirichlet(0, s.x[0] < 0.1)},
    r"gives the shape \(3, ": lambda s: Field(s.V, "f", start=lambda x: x),
    "must give 2 rows": lambda s: Field(fem.functionspace(s.msh, ("P", 1, (2,))), "f", start=lambda x: x[:2].T),
    "start lies on another mesh": lambda s: Field(s.V, "f", start=square()[1]),
    "holds n, which has no value": lambda s: limited(Pointwise(s.u * ufl.FacetNormal(s.msh)[0]), upper=1),
    "holds v_0, which has no value": lambda s: {"bcs": Dirichlet(s.v, left)},
    "petsc_options is 'lu'": lambda s: {"petsc_options": "lu"},
    "parameters holds 5": lambda s: {"parameters": 5},
    "takes a plain number only": lambda s: s.k * Misfit(s.u, points=[(0, 0)], values=1),
    "a field, a state or": lambda s: source(s, f := Field(s.V, "f")) | {"bcs": Dirichlet(lambda x: f.x.array[0], left)},
    "an Integral or the time": lifted_in_time,
    r"shape \(9,\), and there are 10 steps": lambda s: with_series(s, np.ones(9)),
    "give it in_time=True": lambda s: with_series(s, np.ones(10), in_time=False),
    "1,001 equations": lambda s: {"u": [s.u] * 1001},
    "1,000,000,000,000 entries of Parameters": lambda s: Parameter(s.msh, "c", 0, 1, size=10**12),
    "100,001 rows of constraints": lambda s: {"constraints": [Constraint(s.k, upper=1)] * 100_001},
    "1,001 Fields": lambda s: source(s, sum(Field(s.V, f"f{n}") for n in range(1001))),
    "108,900,000 values of a Field": lambda s: with_series(s, None) | {"time": TimeSteps(s.old, 0.1, 10**5)},
    "nested too deeply": nested,
    "limits must be plain numbers": lambda s: limited(Pointwise(s.u), upper=s.old),
    "For one that varies": lambda s: limited(s.k, upper=fem.Constant(s.msh, 1.0)),
    "for a vector lists of them": lambda s: limited(s.k, upper=[1, 2]),
    "To limit each entry": lambda s: limited([s.k, s.k**2], upper=1),
    "m numbers each for values": lambda s: {"objective": Misfit(s.u, points=[(0.5, 0.5)], values=s.old)},
    "parameter c: the bounds are 0 and": lambda s: Parameter(s.msh, "c", 0, [1, s.old]),
    "series holds a Function": lambda s: with_series(s, [s.old] * 10),
    "between the quadrature points": lambda s: Field(
        fem.functionspace(s.msh, basix.ufl.quadrature_element("triangle", degree=2)), "f"
    ),
    "state in the test of a": lambda s: source(s, (s.u - 1) * ufl.conditional(s.u > 0, 1, 2)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(s, message):
    arguments = {"F": s.F, "u": s.u, "bcs": [Dirichlet(0, left)], "objective": s.u**2 * ufl.dx}
    with pytest.raises(InputError, match=message):
        PdeProblem(**arguments | REFUSED[message](s))


@pytest.mark.parametrize("order", [1, -1])
def test_two_problems_that_are_chained_through_a_state_are_refused(s, order):
    def second(u):
        return PdeProblem((s.old - s.k * u) * s.v * ufl.dx, s.old, [], s.old**2 * ufl.dx)

    one, other = [lambda: PdeProblem(s.F, s.u, Dirichlet(0, left), s.u**2 * ufl.dx), lambda: second(s.u)][::order]
    with one():
        with pytest.raises(InputError, match=r"both depend on k.*\[F1, F2\]"):
            other()
        second(s.u.copy()).close()
        wall = fem.dirichletbc(s.u, np.arange(3, dtype=np.int32))
        with pytest.raises(InputError, match="both depend on k") if order == 1 else nullcontext():
            PdeProblem((s.old - s.k) * s.v * ufl.dx, s.old, wall, s.old**2 * ufl.dx)
    other().close()


def test_branches_that_meet_are_accepted_however_they_are_written(s):
    refuse_faults(
        ramp(s, 0.5e-4) + ufl.conditional(2 * s.u - 1 > s.k, (s.k + 1) / 2, s.u), "", {s.u, s.k}, s.msh, False
    )


def test_a_view_of_the_state_is_refused():
    msh, u, v, _ = square(element=("Lagrange", 1, (2,)))
    F = (ufl.dot(u, v) - Parameter(msh, "k", 0, 1) * v[0]) * ufl.dx
    with pytest.raises(InputError, match=r"ufl\.split"):
        PdeProblem(F, u, objective=u.sub(0) ** 2 * ufl.dx)


def test_a_changed_time_step_is_refused():
    msh, u, v, _ = square(n=2)
    old, dt, k = fem.Function(u.function_space), fem.Constant(msh, 0.1), Parameter(msh, "k", 0, 1)
    with PdeProblem((u - old - dt * k) * v * ufl.dx, u, [], u * ufl.dx, time=TimeSteps(old, dt, 2)) as problem:
        assert problem.value([1]) == pytest.approx(0.2)
        dt.value = 0.2
        with pytest.raises(InputError, match="dt has changed"):
            problem.gradient([1])


def test_a_moved_mesh_is_refused():
    msh, u, v, _ = square(n=2)
    problem = PdeProblem((u - Parameter(msh, "level", 0, 3)) * v * ufl.dx, u, [], u * ufl.dx)
    assert problem.value([1]) == pytest.approx(1)
    msh.geometry.x[:] *= 2
    for cause in "mesh has moved", "closed":
        with pytest.raises(InputError, match=cause):
            problem.value([2])


def test_sensors_on_a_surface_in_space_are_refused():
    element = ufl.Mesh(basix.ufl.element("P", "triangle", 1, shape=(3,)))
    msh = mesh.create_mesh(MPI.COMM_SELF, np.array([[0, 1, 2]]), element, np.eye(3))
    V = fem.functionspace(msh, ("P", 1))
    u, v = fem.Function(V), ufl.TestFunction(V)
    with pytest.raises(InputError, match="surface in space"):
        PdeProblem((u - Parameter(msh, "k", 0, 1)) * v * ufl.dx, u, [], Misfit(u, points=[(1, 0, 0)], values=0))
