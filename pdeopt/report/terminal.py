"""The summary at the end of a command."""

import io

from rich import box
from rich.console import Console
from rich.table import Table

from pdeopt.report import summary
from pdeopt.report.results import Results
from pdeopt.report.text import printable

MOST_EVENTS = 40  # About a screenful. A year's log would push the answer out of sight.


def render_summary(results: Results) -> str:
    """Users' text stays as it is, less control characters. Lines are left for the terminal to wrap."""
    text = io.StringIO()
    console = Console(file=text, markup=False, emoji=False, highlight=False, width=10_000, color_system=None)
    console.print(f"\n{printable(results.result['title'])}\n{printable(summary.sentence(results))}")
    for table in summary.tables(results):
        grid = Table(*map(printable, table.header), box=box.SIMPLE_HEAD, show_edge=False)
        is_cut = "events" in results.result and table.title == "Events" and len(table.rows) > MOST_EVENTS
        for row in table.rows[-MOST_EVENTS:] if is_cut else table.rows:
            grid.add_row(*map(printable, row))
        console.print(f"\n{table.title}" + f": the last {MOST_EVENTS}; events.csv has all" * is_cut, grid)
    notes = [f"Note: {note}" for note in results.result.get("notes", [])]
    warnings = [f"Warning: {warning}" for warning in results.result.get("warnings", [])]
    lines = filter(None, [*summary.facts(results), summary.cost(results), *notes, *warnings])
    console.print("", *map(printable, lines), sep="\n")
    return text.getvalue().rstrip("\n")
