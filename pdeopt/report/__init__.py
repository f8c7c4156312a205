"""The summary, the figures and the page, from a results folder alone.

The folder     results                         its files, read and checked
The words      summary, designs, events        sentences and tables: in general, of a design, and of monitoring
               text, dates                     what they share
The figures    figures                         which to draw, and those of the fit and the search
               maps, plan, states              fields on a site, what is marked on them, and a model's states
               timeline, wind_rose, fonts
The output     terminal, page
"""

from jinja2 import UndefinedError

from pdeopt.report.page import render_page
from pdeopt.report.results import Results
from pdeopt.report.terminal import render_summary

# What drawing raises if a file of the folder is well formed, but lacks an entry or has one of the wrong kind.
DAMAGE = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, UndefinedError)

__all__ = ["DAMAGE", "Results", "render_page", "render_summary"]
