"""The report's figures, as PNG. Margins are set by hand: automatic layout draws each figure twice."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from PIL import Image

from pdeopt.report.maps import draw_detection, draw_site, draw_states
from pdeopt.report.results import Results, labelled, read_picture

STYLE: Any = {
    "figure.dpi": 100,
    "font.size": 10,
    "text.parse_math": False,  # a sensor's name stays text, whatever dollar signs it has
    "text.usetex": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 8),
    "legend.frameon": False,
}
KINDS = {"initial": "#8a94a3", "global": "#d9730d", "local": "#1f6fb2", "given": "#3a9a5c"}
MOST_POINTS = 5000
MOST_NAMES = 24


def figures(results: Results) -> Iterator[tuple[str, str, bytes]]:
    """Each figure's title, caption and picture."""
    result, picture = results.result, results.picture
    if "states" in picture:
        where = "".join(f", at z = {z:.4g}" for z in picture["height"])
        yield (
            "The state",
            f"The state at the best parameters{where}; in time, at the last step.",
            _png(draw_states, picture),
        )
    if "field" in picture:
        shown = [*result.get("field_at", {}).items(), *(("z", z) for z in picture["height"])]
        at = ", ".join(f"{name} = {value:.4g}" for name, value in shown)
        where = f", for {at}" if at else ""
        if "target" in picture:
            caption = f"The field of the sources found{where}, beside the target."
            yield "The field", caption, _png(draw_site, picture, result)
        else:
            caption = f"What the sources found add to a reading{where}. The outline around a source is its 95% region."
            yield "The site", caption, _png(draw_site, picture, result)
    if "measured" in picture:
        caption = "A pattern here is a sign that the model, or a sensor, is wrong."
        caption += " Hollow points were below the detection limit." if picture["below"].any() else ""
        yield "The fit", caption, _png(_draw_fit, picture, result)
    if np.isfinite(picture.get("smallest_seen", np.nan)).any():
        height = ", at the worst height" if len(picture["height"]) else ""
        caption = f"The smallest further source that the sensors would have seen{height}."
        yield "What could have been missed", caption, _png(draw_detection, picture, result)
    if np.isfinite(results.values).any():
        failed = int(np.isnan(results.values).sum())
        caption = (
            "Every evaluation of the main search, and the best so far."
            + f" {failed} failed, and are not drawn." * (failed > 0)
        )
        yield "Convergence", caption, _png(_draw_convergence, results)


def save_site(folder: Path, record: dict[str, Any], path: Path) -> None:
    path.write_bytes(_png(draw_site, read_picture(folder), record))


def _png(draw: Callable[..., None], *content: Any) -> bytes:
    stream = io.BytesIO()
    with rc_context(STYLE):
        canvas = FigureCanvasAgg(figure := Figure((8.8, 3.6)))
        draw(figure, *content)
        canvas.draw()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(stream, "png", compress_level=2)
    return stream.getvalue()


def _draw_fit(figure: Figure, picture: dict[str, np.ndarray], result: dict[str, Any]) -> None:
    some = np.random.default_rng(0).permutation(len(picture["measured"]))[:MOST_POINTS]
    measured, predicted, below, sensor = (picture[key][some] for key in ("measured", "predicted", "below", "sensor"))
    residual = np.where(below, np.maximum(predicted - measured, 0), predicted - measured)
    left, right = figure.add_axes((0.09, 0.2, 0.31, 0.76)), figure.add_axes((0.51, 0.2, 0.47, 0.76))
    for chosen, face in ((~below, KINDS["local"]), (below, "none")):
        style: Any = {"marker": "o", "ms": 4, "ls": "", "color": KINDS["local"], "mfc": face, "alpha": 0.7}
        left.plot(measured[chosen], predicted[chosen], **style)
        right.plot(sensor[chosen], residual[chosen], **style)
    ends = [min(measured.min(), predicted.min()), max(measured.max(), predicted.max())]
    if picture["logarithmic"] and (measured > 0).any():
        ends[0] = measured[measured > 0].min() / 2
        left.set(xscale="log", yscale="log", xlim=(ends[0], 2 * ends[1]), ylim=(ends[0], 2 * ends[1]))
        _plain_decades(left, "x", "y")
    left.plot(ends, ends, color=KINDS["initial"], lw=1, zorder=0)
    left.set(xlabel=labelled("measured", result, "value"), ylabel=labelled("predicted", result, "value"))
    right.axhline(0, color=KINDS["initial"], lw=1, zorder=0)
    right.set_ylabel(labelled("predicted − measured", result, "value"))
    names = picture["names"]
    named = np.arange(len(names))
    if len(names) > MOST_NAMES:  # the worst sensors, as far as their names have room
        worst = np.bincount(sensor, residual**2, len(names))
        named = np.array([part[worst[part].argmax()] for part in np.array_split(named, 16)[::2]])
    labels = [name if len(name) <= 14 else name[:13] + "…" for name in names[named]]
    right.set_xticks(named, labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)


def _draw_convergence(figure: Figure, results: Results) -> None:
    figure.set_size_inches(8.8, 3)
    axes, values = figure.add_axes((0.1, 0.17, 0.76, 0.79)), results.values
    number = np.arange(1, len(values) + 1)
    axes.step(number, np.fmin.accumulate(values), where="post", color="#1c2430", lw=1, label="best")
    for kind in np.unique(results.kinds):
        chosen = results.kinds == kind
        axes.plot(number[chosen], values[chosen], "o", ms=3.5, color=KINDS.get(kind, "black"), label=kind)
    if np.nanmin(values) > 0 and np.nanmax(values) > 30 * np.nanmin(values):
        axes.set_yscale("log")
        _plain_decades(axes, "y")
    axes.set(xlabel="evaluation", ylabel="objective")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _plain_decades(axes: Axes, *names: str) -> None:
    """The usual labels of a logarithmic axis are typeset mathematics, which is slow."""
    for axis in (getattr(axes, f"{name}axis") for name in names):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())
