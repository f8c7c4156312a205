"""The summary, the figures and the page, from a results folder alone."""

from pdeopt.report.page import render_page
from pdeopt.report.results import Results
from pdeopt.report.terminal import render_summary

__all__ = ["Results", "render_page", "render_summary"]
