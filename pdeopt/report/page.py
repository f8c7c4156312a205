"""The report: one page that needs no other file."""

import base64
from importlib.resources import files

from jinja2 import Environment

from pdeopt.report import summary
from pdeopt.report.results import Results


def render_page(results: Results) -> str:
    from pdeopt.report.figures import figures  # matplotlib is slow to import, and the terminal need not wait for it

    template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(
        files("pdeopt.report").joinpath("page.html").read_text("utf-8")
    )
    return template.render(
        result=results.result,
        sentence=summary.sentence(results),
        tables=list(summary.tables(results)),
        stages=summary.stages(results),
        facts=list(summary.facts(results)),
        figures=[(title, caption, base64.b64encode(png).decode()) for title, caption, png in figures(results)],
    )
