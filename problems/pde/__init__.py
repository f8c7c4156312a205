"""`PdeProblem`: an objective and its adjoint gradient, derived from any weak form.

From a weak form to its gradient, in the order of reading:

    problem.py     `PdeProblem`, which puts the rest together
    statement.py   the user's input, in one shape and checked (with faults.py)
    state.py       the functions through which the forms see a step
    equation.py    the residual of a step and its Jacobian (with jacobian.py)
    forward.py     the solution of each step (with newton.py), kept by history.py
    objective.py   the value, and its derivatives by the states (with fit_terms.py and sensing.py)
    adjoint.py     the way back through the steps, which gives the gradient

A user writes with parameters.py, data.py, terms.py, misfit.py and time.py. symbolic.py and assembly.py are tools.
"""

from pdeopt.problems.pde.data import Dirichlet
from pdeopt.problems.pde.misfit import Misfit, Prior
from pdeopt.problems.pde.parameters import Parameter
from pdeopt.problems.pde.problem import PdeProblem
from pdeopt.problems.pde.terms import OverTime
from pdeopt.problems.pde.time import TimeSteps

__all__ = ["Dirichlet", "Misfit", "OverTime", "Parameter", "PdeProblem", "Prior", "TimeSteps"]
