"""A gradient check as a picture: the Taylor remainders, and each parameter's errors."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pdeopt.check.result import SIGNATURE, GradientCheck

MOST_ROWS = 30


def save_plot(check: GradientCheck, title: str, path: Path) -> None:
    figure = Figure(figsize=(11, 4.5 + 0.15 * max(min(len(check.names), MOST_ROWS) - 15, 0)), layout="constrained")
    left, right = figure.subplots(1, 2)
    _remainders(left, check)
    _errors(right, check)
    figure.suptitle(f"{title}: the gradient check {'passed' if check.passed else 'failed'}", parse_math=False)
    figure.savefig(path, format="png", dpi=110, metadata={"Software": SIGNATURE})


def _remainders(axes: Axes, check: GradientCheck) -> None:
    axes.set(title="Taylor remainder", xlabel="step, as a fraction of the bounds")
    drawn = [(n, point) for n, point in enumerate(check.points) if len(point.steps) > 1]
    if not drawn:
        axes.text(0.5, 0.5, "none above the noise", ha="center", transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    for n, point in drawn:
        axes.loglog(point.steps, point.remainders, "o-", color=f"C{n}", label=f"point {n + 1}: order {point.order:.2f}")
    h, top = drawn[0][1].steps, 3 * max(point.remainders[0] for _, point in drawn)
    for order, style, meaning in (1, ":", "wrong"), (2, "--", "right"):
        axes.loglog(h, top * (h / h[0]) ** order, style, color="grey", label=f"order {order}: {meaning}")
    axes.legend()


def _errors(axes: Axes, check: GradientCheck) -> None:
    errors = check.errors
    worst = sorted(range(len(errors)), key=lambda i: (check.names[i] in check.causes, errors[check.names[i]]))
    shown = sorted(worst[-MOST_ROWS:])
    for n, point in enumerate(check.points):
        for row, i in enumerate(shown):
            axes.plot(np.clip(point.errors[i], 1e-16, 1e3), row, "X" if point.wrong[i] else "o", color=f"C{n}", ms=8)
    axes.set(xscale="log", xlim=(3e-17, 3e3), ylim=(max(len(shown), 1) - 0.5, -0.5), xlabel="relative error")
    axes.set_title("Gradient against finite differences (a cross is wrong)")
    axes.set_yticks(range(len(shown)), [check.names[i] for i in shown], parse_math=False)
    axes.grid(alpha=0.3)
