"""`pdeopt report`: the summary and the page of a results folder."""

from collections.abc import Callable
from pathlib import Path

from pdeopt.driver.files import REPORT, replacing
from pdeopt.driver.process import say
from pdeopt.errors import InputError
from pdeopt.report import DAMAGE, Results, render_page, render_summary


def write_report(folder: Path, say: Callable[[str], None] = say) -> None:
    results = Results.read(folder)
    say(render_summary(results))
    page = render_page(results)
    with replacing(folder / REPORT) as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")  # A file's name need not be Unicode.
    say(f"The report is {(folder / REPORT).absolute()}")


def write_report_again(folder: Path, say: Callable[[str], None] = say) -> None:
    """Anything may have happened to the files since the run wrote them, so a failure to draw them is bad input."""
    try:
        write_report(folder, say)
    except InputError:
        raise
    except (PermissionError, IsADirectoryError) as error:
        raise InputError(f"{folder}: the report cannot be made there ({error})") from None
    except DAMAGE as error:
        raise InputError(
            f"{folder}: its files are damaged ({error!r:.80}); run the command again to rewrite them"
        ) from error
