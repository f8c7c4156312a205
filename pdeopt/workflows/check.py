"""`pdeopt check`: the gradient check of a study or a model, with all the ranks sharing each solve."""

import json
import os
import time
from pathlib import Path

from pdeopt.check import GradientCheck, check_gradient
from pdeopt.check.result import SIGNATURE
from pdeopt.driver.files import replacing
from pdeopt.driver.offers import offered, offers_derivatives
from pdeopt.driver.process import say, world
from pdeopt.errors import InputError
from pdeopt.workflows.folder import require_writable
from pdeopt.workflows.job import Job

RECORD, PLOT = "check.json", "check.png"


def check(job: Job, *, out: Path | None = None, seed: int = 0, points: int = 3, tolerance: float = 1e-4) -> int:
    """Check on every rank, under `guarded`, and return the exit status. Any `out` gets the record and the plot."""
    everyone = world()
    from pdeopt.driver.groups import Groups  # starts MPI, whose absence `world` has explained

    groups = Groups(everyone, everyone.size)
    if out is not None:
        out = out.absolute()  # a model may change the working directory
        groups.on_root(lambda: _refuse_to_overwrite(out))
    problem = job.build(groups.comm)
    if not offers_derivatives(problem) and offered(problem, "design") is None:
        raise InputError(f"{job.inputs[0]}: the problem has no gradient to check; give it a method gradient(x)")
    groups.on_root(lambda: say(f"Checking the gradient of {job.inputs[0]}"))
    result = check_gradient(
        problem, points=points, seed=seed, tolerance=tolerance, agree=lambda e: groups.agree(e, time.monotonic())
    )
    groups.on_root(lambda: _present(result, job.title, out))
    passed = groups.share(result.passed)
    if offered(problem, "close") is not None:
        problem.close()
    groups.close()
    return 0 if passed else 1


def _refuse_to_overwrite(out: Path) -> None:
    require_writable(out)
    for path in out / RECORD, out / PLOT:
        if os.path.lexists(path) and not _is_ours(path):
            raise InputError(
                f"{path} was not written by pdeopt check, and will not be overwritten; "
                "move it away, or choose another --out"
            )


def _is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return SIGNATURE.encode() in file.read(256)
    except OSError:
        return False


def _present(result: GradientCheck, title: str, out: Path | None) -> None:
    say(str(result))
    if out is None:
        return
    from pdeopt.check.plot import save_plot

    out.mkdir(parents=True, exist_ok=True)
    with replacing(out / RECORD) as draft:
        draft.write_text(json.dumps(result.record(), indent=2, allow_nan=False) + "\n", encoding="utf-8")
    with replacing(out / PLOT) as draft:
        save_plot(result, title, draft)
    say(f"The record is {out / RECORD}, and the plot {out / PLOT}")
