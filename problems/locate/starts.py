"""Promising layouts, from the misfit of one more source at every point of a lattice at once.

With the responses D (n, m) of all n candidates known, a layout is improved by taking out one source and putting it
back at the best candidate, with all strengths fitted anew, until no such move helps.
"""

import numpy as np

SWEEPS = 6
SINGLES = 4  # starts for one source
SKETCH = 400  # the most readings that the scan works with


def promising_layouts(D: np.ndarray, b: np.ndarray, count: int, limits: tuple[float, float], tries: int) -> np.ndarray:
    """(layouts, count) indices of candidates for which |q·D - b| is small, best first."""
    rng = np.random.default_rng(0)
    if D.shape[1] > SKETCH:  # keep the directions in which the responses mostly lie
        basis = np.linalg.qr((rng.standard_normal((SKETCH, len(D))) @ D).T)[0]
        D, b = D @ basis, b @ basis
    scan = _Scan(D, b, limits)
    if count == 1:  # the lattice may be too coarse for a narrow plume, so its best point need not lead to the best
        return np.argsort(scan.misfits([]), kind="stable")[:SINGLES, None]
    found: dict[tuple[int, ...], float] = {}
    for attempt in range(tries):
        layout = list(rng.integers(len(D), size=count - 1 if attempt else 0))
        while len(layout) < count:
            layout.append(scan.best(layout)[0])
        for _ in range(SWEEPS):
            before = sorted(layout)
            for _ in range(count):
                best, misfit = scan.best(layout[1:])
                layout = [*layout[1:], best]
            if sorted(layout) == before:
                break
        found[tuple(sorted(layout))] = misfit
    return np.array(sorted(found, key=found.__getitem__))


class _Scan:
    def __init__(self, D: np.ndarray, b: np.ndarray, limits: tuple[float, float]) -> None:
        self.D, self.b, self.limits = D, b, limits
        squares = np.einsum("ij,ij->i", D, D)
        self.squares, self.pull = squares + (1e-24 * squares.max() or 1.0), D @ b  # some candidates are out of sight
        self._products: dict[int, np.ndarray] = {}

    def best(self, others: list[int]) -> tuple[int, float]:
        misfits = self.misfits(others)
        return int(misfits.argmin()), float(misfits.min())

    def misfits(self, others: list[int]) -> np.ndarray:
        """With each candidate added to the others, less a constant."""
        low, high = self.limits
        cross = np.array([self._product(i) for i in others]).reshape(len(others), len(self.D))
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

    def _product(self, i: int) -> np.ndarray:
        if i not in self._products:
            self._products[i] = self.D @ self.D[i]
        return self._products[i]
