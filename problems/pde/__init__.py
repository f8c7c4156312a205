"""`PdeProblem`: an objective, its constraints and their derivatives, derived from any weak forms.

A solve computes *variables* from the controls, *node* by node. Each node knows its own tangent and adjoint, so that
fields, chains of equations, integrals and a moving mesh all combine without a word about each other. In reading order:

    problem.py     `PdeProblem`. limits.py serves it for a few parameters, and design.py for fields; views.py shows it
    statement.py   the user's input, in one shape (posing.py, goals.py) and checked (faults.py, sharing.py, capacity.py)
    variables.py   what has a derivative; motion.py adds the mesh's displacement
    nodes.py       the operations: a solve (equation.py, jacobian.py, newton.py), an integral (forms.py),
                   a formula (arithmetic.py), an interpolation (interpolant.py, sampling.py)
    graph.py       their order (with ordering.py)
    sweeps.py      the walks through them and the time steps, which history.py keeps
    outputs.py     the objective and the constraints (with fit_terms.py and sensing.py)
    reduced.py     those as functions of the controls, with gradients, tangents and Hessian actions

A user writes with parameters.py, field.py, data.py, terms.py, misfit.py, constraints.py, extension.py and time.py.
symbolic.py, assembly.py, balance.py, spaces.py and traced.py are tools.
"""

from pdeopt.problems.pde.constraints import Constraint, Pointwise
from pdeopt.problems.pde.data import Dirichlet
from pdeopt.problems.pde.extension import extend_inwards
from pdeopt.problems.pde.field import Field
from pdeopt.problems.pde.misfit import Misfit, Prior
from pdeopt.problems.pde.parameters import Parameter
from pdeopt.problems.pde.problem import PdeProblem
from pdeopt.problems.pde.terms import Integral, OverTime
from pdeopt.problems.pde.time import TimeSteps

__all__ = [
    "Constraint",
    "Dirichlet",
    "Field",
    "Integral",
    "Misfit",
    "OverTime",
    "Parameter",
    "PdeProblem",
    "Pointwise",
    "Prior",
    "TimeSteps",
    "extend_inwards",
]
