"""Does a gradient belong to its objective? Needs neither DOLFINx nor MPI."""

from pdeopt.check.full import check_gradient
from pdeopt.check.quick import quick_points, quick_verdict
from pdeopt.check.result import GradientCheck

__all__ = ["GradientCheck", "check_gradient", "quick_points", "quick_verdict"]
