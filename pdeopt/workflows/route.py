"""The choice between the two routes from sources to readings: stored sensor adjoints, or solves at each evaluation."""

from pdeopt.errors import InputError
from pdeopt.problems.transport.model import Model
from pdeopt.study.capacity import memory
from pdeopt.study.schema import Study

LEAST_ROOM = 2.5e9  # bytes on one rank are always allowed, since a cluster's ranks may each have a machine.
SHARE = 0.4  # of the machine's memory is allowed too. The rest is for the factors, and a copy in a sum over ranks.
SEARCH = 150  # evaluations for each source are typical of a whole search by the solved route.
QUICK = 4e8  # unknowns over all adjoint solves take some 20 s. Up to this, storing is worth the refits that it allows.
MOST_SOLVED_WINDS = 500  # Each is factorised anew in each evaluation, so that a search with more would last for days.


def takes_stored_route(study: Study, model: Model, groups: int, is_last_resort: bool) -> bool:
    """Choose as the study says, or else by cost and memory. Each of the `groups` of ranks would hold a whole store.

    If the model `is_last_resort`, a study that neither route can serve is refused.
    """
    experiment, comm, switching = model.experiment, model.transport.dofs.comm, study.sources.switching
    if switching and study.solver.route == "solved":
        raise InputError('sources.switching needs the stored route; remove solver.route = "solved"')
    if study.solver.route != "auto" and not switching:
        return study.solver.route == "stored"
    size = 8 * experiment.adjoints * max(comm.allgather(model.shape.size))
    room = max(LEAST_ROOM, SHARE * min(comm.allgather(memory())) / (groups * comm.size))
    if size <= room:
        return switching or _is_cheaper(study, model)
    excess = f"would store {size / 1e9:.1f} GB on a rank, and the limit here is {room / 1e9:.1f}"
    remedies = "a smaller sources.region, a coarser mesh, or more ranks per solve"
    if switching:
        raise InputError(f"sources.switching {excess}; use fewer time.steps, {remedies}")
    if is_last_resort and not study.time and experiment.forward_runs > MOST_SOLVED_WINDS:
        raise InputError(
            f"the sensors' adjoints under {experiment.forward_runs:,} distinct conditions {excess}. Group the winds by "
            f'wind.bin_degrees, or use {remedies}. solver.route = "solved" needs no store, but may take days'
        )
    return False


def _is_cheaper(study: Study, model: Model) -> bool:
    """Return whether all the adjoint runs are quick, or take fewer steps than a search by the solved route."""
    experiment, count = model.experiment, study.sources.count_or(study.sources.max_count)
    search = SEARCH * count * (count + 1) * experiment.forward_runs * experiment.steps
    affordable = max(QUICK / model.transport.unknowns, search) / experiment.adjoint_runs  # steps of each run
    return experiment.steps <= affordable or experiment.remembered_steps() <= affordable
