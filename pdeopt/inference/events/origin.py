"""Where an event came from: the probability of each candidate and of any other place, by Bayes's rule.

A priori, the source is UNLISTED with some probability, and then anywhere on the lattice alike. Otherwise it is near
any one of the candidates. With the gain g of ln L at its best rate, a place has the likelihood exp(g / T). The
temperature T allows for errors of the model that persist, so that twice the readings do not make it twice as sure:

    T = 1 + min(PERSISTENCE max g, LEFT_OVER (the -ln L that the best place leaves))

The wind is turned so that the candidates fit best, and in a short record that can make the wrong one fit. Their
likelihood is therefore averaged over the turns that the rest of the record allows, which `Site.turn_support` does.

The likelihood is summed over cells. Those that matter are divided, since a plume is far narrower than the lattice.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pdeopt.inference.events.evidence import Evidence
from pdeopt.inference.events.search import Search, Span
from pdeopt.inference.events.site import Site

UNLISTED = 0.3  # Lists of equipment are often incomplete. Most of the lattice lies off the site, or out of sight.
PERSISTENCE = 0.05  # However long an event, a place that explains 5% less of it is only e times less probable.
LEFT_OVER = 0.25  # Or one that leaves 25% more, if that is less: a close fit shows that the model's errors are small.
# The probability of another place at which no candidate is named. Below it, the likeliest one is still the first
# place to look, since a wake or a wrong height can also make a true candidate fit worse than some place beside it.
NAMELESS = 2 / 3
# A candidate's cell over the lattice's. It reaches a few metres on a site of a hundred, for the size of the equipment
# and for a wind that is a few degrees off.
NEARBY = 0.6
DIVIDED = 4  # So many cells of the lattice surround a peak, and so many candidates may compete for it.


class Origin(NamedTuple):
    probabilities: np.ndarray  # Of each candidate. What they leave of 1 is that of any other place.
    source: int | None
    position: np.ndarray
    position_std: np.ndarray
    rate_variance: float  # Of the logarithm of the rate, as far as it is due to not knowing the place.


class Cells(NamedTuple):
    """K boxes, which together hold every place that the source may have."""

    place: np.ndarray  # (K, d)
    edges: np.ndarray  # (K, d)
    owner: np.ndarray  # The candidate's number. The number after the last one stands for any other place.
    prior: np.ndarray
    gain: np.ndarray
    rate: np.ndarray

    def select(self, some: np.ndarray) -> "Cells":
        return Cells(*(each[some] for each in self))


class _Stretch(NamedTuple):
    """The blocks of one event, with what the other events predict for them."""

    site: Site
    evidence: Evidence
    others: np.ndarray
    rates: np.ndarray

    def best_gains(self, plumes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each plume's gain and its best rate. Between the rates of the grid, the gain is a parabola."""
        gains = self.evidence.gains(plumes, self.rates, self.others).sum(axis=0, dtype=float)
        best, rows = gains.argmax(axis=1), np.arange(len(gains))
        left, middle, right = (gains[rows, np.clip(best + i, 0, len(self.rates) - 1)] for i in (-1, 0, 1))
        is_inside = (best > 0) & (best < len(self.rates) - 1)
        rise = (right - left) ** 2 / (8 * (2 * middle - left - right) + 1e-12)
        return middle + is_inside * rise, self.rates[best]

    def divided(self, cells: Cells, some: np.ndarray) -> Cells:
        """Return the cells with some of them cut into three along each axis of the lattice."""
        spanned = self.site.spacing > 0
        steps = np.indices(tuple(np.where(spanned, 3, 1))).reshape(len(spanned), -1).T - spanned
        old = cells.select(np.repeat(some, len(steps)))
        places = self.site.allowed(old.place + np.tile(steps, (len(some), 1)) * old.edges / 3)
        gain, rate = self.best_gains(self.site.plumes(places, self.evidence))
        new = Cells(places, old.edges / 3, old.owner, old.prior / len(steps), gain, rate)
        return Cells(*(np.r_[np.delete(a, some, axis=0), b] for a, b in zip(cells, new, strict=True)))

    def posterior(self, cells: Cells) -> np.ndarray:
        best = max(cells.gain.max(), 0)
        left_over = -self.evidence.log_likelihood(self.others).sum() - best
        temperature = 1 + min(PERSISTENCE * best, LEFT_OVER * max(left_over, 0))
        return softmax(cells.gain / temperature + np.log(cells.prior))

    def likeliest(self, cells: Cells, among: np.ndarray) -> np.ndarray:
        """Return the numbers of the most probable cells among those that are flagged."""
        ranked = np.argsort(-self.posterior(cells), kind="stable")
        return ranked[among[ranked]][:DIVIDED]


def origin_of(site: Site, search: Search, span: Span, held: list[Span]) -> Origin:
    """Return the origin of an event that the search has found beside those that are held."""
    stretch = _Stretch(site, search.evidence.part(span.blocks), search.predicted(held)[:, span.blocks], search.rates)
    named = site.candidates
    owner = np.minimum(np.arange(len(site.places)), named)
    is_named = owner < named
    prior = np.where(is_named, (1 - UNLISTED) * site.turn_support, UNLISTED) / np.bincount(owner)[owner]
    prior[is_named] /= named
    edges = np.outer(np.where(is_named, NEARBY, 1), site.spacing)
    cells = Cells(site.places, edges, owner, prior, *stretch.best_gains(search.plumes[..., span.blocks]))
    cells = stretch.divided(cells, np.r_[stretch.likeliest(cells, is_named), stretch.likeliest(cells, ~is_named)])
    weights = stretch.posterior(cells)
    probabilities = np.bincount(cells.owner, weights)
    variance = _rate_variance(weights, cells.rate)
    if probabilities[named] < NAMELESS:
        source = int(probabilities[:named].argmax())
        return Origin(probabilities[:named], source, site.places[source], 0 * site.spacing, variance)

    cells = cells.select(cells.owner == named)
    cells = stretch.divided(cells, stretch.likeliest(cells, cells.owner == named))
    weights = stretch.posterior(cells)
    mean = weights @ cells.place
    std = np.sqrt(weights @ ((cells.place - mean) ** 2 + cells.edges**2 / 12))
    return Origin(probabilities[:named], None, site.allowed(mean[None])[0], std, variance)


def _rate_variance(probabilities: np.ndarray, rates: np.ndarray) -> float:
    """Return the variance of ln(rate) from its quantiles. Its moments would be ruled by remote, improbable places."""
    low, high = np.quantile(np.log(rates), [0.1, 0.9], weights=probabilities, method="inverted_cdf")
    return float((high - low) / 2.56) ** 2  # Those of a normal variable lie 2.56 standard deviations apart.
