"""Objectives and their gradients on DOLFINx."""

from pdeopt.problems.pde.data import Dirichlet
from pdeopt.problems.pde.misfit import Misfit
from pdeopt.problems.pde.parameters import Parameter
from pdeopt.problems.pde.problem import PdeProblem
from pdeopt.problems.pde.terms import OverTime
from pdeopt.problems.pde.time import TimeSteps

__all__ = ["Dirichlet", "Misfit", "OverTime", "Parameter", "PdeProblem", "TimeSteps"]
