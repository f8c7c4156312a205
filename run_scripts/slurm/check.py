"""Take slurm.sbatch through a real Slurm, with a rank on each of two nodes. docs/clusters.md lists the checks.

    sudo run_scripts/slurm/two-nodes run_scripts/in-env python run_scripts/slurm/check.py [--open-mpi PREFIX]

PREFIX is an environment like the project's own, with Open MPI in the place of MPICH. It stands for a site's modules.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pdeopt.cli.examples import examples

HERE = Path(__file__).resolve().parent
MODEL, TEMPLATE = HERE / "model.py", HERE.parent / "slurm.sbatch"
PATIENCE = 300  # seconds, for any one job on a busy machine
SAME = 1e-6  # relative. A split mesh changes the rounding, and so perhaps where a search stops.


class Site(NamedTuple):
    """An empty folder to work in, and the environment that selects an MPI library."""

    folder: Path
    environment: dict[str, str]

    def run(self, *command: object, **variables: str) -> subprocess.CompletedProcess:
        options = {"cwd": self.folder, "env": self.environment | variables, "timeout": PATIENCE}
        return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)

    def submit(self, *arguments: object, minutes: int = 10, **variables: str) -> str:
        resources = ["--nodes=2", "--ntasks=2", f"--time={minutes}", "--output=job.log"]
        done = self.run("sbatch", "--parsable", *resources, TEMPLATE, *arguments, "--out", "out", **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def finish(self, job: str, state: str = "COMPLETED") -> str:
        """Wait for the job, which must end in this state, and return its log."""
        wait_for(lambda: not self.run("squeue", "--noheader").stdout)
        ended = self.run("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job).stdout.strip()
        log = (self.folder / "job.log").read_text()
        assert ended == state, f"the job is {ended}:\n{log}"
        return log

    def result(self, out: str = "out") -> dict[str, Any]:
        return json.loads((self.folder / out / "result.json").read_text())

    def lines(self, name: str) -> list[dict[str, Any]]:
        path = self.folder / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def require_each_call_journalled_once(self) -> int:
        called, journalled = (sorted(line["x"] for line in self.lines(n)) for n in ("calls.jsonl", "out/journal.jsonl"))
        assert called == journalled and len(set(map(tuple, called))) == len(called), (called, journalled)
        return len(called)


def wait_for(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it does not end"
        time.sleep(0.2)


def split_mesh(site: Site, file: Path) -> str:
    serial = site.run("pdeopt", "run", file, "--out", "serial")
    assert serial.returncode == 0, serial.stderr
    site.finish(site.submit(file, "--ranks-per-solve", 2))
    alone, split = site.result("serial"), site.result()
    assert split["converged"] and split["ranks_per_solve"] == 2
    difference = abs(split["objective"] / alone["objective"] - 1)
    assert difference < SAME, (split["objective"], alone["objective"])
    for ours, theirs in zip(split.get("sources", []), alone.get("sources", []), strict=True):
        np.testing.assert_allclose(ours["position"], theirs["position"], rtol=SAME**0.5)
    return f"the objective differs from the serial one by a relative {difference:.0e}"


def a_study_split_over_the_nodes(site: Site) -> str:
    return split_mesh(site, examples()["localisation"])


def a_study_whose_factors_are_split_too(site: Site) -> str:
    """By default, the first rank alone would factorise so small a matrix."""
    study = shutil.copytree(examples()["localisation"].parent, site.folder / "study") / "study.toml"
    with study.open("a") as file:
        file.write('[solver]\npetsc = { ksp_type = "preonly", pc_type = "lu", pc_factor_mat_solver_type = "mumps" }\n')
    return split_mesh(site, study)


def a_field_split_over_the_nodes(site: Site) -> str:
    return split_mesh(site, examples()["distributed-source"])


def a_cancellation_and_a_resumption(site: Site) -> str:
    job = site.submit(MODEL, "--budget", 16)
    wait_for(lambda: len(site.lines("calls.jsonl")) >= 6)
    site.run("scancel", job)
    site.finish(job, "CANCELLED")
    before = site.require_each_call_journalled_once()
    assert before < 16 and site.result()["stop"] == "interrupted"
    site.finish(site.submit(MODEL, "--budget", 16))
    assert site.require_each_call_journalled_once() == site.result()["evaluations"] == 16
    assert {call["node"] for call in site.lines("calls.jsonl")} == {"node1", "node2"}
    return f"cancelled after {before} of 16 evaluations; none was lost or repeated"


def a_stuck_rank(site: Site, node: str, state: str) -> str:
    """Slurm would end a job that overran its minute as TIMEOUT."""
    log = site.finish(site.submit(MODEL, "--budget", 1000, minutes=1, HANGS=node), state)
    (point,) = [call["x"] for call in site.lines("calls.jsonl") if call["node"] == node]
    assert [entry["x"] for entry in site.result()["unanswered"]] == [point] and str(point) in log
    return f"the result of {site.result()['evaluations']} evaluations names its point"


def a_stuck_second_rank_in_a_job_of_one_minute(site: Site) -> str:
    """srun reports the ranks that an abort has ended as killed, whatever its status."""
    return a_stuck_rank(site, "node2", "COMPLETED" if site.environment["PDEOPT"] else "FAILED")


def a_stuck_first_rank_in_a_job_of_one_minute(site: Site) -> str:
    return a_stuck_rank(site, "node1", "FAILED")


def a_long_exception_on_rank_0(site: Site) -> str:
    log = site.finish(site.submit(MODEL, "--budget", 16, RAISES="node1"), "FAILED")
    assert log.count("Traceback") == log.count("ZeroDivisionError:") == 1, log
    return "one traceback"


def srun_without_a_plugin(site: Site) -> str:
    done = site.run("srun", "--nodes=2", "--mpi=none", "pdeopt", "run", MODEL, "--out", "out")
    assert done.returncode == 2 and done.stderr.count("sees each alone") == 1, done.stderr
    assert not (site.folder / "out").exists()
    return "one message"


def sigusr1_to_mpirun(site: Site) -> str:
    command = ["mpirun", "-n", "2", "pdeopt", "run", MODEL, "--out", "out", "--budget", "16"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=site.folder, env=site.environment, **pipes) as launcher:
        wait_for(lambda: len(site.lines("calls.jsonl")) >= 4)
        launcher.send_signal(signal.SIGUSR1)
        launcher.wait(PATIENCE)
    assert site.result()["stop"] == "interrupted"
    return f"stopped after {site.require_each_call_journalled_once()} evaluations, with none lost"


CHECKS = (
    a_study_split_over_the_nodes,
    a_study_whose_factors_are_split_too,
    a_field_split_over_the_nodes,
    a_cancellation_and_a_resumption,
    a_stuck_second_rank_in_a_job_of_one_minute,
    a_stuck_first_rank_in_a_job_of_one_minute,
    a_long_exception_on_rank_0,
    srun_without_a_plugin,
    sigusr1_to_mpirun,
)


def open_mpi_environment(prefix: Path, folder: Path) -> dict[str, str]:
    """That of a shell in which the site's modules are loaded, with this checkout as its pdeopt."""
    (launcher := folder / "pdeopt").write_text(f'#!/bin/sh\nexec "{prefix}/bin/python" -P -m pdeopt "$@"\n')
    launcher.chmod(0o755)
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    return as_root | {"PATH": f"{folder}:{prefix}/bin:{os.environ['PATH']}", "SLURM_MPI_TYPE": "pmix", "PDEOPT": ""}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--open-mpi", type=Path, metavar="PREFIX")
    parser.add_argument("--only", default="", metavar="TEXT", help="run the checks with this text in their line")
    options, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        libraries = {"MPICH": {"PDEOPT": str(HERE.parents[1])}}
        if options.open_mpi:
            libraries["Open MPI"] = open_mpi_environment(options.open_mpi.resolve(), Path(scratch))
        for library, variables in libraries.items():
            for check in CHECKS:
                if options.only not in (name := f"{library}, {check.__name__.replace('_', ' ')}"):
                    continue
                site, start = Site(Path(tempfile.mkdtemp(dir=scratch)), os.environ | variables), time.monotonic()
                try:
                    outcome = check(site)
                except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
                    outcome, failures = f"FAILED: {error}", failures + 1
                    site.run("scancel", "--signal=KILL", "--full", "--partition=all")
                print(f"{name} ({time.monotonic() - start:.0f} s): {outcome}", flush=True)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
