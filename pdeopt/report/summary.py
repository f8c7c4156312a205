"""What a result says, in sentences and tables, for the terminal and the page alike."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from pdeopt.report import designs, events
from pdeopt.report.results import Results, coordinate, labelled, unit_of
from pdeopt.report.text import Table, format_probability
from pdeopt.wording import number_of

MOST_LISTED = 4  # A headline has room for so many sources or parameters.
EXACT = 1e-6  # of the site's extent. A smaller error of a coordinate is not worth stating.
STRONG = 0.9  # At this correlation, two parameters are hardly told apart.


def sentence(results: Results) -> str:
    """Return the headline, which gives the answer."""
    result = results.result
    if not results.finished:
        so_far = (
            "none has succeeded" if result["objective"] is None else f"the best objective is {result['objective']:.6g}"
        )
        if not result["evaluations"]:
            return f"The run has not finished: it has come as far as its {result['stage']}."
        return f"The run has not finished: after {number_of(result['evaluations'], 'evaluation')} {so_far}."
    if "events" in result:
        return events.sentence(result)
    if cut := next((stage for stage in result.get("stages", []) if stage["cut_short"]), None):
        why = f"The run has not finished: its {cut['name']} was cut short ({cut['cut_short']})."
        return f"{why} What follows is only the best so far, with an objective of {result['objective']:.6g}."
    if result.get("verdict") == "unexplained":
        causes = result.get("causes") or (
            ["a wrong wind, region, diffusivity or background"] if "sources" in result else []
        )
        likeliest = f" Likeliest cause{'s' * (len(causes) > 1)}: {'. Or '.join(causes)}." if causes else ""
        best = f" The best fit, which is not to be relied on, has {_located(results)}." if result.get("sources") else ""
        return f"Unexplained: {result['unexplained']}.{likeliest}{best}"
    if "sources" in result:
        return _on_sources(results)
    if "verdict" not in result:
        return designs.sentence(result)
    if result["verdict"] == "undetermined":
        return f"Undetermined: the readings leave {_listed(result['undetermined']) or 'the answer'} open."
    values = [f"{name} = {_plus_minus(x, result['parameter_std'][name])}" for name, x in result["parameters"].items()]
    listed = _listed(values) if len(values) <= MOST_LISTED else "the values below"
    return f"Explained: the model fits the readings, with {listed}."


def _located(results: Results) -> str:
    result, sources = results.result, results.result["sources"]
    where = _listed([_place(source, results.extent) for source in sources])
    where += "" if "candidates" in result else unit_of(result, "length")
    where = where if len(sources) <= MOST_LISTED else "the places below"
    return f"one source at {where}" if len(sources) == 1 else f"{len(sources)} sources at {where}"


def _on_sources(results: Results) -> str:
    result = results.result
    sources, lead = result["sources"], f"{result['verdict'].capitalize()}: " if "verdict" in result else ""
    if not sources:
        noise = "The readings are mere noise, with" if lead else "The readings give"
        return f"{lead}{noise} no convincing evidence of a source."
    one, located = len(sources) == 1, _located(results)
    subject = lead + located[0].upper() + located[1:]
    if "total" not in result:
        return _on_target(results, subject, one)
    if result.get("verdict") == "undetermined":
        is_open = _listed(result["undetermined"]) or "the answer"
        why = "other sources fit about as well" if result["alternatives"] else f"the readings leave {is_open} open"
        return f"{lead}{why}. The best fit has {located}."
    unit = unit_of(result, "strength")
    total, interval = result["total"]["strength"], result["total"]["strength_interval"]
    strength = f"{'' if one else 'total '}strength of {rounded(total, min(_reach(interval), abs(total)))}{unit}"
    verb = "explains" if one else "explain"
    return f"{subject} {verb} the readings best, with a {strength} (95% interval: {_span(interval)}{unit})."


def _on_target(results: Results, subject: str, one: bool) -> str:
    result = results.result
    share, doubts = result["relative_mismatch"], [check for check in result.get("checks", []) if not check["holds"]]
    if doubts:
        others = _listed([f"{check['relative_mismatch']:.0%} with {check['method']}" for check in doubts])
        claim = f"the best on this mesh is {_located(results)}, with a mismatch of {share:.0%}"
        return f"Unresolved: {claim}; but it is {others}."
    closeness = "best" if share is None else f"best, and cut{'s' * one} the mismatch to {100 * share:.3g}%"
    return f"{subject} {'matches' if one else 'match'} the target {closeness}."


def tables(results: Results) -> Iterator[Table]:
    result, extent = results.result, results.extent
    if "events" in result:
        yield from events.tables(result)
    elif sources := result.get("sources"):
        yield _sources(sources, result, extent)
    elif "sources" not in result and result["x"] is not None and len(result["x"]):
        yield _parameters(result)
    yield from designs.tables(result)
    if "sources" in result and "candidates" in result:
        yield _candidates(result)
    if len(terms := result.get("terms", {})) > 1:
        yield Table("Terms of the objective", ["term", "value"], [[name, f"{x:.6g}"] for name, x in terms.items()])
    if "sources" not in result and (backgrounds := result.get("backgrounds")):
        yield Table("Fitted backgrounds", ["sensor", "value"], [[name, f"{x:.6g}"] for name, x in backgrounds.items()])
    if constants := result.get("constants"):
        if result.get("converged", True):
            lines = [[name, _estimate(c, "value"), _span(c["value_interval"])] for name, c in constants.items()]
            yield Table("Fitted constants", ["name", "value", "95% interval"], lines)
        else:
            lines = [[name, f"{constant['value']:.4g}"] for name, constant in constants.items()]
            yield Table("Constants, not yet fitted", ["name", "value so far"], lines)
    if counts := result.get("counts"):
        yield Table(
            "How many sources",
            ["count", "objective", "evidence for more (1 is enough)", ""],
            [_count(c, len(sources or ())) for c in counts],
            of_search=True,
        )
    if others := result.get("alternatives"):
        lines = [[f"{other['objective']:.4g}", _layout(other["sources"], extent)] for other in others]
        yield Table("Other layouts that fit about as well", ["objective", "positions and strengths"], lines)
    if "sources" not in result and (minima := result.get("minima")):
        lines = [[f"{other['objective']:.6g}", ", ".join(f"{x:.5g}" for x in other["x"])] for other in minima[:5]]
        yield Table("Other minima", ["objective", "parameters"], lines, of_search=True)


def stages(results: Results) -> Table:
    """Return what each stage ran and cost."""
    counts = ("evaluations", "free_evaluations", "solves")
    rows = [
        [stage["name"], ", ".join(stage["methods"]), *(str(stage[key]) for key in counts), f"{stage['seconds']:.2f}"]
        for stage in results.result.get("stages", [])
    ]
    return Table("Stages", ["stage", "method", "evaluations", "more without solves", "linear solves", "seconds"], rows)


def facts(results: Results) -> Iterator[str]:
    result = results.result
    if not results.finished:
        return
    if "events" in result:
        yield from events.facts(result)
        return
    yield from designs.facts(result)
    if "uncertainty" in result:
        readings, value = number_of(result["readings"], "reading"), unit_of(result, "value")
        yield f"The fit misses the {readings} by {result['rms_residual']:.3g}{value} (root mean square)."
        if result.get("sources", True):
            yield f"Standard deviations (±) and intervals are {result['uncertainty']['method']}."
    for (i, first), (j, second) in combinations(enumerate(result["names"] if "correlations" in result else []), 2):
        if abs(correlation := result["correlations"][i][j]) >= STRONG:
            yield f"The estimates of {first} and {second} have a correlation of {correlation:.3f}."
    if "smallest_seen" in result:
        yield from _on_resolution(results)
    for check in result.get("checks", []):
        yield f"With {check['method']}, these sources leave a mismatch of {100 * check['relative_mismatch']:.3g}%."


def _on_resolution(results: Results) -> Iterator[str]:
    """Yield what a localisation can and cannot tell apart, and how to improve that."""
    result = results.result
    length, strength = unit_of(result, "length"), unit_of(result, "strength")
    if result["sources"] and result["discretisation"] and "candidates" not in result:
        moved = max(source["mesh_error"]["position"] for source in result["sources"])
        yield (
            f"The resolution moves a source by up to {_roughly(moved)}{length}, "
            f"judging by {result['discretisation']}; the intervals include that."
        )
    if separations := [source["separation"] for source in result["sources"] if "separation" in source]:
        yield f"Two equal sources up to {_roughly(max(separations))}{length} apart could pass for one."
    if coarse := result.get("searched_on"):
        steps = f" and {coarse['steps']} time steps" if coarse["steps"] else ""
        cells = " × ".join(map(str, coarse["cells"]))
        yield f"The search used {cells} cells{steps}, and was finished at the study's own resolution."
    if smallest := result["smallest_seen"]:
        least = f"{_roughly(smallest)}{strength}"
        yield f"In half of the region, one more source of strength {least} would have been seen."
    if sensor := result["next_sensor"]:
        cut = 1 - sensor["deviation_ratio"]
        share = f"about {cut:.0%}" if cut >= 0.01 else "under 1%"
        gain = f"it would cut the positions' standard deviations by {share}"
        yield f"One more sensor would help most at {_position(sensor, results.extent)}{length}: {gain}."


def cost(results: Results) -> str:
    """Return what the search cost and why it stopped, if there was one and it has."""
    result = results.result
    if not results.finished or "events" in result:
        return ""
    spent = f"{number_of(result['evaluations'], 'evaluation')} and {number_of(result['solves'], 'linear solve')}"
    return f"Objective {result['objective']:.6g}, after {spent}. Stopped: {result['stop']}."


def rounded(value: float, precision: float | None) -> str:
    """Write a value to the second digit of the precision, but no finer than the tenth digit of the value."""
    precision = max(precision or 0, 1e-9 * abs(value))
    if precision == 0:
        return "0"
    decimals = 1 - math.floor(math.log10(precision))
    if -6 < decimals < 9:
        return f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}"
    return f"{value:.{max(1, decimals + 1 + math.floor(math.log10(abs(value) or precision)))}g}"


def _roughly(value: float) -> str:
    """Write two digits, without an exponent for hundreds or thousands."""
    return f"{float(f'{value:.2g}'):g}"


def _parameters(result: dict[str, Any]) -> Table:
    rows, is_fit = [], "parameter_std" in result
    before = [] if is_fit or not result.get("start") else result["start"]["x"]
    for i, (name, x, (low, high)) in enumerate(zip(result["names"], result["x"], result["bounds"], strict=True)):
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        value = [f"{x:.8g}", *([f"{before[i]:.5g}"] if before else [])]
        if is_fit and name in result["undetermined"]:
            value = ["undetermined", ""]
        elif is_fit:
            value = [_plus_minus(x, result["parameter_std"][name]), _span(result["parameter_interval"][name])]
        side = result.get("bounds_reached", {}).get(name)
        rows.append([name, *value, f"{low:g} to {high:g}", f"at the {side} bound" if side else ""])
    return Table(
        "Parameters", ["name", "value", *["95% interval"] * is_fit, *["before"] * bool(before), "bounds", ""], rows
    )


def _sources(sources: list[dict[str, Any]], result: dict[str, Any], extent: float) -> Table:
    axes, sure = list("xyz"[: len(sources[0]["position"])]), "strength_std" in sources[0]
    times, degrees = (keys if keys[0] in sources[0] else () for keys in (("on", "off"), ("latitude", "longitude")))
    rows, is_named = [], "source" in sources[0]
    for number, source in enumerate(sources, 1):
        deviations = source.get("position_std", [0] * len(axes))
        row = [str(number), *([source["source"], format_probability(source["probability"])] if is_named else [])]
        row += [_axis(x, std, extent) for x, std in zip(source["position"], deviations, strict=True)]
        is_open = f"strength{number}" in result.get("undetermined", [])
        row += ["undetermined" if is_open else _estimate(source, "strength")]
        row += ["" if is_open else _span(source["strength_interval"])] if sure else []
        row += ["still on" if key == "off" and source["still_on"] else _estimate(source, key) for key in times]
        rows.append(row + [f"{source[key]:.7f}" for key in degrees])
    header = ["", *["source", "probability"] * is_named]
    header += [*(labelled(axis, result, "length") for axis in axes), labelled("strength", result, "strength")]
    header += [*["95% interval"] * sure, *(labelled(key, result, "time") for key in times), *degrees]
    return Table("Sources", header, rows)


def _candidates(result: dict[str, Any]) -> Table:
    """List the likeliest first. One that is no source may yet leak less than the sensors could have seen."""
    found = {source["source"]: f"source {number}" for number, source in enumerate(result["sources"], 1)}
    rows = []
    for candidate in sorted(result["candidates"], key=lambda candidate: -(candidate["probability"] or 0)):
        smallest = candidate["smallest_seen"]
        limit = "unseen" if smallest is None else rounded(smallest, smallest)
        rows.append(
            [candidate["name"], format_probability(candidate["probability"]), found.get(candidate["name"], limit)]
        )
    return Table(
        "Candidates", ["name", "probability", labelled("smallest leak that would show", result, "strength")], rows
    )


def _count(entry: dict[str, Any], answer: int) -> list[str]:
    case = "" if entry["case_for_more"] is None else f"{entry['case_for_more']:,.2f}"
    return [str(entry["count"]), f"{entry['objective']:.4g}", case, "chosen" * (entry["count"] == answer)]


def _estimate(entry: dict[str, Any], key: str) -> str:
    return _plus_minus(entry[key], entry.get(f"{key}_std"))


def _plus_minus(value: float, deviation: float | None) -> str:
    if not deviation:
        return f"{value:.9g}" if abs(value) > 10 else f"{value:.7g}"
    return f"{rounded(value, min(deviation, abs(value) or math.inf))} ± {rounded(deviation, deviation)}"


def _reach(interval: Sequence[float]) -> float:
    return (interval[1] - interval[0]) / 2


def _span(interval: Sequence[float]) -> str:
    return " to ".join(rounded(end, min(_reach(interval), abs(end) or math.inf)) for end in interval)


def _layout(sources: list[dict[str, Any]], extent: float) -> str:
    return "; ".join(f"{_place(source, extent)}: {source['strength']:.3g}" for source in sources)


def _axis(x: float, deviation: float, extent: float) -> str:
    if deviation < EXACT * extent:
        return coordinate(x, extent, 6)
    return f"{rounded(x, deviation)} ± {rounded(deviation, deviation)}"


def _place(source: dict[str, Any], extent: float) -> str:
    if "source" in source:
        return f"{source['source']} (probability {format_probability(source['probability'])})"
    return _position(source, extent)


def _position(entry: dict[str, Any], extent: float) -> str:
    reaches = [_reach(span) for span in entry.get("position_interval", [])] or [0] * len(entry["position"])
    parts = (
        rounded(x, 3 * reach) if reach > EXACT * extent else coordinate(x, extent, 4)
        for x, reach in zip(entry["position"], reaches, strict=True)
    )
    return f"({', '.join(parts)})"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
