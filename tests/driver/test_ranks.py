"""`pdeopt run` under mpirun."""

import ast
import os
import signal
import subprocess

import pytest
from helpers import CHECKOUT, python

from pdeopt.workflows.model_file import _builds_on_world


def test_every_group_solves_and_another_rank_count_resumes(model):
    bowl = model()
    bowl.run("--budget 20", ranks=4, SLEEP=0.05)
    checked = bowl.result()["check"]["evaluations"]
    for calls in bowl.calls()[:checked], bowl.calls()[checked:]:
        assert {call["rank"] for call in calls} == {0, 1, 2, 3}
    bowl.run("--budget 50 --ranks-per-solve 2", ranks=4)
    assert sorted(call["x"] for call in bowl.calls()[checked:]) == sorted(bowl.points())
    assert len(set(map(tuple, bowl.points()))) == 50
    assert bowl.result()["x"] == pytest.approx([0.5, 1.5], abs=1e-3)


@pytest.mark.parametrize(("flags", "settings"), [("--method ssei --batch 5", {}), ("", {"CHEAP": 1})])
def test_rounds_and_cheap_problems_pass_through_the_same_points_as_on_one_rank(model, flags, settings):
    alone, together = model(), model()
    alone.run(f"--budget 18 --no-check {flags}", **settings)
    together.run(f"--budget 18 --no-check {flags}", ranks=3, **settings)
    assert alone.points() == together.points()
    assert ({call["rank"] for call in together.calls()} == {0}) == bool(settings)


@pytest.mark.parametrize(
    ("fault", "ranks", "size", "named"),
    [
        ("raise", [0], 1, "ZeroDivisionError: planted"),
        ("raise", [3], 2, "ZeroDivisionError: planted"),
        ("raise", [1, 2, 3], 4, "ZeroDivisionError: planted"),
        ("exit", [2], 2, "SystemExit"),
    ],
)
def test_a_bug_on_any_rank_gives_one_error_and_keeps_the_journal(model, fault, ranks, size, named):
    bowl = model()
    flags = f"--budget 500 --no-check --ranks-per-solve {size}"
    error = bowl.run(flags, ranks=4, status=1, FAULT=fault, FAULTY_RANKS=ranks, SLEEP=0.02).stderr
    assert error.count("Traceback") == error.count(named) == 1 and "bowl.py" in error
    assert len(bowl.records()) >= 2


@pytest.mark.parametrize("ranks", [[1], [0, 1]])
def test_bad_input_on_any_ranks_is_one_line(model, ranks):
    bowl = model()
    assert (
        bowl.run("--ranks-per-solve 2", ranks=2, status=2, FAULT="input", FAULTY_RANKS=ranks).stderr
        == "error: planted\n"
    )
    assert not bowl.out.exists()


def test_a_solve_that_fails_on_one_rank_of_a_group_is_a_failed_point(model):
    bowl = model()
    bowl.run("--budget 6 --no-check --ranks-per-solve 2", ranks=2, FAULT="fail", FAULTY_RANKS=[1])
    assert [record["failure"] for record in bowl.records()] == [None, None, "planted", None, None, None]


def test_signals_to_mpirun_lose_at_most_one_evaluation_a_worker(model):
    bowl, flags = model(), "--budget 60 --no-check"
    for number, ranks, lost in (signal.SIGTERM, 3, 0), (signal.SIGKILL, 2, 2), (signal.SIGINT, 2, 0):
        calls, records = len(bowl.calls()), bowl.records()
        process = bowl.start(flags, ranks=ranks, SLEEP=0.2)
        bowl.wait_for(lambda enough=calls + 6: len(bowl.calls()) >= enough)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode
        assert bowl.records()[: len(records)] == records
        assert (len(bowl.calls()) - calls) - (len(bowl.records()) - len(records)) <= lost
    bowl.run(flags, ranks=3)
    assert len(set(map(tuple, bowl.points()))) == len(bowl.points()) == 60


def test_without_threads_in_mpi_the_first_group_only_hands_out_points(model):
    bowl = model()
    bowl.run("--budget 8", ranks=3, MPI4PY_RC_THREAD_LEVEL="funneled")
    assert {call["rank"] for call in bowl.calls()} == {1, 2}


def test_a_launcher_of_another_mpi_library_is_noticed(model):
    assert "another MPI library" in model().run(status=2, OMPI_COMM_WORLD_SIZE=2).stderr


def test_the_slurm_template_runs_as_a_plain_script(model):
    bowl = model()
    environment = os.environ | {"SLURM_NTASKS": "2", "PDEOPT": str(CHECKOUT)}
    line = ["bash", CHECKOUT / "run_scripts" / "slurm.sbatch", bowl.path, "--out", bowl.out, "--budget", "6"]
    subprocess.run(line, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=60)
    assert (bowl.result()["ranks"], bowl.result()["evaluations"]) == (2, 6)


def test_waiting_ranks_do_not_spin():
    """The rank that evaluates goes on only once each other rank has napped a hundred times, and said so."""
    script = """if True:
        import time
        import pdeopt
        from mpi4py import MPI

        notes, naps, sleep = MPI.COMM_WORLD.Dup(), [], time.sleep

        def nap(seconds):
            naps.append(seconds)
            if len(naps) == 100:
                notes.send(None, 0)
            sleep(seconds)

        def fun(x):
            return len([notes.recv() for _ in range(2)])

        if notes.rank:
            time.sleep = nap
        assert pdeopt.minimize(fun, [(0, 1)], budget=1, cheap=True, comm=MPI.COMM_WORLD).fun == 2
    """
    python("-c", script, ranks=3)


def test_the_first_group_rests_if_its_solves_hold_up_the_others():
    script = """if True:
        import ctypes, time
        import pdeopt
        from mpi4py import MPI

        comm, calls = MPI.COMM_WORLD, []

        def fun(x):  # a call through PyDLL keeps the interpreter lock, as PETSc's do
            calls.append(ctypes.PyDLL(None).usleep(500_000) if comm.rank == 0 else time.sleep(0.02))
            return (x[0] - 0.3) ** 2, 2 * (x - 0.3)

        pdeopt.minimize(fun, [(0, 1)], jac=True, budget=150, comm=comm)
        print(len(calls) if comm.rank == 0 else "", end="")
    """
    assert 1 <= int(python("-c", script, ranks=4).stdout) <= 5


def test_a_problem_that_is_split_over_the_ranks_is_evaluated_by_all_at_one_point(tmp_path):
    script = """if True:
        import sys
        import pdeopt
        from mpi4py import MPI

        class Problem:
            bounds, comm = [(0, 1)], MPI.COMM_WORLD

            def value(self, x):
                assert len(set(self.comm.allgather(x[0]))) == 1
                return (x[0] - 0.3) ** 2

        problem = Problem()
        for options in {"comm": problem.comm}, {"journal": sys.argv[1]}, {"seed": None}, {}:
            assert pdeopt.minimize(problem, budget=4, **options).nfev == 4
            assert pdeopt.minimize(problem.value, problem.bounds, budget=5, **options).nfev == 5
    """
    python("-c", script, tmp_path / "journal", ranks=2, timeout=60)


def test_a_problem_on_more_ranks_than_its_group_is_refused(model):
    bowl = model()
    bowl.path.write_text(bowl.path.read_text().replace("Bowl(comm)", "Bowl(MPI.COMM_WORLD)"))
    assert "--ranks-per-solve 2" in bowl.run(ranks=2, status=2).stderr


def test_the_world_is_recognised_under_another_name():
    for use, builds in ("make_mesh(everyone)", True), ("print(everyone.rank)", False):
        tree = ast.parse(f"everyone = MPI.COMM_WORLD\ndef build(comm):\n    {use}")
        assert _builds_on_world(tree) == builds
