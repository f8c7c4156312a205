"""What a result says of a design: what it gained, its fields, and how it stands with its limits."""

from collections.abc import Iterator
from typing import Any

from pdeopt.report.results import unit_of
from pdeopt.report.text import Table
from pdeopt.wording import number_of

ACTIVE = 1e-4  # of a limit's size. With a smaller margin, it counts as reached.
VIOLATED = 1e-6  # of a limit's size, as for the search
ROUNDING = 1e-12  # of a limit's value. A smaller margin is shown as 0, since a negative one would read as a violation.
UNLIKELY = 0.05  # A smaller chance of a better optimum is not worth a sentence.


def sentence(result: dict[str, Any]) -> str:
    spent = number_of(result["evaluations"], "evaluation")
    found = f"The best objective found is {result['objective']:.6g}, in {spent}"
    if (start := result.get("start")) and start["objective"] != result["objective"]:
        found += f"; at the start it was {start['objective']:.6g}"
    designs, limits = result.get("designs", []), result.get("constraints", [])
    if violated := [limit["name"] for limit in limits if _status(limit, result) == "violated"]:
        found += f". It violates {', '.join(violated)}"
    elif limits:
        found += ". The limit holds" if len(limits) == 1 else ". Every limit holds"
    if result.get("starts", 1) > 1:
        ends = f"{len(designs)} distinct designs" if len(designs) > 1 else "one design"
        found += f". The {result['starts']} starts ended in {ends}"
    return f"{found}."


def tables(result: dict[str, Any]) -> Iterator[Table]:
    if fields := result.get("fields"):
        header = ["name", "unknowns", "least", "greatest", "at the lower bound", "at the upper bound"]
        yield Table("Fields", header, [_field(field) for field in fields])
    if limits := result.get("constraints"):
        before = {limit["name"]: limit["value"] for limit in (result.get("start") or {}).get("constraints", [])}
        header = ["name", "limit", "before", "after", "margin", "multiplier", ""]
        rows = [[*_limit(limit, before.get(limit["name"])), _status(limit, result)] for limit in limits]
        yield Table("Limits", header, rows)
    if len(designs := result.get("designs", [])) > 1:
        rows = [[str(n), f"{d['objective']:.6g}", str(d["start"]), d["stop"]] for n, d in enumerate(designs, 1)]
        yield Table("Distinct designs", ["design", "objective", "from start", "stopped"], rows)


def facts(result: dict[str, Any]) -> Iterator[str]:
    if "total_strength" in result:
        share = result["relative_mismatch"]
        left = "" if share is None else f", and cuts the mismatch to {100 * share:.3g}%"
        yield f"The source has a total strength of {result['total_strength']:.6g}{unit_of(result, 'strength')}{left}."
    if steps := result.get("continuation"):
        yield f"The continuation gave its constants the values {'; '.join(steps)}."
    if result.get("constraints"):
        yield "A multiplier is what the objective would fall by, for each unit that its limit rose."
    if "verdict" in result or not result.get("converged", True):
        return
    if result.get("stationary") is False:
        yield "The answer is not a stationary point: a small change could still improve it."
    if (chance := result.get("chance_of_better")) is not None and chance >= UNLIKELY:
        yield f"The chance that the search has missed a better optimum is about {chance:.0%}."


def _field(field: dict[str, Any]) -> list[str]:
    ends = [f"{field[key]:.5g}" for key in ("least", "greatest")]
    shares = [f"{field[key]:.1%}" if field[key] else "" for key in ("share_at_lower", "share_at_upper")]
    return [field["name"], f"{field['unknowns']:,}", *ends, *shares]


def _limit(limit: dict[str, Any], before: float | None) -> list[str]:
    lower, upper = limit["lower"], limit["upper"]
    if lower is None or upper is None:
        allowed = f"at most {upper:g}" if upper is not None else f"at least {lower:g}" if lower is not None else "none"
    else:
        allowed = f"equal to {lower:g}" if lower == upper else f"{lower:g} to {upper:g}"
    margin = limit["margin"]
    if margin and abs(margin) < ROUNDING * abs(limit["value"]):
        margin = 0
    numbers = (before, 6), (limit["value"], 6), (margin, 3), (limit["multiplier"], 4)
    return [limit["name"], allowed, *("" if x is None else f"{x + 0.0:.{n}g}" for x, n in numbers)]


def _status(limit: dict[str, Any], result: dict[str, Any]) -> str:
    """A run that ends by itself has met its limits, by its own measure of their sizes, or it would have failed."""
    if limit["margin"] is None:
        return ""
    size = max(abs(limit[key] or 0) for key in ("lower", "upper")) or 1.0
    if limit["margin"] < -VIOLATED * size and not result.get("converged", True):
        return "violated"
    return "reached" if limit["margin"] < ACTIVE * size or limit["multiplier"] else ""
