"""Promising starts, from the misfit of one more source at every point of a lattice at once.

With the responses D (n, m) of all n candidates known, a set of sources is improved by taking out one and putting it
back at the best candidate, with all strengths fitted anew, until no such move helps.
"""

import numpy as np

SWEEPS = 6  # Moves stop helping after two or three rounds through the sources.
MOST = 8  # starts are returned, each of which costs a descent.
TRIES, PLACINGS = 24, 100  # At most so many first sets are tried, with about so many sources in all.
BEST_POINTS = 4  # A narrow plume can pass between the lattice's points, so its best one need not lead to the best.
COMPARED = 300  # of the best points are searched for local minima, at a cost that grows with the square of this.


def promising_layouts(
    candidates: np.ndarray, D: np.ndarray, b: np.ndarray, count: int, limits: tuple[float, float]
) -> np.ndarray:
    """Return rows that each hold `count` of the (n, p) candidates for which |q·D - b| is small, best first."""
    scan = _Scan(D, b, limits)
    if count == 1:
        return _best_and_local_minima(candidates[np.argsort(scan.misfits([]), kind="stable")[:COMPARED]], candidates)
    drawn = np.random.default_rng(0).integers(len(D), size=(min(TRIES, 1 + PLACINGS // count) - 1, count - 1))
    scan.products(drawn.ravel().tolist())  # far faster together
    firsts: list[list[int]] = [[], *drawn.tolist()]
    found = dict(_improved(scan, layout, count) for layout in firsts)
    return np.array([candidates[list(chosen)].ravel() for chosen in sorted(found, key=found.__getitem__)[:MOST]])


def _best_and_local_minima(ranked: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """Return the first few of the ranked points, and those that have no better neighbour on the lattice."""
    steps = np.column_stack([np.unique(axis).searchsorted(x) for axis, x in zip(lattice.T, ranked.T, strict=True)])
    neighbours = (np.abs(steps[:, None] - steps) <= 1).all(axis=2)
    chosen = ~np.tril(neighbours, -1).any(axis=1)
    chosen[:BEST_POINTS] = True
    return ranked[chosen][:MOST]


def _improved(scan: "_Scan", layout: list[int], count: int) -> tuple[tuple[int, ...], float]:
    """Return the set that these first sources lead to, and its misfit."""
    while len(layout) < count:
        layout.append(scan.best(layout)[0])
    for _ in range(SWEEPS):
        before = sorted(layout)
        for _ in range(count):
            best, misfit = scan.best(layout[1:])
            layout = [*layout[1:], best]
        if sorted(layout) == before:
            break
    return tuple(sorted(layout)), misfit


class _Scan:
    def __init__(self, D: np.ndarray, b: np.ndarray, limits: tuple[float, float]) -> None:
        self.D, self.limits = D, limits
        squares = np.einsum("ij,ij->i", D, D)
        self.squares, self.pull = squares + (1e-24 * squares.max() or 1.0), D @ b  # some candidates are out of sight
        self._products: dict[int, np.ndarray] = {}

    def best(self, others: list[int]) -> tuple[int, float]:
        misfits = self.misfits(others)
        return int(misfits.argmin()), float(misfits.min())

    def misfits(self, others: list[int]) -> np.ndarray:
        """Return the misfit with each candidate added to the others, less a constant."""
        low, high = self.limits
        cross = self.products(others)
        gram = cross[:, others]
        inverse = np.linalg.inv(gram + np.diag(1e-10 * self.squares[others]))
        alone, yielded = inverse @ self.pull[others], inverse @ cross
        own = np.maximum(self.squares - np.einsum("ij,ij->j", cross, yielded), 1e-10 * self.squares)
        q = np.clip((self.pull - alone @ cross) / own, low, high)
        # The others give way within their limits, and the newcomer then takes what is left.
        rest = np.clip(alone[:, None] - yielded * q, low, high)
        left = self.pull - np.einsum("ij,ij->j", cross, rest)
        q = np.clip(left / self.squares, low, high)
        misfit = np.einsum("ij,ij->j", rest, gram @ rest - 2 * self.pull[others, None]) + q * (
            q * self.squares - 2 * left
        )
        misfit[others] = np.inf
        return misfit

    def products(self, some: list[int]) -> np.ndarray:
        """Return the (some, n) products of their responses with every candidate's."""
        if new := [i for i in some if i not in self._products]:
            self._products |= zip(new, self.D[new] @ self.D.T, strict=True)
        return np.array([self._products[i] for i in some]).reshape(len(some), len(self.D))
