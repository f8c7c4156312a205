"""The report's figures, as PNG. Margins are set by hand: automatic layout draws each figure twice."""

import io
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from PIL import Image

from pdeopt.report.fonts import families_for
from pdeopt.report.maps import draw_detection, draw_placements, draw_plan, draw_site
from pdeopt.report.plan import shortened
from pdeopt.report.results import Picture, Results, coordinate, labelled, read_picture, unit_of
from pdeopt.report.states import designs_in, draw_designs
from pdeopt.report.timeline import draw_timeline, timeline_caption
from pdeopt.report.wind_rose import draw_wind_rose

STYLE: Any = {
    "figure.dpi": 130,
    "font.size": 10,
    "text.parse_math": False,  # a sensor's name stays text, whatever dollar signs it has
    "text.usetex": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 8),
    "legend.frameon": False,
}
KINDS = {"initial": "#8a94a3", "global": "#d9730d", "local": "#1f6fb2", "given": "#3a9a5c", "Hessian": "#a9c8e4"}
MOST_POINTS = 5000  # readings. More would only blot each other out.
MOST_NAMES = 24  # sensors, whose names have room along an axis
FLAT = 1e-4  # relative. A search whose objective varies by less has only confirmed its start, and gets no figure.


class Drawn(NamedTuple):
    title: str
    caption: str
    png: bytes


def of_answer(results: Results) -> Iterator[Drawn]:
    """Draw whichever figures the result has the arrays for."""
    result, picture = results.result, results.picture
    if "states" in picture:
        yield from _of_states(results)
    if "target" in picture:
        caption = f"The field of the sources found{_shown_at(results)}, beside the target."
        yield Drawn("The field", caption, _png(draw_site, picture, result))
        if "before_field" in picture:
            caption = "The sources at the start of the search and at its answer, which the table of limits compares."
            yield Drawn("The design, before and after", caption, _png(draw_placements, picture, result))
    elif "field" in picture:
        caption = f"What the sources found add to a reading{_shown_at(results)}."
        caption += "" if result.get("candidates") else " The outline around a source is its 95% region."
        yield Drawn("The site", caption, _png(draw_site, picture, result))
    if "series_time" in picture:
        caption = "Where each event was, by its number." if result["events"] else "What was monitored, and from where."
        yield Drawn("The site", caption, _png(draw_plan, picture, result))
    if np.any(picture.get("wind_speed", 0) * np.isfinite(picture.get("wind_from", 0)) > 0):
        calm = np.mean(picture["wind_speed"] == 0)
        caption = "Where the wind came from, as a share of its record. Sensors see a source only from downwind of it."
        caption += f" It was calm for {100 * calm:.2g}% of the record." if calm else ""
        yield Drawn("The wind", caption, _png(draw_wind_rose, picture))
    if "series_time" in picture:
        yield Drawn("Timeline", timeline_caption(picture, result), _png(draw_timeline, picture, result))
    if "measured" in picture:
        caption = "A pattern here is a sign that the model, or a sensor, is wrong."
        caption += " Hollow points were below the detection limit." if picture["below"].any() else ""
        caption += f" Of the readings, {MOST_POINTS:,} are drawn." if len(picture["measured"]) > MOST_POINTS else ""
        yield Drawn("The fit", caption, _png(_draw_fit, picture, result))
    if np.isfinite(picture.get("smallest_seen", np.nan)).any():
        height = ", at the worst height" if len(picture["height"]) else ""
        caption = f"The smallest further source that the sensors would have seen{height}."
        if result.get("sources"):
            caption += " Beside a source that was found it is large, since the two would pass for one."
        yield Drawn("What could have been missed", caption, _png(draw_detection, picture, result))


def _of_states(results: Results) -> Iterator[Drawn]:
    picture, where = results.picture, f"{_shown_at(results)}; in time, at the last step."
    names, pair = picture["state_names"], designs_in(picture, before="before", best="after")
    if len(pair) == 2:
        caption = f"At the start of the search, and at its answer{where} Mind the colour bars, which may differ."
        yield Drawn("The design, before and after", caption, _png(draw_designs, pair, names, 2))
    else:
        caption = f"The state at the best parameters{where}"
        yield Drawn("The state", caption, _png(draw_designs, designs_in(picture, best=""), names, 1))
    titles = {
        f"design{number}" if number > 1 else "best": f"design {number}: {design['objective']:.4g}"
        for number, design in enumerate(results.result.get("designs", []), 1)
    }
    if len(designs := designs_in(picture, **titles)) > 1:
        columns, caption = 2 if len(designs) in (2, 4) else 3, "The answers of different starts, with their objectives."
        yield Drawn("Distinct designs", caption, _png(draw_designs, designs, names[:2], columns))


def of_search(results: Results) -> Drawn | None:
    values = results.values[np.isfinite(results.values)]
    if not len(values) or np.ptp(values) <= FLAT * np.abs(values).max():
        return None
    failed = int(np.isnan(results.values).sum())
    caption = "Every evaluation of the main search, and the best so far."
    if results.result.get("constraints") or results.result.get("continuation"):
        caption = "Every evaluation of the main search. One below the answer broke a limit, or was of an earlier step."
    caption += " A global one explores, and a local one descends." if "global" in results.kinds else ""
    caption += f" {failed} failed, and are not drawn." if failed else ""
    return Drawn("Convergence", caption, _png(_draw_convergence, results))


def _shown_at(results: Results) -> str:
    """Return the clause that says for which condition, time and height a field is drawn."""
    result, picture = results.result, results.picture
    units = dict.fromkeys(["speed", "wind_x", "wind_y"], f" {picture.get('wind_unit', '')}".rstrip())
    units |= {"t": unit_of(result, "time"), "direction": "°"}
    parts = [f"{name} = {value:.4g}{units.get(name, '')}" for name, value in result.get("field_at", {}).items()]
    parts += [f"z = {coordinate(z, results.extent, 4)}{unit_of(result, 'length')}" for z in picture["height"]]
    return f", for {', '.join(parts)}" if parts else ""


def save_site(folder: Path, record: dict[str, Any], path: Path) -> None:
    path.write_bytes(_png(draw_site, read_picture(folder), record))


def _png(draw: Callable[..., None], *content: Any) -> bytes:
    stream = io.BytesIO()
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # The figure shows a box.
        canvas = FigureCanvasAgg(figure := Figure((8.8, 3.6)))
        draw(figure, *content)
        for text in figure.findobj(Text):
            if not text.get_text().isascii():
                text.set_fontfamily(families_for(text.get_text()))
        canvas.draw()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(stream, "png", compress_level=2)
    return stream.getvalue()


def _draw_fit(figure: Figure, picture: Picture, result: dict[str, Any]) -> None:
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
    labels = [shortened(name, 14) for name in names[named]]
    right.set_xticks(named, labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=8)


def _draw_convergence(figure: Figure, results: Results) -> None:
    figure.set_size_inches(8.8, 3)
    axes, values = figure.add_axes((0.1, 0.17, 0.76, 0.79)), results.values
    number = np.arange(1, len(values) + 1)
    if results.result.get("constraints") or results.result.get("continuation"):
        axes.axhline(results.result["objective"], color="#1c2430", lw=1, label="answer")
    else:
        axes.step(number, np.fmin.accumulate(values), where="post", color="#1c2430", lw=1, label="best")
    for kind in np.unique(results.kinds):
        chosen = results.kinds == kind
        axes.plot(number[chosen], values[chosen], "o", ms=3.5, color=KINDS.get(kind, "black"), label=kind)
    if np.nanmin(values) > 0 and np.nanmax(values) > 30 * np.nanmin(values):
        axes.set_yscale("log")
        _plain_decades(axes, "y")
    axes.set(xlabel="evaluation", ylabel="objective")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _plain_decades(axes: Axes, *names: str) -> None:
    """The usual labels of a logarithmic axis are typeset mathematics, which is slow."""
    for axis in (getattr(axes, f"{name}axis") for name in names):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())
