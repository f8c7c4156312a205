"""The values that pieces of data give to the rows of a vector, and their derivatives by the variables."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from ufl.classes import Expr, Zero

from pdeopt.problems.pde.data import Piece
from pdeopt.problems.pde.sampling import Interpolation, Sampled
from pdeopt.problems.pde.variables import Arrays, Scope, add


class Interpolant:
    """Pieces laid over each other, so that the last one to cover a row decides it. Arrays hold the owned rows."""

    def __init__(self, blocks: Sequence[tuple[int, Sequence[Piece]]], scope: Scope) -> None:
        """The vector is made of `blocks`, each with its number of owned rows and its pieces."""
        self.covered = np.zeros(sum(size for size, _ in blocks), bool)
        self._values: list[tuple[np.ndarray, Callable[[], np.ndarray]]] = []
        self._sampled: list[tuple[np.ndarray, Sampled]] = []
        start = 0
        for size, pieces in blocks:
            decider = np.full(size, -1)
            for n, piece in enumerate(pieces):
                decider[piece.rows[piece.rows < size]] = n
            self.covered[start : start + size] = decider >= 0
            for n, piece in enumerate(pieces):
                if not isinstance(piece.values, Zero):
                    self._lay(piece, np.flatnonzero(decider == n), start, scope)
            start += size
        self.inputs = list(dict.fromkeys(variable for _, sampled in self._sampled for variable in sampled.inputs))

    def values(self) -> np.ndarray:
        """Return the vector, with zeros in the rows that no piece covers."""
        values = np.zeros(len(self.covered))
        for rows, read in self._values:
            values[rows] = read()
        return values

    def tangent(self, direction: Arrays) -> np.ndarray:
        change = np.zeros(len(self.covered))
        for rows, sampled in self._sampled:
            for variable in filter(direction.__contains__, sampled.inputs):
                change[rows] += sampled.jacobian(variable) @ variable.dofs.share(direction[variable])
        return change

    def pull_back(self, weights: np.ndarray, load: Arrays) -> None:
        """Add the derivatives of weights · values to the load."""
        for rows, sampled in self._sampled:
            for variable in sampled.inputs:
                add(load, variable, variable.dofs.collect(weights[rows] @ sampled.jacobian(variable)))

    def _lay(self, piece: Piece, rows: np.ndarray, start: int, scope: Scope) -> None:
        interpolation = Interpolation(piece.space, rows)
        if not isinstance(piece.values, Expr):
            interpolation.prepare_for(piece.values, [], piece.where)
            self._values.append((start + rows, partial(interpolation.read, piece.values)))
            return
        moving = [scope.geometry] if scope.geometry else []
        interpolation.prepare_for(piece.values, scope.inputs(piece.values) + moving, piece.where)
        sampled = Sampled(piece.values, interpolation, scope)
        self._values.append((start + rows, sampled.values))
        self._sampled.append((start + rows, sampled))
