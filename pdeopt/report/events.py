"""What a monitoring result says: its headline, and the tables of events and masses."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pdeopt.report.results import labelled, unit_of
from pdeopt.report.text import Table, format_probability
from pdeopt.wording import number_of

NO_CANDIDATE = "none of the candidates"


def sentence(result: dict[str, Any]) -> str:
    events, mass = result["events"], result["mass"]
    period = "from {} to {}".format(*map(_time, result["period"])) + _zone(result)
    if not result["converged"]:
        return (
            f"The run has not finished. So far it has found {number_of(len(events), 'event')} in the record {period}."
        )
    lead = f"{result['verdict'].capitalize()}: "
    if not events:
        unseen = [entry["unseen"] for entry in mass["by_source"]]
        caveat = f" The candidates were unseen for up to {max(unseen):.0%} of that time." if unseen else ""
        return f"{lead}No event was seen {period}.{caveat}"
    unit = f" {mass['unit']}" if mass["unit"] else ""
    text = f"{lead}{number_of(len(events), 'event')} {period} released {_number(mass['total'])}{unit}"
    text += f" (95% interval: {_span(mass['total_interval'])}{unit})."
    if mass["by_source"] and mass["total"]:
        most = max(mass["by_source"], key=lambda entry: entry["mass"])
        text += f" The largest share, {most['mass'] / mass['total']:.0%}, came from {most['source'] or NO_CANDIDATE}."
    if going := [str(number) for number, event in enumerate(events, 1) if event["open"]]:
        text += f" Event{'s' * (len(going) > 1)} {', '.join(going)} may still be going on."
    return text


def tables(result: dict[str, Any]) -> Iterator[Table]:
    mass, has_candidates = result["mass"], bool(result["candidates"])
    of_mass = f"mass ({mass['unit']})" if mass["unit"] else "mass"
    if result["events"]:
        where = ["source", "probability"] if has_candidates else [labelled("position", result, "length")]
        header = ["", f"start{_zone(result)}", "end", *where, labelled("rate", result, "strength"), "95% interval"]
        rows = [[str(number), *_event(event, result)] for number, event in enumerate(result["events"], 1)]
        yield Table("Events", [*header, of_mass, "95% interval"], rows)
    if has_candidates:
        rows = [
            [
                entry["source"] or NO_CANDIDATE,
                _number(entry["mass"]) if entry["mass"] else "none seen",
                _span(entry["mass_interval"]) if entry["mass_interval"][1] else "",
                "" if entry["unseen"] is None else f"{entry['unseen']:.0%}",
            ]
            for entry in mass["by_source"]
        ]
        yield Table("Mass released, by source", ["source", of_mass, "95% interval", "time unseen"], rows)


def facts(result: dict[str, Any]) -> Iterator[str]:
    rate = f"{_number(result['smallest_rate'], 1)}{unit_of(result, 'strength')}"
    if result["events"] and result["verdict"] == "explained":
        yield "“Explained” means that these events account for the raised readings."
    if any(event["source"] is None for event in result["events"]):
        yield "A position is followed by its standard deviation."
    yield f"A source of about {rate} shows clearly while its plume passes over a sensor."
    if result["candidates"]:
        yield "A candidate is “unseen” while its plume misses every working sensor. A leak then would not show."


def _event(event: dict[str, Any], result: dict[str, Any]) -> Iterator[str]:
    """Yield the cells of an event's row."""
    yield _time(event["start"]) + " or earlier" * (event["earliest_start"] == result["period"][0])
    yield _time(event["end"]) + " or later" * event["open"]
    if result["candidates"]:
        yield event["source"] or f"{NO_CANDIDATE}: near {_position(event)}"
        yield format_probability(event["probability"])
    else:
        yield _position(event)
    for key in "strength", "mass":
        yield from (_number(event[key]), _span(event[f"{key}_interval"]))


def _time(time: str | float) -> str:
    """Return a timestamp to the minute and without its zone, or a plain number."""
    return time[:16].replace("T", " ") if isinstance(time, str) else f"{time:.8g}"


def _zone(result: dict[str, Any]) -> str:
    """Return what follows a time: its zone, or its unit."""
    first, last = result["period"]
    if not isinstance(first, str):
        return f" ({unit})" if (unit := unit_of(result, "time").strip()) else ""
    if first[19:] != last[19:]:
        return " (local time)"
    return f" (UTC{first[19:].removesuffix('Z')})" if first[19:] else ""


def _position(event: dict[str, Any]) -> str:
    """Return the place to the first digit of its largest standard deviation, which follows it."""
    deviation = max(event["position_std"])
    decimals = max(-int(np.floor(np.log10(deviation))), 0) if deviation else 3
    place = ", ".join(f"{x:z.{decimals}f}" for x in event["position"])
    return f"({place}) ± {deviation:.{decimals}f}"


def _number(value: float, digits: int = 2) -> str:
    if value and not 1e-4 <= value < 1e9:
        return f"{value:.{digits}g}"
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def _span(interval: Sequence[float]) -> str:
    return " to ".join(map(_number, interval))
