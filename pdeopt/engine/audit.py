"""Watches whether gradients agree with values, at no cost: from the short steps that descents take anyway."""

from pdeopt.engine.records import Evaluation

SHORT = 0.02  # in the unit cube
STRIKES = 4


class GradientAudit:
    """Over a short step whose ends have nearly the same slope, the value must change by that slope."""

    def __init__(self) -> None:
        self._strikes = 0
        self.complaint: str | None = None

    def observe(self, old: Evaluation, new: Evaluation, spread: float) -> None:
        """`spread` is a typical difference between values. Changes far below it may be the solver's noise."""
        if self.complaint or old.gradient is None or new.gradient is None:
            return
        step = new.x - old.x
        if step @ step > SHORT**2:
            return
        first, last = float(old.gradient @ step), float(new.gradient @ step)
        implied = (first + last) / 2
        actual = new.value - old.value
        size = max(abs(implied), abs(actual))
        curved = abs(first - last) > 0.3 * size
        if curved or size <= 1e-6 * max(spread, abs(old.value)):
            return
        self._strikes = self._strikes + 1 if abs(actual - implied) > 0.3 * size else max(self._strikes - 1, 0)
        if self._strikes >= STRIKES:
            self.complaint = (
                f"the gradient contradicts the values (it implied a change of {implied:.3g} where the value changed by "
                f"{actual:.3g}), so the search went on with values alone; test it with pdeopt.check_gradient"
            )
