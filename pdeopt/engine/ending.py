"""When a descent ends, and whether its end is a stationary point.

Most descents need only show where their minimum is, and end once they have *settled*. The one at the best point goes on
until it has *converged*. A model that has become too stiff looks converged in mid-descent, so the best point counts as
stationary only once its gradient says so, or a descent with a fresh model has gained nothing from it.
"""

from typing import NamedTuple

from pdeopt.engine.descent import Descent

SHORTEST = 1e-7  # a descent has settled at a step this short, as in the paper
SETTLED = 1e-4  # also at one this short that promises next to nothing
POLISHED = 1e-9  # it has converged at a step this short, unless bounds are so wide that such steps still gain
RESOLVED = 1e-15  # no shorter step can be told from none
VICINITY = 1e-2  # a stationary point leaves no significant gain within this radius


class Scale(NamedTuple):
    """What a gain at some value is measured against."""

    value: float
    spread: float  # from a typical value down to the best
    noise: float  # at least the rounding error

    @property
    def size(self) -> float:
        """The spread may be huge, where the objective explodes; the value may be, where it has a constant added."""
        return min(abs(self.value), self.spread)

    @property
    def vanishes(self) -> bool:
        """Whether the value is zero to twelve digits. A huge spread cannot make it so."""
        return abs(self.value) <= 1e-12 * min(self.spread, 1)

    @property
    def negligible(self) -> float:
        """A gain that is not worth an evaluation, even at the best point."""
        return max(1e-10 * self.size, self.noise)

    @property
    def significant(self) -> float:
        """A gain that counts as progress."""
        return max(1e-7 * self.size, 10 * self.noise)


def has_settled(descent: Descent, scale: Scale) -> bool:
    """Whether the place of its minimum is known well enough to tell it from others."""
    plan = descent.plan()
    if plan.mends:
        return False
    next_to_nothing = min(1e-9 * scale.spread, 1e-7 * abs(scale.value))
    if plan.length < SETTLED and plan.promised <= next_to_nothing and descent.preset.restarts:
        return True
    return plan.length < SHORTEST or has_converged(descent, scale)


def has_converged(descent: Descent, scale: Scale) -> bool:
    """Fast convergence goes on to the last digit, which is cheap. Slow convergence ends at negligible gains."""
    plan = descent.plan()
    if plan.mends:
        return False
    if plan.promised <= scale.noise or plan.length < RESOLVED:
        return True
    missed = bool(descent.taken) and not descent.taken[-1].gain
    if plan.length < POLISHED and (missed or scale.vanishes or plan.promised <= scale.negligible):
        return True
    if missed and descent.most_to_gain(VICINITY) <= scale.negligible:
        return True  # The last step was lost in rounding errors.
    if len(descent.taken) < 3 or descent.history.evaluations[descent.centre].jacobian is not None:
        return False  # Gauss-Newton steps are few, and users of a fit want its parameters to many digits.
    if max(plan.promised, *(step.gain for step in descent.taken)) <= scale.negligible:
        return True
    slow = descent.taken[-1].gain < 100 * abs(scale.value) and max(step.length for step in descent.taken) < 1e-2
    return slow and scale.vanishes and _heads_for_zero(descent)


def is_stationary(descent: Descent, scale: Scale) -> bool:
    """Whether the end of a converged descent needs no second opinion."""
    return (scale.vanishes and _heads_for_zero(descent)) or descent.most_to_gain(VICINITY) <= scale.significant


def is_blocked(descent: Descent, scale: Scale) -> bool:
    """Whether it has ended on a plain slope, before failed points or a jump in the values."""
    plan, slope = descent.plan(), descent.steepest_slope
    downhill = plan.promised > max(0.5 * slope * plan.length, scale.noise) and plan.length > 0.5 * descent.radius
    downhill &= slope > 1e-3 * scale.size  # A gentler one may be the rounding error of a constraint.
    return downhill or any(step.failed for step in descent.taken)


def _heads_for_zero(descent: Descent) -> bool:
    """A model that promises much of what is left of the value cannot be too stiff."""
    return descent.plan().promised >= 0.1 * abs(descent.value)
