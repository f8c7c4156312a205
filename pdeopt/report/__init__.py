"""The summary, the figures and the page, from a results folder alone."""

from pdeopt.report.page import render_page
from pdeopt.report.results import Results
from pdeopt.report.terminal import print_summary

__all__ = ["Results", "print_summary", "render_page"]
