"""Model selection: how many sources the readings call for.

One more source always lowers the misfit. It is believed if it lowers it by more than noise, the mesh and a wrong
model could. docs/uncertainty.md gives the rule and its reasons.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pdeopt.inference.estimate import Estimate, Models
from pdeopt.inference.independence import FEWEST, evenness, independent_share
from pdeopt.inference.minima import BETTER, best_fit, moved, searched, with_one_fewer
from pdeopt.inference.nuisance import UNMODELLED
from pdeopt.inference.sources import SourceFit, SourceProblem
from pdeopt.inference.verdict import MESH_MARGIN, Pairs, agrees_with_sigma, correlation
from pdeopt.problem import Catalogue, Minimiser

THRESHOLD = 22.0  # of the evidence, for each source added. It is calibrated on synthetic studies with wrong models.
FURTHER = 2  # times that for a further source beside nuisance parameters. Lone measured plumes reached 1.6 times it.
PATIENCE = 2  # counts are tried past the best, at least, since two missing sources may each gain little alone.
FALLING, FALLING_TO_SIGMA = 0.75, 0.9  # A misfit cut to this share is worth one more count; or while sigma is not met.
SAMPLE, TEST_SOURCES = 1000, 500  # So many readings give a correlation to 0.03, and so many sources tell them apart.
MOST_PAIRS, PAIRS_AT_ONCE = 5e7, 2_000_000  # of readings are compared: about a second in all, and 16 MB at a time.
SOLVED_SOURCES, SOLVED_STARTS = 48, 4  # Where each costs solves, these cost about a third of one search.


@dataclass(frozen=True)
class CountFit:
    """The best fit with one count."""

    estimate: Estimate
    squares: float  # |r|²
    mesh_squares: float  # The |r|² that the resolution alone could explain, with its margin, or the model's own errors.
    dof: int
    correlation: float  # It is between the residuals of readings that see much the same.
    evenness: float  # It is 1 if the residuals are of one size, and less if a few dominate.
    plausible: bool  # The readings have a sigma, and the misfit is no larger than that allows.

    @property
    def count(self) -> int:
        return self.estimate.count

    @classmethod
    def of(cls, estimate: Estimate, fit: SourceFit, pairs: Pairs, mesh_squares: float) -> "CountFit":
        r, counted = fit.residuals, int(np.count_nonzero(fit.derivative))
        return cls(
            estimate=replace(estimate, counts=None),
            squares=float(r @ r),
            mesh_squares=mesh_squares,
            dof=max(fit.dof - len(r) + counted, 1),
            correlation=correlation(r, pairs),
            evenness=evenness(fit),
            plausible=estimate.misfit.absolute and agrees_with_sigma(r @ r, fit.dof),
        )


def evidence(fewer: CountFit, more: CountFit) -> float:
    """Return twice the log likelihood ratio for `more`, counting only readings that are independent."""
    if more.plausible:
        return (fewer.squares - more.squares) / (1 + fewer.mesh_squares / THRESHOLD)
    alike = more.correlation if fewer.count else 0.0  # Without a source there is no plume to be wrong about.
    share = independent_share(max(fewer.evenness, more.evenness), alike)
    independent, floor = max(share * more.dof, min(FEWEST, fewer.dof)), fewer.mesh_squares + 1e-300
    independent /= FURTHER if fewer.count and more.estimate.nuisance else 1
    return independent * np.log((fewer.squares + floor) / (more.squares + floor))


@dataclass(frozen=True)
class Counts:
    """The best fits with 0, 1, 2, ... sources."""

    fits: tuple[CountFit, ...]
    pairs: Pairs

    @property
    def chosen(self) -> CountFit:
        """The smallest count that no larger one beats."""
        return next(fit for fit in self.fits if self.case_for_more(fit) < 1)

    def case_for_more(self, fit: CountFit) -> float:
        """Return the strongest case for a larger count, over its threshold. Under 1, this count is enough."""
        larger = self.fits[fit.count + 1 :]
        return max((evidence(fit, more) / (THRESHOLD * (more.count - fit.count)) for more in larger), default=0.0)

    def with_fit(self, new: CountFit) -> "Counts":
        """Return the counts with one more fit, which replaces a worse one of its count."""
        best = min([new, *self.fits[new.count : new.count + 1]], key=lambda fit: fit.squares)
        return replace(self, fits=(*self.fits[: new.count], best, *self.fits[new.count + 1 :]))

    def is_complete(self, absolute: bool) -> bool:
        """Several sources of like size each explain only a share, and convince only when all of them are there."""
        if self.fits[-1].count < self.chosen.count + PATIENCE:
            return False
        before, last = self.fits[-2:]
        share = FALLING_TO_SIGMA if absolute and not last.plausible else FALLING
        return last.squares + before.mesh_squares >= share * (before.squares + before.mesh_squares)


def counted(models: Models, estimate: Estimate, stage: Minimiser, most: int) -> Iterator[Estimate]:
    """Fit one count after another. The last estimate has the `counts`, and at least one source to search for.

    The earlier ones serve if the stage is cut short. Their count is a lower limit, so it never undoes a known one.
    """
    problem = estimate.problem(models)
    catalogue = catalogue_of(problem, stage)
    everywhere = catalogue if estimate.candidates is None else catalogue_of(estimate.anywhere(models), stage)
    counts = Counts((), estimate.nuisance.pairs if estimate.nuisance else neighbours(everywhere))
    previous: SourceFit | None = None
    last = estimate  # Each count starts from the nuisance parameters of the one before.
    for count in range(most + 1):
        if count > 1 and problem.with_count(count).dof < 2:
            break
        known = list(estimate.minima[:1]) if count == estimate.count else []
        if not problem.response.free:
            known += problem.with_count(count).lattice_starts(catalogue)[:SOLVED_STARTS]
        elif count > 1 and previous:
            known.append(np.r_[previous.x, last.problem(models).one_more(previous)[0]])
        trial = replace(last, count=count, minima=tuple(known) if count else (np.zeros(0),))
        last = searched(models, trial, stage) if count else trial
        counts, previous = _with(counts, models, last, stage)
        # Each fit also gives a start to the one below it. A joint fit costs more, and does so only if it wins.
        if count > 1 and problem.response.free and (not last.nuisance or evidence(*counts.fits[-2:]) > THRESHOLD):
            fewer = with_one_fewer(last.problem(models).with_count(count - 1), previous.x, stage.descend)
            if 2 * fewer.value < BETTER * counts.fits[-2].squares:
                trial = moved(models, replace(last, count=count - 1, minima=(fewer.x,)), stage)
                counts, _ = _with(counts, models, trial, stage)
        if counts.is_complete(estimate.misfit.absolute):
            break
        if counts.chosen.count >= estimate.count:
            yield replace(at_count(estimate, counts.chosen), counts=None)
    yield replace(at_count(estimate, counts.fits[max(counts.chosen.count, 1)]), counts=counts)


def at_count(estimate: Estimate, fit: CountFit) -> Estimate:
    own = {name: getattr(fit.estimate, name) for name in ("count", "minima", "misfit", "nuisance")}
    return replace(estimate, **own, scouted=True, corrected_at=None)


def with_final_fit(counts: Counts, estimate: Estimate, fit: SourceFit) -> Counts:
    """Return the counts with the fit of the main search, if that is better than the one they have."""
    return counts.with_fit(CountFit.of(estimate, fit, counts.pairs, counts.fits[estimate.count].mesh_squares))


def catalogue_of(problem: SourceProblem, stage: Minimiser | None = None) -> Catalogue:
    """Return the response's own catalogue, or else a small one of random sources, which costs a solve for each."""
    if problem.response.catalogue is not None:
        return problem.response.catalogue
    sources = np.array(problem.with_count(1).drawn(SOLVED_SOURCES))

    def respond() -> np.ndarray:
        return problem.response.respond(sources, derivatives=False)[:, 0].ravel()

    responses = stage.solve("catalogue", np.zeros(0), respond) if stage else respond()
    return sources, responses.reshape(len(sources), -1)


def neighbours(catalogue: Catalogue) -> Pairs:
    """Pair some readings each with the other one whose responses to sources anywhere are most like its own."""
    rng = np.random.default_rng(0)
    responses = catalogue[1][rng.permutation(len(catalogue[1]))[:TEST_SOURCES]]
    unit = responses / np.maximum(np.linalg.norm(responses, axis=0), 1e-300)
    some = rng.permutation(unit.shape[1])[: min(SAMPLE, int(MOST_PAIRS / unit.shape[1]))]

    def most_alike(block: np.ndarray) -> np.ndarray:
        likeness = unit[:, block].T @ unit
        likeness[np.arange(len(block)), block] = -np.inf
        return likeness.argmax(axis=1)

    blocks = np.array_split(some, 1 + len(some) * unit.shape[1] // PAIRS_AT_ONCE)
    return some, np.concatenate([most_alike(block) for block in blocks])


def _with(counts: Counts, models: Models, estimate: Estimate, stage: Minimiser) -> tuple[Counts, SourceFit]:
    """Return the counts with the estimate's best fit among them, and that fit."""
    fit = best_fit(models, estimate, stage)
    where = np.r_[fit.x, fit.strengths, list(estimate.constants.values())]
    error = stage.solve(f"mesh error, {estimate.label()}", where, lambda: models.mesh_error(estimate, fit))
    squares = np.sum(estimate.misfit.effect(MESH_MARGIN * error[None], fit.derivative) ** 2) if len(error) else 0.0
    if estimate.nuisance:
        squares += (UNMODELLED * estimate.problem(models).size_of_signal(fit)) ** 2
    return counts.with_fit(CountFit.of(estimate, fit, counts.pairs, float(squares))), fit
