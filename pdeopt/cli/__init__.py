"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import gc
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from pdeopt import __version__
from pdeopt.cli import examples
from pdeopt.cli.guard import guarded
from pdeopt.driver.process import give_way_if_crowded, is_root, keep_freed_memory
from pdeopt.workflows.job import default_title, open_job

app = typer.Typer(
    help="Locate sources from readings, place sources to match a field, or optimise a PDE of your own.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

File = Annotated[Path, typer.Argument(help="A study (.toml), or a model (.py) that defines build(comm).")]
Seed = Annotated[int, typer.Option(min=0, help="Of the random numbers.")]


def command(action: Callable[..., int | None]) -> Callable[..., None]:
    @app.command()
    @wraps(action)
    def wrapper(**options: Any) -> None:
        guarded(lambda: action(**options))

    return wrapper


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pdeopt {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@command
def demo(out: Annotated[Path, typer.Option(help="The results folder.")] = Path("pdeopt-demo")) -> None:
    """Locate three leaks in a shipped study."""
    _run(examples.examples()[examples.DEMO], out=out)


@command
def init(
    example: Annotated[str | None, typer.Argument(help="The example's name. Without it, they are listed.")] = None,
    folder: Annotated[Path | None, typer.Argument(help="Where to copy it. Default: the example's name.")] = None,
) -> None:
    """Copy a shipped example to edit."""
    if is_root() and example is None:
        print(f"Examples, for pdeopt init EXAMPLE FOLDER:\n{examples.catalogue()}")
    elif is_root() and example is not None:
        file = examples.copy_example(example, folder or Path(example))
        print(f"Copied. Edit it, and then: pdeopt run {shlex.quote(str(file))}")


@command
def run(
    file: File,
    out: Annotated[Path | None, typer.Option(help="The results folder. Default: NAME-results.")] = None,
    budget: Annotated[int | None, typer.Option(help="Evaluations to spend. Default: stop by itself.")] = None,
    stop_early: Annotated[bool | None, typer.Option(help="With a budget, also stop by itself.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Of the search. Default: 0.")] = None,
    method: Annotated[str | None, typer.Option(help="lago (default), lago-paper, ssei, or local (for fields).")] = None,
    batch: Annotated[int | None, typer.Option(help="Evaluate in synchronous rounds of this size.")] = None,
    starts: Annotated[int | None, typer.Option(help="For a field: descend from this many starts.")] = None,
    ranks_per_solve: Annotated[int | None, typer.Option(help="MPI ranks that share one mesh.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="Seconds after which to stop in good order.")] = None,
    check: Annotated[bool, typer.Option(help="First check a hand-written gradient.")] = True,
) -> None:
    """Optimise a study or a model. The same command resumes."""
    options = {"budget": budget, "stop_early": stop_early, "seed": seed, "method": method, "batch": batch}
    _run(file, out=out, ranks_per_solve=ranks_per_solve, time_limit=time_limit, check=check, starts=starts, **options)


@command
def check(
    file: File,
    out: Annotated[Path | None, typer.Option(help="A folder for the plot and the JSON record.")] = None,
    seed: Seed = 0,
    points: Annotated[int, typer.Option(min=1, help="How many points to test at.")] = 3,
    tolerance: Annotated[float, typer.Option(min=0, help="The relative error that a derivative may have.")] = 1e-4,
) -> int:
    """Validate the gradient by a Taylor test. Exits 1 if it is wrong."""
    job = open_job(file, "check")
    from pdeopt.workflows.check import check

    return check(job, out=out, seed=seed, points=points, tolerance=tolerance)


@command
def simulate(
    file: Annotated[Path, typer.Argument(help="A study with sources.given.")],
    out: Annotated[Path | None, typer.Option(help="The folder. Default: NAME-simulated.")] = None,
    noise: Annotated[float, typer.Option(min=0, help="Each reading's deviation, as a share of it: 0.01 is 1%.")] = 0,
    sigma: Annotated[float, typer.Option(min=0, help="A deviation in the readings' own unit.")] = 0,
    seed: Seed = 0,
) -> None:
    """Make the field and the readings of given sources."""
    from pdeopt.workflows.simulate import simulate

    simulate(file, out or Path(f"{default_title(file)}-simulated"), noise, sigma, seed)


@command
def report(folder: Annotated[Path, typer.Argument(help="A results folder.")]) -> None:
    """Draw the report again, also for a run in progress."""
    if is_root():
        from pdeopt.workflows.report import write_report_again

        write_report_again(folder)


def _run(file: Path, **options: Any) -> None:
    started = time.monotonic() - time.process_time()  # about when the command began
    job = open_job(file)
    from pdeopt.workflows.run import run_job

    run_job(job, started=started, is_command=True, **options)


def main() -> None:
    # The arrays are small and MPI ranks fill the cores, so BLAS threads only get in each other's way.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    give_way_if_crowded()
    keep_freed_memory()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPIPE])  # Python ignores it, but PETSc would abort on it
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Importing makes half a million objects that live to the end. Collecting among them takes a tenth of a short run.
    gc.set_threshold(100_000)
    try:
        app(prog_name="pdeopt")
    finally:
        gc.freeze()
