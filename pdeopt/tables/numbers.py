"""Numbers as people write them, with either decimal mark."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdeopt.tables.arrow import as_numpy, pa, pc

BLANKS = ["", "-", "--", "—", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none"]
BLANKS += ["m", "mm", "missing", "no data", "nodata", "no value", "no fix", "nil", "invalid", "err", "error", "#na"]
_FILLER = r"^[-*/?_.]+$"  # such as --- or ***
NOT_DETECTED = ["nd", "n.d.", "n.d", "bdl", "bld", "lod", "dl", "mdl", "loq"]  # each also behind "<"
OTHER_MARK = {".": ",", ",": "."}

# Full-width forms count, but superscripts must not: 10² is not 102.
_TO_ASCII = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)} | {
    ord(letter): plain
    for letters, plain in [("−–", "-"), ("’", "'"), ("\u00a0\u202f\u2009\u3000", " ")]
    for letter in letters
}


@dataclass(frozen=True)
class Numbers:
    """What each of some texts is as a number."""

    texts: pa.StringArray
    value: dict[str, np.ndarray]  # under each decimal mark: NaN for a blank, and infinity for what is no number
    below: np.ndarray  # true for "<0.02", whose value is the limit, and for "ND", whose value is NaN

    @cached_property
    def fits(self) -> dict[str, np.ndarray]:
        return {mark: np.isfinite(values) for mark, values in self.value.items()}

    @cached_property
    def ambiguous(self) -> np.ndarray:
        """Which texts are different numbers under the two marks, as 1,234 is."""
        return self.fits["."] & self.fits[","] & (self.value["."] != self.value[","])

    @cached_property
    def vote(self) -> np.ndarray:
        """1 for 0.5, which proves the point, and -1 for 0,5. 1,234 and 12 prove nothing."""
        return self.fits["."].astype(np.int8) - self.fits[","]

    @cached_property
    def only_points(self) -> bool:
        """Whether nothing speaks for a decimal comma, so that no column needs a closer look."""
        return not (self.ambiguous.any() or (self.vote < 0).any())

    def mark_shown(self, index: np.ndarray) -> str | None:
        """The decimal mark that most of these texts prove."""
        votes = self.vote[index]
        if not votes.any():
            return None
        return "." if votes.sum() >= 0 else ","

    def contain(self, index: np.ndarray, marks: str) -> np.ndarray:
        return np.any([self._has_mark[mark][index] for mark in marks], axis=0)

    @cached_property
    def _has_mark(self) -> dict[str, np.ndarray]:
        return {mark: as_numpy(pc.match_substring(self.texts, mark)) for mark in OTHER_MARK}


def read_numbers(texts: pa.StringArray) -> Numbers:
    texts = _in_ascii(texts)
    below = as_numpy(pc.starts_with(texts, "<"))
    if below.any():
        texts = pc.if_else(below, pc.ascii_ltrim(texts, "<= "), texts)
    value = {mark: _values(texts, mark) for mark in OTHER_MARK}

    rest = np.isinf(value["."]) & np.isinf(value[","])
    words = pc.ascii_lower(texts.filter(rest))
    not_detected = as_numpy(pc.is_in(words, pa.array(NOT_DETECTED)))
    blank = not_detected | as_numpy(pc.is_in(words, pa.array(BLANKS)))
    blank |= as_numpy(pc.match_substring_regex(words, _FILLER))
    below[rest] |= not_detected
    for values in value.values():
        values[rest] = np.where(blank, np.nan, np.inf)
    return Numbers(texts, value, below)


def spell(numbers: pa.DoubleArray, mark: str) -> pa.StringArray:
    """Return the numbers as texts that cannot be misread: 1.234 becomes 1.2340, which is no thousand."""
    texts = numbers.cast(pa.string())
    ambiguous = pc.match_substring_regex(texts, r"^-?[1-9]\d{0,2}\.\d{3}$")
    return _replace(pc.binary_join_element_wise(texts, pc.if_else(ambiguous, "0", ""), ""), ".", mark)


def _values(texts: pa.StringArray, mark: str) -> np.ndarray:
    separators = OTHER_MARK[mark] + " '"  # of thousands
    plain = rf"(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?"
    groups = "|".join(rf"([{separator}]\d{{3}})+" for separator in separators)
    fits = pc.match_substring_regex(texts, rf"^[+-]?({plain}|[1-9]\d{{0,2}}({groups})([{mark}]\d*)?)$")
    digits = texts.filter(fits)
    for separator in separators:
        digits = _replace(digits, separator, "")
    values = np.full(len(texts), np.inf)
    values[as_numpy(fits)] = as_numpy(_replace(digits, mark, ".").cast(pa.float64()))
    return values


def _replace(texts: pa.StringArray, old: str, new: str) -> pa.StringArray:
    """Replace a letter. Finding that it is in none of the bytes costs a twentieth of a look through each text."""
    if old == new or ord(old) not in np.frombuffer(texts.buffers()[2] or b"", np.uint8):
        return texts
    return pc.replace_substring(texts, old, new)


def _in_ascii(texts: pa.StringArray) -> pa.StringArray:
    special = pc.invert(pc.string_is_ascii(texts))
    plain = [text.translate(_TO_ASCII) for text in texts.filter(special).to_pylist()]
    return pc.replace_with_mask(texts, special, pa.array(plain)) if plain else texts
