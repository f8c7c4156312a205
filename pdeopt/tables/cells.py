"""Cells of text. Tables repeat themselves, so work is done on the texts, and its result is spread to the cells."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pdeopt.tables.arrow import as_numpy, pa, pc
from pdeopt.tables.groups import distinct, renumbered


@dataclass(frozen=True)
class TextCells:
    """A column of n cells, or (k, n) for k columns."""

    texts: pa.StringArray  # a text may be here more than once, or not be in any cell
    index: np.ndarray  # of each cell's text

    @classmethod
    def of(cls, texts: pa.StringArray | Sequence[str]) -> Self:
        encoded = (texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string())).dictionary_encode()
        return cls(encoded.dictionary, as_numpy(encoded.indices))

    @classmethod
    def chained(cls, parts: Iterable[Self]) -> Self:
        """The cells of the parts, one after another."""
        texts, indices, starts, count = [], [], [], 0
        for part in parts:
            texts.append(part.texts)
            indices.append(part.index)
            starts.append(count)
            count += len(part.texts)
        index = np.concatenate(indices)
        for piece, start in zip(np.split(index, np.cumsum([len(each) for each in indices])), starts, strict=False):
            piece += start  # in place, which saves a copy of every cell
        return cls(pa.concat_arrays(texts), index)

    def __getitem__(self, where: Any) -> Self:
        return type(self)(self.texts, self.index[where])

    def in_columns(self, count: int) -> Self:
        return type(self)(self.texts, self.index.reshape(count, -1))

    def text(self, *position: int) -> str:
        return self.texts[self.index[position]].as_py()

    def to_arrow(self) -> pa.StringArray:
        return self.texts.take(self.index)

    def tolist(self) -> list[str]:
        return self.to_arrow().to_pylist()

    def compact(self) -> Self:
        """Return the same cells, without the texts that are in none of them."""
        is_small_part = 100 * self.index.size < len(self.texts)  # Sorting then beats a pass over all of the texts.
        used, index = np.unique(self.index, return_inverse=True) if is_small_part else renumbered(self.index)
        return type(self)(self.texts.take(used), index)

    def joined(self, other: Self, between: str) -> Self:
        """Return each cell's text joined to that of the other's cell."""
        first, pair = distinct([self.index, other.index], len(self.index))
        return type(self)(pc.binary_join_element_wise(self[first].to_arrow(), other[first].to_arrow(), between), pair)

    def equal(self, text: str) -> np.ndarray:
        return as_numpy(pc.equal(self.texts, text))[self.index]

    def apply(self, function: Callable[[str], Any], dtype: type) -> np.ndarray:
        """The function's value for each cell."""
        used = self.compact()
        return np.array([function(text) for text in used.texts.to_pylist()], dtype)[used.index]
