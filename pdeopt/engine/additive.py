"""A process for objectives that are nearly a sum of functions of one parameter each.

Its kernel is the mean over the coordinates of φ(D_a² / 2), plus a small share of the ordinary φ(q). One gradient then
tells about every term, and the best stretch of each coordinate can be combined without having been seen together.
The symbols are those of `gp.py`.
"""

import numpy as np

from pdeopt.engine.gp import Posterior

COUPLED = 0.001  # the ordinary kernel's share of the prior variance


class AdditiveProcess(Posterior):
    def _terms(self, D: np.ndarray, order: int) -> list[np.ndarray]:
        """φ and its derivatives for each coordinate, times that coordinate's share."""
        return [term * ((1 - COUPLED) / D.shape[-1]) for term in self.kernel(D * D / 2, order)]

    def _prior(self, D: np.ndarray) -> np.ndarray:
        return COUPLED * super()._prior(D) + self._terms(D, 0)[0].sum(axis=-1)

    def _cross(self, D: np.ndarray, phi: np.ndarray, phi1: np.ndarray) -> np.ndarray:
        psi, psi1 = self._terms(D, 1)
        slopes = (-psi1 * D)[:, : self._k].reshape(len(D), self._k * D.shape[2])
        return COUPLED * super()._cross(D, phi, phi1) + np.hstack([psi.sum(axis=2), slopes])

    def _fill_gradient_blocks(self, blocks: np.ndarray, D: np.ndarray, phi1: np.ndarray, phi2: np.ndarray) -> None:
        super()._fill_gradient_blocks(blocks, D, COUPLED * phi1, COUPLED * phi2)
        _, psi1, psi2 = self._terms(D, 2)
        np.einsum("iaja->ija", blocks)[...] -= psi1 + psi2 * D * D

    def _slope(self, D: np.ndarray, phi1: np.ndarray, phi2: np.ndarray, weights: np.ndarray) -> np.ndarray:
        n, k = self._n, self._k
        _, psi1, psi2 = self._terms(D, 2)
        by_values = np.einsum("ij,ija->ia", weights[:, :n], psi1 * D)
        by_gradients = (weights[:, n:].reshape(len(D), k, D.shape[2]) * (psi1 + psi2 * D * D)[:, :k]).sum(axis=1)
        return COUPLED * super()._slope(D, phi1, phi2, weights) + (by_values - by_gradients) @ self._to_z.T
